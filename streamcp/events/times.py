"""Times as floats: microseconds since 1970 for dates, and plain numbers for ticks."""

import math
import re
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from itertools import repeat
from numbers import Integral, Real
from operator import sub
from types import NoneType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.columns import Floats, Ints, compact
from streamcp.kernels.durations import DAY
from streamcp.ledger.layout import DATED, NAIVE_TIME, OFFSET_TIME
from streamcp.settings.calendars import Holidays, calendar_of
from streamcp.settings.spans import MAX_TICK, MICROS_PER_UNIT

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_EXACT_SECONDS = 2**33  # Up to here, a float of seconds still tells microseconds apart.
# A day inside what `datetime` can hold, so that any zone's offset can be added.
EARLIEST, LATEST = (
    (day - _NAIVE_EPOCH) / _MICROSECOND for day in (datetime(1, 1, 3), datetime(9999, 12, 30))
)


def format_time(time: float, dated: bool) -> str | float:
    if dated:
        return to_datetime(time).isoformat().replace("+00:00", "Z")
    return int(time) if time.is_integer() else time


def to_datetime(micros: float) -> datetime:
    return _EPOCH + timedelta(microseconds=int(micros))


def parse_text(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise EventError(f"{name} {text[:60]!r} is not ISO 8601, such as 2024-03-01T13:00:00Z") from None


def period_end(end: object) -> object:
    """A date that ends a period stands for the last moment of its day.

    >>> str(period_end("2024-03-01")), period_end("2024-03-01 00:00")
    ('2024-03-01 23:59:59.999999', '2024-03-01 00:00')
    """
    if re.fullmatch(r"\d{4}-\d\d-\d\d", str(end)):
        return datetime.combine(parse_text("time", str(end)), datetime.max.time()).replace(fold=1)
    return end


def micros_of(moment: datetime) -> float:
    """A zoned time's instant, or a naive one's reading as if it were UTC."""
    return (moment - (_NAIVE_EPOCH if moment.tzinfo is None else _EPOCH)) / _MICROSECOND


class Calendar:
    """Tells holidays from times on the local clock."""

    def __init__(self, holidays: Holidays) -> None:
        dates = calendar_of(holidays)
        self._on_day = lru_cache(maxsize=4096)(lambda day: _NAIVE_EPOCH.date() + timedelta(days=day) in dates)

    def is_holiday(self, local: float) -> bool:
        return self._on_day(int(local // DAY))

    def are_holidays(self, local: Floats) -> Floats:
        codes, days = compact((local // DAY).astype(np.int64))
        return np.array(list(map(self._on_day, days)), np.float64)[codes]


class Clock:
    """Reads the times of events under one engine's `timezone`, `time_unit` and `utc`.

    A time's kind is its event flags: 0 for a tick, else `DATED` and any flag that says how it was zoned.
    """

    def __init__(self, timezone: str | None, time_unit: str | None, utc: bool = False) -> None:
        self._zone = ZoneInfo(timezone) if timezone and not utc else None
        self._time_unit = time_unit
        is_settled = bool(timezone) or utc
        self.naive_kind = DATED if is_settled else DATED | NAIVE_TIME
        self.offset_kind = DATED if is_settled else DATED | OFFSET_TIME
        # Many series ask about the same few times.
        self.utc_offset = lru_cache(maxsize=4096)(
            partial(_utc_offset, ZoneInfo(timezone) if timezone else UTC)
        )

    def read(self, name: str, value: object) -> tuple[float, int]:
        """The time and its kind."""
        if type(value) is str:
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                moment = parse_text(name, value)
        elif type(value) is datetime:
            moment = value
        elif type(value) is int or type(value) is float:
            if self._time_unit is None and abs(value) <= MAX_TICK:
                return value, 0
            return self._read_epoch(name, value), DATED
        else:
            return self.read(name, _plain(name, value))
        if moment.tzinfo is not None:
            micros = (moment - _EPOCH) / _MICROSECOND
            kind = self.offset_kind if moment.tzinfo is not UTC and moment.utcoffset() else DATED
        else:
            micros, kind = (moment - _NAIVE_EPOCH) / _MICROSECOND, self.naive_kind
            if self._zone:
                micros -= self._only_offset(name, moment, self._zone)
        if not EARLIEST <= micros <= LATEST:
            raise EventError(f"{name} {value} is out of range")
        return micros, kind

    def read_many(self, name: str, values: list[Any] | NDArray[np.datetime64]) -> tuple[Floats, Ints]:
        """`read` for each. None gives NaN of kind 0, and a value that `read` refuses gives NaN of kind -1."""
        if isinstance(values, np.ndarray):
            micros = values.astype("datetime64[us]").view(np.int64).astype(np.float64)
            is_exact = np.abs(micros).max(initial=0) < 1e6 * _EXACT_SECONDS
            return self._placed(name, micros, values) if is_exact else self._read_each(name, values)
        types = set(map(type, values))
        # Equal dates may differ in their zone, and True equals 1.
        is_shared = types <= {NoneType, str, int, float}
        given = list(dict.fromkeys(values)) if is_shared else values
        if NoneType in types:
            given = [value for value in given if value is not None]
        times, kinds = self._read_alike(name, given, types - {NoneType}) or self._read_each(name, given)
        if len(given) == len(values):
            return times, kinds
        if is_shared:
            places = dict(zip(given, range(len(given)), strict=True))
            order = np.fromiter(map(places.get, values, repeat(-1)), np.int64, len(values))
        else:
            is_given = np.array([value is not None for value in values])
            order = np.where(is_given, is_given.cumsum() - 1, -1)
        return np.append(times, math.nan)[order], np.append(kinds, 0)[order]

    def utc_offsets(self, micros: Floats) -> Floats:
        """`utc_offset` for each. Only the days on which the clocks change are gone through time by time."""
        codes, days = compact((micros // DAY).astype(np.int64))
        ends = np.array([self.utc_offset(DAY * (day + end)) for day in days for end in (0, 1)])
        offsets, is_changing = ends[::2][codes], (ends[::2] != ends[1::2])[codes]
        offsets[is_changing] = list(map(self.utc_offset, micros[is_changing].tolist()))
        return offsets

    def _read_each(self, name: str, values: Collection[Any]) -> tuple[Floats, Ints]:
        readings = []
        for value in values:
            try:
                readings.append(self.read(name, value))
            except EventError:
                readings.append((math.nan, -1))
        times, kinds = np.array(readings, np.float64).reshape(-1, 2).T
        return times.copy(), kinds.astype(np.int64)

    def _read_alike(self, name: str, values: list[Any], types: set[type]) -> tuple[Floats, Ints] | None:
        """Times of one usual spelling, read with no Python call for each. None for any others."""
        if types == {int} and not self._time_unit and min(values) >= -MAX_TICK and max(values) <= MAX_TICK:
            return np.fromiter(values, np.float64, len(values)), np.zeros(len(values), np.int64)
        try:
            moments = values if types == {datetime} else list(map(datetime.fromisoformat, values))
        except (TypeError, ValueError):
            return None
        offsets = list(map(datetime.utcoffset, moments))
        naive_count = offsets.count(None)
        if 0 < naive_count < len(moments):
            return None
        spans = map(sub, moments, repeat(_NAIVE_EPOCH if naive_count else _EPOCH))
        fractions, whole = np.modf(np.fromiter(map(timedelta.total_seconds, spans), np.float64, len(moments)))
        if np.count_nonzero(np.abs(whole) >= _EXACT_SECONDS):
            return None
        micros = whole * 1e6 + np.rint(fractions * 1e6)
        if naive_count:
            return self._placed(name, micros, moments)
        return micros, np.where(np.fromiter(offsets, np.bool_, len(offsets)), self.offset_kind, DATED)

    def _placed(self, name: str, readings: Floats, values: Any) -> tuple[Floats, Ints]:
        """The instants of times without a zone. Those within a day of a clock change are read one by one."""
        kinds = np.full(len(readings), self.naive_kind)
        if not self._zone:
            return readings, kinds
        before, after = self.utc_offsets(np.concatenate([readings - DAY, readings + DAY])).reshape(2, -1)
        times, near = readings - before, np.flatnonzero(before != after).tolist()
        if near:
            times[near], kinds[near] = self._read_each(name, [values[place] for place in near])
        return times, kinds

    def _read_epoch(self, name: str, value: float) -> float:
        if self._time_unit is None:
            raise EventError(
                f"{name} is not a finite number of ticks up to 2^53; for epoch times, set the time unit"
            )
        scale = MICROS_PER_UNIT[self._time_unit]
        if not EARLIEST / scale <= value <= LATEST / scale:
            raise EventError(f"{name} is out of range when read in the time unit {self._time_unit!r}")
        return float(value // 1000 if self._time_unit == "ns" else round(value * scale))

    @staticmethod
    def _only_offset(name: str, moment: datetime, zone: ZoneInfo) -> float:
        first, second = (zone.utcoffset(moment.replace(fold=fold)) or timedelta() for fold in (0, 1))
        if first < second:
            raise EventError(f"{name} {moment} does not exist in {zone.key}: the clocks skip it")
        if first > second and not moment.fold:
            raise EventError(f"{name} {moment} occurs twice in {zone.key}; give its UTC offset")
        return second / _MICROSECOND


def _utc_offset(zone: tzinfo, micros: float) -> float:
    offset = to_datetime(micros).astimezone(zone).utcoffset()
    return offset / _MICROSECOND if offset else 0.0


def _plain(name: str, value: object) -> str | float | datetime:
    """The built-in equivalent of a NumPy, pandas or `date` value."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item() if not np.isnat(value) else None
        if not isinstance(value, datetime):
            value = None
    if isinstance(value, datetime):
        if value == value:  # Not pandas' NaT.
            return datetime.combine(value.date(), value.timetz())
    elif isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    elif isinstance(value, str):
        return str(value)
    elif isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return int(value) if isinstance(value, Integral) else float(value)
    raise EventError(f"{name} must be an ISO 8601 time or a number, not {type(value).__name__}")
