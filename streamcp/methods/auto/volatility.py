"""How large the model's errors have been, lately and by season."""

from streamcp.jit.compiler import inlined
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import Moment
from streamcp.methods.auto.layout import History, Profile, Volatility, profiles


@inlined
def _visit(profile: Profile, size: float, rate: float, share: float) -> None:
    profile.errors_seen += share
    profile.error += (
        share * max(rate, 1 / (profile.errors_seen + tuning.PROFILE_PRIOR)) * (size - 1 - profile.error)
    )


@inlined
def note_error(
    volatility: Volatility,
    history: History,
    moment: Moment,
    bin_index: int,
    gap: int,
    error: float,
    share: float,
) -> None:
    """Learn an error, in units. Forecasts for one time each count for a `share` of it."""
    day, day_type, week, level = profiles(history, moment, bin_index)
    size, usual = abs(error), tuning.PROFILE_BASE + day.error
    relative = (size + tuning.ERROR_FLOOR) / usual
    volatility.fast += share * tuning.FAST_RATE * (relative - 1 - volatility.fast)
    volatility.medium += share * tuning.MEDIUM_RATE * (relative - 1 - volatility.medium)
    volatility.slow += share * tuning.SLOW_RATE * (relative - 1 - volatility.slow)
    volatility.plain_fast += share * tuning.FAST_RATE * (size - 1 - volatility.plain_fast)
    volatility.plain_slow += share * tuning.SLOW_RATE * (size - 1 - volatility.plain_slow)
    volatility.last += share * (size - 1 - volatility.last)
    volatility.signed += share * tuning.SIGNED_RATE * (error - volatility.signed)
    volatility.count += 1
    usual_gap = (
        min(gap, tuning.MAX_GAP_RATIO * (1 + volatility.gap))
        if volatility.count > 1
        else min(gap, tuning.MAX_FIRST_GAP)
    )
    volatility.gap += max(share * tuning.GAP_RATE, 1 / volatility.count) * (usual_gap - 1 - volatility.gap)

    size, visit = min(size, tuning.MAX_PROFILE_ERROR), share / history.visits_per_day
    day.fresh_error += visit * tuning.FRESH_ERROR_RATE * (size - 1 - day.fresh_error)
    _visit(week, min(size / usual, tuning.MAX_PROFILE_ERROR), tuning.WEEK_ERROR_RATE, visit)
    _visit(day, size, tuning.DAY_ERROR_RATE, visit)
    _visit(day_type, size, tuning.DAY_TYPE_ERROR_RATE, visit)
    _visit(level, size, tuning.BIN_ERROR_RATE, share)
