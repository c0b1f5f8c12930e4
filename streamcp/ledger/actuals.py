"""Takes in an outcome: a value, a null, a revision or a retraction."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, release
from streamcp.jit.pointers import Pointer, ints
from streamcp.ledger.calls import misses, point_at_answer, prepare, report, revise
from streamcp.ledger.history.edits import note_edit, note_reach
from streamcp.ledger.history.forgetting import claim_slot, has_forgotten_any, is_forgotten
from streamcp.ledger.history.sealing import find, unseal
from streamcp.ledger.layout import (
    BEHIND,
    CLOSED,
    ENTRIES,
    FILLED,
    HISTORY,
    HITS,
    IDLE,
    IGNORED,
    INTERVALS,
    LEARNED,
    MISSING,
    NONE,
    OPEN,
    OUTCOME_ONLY,
    PAIRED,
    QUEUED,
    READY,
    REPEAT,
    REPLAY,
    REVISED,
    REVISED_TOO_LATE,
    SETTLED,
    UNLEARNED,
    UNSETTLED,
    VERSIONS,
    Event,
    History,
    Replay,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.pairing import lost_outcomes, oldest_open
from streamcp.ledger.paths import note_outcome, void_paths
from streamcp.ledger.revisions import estimate, note_reading, note_revision
from streamcp.ledger.storage import (
    binding_of,
    entry_at,
    first_entry,
    just_before,
    locate,
    memo_of,
    next_entry,
    notify,
    queue_again,
    queue_slot,
    revisions_of,
    slot_at,
)
from streamcp.methods.base.interface import miss

_MATERIAL = 1 / 3  # Of the old and the new error together.


@inlined
def _count(run: Run, node: Pointer, index: int, actual: float, change: int) -> int:
    """Add a forecast's hits to the counts, or take them out. Returns its misses."""
    call, hits = point_at_answer(run, node, index), ints(node) + HITS
    missed, change = misses(node, call, actual), change * (entry_at(run, node, index).flags & IDLE == 0)
    Series(node).learned += change
    for level in range(call.level_count):
        is_unjudged = math.isnan(call.bounds[2 * level]) and Series(node).kind == INTERVALS
        hits[level + call.level_count * is_unjudged] += change * (1 - miss(missed, level))
    return missed


@inlined
def settle(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    """Judge a forecast against its slot's outcome, and queue it for learning."""
    missed = _count(run, node, index, slot.actual, 1)
    entry_at(run, node, index).stage = READY
    if slot.stage != QUEUED:
        queue_slot(node, slot)
    if run.watch and not entry_at(run, node, index).flags & IDLE:
        report(run, node, slot.time, index, slot.actual, missed)


@inlined
def time_of_outcome(run: Run, node: Pointer, actual: float) -> float:
    """The time of the forecast that an outcome without one settles, or NaN."""
    place = oldest_open(node)
    for _ in range(0 if place == NONE else lost_outcomes(run, node, place, actual)):
        if place != NONE:
            Series(node).missing += 1
            _close(run, node, slot_at(node, place))
            place = oldest_open(node)
    return math.nan if place == NONE else slot_at(node, place).time


@inlined
def take_outcome(run: Run, node: Pointer, event: Event, time: float, fate: int) -> None:
    series, place = Series(node), find(run, node, time)
    if math.isnan(time) or is_forgotten(node, place, time):
        series.late += 1
        # One that follows its forecast is only history being sent again.
        is_change = fate == OUTCOME_ONLY and History(node + HISTORY).resent < time <= series.frontier
        if is_change and not math.isnan(event.actual) and note_reach(node, time):
            notify(run, REVISED_TOO_LATE, event, time)
        return
    note_outcome(node, time)
    slot = claim_slot(node, place, time)
    old, actual = slot.actual, MISSING if math.isnan(event.actual) else event.actual
    if actual == old or (old == MISSING and actual == slot.first):
        series.repeated += fate in (OUTCOME_ONLY, REPEAT)  # Pairs for several leads share one outcome.
    elif actual == MISSING:
        series.missing += 1
        if math.isnan(old):
            _close(run, node, slot)
    elif math.isfinite(old):
        _revise(run, node, slot, actual)
    else:
        slot.actual = slot.first = actual
        slot.stage = UNSETTLED if slot.last == NONE else SETTLED
        slot.marks |= PAIRED * (fate != OUTCOME_ONLY) | FILLED * (time < series.frontier)
        series.oldest_pending = min(series.oldest_pending, time)
        series.pending += slot.last == NONE
        if time < series.frontier and slot.last != NONE:
            _take_straggler(run, node, slot)
        index = first_entry(run, node, slot)
        while index != NONE:
            stage = entry_at(run, node, index).stage
            series.pending += stage == CLOSED
            if stage != IGNORED:
                settle(run, node, slot, index)
            index = next_entry(run, node, slot, index)
        note_reading(run, node, time)


@kernel
def _take_straggler(run: Run, node: Pointer, slot: Slot) -> None:
    """Closed forecasts behind the frontier may have been sealed without their memos, so all lose them."""
    if not slot.marks & BEHIND:
        note_reach(node, slot.time)
    index, binding = first_entry(run, node, slot), binding_of(run, node)
    while index != NONE:
        if binding.relearns and entry_at(run, node, index).stage == CLOSED:
            release(child(node, ENTRIES), index)
            for word in range(binding.memo_words):
                memo_of(run, entry_at(run, node, index))[word] = 0.0
        index = next_entry(run, node, slot, index)


@kernel
def _close(run: Run, node: Pointer, slot: Slot) -> None:
    slot.actual, slot.stage = MISSING, SETTLED
    index = first_entry(run, node, slot)
    while index != NONE:
        if entry_at(run, node, index).stage == OPEN:
            entry_at(run, node, index).stage = CLOSED
            Series(node).pending -= 1
        index = next_entry(run, node, slot, index)


@kernel
def _revise(run: Run, node: Pointer, slot: Slot, actual: float) -> None:
    binding, old, learned = binding_of(run, node), slot.actual, estimate(node, slot)
    version, is_learned = slot.marks & REVISED, False
    Series(node).revised += 1
    slot.actual, slot.marks = actual, slot.marks + (version < VERSIONS)
    index = first_entry(run, node, slot)
    while index != NONE:
        entry = entry_at(run, node, index)
        if entry.stage != IGNORED:
            _count(run, node, index, old, -1)
            _count(run, node, index, actual, 1)
        if entry.stage == LEARNED and not entry.flags & UNLEARNED:
            is_learned = True
            if binding.revise:
                revise(run, node, index, prepare(run, node, slot.time, index), learned, estimate(node, slot))
        index = next_entry(run, node, slot, index)
    if is_learned:
        forecast = entry_at(run, node, slot.last).forecast
        matters = abs(actual - old) > _MATERIAL * (abs(actual - forecast) + abs(old - forecast))
        note_edit(run, node, slot.time, matters)
        note_reach(node, slot.time)
    if version < VERSIONS and slot.last != NONE:
        note_revision(run, node, slot, old, revisions_of(node, version))


@inlined
def _void(run: Run, node: Pointer, slot: Slot) -> bool:
    """Returns whether the method had learned the outcome."""
    series, is_learned = Series(node), False
    series.missing += 1
    series.pending -= slot.last == NONE
    index = first_entry(run, node, slot)
    while index != NONE:
        entry = entry_at(run, node, index)
        if entry.stage != IGNORED:
            _count(run, node, index, slot.actual, -1)
            is_learned |= entry.stage == LEARNED and not entry.flags & UNLEARNED
            series.pending -= entry.stage == READY
            entry.stage, entry.flags = CLOSED, entry.flags & ~UNLEARNED
        index = next_entry(run, node, slot, index)
    slot.first, slot.actual, slot.stage, slot.marks = slot.actual, MISSING, SETTLED, slot.marks & BEHIND
    return is_learned


@kernel
def retract(run: Run, node: Pointer, start: float, end: float) -> None:
    """Make the actuals of these times missing. The next forecast waits for the replay."""
    series, replay, was_queued = Series(node), Replay(node + REPLAY), False
    unseal(run, node, start, end)
    void_paths(node, start, end)
    earliest = start if has_forgotten_any(node, max(start, replay.origin), end) else math.inf
    for place in range(locate(node, start), series.slot_count):
        slot = slot_at(node, place)
        if slot.time > end:
            break
        if math.isfinite(slot.actual):
            was_queued |= slot.stage == QUEUED
            earliest = min(earliest, slot.time) if _void(run, node, slot) else earliest
    if was_queued:
        queue_again(node)
    if earliest < math.inf:
        replay.edited, replay.is_urgent = min(replay.edited, just_before(earliest)), 1
