"""Encodes a batch of plain events a field at a time, which is faster than an event at a time.

A plain event is a dict of built-in values, with no context and nothing wrong with it. Any other batch is
left to `Encoder`, which alone words refusals.
"""

from collections.abc import Sequence
from itertools import repeat
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.encoding import CONTEXT_FIELDS, MAX_VALUE, Encoder
from streamcp.ledger.layout import DATED, HAS_FORECAST, HAS_OUTCOME, Event
from streamcp.ledger.store import Store

_FEWEST_EVENTS = 48  # Below this, setting up the columns costs more than it saves.


class _NotPlainError(Exception):
    pass


def encode_plain(encoder: Encoder, store: Store, events: Sequence[Any]) -> bytes | None:
    if len(events) < _FEWEST_EVENTS or encoder.always_context or set(map(type, events)) != {dict}:
        return None
    try:
        return _encode(encoder, store, events).tobytes()
    except (_NotPlainError, EventError, OverflowError):
        return None


def _encode(encoder: Encoder, store: Store, events: Sequence[dict[str, Any]]) -> NDArray[np.void]:
    names = set().union(*events)
    _require(CONTEXT_FIELDS.isdisjoint(names))
    rows = np.full((len(events), Event.WORDS), np.nan).view(Event.DTYPE)[:, 0]
    for name in names & {"forecast", "actual"}:
        values = _column(events, name, float, int)
        rows[name] = np.array(values, np.float64)
        _require(not (np.abs(rows[name]) > MAX_VALUE).any())
        nans = np.count_nonzero(np.isnan(rows[name]))
        _require(name == "actual" or not nans or nans == values.count(None))
    has_forecast = ~np.isnan(rows["forecast"])
    has_outcome = ~np.isnan(rows["actual"])
    if "actual" in names and not has_outcome.all():
        has_outcome = np.fromiter(map(dict.__contains__, events, repeat("actual")), bool, len(events))
    _require(bool((has_forecast | has_outcome).all()))

    clocks = set()
    for name in names & {"time", "issued"}:
        rows[name], kinds = encoder.clock.read_many(name, _column(events, name, str, float, int))
        clocks |= kinds
    _require(len(clocks) <= 1 and clocks.isdisjoint(encoder.clock_objections))
    rows["issued"][~has_forecast] = np.nan
    is_dated = ~np.isnan(rows["time"]) & (True in clocks)
    rows["flags"] = has_forecast * HAS_FORECAST + has_outcome * HAS_OUTCOME + is_dated * DATED

    series = _column(events, "series", str, int)
    try:
        rows["series"] = np.fromiter(map(store.indices.__getitem__, series), np.float64, len(events))
    except KeyError:
        indices = {name: store.index(name) for name in dict.fromkeys(series)}
        rows["series"] = np.fromiter(map(indices.__getitem__, series), np.float64, len(events))
    return rows


def _column(events: Sequence[dict[str, Any]], name: str, *kinds: type) -> list[Any]:
    values = list(map(dict.get, events, repeat(name)))
    _require(set(map(type, values)) <= {NoneType, *kinds})
    return values


def _require(condition: bool) -> None:
    if not condition:
        raise _NotPlainError
