"""Where `auto` keeps things, and the code that makes room for them. No statistics are here.

    shared: `Series`, `Clock`, `PointMasses`, `Volatility`
      HISTORY                       `History`, the caps, a ring of `Step`s, `Profile`s
      REGRESSIONS, X_REGRESSIONS    one for the location, one for the scale, and the interactions
      X_NAMES, CYCLES, HOLIDAYS     see covariates.py, cycles.py and holidays.py
      GROUPS                        a `Group` for each group, which links to its windows and to each `Lead`
    a forecast: a `Prediction` in its memo and, until it is learned, a `Note`

A horizon that is not a number counts as a group. Leads are exact up to 63 steps, and pooled to within 3%
beyond. A method that builds on `auto` starts its own words and links after these.
"""

import math
from typing import Annotated

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, links, release, roomier, size
from streamcp.jit.pointers import Count, Float32, Int8, Int16, Int32, Pointer, Struct, Within, ints, words
from streamcp.jit.simd import HALVED_WORDS, LANE_WORDS, LANES, PACKED_WORDS
from streamcp.kernels.durations import DAY
from streamcp.kernels.regression import REGRESSION_WORDS, start_regression
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import CLOCK_WORDS, HOURS, Clock, Moment, Steps
from streamcp.methods.auto.tuning import MAX_WEEK_STEPS
from streamcp.methods.base.interface import Call, Context, note

HISTORY, REGRESSIONS, X_NAMES, X_REGRESSIONS, CYCLES, GROUPS, ENSEMBLE, HOLIDAYS, MODEL_LINKS = range(9)

COLD, SCALED, MODELLED, EXACT, OVERDUE, INTERIM = range(6)
"""How a prediction was made: with no scale yet, from the unit, by the regressions, as a point mass, from
the raw residuals alone because the series is stale, or from those of an excursion (see changes.py)."""

CELL_WORDS = 1
SCORES, EXACT_SCORES, RESIDUALS, OFFSETS, EXTENSION, FIRST_LEAD = range(6)
"""A group's links. `EXTENSION` is left to a method that builds on this one."""

_MAX_LEAD = 2.0**16
_DROPPED_BITS = 52 - 5


LEVEL_BINS = 16
DAY_PARTS = 4
LEVEL_BANDS = 4

SCALE_REGRESSION = REGRESSION_WORDS
_INTERACTIONS = 2 * REGRESSION_WORDS
FIRST_PART = HOURS
FIRST_BAND = FIRST_PART + 2 * DAY_PARTS
_SUBSETS = FIRST_BAND + LEVEL_BANDS
Hour = Annotated[Int8, Within(0, HOURS - 1)]


class Prediction(Struct):
    """The memo. The outcome is expected at `center`, give or take `scale`."""

    center: float
    scale: float
    utc_offset: Int16  # Minutes.
    lead_link: Annotated[Int16, Within(FIRST_LEAD, 2**15)]
    hour: Hour
    kind: Annotated[Int8, Within(COLD, INTERIM)]
    by_lead: Int8  # Whether the user asks for each lead to be calibrated apart.


class Note(Struct):
    """Followed by a `Guard`, `KNOTS`, `DISAGREEMENT`, the caller's own words and, if `MODELLED`, `Terms`."""

    unit: float
    sequence: int
    times: int  # That the series had learned.
    gap: Float32
    weight: Float32  # The model's, in the hedge.
    cap_weight: Float32
    cap: Float32  # That of level 90, as it was.
    season: Float32  # The usual size of errors at this time, in units.
    terms_at: Int16
    level_bin: Annotated[Int8, Within(0, LEVEL_BINS - 1)]
    was_exact: Int8
    has_x: Int8
    has_knots: Int8
    is_far_lead: Int8  # Far beyond every lead that has had an outcome.
    is_set_aside: Int8  # Its outcome, as part of an excursion or a holiday.
    is_holiday: Int8


class Guard(Struct):
    size: float  # The plain radius at level 90, or what forecasts like this one have earned if that is more.
    bias: float  # The residual that they have earned, on top of the group's.
    radius: Float32  # The plain one. This and the next three are in sizes.
    lower: Float32  # The model's bounds at that level, from the forecast.
    upper: Float32
    distance: Float32  # How far they both lie above or below the forecast and the bias.
    doubt: Float32
    former: Float32  # The share of the plain interval that is due to errors of a far larger, former size.
    reach: Float32  # The farthest that a bound at that level may lie from the forecast.
    is_strange: Int8  # Whether the forecast lies far from the usual level.
    is_on: Int8
    is_fallback: Int8


_GUARD = Note.WORDS
KNOTS = _GUARD + Guard.WORDS
"""The model's distribution, in scales from the center."""
DISAGREEMENT = KNOTS + LANE_WORDS
"""The model's knots less split conformal's, halved."""


class Series(Struct):
    """The head of the shared words."""

    negative_until: int  # The count of times until which bounds may be negative.
    extra_forecasts: float  # The usual number of forecasts for one time, less 1.
    forecasts_now: int
    times: int
    stuck: int
    whole: int  # Rises with each outcome that is a whole number, and falls with each that is not.
    zero_share: float  # Of the outcomes that were not point masses.
    least_positive: float  # Outcome, or 0 before the first.


class Terms(Struct):
    """What was predicted for one forecast, in units and before shrinking. Followed by the features."""

    shift: Float32
    interaction: Float32  # The part of the shift that the offsets add.
    x_shift: Float32
    log_scale: Float32
    starting_log_scale: Float32
    x_log_scale: Float32
    discount: Float32  # Near 0 for features unlike any that were seen.
    x_unit: Float32  # What the regression on `x` measures its shift in.
    hour: Hour
    week_part: Annotated[Int8, Within(0, 2 * DAY_PARTS - 1)]
    level_band: Annotated[Int8, Within(0, LEVEL_BANDS - 1)]


LOCATION_FEATURES = Terms.WORDS  # Halved.
SCALE_FEATURES = LOCATION_FEATURES + HALVED_WORDS  # Packed.
X_FEATURES = SCALE_FEATURES + PACKED_WORDS


class Holiday(Struct):
    """Ends the note of a `MODELLED` forecast for a holiday. Followed by its features, halved."""

    unit: float
    shift: float  # Of the forecast, before the model sees it.
    spread: float  # The factor on its scale.


HOLIDAY_FEATURES = Holiday.WORDS
HOLIDAY_WORDS = HOLIDAY_FEATURES + HALVED_WORDS


class Group(Struct):
    """Followed by its `Calibration`. It links to its windows, and then its leads."""

    key: float
    count: int
    unit: float
    raw_unit: float  # The residual's own mean size, which no fault of the model can inflate.
    pace: float  # 1/√(the scores' autocorrelation time). It slows what correlated errors would carry away.
    lag_cross: float  # Sums for the correlation of one time's error with the next one's.
    lag_square: float
    last_score: float
    recent: float  # The last few errors' size, relative to the unit.
    bias: float  # Its mean, over as long.
    is_fitted: int  # Whether the regressions have learned from any of its outcomes.
    new_size: float  # Of the raw residuals, over the last few days...
    usual_size: float  # ...and weeks.
    new_error: float  # Of the model's errors, over the last few days.
    new_level: float  # The forecasts' size, over the last day or so.
    watched: int
    changed_at: int  # The series' count of times when those two last parted.
    direction: int  # Of the run of errors that may be an excursion: 1 if wild, -1 if tiny, and 0 for none.
    run: int
    run_mean: float
    run_size: float
    run_peak: float  # Of its forecasts' sizes.
    run_limit: float  # The size past which errors were wild when it began.
    ordinary_run: int
    wild_at: int  # The series' count of times when an outcome was last set aside as wild.
    bursts: int  # Wild excursions in a row that each began while the last was still in the plain window.
    shift_cross: float  # Sums that give the slope of what happened on each term that was predicted.
    shift_square: float
    interaction_cross: float
    interaction_square: float
    scale_cross: float
    scale_square: float


class Calibration(Struct):
    """Followed by four vectors: ACI's change to each probability, and the quantiles of the three windows."""

    outcomes: Count  # Those that thinning did not pass over.
    offered: int
    residuals: Count  # Pushes to `RESIDUALS`.
    former_until: int  # That count when the last one from before a change will have left it.
    wild: Count  # How many of an excursion's wild residuals it was given...
    wild_until: int  # ...and the count when the last will have left it.
    unread: int  # Pushes since the windows' quantiles were read; below 0 if they must be read before use.
    was_wild: int  # Whether the last score was.
    reference: float  # What `RESIDUAL_KNOTS` are measured against.
    wait: float  # The usual number of times that are learned between a forecast and its outcome.
    blocks: float  # Outcomes so far, with those that say the same counted as one.
    hedge: float  # The model's weight against split conformal, less its starting value.
    hedge_square: float  # The sum of its squared gradients.
    own_loss: float  # The latest interval scores of the model and of the plain interval.
    plain_loss: float
    held_above: float  # How far from the forecast intervals have held, in `FAR`s, less 1.
    held_below: float


CALIBRATION = Group.WORDS
DRIFTS, SCORE_KNOTS, RESIDUAL_KNOTS, EXACT_KNOTS, GROUP_WORDS = (
    CALIBRATION + Calibration.WORDS + place * LANE_WORDS for place in range(5)
)


class Lead(Struct):
    """Followed by its offsets to the coefficients of the location and of the scale."""

    count: int
    excess: float  # Its errors' size relative to the group's unit, less 1.
    raw_excess: float  # The same for its raw residuals.
    bias: float
    recent: float  # Its last few errors' size in its own unit, less 1.
    last_score: Float32
    last_time: Int32


LEAD_OFFSETS = Lead.WORDS
LEAD_SCALES = LEAD_OFFSETS + LANE_WORDS
LEAD_WORDS = LEAD_SCALES + LANE_WORDS
SLOPES = HOURS * LANE_WORDS
"""`OFFSETS` holds the knots' offsets for each hour, then their slopes on each scale feature."""
OFFSET_WORDS = SLOPES + LANES * LANE_WORDS


class History(Struct):
    """Followed by `CAPS`, a ring of `Step`s and `Profile`s. An anomaly is an actual less its profile."""

    scale: float  # What those three are measured in, so that single precision holds values of any size.
    cap_gain: float  # What capping has saved in pinball loss, and the sum of the sizes of those savings.
    cap_stake: float
    cap_count: float  # The outcomes that have moved the caps.
    ring_mask: Steps
    day_slots: int
    visits_per_day: float  # To one slot, when steps are finer than slots.
    count: int
    out_of_order: int
    outliers: int
    level: float
    level_spread: float
    bias: float  # The mean residual, over as long as the weekly profile's.
    residual_mean: float
    residual_size: float
    residual_change: float
    anomaly_mean: float
    anomaly_size: float
    expected_size: float
    timing_cross: float  # Sums for the slope of the residual on the forecast's change.
    timing_square: float

    # The latest outcome. A share is relative to the size of what it was measured from.
    index: int
    actual: float
    residual: float
    rise: float
    residual_share: float
    seasonal_residual: float
    day_share: float
    day_type_share: float
    week_share: float
    earlier_anomaly: float


class Step(Struct):
    index: Int32  # Its lowest bits.
    forecast: Float32
    residual: Float32  # NaN until the outcome is learned.
    expected: Float32  # The weekly profile, before this outcome.


class Profile(Struct):
    """Averages over one slot of a cycle, or one bin of the forecast's level."""

    actual: Float32
    residual: Float32
    error: Float32  # The size of the model's errors, relative to the unit, less 1.
    visits: Int16
    errors_seen: Int16


CAPS = History.WORDS
_RING = CAPS + LANE_WORDS
_STEP_WORDS = Step.WORDS
_PROFILE_WORDS = Profile.WORDS
INDEX_MASK = 2**31 - 1


class Volatility(Struct):
    """Averages of error sizes less 1, so that zeroed memory means "as usual"."""

    fast: float  # These three are relative to the time of day's usual error...
    medium: float
    slow: float
    plain_fast: float  # ...and these to the unit.
    plain_slow: float
    last: float
    signed: float
    gap: float
    count: int


class Run(Struct):
    """A value that repeats."""

    value: float
    length: int
    usual_length: float  # The longest of the recent runs that ended, such as nights.


class PointMasses(Struct):
    """Followed by the `Run`s of the actual and of the residual."""

    run_forecast: float  # That of the latest outcome.
    repeat_failures: float  # How often a time that was forecast exactly a day ago was not today.


ACTUAL_RUN = PointMasses.WORDS
RESIDUAL_RUN = ACTUAL_RUN + Run.WORDS
_POINT_MASS_WORDS = RESIDUAL_RUN + Run.WORDS


MEMO_WORDS = Prediction.WORDS
NOTE_WORDS = DISAGREEMENT + HALVED_WORDS
_CLOCK = Series.WORDS
_POINT_MASSES = _CLOCK + CLOCK_WORDS
_VOLATILITY = _POINT_MASSES + _POINT_MASS_WORDS
MODEL_WORDS = _VOLATILITY + Volatility.WORDS


@inlined
def group_node(call: Call) -> Pointer:
    return child(child(call.shared, GROUPS), ints(call.cell)[0] - 1)


@inlined
def lead_node(call: Call) -> Pointer:
    return child(group_node(call), Prediction(call.memo).lead_link)


@inlined
def calibration_of(call: Call) -> Calibration:
    return Calibration(group_node(call) + CALIBRATION)


@inlined
def guard_of(call: Call) -> Guard:
    return Guard(note(call) + _GUARD)


@inlined
def holiday_of(call: Call) -> Holiday:
    return Holiday(note(call) + (size(note(call)) - HOLIDAY_WORDS))


@inlined
def own_words(call: Call) -> Pointer:
    """The part of the note that `predict` was asked to set aside."""
    return note(call) + NOTE_WORDS


@inlined
def terms_of(call: Call) -> Pointer:
    """For a `MODELLED` prediction that has not been learned: its `Terms`."""
    return note(call) + Note(note(call)).terms_at


@inlined
def scale_regression(call: Call) -> Pointer:
    return child(call.shared, REGRESSIONS) + SCALE_REGRESSION


@kernel
def _enrol(call: Call) -> None:
    context = Context(call.context)
    key = context.labels if math.isnan(context.horizon) and context.lead == -math.inf else context.group
    groups = ensure(call.shared, GROUPS, 1, 1)
    place, count = 0, ints(groups)[0]
    while place < count and Group(child(groups, place)).key != key:
        place += 1
    if place == count:
        groups = ensure(call.shared, GROUPS, 1, roomier(count) if count == links(groups) else 0)
        ints(groups)[0] += 1
        Group(ensure(groups, place, GROUP_WORDS, FIRST_LEAD)).key = key
    ints(call.cell)[0] = place + 1


@inlined
def open_stratum(call: Call, lead: float) -> int:
    """In `issue`: make the forecast's group and lead if they are new. Returns the lead's link."""
    if ints(call.cell)[0] == 0:
        _enrol(call)
    steps = min(max(lead, 0.0), _MAX_LEAD)
    bucket = int(4 * steps + 0.5) if steps < 8 else _bucket_of_whole(math.floor(steps + 0.5))
    group = group_node(call)
    if FIRST_LEAD + bucket >= links(group) or not exists(child(group, FIRST_LEAD + bucket)):
        group = ensure(child(call.shared, GROUPS), ints(call.cell)[0] - 1, 0, FIRST_LEAD + bucket + 1)
        ensure(group, FIRST_LEAD + bucket, LEAD_WORDS, 0)
    return FIRST_LEAD + bucket


@inlined
def _bucket_of_whole(steps: int) -> int:
    if steps < 32:
        return steps + 24
    return int(np.float64(steps).view(np.int64) >> _DROPPED_BITS) - (1023 + 5) * 32 + 56


@kernel
def start_history(parent: Pointer, link: int, clock: Clock, scale: float) -> None:
    week = clock.week_steps if clock.week_steps <= MAX_WEEK_STEPS else 0
    ring = 64
    while ring < week + 2 * clock.day_steps + clock.day_steps // 2:
        ring *= 2
    profiles = LEVEL_BINS + 3 * clock.day_slots + clock.week_slots
    release(parent, link)
    node = ensure(parent, link, _RING + ring * _STEP_WORDS + profiles * _PROFILE_WORDS, 0)
    history = History(node)
    history.scale, history.ring_mask, history.day_slots = scale, ring - 1, clock.day_slots
    history.visits_per_day = max(1.0, DAY / (clock.step * clock.day_slots)) if clock.dated else 1.0
    for place in range(ring):
        step_at(history, place).index = -1


@inlined
def step_at(history: History, index: int) -> Step:
    """The ring's place for this index. It may hold another."""
    return Step(words(history) + (_RING + (index & history.ring_mask) * _STEP_WORDS))


@kernel
def forget_residuals(history: History) -> None:
    for start in range(_RING + (history.ring_mask + 1) * _STEP_WORDS, size(words(history)), _PROFILE_WORDS):
        profile = Profile(words(history) + start)
        profile.residual, profile.errors_seen = 0.0, min(profile.errors_seen, 1)


@inlined
def profiles(history: History, moment: Moment, bin_index: int) -> tuple[Profile, Profile, Profile, Profile]:
    """Those of the time of day, the same on workdays or weekends, the time of week, and the level's bin."""
    bins = words(history) + (_RING + (history.ring_mask + 1) * _STEP_WORDS)
    days = bins + LEVEL_BINS * _PROFILE_WORDS
    return (
        Profile(days + moment.day_slot * _PROFILE_WORDS),
        Profile(days + ((1 + moment.weekend) * history.day_slots + moment.day_slot) * _PROFILE_WORDS),
        Profile(days + (3 * history.day_slots + moment.week_slot) * _PROFILE_WORDS),
        Profile(bins + bin_index * _PROFILE_WORDS),
    )


@kernel
def start_regressions(parent: Pointer, link: int, for_x: bool) -> Pointer:
    pair = ensure(parent, link, _INTERACTIONS + (HOURS if for_x else _SUBSETS) * LANE_WORDS, 0)
    start_regression(pair, tuning.LOCATION_PRIOR)
    start_regression(pair + SCALE_REGRESSION, tuning.SCALE_PRIOR)
    return pair


@inlined
def subset_offsets(pair: Pointer, subset: int) -> Pointer:
    return pair + (_INTERACTIONS + subset * LANE_WORDS)


@inlined
def regressions_at(call: Call, link: int) -> Pointer:
    pair = child(call.shared, link)
    return pair if exists(pair) else start_regressions(call.shared, link, link == X_REGRESSIONS)


@inlined
def clock_of(call: Call) -> Clock:
    return Clock(call.shared + _CLOCK)


@inlined
def volatility_of(call: Call) -> Volatility:
    return Volatility(call.shared + _VOLATILITY)


@inlined
def point_masses_of(call: Call) -> PointMasses:
    return PointMasses(call.shared + _POINT_MASSES)


@inlined
def pooled_lead(link: int) -> float:
    """The lead in steps that a lead's link stands for."""
    bucket = link - FIRST_LEAD
    if bucket < 32:
        return bucket / 4
    return float(bucket - 24 if bucket < 56 else (32 + (bucket - 56) % 32) << (bucket - 56) // 32)
