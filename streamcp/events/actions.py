"""Events that change what a series holds, and bring neither a forecast nor an outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.encoding import Encoder
from streamcp.events.lists import is_list
from streamcp.ledger.layout import DATED, RETRACTION, Event
from streamcp.paths import MAX_STEPS

RETRACT, DROP = ACTIONS = "retract", "drop"
_VALUES = ("forecast", "actual", "probabilities", "quantiles", "lower", "upper")


def is_action(event: Mapping[str, Any]) -> bool:
    """For an event under the engine's names. Feeds have `action` fields of their own, which mean nothing.

    >>> drop = {"action": "drop", "series": "a"}
    >>> is_action(drop), is_action(drop | {"actual": 1})
    (True, False)
    """
    action = event.get("action")
    return (
        isinstance(action, str)
        and action in ACTIONS
        and event.get("series") is not None
        and all(event.get(name) is None for name in _VALUES)
    )


def retracted_times(event: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """The start and end of each span that a retraction's `time` names."""
    times = list(event["time"]) if is_list(event.get("time")) else [event.get("time")]
    if not 1 <= len(times) <= MAX_STEPS:
        raise EventError(f"time must list from 1 to {MAX_STEPS:,} times, not {len(times):,}")
    return [(time, time) for time in times]


def encode_retractions(encoder: Encoder, spans: list[tuple[Any, Any]]) -> NDArray[Any]:
    """An `Event` for each span, without its series. They share their flags, and so are refused together."""
    events, kinds = np.full((len(spans), Event.WORDS), np.nan).view(Event.DTYPE)[:, 0], set()
    for event, span in zip(events, spans, strict=True):
        if span[0] is None:
            raise EventError("a retraction needs the time of the actual that it voids")
        (event["time"], of_start), (event["issued"], of_end) = map(encoder.read_time, span)
        kinds |= {of_start, of_end}
        if len({kind & DATED for kind in kinds}) > 1:
            raise EventError("the times must all be dates or all be plain numbers")
        if event["time"] > event["issued"]:
            raise EventError(f"the retraction ends at {span[1]}, which is before its start at {span[0]}")
    events["flags"] = RETRACTION | np.bitwise_or.reduce(list(kinds))
    return events
