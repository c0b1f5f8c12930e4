"""What a forecast gets back: its interval or label set, its quantiles, and the chance of its threshold."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, child
from streamcp.jit.pointers import Pointer, invoke, words
from streamcp.ledger.calls import as_sent, issue, keep_context, prepare, within_limits
from streamcp.ledger.layout import EXPLANATIONS, MEMBERS, SCALED, SETS, UNROUNDED, Run, Series
from streamcp.ledger.storage import binding_of, entry_at, free_entry, new_entry
from streamcp.ledger.units import scaling_of
from streamcp.methods.base.interface import STALE, Call, Context
from streamcp.methods.sets.notes import label_at, listed_count

_BISECTIONS = 20
_ROUNDING = 1e-10  # Between a level's tail and the same probability asked for as a quantile.


@inlined
def answer(run: Run, node: Pointer, call: Call) -> None:
    """Write out the interval or the set of the forecast in hand."""
    out, stride = run.answers + run.row * run.row_stride, run.field_stride
    out[0], out[stride] = call.n, call.status
    if Series(node).kind == SETS:
        labels = child(call.notes, call.note_index)
        for index in range(listed_count(labels)):
            member = append(run.lists, MEMBERS, 3)
            member[0], member[1], member[2] = (
                run.row,
                label_at(labels, index).key,
                label_at(labels, index).included,
            )
        return
    lower, upper = within_limits(run, -math.inf), within_limits(run, math.inf)
    for level in range(call.level_count - 1, -1, -1):
        if call.bounds[2 * level] <= call.bounds[2 * level + 1]:
            lower, upper = call.bounds[2 * level], call.bounds[2 * level + 1]
        else:  # An empty interval is sent as the point nearest the forecast that keeps the levels nested.
            lower = upper = min(max(call.forecast * call.unit, lower), upper)
        out[(2 + 2 * level) * stride], out[(3 + 2 * level) * stride] = lower, upper


@inlined
def _field(run: Run, call: Call, place: int) -> Pointer:
    """An answer's word, counted from its first quantile."""
    return run.answers + (run.row * run.row_stride + (2 + 2 * call.level_count + place) * run.field_stride)


@inlined
def wants_distribution(run: Run, node: Pointer, context: Context) -> bool:
    if run.has_chance:
        _field(run, Call(run.call), run.probability_count)[0] = math.nan
    is_asked = run.probability_count > 0 or (run.has_chance != 0 and not math.isnan(context.threshold))
    return is_asked and binding_of(run, node).quantiles != 0


@kernel
def describe(run: Run, node: Pointer, call: Call, digits: int) -> None:
    """Right after `issue`: write out the quantiles, and the chance of passing the threshold."""
    operation, threshold = binding_of(run, node).quantiles, Context(call.context).threshold
    if not run.capacity:
        for place in range(run.probability_count):
            _field(run, call, place)[0] = 0.0
        if run.has_chance and not math.isnan(threshold):
            _field(run, call, run.probability_count)[0] = threshold < 0
        return
    if run.probability_count:
        call.probabilities, call.probability_count = run.probabilities, run.probability_count
        invoke(operation, call)
        for place in range(run.probability_count):
            side = (run.probabilities[place] > 0.5) - (run.probabilities[place] < 0.5)
            _field(run, call, place)[0] = as_sent(run, call.values[place], digits, side)
    if run.has_chance and not math.isnan(threshold):
        call.probabilities, call.probability_count, low, high = call.values + 1, 1, 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = call.probabilities[0] = (low + high) / 2
            invoke(operation, call)
            is_below = as_sent(run, call.values[0], UNROUNDED, 0) <= threshold
            low, high = (middle, high) if is_below else (low, middle)
        _field(run, call, run.probability_count)[0] = 1.0 if low == 0 else 1 - high


@kernel
def explain(run: Run, node: Pointer, call: Call) -> None:
    """Right after `issue`: list the row, and the method's account of its interval."""
    if Series(node).kind != SETS and run.capacity:
        row, values = append(run.lists, EXPLANATIONS, 1 + run.explanation_words), call.values
        row[0], call.values = run.row, row + 1
        invoke(run.explain, call)
        call.values = values


@kernel
def answer_again(run: Run, node: Pointer, time: float, index: int, context: Context) -> None:
    """A repeat gets its first bounds. What was not kept is worked out anew, and made to agree with them."""
    call = prepare(run, node, time, index)
    is_described, has_new_level = wants_distribution(run, node, context), False
    for level in range(call.level_count):
        has_new_level |= math.isnan(call.bounds[2 * level])
    if is_described or has_new_level:
        spare = new_entry(run, node)
        first, again = entry_at(run, node, index), entry_at(run, node, spare)
        again.issued, again.forecast, again.cell = first.issued, first.forecast, first.cell
        call.context, call.kept, call.stale = words(context), 0, first.status == STALE
        keep_context(run, node, spare, context)
        if first.flags & again.flags & SCALED:
            scaling_of(node, spare).unit = scaling_of(node, index).unit
        issue(run, node, time, spare)
        if is_described:
            describe(run, node, call, again.digits)
        fresh = call.bounds
        _fill_new_levels(prepare(run, node, time, index), fresh)
        free_entry(run, node, spare)
    if is_described:
        for place in range(run.probability_count):
            value = _field(run, call, place)
            value[0] = _between_bounds(call, run.probabilities[place], value[0])
    answer(run, node, call)


@inlined
def _fill_new_levels(call: Call, fresh: Pointer) -> None:
    for tail in range(2 * call.level_count):
        if math.isnan(call.bounds[tail]):
            call.bounds[tail] = _between_bounds(call, _tail_probability(call, tail), fresh[tail])


@inlined
def _tail_probability(call: Call, tail: int) -> float:
    return float(abs((tail & 1) - call.alphas[tail >> 1] / 2))


@kernel
def _between_bounds(call: Call, probability: float, value: float) -> float:
    for tail in range(2 * call.level_count):
        beyond, bound = probability - _tail_probability(call, tail), call.bounds[tail]
        if (beyond > -_ROUNDING and value < bound) or (beyond < _ROUNDING and value > bound):
            value = bound
    return value
