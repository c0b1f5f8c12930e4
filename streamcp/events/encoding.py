"""Checks an event and packs it into the words that the compiled ledger reads."""

import math
import re
import struct
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.times import Clock
from streamcp.ledger.binding import Methods
from streamcp.ledger.labels import class_key, label_text
from streamcp.ledger.layout import (
    DATED,
    EVENT_WORDS,
    HAS_CONTEXT,
    HAS_FORECAST,
    HAS_OUTCOME,
    MAX_CELLS,
    MAX_FORECASTS_PER_TIME,
    NOT_A_NUMBER,
    PROBABILITIES,
    TEXT_LABEL,
    TOO_MANY_CELLS,
    TOO_MANY_FORECASTS,
    WRONG_CLOCK,
    WRONG_KIND,
)
from streamcp.ledger.store import Store
from streamcp.methods.base.interface import CONTEXT_WORDS
from streamcp.methods.base.keys import text_key
from streamcp.settings.settings import Settings
from streamcp.settings.spans import MAX_TICK

MAX_VALUE = 1e100
MAX_ITEMS = 4096
MAX_PROBABILITY_SUM = 1.05  # Room for rounding, but not for percentages or raw scores.
NO_ACTUAL: Any = object()
"""Stands for an event without the `actual` key, since a null one closes its forecast."""

CONTEXT_FIELDS = frozenset(("horizon", "group", "x", "scale", "lower", "upper", "weight", "probabilities"))
LOWEST_VALUES = {
    "scale": 1 / MAX_VALUE,
    "lower": -MAX_VALUE,
    "upper": -MAX_VALUE,
    "weight": 0.0,
    "threshold": -MAX_VALUE,
}

LEDGER_REFUSALS = {
    WRONG_CLOCK: "the series mixes dates and plain numbers as times; for epoch numbers, set the time unit",
    WRONG_KIND: "a series takes either numeric forecasts or probabilities, not both",
    NOT_A_NUMBER: "actual must be a number or null; for class labels, send probabilities first or set score",
    TOO_MANY_CELLS: f"the series has more than {MAX_CELLS:,} pairs of horizon and group",
    TOO_MANY_FORECASTS: f"the series has more than {MAX_FORECASTS_PER_TIME:,} forecasts for this time",
}

_NAN, _LOWEST = math.nan, -MAX_VALUE
_NUMBER = re.compile(r" *[+-]?\d+(\.\d+)?([eE][+-]?\d\d?)? *", re.ASCII)
_pack_event = struct.Struct(f"{EVENT_WORDS}d").pack


def clock_objection(settings: Settings) -> dict[bool, str]:
    """Why dated (True) or tick (False) times do not fit the settings, if they do not."""
    objections = {}
    for name in ("delay", "retire_after"):
        span = getattr(settings, name)
        if isinstance(span, str):
            objections[False] = f"{name} {span} is a duration, but times are plain numbers; set the time unit"
        elif span:
            objections[True] = f"{name} {span:g} has no unit, but times are dates; write it like {span:g}h"
    return objections


def read_number(name: str, value: object, lowest: float = -MAX_VALUE, highest: float = MAX_VALUE) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real | Decimal) or _is_quoted_number(value)):
        shown = repr(value[:60]) if isinstance(value, str) else type(value).__name__
        raise EventError(f"{name} must be a number, not {shown}")
    number = _to_float(value)
    if not lowest <= number <= highest:
        raise EventError(range_objection(name, number, lowest, highest))
    return number


def range_objection(name: str, number: float, lowest: float, highest: float) -> str:
    if not math.isfinite(number):
        return f"{name} must be finite, not {number}"
    return f"{name} must lie between {lowest:g} and {highest:g}, not {number:g}"


def _is_quoted_number(value: object) -> bool:
    """Many producers write decimals as text, to keep their digits."""
    return isinstance(value, str) and len(value) < 400 and bool(_NUMBER.fullmatch(value))


def _to_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return 10 * MAX_VALUE


def _is_null(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"  # pandas' own null.


class Encoder:
    def __init__(self, settings: Settings, methods: Methods, store: Store) -> None:
        self.clock = Clock(settings.timezone, settings.time_unit)
        self._settings, self._methods, self._store = settings, methods, store
        self.clock_objections = clock_objection(settings)
        self._takes_ticks = not (settings.time_unit or False in self.clock_objections)
        plan = methods.plan
        self._is_local = bool(settings.timezone) and "utc_offset" in plan.reads
        self.always_context = bool(plan.needs or settings.by or self._is_local or "series_key" in plan.reads)
        self._numbers = [
            (name, name in plan.needs, name in plan.needs + plan.reads) for name in LOWEST_VALUES
        ]

    def encode_event(self, event: Any) -> bytes:
        if type(event) is not dict and not isinstance(event, Mapping):
            raise EventError(f"an event must be an object, not {type(event).__name__}")
        get = event.get
        return self.encode(
            get("series"),
            get("time"),
            get("issued"),
            get("forecast"),
            get("actual", NO_ACTUAL),
            None if CONTEXT_FIELDS.isdisjoint(event) else event,
        )

    def encode(
        self, series: Any, time: Any, issued: Any, forecast: Any, actual: Any, more: Mapping[str, Any] | None
    ) -> bytes:
        """Raises `EventError` before it changes anything. Exact types are tested first, for speed."""
        flags = HAS_FORECAST
        if forecast is None and more is None:
            forecast, flags = _NAN, 0
        elif not ((type(forecast) is float or type(forecast) is int) and _LOWEST <= forecast <= MAX_VALUE):
            forecast, flags = self._read_forecast(forecast, more)
        if actual is NO_ACTUAL:
            if not flags:
                raise EventError("the event has no forecast and no actual")
            actual = _NAN
        elif (type(actual) is float or type(actual) is int) and _LOWEST <= actual <= MAX_VALUE:
            flags |= HAS_OUTCOME
        else:
            actual, flag = self._read_actual(actual)
            flags |= HAS_OUTCOME | flag

        dated = None
        if time is None:
            time = _NAN
        elif type(time) is int and self._takes_ticks and abs(time) <= MAX_TICK:
            dated = False
        else:
            time, dated = self.clock.read("time", time)
            if dated in self.clock_objections:
                raise EventError(self.clock_objections[dated])
            if dated:
                flags |= DATED
        if issued is None or not flags & HAS_FORECAST:
            issued = _NAN
        else:
            issued, issued_dated = self.clock.read("issued", issued)
            if dated is not None and dated != issued_dated:
                raise EventError("time and issued must both be dates or both be plain numbers")

        context = b""
        if flags & HAS_FORECAST and (more is not None or self.always_context):
            context = self.encode_context(series, more or {}, flags, time, issued)
            flags |= HAS_CONTEXT
        index = self._store.indices.get(series or "") if type(series) is str or series is None else None
        if index is None:
            index = self._store.index(series)
        return _pack_event(index, flags, time, issued, forecast, actual) + context

    def _read_forecast(self, forecast: Any, more: Mapping[str, Any] | None) -> tuple[float, int]:
        if more and more.get("probabilities") is not None:
            if forecast is not None:
                raise EventError("give a forecast or probabilities, not both")
            return 0.0, HAS_FORECAST | PROBABILITIES
        if forecast is not None:
            return read_number("forecast", forecast), HAS_FORECAST
        if (
            more
            and "lower" in self._methods.plan.needs
            and any(more.get(side) is not None for side in ("lower", "upper"))
        ):
            if more.get("lower") is None or more.get("upper") is None:
                raise EventError(f"method {self._settings.method} needs both lower and upper")
            return (
                read_number("lower", more["lower"]) + read_number("upper", more["upper"])
            ) / 2, HAS_FORECAST
        return _NAN, 0

    def _read_actual(self, actual: Any) -> tuple[float, int]:
        if _is_null(actual) or (isinstance(actual, float | np.floating) and math.isinf(actual)):
            return _NAN, 0
        if _is_quoted_number(actual) and abs(float(actual)) < MAX_TICK:
            return float(actual), 0  # As a class label it has the same key.
        if isinstance(actual, str | bool | np.bool_):
            return class_key(label_text("actual", actual)), TEXT_LABEL
        return read_number("actual", actual), 0

    def encode_context(
        self, series: object, more: Mapping[str, Any], flags: int, time: float, issued: float
    ) -> bytes:
        numbers, items = [_NAN] * len(LOWEST_VALUES), []
        if flags & PROBABILITIES:
            items = self._read_probabilities(more["probabilities"])
        elif more.get("probabilities") is not None:
            raise EventError("give a forecast or probabilities, not both")
        else:
            for place, (name, needed, used) in enumerate(self._numbers):
                if used and not _is_null(more.get(name)):
                    numbers[place] = read_number(name, more[name], LOWEST_VALUES[name])
                elif needed and flags & HAS_FORECAST:
                    raise EventError(f"method {self._settings.method} needs {name} with each forecast")
            if more.get("x") is not None and "x" in self._methods.plan.reads:
                for name, value in _sorted_items("x", more["x"]):
                    number = float(value) if isinstance(value, bool | np.bool_) else value
                    items += text_key(name), read_number(f"x.{name}", number)
        lead = time - issued
        by_lead = self._settings.by and not math.isnan(lead)
        if by_lead:
            label_text("horizon", more.get("horizon"))  # Unused, but the record repeats it.
        keys = self._store.labels.keys(None if by_lead else more.get("horizon"), more.get("group"))
        offset = self.clock.utc_offset(time) if self._is_local and flags & DATED else 0.0
        head = keys.labels, lead if by_lead else -math.inf, keys.group, keys.horizon, offset
        series_key = (
            text_key(label_text("series", series)) if "series_key" in self._methods.plan.reads else _NAN
        )
        return struct.pack(
            f"{CONTEXT_WORDS + len(items)}d", *head, series_key, *numbers, len(items) // 2, *items
        )

    def _read_probabilities(self, probabilities: Any) -> list[float]:
        self.require_sets()
        items: list[float] = []
        for label, value in _sorted_items("probabilities", probabilities):
            items += (
                class_key(label),
                read_number(f"the probability of {label!r}", value, 0.0, MAX_PROBABILITY_SUM),
            )
        if sum(items[1::2]) > MAX_PROBABILITY_SUM:
            raise EventError(f"the probabilities add up to {sum(items[1::2]):g}, not 1")
        if 2 * len(set(items[::2])) < len(items):
            raise EventError("the probabilities name one label twice")
        return items

    def require_sets(self) -> None:
        if not self._methods.has_sets:
            if not self._settings.answers_sets:
                raise EventError(
                    f"method {self._settings.method} gives no label sets; use auto, aci or split"
                )
            self._methods.bind_sets()


def _sorted_items(name: str, mapping: Any) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping):
        raise EventError(f"{name} must be an object of numbers, not {type(mapping).__name__}")
    if len(mapping) > MAX_ITEMS:
        raise EventError(f"{name} has more than {MAX_ITEMS:,} entries")
    named = [(label_text(f"a name in {name}", key), value) for key, value in mapping.items()]
    return sorted((item for item in named if not _is_null(item[1])), key=lambda item: item[0])
