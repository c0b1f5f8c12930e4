"""Voids a series' actuals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.actions import encode_retractions
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.layout import NO_RECORD


def retract(fleet: Fleet, name: str, spans: list[tuple[Any, Any]]) -> NDArray[Any] | None:
    """Returns the `Event`s that were applied, or None if there is no such series."""
    events = encode_retractions(fleet.encoder, spans)
    if name not in fleet.store.indices:
        return None
    index = events["series"] = fleet.store.indices[name]
    runner = fleet.new_runner()
    answers = np.zeros((len(events), runner.answer_width))
    fleet.set_limits(runner, index)
    runner.aim(events, answers)
    runner.apply(runner.address, 0, len(events))
    if answers[0, 1] < NO_RECORD:
        raise EventError(LEDGER_REFUSALS[int(answers[0, 1])])
    return events
