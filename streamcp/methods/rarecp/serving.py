"""RareCP's operations. Each group of a series has one memory.

With standardised errors, the retrieved distribution moves `auto`'s as far as it has earned. With raw
residuals it is sent as it is, and each horizon has its own ACI levels. `auto` answers until there are k rows.
"""

import math
from dataclasses import replace

from streamcp.jit.compiler import entry_point, inlined, kernel
from streamcp.jit.nodes import allocate, append, child, ensure, free_tree, links
from streamcp.jit.pointers import Pointer, Struct, move, singles
from streamcp.jit.simd import filled
from streamcp.kernels.weighted_select import weighted_select
from streamcp.methods.auto import METHOD as AUTO
from streamcp.methods.auto.calibration import calibrate, distribute
from streamcp.methods.auto.layout import (
    EXTENSION,
    MODELLED,
    Group,
    Lead,
    Note,
    Prediction,
    group_node,
    lead_node,
    own_words,
)
from streamcp.methods.auto.model import READS, predict, update_model
from streamcp.methods.auto.strata import share_of_time, standardised, unit_of
from streamcp.methods.auto.support import floor_of
from streamcp.methods.base.interface import Call, Context, Plan, Request, cite, note, set_bounds
from streamcp.methods.base.quantiles import DEFAULT_STEP, step_size
from streamcp.methods.rarecp.experts import Packed, array_at, find_identity, mix_experts, pack, standardise
from streamcp.methods.rarecp.model import Model
from streamcp.methods.rarecp.situation import (
    OWN_FEATURES,
    STATISTICS,
    describe_covariates,
    describe_forecast,
    describe_scores,
    describe_series,
    track_residual,
    tracked_words,
)
from streamcp.methods.retrieval.memory import KEYS, Memory, case_at, keep_case, memory_size
from streamcp.methods.retrieval.reliance import DEPARTURE_WORDS, Reliance, distribute_near, learn_reliance

_MISSES_AMONG_NEIGHBOURS = 10
_ROUNDING = 1e-12
_MEMORY = 0
_BOUNDS = 0  # The link of a note whose bounds were retrieved from raw residuals.
_UNTHINNED = 0.2  # Of the window.
_ROWS_PER_TIME = 2
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class _Extension(Struct):
    """A group's state, followed by its running statistics. It links to the memory."""

    reliance: float
    series_key: float
    identity: int
    offered: int
    stored: int


class Example(Struct):
    """What a model without experts reports of each row that it stores. The context and descriptor follow."""

    series_key: float
    group_key: float
    known: float  # Rows that the group had stored when the forecast was issued.
    score: float
    scale: float


_TRACKED = _Extension.WORDS
_EXAMPLE_WORDS = Example.WORDS


def neighbours_for(alphas: tuple[float, ...], least: int, window: int) -> int:
    """k, raised so that the highest level's tails still hold ten rows."""
    return min(window, max(least, math.ceil(round(_MISSES_AMONG_NEIGHBOURS / alphas[-1], 6))))


@inlined
def _extension(call: Call) -> Pointer:
    covariates = int(Packed(call.parameters).width) - OWN_FEATURES
    return ensure(group_node(call), EXTENSION, _TRACKED + tracked_words(covariates), 1)


@inlined
def _query(call: Call) -> Pointer:
    """In the note, after the departure and the number of rows known at issue."""
    return singles(own_words(call) + (DEPARTURE_WORDS + 1))


@inlined
def _unit(call: Call) -> float:
    return unit_of(Group(group_node(call)), Lead(lead_node(call)))


@inlined
def _is_ours(call: Call) -> bool:
    return Prediction(call.memo).kind == MODELLED or not Packed(call.parameters).standardised


@inlined
def _frame(call: Call) -> tuple[float, float]:
    """The center and the scale that scores are measured from."""
    prediction = Prediction(call.memo)
    return (
        (prediction.center, prediction.scale)
        if Packed(call.parameters).standardised
        else (call.forecast, 1.0)
    )


@inlined
def _score(call: Call) -> float:
    return standardised(call) if Packed(call.parameters).standardised else call.actual - call.forecast


@inlined
def _describe(call: Call, extension: Pointer) -> None:
    model, query, tracked, unit = Packed(call.parameters), _query(call), extension + _TRACKED, _unit(call)
    width, keys = int(model.width), array_at(model, model.covariate_keys)
    describe_forecast(call, tracked, unit, int(model.standardised), query)
    describe_scores(child(extension, _MEMORY), 1.0 if model.standardised else unit, query)
    describe_covariates(call, tracked, keys, width - OWN_FEATURES, query)
    describe_series(tracked, query + width)
    standardise(model, query)
    own_words(call)[DEPARTURE_WORDS] = _Extension(extension).stored


@inlined
def _drifts(call: Call) -> Pointer:
    """With raw residuals: each level's miss rate less its target."""
    return ensure(call.cell, 0, call.level_count, 0)


@inlined
def _miss_rate(call: Call, level: int) -> float:
    return float(call.alphas[level] + _drifts(call)[level])


@kernel
def _quantiles(scores: Pointer, weights: Pointer, count: int, alpha: float) -> tuple[float, float]:
    below = weighted_select(scores, weights, count, alpha / 2 - _ROUNDING)
    return below, weighted_select(scores, weights, count, 1 - alpha / 2 - _ROUNDING)


@inlined
def _merge_middle(call: Call, scores: Pointer, weights: Pointer, count: int) -> int:
    """Make one row of those inside the narrowest interval. It moves no bound, and shortens every search."""
    alpha = 0.0
    for level in range(call.level_count):
        alpha = max(alpha, min(_miss_rate(call, level), 1.0))
    below, above = _quantiles(scores, weights, count, alpha)
    kept, middle = 0, 0.0
    for place in range(count):
        score, weight = scores[place], weights[place]
        is_inside = (below < score) & (score <= above)
        scores[kept], weights[kept] = score, weight
        kept += 1 - is_inside
        middle += weight * is_inside
    if kept == count:
        return count
    scores[kept], weights[kept] = above, middle
    return kept + 1


@kernel
def _send_retrieved(call: Call, extension: Pointer) -> None:
    memory, identity = child(extension, _MEMORY), _Extension(extension).identity
    rows, model = memory_size(memory), Packed(call.parameters)
    weights = allocate(2 * rows, 0)
    newest = (Memory(memory).head - 1) % rows
    mix_experts(model, _query(call), identity, singles(child(memory, KEYS)), rows, newest, weights)
    if call.explain:
        for row in range(rows):
            if weights[row] > 0:
                cite(call, case_at(memory, row).time, weights[row], case_at(memory, row).residual)
    scores, count = weights + rows, 0
    for row in range(rows):
        weight = weights[row]
        weights[count], scores[count] = weight, case_at(memory, row).score
        count += weight > 0
    if model.standardised:
        distribute_near(call, Reliance(extension), scores, weights, count)
    else:
        call.n = rows
        _send_raw(call, scores, weights, count)
    free_tree(weights)


@kernel
def _send_raw(call: Call, scores: Pointer, weights: Pointer, count: int) -> None:
    if call.level_count > 1:
        count = _merge_middle(call, scores, weights, count)
    center, floor = call.forecast, floor_of(call)
    for level in range(call.level_count):
        alpha = _miss_rate(call, level)
        if alpha < _ROUNDING:
            set_bounds(call, level, -math.inf, math.inf)
        elif alpha > 1 - _ROUNDING:
            set_bounds(call, level, math.inf, -math.inf)
        else:
            below, above = _quantiles(scores, weights, count, alpha)
            set_bounds(call, level, max(center + below, floor), max(center + above, floor))
    # The bounds that the ledger keeps are those first sent, which a replay does not change.
    sent = ensure(ensure(call.notes, call.note_index, 0, 1), _BOUNDS, 2 * call.level_count, 0)
    move(sent, call.bounds, 2 * call.level_count)


@entry_point
def issue(call: Call) -> None:
    model = Packed(call.parameters)
    predict(call, DEPARTURE_WORDS + 1 + (int(model.width) + STATISTICS + 1) // 2)
    extension = _extension(call)
    state, memory = _Extension(extension), child(extension, _MEMORY)
    if state.series_key == 0:
        state.series_key = Context(call.context).series_key
        state.identity = find_identity(model, state.series_key)
    if _is_ours(call):
        _describe(call, extension)
    if _is_ours(call) and model.experts > 0 and memory_size(memory) >= model.neighbours:
        _send_retrieved(call, extension)
    else:
        distribute(call, filled(0.0))


@inlined
def _report_example(call: Call, state: _Extension) -> None:
    length = int(Packed(call.parameters).width) + STATISTICS
    row = append(call.citations, 0, _EXAMPLE_WORDS + length)
    example = Example(row)
    example.series_key, example.group_key = state.series_key, Group(group_node(call)).key
    example.known, example.score, example.scale = (
        own_words(call)[DEPARTURE_WORDS],
        _score(call),
        _frame(call)[1],
    )
    for place in range(length):
        row[_EXAMPLE_WORDS + place] = _query(call)[place]


@inlined
def _steer(call: Call) -> None:
    """ACI's update."""
    step, sent = step_size(call, DEFAULT_STEP), child(note(call), _BOUNDS)
    for level in range(call.level_count):
        is_miss = not sent[2 * level] <= call.actual <= sent[2 * level + 1]
        _drifts(call)[level] += step * (call.alphas[level] - is_miss)


@inlined
def _remember(call: Call, extension: Pointer) -> None:
    model, state = Packed(call.parameters), _Extension(extension)
    track_residual(extension + _TRACKED, call.actual - call.forecast, _unit(call))
    state.offered += 1
    # The forecasts for one time miss together, so a memory of them all would span only a few days.
    is_sampled = state.offered * _GOLDEN_RATIO % 1 < _ROWS_PER_TIME * share_of_time(call)
    if is_sampled or state.stored < _UNTHINNED * call.window:
        keep_case(call, extension, _MEMORY, _query(call), int(model.width), _score(call))
        state.stored += 1
        if model.experts == 0:
            _report_example(call, state)


@entry_point
def learn(call: Call) -> None:
    update_model(call)
    if links(note(call)):
        _steer(call)
    else:
        calibrate(call)
        learn_reliance(call, Reliance(_extension(call)))
    if _is_ours(call) and not (Packed(call.parameters).standardised and Note(note(call)).is_set_aside):
        _remember(call, _extension(call))


def _trained_spans(model: Model) -> dict[str, tuple[float, float]]:
    """A series without a name may be any of the trained ones, as when files were named only by being many."""
    if not model.trained:
        return {}
    firsts, lasts = zip(*model.trained.values(), strict=True)
    return {"": (min(firsts), max(lasts)), **model.trained}


def serving_plan(request: Request, model: Model) -> Plan:
    auto = AUTO.plan(replace(request, options=AUTO.options))
    k = neighbours_for(request.alphas, model.neighbours, request.window)
    if model.standardised:  # A distribution is served with the k that was trained, so that levels can change.
        k = min(model.neighbours, request.window)
    return replace(
        auto,
        issue=issue,
        learn=learn,
        parameters=pack(model, k).tolist(),
        cell_links=1,
        quantiles=auto.quantiles if model.standardised else None,
        reads=(*READS, "series_key"),  # No rivals: the model was trained on the forecast's own errors.
        with_ensembles=None,
        explainer=auto.explainer if model.standardised else None,
        identity=model.checksum,
        trained=_trained_spans(model),
    )
