"""Passes settled forecasts to the method in time order, with those that wait for a replay in their places."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.calls import issue_again, learn
from streamcp.ledger.history.base import review_base
from streamcp.ledger.history.edits import note_edit
from streamcp.ledger.history.forgetting import ROUNDS
from streamcp.ledger.history.schedule import next_task
from streamcp.ledger.layout import (
    BEHIND,
    CADENCE,
    ENTRIES,
    IDLE,
    LEARNED,
    NONE,
    READINGS,
    READY,
    READY_TIMES,
    REPLAY,
    SETTLED,
    TIMELESS_END,
    TIMELESS_STEP,
    UNISSUED,
    UNLEARNED,
    Cadence,
    Readings,
    Replay,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.revisions import estimate, final_until, first_estimate
from streamcp.ledger.staleness import is_stale
from streamcp.ledger.step import note_gap
from streamcp.ledger.storage import (
    cell_at,
    dequeue_time,
    entry_at,
    first_entry,
    holds,
    just_before,
    locate,
    next_entry,
    queue_slot,
    reissues,
    slot_at,
)
from streamcp.methods.base.interface import Call


@inlined
def learn_until(run: Run, node: Pointer, cutoff: float, replay_until: float, withheld: float) -> None:
    """Learn the queued outcomes up to `cutoff`, but for the one at `withheld`."""
    series, replay, is_withheld = Series(node), Replay(node + REPLAY), False
    cutoff = min(cutoff, final_until(node))
    while series.ready_count and child(node, READY_TIMES)[0] <= cutoff:
        time = dequeue_time(node)
        if time == withheld:
            is_withheld = True
            continue
        if replay.resume_at < time:
            _resume(run, node, just_before(time))
        _learn_slot(run, node, locate(node, time), True)
    if is_withheld:
        queue_slot(node, slot_at(node, locate(node, withheld)))
    if replay.resume_at < math.inf and replay.resume_at <= max(replay_until, series.frontier):
        _resume(run, node, max(replay_until, series.frontier))


@kernel
def _resume(run: Run, node: Pointer, until: float) -> None:
    """Go on with a replay. A task is void if its entry has gone, or has been taken up out of turn."""
    while True:
        time, index = next_task(run, node, until)
        if math.isnan(time):
            return
        if index != NONE:
            if entry_at(run, node, index).flags & UNISSUED:
                _reissue(run, node, time, index)
        elif holds(node, locate(node, time), time):
            learn_slot(run, node, locate(node, time), False)


@kernel
def _reissue(run: Run, node: Pointer, time: float, index: int) -> None:
    entry, call = entry_at(run, node, index), Call(run.call)
    cell, made = cell_at(node, entry.cell), entry.issued if entry.issued > -math.inf else time
    entry.flags &= ~UNISSUED
    entry.ticket, cell.forecasts = cell.forecasts & TICKET_MASK, cell.forecasts + 1
    call.stale = is_stale(node, time, made, call.delay)
    if reissues(run, node):
        issue_again(run, node, time, index)


@inlined
def _lacks_note(run: Run, node: Pointer, index: int) -> bool:
    has_note = not reissues(run, node) or exists(child(child(node, ENTRIES), index))
    return not (has_note or entry_at(run, node, index).flags & IDLE)


@inlined
def _is_waiting(run: Run, node: Pointer, slot: Slot) -> bool:
    index = first_entry(run, node, slot)
    while index != NONE and not entry_at(run, node, index).flags & UNLEARNED:
        index = next_entry(run, node, slot, index)
    return index != NONE


@kernel
def learn_slot(run: Run, node: Pointer, place: int, is_queued: bool) -> None:
    _learn_slot(run, node, place, is_queued)


@inlined
def _learn_slot(run: Run, node: Pointer, place: int, is_queued: bool) -> None:
    """Learn what a replay has left of a slot and, if it comes from the queue, what is ready."""
    series, slot, cadence = Series(node), slot_at(node, place), Cadence(node + CADENCE)
    if not (is_queued or _is_waiting(run, node, slot)):
        return
    if slot.time != cadence.last_time:
        note_gap(node, slot.time)
    call, actual, reading, is_new = Call(run.call), slot.actual, slot.actual, is_queued
    if Readings(node + READINGS).is_revised:
        actual, reading = estimate(node, slot), first_estimate(node, slot)
    call.time_step = cadence.step if slot.time > TIMELESS_END else cadence.step / TIMELESS_STEP
    call.is_regular = cadence.is_regular
    index = first_entry(run, node, slot)
    while index != NONE:
        entry = entry_at(run, node, index)
        is_new &= entry.stage != LEARNED
        if entry.flags & UNLEARNED or (is_queued and entry.stage == READY):
            if entry.flags & UNISSUED or _lacks_note(run, node, index):
                _reissue(run, node, slot.time, index)
            series.pending -= entry.stage == READY
            learn(run, node, slot.time, index, actual, reading)
        index = next_entry(run, node, slot, index)
    series.times += is_new
    if slot.time > series.frontier:
        slot.stage = SETTLED if is_queued else slot.stage
        series.behind, series.last_learned = 0, slot.time
        _advance(run, node, place)
    elif is_queued:
        slot.stage, series.last_learned = SETTLED + ROUNDS, slot.time
        series.behind += is_new and slot.marks & BEHIND != 0
        note_edit(run, node, slot.time, is_new)


@inlined
def _advance(run: Run, node: Pointer, place: int) -> None:
    series, cadence, passed = Series(node), Cadence(node + CADENCE), 1
    while passed <= place and slot_at(node, place - passed).time > series.frontier:
        passed += 1
    series.frontier, cadence.position = slot_at(node, place).time, cadence.position + passed
    if cadence.position >= Replay(node + REPLAY).review_at:
        review_base(run, node)
