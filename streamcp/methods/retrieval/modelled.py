"""Retrieval on top of `auto`: the neighbours' standardised errors give the interval its local shape."""

import math
from dataclasses import replace

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child, ensure, free_tree
from streamcp.jit.pointers import Pointer, singles, words
from streamcp.jit.simd import LANES, filled, load_halved, load_packed, scratch, store
from streamcp.methods.auto.calibration import calibrate, distribute
from streamcp.methods.auto.clock import HOURS
from streamcp.methods.auto.features import LocationFeatures, ScaleFeatures
from streamcp.methods.auto.layout import (
    EXTENSION,
    LOCATION_FEATURES,
    MODELLED,
    SCALE_FEATURES,
    Prediction,
    Terms,
    clock_of,
    group_node,
    own_words,
    terms_of,
)
from streamcp.methods.auto.model import predict, update_model
from streamcp.methods.auto.strata import standardised
from streamcp.methods.base.interface import Call, Plan
from streamcp.methods.retrieval.memory import (
    keep_case,
    memory_size,
    normalise,
    scores_of,
    search,
)
from streamcp.methods.retrieval.reliance import DEPARTURE_WORDS, Reliance, distribute_near, learn_reliance

_WIDTH = 16
_KEY_WORDS = _WIDTH // 2
_MEMORY = 0
_RELIANCE_WORDS = Reliance.WORDS


@inlined
def _extension(call: Call) -> Pointer:
    return ensure(group_node(call), EXTENSION, _RELIANCE_WORDS, 1)


@inlined
def _describe(call: Call, key: Pointer) -> None:
    terms, prediction = Terms(terms_of(call)), Prediction(call.memo)
    scale, location = ScaleFeatures(scratch(LANES)), LocationFeatures(scratch(LANES))
    store(words(location), load_halved(words(terms) + LOCATION_FEATURES))
    store(words(scale), load_packed(words(terms) + SCALE_FEATURES))
    angle = 2 * math.pi * prediction.hour / HOURS
    key[0] = 2.0  # A constant, so that the cosine sees how far out a situation is and not only which way.
    key[1] = terms.log_scale
    key[2] = scale.height
    key[3] = 0.5 * scale.change
    key[4] = 0.5 * scale.magnitude
    key[5] = 0.5 * scale.shift
    key[6] = 0.5 * scale.signed_errors
    key[7] = 0.7 * scale.medium
    key[8] = 0.3 * scale.below_day_profile
    key[9] = 0.3 * location.last_residual_clipped
    key[10] = 0.6 * math.sin(angle)
    key[11] = 0.6 * math.cos(angle)
    key[12] = 0.3 * scale.gap
    key[13] = 0.5 * scale.leverage
    key[14] = 0.5 * math.asinh(location.to_day_type_profile)
    key[15] = 0.5 * terms.x_shift
    normalise(key, _WIDTH)


@entry_point
def issue(call: Call) -> None:
    predict(call, DEPARTURE_WORDS + _KEY_WORDS)
    extension, key, k = _extension(call), singles(own_words(call) + DEPARTURE_WORDS), int(call.parameters[0])
    is_modelled = Prediction(call.memo).kind == MODELLED
    if is_modelled:
        _describe(call, key)
    if not is_modelled or memory_size(child(extension, _MEMORY)) < k:
        distribute(call, filled(0.0))
        return
    memory, turn = child(extension, _MEMORY), clock_of(call).sequence
    neighbours = search(call, memory, key, _WIDTH, k, call.parameters[1], turn)
    scores = scores_of(neighbours)
    distribute_near(call, Reliance(extension), scores, scores + neighbours.count, neighbours.count)
    free_tree(words(neighbours))


@entry_point
def learn(call: Call) -> None:
    update_model(call)
    is_kept = calibrate(call)
    if Prediction(call.memo).kind == MODELLED:
        extension, key = _extension(call), singles(own_words(call) + DEPARTURE_WORDS)
        learn_reliance(call, Reliance(extension))
        if is_kept:
            keep_case(call, extension, _MEMORY, key, _WIDTH, standardised(call))


def modelled_plan(auto: Plan, k: int, temperature: float) -> Plan:
    return replace(auto, issue=issue, learn=learn, parameters=(k, temperature))
