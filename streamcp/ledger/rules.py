"""The ledger: a forecast's life from its interval to its outcome, under the rules in docs/events.md.

    OPEN --a value--> READY --a forecast that may use it--> LEARNED
    OPEN --a null---> CLOSED --a value--> READY
    OPEN or CLOSED --another value for the same forecast--> IGNORED
    OPEN or READY --past the limit--> expired

Hits are counted when an outcome arrives. It is learned only when a forecast may use it, which is what
keeps look-ahead out and makes the result independent of how early outcomes are delivered.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, exists
from streamcp.jit.pointers import Pointer, ints, words
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.answers import answer, answer_again, describe, wants_distribution
from streamcp.ledger.cadence import is_stale, note_time
from streamcp.ledger.calls import issue, misses, point_at_answer, prepare, report, revise
from streamcp.ledger.expiry import expire_one
from streamcp.ledger.history import claim_slot, is_forgotten, remember_longer
from streamcp.ledger.layout import (
    ABSURD,
    BEHIND,
    CLOSED,
    DATED,
    FRESH,
    HAS_FORECAST,
    HAS_OUTCOME,
    HITS,
    IGNORED,
    INTERVALS,
    LANDING_FIELDS,
    LANDINGS,
    LEARNED,
    MAX_CELLS,
    MAX_FORECASTS_PER_TIME,
    MISSING,
    NAIVE_TIME,
    NO_RECORD,
    NONE,
    OFFSET_TIME,
    OPEN,
    OUTCOME_ONLY,
    PAIRED,
    PROBABILITIES,
    QUEUED,
    READY,
    REPEAT,
    REPLACES,
    RETRACTION,
    REVISED,
    REVISED_TOO_LATE,
    SETS,
    TABLE_ROW,
    TIMELESS_END,
    TIMELESS_START,
    TIMELESS_STEP,
    TOO_MANY_CELLS,
    TOO_MANY_FORECASTS,
    UNSETTLED,
    WENT_STALE,
    Event,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.learning import learn_until, reconsider_present
from streamcp.ledger.pairing import lost_outcomes, oldest_open
from streamcp.ledger.refusals import objection
from streamcp.ledger.regimes import damage_of
from streamcp.ledger.relearning import keep_for_replay, note_damage, relearn_if_due
from streamcp.ledger.settling import note_reading, note_revision
from streamcp.ledger.storage import (
    add_cell,
    binding_of,
    cell_at,
    empty_slot,
    entry_at,
    find_cell,
    first_entry,
    free_entry,
    holds,
    is_oversized,
    link_entry,
    locate,
    new_entry,
    next_entry,
    notify,
    open_series,
    queue_slot,
    replay_of,
    series_at,
    shrink,
    slot_at,
)
from streamcp.methods.base.interface import LATE, STALE, Call, Context, miss

_MATERIAL = 0.5  # A smaller revision only takes the old score's place.


@inlined
def apply_event(run: Run, event: Event, context: Context) -> None:
    """Apply one event and write its answer. A refused event changes nothing."""
    flags, time = int(event.flags), event.time
    node = series_at(run.root, int(event.series))
    status = run.answers + (run.row * run.row_stride + run.field_stride)
    status[0] = objection(run, node, flags, time)
    if status[0] != NO_RECORD:
        run.refused += 1
        return
    if flags & RETRACTION:
        return
    if not exists(node):
        node = open_series(run, int(event.series))
    series, fate = Series(node), OUTCOME_ONLY
    if flags & HAS_FORECAST:
        if math.isnan(time):
            time = TIMELESS_START + TIMELESS_STEP * series.timeless_forecasts
        fate = _take_forecast(run, node, event, context, time)
        if fate < 0:
            status[0] = fate
            run.refused += 1
            return
    else:
        _note_clock(series, event)
        if math.isnan(time):
            time = _time_of_outcome(run, node, event.actual)
    if flags & HAS_OUTCOME:
        _take_outcome(run, node, event, time, fate)
    if run.lists_landings:
        row = append(run.lists, LANDINGS, len(LANDING_FIELDS))
        row[0], row[1], row[2], row[3] = event.series, time, event.issued, context.labels
        row[4], row[5] = event.actual if flags & HAS_OUTCOME else math.nan, fate
    while series.pending > run.max_open:
        expire_one(run, node, event.issued)
    if is_oversized(node):
        shrink(run, node)


@inlined
def _note_clock(series: Series, event: Event) -> None:
    flags = int(event.flags)
    if math.isnan(event.time):
        series.timeless_forecasts += flags & HAS_FORECAST
        return
    series.latest = event.time
    if flags & DATED:
        series.dated_events += 1
        series.naive_events += flags & NAIVE_TIME != 0
        series.offset_events += flags & OFFSET_TIME != 0
    else:
        series.tick_events += 1


@inlined
def _take_forecast(run: Run, node: Pointer, event: Event, context: Context, time: float) -> int:
    """Answer a forecast and open it. Returns its fate, or a refusal."""
    series, call = Series(node), Call(run.call)
    issued = -math.inf if math.isnan(event.issued) else event.issued
    cell, place = find_cell(node, context), locate(node, time)
    if cell == MAX_CELLS:
        return TOO_MANY_CELLS
    own_learned, restated, draft = False, False, NONE
    if holds(node, place, time) and _may_have_twin(run, node, slot_at(node, place), issued):
        slot, seen = slot_at(node, place), 0
        index = first_entry(run, node, slot)
        while index != NONE:
            other = entry_at(run, node, index)
            if other.cell == cell and other.issued == issued:
                if other.forecast == event.forecast:
                    series.repeated += 1
                    answer_again(run, node, time, index, context)
                    return REPEAT
                restated |= (other.stage == READY) | (other.stage == LEARNED)
                draft = index if other.stage == OPEN or other.stage == CLOSED else draft
            own_learned |= other.stage == LEARNED
            index, seen = next_entry(run, node, slot, index), seen + 1
        if seen >= MAX_FORECASTS_PER_TIME:
            return TOO_MANY_FORECASTS
        if own_learned and time > series.frontier and slot.stamp > 0:
            empty_slot(run, node, slot)  # A wrong clock was here first.
            own_learned, restated, draft = False, False, NONE

    _note_clock(series, event)
    if cell == series.cell_count:
        series.kind = SETS if int(event.flags) & PROBABILITIES else INTERVALS
        add_cell(run, node, context)
    series.last_cell = cell

    # Without `issued`, a forecast was made on arrival, though no later than the time that it is for.
    is_timed, made = time == event.time, issued if issued > -math.inf else time
    dated_issue = issued > -math.inf or bool(int(event.flags) & TABLE_ROW and is_timed)
    cutoff = made - call.delay if dated_issue or (call.delay > 0 and is_timed) else math.inf
    # A forecast waits for its own outcome, unless it only restates one that this outcome has settled.
    own_learned |= restated and time <= cutoff
    learn_until(run, node, cutoff, math.nan if own_learned else time)
    forgotten = is_forgotten(node, place, time)
    kept = not (forgotten or (restated and own_learned))
    is_replacement = draft != NONE and _replace(run, node, draft)
    if time < series.frontier and kept:
        reconsider_present(run, node, time)
    if binding_of(run, node).relearns and time > series.frontier:
        relearn_if_due(run, node)
    stale = False
    if is_timed and kept:
        note_time(node, time)
        stale = is_stale(node, made, call.delay)

    index = new_entry(run, node)
    entry = entry_at(run, node, index)
    entry.issued, entry.forecast, entry.cell = issued, event.forecast, cell
    entry.ticket = cell_at(node, cell).forecasts & TICKET_MASK
    cell_at(node, cell).forecasts += kept
    if binding_of(run, node).relearns:
        known = min(series.last_learned if series.behind else series.frontier, cutoff)
        keep_for_replay(run, node, index, context, max(time - known, 0.0))
    call.context, call.kept, call.stale = words(context), kept, stale
    issue(run, node, prepare(run, node, time, index))
    if wants_distribution(run, node, context):
        describe(run, node, call)
    if forgotten or own_learned or (dated_issue and series.frontier > cutoff):
        call.status = LATE
        series.late += 1
    else:
        if stale and series.last_status != STALE:
            notify(run, WENT_STALE, event, time)
        series.last_status = call.status = STALE if stale else call.status
    entry.n, entry.status, entry.stage = call.n, call.status, OPEN if kept else IGNORED
    answer(run, node, call)
    if forgotten:
        series.resent = time
        free_entry(run, node, index)
    else:
        _open(run, node, claim_slot(run, node, place, time), index)
    return REPLACES if is_replacement else FRESH


@inlined
def _may_have_twin(run: Run, node: Pointer, slot: Slot, issued: float) -> bool:
    """False for the common re-issue: the newest forecast for a time that has not been learned."""
    if slot.last == NONE:
        return False
    newest = entry_at(run, node, slot.last).issued < issued
    return not newest or slot.stamp > 0 or slot.time <= Series(node).frontier


@inlined
def _replace(run: Run, node: Pointer, draft: int) -> bool:
    """Withdraw an open forecast, unless an outcome has been learned since. It is kept to tell repeats."""
    entry, series = entry_at(run, node, draft), Series(node)
    cell = cell_at(node, entry.cell)
    if (cell.forecasts - entry.ticket) & TICKET_MASK > cell.forecasts - cell.forecasts_at_lesson:
        return False
    series.pending -= entry.stage == OPEN
    series.replaced += 1
    entry.stage = IGNORED
    return True


@inlined
def _open(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    series, entry = Series(node), entry_at(run, node, index)
    if slot.last == NONE:
        series.pending -= math.isfinite(slot.actual)  # The outcome was waiting for this forecast.
        if TIMELESS_END < slot.time < series.frontier:
            slot.marks |= BEHIND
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


@inlined
def _settle(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    """Judge a forecast against its slot's outcome, and queue it for learning."""
    call, hits = point_at_answer(run, node, index), ints(node) + HITS
    missed = misses(node, call, slot.actual)
    Series(node).learned += 1
    for level in range(call.level_count):
        is_unjudged = math.isnan(call.bounds[2 * level]) and Series(node).kind == INTERVALS
        hits[level + call.level_count * is_unjudged] += 1 - miss(missed, level)
    entry_at(run, node, index).stage = READY
    if slot.stamp != QUEUED:
        queue_slot(node, slot)
    if run.watch:
        report(run, node, index, prepare(run, node, slot.time, index), slot.actual, missed)


@inlined
def _time_of_outcome(run: Run, node: Pointer, actual: float) -> float:
    """The time of the forecast that an outcome without one settles, or NaN."""
    place = oldest_open(node)
    for _ in range(0 if place == NONE else lost_outcomes(run, node, place, actual)):
        if place != NONE:
            Series(node).missing += 1
            _close(run, node, slot_at(node, place))
            place = oldest_open(node)
    return math.nan if place == NONE else slot_at(node, place).time


@inlined
def _take_outcome(run: Run, node: Pointer, event: Event, time: float, fate: int) -> None:
    series, place = Series(node), locate(node, time)
    if math.isnan(time) or is_forgotten(node, place, time):
        series.late += 1
        if fate == OUTCOME_ONLY and not math.isnan(time + event.actual) and remember_longer(node, time):
            notify(run, REVISED_TOO_LATE, event, time)
        return
    slot = claim_slot(run, node, place, time)
    old, actual = slot.actual, MISSING if math.isnan(event.actual) else event.actual
    if actual == old:
        series.repeated += fate in (OUTCOME_ONLY, REPEAT)  # Pairs for several leads share one outcome.
    elif actual == MISSING:
        series.missing += 1
        if math.isnan(old):
            _close(run, node, slot)
    elif math.isfinite(old):
        series.revised += 1
        slot.actual, slot.marks = actual, slot.marks | REVISED
        if slot.last != NONE:
            _rejudge(run, node, slot, old)
    else:
        slot.actual, slot.stamp = actual, UNSETTLED
        slot.marks |= PAIRED * (fate != OUTCOME_ONLY)
        series.oldest_pending = min(series.oldest_pending, time)
        series.pending += slot.last == NONE
        index = first_entry(run, node, slot)
        while index != NONE:
            stage = entry_at(run, node, index).stage
            series.pending += stage == CLOSED
            if stage != IGNORED:
                _settle(run, node, slot, index)
            index = next_entry(run, node, slot, index)
        note_reading(run, node, time)


@kernel
def _close(run: Run, node: Pointer, slot: Slot) -> None:
    slot.actual, slot.stamp = MISSING, Series(node).stamp
    index = first_entry(run, node, slot)
    while index != NONE:
        if entry_at(run, node, index).stage == OPEN:
            entry_at(run, node, index).stage = CLOSED
            Series(node).pending -= 1
        index = next_entry(run, node, slot, index)


@kernel
def _rejudge(run: Run, node: Pointer, slot: Slot, old: float) -> None:
    relearns, is_deep, is_learned = binding_of(run, node).relearns, False, False
    index = first_entry(run, node, slot)
    while index != NONE:
        stage = entry_at(run, node, index).stage
        if stage != IGNORED:
            call = prepare(run, node, slot.time, index)
            before, now = misses(node, call, old), misses(node, call, slot.actual)
            for level in range(call.level_count):
                ints(node)[HITS + level] += miss(before, level) - miss(now, level)
            if stage == LEARNED:
                is_learned = True
                is_deep |= relearns != 0 and replay_of(run, node, index).in_checkpoint != 0
                if not relearns or replay_of(run, node, index).in_method:
                    revise(run, node, index, call, old, slot.actual)
        index = next_entry(run, node, slot, index)
    if note_revision(run, node, slot, old) >= _MATERIAL and relearns and is_learned:
        damage = damage_of(run, node, slot, old)
        if damage:
            # A time that was left out did no harm, so its correction is only one more lesson.
            note_damage(node, 1.0 if slot.marks & ABSURD else damage, is_deep)
            slot.marks &= ~ABSURD
