"""The ledger's side of the method interface: prepare a call, make it, and tidy up the answer."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, child, release
from streamcp.jit.pointers import Pointer, invoke, words
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.layout import (
    CELLS,
    ENTRIES,
    ENTRY_WORDS,
    INTERVALS,
    LEARNED,
    SETS,
    SETTLEMENT_FIELDS,
    SETTLEMENTS,
    SHARED,
    TIMELESS_END,
    Run,
    Series,
)
from streamcp.ledger.storage import binding_of, cell_at, entry_at, is_dated, replay_of
from streamcp.methods.base.interface import OK, Call, Verdict
from streamcp.methods.sets.notes import label_at, listed_count, true_label

_BACKLOG_RATE = 0.01


@inlined
def point_at_answer(run: Run, node: Pointer, index: int) -> Call:
    """The part of `prepare` that `misses` needs."""
    call, bounds = Call(run.call), words(entry_at(run, node, index)) + ENTRY_WORDS
    call.notes, call.note_index, call.bounds = child(node, ENTRIES), index, bounds
    return call


@inlined
def prepare(run: Run, node: Pointer, time: float, index: int) -> Call:
    """Point the call at one forecast."""
    entry, call, cells = entry_at(run, node, index), Call(run.call), child(node, CELLS)
    # Read before any write, which would make the compiler read the way to each again.
    parameters, state = binding_of(run, node).parameters, child(cells, 2 * entry.cell)
    backlog, memo = cell_at(node, entry.cell).backlog, words(entry) + (ENTRY_WORDS + 2 * call.level_count)
    point_at_answer(run, node, index)
    call.parameters, call.cell, call.backlog, call.memo = parameters, state, backlog, memo
    call.shared = child(node, SHARED)
    call.forecast = entry.forecast
    call.time = time if time > TIMELESS_END else math.nan
    call.issued = entry.issued if entry.issued > -math.inf else math.nan
    call.dated = is_dated(node)
    call.n, call.status = entry.n, entry.status
    return call


@inlined
def within_limits(run: Run, value: float) -> float:
    return min(max(value, run.lowest), run.highest)


@inlined
def issue(run: Run, node: Pointer, call: Call) -> None:
    call.n, call.status = 0, OK
    for word in range(binding_of(run, node).memo_words):
        call.memo[word] = 0.0
    invoke(binding_of(run, node).issue, call)
    if Series(node).kind == SETS:
        labels = child(call.notes, call.note_index)
        for index in range(listed_count(labels) + 1):
            label = label_at(labels, index)
            label.included = -(label.included & -label.included) & ((1 << call.level_count) - 1)
        return
    lower, upper = math.inf, -math.inf
    for level in range(call.level_count):
        if call.bounds[2 * level] <= call.bounds[2 * level + 1]:
            lower = min(lower, within_limits(run, call.bounds[2 * level]))
            upper = max(upper, within_limits(run, call.bounds[2 * level + 1]))
        call.bounds[2 * level], call.bounds[2 * level + 1] = lower, upper


@inlined
def misses(node: Pointer, call: Call, actual: float) -> int:
    """A bit for each level whose interval or set, as it was sent, leaves `actual` out."""
    if Series(node).kind == SETS:
        call.actual = actual
        return ~true_label(call).included & ((1 << call.level_count) - 1)
    missed = 0
    for level in range(call.level_count):
        missed |= ((actual < call.bounds[2 * level]) | (actual > call.bounds[2 * level + 1])) << level
    return missed


@inlined
def _steering_misses(run: Run, node: Pointer, call: Call, actual: float) -> int:
    # No width covers an outcome past a physical limit, so counting it would only widen the others for good.
    return misses(node, call, actual if Series(node).kind == SETS else within_limits(run, actual))


@inlined
def learn(run: Run, node: Pointer, time: float, index: int, actual: float) -> None:
    entry, binding = entry_at(run, node, index), binding_of(run, node)
    cell = cell_at(node, entry.cell)
    lag = (cell.forecasts - entry.ticket) & TICKET_MASK
    cell.lessons, cell.forecasts_at_lesson = cell.lessons + 1, cell.forecasts
    if lag != cell.backlog:
        cell.backlog += max(_BACKLOG_RATE, 1 / cell.lessons) * (lag - cell.backlog)
    call = prepare(run, node, time, index)
    call.missed = _steering_misses(run, node, call, actual)
    call.actual, call.lag, call.ticket = actual, lag, 0
    invoke(binding.learn, call)
    entry.ticket, entry.stage = call.ticket, LEARNED
    if binding.relearns:
        replay = replay_of(run, node, index)
        replay.in_method, replay.in_checkpoint = 1, 0
    if binding.has_notes and Series(node).kind == INTERVALS:
        release(call.notes, index)


@kernel
def revise(run: Run, node: Pointer, index: int, call: Call, old: float, actual: float) -> None:
    call.missed_before = _steering_misses(run, node, call, old)
    call.missed = _steering_misses(run, node, call, actual)
    call.actual, call.ticket = actual, entry_at(run, node, index).ticket
    if binding_of(run, node).revise:
        invoke(binding_of(run, node).revise, call)


@kernel
def report(run: Run, node: Pointer, index: int, call: Call, actual: float, missed: int) -> None:
    """Show the monitor a forecast that has just been settled, and list its verdict."""
    cell = entry_at(run, node, index).cell
    call.actual, call.missed = actual, missed
    invoke(binding_of(run, node).score, call)
    verdict = Verdict(run.verdict)
    verdict.call, verdict.parent, verdict.link = run.call, child(node, CELLS), 2 * cell + 1
    verdict.is_set = Series(node).kind == SETS
    invoke(run.watch, verdict)
    if verdict.drift:
        Series(node).last_drift = call.time
    row = append(run.lists, SETTLEMENTS, len(SETTLEMENT_FIELDS))
    row[0], row[1], row[2], row[3] = run.row, call.time, call.issued, call.dated
    row[4], row[5] = cell_at(node, cell).labels, math.nan if verdict.is_set else call.forecast
    row[6], row[7], row[8], row[9], row[10] = actual, missed, verdict.p_value, verdict.anomaly, verdict.drift
