"""A table's `time` and `issued` columns, including local times that occur twice."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamcp.errors import TableError
from streamcp.events.times import EARLIEST, LATEST, Clock, micros_of, parse_text
from streamcp.kernels.durations import DAY
from streamcp.ledger.layout import DATED
from streamcp.settings.settings import Settings
from streamcp.settings.spans import MAX_TICK, MICROS_PER_UNIT
from streamcp.tables.columns import Floats, Ints, Mask, Refusals, convert, distinct, floats

# A column beside times that a reader has turned into UTC, with the offset that each was written with.
# No header starts with a newline, so that marks a column that travels unseen beside the user's own.
OFFSET = "\n offset"


@dataclass
class Moments:
    values: Floats  # NaN where absent.
    dated: bool
    naive: Mask | bool = False  # Where the values are still local clock readings.
    zone: str | None = None  # The column's own.
    has_offset: Mask | bool = False  # Where text gave an offset that is not UTC's.

    def kinds(self, clock: Clock) -> Ints | int:
        """Each value's flags, as for a single event."""
        if not self.dated or clock.naive_kind == clock.offset_kind:
            return DATED * self.dated
        has_offset = (
            self.has_offset if self.zone in (None, "UTC") else utc_offsets(self.values, self.zone) != 0
        )
        kinds = np.where(self.naive, clock.naive_kind, np.where(has_offset, clock.offset_kind, DATED))
        return (
            np.where(np.isnan(self.values), DATED, kinds)
            if kinds.ndim or np.isnan(self.values).any()
            else int(kinds)
        )


def read_moments(column: pl.Series, settings: Settings, refusals: Refusals) -> Moments:
    name, dtype = column.name, column.dtype
    if dtype.is_numeric() and not settings.time_unit:
        ticks = floats(column)
        if len(ticks) and not (ticks.min() > -MAX_TICK and ticks.max() < MAX_TICK):
            cause = f"{name} is not a finite number of ticks up to 2^53; for epoch times, set the time unit"
            refusals.add(np.abs(ticks) >= MAX_TICK, cause)
        return Moments(ticks, dated=False)
    if dtype.is_numeric() and settings.time_unit:
        if settings.time_unit == "ns":
            moments = Moments(floats(column // 1000), dated=True)
        else:
            moments = Moments(np.rint(floats(column) * MICROS_PER_UNIT[settings.time_unit]), dated=True)
    elif dtype in (pl.Datetime, pl.Date):
        zone = getattr(dtype, "time_zone", None)
        moments = Moments(floats(column.dt.epoch("us")), dated=True, naive=not zone, zone=zone)
    elif dtype in (pl.String, pl.Categorical, pl.Enum):
        moments = _parse(column, refusals)
    else:
        raise TableError(f"column {name!r} must hold dates, ISO 8601 text or numbers, not {dtype}")
    values, moments.naive = moments.values, False if settings.utc else moments.naive
    if len(values) and not (values.min() >= EARLIEST and values.max() <= LATEST):
        wild = (values < EARLIEST) | (values > LATEST)
        refusals.add(wild, f"{name} is out of range")
        moments.values = np.where(wild, math.nan, values)
    return moments


def _parse(column: pl.Series, refusals: Refusals) -> Moments:
    def read(text: str | None) -> tuple[float, bool, bool]:
        if text is None:
            return math.nan, False, False
        moment = parse_text(column.name, text)
        return micros_of(moment), moment.tzinfo is None, bool(moment.utcoffset())

    codes, texts = distinct(column)
    parsed = np.array(convert(codes, texts, read, (math.nan, False, False), refusals)).reshape(-1, 3)
    return Moments(
        parsed[codes, 0], dated=True, naive=parsed[codes, 1] == 1, has_offset=parsed[codes, 2] == 1
    )


def as_datetimes(micros: Floats, timezone: str | None = "UTC") -> pl.Series:
    naive = pl.Series(micros, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
    return naive.dt.replace_time_zone("UTC").dt.convert_time_zone(timezone) if timezone else naive


def utc_offsets(micros: Floats, timezone: str) -> Floats:
    return floats(as_datetimes(micros, timezone).dt.replace_time_zone(None).dt.epoch("us")) - micros


def instants(moments: Moments, timezone: str) -> list[Floats]:
    """The earliest and the latest instant that each value can mean. Both are NaN for one that clocks skip."""
    readings = as_datetimes(moments.values, None)
    placed = (
        readings.dt.replace_time_zone(timezone, ambiguous=side, non_existent="null")
        for side in ("earliest", "latest")
    )
    return [np.where(moments.naive, floats(side.dt.epoch("us")), moments.values) for side in placed]


def localise(
    name: str,
    moments: Moments,
    timezone: str,
    cells: list[Ints | Floats],
    other: Floats | None,
    refusals: Refusals,
) -> Floats:
    """Clock readings as instants.

    `cells` identify the rows' series and labels, and `other` is the other time column as it was written.
    """
    readings = as_datetimes(moments.values, None)
    early, late = instants(moments, timezone)
    skipped = np.isnan(early) & ~np.isnan(moments.values)
    refusals.add(
        skipped, lambda row: f"{name} {readings[row]} does not exist in {timezone}: the clocks skip it"
    )
    twice = np.flatnonzero(early < late)
    if len(twice):
        second = twice[_is_second_pass(moments.values, twice, cells, other, by_step_back=name == "time")]
        early[second] = late[second]
    return early


def placed_in(timezone: str, readings: pl.Series, cells: list[Ints], other: Floats | None) -> pl.Series:
    """`localise` for a column of dates, with null for a reading that the clocks skip."""
    moments = Moments(floats(readings.dt.epoch("us")), dated=True, naive=True)
    return as_datetimes(localise(readings.name, moments, timezone, [*cells], other, Refusals()))


def _night_of(readings: Floats) -> Floats:
    """A number for each noon-to-noon span, so that no change of the clocks is cut in two."""
    return np.rint(readings / DAY)


def _runs_backwards(readings: Floats, rows: Ints, series: Ints | Floats) -> Mask:
    """Whether each of these rows' series lists that night newest first. No other series has a say."""
    nights = _night_of(readings)
    near = np.flatnonzero(np.isin(nights, np.unique(nights[rows])))
    table = pl.DataFrame({"series": series[near], "night": nights[near], "reading": readings[near]})
    votes = table.select(pl.col("reading").diff().sign().sum().over("series", "night")).to_series()
    return (votes < 0).to_numpy()[np.searchsorted(near, rows)]


def _is_second_pass(
    readings: Floats, rows: Ints, cells: list[Ints | Floats], other: Floats | None, by_step_back: bool
) -> Mask:
    """Which of these rows fall after the clocks went back, judging by row order."""
    cell = [f"cell{index}" for index in range(len(cells))]
    table = pl.DataFrame(
        {
            **{name: values[rows] for name, values in zip(cell, cells, strict=True)},
            "reading": readings[rows],
            "other": np.zeros(len(rows)) if other is None else other[rows],
            "night": _night_of(readings[rows]),
        }
    )
    oldest_first = np.argsort(np.where(_runs_backwards(readings, rows, cells[0]), -rows, rows))
    reading = pl.col("reading")
    # A reading that a cell holds more than twice comes from several forecast runs, each with its own order.
    run = pl.when(pl.len().over(*cell, "reading") > 2).then("other").otherwise(0.0)
    table = table[oldest_first].with_columns(run=run)
    repeat = ~reading.is_first_distinct().over(*cell, "run")
    alone = pl.len().over(*cell, "run", "reading") == 1
    stepped_back = (reading <= reading.shift()).fill_null(False).cum_max().over(*cell, "run", "night")
    second = table.select(repeat | (alone & stepped_back & by_step_back)).to_series().to_numpy()
    return second[np.argsort(oldest_first)]
