"""Whether a series has gone much longer than usual without an outcome, by its events' own times.

A silence runs from the frontier to the moment when a forecast is made. The frontier moves only when an
outcome may be used, so a table, which brings its outcomes early, gets the statuses of a live feed.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer
from streamcp.kernels.durations import DAY
from streamcp.ledger.layout import CADENCE, TIMELESS_END, Cadence, Series
from streamcp.ledger.revisions import hold_of
from streamcp.ledger.step import step_of
from streamcp.ledger.storage import is_dated

_PAUSE_DECAY = 0.998
_LONGEST_PAUSE, _LONGEST_PAUSE_STEPS = 4 * DAY, 100  # A longer gap is an outage or a wrong clock.
_SILENCE_DECAY = 0.995
_USUAL_SILENCES, _GRACE_STEPS = 3.0, 6.0
_YOUNG_DELIVERIES = 8
_YOUNG_PATIENCE, _YOUNG_PATIENCE_STEPS = 8 * DAY, 400


@inlined
def patience(node: Pointer) -> float:
    """The longest silence that is not stale."""
    cadence, step = Cadence(node + CADENCE), step_of(node)
    usual = _USUAL_SILENCES * cadence.usual_silence + _GRACE_STEPS * step + max(cadence.pause, step)
    if cadence.deliveries >= _YOUNG_DELIVERIES:
        return usual
    return max(usual, _YOUNG_PATIENCE if is_dated(node) else _YOUNG_PATIENCE_STEPS * step)


@inlined
def _note_time(node: Pointer, time: float) -> None:
    cadence = Cadence(node + CADENCE)
    if cadence.first < TIMELESS_END < time:  # Its first forecasts had no times.
        cadence.first, cadence.furthest, cadence.advances = time, -math.inf, 0
    cadence.first = min(cadence.first, time)
    gap = time - cadence.furthest
    if gap <= 0:
        return
    cadence.furthest, cadence.advances = time, cadence.advances + 1
    if gap != cadence.step and gap <= (
        _LONGEST_PAUSE if is_dated(node) else _LONGEST_PAUSE_STEPS * step_of(node)
    ):
        cadence.pause = max(cadence.pause, gap)
    cadence.pause = max(cadence.pause * _PAUSE_DECAY, cadence.step)


@inlined
def is_stale(node: Pointer, time: float, made: float, delay: float) -> bool:
    """Take in a forecast's time and when it was made, once all that it may use has been learned."""
    if time < TIMELESS_END < Cadence(node + CADENCE).furthest:
        return False
    _note_time(node, time)
    cadence, frontier, step = Cadence(node + CADENCE), Series(node).frontier, step_of(node)
    if frontier != cadence.frontier:
        # One outage at most doubles what counts as usual. Two in a row are the new usual.
        most = max(cadence.last_silence, 2 * cadence.usual_silence + step)
        learned = cadence.silence if cadence.deliveries < _YOUNG_DELIVERIES else min(cadence.silence, most)
        cadence.usual_silence = max(cadence.usual_silence * _SILENCE_DECAY + 1e-200, learned)
        cadence.frontier, cadence.last_silence, cadence.silence = frontier, cadence.silence, 0.0
        cadence.deliveries += 1
    cadence.made = made
    heard = frontier if frontier > TIMELESS_END else max(frontier, cadence.first)
    silence = made - delay * (time > TIMELESS_END) - hold_of(node) - heard
    is_overdue = step > 0 and silence > patience(node)
    if not is_overdue or cadence.deliveries >= _YOUNG_DELIVERIES:
        cadence.silence = max(cadence.silence, silence)
    return is_overdue
