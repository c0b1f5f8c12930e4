"""Scores a method against split conformal from a series' start, young and grown.

Each series runs whole, and also in pieces of 28 days that each start as a new series. Rows count once split
conformal has 40 outcomes. Winkler scores are summed over a series' pieces, and their ratios averaged.
"""

import numpy as np
import polars as pl
from common import print_table
from scoring import LEAST_SCORES, LEVELS

import streamcp

PIECE_DAYS, MOST_PIECES = 28, 60
AGES = ("First week", "Rest of month", "Whole")
DAYS = (pl.col("time") - pl.col("time").min().over("series")).dt.total_days()


def winkler(level: int) -> pl.Expr:
    lower, upper, actual = pl.col(f"lower_{level}"), pl.col(f"upper_{level}"), pl.col("actual")
    return upper - lower + 200 / (100 - level) * pl.max_horizontal(lower - actual, actual - upper, 0)


def scored(rows: pl.DataFrame, method: str) -> pl.DataFrame:
    loss = pl.mean_horizontal(map(winkler, LEVELS))
    ours, split = (streamcp.Engine(name, LEVELS).process(rows) for name in (method, "split"))
    hit = pl.col("actual").is_between("lower_90", "upper_90")
    rows = ours.with_columns(ours=loss, split=split.select(loss).to_series(), hit=hit, days=DAYS)
    return rows.filter(split["n"] >= LEAST_SCORES, pl.col("actual").is_not_null())


def against_split(rows: pl.DataFrame, method: str) -> list[tuple[float, float]]:
    """The ratio and the coverage at 90%, for each of `AGES`."""
    rows = rows.with_columns(source=pl.col("series"))
    pieces = rows.with_columns(series=pl.format("{} {}", "series", DAYS // PIECE_DAYS))
    names = pieces["series"].unique(maintain_order=True)
    chosen = names.gather(np.unique(np.linspace(0, len(names) - 1, MOST_PIECES).round().astype(int)))
    young = scored(pieces.filter(pl.col("series").is_in(chosen.to_list())), method)
    parts = young.filter(pl.col("days") < 7), young.filter(pl.col("days") >= 7), scored(rows, method)
    return [
        (part.group_by("source").agg(pl.sum("ours") / pl.sum("split"))["ours"].mean(), part["hit"].mean())
        if part.height
        else (np.nan, np.nan)
        for part in parts
    ]


def print_ages(streams: dict[str, pl.DataFrame], method: str) -> None:
    figures = np.array([against_split(rows, method) for rows in streams.values()])
    means = np.column_stack([np.exp(np.nanmean(np.log(figures[..., 0]), 0)), np.nanmean(figures[..., 1], 0)])
    print(f"{method}'s Winkler score over split conformal's, and its coverage at 90%:\n")
    print_table(
        ["Stream", *AGES],
        [
            [name, *(f"{ratio:.3f}, {cover:.1%}" if ratio > 0 else "" for ratio, cover in row)]
            for name, row in zip([*streams, "**Mean**"], [*figures, means], strict=True)
        ],
    )
