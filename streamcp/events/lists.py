"""Events with lists: a path of forecasts, or many outcomes. Each stands for its steps, sent one by one."""

from collections.abc import Collection, Mapping, Set
from datetime import datetime
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.batch_encoding import TIME_TYPES, NotPlainError, of_types, plain_numbers, require
from streamcp.events.encoding import LEDGER_REFUSALS, Encoder, check_echo
from streamcp.events.fields import CONTEXT_FIELDS, ENTRIES, FIELDS, NUMBERS
from streamcp.ledger.layout import (
    DATED,
    EVENT_WORDS,
    HAS_FORECAST,
    MIXED_ZONES,
    NAIVE_TIME,
    OFFSET_TIME,
    Event,
)
from streamcp.methods.base.interface import Context
from streamcp.paths import MAX_STEPS

_MOST_VALUES = 1_000_000  # Steps times entries, so that a short event cannot ask for much memory.
_WORDS = [*(Event.DTYPE.names or ()), *(Context.DTYPE.names or ())]
_FLAGS, _TIME, _ISSUED, _LEAD, _UTC_OFFSET = map(
    _WORDS.index, ("flags", "time", "issued", "lead", "utc_offset")
)
_NUMBERS = {name: _WORDS.index(name) for name in ("forecast", "actual")}
_FIELDS = frozenset(FIELDS)
_USUAL_TYPES = {list, datetime, *TIME_TYPES}
_FEWEST_STEPS = 6  # Below this, setting up the columns costs more than it saves.


def is_list(value: object) -> bool:
    """Also a tuple, an array or a frame's column."""
    if type(value) in _USUAL_TYPES:
        return type(value) is list
    is_whole = isinstance(value, str | bytes | Mapping | Set)
    return isinstance(value, Collection) and not is_whole and getattr(value, "ndim", 1) == 1


def _pick(fields: Mapping[str, Any], place: int) -> dict[str, Any]:
    return {name: value[place] if type(value) is list else value for name, value in fields.items()}


class Steps:
    """An event whose `time` is a list, checked and encoded. A field that is no list holds for every step."""

    def __init__(self, encoder: Encoder, event: Mapping[str, Any]) -> None:
        self.count = len(event["time"])
        if not 1 <= self.count <= MAX_STEPS:
            raise EventError(f"time must list from 1 to {MAX_STEPS:,} times, not {self.count:,}")
        if event.get("probabilities") is not None:
            raise EventError("probabilities cannot come as a path; send an event for each time")
        for name in ("series", "issued"):
            if is_list(event.get(name)):
                raise EventError(f"a path has one {name}, not a list; send an event for each")
        self.id = {"id": event["id"]} if "id" in event else {}
        if self.id:
            check_echo(event["id"])
        self._varies = False  # Whether any of the context differs from step to step.
        self.event = {name: self._listed(name, value) for name, value in event.items() if name in _FIELDS}
        for name in ("forecast", "actual"):
            if event.get(name) is not None and type(self.event[name]) is not list:
                raise EventError(f"time is a list, so {name} must be a list too")
        try:
            self.packed, heads = self._in_columns(encoder)
        except (NotPlainError, EventError):
            self.packed, heads = self._one_by_one(encoder)
        index, flags, _, self.issued, *_ = heads[0].tolist()
        self.index, self.has_forecasts = int(index), bool(int(flags) & HAS_FORECAST)
        self.heads, self.times, self.forecasts = heads, heads[:, _TIME], heads[:, _NUMBERS["forecast"]]

    def step(self, place: int) -> dict[str, Any]:
        step = _pick(self.event, place)
        for field in ENTRIES.keys() & step:
            if type(step[field]) is dict:
                step[field] = _pick(step[field], place)
        return step

    def _listed(self, field: str, value: Any, entry: object = None) -> Any:
        if field in ENTRIES and entry is None and isinstance(value, Mapping):
            if len(value) * self.count > _MOST_VALUES:
                raise EventError(f"{field} has more than {_MOST_VALUES:,} values over the path")
            return {name: self._listed(field, each, f".{name}") for name, each in value.items()}
        if not is_list(value):
            return value
        if len(value) != self.count:
            raise EventError(
                f"the lists differ in length: time has {self.count:,} values "
                f"and {field}{entry or ''} has {len(value):,}"
            )
        self._varies |= field in CONTEXT_FIELDS
        if type(value) is list:
            return value
        return np.asarray(value).tolist() if field in NUMBERS or entry else list(value)

    def _one_by_one(self, encoder: Encoder) -> tuple[bytes, NDArray[np.float64]]:
        """The packed steps, and the `Event` at the head of each."""
        packed = []
        for place, step in enumerate(map(self.step, range(self.count)), start=1):
            try:
                if step["time"] is None:
                    raise EventError("the time is null")
                if step.get("forecast") is None and self.event.get("forecast") is not None:
                    raise EventError("the forecast is null")
                packed.append(encoder.encode_event(step))
            except EventError as error:
                raise EventError(f"step {place}: {error.cause}") from None
        heads = np.frombuffer(b"".join(each[: 8 * EVENT_WORDS] for each in packed)).reshape(-1, EVENT_WORDS)
        flags = heads[:, _FLAGS].astype(np.int64)
        in_any, in_all = np.bitwise_or.reduce(flags), np.bitwise_and.reduce(flags)
        if (in_any ^ in_all) & DATED:
            raise EventError("the times must all be dates or all be plain numbers")
        if (in_any ^ in_all) & HAS_FORECAST:
            raise EventError(f"step {(flags & HAS_FORECAST).argmin() + 1}: there is no forecast")
        if in_any & NAIVE_TIME and in_any & OFFSET_TIME:
            raise EventError(LEDGER_REFUSALS[MIXED_ZONES])
        return b"".join(packed), heads

    def _in_columns(self, encoder: Encoder) -> tuple[bytes, NDArray[np.float64]]:
        """The same, faster: the first step is encoded in full, and the others copy what they share."""
        require(not (self._varies or encoder.marks) and self.count >= _FEWEST_STEPS)
        times = encoder.clock.read_path(tuple(of_types(self.event["time"], TIME_TYPES - {NoneType})))
        if times is None:
            raise NotPlainError
        first = np.frombuffer(encoder.encode_event(self.step(0)))
        words = np.empty((self.count, len(first)))
        words[:], words[:, _TIME] = first, times
        for name, word in _NUMBERS.items():
            if self.event.get(name) is not None:
                words[:, word] = plain_numbers(self.event[name], may_lack=name == "actual")
        if len(first) > EVENT_WORDS:
            if encoder.by_lead and not np.isnan(first[_ISSUED]):
                words[:, _LEAD] = times - first[_ISSUED]
            if encoder.is_local and int(first[_FLAGS]) & DATED:
                words[:, _UTC_OFFSET] = list(map(encoder.clock.utc_offset, times.tolist()))
        return words.tobytes(), words
