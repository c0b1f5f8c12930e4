"""`auto`'s operations with rivals and own quantiles around them.

They call `auto`'s by address, and take their place only once an engine has met either, so that other engines
neither compile nor run them. A series that has met neither gets the same answers both ways.
"""

import math
from dataclasses import replace

from streamcp.jit.compiler import address_of, entry_point, inlined, kernel
from streamcp.jit.nodes import allocate, ensure, exists, free_tree
from streamcp.jit.pointers import Pointer, invoke, words
from streamcp.jit.simd import LANES, scratch
from streamcp.methods.auto.layout import ENSEMBLE
from streamcp.methods.auto.support import as_whole, floor_of
from streamcp.methods.base.interface import FALLBACK, Call, Plan, item_count, item_key
from streamcp.methods.ensemble.layout import (
    KNOT_COUNT,
    KNOTS,
    OWN_QUANTILES,
    PARTS,
    RIVALS,
    note_part,
    series_part,
)
from streamcp.methods.ensemble.own_quantiles import blended, learn_blend, method_knots, start_blend
from streamcp.methods.ensemble.rivals import combine, from_method, to_method
from streamcp.methods.ensemble.track_records import learn_rivals

_OPERATIONS = ("issue", "learn", "score", "quantiles")
_ISSUE, _LEARN, _SCORE, _QUANTILES, _ADDRESSES = range(len(_OPERATIONS) + 1)
_LOWER_80, _UPPER_80 = KNOTS.index(0.1), KNOTS.index(0.9)


@kernel
def _delegate(call: Call, operation: int) -> None:
    parameters, forecast, actual, reading = call.parameters, call.forecast, call.actual, call.reading
    to_method(call)
    call.reading = call.actual + (reading - actual)
    call.parameters = parameters + _ADDRESSES
    invoke(int(parameters[operation]), call)
    call.parameters, call.forecast, call.actual, call.reading = parameters, forecast, actual, reading


@inlined
def _read_method(call: Call, knots: Pointer) -> None:
    asked = call.probabilities, call.values, call.probability_count
    call.probabilities, call.values, call.probability_count = allocate(KNOT_COUNT, 0), knots, KNOT_COUNT
    for knot in range(KNOT_COUNT):
        call.probabilities[knot] = KNOTS[knot]
    _delegate(call, _QUANTILES)
    free_tree(call.probabilities)
    call.probabilities, call.values, call.probability_count = asked


@kernel
def _sent(call: Call, probability: float, value: float) -> float:
    """The quantile to send, given `auto`'s."""
    sent = from_method(call, value)
    if exists(note_part(call, OWN_QUANTILES)) and math.isfinite(sent):
        sent = blended(call, math.floor(probability * 1e12 + 0.5) / 1e12, sent)  # So 1 − 0.95 is 0.1 / 2.
    return sent if sent == value else as_whole(call, max(sent, min(floor_of(call), value)))


@entry_point
def issue(call: Call) -> None:
    rival_count = quantile_count = 0
    for item in range(item_count(call)):
        rival_count += item_key(call, item) < 0
        quantile_count += 0 < item_key(call, item) < 1
    if rival_count + quantile_count and call.kept:
        ensure(call.shared, ENSEMBLE, 0, PARTS)  # It marks the series as one that needs these operations.
    if rival_count or exists(series_part(call, RIVALS)):
        combine(call, rival_count)
    _delegate(call, _ISSUE)
    if quantile_count and not call.stale and call.status != FALLBACK:
        knots = method_knots(call)
        _read_method(call, knots)
        for knot in range(KNOT_COUNT):
            knots[knot] = from_method(call, knots[knot])
        start_blend(call)
    for level in range(call.level_count):
        bounds, tail = call.bounds + 2 * level, call.alphas[level] / 2
        bounds[0], bounds[1] = _sent(call, tail, bounds[0]), _sent(call, 1 - tail, bounds[1])
    if exists(note_part(call, RIVALS)) or exists(note_part(call, OWN_QUANTILES)):
        knots = words(scratch(LANES))
        _read_method(call, knots)
        call.width = _sent(call, 0.9, knots[_UPPER_80]) - _sent(call, 0.1, knots[_LOWER_80])


@entry_point
def quantiles(call: Call) -> None:
    _delegate(call, _QUANTILES)
    for place in range(call.probability_count):
        call.values[place] = _sent(call, call.probabilities[place], call.values[place])


@entry_point
def learn(call: Call) -> None:
    if exists(note_part(call, RIVALS)):
        learn_rivals(call)
    if exists(note_part(call, OWN_QUANTILES)):
        learn_blend(call)
    _delegate(call, _LEARN)


@entry_point
def score(call: Call) -> None:
    _delegate(call, _SCORE)


def around(plan: Plan) -> Plan:
    addresses = [address_of(getattr(plan, name)) for name in _OPERATIONS]
    return replace(
        plan,
        issue=issue,
        learn=learn,
        score=score,
        quantiles=quantiles,
        parameters=[*addresses, *plan.parameters],
    )
