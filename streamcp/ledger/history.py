"""Which settled times a series remembers, and the spans of those that it has forgotten."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, roomier, size
from streamcp.jit.pointers import Pointer, move, words
from streamcp.ledger.layout import (
    CADENCE,
    MAX_SPANS,
    MISSING,
    RELEARNING,
    SETTLING,
    SLOT_WORDS,
    SLOTS,
    SPAN_WORDS,
    SPANS,
    TIMELESS_END,
    Cadence,
    Relearning,
    Run,
    Series,
    Settling,
    Slot,
    Span,
)
from streamcp.ledger.storage import (
    binding_of,
    clear_slot,
    empty_slot,
    holds,
    is_dated,
    is_vacant,
    locate,
    slot_at,
)

_HISTORY = 62 * 86_400e6
_LONGEST_REACH = 800 * 86_400e6
_LONGEST_MEMORY = 100_000
_REACH_MARGIN = 1.25
_BACKFILL_ROOM = 8  # Times the usual history.
_AHEAD_PER_REMEMBERED = 10
_TIMELESS_REPLAY = 1000
_LAST_STAMP = 2**29  # Stamps are then lowered, to stay within their 32 bits.


@inlined
def _span_at(node: Pointer, place: int) -> Span:
    return Span(child(node, SPANS) + place * SPAN_WORDS)


@inlined
def spans_until(node: Pointer, time: float) -> int:
    """How many spans start no later."""
    count = Series(node).span_count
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
def claim_slot(run: Run, node: Pointer, place: int, time: float) -> Slot:
    """The slot for a time, made if need be. Other slots may move."""
    if holds(node, place, time):
        return slot_at(node, place)
    series = Series(node)
    if (series.slot_count + 1) * SLOT_WORDS > size(child(node, SLOTS)):
        _make_room(run, node)
        place = locate(node, time)
    slot = slot_at(node, place)
    if place < series.slot_count:
        move(words(slot) + SLOT_WORDS, words(slot), (series.slot_count - place) * SLOT_WORDS)
    series.slot_count += 1
    slot.time = time
    clear_slot(slot)
    return slot


@inlined
def history_length(run: Run, node: Pointer) -> float:
    """The time that the usual history covers."""
    length = run.most_memory * Cadence(node + CADENCE).step
    return min(length, _HISTORY) if is_dated(node) else length


@inlined
def remember_longer(node: Pointer, time: float) -> bool:
    """After an outcome for a forgotten time. Returns whether it was a revision that the series missed."""
    series = Series(node)
    if time <= series.resent or time > series.frontier:
        return False  # It follows its forecast, so history is being sent again.
    wanted = _REACH_MARGIN * (max(series.frontier, Settling(node + SETTLING).newest) - time)
    is_news = wanted > _REACH_MARGIN * series.reach
    if is_news:
        series.reach = wanted
    return is_news


@kernel
def _make_room(run: Run, node: Pointer) -> None:
    """Forget settled times that are old enough, and grow if that frees too little.

    Age is counted in times as well as in days, so that a clock that jumps ahead forgets nothing. Times
    ahead of the frontier are nulls that may yet get a value, or a wrong clock's. They leave no span.
    """
    series, step = Series(node), Cadence(node + CADENCE).step
    least, most, relearns = run.least_memory, run.most_memory, binding_of(run, node).relearns
    usual, oldest, reach = most, math.inf, series.reach
    if is_dated(node) and step > 0:
        usual = max(least, int(min(_HISTORY / step + 1, most)))
        oldest, reach = series.frontier - _HISTORY, min(reach, _LONGEST_REACH)
    if series.frontier < TIMELESS_END:
        usual = min(most, max(least, _TIMELESS_REPLAY * relearns))
    if relearns and series.behind:
        usual = most = _BACKFILL_ROOM * most  # A backfill is kept until it can be learned in order.
    present = locate(node, series.frontier)
    present += holds(node, present, series.frontier)
    recent, kept = max(present - usual, 0), 0
    for place in range(recent):
        slot = slot_at(node, place)
        keep = not is_vacant(slot)
        if slot.stamp > 0 and (series.stamp - slot.stamp >= usual or slot.actual == MISSING):
            keep = present - place <= _LONGEST_MEMORY and slot.time > series.frontier - reach
            keep |= present - place <= most and slot.time > oldest
            if not keep and slot.time > TIMELESS_END:
                _add_to_spans(node, slot.time, step)
        kept = _keep_if(run, node, keep, slot, kept)
    move(words(slot_at(node, kept)), words(slot_at(node, recent)), (present - recent) * SLOT_WORDS)
    kept += present - recent
    for place in range(present, series.slot_count):
        slot = slot_at(node, place)
        keep = not is_vacant(slot)
        if slot.stamp > 0:
            keep = series.slot_count - place <= max(most, _AHEAD_PER_REMEMBERED * least)
            keep &= series.stamp - slot.stamp < most or slot.actual == MISSING
        kept = _keep_if(run, node, keep, slot, kept)
    Relearning(node + RELEARNING).deep_damage *= (kept + 1) / (series.slot_count + 1)
    series.slot_count = kept
    if series.stamp > _LAST_STAMP:
        series.stamp -= _LAST_STAMP // 2
        for place in range(kept):
            slot = slot_at(node, place)
            slot.stamp = max(slot.stamp - _LAST_STAMP // 2, min(slot.stamp, 1))
    if (kept + roomier(kept)) // 2 * SLOT_WORDS > size(child(node, SLOTS)):
        ensure(node, SLOTS, roomier(kept) * SLOT_WORDS, 0)


@inlined
def _keep_if(run: Run, node: Pointer, keep: bool, slot: Slot, kept: int) -> int:
    if keep:
        move(words(slot_at(node, kept)), words(slot), SLOT_WORDS)
    else:
        empty_slot(run, node, slot)
    return kept + keep


@inlined
def _add_to_spans(node: Pointer, time: float, step: float) -> None:
    series, place = Series(node), spans_until(node, time)
    if place and time - _span_at(node, place - 1).last < 1.5 * step:
        _span_at(node, place - 1).last = max(_span_at(node, place - 1).last, time)
    elif place < series.span_count and _span_at(node, place).first - time < 1.5 * step:
        _span_at(node, place).first = time
    elif not place or time > _span_at(node, place - 1).last:
        _insert_span(node, place, time)


@kernel
def _insert_span(node: Pointer, place: int, time: float) -> None:
    """Past the limit, the narrowest gap is closed: its times then count as seen."""
    series = Series(node)
    spans = ensure(node, SPANS, (series.span_count + 1) * SPAN_WORDS, 0)
    at = spans + place * SPAN_WORDS
    move(at + SPAN_WORDS, at, (series.span_count - place) * SPAN_WORDS)
    Span(at).first = Span(at).last = time
    series.span_count += 1
    if series.span_count > MAX_SPANS:
        narrowest, least = 0, math.inf
        for other in range(MAX_SPANS):
            gap = _span_at(node, other + 1).first - _span_at(node, other).last
            if gap < least:
                narrowest, least = other, gap
        at = spans + (narrowest * SPAN_WORDS + 1)
        move(at, at + SPAN_WORDS, (MAX_SPANS - narrowest) * SPAN_WORDS - 1)
        series.span_count -= 1
