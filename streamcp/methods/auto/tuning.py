"""Every number that shapes `auto`'s intervals, and what it is for.

A rate is the weight of the newest value in an exponential average. The unit is the slow mean absolute error
of a forecast's group and lead. A gap is the steps from the latest learned outcome to a forecast's time.
The prior and the steps were chosen by coordinate search on public streams; docs/choosing.md lists them.
To try another value without compiling, change it here and run the twin in `tests/methods/auto/twin.py`.
"""

# The clock: finding the step between times
MAX_DAY_SLOTS = 96  # The finest division of a day in the profiles.
MAX_DAY_STEPS = 1440  # With more steps in a day, single values are not kept that far back.
MAX_WEEK_STEPS = 336  # The same for a week. Its profile is kept all the same.
CYCLE_RATE = 0.002  # Without dates: the average of each candidate day's support.
CYCLE_PRIOR = 30  # Steps of no support that a candidate starts with.
CYCLE_SUPPORT = 0.3  # The support, of at most 1, that makes a candidate the day.
CYCLE_MARGIN = 0.1  # By how much a longer candidate must win.

# Growing up
SCALED_AFTER = 8  # Outcomes before the unit serves as a scale.
HISTORY_AFTER = 24  # Times before a history is kept. Until then a series is small.
MODELLED_AFTER = 4  # Times in the history before the regressions are used.
UNKNOWN_LEAD = 0.25  # The lead until the step is known. No whole lead shares its stratum.
LEAD_PER_BACKLOG = 4  # A lead that is taken from the gap is at most this many backlogs.

# Units: the size of errors in each group and at each lead
UNIT_RATE = 0.004  # The group's mean absolute error.
RAW_UNIT_RATE = 0.001  # That of the raw residuals, and the mean and deviation of each covariate.
LEAD_SIZE_RATE = 0.003  # A lead's error size over its group's.
LEAD_PRIOR = 20  # Outcomes like its group's that a lead starts with.
CORRELATION_RATE = 0.002  # The autocorrelation of the scores.
CORRELATION_CLIP = 3.0  # The largest score that enters it.
MAX_CORRELATION = 0.98  # Its upper limit.

# Outliers
WINSOR_LIMIT = 12.0  # The largest error that the model sees, in units.
OUTLYING_LEVEL = 50.0  # A forecast this many deviations from the usual is left out of the history...
CONFIRMING_RUN = 3  # ...until this many come in a row. The same goes for outcomes out of order.
MAX_FEATURE = 1000.0  # The largest feature or error in a regression, in units.
MAX_SHIFT = 100.0  # The largest correction of a forecast, in mean residuals.
MAX_LOG_SCALE = 8.0  # The limit of log(σ / unit), either way.

# History: averages of forecasts, actuals and residuals
RECENT_RATE = 0.25  # The last few residuals and anomalies.
FADE_STEPS = 24.0  # The gap over which the latest outcome loses 63% of its say.
TIMING_RATE = 0.05  # The slope of the residual on the forecast's change...
TIMING_RIDGE = 0.1  # ...and its ridge penalty.
LEVEL_RATE = 0.002  # The forecast's usual level and mean deviation.
MAX_HEIGHT = 4.0  # The farthest that a forecast counts from that level, in deviations.
BINS_PER_DEVIATION = 2.5  # How finely levels are binned.
PROFILE_RATE = 0.15  # The actual and the residual at a time of day or week; a rate per visit.
DAY_TYPE_RATE = 0.3  # The actual at a time of a workday, or of a weekend day.
BIN_RATE = 0.02  # The residual and the error's size at a level of the forecast, and a lead's residual.

# Volatility: averages of the model's absolute errors
FAST_RATE = 0.5  # The last two.
MEDIUM_RATE = 0.15  # The last seven.
SLOW_RATE = 0.04  # The last twenty-five. Also the number of forecasts for one time.
GAP_RATE = 0.01  # The usual steps between the latest outcome and a forecast's time.
MAX_GAP_RATIO = 16  # A gap counts as at most this many usual ones.
PROFILE_ERROR_RATE = 0.05  # At a time of day or week; a rate per visit.

# Scale features: what keeps their logarithms off minus infinity
ERROR_BASE = 1.04  # 1 plus the floor of an average of errors.
DAMPING = 1.5  # Divides the departure from 1 of the weekly profile, and of the last error.
SIZE_FLOOR = 0.1  # In units: of the size of the residuals, the anomalies and the forecast.
MOVE_FLOOR = 0.4  # Of the forecast's changes, its correction, and its distance from a seasonal one.

# The prior: the location's first coefficients, by feature. Errors persist, and come back with the day
FIRST_LAST_RESIDUAL = 0.3
FIRST_RECENT_RESIDUAL = 0.1
FIRST_DAY_RESIDUAL = 0.2

# The prior: the log scale's coefficients, by feature, towards which its regression is drawn
START_DAY_ERRORS = 0.15
START_LEVEL_ERRORS = 0.1
START_PLAIN_FAST = 0.1
START_MEDIUM = 0.1
START_SLOW = 0.25
START_MAGNITUDE = 0.2
START_CHANGE_SIZE = 0.1
START_LEAD_SIZE = -0.5
START_LEVERAGE = 0.15

# Regressions
LOCATION_PRIOR = 0.01  # The prior variance of a location coefficient.
SCALE_PRIOR = 0.003  # Of a scale coefficient.
LOCATION_FORGETTING = 0.0004  # The weight that old rows lose with each new one.
SCALE_FORGETTING = 0.00015  # The same for the scale.
HUBER = 1.5  # The error, in scales, past which a row's weight falls.
LEAST_WEIGHT_SCALE = 0.1  # A row's weight is 1 over its scale, or over this if that is less.
MAX_SCALE_SCORE = 10.0  # The largest score that the scale learns from.
SCALE_FLOOR = 0.003  # Added to each error, in units, so that zeros cannot sink the scale.
LEVERAGE_DISCOUNT = 0.1  # How fast a correction shrinks as its features grow unfamiliar.
LEVERAGE_FLOOR = 0.001  # Added to both sides of the relative leverage.
SHRINKAGE_RATE = 0.003  # The slopes of what happened on what was predicted...
SHRINKAGE_PRIOR = 60.0  # ...the weight of their starting values...
START_SHIFT_SLOPE = 0.5  # ...and that value for the location. For the scale it is 1.

# Interactions: the share of an error that a subset's own coefficients take out, and their decay
HOUR_STEP = 0.2  # The hour of the day. Those on either side, and the hour for `x`, take half.
HOUR_DECAY = 0.002  # Per visit, and the same for a lead.
BROAD_STEP = 0.1  # The part of the week, and the band of the level.
BROAD_DECAY = 0.0005  # Per visit.
LEAD_STEP = 0.3  # The lead.
LEAD_SCALE_STEP = 0.07  # The lead, for the scale.

# Covariates
X_CLIP = 5.0  # The largest standardised value that is a feature.
X_WINSOR_LIMIT = 30.0  # The largest that enters the mean and deviation.

# Holidays
HOLIDAY_GAP = 0.125  # The gap, in days, up to which a holiday is an ordinary day.
HOLIDAY_PRIOR = 0.25  # The holidays like an ordinary day that their averages start with.
HOLIDAY_LIMIT = 30.0  # The largest error that enters them, in scales.

# Point masses
SHORTEST_RUN = 8  # Equal values in a row before the next is foretold...
RUN_MARGIN = 1.5  # ...on top of this many usual runs.
USUAL_RUN_DECAY = 0.03  # How fast the usual run is forgotten, per day.
LONGEST_USUAL_RUN = 32  # The usual run is at most this many steps, or a day.
REPEAT_FAILURE_RATE = 0.01  # How often a forecast that was exact a day ago fails today...
MAX_REPEAT_FAILURES = 0.1  # ...and the share at which it is no longer taken for exact.

# Stale series, and leads that have had no outcome
STALE_WIDENING = 0.2  # The share by which a stale series' distribution is widened, or an interim one.
FAR_LEAD = 1.5  # A lead this many times the longest that has had an outcome is flagged as warming up.

# Changes in the size of the raw residuals
LEAST_DAY = 21.0  # The fewest times that count as a day here.
WILD = 20.0  # Errors this many times the usual size, or the usual over this, make an excursion.
RETURN = 4.0  # It goes on while they are within this factor of that size, or this factor below the usual.
FAULTY_BURSTS = 3  # Bursts that are set aside before more of their size count as natural.
LASTING_DAYS = 14.0  # After this long it is a change. So is a lesser ratio between two averages:
CHANGE_DAYS = 4.0  # The span of the new size.
CHANGE_AFTER_DAYS = 30.0  # That of the usual size, and the least time since the start or the last change.
CHANGE_RATIO = 2.1  # The ratio between them that is a change.
CHANGE_COUNT = 0.05  # After one, the group's averages count as this share of a span...
CHANGE_BLOCKS = 30.0  # ...and the calibration as at most this many blocks.
CHANGE_LEVEL = 3.0  # If the forecasts have moved by this factor too, the history starts afresh.
CHANGE_USELESS = 0.9  # The regressions start afresh if their errors are over this share of the raw ones.
CHANGE_PRIOR = 0.002  # Otherwise the location keeps its coefficients, with this variance.

# Windows
RESIDUAL_WINDOW = 1000  # Absolute residuals for split conformal.
SCORES_PER_TIME = 2.0  # Of a time's forecasts, how many enter the windows...
UNTHINNED = 0.1  # ...once this share of `window` is filled.
WILD_SCORE = 8.0  # Of a run of scores beyond this, only the first is kept.
UNREAD_SHARE = 0.03  # The windows' quantiles are read again when this share of their scores is new...
MOST_UNREAD = 47.0  # ...or this many.
SHAPE_PRIOR = 500.0  # The scores' quantiles start as a logistic's, which loses 63% in this many blocks.
RESIDUAL_PRIOR = 12.0  # The blocks that a logistic counts for among the residuals.

# The hedge. A block is the outcomes that wait together
YOUNG_WIDENING = 0.8  # The share by which the first distribution is widened, over 1 plus the blocks so far.
UNMODELLED_WEIGHT = 0.3  # The model's weight before its regressions start.
PROMPT_WEIGHT = 1.3  # Its weight when they do, up to 1: if outcomes come at once...
LATE_WEIGHT = 0.3  # ...and if they come very late.
HEDGE_STEP = 0.14  # The weight's step.
HEDGE_PRIOR = 0.02  # The sum of squared gradients that it starts with.
HEDGE_FORGETTING = 0.01  # What that sum loses with each block.
WINNER_SHARE = 0.25  # How much of a step follows the two sides' own losses, and not the blend's.
HEDGE_SLACK = 0.1  # How far past 0 or 1 the steps may go, so that noise does not pull a clear winner back.

# Feedback
FEEDBACK_AFTER = 19  # Outcomes before misses are acted on.
ACI_STEP = 0.0002  # Over the root of the backlog, unless the user sets `step`.
LEAST_RATE = 0.125  # The lowest share of its target that ACI takes a tail to. Lower, one score would set it.
MOST_INWARD = 1.2  # An outer tail may rise by this many targets more than it may fall.
HOUR_TRACKER_STEP = 0.013  # For the hour of the day. In scales, over the root of the tail's probability.
OFFSET_BASE = 0.3  # The share of an hour's offsets that is applied even if the model has no weight.
MAX_PULL = 0.06  # An hour that covers too often gives little of that back. In scales.
MAX_PUSH = 20.0  # The most that one adds.
SLOPE_STEP = 0.07  # The quantile regression's step. It decays as the scale forgets.

# Where outcomes can lie
ZERO_RATE = 0.005  # The share of outcomes that are exactly zero.
ZERO_REACH = 2.0  # A quantile within that share moves to zero from at most this many raw units away.
WHOLE_AFTER = 8  # Whole numbers in a row before bounds are whole. A fraction counts as many against...
WHOLE_MEMORY = 50  # ...and the balance stays within this.

# The ceiling
CAP_AFTER = 50.0  # The caps start at the highest of this many outcomes.
CAP_STEP = 0.05  # Their first step, in units. It shrinks with each outcome that moves them...
CAP_LEAST = 0.15  # ...down to this share.
CAP_RATE = 0.002  # What capping has saved, on the forecasts that it would have changed.
CAP_TRUST = 4.0  # The caps apply in full when savings exceed costs by 1 in this many of both.

# The guard. Sizes are in plain radii at level 90
REACH = 4.9  # The farthest that a bound at that level lies from the forecast.
INTERIM_REACH = 2.0  # The same during an excursion.
EARNED = 0.35  # The radius counts as at least this share of the usual error at that time and level.
BURST_TAIL = 0.005  # Errors within the plain radius with this tail are in the series' nature.
STRANGE = 4.0  # An interval is in doubt if its forecast is this many deviations from the usual.
FAR = 0.3  # An interval is in doubt from this far off its forecast, and wholly so from twice as far.
FAR_STEP = 0.2  # That distance grows by this share for each interval that held beyond it, on both sides...
FAR_DECAY = 0.00003  # ...and shrinks by this with each outcome.
BIAS_TAIL = 0.4  # A shift of all residuals counts as far as the plain radius with this tail: 80% have it.
LOSS_RATE = 0.1  # The interval scores of the model and of the plain interval...
LOSING = 3.0  # ...and the ratio past which the plain one is sent.
