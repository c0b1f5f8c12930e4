"""The ledger: a forecast's life from its interval to its outcome, under the rules in docs/events.md.

    OPEN --a value--> READY --a forecast that may use it--> LEARNED
    OPEN --a null---> CLOSED --a value--> READY
    OPEN or READY --past the limit--> expired

Hits are counted when an outcome arrives. It is learned only when a forecast may use it, which is what
keeps look-ahead out and makes the result independent of how early outcomes are delivered.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, ints, words
from streamcp.kernels.heap import heap_pop, heap_push
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.answers import answer, answer_again, describe, wants_distribution
from streamcp.ledger.calls import issue, learn, misses, prepare, report, revise
from streamcp.ledger.layout import (
    CLOSED,
    DATED,
    HAS_FORECAST,
    HAS_OUTCOME,
    IGNORED,
    INTERVALS,
    LEARNED,
    MAX_CELLS,
    MAX_FORECASTS_PER_TIME,
    MISSING,
    NO_RECORD,
    NONE,
    NOT_A_NUMBER,
    OPEN,
    PROBABILITIES,
    QUEUED,
    READY,
    READY_TIMES,
    SERIES_WORDS,
    SETS,
    TABLE_ROW,
    TEXT_LABEL,
    TIMELESS_START,
    TIMELESS_STEP,
    TOO_MANY_CELLS,
    TOO_MANY_FORECASTS,
    UNSETTLED,
    WRONG_CLOCK,
    WRONG_KIND,
    Event,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.storage import (
    add_cell,
    cell_at,
    claim_slot,
    entry_at,
    find_cell,
    first_entry,
    free_entry,
    holds,
    is_forgotten,
    is_oversized,
    is_vacant,
    link_entry,
    locate,
    new_entry,
    next_entry,
    open_series,
    shrink,
    slot_at,
    unlink_first,
)
from streamcp.methods.base.interface import LATE, Call, Context, miss

_FRESH, _REPEAT = 0, 1


@kernel
def apply_event(run: Run, event: Event, context: Context) -> None:
    """Apply one event and write its answer. A refused event changes nothing."""
    flags, time = int(event.flags), event.time
    node = child(child(run.root, 0), int(event.series))
    status = run.answers + (run.row * run.row_stride + run.field_stride)
    status[0] = _objection(run, node, flags, time)
    if status[0] != NO_RECORD:
        run.refused += 1
        return
    if not exists(node):
        node = open_series(run, int(event.series))
    series = Series(node)
    if flags & HAS_FORECAST and math.isnan(time):
        time = TIMELESS_START + TIMELESS_STEP * series.timeless_forecasts
    novelty = _REPEAT
    if flags & HAS_FORECAST:
        novelty = _take_forecast(run, node, event, context, time)
        if novelty < 0:
            status[0] = novelty
            run.refused += 1
            return
    else:
        _note_clock(series, event)
    if flags & HAS_OUTCOME:
        _take_outcome(run, node, _oldest_open(node) if math.isnan(time) else time, event.actual, novelty)
    while series.pending > run.max_open:
        _expire_oldest(run, node)
    if is_oversized(node):
        shrink(run, node)


@inlined
def _objection(run: Run, node: Pointer, flags: int, time: float) -> int:
    has_forecasts = exists(node) and Series(node).cell_count > 0
    is_sets = bool(run.sets_only or (Series(node).kind == SETS if has_forecasts else flags & PROBABILITIES))
    if flags & HAS_FORECAST and is_sets != bool(flags & PROBABILITIES):
        return WRONG_KIND
    if flags & TEXT_LABEL and not is_sets:
        return NOT_A_NUMBER
    if exists(node) and not math.isnan(time):
        # Dates and ticks never match. The majority decides, so that one wrong event cannot.
        dated, ticks = Series(node).dated_events, Series(node).tick_events
        if (ticks > max(dated, 1)) if flags & DATED else (dated > max(ticks, 1)):
            return WRONG_CLOCK
    return NO_RECORD


@inlined
def _note_clock(series: Series, event: Event) -> None:
    if math.isnan(event.time):
        series.timeless_forecasts += int(event.flags) & HAS_FORECAST
        return
    series.latest = event.time
    if int(event.flags) & DATED:
        series.dated_events += 1
    else:
        series.tick_events += 1


@inlined
def _take_forecast(run: Run, node: Pointer, event: Event, context: Context, time: float) -> int:
    """Answer a forecast and open it. Returns `_FRESH`, `_REPEAT` or a refusal."""
    series, call = Series(node), Call(run.call)
    issued = -math.inf if math.isnan(event.issued) else event.issued
    cell, place = find_cell(node, context), locate(node, time)
    if cell == MAX_CELLS:
        return TOO_MANY_CELLS
    own_learned = restated = False
    if holds(node, place, time) and _may_have_twin(run, node, slot_at(node, place), issued):
        slot, seen = slot_at(node, place), 0
        index = first_entry(run, node, slot)
        while index != NONE:
            other = entry_at(run, node, index)
            if other.cell == cell and other.issued == issued:
                if other.forecast == event.forecast:
                    series.repeated += 1
                    answer_again(run, node, time, index, context)
                    return _REPEAT
                restated |= (other.stage == READY) | (other.stage == LEARNED)
            own_learned |= other.stage == LEARNED
            index, seen = next_entry(run, node, slot, index), seen + 1
        if seen >= MAX_FORECASTS_PER_TIME:
            return TOO_MANY_FORECASTS

    _note_clock(series, event)
    if cell == series.cell_count:
        series.kind = SETS if int(event.flags) & PROBABILITIES else INTERVALS
        add_cell(run, node, context)
    series.last_cell = cell

    # Without `issued`, a forecast was made on arrival, though no later than the time that it is for.
    dated_issue = issued > -math.inf or bool(int(event.flags) & TABLE_ROW and time == event.time)
    cutoff = math.inf
    if dated_issue or (call.delay > 0 and time == event.time):
        cutoff = (issued if issued > -math.inf else time) - call.delay
    # A forecast waits for its own outcome, unless it only restates one that this outcome has settled.
    own_learned |= restated and time <= cutoff
    _learn_until(run, node, cutoff, math.nan if own_learned else time)
    forgotten = is_forgotten(node, place, time)
    kept = not (forgotten or (restated and own_learned))

    index = new_entry(run, node)
    entry = entry_at(run, node, index)
    entry.issued, entry.forecast, entry.cell = issued, event.forecast, cell
    entry.ticket = cell_at(node, cell).forecasts & TICKET_MASK
    cell_at(node, cell).forecasts += kept
    call.context, call.kept = words(context), kept
    issue(run, node, prepare(run, node, time, index))
    if wants_distribution(run, node, context):
        describe(run, node, call)
    if forgotten or own_learned or (dated_issue and series.frontier > cutoff):
        call.status = LATE
        series.late += 1
    entry.n, entry.status, entry.stage = call.n, call.status, OPEN if kept else IGNORED
    answer(run, node, call)
    if forgotten:
        free_entry(run, node, index)
    else:
        _open(run, node, claim_slot(run, node, place, time), index)
    return _FRESH


@inlined
def _may_have_twin(run: Run, node: Pointer, slot: Slot, issued: float) -> bool:
    """False for the common re-issue: the newest forecast for a time that has not been learned."""
    if slot.last == NONE:
        return False
    newest = entry_at(run, node, slot.last).issued < issued
    return not newest or slot.stamp > 0 or slot.time <= Series(node).frontier


@inlined
def _open(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    series, entry = Series(node), entry_at(run, node, index)
    if slot.last == NONE and math.isfinite(slot.actual):
        series.pending -= 1  # The outcome was waiting for this forecast.
    link_entry(run, node, slot, index)
    if entry.stage == IGNORED:
        return
    if slot.actual == MISSING:
        entry.stage = CLOSED
        return
    series.pending += 1
    series.oldest_pending = min(series.oldest_pending, slot.time)
    series.oldest_open = min(series.oldest_open, slot.time)
    if not math.isnan(slot.actual):
        _settle(run, node, slot, index)


@kernel
def _settle(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    """Judge a forecast against its slot's outcome, and queue it for learning."""
    series = Series(node)
    call = prepare(run, node, slot.time, index)
    missed = misses(node, call, slot.actual)
    series.learned += 1
    for level in range(call.level_count):
        ints(node)[SERIES_WORDS + level] += 1 - miss(missed, level)
    entry_at(run, node, index).stage = READY
    if slot.stamp != QUEUED:
        slot.stamp = QUEUED
        _queue(node, slot.time)
    if run.watch:
        report(run, node, index, call, slot.actual, missed)


@inlined
def _queue(node: Pointer, time: float) -> None:
    heap_push(node, READY_TIMES, Series(node).ready_count, time)
    Series(node).ready_count += 1


@inlined
def _dequeue(node: Pointer) -> float:
    Series(node).ready_count -= 1
    return heap_pop(child(node, READY_TIMES), Series(node).ready_count + 1)


@inlined
def _learn_until(run: Run, node: Pointer, cutoff: float, withheld: float) -> None:
    series, skipped = Series(node), False
    while series.ready_count and child(node, READY_TIMES)[0] <= cutoff:
        time = _dequeue(node)
        if time == withheld:
            skipped = True
            continue
        slot = slot_at(node, locate(node, time))
        index, known = first_entry(run, node, slot), False
        while index != NONE:
            known |= entry_at(run, node, index).stage == LEARNED
            if entry_at(run, node, index).stage == READY:
                learn(run, node, time, index, slot.actual)
                series.pending -= 1
            index = next_entry(run, node, slot, index)
        series.stamp += not known
        slot.stamp = series.stamp
        series.frontier = max(series.frontier, time)
    if skipped:
        _queue(node, withheld)


@kernel
def _oldest_open(node: Pointer) -> float:
    """The time of the oldest open forecast, or NaN."""
    series = Series(node)
    for place in range(locate(node, series.oldest_open), series.slot_count):
        slot = slot_at(node, place)
        if slot.last != NONE and math.isnan(slot.actual):
            series.oldest_open = slot.time
            return slot.time
    series.oldest_open = math.inf
    return math.nan


@inlined
def _take_outcome(run: Run, node: Pointer, time: float, actual: float, novelty: int) -> None:
    series, place = Series(node), locate(node, time)
    if math.isnan(time) or is_forgotten(node, place, time):
        series.late += 1
        return
    slot = claim_slot(run, node, place, time)
    old, actual = slot.actual, MISSING if math.isnan(actual) else actual
    if actual == old:
        series.repeated += novelty == _REPEAT  # Pairs for several leads share one outcome by design.
    elif actual == MISSING:
        series.missing += 1
        if math.isnan(old):
            _close(run, node, slot)
    elif math.isfinite(old):
        series.revised += 1
        slot.actual = actual
        _rejudge(run, node, slot, old)
    else:
        slot.actual, slot.stamp = actual, UNSETTLED
        series.oldest_pending = min(series.oldest_pending, time)
        series.pending += slot.last == NONE
        index = first_entry(run, node, slot)
        while index != NONE:
            series.pending += entry_at(run, node, index).stage == CLOSED
            _settle(run, node, slot, index)
            index = next_entry(run, node, slot, index)


@kernel
def _close(run: Run, node: Pointer, slot: Slot) -> None:
    slot.actual, slot.stamp = MISSING, Series(node).stamp
    index = first_entry(run, node, slot)
    while index != NONE:
        entry_at(run, node, index).stage = CLOSED
        Series(node).pending -= 1
        index = next_entry(run, node, slot, index)


@kernel
def _rejudge(run: Run, node: Pointer, slot: Slot, old: float) -> None:
    index = first_entry(run, node, slot)
    while index != NONE:
        stage = entry_at(run, node, index).stage
        if stage != IGNORED:
            call = prepare(run, node, slot.time, index)
            before, now = misses(node, call, old), misses(node, call, slot.actual)
            for level in range(call.level_count):
                ints(node)[SERIES_WORDS + level] += miss(before, level) - miss(now, level)
            if stage == LEARNED:
                revise(run, node, index, call, old, slot.actual)
        index = next_entry(run, node, slot, index)


@kernel
def _expire_oldest(run: Run, node: Pointer) -> None:
    series = Series(node)
    place = locate(node, series.oldest_pending)
    while slot_at(node, place).stamp > 0 or is_vacant(slot_at(node, place)):
        place += 1
    slot, expired = slot_at(node, place), 1
    series.oldest_pending = slot.time
    if slot.last == NONE:
        slot.actual = math.nan
    elif slot.stamp == UNSETTLED:
        free_entry(run, node, unlink_first(run, node, slot))
    else:
        _dequeue(node)
        series.stamp += 1
        slot.stamp, index, expired = series.stamp, first_entry(run, node, slot), 0
        while index != NONE:
            if entry_at(run, node, index).stage == READY:
                entry_at(run, node, index).stage = IGNORED
                expired += 1
            index = next_entry(run, node, slot, index)
    series.pending -= expired
    series.expired += expired
    run.expired += expired
