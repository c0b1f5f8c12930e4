"""Why an interval is what it is: how much each feature moved the center and the scale, by cause.

It is compiled only once an explanation is asked for.
"""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child
from streamcp.jit.pointers import Pointer, singles, words
from streamcp.jit.simd import LANES, load, load_halved, load_packed, scratch, store
from streamcp.kernels.regression import coefficients
from streamcp.methods.auto import tuning
from streamcp.methods.auto.features import LocationFeatures, ScaleFeatures, starting_log_scale
from streamcp.methods.auto.guard import plain_radius, residual_count
from streamcp.methods.auto.layout import (
    LEAD_OFFSETS,
    LEAD_SCALES,
    LOCATION_FEATURES,
    MODELLED,
    REGRESSIONS,
    SCALE_FEATURES,
    SCALE_REGRESSION,
    Group,
    Note,
    Prediction,
    Terms,
    group_node,
    lead_node,
    terms_of,
)
from streamcp.methods.auto.regressions import all_offsets, shrinkage
from streamcp.methods.base.interface import Call, Explainer, note
from streamcp.methods.base.quantiles import supports

_CENTER_CAUSES = {
    "the usual bias": "intercept lead_bias",
    "the latest errors": "last_residual last_residual_clipped recent_residual last_residual_by_level "
    "last_residual_by_season",
    "errors at this time of day": "residual_day_ago residual_after_day_ago day_residual day_type_residual",
    "errors at this time of week": "residual_week_ago week_residual",
    "errors at this forecast level": "level_residual",
    "the change since the last forecast for this time": "revision",
    "the forecast's ramp": "change previous_change timing_error change_after_day_ago change_day_ago",
    "the latest actual": "to_last_actual last_rise",
    "the usual daily and weekly shape": "to_day_profile to_day_type_profile to_week_profile "
    "previous_to_week_profile day_anomaly day_type_anomaly week_anomaly recent_anomaly earlier_anomaly "
    "anomaly_day_ago",
}
_SCALE_CAUSES = {
    "errors at this time of day": "day_errors day_type_errors",
    "errors at this time of week": "week_errors",
    "the forecast's level": "level_errors magnitude height height_size",
    "the latest errors": "plain_fast fast last_error residual_change signed_errors residual_size "
    "anomaly_size",
    "errors over the last days": "medium slow plain_slow",
    "the change since the last forecast for this time": "revision_size",
    "the forecast's ramp": "change_size change change_since_day_ago",
    "the size of the correction": "shift_size shift",
    "the distance from the usual daily and weekly shape": "from_day_type_profile from_week_profile "
    "from_day_profile below_day_profile",
    "the lead": "gap lead_errors lead_size",
    "an unfamiliar situation": "leverage",
}
_X, _REST, _TERMS = LANES, LANES + 1, LANES + 2
_OTHER_CAUSES = {"x": [_X], "a holiday, rival forecasts or a fault in the feed": [_REST]}


def _places(causes: dict[str, str], features: type[LocationFeatures | ScaleFeatures]) -> dict[str, list[int]]:
    names = features.DTYPE.names or ()
    return {
        cause: [names.index(name) for name in own.split()] for cause, own in causes.items()
    } | _OTHER_CAUSES


@inlined
def _center_terms(call: Call, out: Pointer) -> None:
    pair, terms, group = child(call.shared, REGRESSIONS), Terms(terms_of(call)), Group(group_node(call))
    start, unit, products = tuning.START_SHIFT_SLOPE, Note(note(call)).unit * call.unit, scratch(LANES)
    common = unit * shrinkage(group, group.shift_cross, group.shift_square, start)
    own = unit * shrinkage(group, group.interaction_cross, group.interaction_square, start)
    features = load_halved(words(terms) + LOCATION_FEATURES)
    store(products, coefficients(pair) * features)
    for lane in range(LANES):
        out[lane] = common * terms.discount * singles(products)[lane]
    store(products, all_offsets(pair, terms, lead_node(call) + LEAD_OFFSETS) * features)
    for lane in range(LANES):
        out[lane] += own * terms.discount * singles(products)[lane]
    out[_X] = common * terms.x_shift


@inlined
def _scale_terms(call: Call, out: Pointer) -> None:
    pair, terms, group = child(call.shared, REGRESSIONS), Terms(terms_of(call)), Group(group_node(call))
    slope = shrinkage(group, group.scale_cross, group.scale_square, 1.0)
    features, learned, alone = scratch(LANES), scratch(LANES), scratch(LANES)
    store(features, load_packed(words(terms) + SCALE_FEATURES))
    store(
        learned,
        (coefficients(pair + SCALE_REGRESSION) + load(lead_node(call) + LEAD_SCALES)) * load(features),
    )
    for lane in range(LANES):
        store(alone, 0.0)
        singles(alone)[lane] = singles(features)[lane]
        out[lane] = slope * (singles(learned)[lane] + starting_log_scale(ScaleFeatures(alone)))
    out[_X] = slope * terms.x_log_scale


@entry_point
def explain(call: Call) -> None:
    prediction, out = Prediction(call.memo), call.values
    out[0], out[1] = prediction.center * call.unit, prediction.scale * call.unit
    for level in range(call.level_count):
        is_bounded = supports(residual_count(call), call.alphas[level], 1)
        radius = plain_radius(call, call.alphas[level] / 2) if is_bounded else math.inf
        out[2 + 2 * level] = (call.forecast - radius) * call.unit
        out[3 + 2 * level] = (call.forecast + radius) * call.unit
    center = out + (2 + 2 * call.level_count)
    scale = center + _TERMS
    for term in range(2 * _TERMS):
        center[term] = 0.0
    if prediction.kind == MODELLED:
        _center_terms(call, center)
        _scale_terms(call, scale)
    center[_REST], unit = out[0] - call.forecast * call.unit, Note(note(call)).unit
    scale[_REST] = math.log(prediction.scale / unit) if prediction.scale > 0 and unit > 0 else 0.0
    for term in range(_REST):
        center[_REST] -= center[term]
        scale[_REST] -= scale[term]


EXPLAINER = Explainer(
    explain, _TERMS, _places(_CENTER_CAUSES, LocationFeatures), _places(_SCALE_CAUSES, ScaleFeatures)
)
