"""Learns what becomes of a series' readings, and so how far to trust the newest ones.

A reading is judged when it is revised, or when it has stood past the age at which revisions come. While
revisions are routine, a new reading is learned at once, corrected by the usual revision. While a fifth of
the readings prove useless, as placeholders do, each is held back until it has been judged. A time's first,
second and third readings are followed apart, since a placeholder may give way to one that is still low.

Revisions that arrive together count for little, since one restatement says nothing of the readings to come.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer
from streamcp.kernels.clip import clip
from streamcp.kernels.durations import DAY
from streamcp.ledger.history.edits import note_edit
from streamcp.ledger.history.sealing import unseal
from streamcp.ledger.layout import (
    CADENCE,
    INTERVALS,
    NONE,
    READINGS,
    REVISED,
    VERSIONS,
    Cadence,
    Readings,
    Revisions,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.step import step_of
from streamcp.ledger.storage import entry_at, is_dated, locate, revisions_of, slot_at

_RATE, _BIAS_RATE, _SIZE_RATE = 1 / 720, 1 / 60, 1 / 24
_PRIOR = 12.0  # Readings that count as having stood before the first.
_BATCH_WEIGHT = 0.18  # Just short of what starts a hold.
_ROUTINE, _USELESS, _STILL_USELESS = 0.3, 0.2, 0.07  # Shares of the readings.
_FAR_OFF = 3.0  # A reading is useless if it is so many usual errors from the next one...
_NOTABLE_BIAS = 0.25  # ...and is corrected if the usual revision is so many.
_STOOD_RUN = 24  # So many readings in a row, and a day's, show that the revisions have ended.
_AGE_RATE = 0.02
_STRAGGLERS = 3


@inlined
def _is_routine(revisions: Revisions) -> bool:
    return revisions.revised_share > _ROUTINE


@inlined
def _followed(node: Pointer) -> range:
    return range(VERSIONS if Readings(node + READINGS).is_revised else 0)


@inlined
def is_provisional(node: Pointer) -> bool:
    return _is_routine(revisions_of(node, 0)) or hold_of(node) > 0


@inlined
def hold_of(node: Pointer) -> float:
    hold = 0.0
    for version in _followed(node):
        hold = max(hold, revisions_of(node, version).age if revisions_of(node, version).is_holding else 0.0)
    return hold


@inlined
def _aged_until(node: Pointer, revisions: Revisions) -> float:
    return Readings(node + READINGS).newest - revisions.age - step_of(node) / 2


@inlined
def final_until(node: Pointer) -> float:
    """The latest time whose reading may be learned."""
    until = math.inf
    for version in _followed(node):
        revisions = revisions_of(node, version)
        if revisions.is_holding:
            until = min(until, max(_aged_until(node, revisions), revisions.revised_until))
    return until


@inlined
def judged_until(node: Pointer) -> float:
    """The latest time whose `estimate` will change only if its reading does."""
    until = math.inf
    for version in _followed(node):
        until = min(until, revisions_of(node, version).judged_until)
    return until


@inlined
def _corrected(revisions: Revisions, reading: float) -> float:
    is_notable = abs(revisions.bias) * revisions.level > _NOTABLE_BIAS * revisions.error
    return reading * (1 + revisions.bias) if is_notable else reading


@kernel
def estimate(node: Pointer, slot: Slot) -> float:
    """The value to learn for a time: its reading, with the revisions that it usually has yet to get."""
    value = slot.actual
    for version in _followed(node):
        revisions = revisions_of(node, version)
        if version >= slot.marks & REVISED and _is_routine(revisions) and slot.time > revisions.judged_until:
            value = _corrected(revisions, value)
    return value


@kernel
def first_estimate(node: Pointer, slot: Slot) -> float:
    """The same as it was at first, from which a replay learns how far to trust the newest readings."""
    if not (slot.marks & REVISED and _is_routine(revisions_of(node, 0))) or hold_of(node):
        return estimate(node, slot)
    value = slot.first
    for version in range(VERSIONS):
        value = (
            _corrected(revisions_of(node, version), value)
            if _is_routine(revisions_of(node, version))
            else value
        )
    return value


@kernel
def _judge(run: Run, node: Pointer, slot: Slot, old: float, revisions: Revisions) -> None:
    new = slot.actual
    forecast, is_revised = entry_at(run, node, slot.last).forecast, old != new
    revisions.judged += 1
    rate, is_useless = max(_RATE, 1 / (revisions.judged + _PRIOR)), is_revised
    if Series(node).kind == INTERVALS:
        error, limit = new - forecast - revisions.mean_error, _FAR_OFF * revisions.error
        error = clip(error, 4 * limit) if limit else error
        revisions.mean_error += _BIAS_RATE * error
        size_rate = _SIZE_RATE if revisions.error else 1.0
        revisions.error += size_rate * (abs(error) - revisions.error)
        revisions.level += size_rate * (abs(old) - revisions.level)
        miss, size = new - old * (1 + revisions.bias), max(abs(old), revisions.level)
        if size > 0:
            change = clip(miss, _FAR_OFF * revisions.error) / size * (old / size)
            revisions.bias = clip(revisions.bias + max(_BIAS_RATE, rate) * change, 1.0)
        is_far = abs(new - _corrected(revisions, old)) > _FAR_OFF * revisions.error
        is_useless &= old == 0 or old == forecast or is_far
    if is_revised:
        rate = min(rate, _BATCH_WEIGHT - revisions.batch_weight)
        revisions.batch_weight += rate
    revisions.revised_share += rate * (is_revised - revisions.revised_share)
    revisions.useless_share += rate * (is_useless - revisions.useless_share)
    revisions.stood = 0 if is_revised else revisions.stood + 1
    is_holding = revisions.useless_share > (_STILL_USELESS if revisions.is_holding else _USELESS)
    if is_holding and not revisions.is_holding:
        note_edit(run, node, Series(node).frontier, False)  # The replay will stop short of what is held.
    revisions.is_holding, revisions.has_held = is_holding, revisions.has_held or is_holding


@kernel
def note_revision(run: Run, node: Pointer, slot: Slot, old: float, revisions: Revisions) -> None:
    """For a time that has a forecast."""
    readings, step = Readings(node + READINGS), step_of(node)
    age, readings.is_revised = max(readings.newest - slot.time, 0.0), 1
    if revisions.judged_until == math.inf:
        # The readings before count as having stood, unless the series has needed holding before.
        earlier = (slot.time - Cadence(node + CADENCE).first) / step * (not revisions.has_held)
        revisions.judged_until, revisions.judged = slot.time, min(earlier, 1 / _RATE) if earlier > 0 else 0.0
        revisions.age = revisions.batch_age = age
    if not revisions.is_batch_open:
        revisions.age += _AGE_RATE * (revisions.batch_age - revisions.age)
        revisions.is_batch_open, revisions.batch_weight, revisions.batch_age = 1, 0.0, 0.0
    if age > revisions.batch_age:
        revisions.batch_age = min(age, 2 * revisions.age + step)  # One stray moves it only so far.
        revisions.age = max(revisions.age, revisions.batch_age)
    if revisions.age <= 2 * age:
        revisions.revised_until = min(slot.time, readings.newest)
    _judge(run, node, slot, old, revisions)


@inlined
def note_reading(run: Run, node: Pointer, time: float) -> None:
    """For a time's first value. Slots and entries may move."""
    readings = Readings(node + READINGS)
    # One late reading is a straggler. Several in a row show that the newest was misdated.
    readings.stragglers = readings.stragglers + 1 if time < readings.newest else 0
    if not 0 < readings.stragglers < _STRAGGLERS:
        readings.newest, readings.stragglers = time, 0
    followed, readings.is_revised = _followed(node), 0
    for version in followed:
        if revisions_of(node, version).judged_until < math.inf:
            _judge_aged(run, node, version)
            readings.is_revised = 1


@kernel
def _judge_aged(run: Run, node: Pointer, version: int) -> None:
    revisions = revisions_of(node, version)
    start, until, revisions.is_batch_open = revisions.judged_until, _aged_until(node, revisions), 0
    if until <= start:
        revisions.judged_until = min(start, Readings(node + READINGS).newest)
        return
    unseal(run, node, start, until)
    for place in range(locate(node, start), locate(node, until)):
        slot = slot_at(node, place)
        # A zero that stood says nothing: a placeholder for solar output is right all night.
        if (
            slot.last != NONE
            and math.isfinite(slot.actual)
            and slot.actual != 0
            and slot.marks & REVISED <= version
        ):
            _judge(run, node, slot, slot.actual, revisions)
    revisions.judged_until = until
    if revisions.stood >= max(_STOOD_RUN, DAY / step_of(node) if is_dated(node) else 0.0):
        revisions.judged_until, revisions.stood, revisions.is_holding = math.inf, 0, 0
        revisions.revised_share = revisions.useless_share = revisions.bias = 0.0
        revisions.error = revisions.mean_error = 0.0
