"""Tells beforehand whether the ledger would refuse a step, so that a path is applied whole or not at all."""

import numpy as np

from streamcp.errors import EventError
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.events.lists import Steps
from streamcp.fleet.fleet import Fleet
from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, words
from streamcp.ledger import access
from streamcp.ledger.layout import MAX_CELLS, MAX_FORECASTS_PER_TIME, NO_RECORD, NONE, Event, Run, Series
from streamcp.ledger.rules import objection
from streamcp.ledger.storage import first_entry, locate, next_entry, slot_at


@inlined
def _forecasts_near(run: Run, node: Pointer, time: float) -> int:
    """Those of this time or, if it has none, of the next."""
    place, count = locate(node, time), 0
    if place < Series(node).slot_count:
        slot = slot_at(node, place)
        entry = first_entry(run, node, slot)
        while entry != NONE:
            entry = next_entry(run, node, slot, entry)
            count += 1
    return count


@entry_point
def _may_refuse(run_address: int, events: int, stride: int, count: int) -> bool:
    """The steps' `Event`s lie `stride` words apart."""
    run = Run(words(run_address))
    node = child(child(run.root, 0), int(Event(words(events)).series))
    for step in range(count):
        event = Event(words(events) + step * stride)
        if objection(run, node, int(event.flags), event.time) != NO_RECORD:
            return True
        if exists(node) and _forecasts_near(run, node, event.time) + count > MAX_FORECASTS_PER_TIME:
            return True
    return exists(node) and Series(node).cell_count + count > MAX_CELLS


def refuse_in_whole(fleet: Fleet, run_address: int, steps: Steps) -> None:
    """Where a quick look cannot rule a refusal out, the steps are tried and taken back."""
    if not _may_refuse(run_address, steps.heads.ctypes.data, steps.heads.shape[1], steps.count):
        return
    store, trial = fleet.store, fleet.new_runner()
    name, answers = store.names[steps.index], np.zeros((steps.count, trial.answer_width))
    backup = store.dump(name) if access.is_open(store.root, steps.index) else None
    trial.aim(np.frombuffer(steps.packed).copy(), answers)
    try:
        trial.apply(trial.address, 0, steps.count)
    finally:
        access.drop_series(store.root, steps.index)
        if backup is not None:
            store.load(name, backup)
    for step in np.flatnonzero(answers[:, 1] < NO_RECORD).tolist():
        raise EventError(f"step {step + 1}: {LEDGER_REFUSALS[int(answers[step, 1])]}")
