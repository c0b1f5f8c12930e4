"""Which forecast an outcome without a time belongs to: the oldest open one, unless an outcome was lost.

After a loss, the backlog of open forecasts stays above its usual low, and every outcome meets the wrong
forecast. That is believed when, block after block, the errors have grown and later forecasts fit as
well as the right ones used to.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer
from streamcp.ledger.layout import BACKLOG, NONE, SETS, Backlog, Run, Series
from streamcp.ledger.storage import entry_at, locate, slot_at

_SHORTEST_BLOCK = 32
_MOST_BLOCKS = 8  # After which a longer backlog is the new usual.
_RATE = 0.005
_FAR_BETTER, _BETTER = 0.6, 0.8  # Of the errors: in any block, and in the last.


@kernel
def oldest_open(node: Pointer) -> int:
    """The place of the oldest open forecast, or `NONE`."""
    series = Series(node)
    for place in range(locate(node, series.oldest_open), series.slot_count):
        slot = slot_at(node, place)
        if slot.last != NONE and math.isnan(slot.actual):
            series.oldest_open = slot.time
            return place
    series.oldest_open = math.inf
    return NONE


@inlined
def _error_at(run: Run, node: Pointer, place: int, actual: float) -> float:
    last = slot_at(node, place).last
    return math.inf if last == NONE else abs(actual - entry_at(run, node, last).forecast)


@inlined
def _start_over(backlog: Backlog, excess: int) -> None:
    backlog.excess, backlog.blocks, backlog.own_error, backlog.shifted_error = excess, 0, 0.0, 0.0
    backlog.count = backlog.lowest = backlog.highest = 0


@inlined
def lost_outcomes(run: Run, node: Pointer, place: int, actual: float) -> int:
    """How many open forecasts, from this oldest one on, an outcome should pass over."""
    backlog, waiting = Backlog(node + BACKLOG), Series(node).slot_count - place
    if math.isnan(actual) or Series(node).kind == SETS:
        return 0
    error = _error_at(run, node, place, actual)
    if waiting <= backlog.usual or not backlog.usual:
        backlog.earlier_count += 1
        backlog.earlier_error += max(_RATE, 1 / backlog.earlier_count) * (error - backlog.earlier_error)
        backlog.usual = waiting
        _start_over(backlog, 0)
        return 0
    backlog.lowest, backlog.highest = min(backlog.lowest or waiting, waiting), max(backlog.highest, waiting)
    backlog.count += 1
    backlog.own_error += error
    backlog.shifted_error += _error_at(run, node, place + min(backlog.excess, waiting - 1), actual)
    if backlog.count < (backlog.blocks + 1) * max(_SHORTEST_BLOCK, 2 * (backlog.highest - backlog.lowest)):
        return 0
    excess, is_last = backlog.lowest - backlog.usual, backlog.blocks + 1 >= _MOST_BLOCKS
    if excess != backlog.excess:
        _start_over(backlog, excess)
        return 0
    # After a loss, later forecasts fit as well as ever. If they fit better, they have seen the outcome.
    earlier = backlog.earlier_error * backlog.count
    fit = max(backlog.shifted_error, earlier * earlier / backlog.shifted_error if earlier else 0.0)
    is_lost = fit < (_BETTER if is_last else _FAR_BETTER) * backlog.own_error
    backlog.blocks, backlog.lowest = backlog.blocks + 1, 0
    if is_lost or is_last:
        backlog.usual += 0 if is_lost else excess
        _start_over(backlog, 0)
    return excess if is_lost else 0
