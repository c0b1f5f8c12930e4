"""Checks of what was read: can forecasts and actuals be of one thing, and are the values real?"""

import math
import re
from collections.abc import Collection
from datetime import timedelta
from functools import reduce

import polars as pl

from streamcp_connectors.files import names
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.rows.canonical import Part
from streamcp_connectors.files.rows.steps import HOUR, Steps
from streamcp_connectors.files.sheet import DoubtError, quoted

FEWEST_PAIRS, MOST_PAIRS = 24, 5_000
MOST_HOURS = 14  # between UTC and a local clock
POWER = re.compile(r"(?:(?<![a-z])(?P<prefix>[kmgt])|(?<=[(\[]))w(?P<hours>h?)(?![a-z])")
WATTS = {None: 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
NINES = [sign * nines for sign in (-1, 1) for nines in (999, 999.9, 999.99, 9999, 9999.9, 99999, 999999)]
MARKS = [0, -1, -99, -99.9, -99.99, *NINES, -32768, -32767, 32767, 65535]


def keys_of(rows: pl.DataFrame) -> list[str]:
    return [name for name in ("series", "time") if name in rows.columns]


def first_forecast(part: Part) -> pl.DataFrame:
    """Rows from all over, with the part's first forecast as `forecast`."""
    value = pl.col(part.forecasts[0]) if part.forecasts else pl.lit(None, pl.Float64)
    rows = part.frame.select(*keys_of(part.frame), forecast=value).drop_nulls("forecast")
    return rows.gather_every(rows.height // MOST_PAIRS + 1)


def misfit(forecasts: pl.DataFrame, actuals: pl.DataFrame) -> float | None:
    """The typical error where they meet, if they do so often enough to tell."""
    pairs = forecasts.join(actuals.drop_nulls("actual"), on=keys_of(forecasts), nulls_equal=True)
    error = (pl.col("actual") - pl.col("forecast")).abs().median()
    return pairs.select(error).item() if pairs.height >= FEWEST_PAIRS else None


def check_zones(parts: list[Part], habits: Habits) -> None:
    """Times without a zone, beside some that have one."""
    spelled = reduce(Habits.then, (part.habits for part in parts), habits).spelled
    if "naive" not in spelled or any(part.zone for part in parts):
        return
    # `shift_notes` checks UTC beside no zone by the values, which it cannot if the sides come in two runs.
    before = {"actual"} if habits.headers("actual") else set()
    before |= {"forecast"} if habits.issued_at else set()
    now = {"actual" if part.columns.has_only_actuals else "forecast" for part in parts}
    is_unseen = len(before) == 1 and now.isdisjoint(before) and not {"naive", "utc"} <= habits.spelled.keys()
    if zoned := spelled.get("offset") or (is_unseen and spelled.get("utc")):
        raise DoubtError(
            f"{quoted(zoned)} has an offset from UTC, and {quoted(spelled['naive'])} has no zone;"
            " say where the second is with --timezone, or give --utc",
            {"utc": True},
        )


def shift_notes(forecasts: Part, actuals: Part, zone_is_open: bool, is_first: bool) -> list[str]:
    """A note if the forecasts fit the actuals of some hours earlier or later far better.

    If only one side has a zone (`zone_is_open`), a first run stops unless the values fit best as they are.
    """
    rows = first_forecast(forecasts)
    if rows["time"].dtype != pl.Datetime or rows.is_empty():
        return []
    shifts = pl.int_range(-MOST_HOURS, MOST_HOURS + 1, eager=True).to_frame("hours")
    moved = rows.join(shifts, how="cross").with_columns(pl.col("time") + pl.col("hours") * timedelta(hours=1))
    keys = keys_of(rows)
    pairs = moved.join(actuals.frame[[*keys, "actual"]].drop_nulls("actual"), on=keys, nulls_equal=True)
    error = pl.col("actual") - pl.col("forecast")
    spread = (error - error.median().over("hours", *keys[:-1])).abs()
    fits = (
        pairs.with_columns(spread=spread)
        .group_by("hours")
        .agg(pl.col("spread").clip(0, pl.col("spread").quantile(0.9)).mean(), pl.len())
    )
    fewest = FEWEST_PAIRS if is_first or zone_is_open else 7 * FEWEST_PAIRS
    fit = dict(fits.filter(pl.col("len") >= fewest)["hours", "spread"].rows())
    best = min(fit, key=lambda hours: (fit[hours], abs(hours), hours)) if 0 in fit else 0
    finding = f"the forecasts fit the actuals of {abs(best)} h {'later' if best > 0 else 'earlier'}"
    if zone_is_open and is_first and (best or 0 not in fit):
        raise DoubtError(
            "of forecasts and actuals, only one side's times have a zone"
            + (f", and {finding} better" if best else "")
            + "; say where the others are with --timezone, or give --utc",
            {"utc": True},
        )
    if not best or fit[best] >= fit[0] / 2:
        return []
    return [
        f"Check the times: {finding} far better. Unless that is the forecaster's own timing, the files are"
        " on different clocks. A header such as 'Time (UTC)' beside --timezone, or 'Hour Ending', says so."
    ]


def factor_notes(whole: Part, parts: list[Part], steps: Steps, choices: Choices) -> list[str]:
    """A constant factor between forecasts and actuals gets a note. One that units or steps explain stops."""
    known = choices.habits.headers("forecast", "actual")
    actual = next((header for part in parts for header in part.columns["actual"]), None)
    actual = actual or next(iter(choices.habits.headers("actual")), "")
    forecasts = dict(zip(whole.forecasts, whole.headers or whole.columns["quantiles"], strict=False))
    notes, odd = [], 5 if known else 1.5  # One morning's wind may well be half its forecast.
    for name, header in (forecasts or {"": next(iter(choices.habits.headers("forecast")), "")}).items():
        ratios = _ratios(whole.frame, name)
        low, factor, high = (ratios.quantile(share) or 0.0 for share in (0.25, 0.5, 0.75))
        if choices.forecast_factor is None and not {header, actual} <= set(known):
            _check_units(header, actual, factor, steps.longest / HOUR)
        if 2 * len(ratios) < FEWEST_PAIRS or low <= 0 or high > 10 * low or (low < odd and high > 1 / odd):
            continue
        finding = f"{quoted(actual)} is about {_rounded(factor, 3):,g} times {quoted(header)} throughout"
        power = round(math.log10(factor))
        if steps.differ and not choices.aggregate and _is_near(factor, steps.actual / steps.forecast):
            raise DoubtError(f"{steps}, and {finding}; give --aggregate sum", {"aggregate": "sum"})
        if abs(power) > 1 and _is_near(factor, 10**power) and not (known or choices.forecast_factor):
            raise DoubtError(
                f"{finding}, so their units differ; give --forecast-factor {10**power:g}",
                {"forecast_factor": 10**power},
            )
        notes.append(f"Check the units: {finding}. If that is no bias, convert with --forecast-factor.")
    return notes


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _is_near(factor: float, expected: float) -> bool:
    return 1 / 1.4 < factor / expected < 1.4


def _ratios(rows: pl.DataFrame, forecast: str) -> pl.Series:
    """Of actuals to forecasts, for the larger half of the forecasts, since those near 0 say little."""
    if forecast not in rows.columns or rows.schema.get("actual") != pl.Float64:
        return pl.Series(dtype=pl.Float64)
    pairs = rows.select("actual", forecast=forecast).drop_nulls().filter(pl.col("forecast") != 0)
    pairs = pairs.gather_every(pairs.height // MOST_PAIRS + 1)
    size, varies = pl.col("forecast").abs(), pl.col("actual").n_unique() > 1
    ratios = pairs.filter(size >= size.median(), varies).select(pl.col("actual") / pl.col("forecast"))[:, 0]
    return ratios.filter(ratios.is_finite())


def _check_units(forecast: str, actual: str, factor: float, hours: float) -> None:
    """Headers are often careless, so values that agree overrule them."""
    ours, theirs = (POWER.search(names.fold(header)) for header in (forecast, actual))
    if not (ours and theirs):
        return
    by_prefix = WATTS[ours["prefix"]] / WATTS[theirs["prefix"]]
    expected = by_prefix * (hours or 1) ** (bool(theirs["hours"]) - bool(ours["hours"]))
    differ = abs(math.log(factor / expected)) < abs(math.log(factor)) if factor > 0 else by_prefix != 1
    if differ:
        raise DoubtError(
            f"{quoted(forecast)} and {quoted(actual)} are in different units; give --forecast-factor"
            f" {expected:g} to bring the forecasts to the actuals'",
            {"forecast_factor": expected},
        )


def has_batch_numbers(part: Part) -> bool:
    """Whether the group numbers the days or the runs. A group that never returns is never calibrated."""
    clock = next((name for name in ("issued", "time") if name in part.frame.columns), None)
    if not clock or "group" not in part.frame.columns:
        return False
    groups = part.frame.select(clock, pl.col("group").cast(pl.String)).unique().sort(clock, "group")["group"]
    return 2 < groups.n_unique() == len(groups.rle()) and bool(groups.str.contains("[0-9]").all())


def mark_notes(part: Part, missing: Collection[float]) -> list[str]:
    """Actuals such as -999 that are far from what was expected, by the measure of their series' errors."""
    rows, actual = part.frame, pl.col("actual")
    marks = [float(mark) for mark in MARKS if mark not in missing]
    if rows.schema.get("actual") != pl.Float64 or not rows["actual"].is_in(marks).any():
        return []
    rows = rows.select(
        "actual",
        forecast=pl.col(part.forecasts[0]) if part.forecasts else pl.lit(None, pl.Float64),
        series="series" if "series" in rows.columns else pl.lit(0),
    ).filter(~actual.is_in(list(map(float, missing))))
    is_mark = actual.is_in(marks)
    error = (actual - pl.col("forecast").fill_null(pl.col("middle"))).abs()
    others, found = (rows.filter(kind) for kind in (~is_mark, is_mark))
    others = others.sample(min(others.height, 200 * rows["series"].n_unique() + MOST_PAIRS), seed=0)
    usual = (
        others.with_columns(middle=actual.median().over("series"))
        .group_by("series")
        .agg(pl.col("middle").first(), error=error.quantile(0.9), values=actual.n_unique())
    )
    # A series of a few values, such as rare sales, has no usual error.
    is_far = pl.when(pl.col("values") >= 10).then(error > 3 * pl.col("error")).otherwise(actual <= -999)
    found = found.join(usual, on="series", how="left", nulls_equal=True)
    found = found.filter(is_far.mean().over("series", "actual") > 0.5)["actual"].value_counts()
    found = found.filter((pl.col("count") > 1) | (actual.abs() >= 999)).sort("actual")
    if found.is_empty():
        return []
    values = [f"{value + 0:g}" for value in found["actual"]]
    share = _rounded(100 * int(found["count"].sum()) / rows.height, 2)
    flag = ",".join([*(f"{value:g}" for value in missing), *values])
    return [
        f"{share:g}% of the actuals are exactly {' or '.join(values)}, far"
        f" from the rest. If that marks a missing reading, give --missing {flag}."
    ]
