"""Rebuilds a method's state from the series' history, when the facts that it learned have changed.

Forecasts are issued again and their outcomes learned, each knowing what it knew the first time, but with
today's values. What was sent stays as it was. A rebuild starts from a checkpoint if that precedes the
damage. Otherwise it starts from nothing, if that loses nothing or the damage is great.

Each lesson pays for `_REPLAYS_PER_LESSON` replayed ones, which bounds the cost on any feed.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, child, ensure, exists, free_tree, release, size
from streamcp.jit.pointers import Pointer, Struct, ints, move, words
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.calls import issue, learn, prepare
from streamcp.ledger.layout import (
    ABSURD,
    CADENCE,
    CELL_WORDS,
    CELLS,
    CHECKPOINT,
    ENTRIES,
    ENTRY_WORDS,
    FORMER,
    IGNORED,
    LEARNED,
    NONE,
    OBSOLETE,
    QUEUED,
    READY,
    REGIME,
    RELEARNING,
    SETTLING,
    SHARED,
    Cadence,
    Cell,
    Regime,
    Relearning,
    Run,
    Series,
    Settling,
)
from streamcp.ledger.settling import final_until
from streamcp.ledger.storage import (
    binding_of,
    cell_at,
    copy_tree,
    entry_at,
    first_entry,
    holds,
    items_for,
    items_of,
    locate,
    next_entry,
    queue_slot,
    replay_of,
    slot_at,
)
from streamcp.methods.base.interface import CONTEXT_WORDS, STALE, Call, Context

_REPLAYS_PER_LESSON = 2
_SAVED_REBUILDS = 4
_LULL = 2  # Lessons without damage, after which a run of corrections counts as over.
_GREAT_DAMAGE = 8  # One in so many remembered times.
_MINUTE = 60e6
_LAG_MARGIN = 1 - 1e-6  # A float32 lag may have been rounded up.
_LEFT_OUT = ABSURD | FORMER | OBSOLETE


@inlined
def keep_for_replay(run: Run, node: Pointer, index: int, context: Context, lag: float) -> None:
    replay, cell = replay_of(run, node, index), cell_at(node, entry_at(run, node, index).cell)
    replay.lag, replay.in_method, replay.in_checkpoint = lag, 0, 0
    replay.utc_offset = int(context.utc_offset / _MINUTE) if abs(context.utc_offset) > 0 else 0
    Series(node).key, cell.group, cell.horizon = context.series_key, context.group, context.horizon
    if context.item_count:
        count = 2 * int(context.item_count)
        move(ensure(items_for(node, index), index, count, 0), words(context) + CONTEXT_WORDS, count)


@inlined
def note_damage(node: Pointer, weight: float, is_deep: bool) -> None:
    relearning = Relearning(node + RELEARNING)
    relearning.damaged_at = relearning.lessons
    if is_deep:
        relearning.deep_damage += weight
    else:
        relearning.damage += weight


@kernel
def take_checkpoint(run: Run, node: Pointer) -> None:
    """It holds a copy of the cells, and links to copies of the shared state and of each cell's."""
    count, relearning = Series(node).cell_count, Relearning(node + RELEARNING)
    release(node, CHECKPOINT)
    checkpoint = ensure(node, CHECKPOINT, count * CELL_WORDS, 1 + count)
    move(checkpoint, child(node, CELLS), count * CELL_WORDS)
    copy_tree(child(node, SHARED), checkpoint, 0)
    for cell in range(count):
        copy_tree(child(child(node, CELLS), 2 * cell), checkpoint, 1 + cell)
    for index in range(Series(node).entry_count):
        replay = replay_of(run, node, index)
        replay.in_checkpoint = replay.in_method or entry_at(run, node, index).stage != LEARNED
    relearning.checkpoint_at = relearning.lessons
    relearning.deep_damage, relearning.damage = relearning.deep_damage + relearning.damage, 0.0


@inlined
def relearn_if_due(run: Run, node: Pointer) -> None:
    relearning, series = Relearning(node + RELEARNING), Series(node)
    if relearning.damage + relearning.deep_damage < 1:
        return
    is_restarted = Regime(node + REGIME).is_restarted
    if is_restarted or not exists(child(node, CHECKPOINT)):
        relearning.deep_damage, relearning.damage = relearning.deep_damage + relearning.damage, 0.0
    is_free = is_restarted or not relearning.has_forgotten
    anew = relearning.deep_damage >= (1 if is_free else max(series.slot_count / _GREAT_DAMAGE, 1))
    if not anew and relearning.damage < 1:
        return
    cost = series.entry_count if anew else relearning.lessons - relearning.checkpoint_at + series.pending
    cost = min(cost, series.entry_count)
    earned = _REPLAYS_PER_LESSON * relearning.lessons
    relearning.spent = max(relearning.spent, earned - _SAVED_REBUILDS * series.entry_count)
    # While corrections keep coming, enough is held back to rebuild once they stop.
    reserve = series.entry_count if relearning.lessons - relearning.damaged_at < _LULL else 0
    is_urgent = relearning.damage + relearning.deep_damage == math.inf  # It may run into debt.
    if relearning.spent + (0 if is_urgent else cost + reserve) <= earned:
        relearning.spent += cost
        relearning.damage = 0.0
        if anew:
            relearning.deep_damage = 0.0
        _rebuild(run, node, anew)


@inlined
def _rewind(run: Run, node: Pointer, anew: bool) -> None:
    """Put the method's state back to the checkpoint's, or to nothing."""
    binding, cells = binding_of(run, node), child(node, CELLS)
    checkpoint = words(0) if anew else child(node, CHECKPOINT)
    copy_tree(words(0) if anew else child(checkpoint, 0), node, SHARED)
    ensure(node, SHARED, binding.shared_words, binding.shared_links)
    for index in range(Series(node).cell_count):
        cell, is_saved = cell_at(node, index), index * CELL_WORDS < size(checkpoint)
        copy_tree(child(checkpoint, 1 + index) if is_saved else words(0), cells, 2 * index)
        ensure(cells, 2 * index, binding.cell_words, binding.cell_links)
        cell.forecasts, cell.forecasts_at_lesson, cell.lessons, cell.backlog = 0, 0, 0, 1.0
        if is_saved:
            saved = Cell(checkpoint + index * CELL_WORDS)
            cell.forecasts, cell.forecasts_at_lesson = saved.forecasts, saved.forecasts_at_lesson
            cell.lessons, cell.backlog = saved.lessons, saved.backlog
    if anew and not Regime(node + REGIME).is_restarted:
        release(node, CHECKPOINT)


@inlined
def _unlearn_provisional(run: Run, node: Pointer) -> None:
    series, until = Series(node), final_until(node)
    for place in range(locate(node, until), series.slot_count):
        slot = slot_at(node, place)
        index = first_entry(run, node, slot) if until < slot.time <= series.frontier else NONE
        while index != NONE:
            if entry_at(run, node, index).stage == LEARNED:
                entry_at(run, node, index).stage = READY
                series.pending += 1
                series.oldest_pending = min(series.oldest_pending, slot.time)
                if slot.stamp != QUEUED:
                    queue_slot(node, slot)
            index = next_entry(run, node, slot, index)
    series.frontier = min(series.frontier, until)


class _Turn(Struct):
    """One forecast in a rebuild. What it was sent follows, since issuing it again writes over that."""

    time: float
    following: int  # The next entry that is issued at the same point, counted from 1.
    n: int
    status: int
    is_taken: int


_TURN_WORDS = _Turn.WORDS


@inlined
def _turn(run: Run, turns: Pointer, index: int) -> _Turn:
    return _Turn(turns + index * (_TURN_WORDS + 2 * Call(run.call).level_count))


@inlined
def _schedule(run: Run, node: Pointer, anew: bool, turns: Pointer, due: Pointer) -> None:
    """List under each slot, in time order, the forecasts that knew every earlier one and no more."""
    settling = Settling(node + SETTLING)
    for place in range(Series(node).slot_count - 1, -1, -1):
        slot = slot_at(node, place)
        is_left_out = slot.marks & _LEFT_OUT or slot.time > Series(node).frontier
        index = first_entry(run, node, slot)
        while index != NONE:
            entry, replay = entry_at(run, node, index), replay_of(run, node, index)
            is_kept = replay.in_checkpoint and not anew
            replay.in_method = is_kept and entry.stage == LEARNED
            if not (is_kept or entry.stage == IGNORED or (entry.stage == LEARNED and is_left_out)):
                known = slot.time - replay.lag * _LAG_MARGIN
                if settling.is_holding:
                    made = entry.issued if entry.issued > -math.inf else slot.time
                    known = min(known, made - settling.hold - Cadence(node + CADENCE).step / 2)
                point = locate(node, known)
                point = min(point + holds(node, point, known), place)
                turn = _turn(run, turns, index)
                turn.time, turn.is_taken, turn.following = slot.time, 1, ints(due)[point]
                ints(due)[point] = index + 1
            index = next_entry(run, node, slot, index)


@inlined
def _issue_again(run: Run, node: Pointer, index: int, turn: _Turn, holder: Pointer) -> None:
    entry, replay, items = entry_at(run, node, index), replay_of(run, node, index), items_of(node, index)
    cell, call = cell_at(node, entry.cell), Call(run.call)
    context = Context(ensure(holder, 0, CONTEXT_WORDS + size(items), 0))
    move(words(context), run.no_context, CONTEXT_WORDS)
    context.labels, context.lead, context.group, context.horizon = (
        cell.labels,
        cell.lead,
        cell.group,
        cell.horizon,
    )
    context.utc_offset, context.series_key = replay.utc_offset * _MINUTE, Series(node).key
    context.item_count = size(items) // 2
    if exists(items):
        move(words(context) + CONTEXT_WORDS, items, size(items))
    if binding_of(run, node).has_notes:
        release(child(node, ENTRIES), index)
    turn.n, turn.status, replay.in_checkpoint = entry.n, entry.status, 0
    move(words(turn) + _TURN_WORDS, words(entry) + ENTRY_WORDS, 2 * call.level_count)
    entry.ticket = cell.forecasts & TICKET_MASK
    cell.forecasts += 1
    call.context, call.kept, call.stale = words(context), 1, entry.status == STALE
    issue(run, node, prepare(run, node, turn.time, index))
    entry.n, entry.status = call.n, call.status


@kernel
def _rebuild(run: Run, node: Pointer, anew: bool) -> None:
    series, call = Series(node), Call(run.call)
    if anew:
        _unlearn_provisional(run, node)
    _rewind(run, node, anew)
    holder, explain = allocate(0, 3), call.explain
    turns = ensure(holder, 1, series.entry_count * (_TURN_WORDS + 2 * call.level_count), 0)
    due = ensure(holder, 2, series.slot_count, 0)
    _schedule(run, node, anew, turns, due)
    call.explain = 0
    for place in range(series.slot_count):
        index = ints(due)[place] - 1
        while index != NONE:
            _issue_again(run, node, index, _turn(run, turns, index), holder)
            index = _turn(run, turns, index).following - 1
        slot = slot_at(node, place)
        index = first_entry(run, node, slot)
        while index != NONE:
            entry, turn = entry_at(run, node, index), _turn(run, turns, index)
            if turn.is_taken:
                if entry.stage == LEARNED:
                    learn(run, node, slot.time, index, slot.actual)
                entry.n, entry.status = turn.n, turn.status
                move(words(entry) + ENTRY_WORDS, words(turn) + _TURN_WORDS, 2 * call.level_count)
            index = next_entry(run, node, slot, index)
    call.explain = explain
    free_tree(holder)
