"""Events with lists: a path of forecasts, or many outcomes. Each stands for its steps, sent one by one."""

from collections import deque
from collections.abc import Collection, Mapping, Set
from datetime import datetime
from itertools import repeat
from operator import setitem
from types import NoneType
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.columns import Columns
from streamcp.events.encoding import LEDGER_REFUSALS, check_echo
from streamcp.events.fields import ENTRIES, FIELDS, NUMBERS
from streamcp.ledger.layout import DATED, HAS_FORECAST, MIXED_ZONES, NAIVE_TIME, OFFSET_TIME
from streamcp.paths import MAX_STEPS

SINGLE_TYPES = frozenset((NoneType, str, float, int, datetime))
_MOST_VALUES = 1_000_000  # Steps times entries, so that a short event cannot ask for much memory.
_FIELDS = frozenset(FIELDS)


def is_list(value: object) -> bool:
    """Also a tuple, an array or a frame's column."""
    if type(value) is list or type(value) in SINGLE_TYPES:
        return type(value) is list
    is_whole = isinstance(value, str | bytes | Mapping | Set)
    return isinstance(value, Collection) and not is_whole and getattr(value, "ndim", 1) == 1


def zipped(fields: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """A dict for each of `count` rows. A list gives each row its own value, and any other is shared.

    >>> zipped({"a": [1, 2], "b": 0}, 2)
    [{'a': 1, 'b': 0}, {'a': 2, 'b': 0}]
    """
    rows = list(map(dict.copy, repeat(fields, count)))  # Twice as fast as building each from pairs.
    for name, values in fields.items():
        if type(values) is list:
            deque(map(setitem, rows, repeat(name), values), maxlen=0)
    return rows


class Steps:
    """An event whose `time` is a list, as an event for each step."""

    def __init__(self, event: Mapping[str, Any]) -> None:
        self.count = self.size = len(event["time"])
        if not 1 <= self.count <= MAX_STEPS:
            raise EventError(f"time must list from 1 to {MAX_STEPS:,} times, not {self.count:,}")
        if event.get("probabilities") is not None:
            raise EventError("probabilities cannot come as a path; send an event for each time")
        for name in ("series", "issued"):
            if is_list(event.get(name)):
                raise EventError(f"a path has one {name}, not a list; send an event for each")
        self.event = {name: self._listed(name, value) for name, value in event.items() if name in _FIELDS}
        for name in ("forecast", "actual"):
            if event.get(name) is not None and type(self.event[name]) is not list:
                raise EventError(f"time is a list, so {name} must be a list too")
        self.steps = zipped(self.event, self.count)
        if "id" in event:
            check_echo(event["id"])
            self.event["id"] = event["id"]

    def _listed(self, field: str, value: Any, entry: object = None) -> Any:
        if field in ENTRIES and entry is None and isinstance(value, Mapping):
            if len(value) * self.count > _MOST_VALUES:
                raise EventError(f"{field} has more than {_MOST_VALUES:,} values over the path")
            self.size += len(value) * self.count
            entries = {name: self._listed(field, each, f".{name}") for name, each in value.items()}
            return zipped(entries, self.count) if list in map(type, entries.values()) else entries
        if not is_list(value):
            return value
        if len(value) != self.count:
            raise EventError(
                f"the lists differ in length: time has {self.count:,} values "
                f"and {field}{entry or ''} has {len(value):,}"
            )
        if type(value) is list:
            return value
        return np.asarray(value).tolist() if field in NUMBERS or entry else list(value)

    def check(self, batch: Columns, start: int) -> None:
        """Raise unless the steps, which lie in the batch from `start` on, can be applied together."""
        rows = range(start, start + self.count)
        flags = batch.fields["flags"][start : rows.stop].tolist()
        is_alike = flags.count(flags[0]) == self.count and None not in self.event["time"]
        is_spared = not batch.refusals or batch.refusals.keys().isdisjoint(rows)
        if is_alike and is_spared and (int(flags[0]) & HAS_FORECAST or self.event.get("forecast") is None):
            return
        for number, (step, row) in enumerate(zip(self.steps, rows, strict=True), start=1):
            if step["time"] is None:
                raise EventError(f"step {number}: the time is null")
            if step.get("forecast") is None and self.event.get("forecast") is not None:
                raise EventError(f"step {number}: the forecast is null")
            if row in batch.refusals:
                raise EventError(f"step {number}: {batch.refusals[row]}")
        bits = np.array(flags, np.int64)
        in_any, in_all = np.bitwise_or.reduce(bits), np.bitwise_and.reduce(bits)
        if (in_any ^ in_all) & DATED:
            raise EventError("the times must all be dates or all be plain numbers")
        if (in_any ^ in_all) & HAS_FORECAST:
            raise EventError(f"step {(bits & HAS_FORECAST).argmin() + 1}: there is no forecast")
        if in_any & NAIVE_TIME and in_any & OFFSET_TIME:
            raise EventError(LEDGER_REFUSALS[MIXED_ZONES])
