"""Bands, totals, peaks and scenarios at level 90, after each series' first 90 paths.

python benchmarks/paths.py FILE... [--scenarios-every 1]

Each Parquet file has `series`, `time`, `issued`, `forecast` and `actual`, with one path a day.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from common import print_table

import streamcp

SKIPPED_PATHS = 90
KEYS = ["series", "issued"]
ACTUAL = pl.col("actual")


def width(name: str, level: float = 90) -> pl.Expr:
    return (pl.col(f"{name}upper_{level}") - pl.col(f"{name}lower_{level}")).mean()


def winkler(name: str) -> pl.Expr:
    lower, upper = pl.col(f"{name}lower_90"), pl.col(f"{name}upper_90")
    return (upper - lower + 20 * (ACTUAL - ACTUAL.clip(lower, upper)).abs()).mean()


def scored_days(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each path that is past the first 90 and has every actual."""
    days = rows.group_by(KEYS).agg(
        pl.col("time").max(),
        pl.col("forecast").sum(),
        pl.col("^total_.*$").first(),
        actual=pl.when(ACTUAL.null_count() == 0).then(ACTUAL.sum()),
        band=ACTUAL.is_between("band_lower_90", "band_upper_90").all(),
        total=ACTUAL.sum().is_between(pl.first("total_lower_90"), pl.first("total_upper_90")),
        peak=ACTUAL.max().is_between(pl.first("peak_lower_90"), pl.first("peak_upper_90")),
        band_width=width("band_"),
        hourly_width=width(""),
        bonferroni_width=pl.col("bonferroni").mean(),
    )
    days = days.sort(KEYS)
    daily = streamcp.Engine().process(days.select(*KEYS, "time", "forecast", "actual"))
    days = days.with_columns(daily["lower_90"], daily["upper_90"])
    return days.filter(pl.int_range(pl.len()).over("series") >= SKIPPED_PATHS, ACTUAL.is_not_null())


def scenario_coverage(stream: pl.DataFrame, every: int) -> float:
    """How often a day's total lay within the middle 90% of its scenarios' totals."""
    hits = []
    for series in stream.partition_by("series"):
        engine, paths, done = streamcp.Engine(paths=True), series.sort("time").partition_by("issued"), 0
        for day in range(SKIPPED_PATHS, len(paths), every):
            engine.process(pl.concat(paths[done:day]))
            done = day
            if not paths[day]["actual"].has_nulls():
                totals = engine.scenarios(paths[day].drop("actual"), seed=day).sum(axis=1)
                lower, upper = np.percentile(totals, [5, 95])
                hits.append(lower <= paths[day]["actual"].sum() <= upper)
    return float(np.mean(hits))


def measure(path: Path, every: int) -> list[str]:
    stream = pl.read_parquet(path)
    level = round(100 - 10 / stream.group_by(KEYS).len()["len"].median(), 3)
    wide, started = streamcp.Engine(levels=level).process(stream), time.process_time()
    streamcp.Engine().process(stream)
    middle = time.process_time()
    rows = streamcp.Engine(paths=True).process(stream)
    slowdown = (time.process_time() - middle) / (middle - started)
    days = scored_days(rows.with_columns(bonferroni=wide[f"upper_{level}"] - wide[f"lower_{level}"]))
    ratios = days.group_by("series").agg(
        hourly=pl.mean("band_width") / pl.mean("hourly_width"),
        bonferroni=pl.mean("band_width") / pl.mean("bonferroni_width"),
        total=winkler("total_") / winkler(""),
    )
    return [
        path.stem,
        f"{days.height:,}",
        *(f"{days[name].mean():.1%}" for name in ("band", "total", "peak")),
        f"{scenario_coverage(stream, every):.1%}" if every else "",
        *(f"{ratios[name].mean():.3f}" for name in ("hourly", "bonferroni", "total")),
        f"{slowdown:.1f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--scenarios-every", type=int, default=1, help="0 leaves the scenarios out")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", streamcp.FeedWarning)
    streamcp.Engine(paths=True).process(pl.read_parquet(arguments.files[0]).head(5000))
    coverages = ["Band", "Total", "Peak", "Scenarios' totals"]
    ratios = ["Band ÷ pointwise", "Band ÷ Bonferroni", "Total's score ÷ daily `auto`'s", "Time ÷ paths off"]
    rows = [measure(path, arguments.scenarios_every) for path in arguments.files]
    print_table(["Stream", "Days", *coverages, *ratios], rows)
