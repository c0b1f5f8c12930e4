"""Which settled times a series forgets, and the spans of those that it has forgotten."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, roomier, size
from streamcp.jit.pointers import Pointer, move
from streamcp.kernels.durations import DAY
from streamcp.ledger.history.base import LONGEST_MEMORY, USUAL_HISTORY, frontier_of, usual_memory
from streamcp.ledger.history.edits import lapse_reach
from streamcp.ledger.history.sealing import block_at, blocks_before, remembered_times, unseal_block
from streamcp.ledger.layout import (
    BASE,
    HISTORY,
    MAX_SPANS,
    MISSING,
    REMOVED,
    SETTLED,
    SLOT_WORDS,
    SLOTS,
    SPAN_WORDS,
    SPANS,
    TIMELESS_END,
    History,
    Run,
    Series,
    Slot,
    Span,
)
from streamcp.ledger.step import step_of
from streamcp.ledger.storage import (
    binding_of,
    clear_slot,
    drop_removed,
    empty_slot,
    holds,
    insert_slots,
    is_dated,
    is_vacant,
    locate,
    shrink,
    slot_at,
)

ROUNDS = 16
"""Of forgetting, while a history's worth of times comes in."""
_LONGEST_REACH = 800 * DAY
_BACKFILL_ROOM = 8  # Times the usual history.
_AHEAD_PER_REMEMBERED = 10


@inlined
def _span_at(node: Pointer, place: int) -> Span:
    return Span(child(node, SPANS) + place * SPAN_WORDS)


@inlined
def spans_until(node: Pointer, time: float) -> int:
    """How many spans start no later."""
    count = History(node + HISTORY).span_count
    while count and _span_at(node, count - 1).first > time:
        count -= 1
    return count


@inlined
def is_forgotten(node: Pointer, place: int, time: float) -> bool:
    if holds(node, place, time) and not is_vacant(slot_at(node, place)):
        return False
    count = spans_until(node, time)
    return count > 0 and time <= _span_at(node, count - 1).last


@inlined
def has_forgotten_any(node: Pointer, start: float, end: float) -> bool:
    count = spans_until(node, end)
    return start <= end and count > 0 and start <= _span_at(node, count - 1).last


@inlined
def has_forgotten_all(node: Pointer, start: float, end: float) -> bool:
    if not has_forgotten_any(node, end, math.inf):
        return False
    place, block = locate(node, start), blocks_before(node, start)
    is_live = place < Series(node).slot_count and slot_at(node, place).time <= end
    return not (
        is_live or (block < History(node + HISTORY).block_count and block_at(node, block).first <= end)
    )


@inlined
def claim_slot(node: Pointer, place: int, time: float) -> Slot:
    """The slot for a time, made if need be. Other slots may move."""
    if not holds(node, place, time):
        insert_slots(node, place, 1)
        slot_at(node, place).time = time
        clear_slot(slot_at(node, place))
        History(node + HISTORY).until_forgetting -= 1
    return slot_at(node, place)


@inlined
def history_length(run: Run, node: Pointer) -> float:
    """The time that the usual history covers."""
    length = run.most_memory * step_of(node)
    return min(length, USUAL_HISTORY) if is_dated(node) else length


@kernel
def _latest_old(run: Run, node: Pointer, age: int) -> float:
    """The latest time that may be forgotten past the usual memory, `age` times before the frontier."""
    frontier, reach = Series(node).frontier, History(node + HISTORY).reach
    if is_dated(node) and frontier > TIMELESS_END:
        reach = max(min(reach, _LONGEST_REACH), USUAL_HISTORY * (age <= run.most_memory))
    latest = frontier - reach * (age <= LONGEST_MEMORY)
    return min(latest, frontier_of(node, BASE)) if age <= _BACKFILL_ROOM * run.most_memory else latest


@inlined
def _remove(run: Run, node: Pointer, slot: Slot) -> None:
    empty_slot(run, node, slot)
    slot.stage = REMOVED


@inlined
def _forget_behind(run: Run, node: Pointer, present: int) -> int:
    """Returns how many slots it has looked at. `present` counts the times up to the frontier."""
    series, history, place = Series(node), History(node + HISTORY), 0
    # A backfill is kept until it can be replayed in order.
    is_backfill = (
        series.behind and binding_of(run, node).relearns and present < _BACKFILL_ROOM * run.most_memory
    )
    stop = 0 if is_backfill else present - usual_memory(run, node)
    latest, step = _latest_old(run, node, present - stop + 1), step_of(node)
    while place < stop:
        time = slot_at(node, place).time if place < series.slot_count else math.inf
        is_sealed = history.block_count and block_at(node, 0).first < time
        time = block_at(node, 0).first if is_sealed else time
        if time > latest and time > _latest_old(run, node, present - place):
            break
        if is_sealed:
            unseal_block(run, node, 0)
        slot, place = slot_at(node, place), place + 1
        if slot.stage > SETTLED:
            slot.stage -= 1
        elif slot.stage == SETTLED or is_vacant(slot):
            if slot.stage == SETTLED and slot.time > TIMELESS_END:
                _add_to_spans(node, slot.time, step)
            _remove(run, node, slot)
    return place


@inlined
def _forget_ahead(run: Run, node: Pointer, start: int) -> bool:
    """Settled times ahead are nulls that may yet get a value, or a wrong clock's. They leave no span."""
    series, has_removed, relearns = Series(node), False, binding_of(run, node).relearns
    most = run.most_memory * (_BACKFILL_ROOM if relearns else 1)
    room = max(most, _AHEAD_PER_REMEMBERED * run.least_memory)
    is_abandoned = series.times - series.moved_back_at >= most
    for place in range(start, series.slot_count):
        slot = slot_at(node, place)
        is_old = series.slot_count - place > room or (is_abandoned and slot.actual != MISSING)
        if is_vacant(slot) or (slot.stage >= SETTLED and is_old):
            _remove(run, node, slot)
            has_removed = True
    return has_removed


@kernel
def forget(run: Run, node: Pointer) -> None:
    series, history = Series(node), History(node + HISTORY)
    lapse_reach(node)
    ahead = locate(node, series.frontier)
    ahead = series.slot_count - ahead - holds(node, ahead, series.frontier)
    stop = _forget_behind(run, node, remembered_times(node) - ahead)
    drop_removed(node, series.slot_count if _forget_ahead(run, node, series.slot_count - ahead) else stop)
    if size(child(node, SLOTS)) > roomier(roomier(roomier(series.slot_count))) * SLOT_WORDS:
        shrink(run, node)
    history.seal_at = min(history.seal_at, 2 * series.slot_count)
    history.until_forgetting = max(usual_memory(run, node), series.pending) // ROUNDS + 1


@inlined
def _add_to_spans(node: Pointer, time: float, step: float) -> None:
    history, place = History(node + HISTORY), spans_until(node, time)
    if place and time - _span_at(node, place - 1).last < 1.5 * step:
        _span_at(node, place - 1).last = max(_span_at(node, place - 1).last, time)
    elif place < history.span_count and _span_at(node, place).first - time < 1.5 * step:
        _span_at(node, place).first = time
    elif not place or time > _span_at(node, place - 1).last:
        _insert_span(node, place, time)


@kernel
def _insert_span(node: Pointer, place: int, time: float) -> None:
    """Past the limit, the narrowest gap is closed: its times then count as seen."""
    history = History(node + HISTORY)
    spans = ensure(node, SPANS, (history.span_count + 1) * SPAN_WORDS, 0)
    at = spans + place * SPAN_WORDS
    move(at + SPAN_WORDS, at, (history.span_count - place) * SPAN_WORDS)
    Span(at).first = Span(at).last = time
    history.span_count += 1
    if history.span_count > MAX_SPANS:
        narrowest, least = 0, math.inf
        for other in range(MAX_SPANS):
            gap = _span_at(node, other + 1).first - _span_at(node, other).last
            if gap < least:
                narrowest, least = other, gap
        at = spans + (narrowest * SPAN_WORDS + 1)
        move(at, at + SPAN_WORDS, (MAX_SPANS - narrowest) * SPAN_WORDS - 1)
        history.span_count -= 1
