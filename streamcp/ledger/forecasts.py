"""Takes in a forecast: tells repeats and replacements, has the method learn what it may, and answers."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, words
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.actuals import settle
from streamcp.ledger.answers import answer, answer_again, describe, explain, wants_distribution
from streamcp.ledger.calls import issue, keep_context
from streamcp.ledger.history.base import frontier_of
from streamcp.ledger.history.forgetting import claim_slot, is_forgotten
from streamcp.ledger.history.replay import can_go_back, go_back, is_edited, is_replay_due, note_lag
from streamcp.ledger.history.sealing import find
from streamcp.ledger.layout import (
    BASE,
    BEHIND,
    CLOSED,
    DATED,
    FILLED,
    FRESH,
    HAS_FORECAST,
    HISTORY,
    IGNORED,
    INTERVALS,
    KEPT,
    LEARNED,
    LIKENESS,
    MAX_CELLS,
    MAX_FORECASTS_PER_TIME,
    MISSING,
    NAIVE_TIME,
    NONE,
    OFFSET_TIME,
    OPEN,
    PROBABILITIES,
    READY,
    REPEAT,
    REPLACES,
    REPLAY,
    SETS,
    SETTLED,
    TABLE_ROW,
    TIMELESS_END,
    TOO_MANY_CELLS,
    TOO_MANY_FORECASTS,
    UNISSUED,
    WENT_STALE,
    Event,
    History,
    Replay,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.learning import learn_until
from streamcp.ledger.revisions import final_until
from streamcp.ledger.staleness import is_stale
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
    just_before,
    link_entry,
    locate,
    new_entry,
    next_entry,
    notify,
    slot_at,
)
from streamcp.ledger.units import capacity_in, follow_unit, has_capacity_of
from streamcp.ledger.wrong_clocks import SHORT_RUN, reconsider_present
from streamcp.methods.base.interface import LATE, STALE, Call, Context

_HAS_LEARNED, _IS_RESTATED = 1, 2


@inlined
def note_clock(series: Series, event: Event) -> None:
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
def _may_have_twin(run: Run, node: Pointer, slot: Slot, issued: float) -> bool:
    """False for the common re-issue: the newest forecast for a time that has not been learned."""
    if slot.last == NONE:
        return False
    last = entry_at(run, node, slot.last)
    is_learned = slot.stage >= SETTLED or slot.time <= Series(node).frontier or last.stage == LEARNED
    return is_learned or last.issued >= issued


@kernel
def _find_twins(
    run: Run, node: Pointer, slot: Slot, cell: int, issued: float, forecast: float, context: Context
) -> tuple[int, int, int]:
    """Among a time's forecasts: the one that this repeats, the open one that it restates, and two flags."""
    index, draft, found = first_entry(run, node, slot), NONE, 0
    while index != NONE:
        other = entry_at(run, node, index)
        if other.cell == cell and other.issued == issued:
            if other.forecast == forecast and has_capacity_of(run, node, index, context):
                return index, NONE, 0
            found |= _IS_RESTATED * ((other.stage == READY) | (other.stage == LEARNED))
            draft = index if other.stage == OPEN or other.stage == CLOSED else draft
        found |= _HAS_LEARNED * (other.stage == LEARNED)
        index = next_entry(run, node, slot, index)
    return NONE, draft, found


@inlined
def _is_wrong_clocks(run: Run, node: Pointer, slot: Slot, found: int) -> bool:
    """Whether a time was learned before the present moved back, and is now being forecast anew."""
    series = Series(node)
    has_moved = series.times - series.moved_back_at >= SHORT_RUN and found & _IS_RESTATED != 0
    is_ahead = found & _HAS_LEARNED != 0 and slot.time > series.frontier and slot.stage >= SETTLED
    return is_ahead and (has_moved or not binding_of(run, node).relearns)


@kernel
def _replay_if_due(run: Run, node: Pointer, time: float, cutoff: float, may_go_back: bool) -> float:
    """Returns how far the replay must go at least. Slots may move, but entries keep their indices."""
    series, replay = Series(node), Replay(node + REPLAY)
    frontier = series.frontier
    if may_go_back and can_go_back(run, node, cutoff):
        slot = claim_slot(node, locate(node, time), time)
        slot.marks |= FILLED * (slot.last == NONE)
        go_back(run, node, cutoff)
        return -math.inf
    if time < frontier and series.behind >= SHORT_RUN:
        reconsider_present(run, node, time)
        frontier = series.frontier
    if replay.is_urgent or (time > frontier and is_replay_due(run, node)):
        if binding_of(run, node).relearns:
            frontier = min(frontier, max(final_until(node), frontier_of(node, BASE)))
        go_back(run, node, frontier)
    return frontier


@inlined
def take_forecast(run: Run, node: Pointer, event: Event, context: Context, time: float) -> int:
    """Answer a forecast and open it. Returns its fate, or a refusal."""
    series, call = Series(node), Call(run.call)
    issued = -math.inf if math.isnan(event.issued) else event.issued
    cell, place = find_cell(node, context), find(run, node, time)
    if cell == MAX_CELLS:
        return TOO_MANY_CELLS
    draft, found = NONE, 0
    if holds(node, place, time):
        slot = slot_at(node, place)
        if _may_have_twin(run, node, slot, issued):
            repeat, draft, found = _find_twins(run, node, slot, cell, issued, event.forecast, context)
            if repeat != NONE:
                series.repeated += 1
                answer_again(run, node, time, repeat, context)
                return REPEAT
            if _is_wrong_clocks(run, node, slot, found):
                empty_slot(run, node, slot)
                draft, found = NONE, 0
        if slot.count >= MAX_FORECASTS_PER_TIME:
            return TOO_MANY_FORECASTS

    note_clock(series, event)
    if cell == series.cell_count:
        series.kind = SETS if int(event.flags) & PROBABILITIES else INTERVALS
        add_cell(run, node, context)
    series.last_cell = cell
    if context.capacity > 0 or exists(child(node, LIKENESS)):
        follow_unit(node, time, event.forecast, capacity_in(node, context))

    # Without `issued`, a forecast was made on arrival, though no later than the time that it is for.
    is_timed, made = time == event.time, issued if issued > -math.inf else time
    dated_issue = issued > -math.inf or bool(int(event.flags) & TABLE_ROW and is_timed)
    cutoff = made - call.delay if dated_issue or (call.delay > 0 and is_timed) else math.inf
    known = min(cutoff, just_before(time))
    replay_until = min(known, final_until(node))
    # One that restates a settled forecast teaches nothing. Any other waits for its own outcome.
    is_restated = found & _IS_RESTATED != 0 and (found & _HAS_LEARNED != 0 or time <= cutoff)
    forgotten = is_forgotten(node, place, time)
    kept = not (forgotten or is_restated)
    if series.frontier > known or is_edited(node):
        may_go_back = kept and dated_issue and cutoff < min(series.frontier, time)
        may_go_back &= binding_of(run, node).relearns != 0
        replay_until = max(replay_until, _replay_if_due(run, node, time, cutoff, may_go_back))
        place = locate(node, time)
    own_learned = is_restated or (found & _HAS_LEARNED != 0 and time <= replay_until)
    learn_until(run, node, cutoff, replay_until, math.nan if own_learned else time)
    own_learned |= found & _HAS_LEARNED != 0 and time <= series.frontier
    is_replacement = draft != NONE and _replace(run, node, draft)
    call.stale = kept and is_stale(node, time, made, call.delay)
    stale = is_timed and call.stale != 0  # Without times, only the method is told.

    index = new_entry(run, node)
    entry = entry_at(run, node, index)
    entry.issued, entry.forecast, entry.known, entry.cell = (
        issued,
        event.forecast,
        min(series.frontier, known),
        cell,
    )
    entry.order, entry.ticket = series.forecasts & TICKET_MASK, cell_at(node, cell).forecasts & TICKET_MASK
    keep_context(run, node, index, context)
    entry.flags |= KEPT * kept
    series.forecasts += 1
    cell_at(node, cell).forecasts += kept
    call.context, call.kept = words(context), kept
    issue(run, node, time, index)
    if wants_distribution(run, node, context):
        describe(run, node, call, entry.digits)
    if run.explain:
        explain(run, node, call)
    if forgotten or own_learned or (dated_issue and max(series.frontier, series.borrowed_until) > cutoff):
        call.status = LATE
        series.late += 1
    else:
        if stale and series.last_status != STALE:
            notify(run, WENT_STALE, event, time)
        series.last_status = call.status = STALE if stale else call.status
        if not stale and -math.inf < series.frontier < time:
            note_lag(node, made - series.frontier)
    entry.n, entry.status, entry.stage = call.n, call.status, OPEN if kept else IGNORED
    answer(run, node, call)
    if forgotten:
        History(node + HISTORY).resent = time
        free_entry(run, node, index)
    else:
        _open(run, node, claim_slot(node, place, time), index)
    return REPLACES if is_replacement else FRESH


@inlined
def _replace(run: Run, node: Pointer, draft: int) -> bool:
    """Withdraw an open forecast, unless an outcome has been learned since. It is kept to tell repeats."""
    entry, series = entry_at(run, node, draft), Series(node)
    cell = cell_at(node, entry.cell)
    if entry.flags & UNISSUED:
        entry.flags &= ~(KEPT | UNISSUED)
    elif (cell.forecasts - entry.ticket) & TICKET_MASK > cell.forecasts - cell.forecasts_at_outcome:
        return False
    series.pending -= entry.stage == OPEN
    series.replaced += 1
    entry.stage = IGNORED
    return True


@inlined
def _open(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    series, entry = Series(node), entry_at(run, node, index)
    is_first = slot.last == NONE
    if is_first and TIMELESS_END < slot.time < series.frontier:
        slot.marks |= BEHIND | FILLED
    link_entry(run, node, slot, index)
    if is_first and math.isfinite(slot.actual):  # The outcome was waiting for this forecast.
        series.pending -= 1
    if entry.stage == IGNORED:
        return
    if slot.actual == MISSING:
        entry.stage = CLOSED
        return
    series.pending += 1
    series.oldest_pending = min(series.oldest_pending, slot.time)
    series.oldest_open = min(series.oldest_open, slot.time)
    if not math.isnan(slot.actual):
        settle(run, node, slot, index)
