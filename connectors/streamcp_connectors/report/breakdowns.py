"""Coverage and width by hour, weekday, lead, series and the like."""

import calendar
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streamcp.tables import Floats, Ints, Mask
from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import RISK, Sample
from streamcp_connectors.report.verdict import TOLERANCE
from streamcp_connectors.report.words import duration, shown

MOST_GROUPS = 2000
MOST_LEADS = 48
FIFTHS = ("lowest", "low", "middle", "high", "highest")
_HOUR, _DAY = 3_600_000, 86_400_000


@dataclass(frozen=True)
class Measures:
    """One level's figures, with an entry for each group."""

    coverage: Floats
    low: Floats
    high: Floats
    width: Floats
    short: Mask
    """Below the target by more than chance explains, given how many groups were looked at."""


@dataclass(frozen=True)
class Breakdown:
    by: str
    ordered: bool
    """Whether the groups have an order of their own, as hours do and names do not."""
    groups: int
    short_groups: list[int]
    """For each level. This and `groups` also count the groups that are past `MOST_GROUPS`."""
    labels: list[str]
    count: Ints
    levels: list[Measures]


@dataclass(frozen=True)
class _Grouping:
    by: str
    values: pl.Series
    label: Callable[[Any], str]
    ordered: bool = True


def break_down(history: History, levels: Sequence[float]) -> list[Breakdown]:
    if not history.count:
        return []
    outcomes = []
    for level in levels:
        one = history.outcomes[level]
        outcomes.append([values[history.scored] for values in (one.missed, one.width, one.bounded)])
    groupings = [(one, one.values.unique().sort(nulls_last=True)) for one in _groupings(history)]
    groupings = [(one, values) for one, values in groupings if len(values) > 1]
    found = []
    for grouping, values in groupings:
        sample = Sample(history.step, _codes(grouping.values, values))
        risk = RISK / len(values) / len(groupings)
        measures = [
            _measure(sample, level / 100, risk, *arrays)
            for level, arrays in zip(levels, outcomes, strict=True)
        ]
        kept = np.sort(np.argsort(sum(one.high for one in measures), kind="stable")[:MOST_GROUPS])
        found.append(
            Breakdown(
                grouping.by,
                grouping.ordered,
                len(values),
                [int(one.short.sum()) for one in measures],
                ["(none)" if value in (None, "") else grouping.label(value) for value in values.gather(kept)],
                sample.count[kept].astype(np.int64),
                [Measures(*(column[kept] for column in vars(one).values())) for one in measures],
            )
        )
    return found


def _codes(values: pl.Series, distinct: pl.Series) -> Ints:
    return values.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64).to_numpy()


def _measure(sample: Sample, target: float, risk: float, missed: Any, width: Any, bounded: Any) -> Measures:
    coverage, finite = sample.coverage(missed), sample.total(bounded)
    short = (coverage.range(risk)[1] < target) & (coverage.share < target - TOLERANCE * (1 - target))
    low, high = coverage.range()
    mean_width = pl.Series(sample.total(width) / np.where(finite > 0, finite, np.nan)).round_sig_figs(6)
    return Measures(coverage.share.round(4), low.round(4), high.round(4), mean_width.to_numpy(), short)


def _groupings(history: History) -> Iterator[_Grouping]:
    rows = history.rows.filter("scored")
    if history.dated:
        local, span = rows["local"].dt, np.ptp(history.at)
        if _finest_gap(rows["instant"]) < _DAY - 2 * _HOUR:
            yield _Grouping("hour", local.hour(), "{:02}:00".format)
        if _finest_gap(rows["instant"]) < 6 * _DAY:
            yield _Grouping("weekday", local.weekday(), lambda day: calendar.day_abbr[day - 1])
        if span > 360 * _DAY:
            yield _Grouping("month", local.month(), lambda month: calendar.month_abbr[month])
    if "lead" in rows.columns and rows["lead"].count():
        yield _leads(rows["lead"], history.dated)
    elif "horizon" in rows.columns:
        text = rows["horizon"].cast(pl.String)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.count() == text.count() and numbers.is_finite().all():
            yield _leads(numbers, dated=False)
        else:
            yield _Grouping("lead", text, shown, ordered=False)
    if "group" in rows.columns:
        yield _Grouping("group", rows["group"], shown, ordered=False)
    if history.is_sets:
        yield _Grouping("true label", rows["actual"], shown, ordered=False)
    else:
        fifth = (pl.col("forecast").rank("min").cast(pl.Int64) - 1) * len(FIFTHS) // pl.len()
        yield _Grouping("forecast size", rows.select(fifth.over("series")).to_series(), FIFTHS.__getitem__)
    yield _Grouping("series", rows["series"], shown, ordered=False)


def _finest_gap(instants: pl.Series) -> float:
    gaps = np.diff(instants.to_numpy())
    return float(gaps.min(where=gaps > 0, initial=np.inf))


def _leads(leads: pl.Series, dated: bool) -> _Grouping:
    distinct = leads.drop_nulls().unique().sort().to_numpy()
    if len(distinct) <= MOST_LEADS:
        return _Grouping("lead", leads, lambda lead: duration(lead, dated))
    runs = np.array_split(distinct, MOST_LEADS // 2)
    run = (
        pl.Series([values[-1] for values in runs])
        .search_sorted(leads, side="left")
        .set(leads.is_null(), None)
    )
    return _Grouping(
        "lead", run, lambda place: f"{duration(runs[place][0], dated)} to {duration(runs[place][-1], dated)}"
    )
