"""The location-and-scale model: where the outcome will fall, and how far off that will be.

A method that builds on it starts its shared words, links, cell and memo with the model's, and calls
`foresee` in `issue`, `absorb` in `learn` and `amend` in `revise`.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Float32, Int8, Int16, Pointer, Struct, singles, words
from streamcp.jit.simd import LANE_WORDS, clipped, load, rough_log, scratch, store, store_packed
from streamcp.methods.auto.clock import CLOCK_WORDS, HOURS, Clock, Moment, locate, set_day, tick
from streamcp.methods.auto.covariates import covariate_features
from streamcp.methods.auto.cycles import follow_cycles
from streamcp.methods.auto.history import (
    History,
    correct,
    gap_to,
    level_bin,
    location_features,
    note_forecast,
    remember,
    start_history,
    step_at,
)
from streamcp.methods.auto.regressions import (
    DAY_PARTS,
    LEVEL_BANDS,
    LOCATION_FEATURES,
    SCALE_FEATURES,
    SCALE_REGRESSION,
    X_FEATURES,
    Guess,
    guess_from_x,
    guess_scale,
    guess_shift,
    learn_from_x,
    learn_scale,
    learn_shift,
    learn_trust,
    start_regressions,
)
from streamcp.methods.auto.stillness import (
    STILLNESS_WORDS,
    Stillness,
    note_rest,
    note_runs,
    rest_is_reliable,
    rested_yesterday,
    stuck_value,
)
from streamcp.methods.auto.strata import (
    LEAD_OFFSETS,
    Group,
    Lead,
    group_of,
    note_overlap,
    note_size,
    open_stratum,
    tame,
    unit_of,
)
from streamcp.methods.auto.volatility import (
    NOVELTY,
    Volatility,
    note_error,
    scale_features,
    starting_log_scale,
)
from streamcp.methods.base.interface import Call, Context, item_count, new_note, note

READS = ("x", "utc_offset")
_HISTORY, _REGRESSIONS, _X_NAMES, _X_REGRESSIONS, _CYCLES, _GROUPS, MODEL_LINKS = range(7)

COLD, SCALED, MODELLED, STILL = range(4)
"""How an outlook was made: with no scale yet, from the unit alone, by the regressions, or exactly."""

_SCALED_AFTER = 8
_HISTORY_AFTER = 32  # Times. Until then a series is small, and has too few to learn much from.
_MODELLED_AFTER = 16
_GAPS_TO_MATURE = 6.0
_UNKNOWN_LEAD = 0.25  # Before the step is known. No whole lead shares its stratum.
_MAX_SHIFT = 100.0
_CROWD_RATE = 0.05
_MAX_FEATURE = 1000.0
_LEAST_WEIGHT_SCALE = 0.1


class Outlook(Struct):
    """The memo. The outcome is expected at `center`, give or take `scale`."""

    center: float
    scale: float
    utc_offset: Float32  # Seconds.
    lead_link: Int16
    hour: Int8
    kind: Int8


class _Note(Struct):
    """Followed by the caller's own words and, if the outlook is `MODELLED`, a `Guess` with its features."""

    unit: float
    sequence: int
    gap: Float32
    guess_at: Int16
    level_bin: Int8
    rested: Int8
    has_x: Int8


class _Series(Struct):
    """The head of the shared words."""

    negative: int  # Whether any forecast or outcome has been.
    crowd: float  # The usual number of forecasts for one time, less 1.
    crowd_now: int
    times: int
    stuck: int


MEMO_WORDS = Outlook.WORDS
_NOTE_WORDS = _Note.WORDS
_CLOCK = _Series.WORDS
_MOMENT = _CLOCK + CLOCK_WORDS
_STILLNESS = _MOMENT + Moment.WORDS
_VOLATILITY = _STILLNESS + STILLNESS_WORDS
MODEL_WORDS = _VOLATILITY + Volatility.WORDS


@inlined
def group_node(call: Call) -> Pointer:
    return group_of(call, _GROUPS)


@inlined
def lead_node(call: Call) -> Pointer:
    return child(group_node(call), Outlook(call.memo).lead_link)


@inlined
def own_words(call: Call) -> Pointer:
    """The part of the note that `foresee` was asked to set aside."""
    return note(call) + _NOTE_WORDS


@inlined
def guess_of(call: Call) -> Pointer:
    """For a `MODELLED` outlook that has not been learned: its `Guess`."""
    return note(call) + _Note(note(call)).guess_at


@inlined
def was_fitted(call: Call) -> bool:
    """After `absorb`: whether the regressions learned from this outcome."""
    return Outlook(call.memo).kind == MODELLED and not _Series(call.shared).stuck


@inlined
def scale_regression(call: Call) -> Pointer:
    return child(call.shared, _REGRESSIONS) + SCALE_REGRESSION


@inlined
def share_of_time(call: Call) -> float:
    """What one forecast counts for, when each time has several."""
    return 1 / (1 + _Series(call.shared).crowd)


@inlined
def floor_of(call: Call) -> float:
    """The lowest bound worth sending: 0 while no forecast or outcome of the series has been negative."""
    return -math.inf if _Series(call.shared).negative or call.forecast < 0 else 0.0


@inlined
def standardised(call: Call) -> float:
    """The outcome's signed distance from the center, in scales."""
    outlook = Outlook(call.memo)
    error = call.actual - outlook.center
    return min(max(error / outlook.scale, -1e30), 1e30) if error != 0 else 0.0


@inlined
def _moment(call: Call, sequence: int) -> Moment:
    moment = Moment(call.shared + _MOMENT)
    locate(Clock(call.shared + _CLOCK), call.time + 1e6 * Outlook(call.memo).utc_offset, sequence, moment)
    return moment


@inlined
def _lead(call: Call, gap: int) -> float:
    """The horizon, or the steps since `issued`, or failing both the steps since the latest outcome."""
    horizon, step = Context(call.context).horizon, Clock(call.shared + _CLOCK).step
    if not math.isnan(horizon):
        return horizon
    lead = (call.time - call.issued) / step
    if step == 0 and not math.isnan(call.issued):
        return _UNKNOWN_LEAD
    # After an outage the gap is long but the forecast is no different, and each lead costs memory.
    return math.floor(lead + 0.5) if abs(lead) < 1e9 else min(gap, int(4 * max(call.backlog, 1.0)))


@kernel
def foresee(call: Call, own_word_count: int) -> None:
    """Fill in the memo's `Outlook`, and make the note."""
    shared, outlook = call.shared, Outlook(call.memo)
    clock, stillness, history = (
        Clock(shared + _CLOCK),
        Stillness(shared + _STILLNESS),
        child(shared, _HISTORY),
    )
    sequence = clock.sequence + (call.time != clock.last_forecast_time)
    offset = Context(call.context).utc_offset
    outlook.utc_offset = 0.0 if math.isnan(offset) else offset / 1e6
    moment = _moment(call, sequence)
    has_history = exists(history) and History(history).count > 0
    gap = gap_to(History(history), moment.index) if has_history else 1
    center = stuck_value(stillness, call.forecast, 1)
    if not math.isnan(center):
        gap = 1  # The history stands still with the series, so its gap says nothing of the lead.
        center = stuck_value(stillness, call.forecast, int(call.backlog * share_of_time(call)))
    outlook.lead_link, outlook.hour = open_stratum(call, _GROUPS, _lead(call, gap)), moment.hour
    group = Group(group_node(call))
    unit = unit_of(group, Lead(lead_node(call)))
    rested = has_history and rested_yesterday(History(history), clock.day_steps, moment.index, call.forecast)
    if rested and math.isnan(center) and rest_is_reliable(stillness):
        center = call.forecast

    outlook.center, outlook.scale = call.forecast, unit
    note_words = _NOTE_WORDS + own_word_count
    if not math.isnan(center):
        outlook.center, outlook.kind = center, STILL
    elif has_history and min(group.count, History(history).count) >= _MODELLED_AFTER and unit > 0:
        outlook.kind = MODELLED
        note_words += X_FEATURES + (LANE_WORDS if item_count(call) else 0)
    else:
        outlook.kind = SCALED if group.count >= _SCALED_AFTER and unit > 0 else COLD
    kept = _Note(new_note(call, note_words))
    kept.unit, kept.sequence, kept.gap, kept.rested = unit, sequence, gap, rested
    kept.guess_at, kept.has_x = _NOTE_WORDS + own_word_count, item_count(call) > 0
    if outlook.kind == MODELLED:
        kept.level_bin = level_bin(History(history), call.forecast)
        _predict(call, History(history), moment, unit)
    if call.kept:
        clock.sequence, clock.last_forecast_time = sequence, call.time
        _Series(shared).negative |= call.forecast < 0
        if exists(history):
            note_forecast(History(history), moment, call.forecast)


@inlined
def _regressions(call: Call, link: int) -> Pointer:
    pair = child(call.shared, link)
    return pair if exists(pair) else start_regressions(call.shared, link, link == _X_REGRESSIONS)


@inlined
def _predict(call: Call, history: History, moment: Moment, unit: float) -> None:
    outlook, clock, guess = Outlook(call.memo), Clock(call.shared + _CLOCK), Guess(guess_of(call))
    group, lead, pair = Group(group_node(call)), lead_node(call), _regressions(call, _REGRESSIONS)
    guess.hour, guess.week_part = moment.hour, 2 * (moment.hour * DAY_PARTS // HOURS) + moment.weekend
    guess.level_band = min(max((_Note(note(call)).level_bin - 4) // 2, 0), LEVEL_BANDS - 1)
    if item_count(call):
        # In the model's own unit, a large effect would feed on the errors that it causes.
        guess.x_unit = min(max(group.raw_unit / unit, 0.1), _MAX_FEATURE)
        covariate_features(call, call.shared, _X_NAMES, singles(words(guess) + X_FEATURES))
        guess_from_x(_regressions(call, _X_REGRESSIONS), guess)

    features = singles(words(guess) + LOCATION_FEATURES)
    location_features(history, clock, moment, call.forecast, unit, Lead(lead).bias, features)
    store(features, clipped(load(features), -_MAX_FEATURE, _MAX_FEATURE))
    shift, novelty = guess_shift(pair, guess, group, lead + LEAD_OFFSETS)
    limit = _MAX_SHIFT * max(group.raw_unit, history.residual_size) / unit
    shift = min(max(shift, -limit), limit)

    features = scratch()
    scale_features(
        Volatility(call.shared + _VOLATILITY), history, clock, moment, call.forecast, unit, shift, features
    )
    features[NOVELTY] = 0.5 + 0.5 * novelty
    features[30] = group.slow_unit / group.unit
    features[31] = 1 + Lead(lead).excess
    store(features, rough_log(clipped(load(features), 1 / _MAX_FEATURE, _MAX_FEATURE)))
    store_packed(words(guess) + SCALE_FEATURES, load(features))
    guess.starting_log_scale = starting_log_scale(features)
    outlook.center, outlook.scale = call.forecast + shift * unit, unit * guess_scale(pair, guess, group)


@inlined
def _begin_time(call: Call) -> None:
    """Count the forecasts that the last time had, and let the clock see the new one."""
    series, clock = _Series(call.shared), Clock(call.shared + _CLOCK)
    if series.times:
        series.crowd += max(_CROWD_RATE, 1 / series.times) * (series.crowd_now - 1 - series.crowd)
    series.times += 1
    series.crowd_now = 0
    changed = tick(clock, call.time, 1e6 * Outlook(call.memo).utc_offset, call.dated)
    if series.times < _HISTORY_AFTER or clock.step == 0:
        return
    if not clock.dated:
        day_steps = follow_cycles(call.shared, _CYCLES, call.actual, clock.day_steps)
        changed |= day_steps != clock.day_steps
        set_day(clock, day_steps)
    if changed or not exists(child(call.shared, _HISTORY)):
        start_history(call.shared, _HISTORY, clock)


@kernel
def absorb(call: Call) -> None:
    """Learn the outcome. An outlook that had no scale gets one, so that `standardised` works afterwards."""
    shared, outlook, kept = call.shared, Outlook(call.memo), _Note(note(call))
    series, clock, stillness = _Series(shared), Clock(shared + _CLOCK), Stillness(shared + _STILLNESS)
    series.negative |= call.actual < 0
    is_new_time = call.time != clock.last_time or series.times == 0
    if is_new_time:
        _begin_time(call)
    series.crowd_now += 1
    history, moment = child(shared, _HISTORY), _moment(call, kept.sequence)
    if is_new_time:
        forecast = call.forecast
        if exists(history) and step_at(History(history), moment.index).index == moment.index:
            forecast = step_at(History(history), moment.index).forecast
        series.stuck = note_runs(stillness, forecast, call.actual, clock.day_steps)
    if kept.rested:
        note_rest(stillness, call.actual != call.forecast)

    group, lead = Group(group_node(call)), Lead(lead_node(call))
    shift = outlook.center - call.forecast if outlook.kind == MODELLED else 0.0
    error = tame(group, lead, min(max(call.actual - call.forecast - shift, -1e300), 1e300))
    if series.stuck and group.count == 1:
        # The only error so far was the first of this run, so it says nothing of the series at work.
        group.count, group.unit, lead.count = 0, 0.0, 0
    if not (series.stuck or (outlook.kind == STILL and call.actual == outlook.center)):
        if outlook.kind == MODELLED:
            _fit(call, History(history), moment, shift / kept.unit, error / kept.unit)
        note_size(group, lead, error, shift, share_of_time(call), clock.day_steps)
        size = outlook.scale if outlook.kind == MODELLED else unit_of(group, lead)
        if size > 0:
            note_overlap(group, lead, error / size, series.times, share_of_time(call))
    unit = unit_of(group, lead)
    if is_new_time and exists(history) and not series.stuck and unit > 0:
        remember(History(history), moment, call.forecast, call.actual, unit, shift)
    if outlook.kind == COLD or outlook.scale == 0:
        outlook.scale = unit


@inlined
def _fit(call: Call, history: History, moment: Moment, shift: float, error: float) -> None:
    kept, guess, volatility = _Note(note(call)), Guess(guess_of(call)), Volatility(call.shared + _VOLATILITY)
    pair, group, share = child(call.shared, _REGRESSIONS), Group(group_node(call)), share_of_time(call)
    error = min(max(error, -_MAX_FEATURE), _MAX_FEATURE)
    scale = Outlook(call.memo).scale / kept.unit
    floored, gap = max(scale, _LEAST_WEIGHT_SCALE), 1 + volatility.gap
    learn_shift(pair, guess, lead_node(call) + LEAD_OFFSETS, shift + error, floored, share, gap)
    learn_scale(pair, guess, error, scale, share, gap)
    if kept.has_x:
        learn_from_x(child(call.shared, _X_REGRESSIONS), guess, shift + error, error, floored, share)
    learn_trust(guess, group, error, floored, share)
    note_error(volatility, history, moment, kept.level_bin, int(kept.gap), error, share)
    seen = volatility.count * share
    group.maturity = seen / (seen + _GAPS_TO_MATURE * (1 + volatility.gap))


@inlined
def amend(call: Call) -> None:
    """Take in a revised outcome as far as possible: the regressions and averages keep the old one."""
    _Series(call.shared).negative |= call.actual < 0
    history, unit = child(call.shared, _HISTORY), unit_of(Group(group_node(call)), Lead(lead_node(call)))
    if exists(history) and Clock(call.shared + _CLOCK).regular and not math.isnan(call.time):
        correct(History(history), _moment(call, 0).index, call.actual, unit)
