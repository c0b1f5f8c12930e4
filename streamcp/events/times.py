"""Times as floats: microseconds since 1970 for dates, and plain numbers for ticks."""

import math
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from itertools import repeat
from numbers import Integral, Real
from operator import attrgetter, sub
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.ledger.layout import DATED, NAIVE_TIME, OFFSET_TIME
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


def micros_of(moment: datetime) -> float:
    """A zoned time's instant, or a naive one's reading as if it were UTC."""
    return (moment - (_NAIVE_EPOCH if moment.tzinfo is None else _EPOCH)) / _MICROSECOND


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
        self.read_path = lru_cache(maxsize=64)(self._read_path)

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

    def read_many(self, name: str, values: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """`read` for a list of text and numbers. None gives NaN, of kind 0."""
        given = dict.fromkeys(values)
        given.pop(None, None)
        times, kinds = self._read_alike(given) or self._read_each(name, given)
        if len(given) == len(values):
            return times, kinds
        places = dict(zip(given, range(len(given)), strict=True))
        order = np.fromiter(map(places.get, values, repeat(-1)), np.int64, len(values))
        return np.append(times, math.nan)[order], np.append(kinds, 0)[order]

    def _read_path(self, values: tuple[Any, ...]) -> NDArray[np.float64] | None:
        """The times, if they are all of one kind."""
        times, kinds = self._read_alike(values) or self._read_each("time", values)
        return None if np.count_nonzero(kinds - kinds[0]) else times

    def _read_each(self, name: str, values: Collection[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        readings = [self.read(name, value) for value in values]
        times = np.array([time for time, _ in readings], np.float64)
        return times, np.array([kind for _, kind in readings], np.int64)

    def _read_alike(self, values: Collection[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]] | None:
        """Times of one usual spelling, read with no Python call for each. None for any others."""
        if type(next(iter(values), None)) is int and not self._time_unit and set(map(type, values)) == {int}:
            if min(values) < -MAX_TICK or max(values) > MAX_TICK:
                return None
            return np.fromiter(values, np.float64, len(values)), np.zeros(len(values), np.int64)
        try:
            moments = list(map(datetime.fromisoformat, values))
        except (TypeError, ValueError):
            return None
        zones = set(map(attrgetter("tzinfo"), moments))
        if zones == {None} and not self._zone:
            spans = map(sub, moments, repeat(_NAIVE_EPOCH))
            seconds, kind = map(timedelta.total_seconds, spans), self.naive_kind
        elif zones == {UTC} or (zones and zones.isdisjoint((None, UTC))):
            seconds, kind = map(datetime.timestamp, moments), DATED if UTC in zones else self.offset_kind
        else:
            return None
        fractions, whole = np.modf(np.fromiter(seconds, np.float64, len(moments)))
        if np.count_nonzero(np.abs(whole) >= _EXACT_SECONDS):
            return None
        return whole * 1e6 + np.rint(fractions * 1e6), np.full(len(moments), kind)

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
