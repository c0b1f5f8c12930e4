"""Whether a series has gone much longer than usual without an outcome, by its events' own times.

A silence runs from the frontier to the moment when a forecast is made. The frontier moves only when an
outcome may be used, so a table, which brings its outcomes early, gets the statuses of a live feed.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer
from streamcp.ledger.layout import CADENCE, SETTLING, TIMELESS_END, Cadence, Series, Settling
from streamcp.ledger.storage import is_dated

_DAY = 86_400e6
_STEP_CHANGE = 1.25  # The step follows the median gap, by this factor at a time.
_PAUSE_DECAY = 0.998
_LONGEST_PAUSE, _LONGEST_PAUSE_STEPS = 4 * _DAY, 100  # A longer gap is an outage or a wrong clock.
_SILENCE_DECAY = 0.995
_USUAL_SILENCES, _GRACE_STEPS = 3.0, 6.0
_YOUNG_DELIVERIES = 8
_YOUNG_PATIENCE, _YOUNG_PATIENCE_STEPS = 8 * _DAY, 400


@inlined
def patience(node: Pointer) -> float:
    """The longest silence that is not stale."""
    cadence = Cadence(node + CADENCE)
    usual = _USUAL_SILENCES * cadence.usual_silence + _GRACE_STEPS * cadence.step + cadence.pause
    if cadence.deliveries >= _YOUNG_DELIVERIES:
        return usual
    return max(usual, _YOUNG_PATIENCE if is_dated(node) else _YOUNG_PATIENCE_STEPS * cadence.step)


@inlined
def note_time(node: Pointer, time: float) -> None:
    cadence = Cadence(node + CADENCE)
    cadence.first = min(cadence.first, time)
    gap = time - cadence.furthest
    if gap <= 0:
        return
    cadence.furthest = time
    if gap != cadence.step and gap < math.inf:
        step = cadence.step or gap
        cadence.step = min(max(gap, step / _STEP_CHANGE), step * _STEP_CHANGE)
        if gap <= (_LONGEST_PAUSE if is_dated(node) else _LONGEST_PAUSE_STEPS * step):
            cadence.pause = max(cadence.pause, gap)
    cadence.pause = max(cadence.pause * _PAUSE_DECAY, cadence.step)


@inlined
def is_stale(node: Pointer, made: float, delay: float) -> bool:
    """Take in the moment when a forecast was made, once all that it may use has been learned."""
    cadence, frontier = Cadence(node + CADENCE), Series(node).frontier
    if frontier != cadence.frontier:
        # One outage at most doubles what counts as usual. Two in a row are a new habit.
        most = max(cadence.last_silence, 2 * cadence.usual_silence + cadence.step)
        learned = cadence.silence if cadence.deliveries < _YOUNG_DELIVERIES else min(cadence.silence, most)
        cadence.usual_silence = max(cadence.usual_silence * _SILENCE_DECAY + 1e-200, learned)
        cadence.frontier, cadence.last_silence, cadence.silence = frontier, cadence.silence, 0.0
        cadence.deliveries += 1
    cadence.made = made
    silence = (
        made
        - delay
        - Settling(node + SETTLING).hold
        - (frontier if frontier > TIMELESS_END else cadence.first)
    )
    is_overdue = cadence.step > 0 and silence > patience(node)
    if not is_overdue or cadence.deliveries >= _YOUNG_DELIVERIES:
        cadence.silence = max(cadence.silence, silence)
    return is_overdue
