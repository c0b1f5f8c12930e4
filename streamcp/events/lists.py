"""Events with lists: a path of forecasts, or many outcomes. Each stands for its steps, sent one by one."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.batch_encoding import NotPlainError, plain_rows
from streamcp.events.encoding import LEDGER_REFUSALS, NOTHING_TO_APPLY, Encoder, check_echo
from streamcp.events.fields import CONTEXT_FIELDS, ENTRIES, NUMBERS
from streamcp.ledger.layout import (
    DATED,
    EVENT_WORDS,
    HAS_CONTEXT,
    HAS_FORECAST,
    HAS_OUTCOME,
    MIXED_ZONES,
    NAIVE_TIME,
    OFFSET_TIME,
    Event,
)
from streamcp.methods.base.interface import Context
from streamcp.paths import MAX_STEPS

_MOST_VALUES = 1_000_000  # Steps times entries, so that a short event cannot ask for much memory.
_FEWEST_STEPS = 16  # Below this, setting up the columns costs more than it saves.


def is_list(value: object) -> bool:
    """Also a tuple, an array or a frame's column."""
    return type(value) is list or (
        not (value is None or isinstance(value, str | int | float | bytes | Mapping | set))
        and isinstance(value, Collection)
        and getattr(value, "ndim", 1) == 1
    )


class Steps:
    """An event whose `time` is a list, checked and encoded. A field that is no list holds for every step."""

    def __init__(self, encoder: Encoder, event: Mapping[str, Any]) -> None:
        self.count = len(event["time"])
        if not 1 <= self.count <= MAX_STEPS:
            raise EventError(f"time must list from 1 to {MAX_STEPS:,} times, not {self.count:,}")
        if event.get("probabilities") is not None:
            raise EventError("probabilities cannot come as a path; send an event for each time")
        if is_list(event.get("issued")):
            raise EventError("a path has one issued, not a list; send an event for each issue")
        check_echo(event.get("id"))
        self._varies = False  # Whether any of the context differs from step to step.
        self.event = {name: self._listed(name, value) for name, value in event.items()}
        for name in ("forecast", "actual"):
            if event.get(name) is not None and type(self.event[name]) is not list:
                raise EventError(f"time is a list, so {name} must be a list too")
        self.packed, rows = self._in_columns(encoder) or self._one_by_one(encoder)
        self.index, self.issued, self.times = int(rows["series"][0]), float(rows["issued"][0]), rows["time"]
        self.forecasts: NDArray[np.float64] = rows["forecast"]

        flags = rows["flags"].astype(np.int64)
        if np.isnan(self.times).any():
            raise EventError(f"step {np.isnan(self.times).argmax() + 1}: the time is null")
        self.has_forecasts = bool(flags[0] & HAS_FORECAST)
        differing = int(np.bitwise_or.reduce(flags ^ flags[0]))
        if differing & DATED:
            raise EventError("the times must all be dates or all be plain numbers")
        if differing & HAS_FORECAST:
            raise EventError(f"step {np.isnan(self.forecasts).argmax() + 1}: the forecast is null")
        self.flags = int(flags[0]) | differing
        if self.flags & NAIVE_TIME and self.flags & OFFSET_TIME:
            raise EventError(LEDGER_REFUSALS[MIXED_ZONES])

    def step(self, place: int) -> dict[str, Any]:
        def pick(value: Any) -> Any:
            if type(value) is dict:
                return {name: entry[place] if type(entry) is list else entry for name, entry in value.items()}
            return value[place] if type(value) is list else value

        return {name: pick(value) for name, value in self.event.items() if name != "id"}

    def _listed(self, field: str, value: Any, entry: object = None) -> Any:
        if field in ENTRIES and entry is None and isinstance(value, Mapping):
            if len(value) * self.count > _MOST_VALUES:
                raise EventError(f"{field} has more than {_MOST_VALUES:,} values over the path")
            return {name: self._listed(field, each, f".{name}") for name, each in value.items()}
        if field in ("series", "id") or not is_list(value):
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

    def _one_by_one(self, encoder: Encoder) -> tuple[bytes, NDArray[np.void]]:
        packed = []
        for place in range(self.count):
            try:
                packed.append(encoder.encode_event(self.step(place)))
            except EventError as error:
                cause = (
                    "the forecast is null"
                    if error.cause == NOTHING_TO_APPLY and "forecast" in self.event
                    else error.cause
                )
                raise EventError(f"step {place + 1}: {cause}") from None
        return b"".join(packed), np.frombuffer(
            b"".join(each[: 8 * EVENT_WORDS] for each in packed), Event.DTYPE
        )

    def _in_columns(self, encoder: Encoder) -> tuple[bytes, NDArray[np.void]] | None:
        """The first step is encoded in full, and the others take from it whatever they share."""
        if self._varies or self.count < _FEWEST_STEPS:
            return None
        columns = {name: self.event[name] for name in ("time", "forecast", "actual") if self.event.get(name)}
        with suppress(NotPlainError, EventError):
            rows = plain_rows(encoder, columns, self.count)
            first = np.frombuffer(encoder.encode_event(self.step(0)))
            head = first[:EVENT_WORDS].view(Event.DTYPE)[0]
            flags = rows["flags"]
            if np.isnan(rows["time"]).any() or (int(head["flags"]) ^ int(flags[0])) & HAS_FORECAST:
                return None
            shared = int(head["flags"]) & (HAS_OUTCOME | HAS_CONTEXT)
            if head["issued"] == head["issued"]:
                shared |= encoder.clock.read("issued", self.event["issued"])[1] & ~DATED
            rows["flags"] = flags.astype(np.int64) | shared
            rows["series"], rows["issued"] = head["series"], head["issued"]
            if len(first) == EVENT_WORDS:
                return rows.tobytes(), rows
            words = np.tile(first, (self.count, 1))
            words[:, :EVENT_WORDS] = rows.view(np.float64).reshape(-1, EVENT_WORDS)
            context = words[:, EVENT_WORDS : EVENT_WORDS + Context.WORDS].view(Context.DTYPE)[:, 0]
            if encoder.by_lead and head["issued"] == head["issued"]:
                context["lead"] = rows["time"] - head["issued"]
            if encoder.is_local and int(head["flags"]) & DATED:
                context["utc_offset"] = list(map(encoder.clock.utc_offset, rows["time"].tolist()))
            return words.tobytes(), rows
        return None
