"""The unit in which a method sees a forecast: in step with its capacity, or its size beside a like series.

A series' first capacity has the unit that was in force, so what it had learned before still holds.
"""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, release, size
from streamcp.jit.pointers import Pointer
from streamcp.kernels.durations import HOUR
from streamcp.ledger.layout import (
    HOURS,
    INTERVALS,
    LIKENESS,
    LIKENESS_HOURS,
    NO_CAPACITY,
    SCALED,
    SCALING_WORDS,
    TIMELESS_END,
    WIDEST_UNIT,
    Likeness,
    Run,
    Scaling,
    Series,
)
from streamcp.ledger.storage import entry_at, is_dated, items_of
from streamcp.methods.base.interface import Context


@inlined
def hour_of(node: Pointer, time: float) -> int:
    """Of the day. Without dates, all times are alike."""
    return int(time // HOUR % HOURS) if is_dated(node) and time > TIMELESS_END else 0


@inlined
def scaling_of(node: Pointer, index: int) -> Scaling:
    """For an entry that is `SCALED`."""
    items = items_of(node, index)
    return Scaling(items + (size(items) - SCALING_WORDS))


@inlined
def has_capacity_of(run: Run, node: Pointer, index: int, context: Context) -> bool:
    own = scaling_of(node, index).capacity if entry_at(run, node, index).flags & SCALED else NO_CAPACITY
    return own == capacity_in(node, context)


@inlined
def capacity_in(node: Pointer, context: Context) -> float:
    return context.capacity if context.capacity >= 0 and Series(node).kind == INTERVALS else NO_CAPACITY


@inlined
def _compare(node: Pointer, time: float, forecast: float) -> None:
    """A series that started like another sets its first forecasts against that one's at the same hours."""
    series, likeness = Series(node), Likeness(child(node, LIKENESS))
    likeness.own += abs(forecast)
    likeness.other += child(node, LIKENESS)[LIKENESS_HOURS + hour_of(node, time) * (likeness.is_dated != 0)]
    if likeness.own > 0 and likeness.other > 0:
        series.unit, series.unit_per_capacity = likeness.own / likeness.other, 0.0
    likeness.left -= 1
    if likeness.left <= 0:
        release(node, LIKENESS)


@kernel
def follow_unit(node: Pointer, time: float, forecast: float, capacity: float) -> None:
    """Set the series' unit for a new forecast. One that gives no capacity keeps the last."""
    series, has_capacity = Series(node), 0 < capacity < NO_CAPACITY
    if exists(child(node, LIKENESS)) and capacity != 0:
        if has_capacity and Likeness(child(node, LIKENESS)).has_capacity:
            release(node, LIKENESS)  # Shares of capacity carry over as they are.
        else:
            _compare(node, time, forecast)
    if has_capacity:
        series.unit_per_capacity = series.unit_per_capacity or series.unit / capacity
        series.unit = capacity * series.unit_per_capacity
    series.unit = min(series.unit, WIDEST_UNIT) if series.unit > 1 / WIDEST_UNIT else 1 / WIDEST_UNIT
