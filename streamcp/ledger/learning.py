"""Passes settled forecasts to the method in time order, and keeps track of the series' present.

New times behind the frontier are either a backfill or true times after a wrong clock. Both are learned.
They are taken for the present once they have gone on long enough, which is soonest when they lie between
older history and a block far ahead.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child
from streamcp.jit.pointers import Pointer
from streamcp.ledger.calls import learn
from streamcp.ledger.history import history_length, spans_until
from streamcp.ledger.layout import (
    BEHIND,
    CADENCE,
    NONE,
    PAIRED,
    QUEUED,
    READY,
    READY_TIMES,
    RELEARNING,
    Cadence,
    Relearning,
    Run,
    Series,
)
from streamcp.ledger.regimes import follow_regime
from streamcp.ledger.relearning import note_damage
from streamcp.ledger.settling import final_until
from streamcp.ledger.storage import (
    binding_of,
    dequeue_time,
    entry_at,
    first_entry,
    holds,
    locate,
    next_entry,
    queue_slot,
    slot_at,
    was_learned,
)

_FAR_RUN, _LONG_RUN = 24, 200


@inlined
def learn_until(run: Run, node: Pointer, cutoff: float, withheld: float) -> None:
    series, held = Series(node), NONE
    cutoff = min(cutoff, final_until(node))
    while series.ready_count and child(node, READY_TIMES)[0] <= cutoff:
        time = dequeue_time(node)
        if time == withheld:
            held = locate(node, time)
        else:
            _learn_slot(run, node, locate(node, time))
    if held != NONE:
        queue_slot(node, slot_at(node, held))


@inlined
def _learn_slot(run: Run, node: Pointer, place: int) -> None:
    series, slot, relearns = Series(node), slot_at(node, place), binding_of(run, node).relearns
    is_new = slot.time > series.frontier or not was_learned(run, node, slot)
    is_behind = is_new and slot.marks & BEHIND and slot.time < series.frontier
    if relearns and is_new:
        follow_regime(run, node, slot)
        if is_behind:
            note_damage(node, 1.0, True)
        before = slot_at(node, max(place - 1, 0))
        if before.time > series.frontier and was_learned(run, node, before):
            note_damage(node, math.inf, True)  # What seemed a wrong clock's times were true after all.
    index = first_entry(run, node, slot)
    while index != NONE:
        if entry_at(run, node, index).stage == READY:
            learn(run, node, slot.time, index, slot.actual)
            series.pending -= 1
            if relearns:
                Relearning(node + RELEARNING).lessons += 1
        index = next_entry(run, node, slot, index)
    series.stamp += is_new
    slot.stamp, series.last_learned = series.stamp, slot.time
    series.behind = 0 if slot.time > series.frontier else series.behind + (is_behind != 0)
    series.frontier = max(series.frontier, slot.time)


@kernel
def reconsider_present(run: Run, node: Pointer, time: float) -> None:
    """For a forecast behind the frontier: move that back, if it must be a wrong clock's."""
    series, present = Series(node), Series(node).last_learned
    if series.behind < _FAR_RUN or present >= series.frontier:
        return
    place = locate(node, present)
    if not holds(node, place, present):
        return
    is_paired = slot_at(node, place).marks & PAIRED
    has_past = place >= series.behind or spans_until(node, present) > 0
    if is_paired and not has_past:
        return
    block = place + 1
    while block < series.slot_count and not was_learned(run, node, slot_at(node, block)):
        block += 1
    is_far = block == series.slot_count or slot_at(node, block).time - time > history_length(run, node)
    if (is_paired and not is_far) or series.behind < (
        _FAR_RUN if is_far and has_past and not is_paired else _LONG_RUN
    ):
        return
    series.ready_count = 0
    for other in range(series.slot_count):
        if slot_at(node, other).stamp == QUEUED:
            if other > block:
                _learn_slot(run, node, other)  # Or it would pass for the true outcome one day.
            else:
                queue_slot(node, slot_at(node, other))
    if has_past:
        series.span_count = spans_until(node, present)
    series.frontier, series.last_learned, series.behind = present, present, 0
    Cadence(node + CADENCE).furthest = time
