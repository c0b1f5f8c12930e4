"""The guard: whatever went wrong, what is sent is never far worse than the plain interval.

The plain interval is split conformal on the group's latest absolute errors. Three rules hold against it:

- No bound lies more than a few plain radii from the forecast, unless forecasts at this time and level have
  earned it.
- An interval in doubt is stretched to take in the plain one. It is in doubt when it lies farther from its
  forecast than intervals have held before, when the forecast is unlike the usual ones, and while the model is
  not learning.
- While the model has clearly been losing to the plain interval, that is sent, as `FALLBACK`.

The guard changes only what is sent. The model and its controllers learn from what they asked for.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child
from streamcp.kernels.clip import clip
from streamcp.kernels.size_window import size_count, size_select
from streamcp.methods.auto import tuning
from streamcp.methods.auto.layout import (
    EXACT,
    INTERIM,
    MODELLED,
    OVERDUE,
    RESIDUALS,
    Group,
    Guard,
    History,
    Note,
    Prediction,
    Profile,
    Series,
    calibration_of,
    group_node,
    guard_of,
)
from streamcp.methods.auto.strata import lead_factor, share_of_time
from streamcp.methods.base.interface import Call, note

GUARDED_TAIL = 0.05
"""The model and the plain interval are compared at level 90."""


@inlined
def residual_count(call: Call) -> int:
    return size_count(child(group_node(call), RESIDUALS))


@inlined
def tame_count(call: Call) -> int:
    """The residuals in the window, less its largest if an excursion brought them."""
    state = calibration_of(call)
    return max(residual_count(call) - max(min(state.wild_until - state.residuals, state.wild), 0), 0)


@inlined
def radius_among(call: Call, count: int, tail: float) -> float:
    """Split conformal's radius by the smallest `count` residuals, or their largest if none is enough."""
    rank = min(count + 1 - int((count + 1) * 2 * tail + 1e-4), count)
    return size_select(child(group_node(call), RESIDUALS), rank) if rank > 0 else 0.0


@inlined
def plain_radius(call: Call, tail: float) -> float:
    return radius_among(call, residual_count(call), tail) * lead_factor(call)


@inlined
def note_earned(call: Call, history: History, day: Profile, week: Profile, level: Profile) -> None:
    """In `predict`: how far off forecasts at this time and level have been, by averages that move slowly."""
    guard, unit = guard_of(call), Group(group_node(call)).raw_unit * lead_factor(call)
    guard.is_strange = abs(call.forecast - history.level) > tuning.STRANGE * (history.level_spread + unit)
    guard.bias = history.scale * week.residual - history.bias
    guard.size = tuning.EARNED * (abs(guard.bias) + unit * (1 + min(day.error, level.error)))
    if calibration_of(call).residuals < calibration_of(call).former_until:
        # After a change the plain interval may be far too wide, unless the forecast says that it is over.
        most = max(tuning.WINSOR_LIMIT * unit, abs(call.forecast - history.level))
        guard.former = max(1 - most / (plain_radius(call, GUARDED_TAIL) + 1e-300), 0.0)


@inlined
def _distance(call: Call, guard: Guard) -> float:
    # A shift of all residuals may be a fault, so it counts only once most of the window has it.
    common = clip(Group(group_node(call)).bias, plain_radius(call, tuning.BIAS_TAIL)) / guard.size
    own = common + guard.bias / guard.size
    return max(guard.lower - max(common, own, 0.0), 0.0) + min(guard.upper - min(common, own, 0.0), 0.0)


@inlined
def _doubt(call: Call, guard: Guard) -> float:
    kind, state = Prediction(call.memo).kind, calibration_of(call)
    if kind == INTERIM:
        return 1.0 if Group(group_node(call)).direction > 0 else 0.0
    if kind != EXACT and (kind == OVERDUE or guard.is_strange or Series(call.shared).stuck):
        return 1.0
    # Errors that are foreseen by nature lie on both sides. One side alone may be a fault that will end.
    far = tuning.FAR * (1 + min(state.held_above, state.held_below))
    return min(max(abs(guard.distance) / far - 1, 0.0), 1.0)


@inlined
def open_guard(call: Call, lower: float, upper: float) -> None:
    """In `issue`, given the model's bounds at level 90."""
    guard, state, kind = guard_of(call), calibration_of(call), Prediction(call.memo).kind
    guard.is_on = (residual_count(call) + 1) * GUARDED_TAIL >= 1
    if not guard.is_on:
        return
    radius = plain_radius(call, GUARDED_TAIL)
    if guard.size > radius and not (Note(note(call)).has_x or Note(note(call)).is_holiday):
        # Time and level come round within the window, so they cannot have earned more than it holds.
        guard.size = min(
            guard.size, radius_among(call, tame_count(call), tuning.BURST_TAIL) * lead_factor(call)
        )
    guard.size, guard.reach = (
        max(guard.size, radius),
        tuning.INTERIM_REACH if kind == INTERIM else tuning.REACH,
    )
    if guard.size > 0:
        guard.radius = radius / guard.size
        guard.lower = clip((lower - call.forecast) / guard.size, tuning.REACH)
        guard.upper = clip((upper - call.forecast) / guard.size, tuning.REACH)
        if kind == MODELLED and guard.lower * guard.upper > 0:
            guard.distance = _distance(call, guard)
    guard.doubt = _doubt(call, guard)
    guard.is_fallback = state.own_loss > tuning.LOSING * state.plain_loss and kind != INTERIM


@kernel
def _reined_in(call: Call, value: float, tail: float, side: float) -> float:
    guard = guard_of(call)
    # Far tails may be heavy, and in a sparse series they are all that is not zero.
    reach = guard.reach * guard.size * math.sqrt(max(GUARDED_TAIL / tail, 1.0))
    reach = max(reach, radius_among(call, tame_count(call), tail) * lead_factor(call))
    plain = side * min(plain_radius(call, tail), reach)
    if guard.is_fallback:
        return call.forecast + plain
    value = min(max(value, call.forecast - reach), call.forecast + reach)
    stretch = call.forecast + plain * (1 - guard.former) - value
    return value + guard.doubt * stretch if side * stretch > 0 or tail > 0.5 - 1e-12 else value


@inlined
def guarded(call: Call, value: float, tail: float, is_upper: bool) -> float:
    """After `open_guard`: the quantile to send in place of the model's."""
    guard = guard_of(call)
    is_sound = abs(value - call.forecast) <= guard.reach * guard.size and guard.doubt == 0
    if not guard.is_on or (is_sound and not guard.is_fallback):
        return value
    return _reined_in(call, value, tail, 1.0 if is_upper else -1.0)


@inlined
def _interval_score(lower: float, upper: float, value: float) -> float:
    return upper - lower + max(lower - value, value - upper, 0.0) / GUARDED_TAIL


@inlined
def _held(held: float, distance: float, share: float) -> float:
    change = tuning.FAR_STEP * (distance > tuning.FAR * (1 + held)) - tuning.FAR_DECAY
    return max(held + share * change * (1 + held), 0.0)


@inlined
def judge(call: Call) -> None:
    """In `learn`: score the model's interval and the plain one. A wild reading costs both alike."""
    guard, state, share = guard_of(call), calibration_of(call), share_of_time(call)
    if not (guard.is_on and guard.size > 0):
        return
    error = clip((call.actual - call.forecast) / guard.size, tuning.REACH)
    own, plain = (
        _interval_score(guard.lower, guard.upper, error),
        _interval_score(-guard.radius, guard.radius, error),
    )
    state.own_loss += share * tuning.LOSS_RATE * (own - state.own_loss)
    state.plain_loss += share * tuning.LOSS_RATE * (plain - state.plain_loss)
    distance = guard.distance if guard.lower < error < guard.upper else 0.0
    state.held_above = _held(state.held_above, distance, share)
    state.held_below = _held(state.held_below, -distance, share)
