"""Times as floats: microseconds since 1970 for dates, and plain numbers for ticks."""

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from itertools import repeat
from numbers import Integral, Real
from operator import attrgetter, sub
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.settings.spans import MAX_TICK, MICROS_PER_UNIT

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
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


def micros_of(moment: datetime) -> float:
    """A zoned time's instant, or a naive one's reading as if it were UTC."""
    return (moment - (_NAIVE_EPOCH if moment.tzinfo is None else _EPOCH)) / _MICROSECOND


class Clock:
    """Reads the times of events under one engine's `timezone` and `time_unit`."""

    def __init__(self, timezone: str | None, time_unit: str | None) -> None:
        self._zone = ZoneInfo(timezone) if timezone else None
        self._time_unit = time_unit

    def read(self, name: str, value: object) -> tuple[float, bool]:
        """The time, and whether it is a date rather than a tick."""
        if type(value) is str:
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                moment = parse_text(name, value)
        elif type(value) is datetime:
            moment = value
        elif type(value) is int or type(value) is float:
            if self._time_unit is None and abs(value) <= MAX_TICK:
                return value, False
            return self._read_epoch(name, value), True
        else:
            return self.read(name, _plain(name, value))
        if moment.tzinfo is not None:
            micros = (moment - _EPOCH) / _MICROSECOND
        else:
            micros = (moment - _NAIVE_EPOCH) / _MICROSECOND
            if self._zone:
                micros -= self._only_offset(name, moment, self._zone)
        if not EARLIEST <= micros <= LATEST:
            raise EventError(f"{name} {value} is out of range")
        return micros, True

    def read_many(self, name: str, values: list[Any]) -> tuple[NDArray[np.float64], set[bool]]:
        """`read` for a list, with NaN for None. The set says whether it has dates, and whether ticks."""
        given = dict.fromkeys(values)
        given.pop(None, None)
        times, kinds = _read_zoned_texts(given), {True}
        if times is None:
            readings = [self.read(name, value) for value in given]
            times, kinds = (
                np.array([time for time, _ in readings], np.float64),
                {dated for _, dated in readings},
            )
        if len(given) < len(values):
            known = dict(zip(given, times.tolist(), strict=True))
            times = np.fromiter(map(known.get, values, repeat(math.nan)), np.float64, len(values))
        return times, kinds

    def utc_offset(self, micros: float) -> float:
        offset = to_datetime(micros).astimezone(self._zone or UTC).utcoffset()
        return offset / _MICROSECOND if offset else 0.0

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


def _read_zoned_texts(texts: Iterable[Any]) -> NDArray[np.float64] | None:
    """The usual spelling of times, read with no Python call for each. None unless all are so spelled."""
    try:
        spans = list(map(sub, map(datetime.fromisoformat, texts), repeat(_EPOCH)))
    except (TypeError, ValueError):
        return None
    days, seconds, micros = (
        np.fromiter(map(attrgetter(unit), spans), np.int64, len(spans))
        for unit in ("days", "seconds", "microseconds")
    )
    times = ((days * 86_400 + seconds) * 10**6 + micros).astype(np.float64)
    return times if spans and times.min() >= EARLIEST and times.max() <= LATEST else None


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
