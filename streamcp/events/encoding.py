"""Checks an event and packs it into the words that the compiled ledger reads."""

import math
import struct
from array import array
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
import orjson

from streamcp.errors import EventError
from streamcp.events.fields import (
    CONTEXT_FIELDS,
    CONTEXT_NUMBERS,
    ENTRIES,
    MAX_PROBABILITY_SUM,
    MAX_VALUE,
    MIXED_CLOCKS,
    are_plain,
    category_key,
    clock_objection,
    entry_keys,
    is_category,
    is_null,
    is_quoted_number,
    median_of,
    missing_marks,
    needs_objection,
    no_distribution,
    read_feature,
    read_number,
    sum_objection,
)
from streamcp.events.times import Calendar, Clock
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
    MIXED_ZONES,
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

NO_ACTUAL: Any = object()
"""Stands for an event without the `actual` key, since a null one closes its forecast."""

LEDGER_REFUSALS = {
    WRONG_CLOCK: "the series mixes dates and plain numbers as times; for epoch numbers, set the time unit",
    WRONG_KIND: "a series takes either numeric forecasts or probabilities, not both",
    NOT_A_NUMBER: "actual must be a number or null; for class labels, send probabilities first or set score",
    TOO_MANY_CELLS: f"the series has more than {MAX_CELLS:,} pairs of horizon and group",
    TOO_MANY_FORECASTS: f"the series has more than {MAX_FORECASTS_PER_TIME:,} forecasts for this time",
    MIXED_ZONES: "the series mixes times that have no zone with times that have an offset from UTC; "
    "say what the former are with --timezone, such as --timezone Europe/Paris or --timezone UTC",
}
_NOTHING_TO_APPLY = (
    "the event has no forecast and no actual; if they go by other names, give --forecast or --actual"
)

_NAN, _LOWEST = math.nan, -MAX_VALUE
_pack_event = struct.Struct(f"{EVENT_WORDS}d").pack


class Encoder:
    def __init__(self, settings: Settings, methods: Methods, store: Store) -> None:
        self.clock = Clock(settings.timezone, settings.time_unit, settings.utc)
        self.store = store
        self._settings, self._methods = settings, methods
        self.clock_objections = clock_objection(settings)
        self.takes_ticks = not (settings.time_unit or False in self.clock_objections)
        self.plan = plan = methods.plan
        self.bind_ensembles = methods.bind_ensembles
        self.is_local = bool(settings.timezone) and "utc_offset" in plan.reads
        self.calendar = Calendar(settings.holidays) if settings.holidays and "holiday" in plan.reads else None
        self.by_lead = bool(settings.by)
        self.always_context = bool(
            plan.needs or settings.by or self.is_local or self.calendar or "series_key" in plan.reads
        )
        self.context_numbers = [
            (place, name, allowed)
            for place, (name, allowed) in enumerate(CONTEXT_NUMBERS.items())
            if name in (*plan.needs, *plan.reads, "threshold", "capacity")
        ]
        self.marks = missing_marks(settings)
        self.entry_fields = [name for name in ENTRIES if name in plan.reads]

    def encode_event(self, event: Mapping[str, Any], index: int | None = None) -> bytes:
        get = event.get
        if "id" in event:
            check_echo(event["id"])
        if "action" in event and event.keys().isdisjoint(("forecast", "actual", *CONTEXT_FIELDS)):
            raise EventError('an action is "retract" or "drop", and must name its series')
        return self.encode(
            get("series"),
            get("time"),
            get("issued"),
            get("forecast"),
            get("actual", NO_ACTUAL),
            None if CONTEXT_FIELDS.isdisjoint(event) else event,
            index,
        )

    def encode(
        self,
        series: Any,
        time: Any,
        issued: Any,
        forecast: Any,
        actual: Any,
        more: Mapping[str, Any] | None,
        index: int | None = None,
    ) -> bytes:
        """Raises `EventError` before it changes anything. Exact types are tested first, for speed.

        Without an `index`, the series' own is found, or reserved.
        """
        flags = HAS_FORECAST
        if forecast is None and more is None:
            forecast, flags = _NAN, 0
        elif (more and "probabilities" in more) or not (
            (type(forecast) is float or type(forecast) is int) and _LOWEST <= forecast <= MAX_VALUE
        ):
            forecast, flags = self.read_forecast(forecast, more or {})
        if actual is NO_ACTUAL:
            if not flags:
                raise EventError(_NOTHING_TO_APPLY)
            actual = _NAN
        elif (type(actual) is float or type(actual) is int) and _LOWEST <= actual <= MAX_VALUE:
            flags |= HAS_OUTCOME
        else:
            actual, flag = self._read_actual(actual)
            flags |= HAS_OUTCOME | flag
        if actual in self.marks:
            actual = _NAN

        kind = None
        if time is None:
            time = _NAN
        elif type(time) is int and self.takes_ticks and abs(time) <= MAX_TICK:
            kind = 0
        else:
            time, kind = self.read_time(time)
            flags |= kind
        if issued is None or not flags & HAS_FORECAST:
            issued = _NAN
        else:
            issued, issued_kind = self.clock.read("issued", issued)
            if kind is not None:
                if (kind ^ issued_kind) & DATED:
                    raise EventError(MIXED_CLOCKS)
                flags |= issued_kind

        context = b""
        if flags & HAS_FORECAST and (more is not None or self.always_context):
            context = self.encode_context(series, more or {}, flags, time, issued)
            flags |= HAS_CONTEXT
        if index is None and (type(series) is str or series is None):
            index = self.store.indices.get(series or "")
        if index is None:
            index = self.store.index(series)
        return _pack_event(index, flags, time, issued, forecast, actual) + context

    def read_time(self, time: object) -> tuple[float, int]:
        reading = self.clock.read("time", time)
        if self.clock_objections and (objection := self.clock_objections.get(reading[1] > 0)):
            raise EventError(objection)
        return reading

    def read_forecast(self, forecast: Any, more: Mapping[str, Any]) -> tuple[float, int]:
        """The forecast, or what stands in for it, and its flags."""
        if more.get("probabilities") is not None:
            if forecast is not None:
                raise EventError("give a forecast or probabilities, not both")
            return 0.0, HAS_FORECAST | PROBABILITIES
        if forecast is not None:
            return read_number("forecast", forecast), HAS_FORECAST
        if more.get("quantiles") is not None and (items := _read_entries("quantiles", more["quantiles"])):
            return median_of(items[::2], items[1::2]), HAS_FORECAST
        sides = [side for side in ("lower", "upper") if more.get(side) is not None]
        if sides and "lower" in self.plan.needs:
            if len(sides) < 2:
                raise EventError(f"method {self._settings.method} needs both lower and upper")
            return sum(read_number(side, more[side]) for side in sides) / 2, HAS_FORECAST
        return _NAN, 0

    def _read_actual(self, actual: Any) -> tuple[float, int]:
        if is_null(actual) or (isinstance(actual, float | np.floating) and math.isinf(actual)):
            return _NAN, 0
        if is_quoted_number(actual) and abs(float(actual)) < MAX_TICK:
            return float(actual), 0  # As a class label it has the same key.
        if isinstance(actual, str | bool | np.bool_):
            return class_key(label_text("actual", actual)), TEXT_LABEL
        return read_number("actual", actual), 0

    def encode_context(
        self, series: object, more: Mapping[str, Any], flags: int, time: float, issued: float
    ) -> bytes:
        plan, numbers, items = self.plan, [_NAN] * len(CONTEXT_NUMBERS), []
        if flags & PROBABILITIES:
            self.require_sets()
            items = _read_entries("probabilities", more["probabilities"])
            if sum(items[1::2]) > MAX_PROBABILITY_SUM:
                raise EventError(sum_objection(sum(items[1::2])))
        else:
            for place, name, allowed in self.context_numbers:
                if name in more and not is_null(more[name]):
                    numbers[place] = read_number(name, more[name], allowed)
                    if name == "threshold" and not plan.quantiles:
                        raise EventError(no_distribution(self._settings, "a threshold"))
                elif name in plan.needs and flags & HAS_FORECAST:
                    raise EventError(needs_objection(self._settings, name))
            for name in self.entry_fields:
                if more.get(name) is not None:
                    items += _read_entries(name, more[name])
                    if name != "x":
                        self.bind_ensembles()
        lead = time - issued
        by_lead = self.by_lead and not math.isnan(lead)
        if by_lead:
            label_text("horizon", more.get("horizon"))  # Unused, but the record repeats it.
        keys = self.store.labels.keys(None if by_lead else more.get("horizon"), more.get("group"))
        offset = self.clock.utc_offset(time) if self.is_local and flags & DATED else 0.0
        holiday = self.calendar.is_holiday(time + offset) if self.calendar and flags & DATED else 0
        head = keys.labels, lead if by_lead else -math.inf, keys.group, keys.horizon, offset
        series_key = text_key(label_text("series", series)) if "series_key" in plan.reads else _NAN
        return struct.pack(
            f"{CONTEXT_WORDS + len(items)}d", *head, series_key, *numbers, holiday, len(items) // 2, *items
        )

    def plain_context(self, x: object) -> bytes | None:
        """A quick `encode_context` for numeric features alone, unless `always_context`. Otherwise, None."""
        if "x" not in self.entry_fields:
            return None
        if type(x) is PackedFeatures:
            return self._bare_context[:-8] + x
        if type(x) is not dict or not are_plain(values := (*x.values(),)):
            return None
        try:
            constants, arrange, pack = _context_layout(self._bare_context, tuple(x))
        except EventError:
            return None
        return pack(*arrange(constants + values))

    @cached_property
    def _bare_context(self) -> bytes:
        return self.encode_context(None, {}, HAS_FORECAST, _NAN, _NAN)

    def require_sets(self) -> None:
        if not self._methods.has_sets:
            if not self._settings.answers_sets:
                raise EventError(
                    f"method {self._settings.method} gives no label sets; use auto, aci or split"
                )
            self._methods.bind_sets()


class PackedFeatures(bytes):
    """`x` from a connector that reads it anyway: `blank_features`, filled with values that are in range."""

    __slots__ = ()


def blank_features(names: tuple[str, ...]) -> tuple["array[float]", list[int]]:
    """The words of an `x` with these names (a count, then keys and values), and each value's place."""
    words, places = array("d", [len(names)]), {}
    for name, _, _, key in keyed_names("x", names):
        words.extend((key, _NAN))
        places[name] = len(words) - 1
    return words, [places[name] for name in names]


def check_echo(sent: object) -> None:
    """An `id` may be anything that a record can carry back."""
    try:
        orjson.dumps([{"id": sent}], default=str, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise EventError(f"id cannot be written back as JSON: {error}") from None


def _read_entries(field: str, entries: Any) -> list[float]:
    """Each entry's key and value, in the order of their names. Nulls are left out."""
    if type(entries) is PackedFeatures:
        return array("d", entries)[1:].tolist()
    if type(entries) is not dict and not isinstance(entries, Mapping):
        raise EventError(f"{field} must be an object of numbers, not {type(entries).__name__}")
    allowed = ENTRIES[field].values
    items: list[float] = []
    for name, text, shown, key in keyed_names(field, tuple(entries)):
        value = entries[name]
        if type(value) is float and allowed.lowest <= value <= allowed.highest:
            items += key, value
        elif field != "x":
            items += () if is_null(value) else (key, read_number(shown, value, allowed))
        elif is_category(value):
            items += category_key(text, value), 1.0
        elif not math.isnan(number := read_feature(shown, value)):
            items += key, number
    return items


@lru_cache(maxsize=128)
def _context_layout(
    bare: bytes, names: tuple[Any, ...]
) -> tuple[tuple[float, ...], Callable[[tuple[float, ...]], Any], Callable[..., bytes]]:
    """The words that these features' contexts share, what puts those and the values in order, and packing."""
    keyed = keyed_names("x", names)
    constants = (*np.frombuffer(bare)[:-1].tolist(), len(names), *(key for *_, key in keyed))
    places = {name: place for place, name in enumerate(names, start=len(constants))}
    order = list(range(CONTEXT_WORDS))
    for key_place, (name, *_) in enumerate(keyed, start=CONTEXT_WORDS):
        order += key_place, places[name]
    return constants, itemgetter(*order), struct.Struct(f"{len(order)}d").pack


@lru_cache(maxsize=128)
def keyed_names(field: str, names: tuple[Any, ...]) -> list[tuple[Any, str, str, float]]:
    """Each name as it was given, as text, as a message shows it, and as a key."""
    texts = [label_text(f"a name in {field}", name) for name in names]
    keyed = sorted(zip(texts, entry_keys(field, texts), names, strict=True), key=lambda entry: entry[0])
    form = "the probability of {!r}" if field == "probabilities" else field + ".{}"
    return [(name, text, form.format(text), key) for text, key, name in keyed]
