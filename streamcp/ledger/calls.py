"""The ledger's side of the method interface: prepare a call, make it, and tidy up the answer."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, child, ensure, exists, release, size
from streamcp.jit.pointers import Pointer, invoke, move, words
from streamcp.kernels.clip import clip
from streamcp.kernels.decimals import MAX_DIGITS, digits_for, round_toward
from streamcp.kernels.durations import MINUTE
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.layout import (
    CELLS,
    ENTRIES,
    ENTRY_WORDS,
    HOLIDAY,
    IDLE,
    LEARNED,
    NO_CAPACITY,
    SCALED,
    SCALING_WORDS,
    SETS,
    SETTLEMENT_FIELDS,
    SETTLEMENTS,
    SHARED,
    SPARE_BOUNDS,
    SPARE_CONTEXT,
    TIMELESS_END,
    UNLEARNED,
    UNROUNDED,
    Run,
    Scaling,
    Series,
)
from streamcp.ledger.storage import binding_of, cell_at, entry_at, is_dated, items_for, items_of, reissues
from streamcp.ledger.units import capacity_in, scaling_of
from streamcp.methods.base.interface import CONTEXT_WORDS, OK, Call, Context, Verdict
from streamcp.methods.sets.notes import label_at, listed_count, true_label

_BACKLOG_RATE = 0.01
_ROUNDING = 1e-3  # Of the width that a method gives.
_LARGEST = 1e100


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
    call.forecast, call.unit, run.capacity = entry.forecast, 1.0, NO_CAPACITY
    call.time = time if time > TIMELESS_END else math.nan
    call.issued = entry.issued if entry.issued > -math.inf else math.nan
    call.dated = is_dated(node)
    call.n, call.status = entry.n, entry.status
    if entry.flags & SCALED:
        _scale_call(run, scaling_of(node, index))
    return call


@kernel
def _scale_call(run: Run, scaling: Scaling) -> None:
    call = Call(run.call)
    call.unit, run.capacity = scaling.unit, scaling.capacity
    call.forecast = _in_units(call, call.forecast)


@inlined
def _in_units(call: Call, value: float) -> float:
    return value if call.unit == 1 else clip(value / call.unit, _LARGEST)


@inlined
def keep_context(run: Run, node: Pointer, index: int, context: Context) -> None:
    """Store in a new entry what it takes to issue it again."""
    entry = entry_at(run, node, index)
    cell = cell_at(node, entry.cell)
    cell.group, cell.horizon, Series(node).key = context.group, context.horizon, context.series_key
    entry.flags = HOLIDAY * (context.holiday == 1)
    entry.utc_offset = int(context.utc_offset / MINUTE) if abs(context.utc_offset) > 0 else 0
    if context.item_count or context.capacity >= 0 or Series(node).unit != 1:
        _keep_items(run, node, index, context)


@kernel
def _keep_items(run: Run, node: Pointer, index: int, context: Context) -> None:
    count, capacity = 2 * int(context.item_count) * reissues(run, node), capacity_in(node, context)
    is_scaled = capacity != NO_CAPACITY or Series(node).unit != 1
    if count or is_scaled:
        items = ensure(items_for(node, index), index, count + SCALING_WORDS * is_scaled, 0)
        move(items, words(context) + CONTEXT_WORDS, count)
        if is_scaled:
            entry_at(run, node, index).flags |= SCALED | IDLE * (capacity == 0)
            scaling = scaling_of(node, index)
            scaling.capacity, scaling.unit = capacity, Series(node).unit


@kernel
def _scale_context(run: Run, call: Call) -> None:
    """Give the call a copy of its context, with the other forecasts in it in the call's units."""
    count = CONTEXT_WORDS + 2 * int(Context(call.context).item_count)
    copy = ensure(run.lists, SPARE_CONTEXT, count, 0)
    move(copy, call.context, count)
    context, call.context = Context(copy), copy
    context.scale, context.lower = context.scale / call.unit, context.lower / call.unit
    context.upper /= call.unit
    for key in range(CONTEXT_WORDS, count, 2):
        if copy[key] < 1:
            copy[key + 1] = _in_units(call, copy[key + 1])


@inlined
def _invoke_issue(run: Run, node: Pointer, call: Call) -> None:
    call.n, call.status, call.width = 0, OK, 0.0
    for word in range(binding_of(run, node).memo_words):
        call.memo[word] = 0.0
    if call.unit != 1:
        _scale_context(run, call)
    if run.capacity:
        invoke(binding_of(run, node).issue, call)
    else:
        for tail in range(2 * call.level_count):
            call.bounds[tail] = 0.0


@inlined
def within_limits(run: Run, value: float) -> float:
    return min(max(value, run.lowest), run.highest, run.capacity) if run.capacity else 0.0


@inlined
def as_sent(run: Run, value: float, digits: int, direction: int) -> float:
    """A method's bound or quantile in the user's unit, rounded in a direction and within the limits."""
    value *= Call(run.call).unit
    return within_limits(run, value if digits == UNROUNDED else round_toward(value, digits, direction))


@inlined
def issue(run: Run, node: Pointer, time: float, index: int) -> Call:
    """Have the method fill in an entry's bounds. They are rounded outward, so that no hit becomes a miss."""
    call = prepare(run, node, time, index)
    _invoke_issue(run, node, call)
    digits = digits_for(_ROUNDING * call.width * call.unit) if call.width > 0 else UNROUNDED
    entry_at(run, node, index).digits = digits = digits if abs(digits) <= MAX_DIGITS else UNROUNDED
    if Series(node).kind == SETS:
        labels = child(call.notes, call.note_index)
        for place in range(listed_count(labels) + 1):
            label = label_at(labels, place)
            label.included = -(label.included & -label.included) & ((1 << call.level_count) - 1)
        return call
    lower, upper = math.inf, -math.inf
    for level in range(call.level_count):
        if call.bounds[2 * level] <= call.bounds[2 * level + 1]:
            lower = min(lower, as_sent(run, call.bounds[2 * level], digits, -1))
            upper = max(upper, as_sent(run, call.bounds[2 * level + 1], digits, 1))
        call.bounds[2 * level], call.bounds[2 * level + 1] = lower, upper
    return call


@inlined
def issue_again(run: Run, node: Pointer, time: float, index: int) -> None:
    """In a replay: give an entry a new memo and note. What it was sent stays."""
    entry, items = entry_at(run, node, index), items_of(node, index)
    context = Context(ensure(run.lists, SPARE_CONTEXT, CONTEXT_WORDS + size(items), 0))
    move(words(context), run.no_context, CONTEXT_WORDS)
    if exists(items):
        move(words(context) + CONTEXT_WORDS, items, size(items))
    cell = cell_at(node, entry.cell)
    context.item_count = (size(items) - SCALING_WORDS * (entry.flags & SCALED != 0)) // 2
    context.labels, context.lead, context.group = cell.labels, cell.lead, cell.group
    context.horizon, context.series_key = cell.horizon, Series(node).key
    context.utc_offset, context.holiday = entry.utc_offset * MINUTE, entry.flags & HOLIDAY != 0
    release(child(node, ENTRIES), index)
    call = prepare(run, node, time, index)
    call.bounds = ensure(run.lists, SPARE_BOUNDS, 2 * call.level_count, 0)
    explain, call.context, call.kept, call.explain = call.explain, words(context), 1, 0
    _invoke_issue(run, node, call)
    call.explain = explain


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
def learn(run: Run, node: Pointer, time: float, index: int, actual: float, reading: float) -> None:
    entry, binding = entry_at(run, node, index), binding_of(run, node)
    cell = cell_at(node, entry.cell)
    lag = (cell.forecasts - entry.ticket) & TICKET_MASK
    cell.outcomes, cell.forecasts_at_outcome = cell.outcomes + 1, cell.forecasts
    if lag != cell.backlog:
        cell.backlog += max(_BACKLOG_RATE, 1 / cell.outcomes) * (lag - cell.backlog)
    call = prepare(run, node, time, index)
    call.missed = _steering_misses(run, node, call, actual)
    call.actual, call.reading, call.lag, call.ticket = (
        _in_units(call, actual),
        _in_units(call, reading),
        lag,
        0,
    )
    if run.capacity:
        invoke(binding.learn, call)
    entry.ticket, entry.stage, entry.flags = call.ticket, LEARNED, entry.flags & ~UNLEARNED
    if reissues(run, node):
        release(call.notes, index)


@inlined
def revise(run: Run, node: Pointer, index: int, call: Call, old: float, actual: float) -> None:
    call.missed_before = _steering_misses(run, node, call, old)
    call.missed = _steering_misses(run, node, call, actual)
    call.actual, call.ticket = _in_units(call, actual), entry_at(run, node, index).ticket
    if run.capacity:
        invoke(binding_of(run, node).revise, call)


@kernel
def report(run: Run, node: Pointer, time: float, index: int, actual: float, missed: int) -> None:
    """Show the monitor a forecast that has just been settled, and list its verdict."""
    call, entry = prepare(run, node, time, index), entry_at(run, node, index)
    call.actual, call.missed = _in_units(call, actual), missed
    invoke(binding_of(run, node).score, call)
    verdict = Verdict(run.verdict)
    verdict.call, verdict.parent, verdict.link = run.call, child(node, CELLS), 2 * entry.cell + 1
    verdict.is_set = Series(node).kind == SETS
    invoke(run.watch, verdict)
    if verdict.drift:
        Series(node).last_drift = call.time
    row = append(run.lists, SETTLEMENTS, len(SETTLEMENT_FIELDS))
    row[0], row[1], row[2], row[3] = run.row, call.time, call.issued, call.dated
    row[4], row[5] = cell_at(node, entry.cell).labels, math.nan if verdict.is_set else entry.forecast
    row[6], row[7], row[8], row[9], row[10] = actual, missed, verdict.p_value, verdict.anomaly, verdict.drift
