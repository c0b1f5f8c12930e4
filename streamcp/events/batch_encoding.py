"""Encodes plain events a field at a time, which is faster than an event at a time.

Plain events hold built-in values and have nothing wrong with them. Any others are left to `Encoder`, which
alone words refusals.
"""

from collections.abc import Mapping, Sequence, Set
from itertools import repeat
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.encoding import Encoder, check_echo
from streamcp.events.fields import CONTEXT_FIELDS, NUMBERS
from streamcp.ledger.layout import DATED, HAS_FORECAST, HAS_OUTCOME, Event

_FEWEST_EVENTS = 48  # Below this, setting up the columns costs more than it saves.
_TYPES = {
    "series": {NoneType, str, int},
    **{name: {NoneType, str, float, int} for name in ("time", "issued")},
    **{name: {NoneType, float, int} for name in ("forecast", "actual")},
}


class NotPlainError(Exception):
    pass


def encode_plain(encoder: Encoder, events: Sequence[dict[str, Any]], keys: Set[str]) -> bytes | None:
    """`keys` holds every key of the events."""
    if len(events) < _FEWEST_EVENTS or encoder.always_context or not CONTEXT_FIELDS.isdisjoint(keys):
        return None
    columns = {name: list(map(dict.get, events, repeat(name))) for name in keys & {*_TYPES, "id"}}
    try:
        check_echo(columns.pop("id", None))
        series = columns.pop("series", None)
        _require(series is None or set(map(type, series)) <= _TYPES["series"])
        rows = plain_rows(encoder, columns, len(events))
        has_outcome = ~np.isnan(rows["actual"])
        if "actual" in columns and not has_outcome.all():
            has_outcome = np.fromiter(map(dict.__contains__, events, repeat("actual")), bool, len(events))
        _require(bool((has_outcome | ~np.isnan(rows["forecast"])).all()))
        rows["flags"] += has_outcome * HAS_OUTCOME
        rows["series"] = encoder.store.index(None) if series is None else _places(encoder, series)
    except (NotPlainError, EventError):
        return None
    return rows.tobytes()


def plain_rows(encoder: Encoder, columns: Mapping[str, list[Any]], count: int) -> NDArray[np.void]:
    """Events with their numbers, their times and the flags for those, but no series and no `HAS_OUTCOME`."""
    _require(all(set(map(type, values)) <= _TYPES[name] for name, values in columns.items()))
    rows = np.full((count, Event.WORDS), np.nan).view(Event.DTYPE)[:, 0]
    for name in columns.keys() & NUMBERS:
        try:
            rows[name] = numbers = np.array(columns[name], np.float64)
        except OverflowError:
            raise NotPlainError from None
        _require(not NUMBERS[name].excludes(numbers).any())
    has_forecast = ~np.isnan(rows["forecast"])
    if "forecast" in columns and (absent := count - np.count_nonzero(has_forecast)):
        _require(absent == columns["forecast"].count(None))

    flags = has_forecast * HAS_FORECAST
    if "time" in columns:
        rows["time"], kinds = encoder.clock.read_many("time", columns["time"])
        has_time = ~np.isnan(rows["time"])
        for dated in encoder.clock_objections:
            _require(not (has_time & ((kinds > 0) == dated)).any())
        flags |= kinds
    if "issued" in columns:
        issued, issued_kinds = encoder.clock.read_many("issued", columns["issued"])
        rows["issued"] = issued = np.where(has_forecast, issued, np.nan)
        has_both = ~np.isnan(issued + rows["time"])
        _require(not (has_both & ((flags ^ issued_kinds) & DATED > 0)).any())
        flags |= issued_kinds * has_both
    rows["flags"] = flags
    return rows


def _places(encoder: Encoder, series: list[Any]) -> NDArray[np.float64]:
    store = encoder.store
    try:
        return np.fromiter(map(store.indices.__getitem__, series), np.float64, len(series))
    except KeyError:
        indices = {name: store.index(name) for name in dict.fromkeys(series)}
        return np.fromiter(map(indices.__getitem__, series), np.float64, len(series))


def _require(condition: bool) -> None:
    if not condition:
        raise NotPlainError
