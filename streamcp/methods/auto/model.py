"""The location-and-scale model: where the outcome will fall, and how far off that will be.

A method that builds on it starts its shared words, links, cell and memo with the model's, and calls
`predict` in `issue` and `update_model` in `learn`.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, singles, words
from streamcp.jit.simd import (
    LANE_WORDS,
    LANES,
    clipped,
    load,
    rough_log,
    scratch,
    store,
    store_halved,
    store_packed,
)
from streamcp.kernels.clip import clip
from streamcp.kernels.durations import MINUTE
from streamcp.methods.auto import tuning
from streamcp.methods.auto.changes import follow_excursion, interim, is_outdated, watch_size
from streamcp.methods.auto.clock import HOURS, Moment, locate, set_day, tick
from streamcp.methods.auto.covariates import covariate_features, has_covariates
from streamcp.methods.auto.cycles import follow_cycles
from streamcp.methods.auto.features import (
    LocationFeatures,
    ScaleFeatures,
    location_features,
    scale_features,
    starting_log_scale,
)
from streamcp.methods.auto.guard import note_earned
from streamcp.methods.auto.history import gap_to, last_forecast, level_bin, note_forecast, remember
from streamcp.methods.auto.holidays import (
    correct_for_holiday,
    is_holiday,
    learn_holiday,
    take_for_sunday,
    widen_for_holiday,
)
from streamcp.methods.auto.layout import (
    COLD,
    CYCLES,
    DAY_PARTS,
    EXACT,
    HISTORY,
    HOLIDAY_WORDS,
    INTERIM,
    LEAD_OFFSETS,
    LEAD_SCALES,
    LEVEL_BANDS,
    LOCATION_FEATURES,
    MODELLED,
    NOTE_WORDS,
    OVERDUE,
    REGRESSIONS,
    SCALE_FEATURES,
    SCALED,
    X_FEATURES,
    X_NAMES,
    X_REGRESSIONS,
    Group,
    History,
    Lead,
    Note,
    Prediction,
    Series,
    Terms,
    clock_of,
    group_node,
    guard_of,
    holiday_of,
    lead_node,
    open_stratum,
    point_masses_of,
    profiles,
    regressions_at,
    start_history,
    terms_of,
    volatility_of,
)
from streamcp.methods.auto.point_masses import (
    is_new_value,
    note_repeat,
    note_runs,
    repeats_are_reliable,
    stuck_value,
    was_exact_yesterday,
)
from streamcp.methods.auto.regressions import (
    learn_from_x,
    learn_scale,
    learn_shift,
    learn_shrinkage,
    open_regressions,
    predict_from_x,
    predict_scale,
    predict_shift,
)
from streamcp.methods.auto.strata import (
    infer_lead,
    note_correlation,
    note_size,
    share_of_time,
    unit_of,
    winsorise,
)
from streamcp.methods.auto.support import note_negative, note_support
from streamcp.methods.auto.volatility import note_error, note_season
from streamcp.methods.base.interface import Call, Context, new_note, note

READS = ("x", "utc_offset", "holiday")


@inlined
def was_fitted(call: Call) -> bool:
    """After `update_model`: whether the regressions learned from this outcome."""
    return Prediction(call.memo).kind == MODELLED and not (Series(call.shared).stuck or is_outdated(call))


@inlined
def _moment(call: Call, sequence: int, room: Pointer) -> Moment:
    moment = Moment(words(room))
    locate(clock_of(call), call.time + MINUTE * Prediction(call.memo).utc_offset, sequence, moment)
    return moment


@inlined
def _lead(call: Call, gap: int) -> float:
    """The horizon, or the steps since `issued`, or failing both the steps since the latest outcome."""
    horizon, step = Context(call.context).horizon, clock_of(call).step
    if not math.isnan(horizon):
        return horizon
    lead = (call.time - call.issued) / step
    if step == 0 and not math.isnan(call.issued):
        return tuning.UNKNOWN_LEAD
    # After an outage the gap is long but the forecast is no different, and each lead costs memory.
    return (
        math.floor(lead + 0.5)
        if abs(lead) < 1e9
        else min(gap, int(tuning.LEAD_PER_BACKLOG * max(call.backlog, 1.0)))
    )


@kernel
def predict(call: Call, own_word_count: int) -> None:
    """Fill in the memo's `Prediction`, and make the note."""
    shared, prediction = call.shared, Prediction(call.memo)
    clock, masses, history = clock_of(call), point_masses_of(call), child(shared, HISTORY)
    sequence = clock.sequence + (call.time != clock.last_forecast_time)
    offset = Context(call.context).utc_offset
    prediction.utc_offset = 0 if math.isnan(offset) else int(offset / MINUTE)
    moment = _moment(call, sequence, scratch(LANES))
    has_history = exists(history) and History(history).count > 0
    gap = gap_to(History(history), moment.index) if has_history else 1
    center = math.nan if call.stale else stuck_value(masses, call.forecast, 1)
    if not math.isnan(center):
        gap = 1  # The history stands still with the series, so its gap says nothing of the lead.
        center = stuck_value(masses, call.forecast, int(call.backlog * share_of_time(call)))
    prediction.lead_link, prediction.hour = open_stratum(call, _lead(call, gap)), moment.hour
    group, context, reach = Group(group_node(call)), Context(call.context), 1.0
    if Lead(lead_node(call)).count == 0 and not (math.isnan(context.horizon) and math.isnan(call.issued)):
        reach = infer_lead(group_node(call), prediction.lead_link)
    unit = unit_of(group, Lead(lead_node(call)))
    was_exact = has_history and was_exact_yesterday(
        History(history), clock.day_steps, moment.index, call.forecast
    )
    if was_exact and math.isnan(center) and repeats_are_reliable(masses):
        center = call.forecast

    prediction.center, prediction.scale = call.forecast, unit
    note_words, on_holiday = NOTE_WORDS + own_word_count, False
    prediction.by_lead = context.lead != -math.inf or not math.isnan(context.horizon)
    interim_center, interim_scale = interim(call)
    if not math.isnan(center):
        prediction.center, prediction.kind = center, EXACT
    elif interim_scale > 0:
        prediction.center, prediction.scale, prediction.kind = interim_center, interim_scale, INTERIM
    elif call.stale and group.raw_unit > 0:
        prediction.scale, prediction.kind = group.raw_unit * (1 + Lead(lead_node(call)).raw_excess), OVERDUE
    elif has_history and min(group.count, History(history).count) >= tuning.MODELLED_AFTER and unit > 0:
        prediction.kind = MODELLED
        note_words += X_FEATURES + (LANE_WORDS if has_covariates(call) else 0)
        on_holiday = is_holiday(call, clock, gap) and group.raw_unit > 0
    else:
        prediction.kind = SCALED if group.count >= tuning.SCALED_AFTER and unit > 0 else COLD
    kept = Note(new_note(call, note_words + on_holiday * HOLIDAY_WORDS))
    kept.unit, kept.sequence, kept.gap, kept.was_exact = unit, sequence, gap, was_exact
    kept.terms_at, kept.has_x = NOTE_WORDS + own_word_count, has_covariates(call)
    kept.times, kept.is_far_lead = Series(shared).times, reach > tuning.FAR_LEAD
    kept.season, kept.is_holiday, forecast = 1.0, on_holiday, call.forecast
    if on_holiday:
        correct_for_holiday(call, History(history), clock, moment)
        forecast += holiday_of(call).shift
    if has_history:
        kept.level_bin = level_bin(History(history), forecast)
        day, day_type, week, level = profiles(History(history), moment, kept.level_bin)
        kept.season += day_type.error
        note_earned(call, History(history), day, week, level)
    if prediction.kind == MODELLED:
        _regress(call, History(history), moment, forecast, unit)
    if on_holiday:
        widen_for_holiday(call, moment.hour)
    if call.kept:
        clock.sequence, clock.last_forecast_time = sequence, call.time
        if call.forecast < 0:
            note_negative(Series(shared), False)
        if exists(history):
            note_forecast(History(history), moment, forecast)


@inlined
def _regress(call: Call, history: History, moment: Moment, forecast: float, unit: float) -> None:
    prediction, clock, terms = Prediction(call.memo), clock_of(call), Terms(terms_of(call))
    group, lead, pair = Group(group_node(call)), lead_node(call), open_regressions(call)
    terms.hour, terms.week_part = moment.hour, 2 * (moment.hour * DAY_PARTS // HOURS) + moment.weekend
    terms.level_band = min(max((Note(note(call)).level_bin - 4) // 2, 0), LEVEL_BANDS - 1)
    if Note(note(call)).has_x:
        # In the model's own unit, a large effect would feed on the errors that it causes.
        terms.x_unit = min(max(group.raw_unit / unit, tuning.SIZE_FLOOR), tuning.MAX_FEATURE)
        covariate_features(call, call.shared, X_NAMES, singles(words(terms) + X_FEATURES))
        predict_from_x(regressions_at(call, X_REGRESSIONS), terms)
        # What `x` foretells has been earned by forecasts like this one.
        guard, growth = guard_of(call), math.exp(min(max(terms.x_log_scale, 0.0), tuning.MAX_LOG_SCALE))
        guard.bias += terms.x_shift * unit
        guard.size = guard.size * growth + abs(terms.x_shift) * unit

    features = scratch(LANES)
    location_features(history, clock, moment, forecast, unit, Lead(lead).bias, LocationFeatures(features))
    store(features, clipped(load(features), -tuning.MAX_FEATURE, tuning.MAX_FEATURE))
    store_halved(words(terms) + LOCATION_FEATURES, load(features))
    shift, leverage = predict_shift(pair, terms, features, group, lead + LEAD_OFFSETS)
    shift = clip(shift, tuning.MAX_SHIFT * max(group.raw_unit, history.residual_size) / unit)

    named = ScaleFeatures(features)
    scale_features(volatility_of(call), history, clock, moment, forecast, unit, shift, named)
    named.leverage = 0.5 + 0.5 * leverage
    named.lead_errors = tuning.ERROR_BASE + Lead(lead).recent
    named.lead_size = 1 + Lead(lead).excess
    store(features, rough_log(clipped(load(features), 1 / tuning.MAX_FEATURE, tuning.MAX_FEATURE)))
    store_packed(words(terms) + SCALE_FEATURES, load(features))
    terms.starting_log_scale = starting_log_scale(named)
    prediction.center, prediction.scale = (
        forecast + shift * unit,
        unit * predict_scale(pair, terms, group, lead + LEAD_SCALES),
    )


@inlined
def _begin_time(call: Call) -> None:
    """Count the forecasts that the last time had, and let the clock see the new one."""
    series, clock = Series(call.shared), clock_of(call)
    if series.times:
        series.extra_forecasts += max(tuning.SLOW_RATE, 1 / series.times) * (
            series.forecasts_now - 1 - series.extra_forecasts
        )
    series.times += 1
    series.forecasts_now = 0
    changed = tick(clock, call, MINUTE * Prediction(call.memo).utc_offset)
    if series.times < tuning.HISTORY_AFTER or clock.step == 0:
        return
    if not clock.dated:
        day_steps = follow_cycles(call.shared, CYCLES, call.actual, clock.day_steps)
        changed |= day_steps != clock.day_steps
        set_day(clock, day_steps)
    if changed or not exists(child(call.shared, HISTORY)):
        start_history(call.shared, HISTORY, clock, Group(group_node(call)).unit or abs(call.forecast) or 1.0)


@inlined
def _pass_holiday(call: Call, history: History, moment: Moment, is_new_time: bool) -> None:
    """Of the model, only the latest values and errors take in a holiday."""
    clock, kept, center = clock_of(call), Note(note(call)), Prediction(call.memo).center
    kept.is_set_aside, forecast = 1, call.forecast + holiday_of(call).shift
    take_for_sunday(moment, clock)
    learn_holiday(call, moment.hour, max(clock.day_steps, clock.day_slots))
    error = clip((call.actual - center) / kept.unit, tuning.WINSOR_LIMIT)
    note_error(
        volatility_of(call), profiles(history, moment, 0)[0], int(kept.gap), error, share_of_time(call)
    )
    if is_new_time:
        remember(history, moment, forecast, call.reading, kept.unit, center - forecast, 0)


@kernel
def update_model(call: Call) -> None:
    """Learn the outcome. A prediction that had no scale gets one, so that `standardised` works afterwards."""
    shared, prediction, kept = call.shared, Prediction(call.memo), Note(note(call))
    series, clock, masses = Series(shared), clock_of(call), point_masses_of(call)
    is_new_time = call.time != clock.last_time or series.times == 0
    if is_new_time:
        _begin_time(call)
    series.forecasts_now += 1
    history, moment = child(shared, HISTORY), _moment(call, kept.sequence, scratch(LANES))
    if is_new_time:
        forecast = (
            last_forecast(History(history), moment.index, call.forecast) if exists(history) else call.forecast
        )
        series.stuck = note_runs(masses, forecast, call.actual, clock.day_steps)
    if kept.was_exact:
        note_repeat(masses, call.actual != call.forecast)

    if kept.is_holiday:
        _pass_holiday(call, History(history), moment, is_new_time)
        return
    kept.is_set_aside = follow_excursion(call)
    group, lead = Group(group_node(call)), Lead(lead_node(call))
    shift = prediction.center - call.forecast if prediction.kind == MODELLED else 0.0
    error = winsorise(group, lead, clip(call.actual - call.forecast - shift, 1e300))
    is_wild = kept.is_set_aside or error != call.actual - call.forecast - shift
    note_support(call, is_new_time and is_new_value(masses), is_wild)
    if kept.is_set_aside:
        return
    if series.stuck and group.count == 1:
        # The only error so far was the first of this run, so it says nothing of the series at work.
        group.count, group.unit, lead.count = 0, 0.0, 0
    is_sure_hit = prediction.kind == EXACT and call.actual == prediction.center
    if not (series.stuck or is_sure_hit or prediction.kind >= OVERDUE):
        if prediction.kind == MODELLED and unit_of(group, lead) > 0:
            _fit(call, History(child(shared, HISTORY)), moment, shift / kept.unit, error / kept.unit)
        note_size(group, lead, error, shift, share_of_time(call))
        watch_size(call, error, shift)
        size = prediction.scale if prediction.kind == MODELLED else unit_of(group, lead)
        if size > 0:
            note_correlation(group, lead, error / size, series.times, share_of_time(call))
    unit, history = unit_of(group, lead), child(shared, HISTORY)  # A change may have replaced it.
    if is_new_time and exists(history) and not series.stuck and unit > 0:
        # Forecasts see first readings, so the regressions must learn what those are worth, not the finals.
        remember(History(history), moment, call.forecast, call.reading, unit, shift, clock.week_steps)
    if prediction.kind == COLD or prediction.scale == 0:
        prediction.scale = unit


@inlined
def _fit(call: Call, history: History, moment: Moment, shift: float, error: float) -> None:
    kept, terms, volatility = Note(note(call)), Terms(terms_of(call)), volatility_of(call)
    pair, group, share = child(call.shared, REGRESSIONS), Group(group_node(call)), share_of_time(call)
    error = clip(error, tuning.MAX_FEATURE)
    scale = Prediction(call.memo).scale / kept.unit
    floored, gap = max(scale, tuning.LEAST_WEIGHT_SCALE), 1 + volatility.gap
    if not is_outdated(call):
        learn_shift(pair, terms, lead_node(call) + LEAD_OFFSETS, shift + error, floored, share, gap)
        learn_scale(pair, terms, lead_node(call) + LEAD_SCALES, error, scale, share, gap)
        if kept.has_x:
            learn_from_x(child(call.shared, X_REGRESSIONS), terms, shift + error, error, floored, share)
        learn_shrinkage(terms, group, error, floored, share)
    # The averages will scale the unit as it is now, which may have moved since the forecast was issued.
    error = clip(error * kept.unit / unit_of(group, Lead(lead_node(call))), tuning.MAX_FEATURE)
    note_error(volatility, profiles(history, moment, 0)[0], int(kept.gap), error, share)
    note_season(history, moment, kept.level_bin, error, share)
