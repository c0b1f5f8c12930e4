"""Whole paths: whether their bands, totals and peaks held, and the latest and the worst of them."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamcp.errors import StreamcpError
from streamcp.tables import PATH_TARGETS, Floats
from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import Sample
from streamcp_connectors.report.verdict import Standing, standing_of
from streamcp_connectors.report.words import amount, period, shown

SCENARIOS = 20
MOST_WORST, MOST_STEPS = 8, 5000  # Long paths are shown fewer at a time.
_PATH = "series", "issued"
_INPUTS = "^(series|time|issued|horizon|group|forecast|capacity)$"


@dataclass(frozen=True)
class Day:
    """One path at one level."""

    title: str
    missed: list[str]
    sentence: str
    at: Floats
    values: dict[str, Floats]
    """`forecast`, `actual`, and the sides of the intervals and of the band."""


@dataclass(frozen=True)
class Paths:
    levels: list[list[Day]]
    """For each level the latest path, and then the worst."""
    scenarios: list[list[float]]
    """Of the latest path alone, since the engine has seen how the others ended."""


def path_standings(history: History, level: float) -> dict[str, Standing]:
    """As for intervals, only what was bounded is evidence."""
    if not _has_paths(history):
        return {}
    standings, rows = {}, history.rows.drop_nulls(f"band_hit_{level}")
    for target in PATH_TARGETS:
        bounded = rows.filter(
            pl.col(f"{target}_upper_{level}") - pl.col(f"{target}_lower_{level}") < math.inf
        )
        standings[target] = Standing.UNTESTED
        if bounded.height:
            sample = Sample(bounded["issued"].rank("dense").cast(pl.Int64).to_numpy() - 1)
            standings[target] = standing_of(
                sample.coverage(~bounded[f"{target}_hit_{level}"].to_numpy()), level
            )
    return standings


def _has_paths(history: History) -> bool:
    return {"path_status", "issued", "time"} <= set(history.rows.columns)


def shown_paths(history: History, levels: Sequence[float]) -> Paths | None:
    """A path that is less than half as long as usual, as at the end of a file, is never the latest."""
    if not _has_paths(history):
        return None
    rows = history.rows.filter(pl.col("path_status").is_not_null())
    rows = rows.unique([*_PATH, "instant"], keep="first", maintain_order=True)
    steps = pl.len().over(_PATH)
    whole = rows.filter(pl.col("path_status").is_in(["ok", "fallback"])).filter(
        2 * steps >= steps.median(), steps > 1
    )
    if whole.is_empty():
        return None

    def path(series: str, issued: object) -> pl.DataFrame:
        return rows.filter(series=series, issued=issued).sort("instant")

    latest = path(*whole.select(_PATH).row(whole["issued"].arg_max() or 0))
    count = min(MOST_WORST, max(1, MOST_STEPS // latest.height))
    days = [
        [_day(history, one, level) for one in (latest, *(path(*key) for key in _worst(rows, level, count)))]
        for level in levels
    ]
    return Paths(days, _scenarios(history, latest.select(pl.col(_INPUTS))))


def _worst(rows: pl.DataFrame, level: float, count: int) -> list[tuple[str, object]]:
    """By how far the band, the total or the peak was missed, in its own width."""

    def beyond(target: str, outcome: pl.Expr) -> pl.Expr:
        lower, upper = pl.col(f"{target}_lower_{level}"), pl.col(f"{target}_upper_{level}")
        return (pl.max_horizontal(lower - outcome, outcome - upper).max() / (upper - lower).mean()).fill_nan(
            None
        )

    actual = pl.col("actual")
    distances = beyond("band", actual), beyond("total", actual.sum()), beyond("peak", actual.max())
    paths = rows.group_by(_PATH).agg(pl.col("scored").all(), distance=pl.max_horizontal(distances))
    missed = paths.filter("scored", pl.col("distance") > 0).sort("distance", *_PATH, descending=True)
    return missed.select(_PATH).head(count).rows()


def _day(history: History, path: pl.DataFrame, level: float) -> Day:
    values = {name: path[name].to_numpy() for name in ("forecast", "actual")}
    values |= {
        side: path[f"{side}_{level}"].to_numpy() for side in ("lower", "upper", "band_lower", "band_upper")
    }
    actual, at = values["actual"], path["at"].to_numpy()
    outside = int(((actual < values["band_lower"]) | (actual > values["band_upper"])).sum())
    is_over, missed = not np.isnan(actual).any(), ["band"] * bool(outside)
    sentences = ["The band held." if is_over else "Not all of its actuals are in."]
    if outside:
        sentences = [f"The band missed {outside:,} of {len(actual):,} actuals."]
    for target, outcome in (("total", actual.sum()), ("peak", actual.max())):
        lower, upper = (path[f"{target}_{side}_{level}"][0] for side in ("lower", "upper"))
        put = f"was put at {amount(lower, 6)} to {amount(upper, 6)}"
        if not is_over:
            sentences.append(f"The {target} {put}.")
            continue
        held = lower <= outcome <= upper
        missed += [] if held else [target]
        sentences.append(
            f"The {target} {'held' if held else 'missed'}: it {put}, and came to {amount(outcome, 6)}."
        )
    series = f"{shown(path['series'][0])}, " if history.series_count > 1 else ""
    return Day(series + period(at[0], at[-1], history.dated), missed, " ".join(sentences), at, values)


def _scenarios(history: History, path: pl.DataFrame) -> list[list[float]]:
    """None from a method without quantiles, or from an engine that has seen too few of this series' paths."""
    if history.engine is None:
        return []
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            drawn = history.engine.scenarios(
                path.rename({"capacity": history.capacity_name}, strict=False), SCENARIOS
            )
    except (StreamcpError, UserWarning):
        return []
    return list(drawn.tolist()) if np.isfinite(drawn).all() else []
