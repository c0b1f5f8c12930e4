"""How large the model's errors have been, lately and by season."""

from streamcp.jit.compiler import inlined
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import Moment
from streamcp.methods.auto.history import MAX_VISITS
from streamcp.methods.auto.layout import History, Profile, Volatility, profiles


@inlined
def _visit(profile: Profile, size: float, rate: float, share: float) -> None:
    profile.errors_seen = min(profile.errors_seen + 1, MAX_VISITS)
    profile.error += max(share * rate, 1 / (profile.errors_seen + 1 / share)) * (size - 1 - profile.error)


@inlined
def note_error(volatility: Volatility, day: Profile, gap: int, error: float, share: float) -> None:
    """Learn an error, in units. Forecasts for one time each count for a `share` of it."""
    size, usual = abs(error), tuning.ERROR_BASE + day.error
    relative = (size + tuning.ERROR_BASE - 1) / usual
    volatility.fast += share * tuning.FAST_RATE * (relative - 1 - volatility.fast)
    volatility.medium += share * tuning.MEDIUM_RATE * (relative - 1 - volatility.medium)
    volatility.slow += share * tuning.SLOW_RATE * (relative - 1 - volatility.slow)
    volatility.plain_fast += share * tuning.FAST_RATE * (size - 1 - volatility.plain_fast)
    volatility.plain_slow += share * tuning.SLOW_RATE * (size - 1 - volatility.plain_slow)
    volatility.last += share * (size - 1 - volatility.last)
    volatility.signed += share * tuning.RECENT_RATE * (error - volatility.signed)
    volatility.count += 1
    usual_gap = (
        min(gap, tuning.MAX_GAP_RATIO * (1 + volatility.gap))
        if volatility.count > 1
        else min(gap, tuning.MAX_DAY_STEPS)
    )
    volatility.gap += max(share * tuning.GAP_RATE, 1 / volatility.count) * (usual_gap - 1 - volatility.gap)


@inlined
def note_season(history: History, moment: Moment, bin_index: int, error: float, share: float) -> None:
    """After `note_error`: the same for the profiles."""
    day, day_type, week, level = profiles(history, moment, bin_index)
    size, usual = min(abs(error), tuning.WINSOR_LIMIT), tuning.ERROR_BASE + day.error
    visit = share / history.visits_per_day
    _visit(week, min(size / usual, tuning.WINSOR_LIMIT), tuning.PROFILE_ERROR_RATE, visit)
    _visit(day, size, tuning.PROFILE_ERROR_RATE, visit)
    _visit(day_type, size, tuning.PROFILE_ERROR_RATE, visit)
    _visit(level, size, tuning.BIN_RATE, share)
