"""Encodes plain events a field at a time, which is faster than an event at a time.

Plain events hold built-in values and have nothing wrong with them. Any others are left to `Encoder`, which
alone words refusals.
"""

from collections.abc import Sequence, Set
from itertools import repeat
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.encoding import Encoder, check_echo
from streamcp.events.fields import CONTEXT_FIELDS, MAX_VALUE
from streamcp.ledger.layout import DATED, HAS_FORECAST, HAS_OUTCOME, Event

FEWEST_EVENTS = 48  # Below this, setting up the columns costs more than it saves.
_NUMBER_TYPES: set[type] = {NoneType, float, int}
TIME_TYPES: set[type] = {NoneType, str, float, int}


class NotPlainError(Exception):
    pass


def encode_plain(
    encoder: Encoder, events: Sequence[dict[str, Any]], keys: Set[str]
) -> NDArray[np.float64] | None:
    """A row of words for each event. `keys` holds every key of the events."""
    if len(events) < FEWEST_EVENTS or encoder.always_context or not CONTEXT_FIELDS.isdisjoint(keys):
        return None
    try:
        return _encode(encoder, events, keys).view(np.float64).reshape(-1, Event.WORDS)
    except (NotPlainError, EventError):
        return None


def _encode(encoder: Encoder, events: Sequence[dict[str, Any]], keys: Set[str]) -> NDArray[np.void]:
    def column(name: str) -> list[Any]:
        return list(map(dict.get, events, repeat(name)))

    rows = np.full((len(events), Event.WORDS), np.nan).view(Event.DTYPE)[:, 0]
    if "id" in keys:
        check_echo(column("id"))
    for name in keys & {"forecast", "actual"}:
        rows[name] = plain_numbers(column(name))
    has_forecast, has_outcome = ~np.isnan(rows["forecast"]), ~np.isnan(rows["actual"])
    if "forecast" in keys and (absent := len(events) - np.count_nonzero(has_forecast)):
        require(absent == column("forecast").count(None))
    if "actual" in keys and not has_outcome.all():
        has_outcome = np.fromiter(map(dict.__contains__, events, repeat("actual")), bool, len(events))
    require(bool((has_forecast | has_outcome).all()))

    if encoder.marks:
        rows["actual"][np.isin(rows["actual"], list(encoder.marks))] = np.nan
    flags = has_forecast * HAS_FORECAST + has_outcome * HAS_OUTCOME
    if "time" in keys:
        rows["time"], kinds = encoder.clock.read_many("time", of_types(column("time"), TIME_TYPES))
        for dated in encoder.clock_objections:
            require(not (~np.isnan(rows["time"]) & ((kinds > 0) == dated)).any())
        flags |= kinds
    if "issued" in keys:
        issued, kinds = encoder.clock.read_many("issued", of_types(column("issued"), TIME_TYPES))
        rows["issued"] = np.where(has_forecast, issued, np.nan)
        has_both = ~np.isnan(rows["issued"] + rows["time"])
        require(not (has_both & ((flags ^ kinds) & DATED > 0)).any())
        flags |= kinds * has_both
    rows["flags"] = flags
    rows["series"] = _places(encoder, column("series"))
    return rows


def plain_numbers(values: list[Any], may_lack: bool = True) -> NDArray[np.float64]:
    """Forecasts or actuals. Null becomes NaN."""
    try:
        numbers = np.fromiter(of_types(values, _NUMBER_TYPES), np.float64, len(values))
    except OverflowError:
        raise NotPlainError from None
    sizes = np.abs(numbers)
    require(not np.count_nonzero(sizes > MAX_VALUE if may_lack else ~(sizes <= MAX_VALUE)))
    return numbers


def of_types(values: list[Any], types: set[type]) -> list[Any]:
    require(types.issuperset(map(type, values)))
    return values


def _places(encoder: Encoder, series: list[Any]) -> NDArray[np.float64]:
    store = encoder.store
    try:
        return np.fromiter(map(store.indices.__getitem__, series), np.float64, len(series))
    except (KeyError, TypeError):
        indices = {name: store.index(name) for name in dict.fromkeys(of_types(series, {NoneType, str, int}))}
        return np.fromiter(map(indices.__getitem__, series), np.float64, len(series))


def require(condition: bool) -> None:
    if not condition:
        raise NotPlainError
