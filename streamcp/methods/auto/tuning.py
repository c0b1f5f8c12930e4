"""Every number that shapes `auto`'s intervals, and what it is for.

A rate is the weight of the newest value in an exponential average. The unit is the slow mean absolute error
of a forecast's group and lead. A gap is the steps from the latest learned outcome to a forecast's time.
To try another value without compiling, change it here and run `tests/methods/auto/twin.py`.
"""

# The clock: finding the step between times
FIRST_VOTES = 8  # Gaps before the first estimate of the step.
STEP_TOLERANCE = 0.12  # How far a gap may be from a whole number of steps, in steps.
MAX_DAY_SLOTS = 96  # The finest division of a day in the profiles.
MAX_DAY_STEPS = 1440  # With more steps in a day, single values are not kept that far back.
MAX_WEEK_STEPS = 700  # The same for a week. Its profile is kept all the same.
CYCLE_RATE = 0.002  # Without dates: the average of each candidate day's support.
CYCLE_PRIOR = 30  # Steps of no support that a candidate starts with.
CYCLE_SUPPORT = 0.3  # The support, of at most 1, that makes a candidate the day.
CYCLE_MARGIN = 0.1  # By how much a longer candidate must win.

# Growing up
SCALED_AFTER = 8  # Outcomes before the unit serves as a scale.
HISTORY_AFTER = 32  # Times before a history is kept. Until then a series is small.
MODELLED_AFTER = 16  # Times in the history before the regressions are used.
GAPS_TO_MATURE = 6.0  # Gaps' worth of outcomes at which the regressions count half.
FORECASTS_PER_TIME_RATE = 0.05  # The average number of forecasts for one time.
UNKNOWN_LEAD = 0.25  # The lead until the step is known. No whole lead shares its stratum.
LEAD_PER_BACKLOG = 4  # A lead that is taken from the gap is at most this many backlogs.

# Units: the size of errors in each group and at each lead
UNIT_RATE = 0.005  # The group's mean absolute error.
SLOW_UNIT_RATE = 0.001  # The same over a longer time, and that of the raw residuals.
SLOW_UNIT_RANGE = 4  # The slow unit stays within this factor of the unit.
RECENT_SIZE_RATE = 0.1  # The last few errors' size, which lifts the winsorising limit.
LEAD_SIZE_RATE = 0.003  # A lead's error size over its group's.
LEAD_BIAS_RATE = 0.02  # A lead's mean residual.
LEAD_PRIOR = 3  # Outcomes like its group's that a lead starts with.
CORRELATION_RATE = 0.002  # The autocorrelation of the scores.
CORRELATION_CLIP = 3.0  # The largest score that enters it.
MAX_CORRELATION = 0.98  # Its upper limit.
COLLAPSE_SIZE = 0.01  # Errors below this many units...
COLLAPSE_TIMES = 24  # ...for this many times, and at least a day, reset the unit.

# Outliers
WINSOR_LIMIT = 12.0  # The largest error that the model sees, in units.
OUTLYING_LEVEL = 50.0  # A forecast this many deviations from the usual is left out of the history...
CONFIRMING_RUN = 3  # ...until this many come in a row. The same goes for outcomes out of order.
MAX_FEATURE = 1000.0  # The largest feature or error in a regression, in units.
MAX_SHIFT = 100.0  # The largest correction of a forecast, in mean residuals.
MAX_LOG_SCALE = 8.0  # The limit of log(σ / unit), either way.

# History: averages of forecasts, actuals and residuals
RECENT_RATE = 0.25  # The last few residuals and anomalies.
FADE_STEPS = 12.0  # The gap over which the latest outcome loses 63% of its say.
TIMING_RATE = 0.05  # The slope of the residual on the forecast's change...
TIMING_RIDGE = 0.1  # ...and its ridge penalty.
LEVEL_RATE = 0.002  # The forecast's usual level and mean deviation.
MAX_HEIGHT = 4.0  # The farthest that a forecast counts from that level, in deviations.
BINS_PER_DEVIATION = 2.5  # How finely levels are binned.
DAY_ACTUAL_RATE = 0.1  # The actual at a time of day; a rate per visit, like the next six.
DAY_RESIDUAL_RATE = 0.2  # The residual at a time of day.
DAY_TYPE_ACTUAL_RATE = 0.3  # The actual at a time of a workday, or of a weekend day.
DAY_TYPE_RESIDUAL_RATE = 0.1  # The residual there.
WEEK_ACTUAL_RATE = 0.15  # The actual at a time of week.
WEEK_RESIDUAL_RATE = 0.15  # The residual there.
BIN_RESIDUAL_RATE = 0.03  # The residual at a level of the forecast.

# Volatility: averages of the model's absolute errors
FAST_RATE = 0.5  # The last two.
MEDIUM_RATE = 0.15  # The last seven.
SLOW_RATE = 0.03  # The last thirty.
SIGNED_RATE = 0.3  # The last three, with their signs.
GAP_RATE = 0.01  # The usual steps between the latest outcome and a forecast's time.
MAX_GAP_RATIO = 16  # A gap counts as at most this many usual ones...
MAX_FIRST_GAP = 1000  # ...and the first as at most this many steps.
DAY_ERROR_RATE = 0.04  # At a time of day; a rate per visit, like the next four.
FRESH_ERROR_RATE = 0.25  # The same over the last few days.
DAY_TYPE_ERROR_RATE = 0.06  # At a time of a workday, or of a weekend day.
WEEK_ERROR_RATE = 0.1  # At a time of week, over that of its time of day.
BIN_ERROR_RATE = 0.02  # At a level of the forecast.
PROFILE_PRIOR = 1.0  # Visits of usual size that each of these starts with.
MAX_PROFILE_ERROR = 12.0  # The largest error that enters them, in units.

# Scale features: what keeps their logarithms off minus infinity
AVERAGE_BASE = 1.02  # 1 plus the floor of a long average of errors.
PROFILE_BASE = 1.05  # 1 plus the floor of a profile's, which has fewer visits.
ERROR_FLOOR = 0.05  # The same floor, for an error that is divided by a profile's.
WEEK_DAMPING = 1.5  # Divides the weekly profile's departure from 1.
LAST_DAMPING = 1.3  # Divides the last error's.
CHANGE_FLOOR = 0.02  # In units: of the residuals' mean change.
SIZE_FLOOR = 0.1  # Of their mean size, the anomalies' and the forecast's.
MOVE_FLOOR = 0.3  # Of the forecast's last change, and of its correction.
DISTANCE_FLOOR = 0.5  # Of its distance from a seasonal forecast.

# The log scale before any learning: its coefficient on...
START_DAY = 0.3  # The time of day's errors.
START_BIN = 0.1  # The level's.
START_FAST = 0.1  # The last two.
START_MEDIUM = 0.2  # The last seven.
START_SLOW = 0.1  # The last thirty.

# Regressions
LOCATION_PRIOR = 0.005  # The prior variance of a location coefficient.
SCALE_PRIOR = 0.01  # Of a scale coefficient.
X_PRIOR = 0.01  # Of a location coefficient on `x`.
LOCATION_FORGETTING = 0.0004  # The weight that old rows lose with each new one.
SCALE_FORGETTING = 0.00015  # The same for the scale.
HUBER = 2.5  # The error, in scales, past which a row's weight falls.
LEAST_WEIGHT_SCALE = 0.1  # A row's weight is 1 over its scale, or over this if that is less.
MOST_WEIGHT_SCALE = 4.0  # For the scale it is the root of its scale, or of this if that is more.
MAX_SCALE_SCORE = 10.0  # The largest score that the scale learns from.
SCALE_FLOOR = 0.003  # Added to each error, in units, so that zeros cannot sink the scale.
LEVERAGE_DISCOUNT = 0.1  # How fast a correction shrinks as its features grow unfamiliar.
LEVERAGE_FLOOR = 0.001  # Added to both sides of the relative leverage.
SHRINKAGE_RATE = 0.001  # The slopes of what happened on what was predicted...
SHRINKAGE_PRIOR = 20.0  # ...the weight of their starting values...
START_SHIFT_SLOPE = 0.5  # ...and that value for the location. For the scale it is 1.

# Interactions: the share of an error that a subset's own coefficients take out, and their decay
HOUR_STEP = 0.3  # The hour of the day.
NEXT_HOUR_STEP = 0.1  # The hours on either side.
X_HOUR_STEP = 0.1  # The hour, for `x`.
HOUR_DECAY = 0.002  # Per visit.
BROAD_STEP = 0.1  # The part of the week, and the band of the level.
BROAD_DECAY = 0.0005  # Per visit.
LEAD_STEP = 0.25  # The lead.
LEAD_DECAY = 0.01  # Per visit.

# Covariates
X_RATE = 0.001  # Each one's mean and deviation.
X_CLIP = 5.0  # The largest standardised value that is a feature.
X_WINSOR_LIMIT = 30.0  # The largest that enters the mean and deviation.
LEAST_X_UNIT = 0.1  # The lowest raw unit, in units, that their effect is measured in.

# Point masses
SHORTEST_RUN = 8  # Equal values in a row before the next is foretold...
RUN_MARGIN = 1.5  # ...on top of this many usual runs.
USUAL_RUN_DECAY = 0.03  # How fast the usual run is forgotten, per day.
LONGEST_USUAL_RUN = 32  # The usual run is at most this many steps, or a day.
REPEAT_FAILURE_RATE = 0.01  # How often a forecast that was exact a day ago fails today...
MAX_REPEAT_FAILURES = 0.1  # ...and the share at which it is no longer taken for exact.
