"""Learns what becomes of a series' first readings, and so how far to trust the newest ones.

A reading is judged when it is first revised, or when it has stood past the age at which revisions come. While
revisions are routine, a new reading is learned at once, corrected by the usual revision. While a fifth of
first readings prove useless, as placeholders do, each is held back until it has been judged.

Revisions that arrive together count for little, since one restatement says nothing of the readings to come.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer
from streamcp.kernels.clip import clip
from streamcp.ledger.history.sealing import unseal
from streamcp.ledger.layout import (
    CADENCE,
    DAY,
    INTERVALS,
    NONE,
    REVISED,
    REVISIONS,
    Cadence,
    Revisions,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.step import step_of
from streamcp.ledger.storage import entry_at, is_dated, locate, slot_at

_RATE, _SIZE_RATE = 1 / 240, 1 / 24
_PRIOR = 12.0  # Readings that count as having stood before the first.
_BATCH_WEIGHT = 0.18  # Just short of what starts a hold.
_ROUTINE, _USELESS, _STILL_USELESS = 0.3, 0.2, 0.07  # Shares of the readings.
_FAR_OFF = 3.0  # A reading is useless if it is so many usual errors from the final value...
_NOTABLE_BIAS = 0.25  # ...and is corrected if the usual revision is so many.
_STOOD_RUN = 24  # So many readings in a row, and a day's, show that the revisions have ended.
_AGE_RATE = 0.02
_STRAGGLERS = 3


@inlined
def is_provisional(node: Pointer) -> bool:
    revisions = Revisions(node + REVISIONS)
    return revisions.revised_share > _ROUTINE or revisions.is_holding != 0


@inlined
def hold_of(node: Pointer) -> float:
    revisions = Revisions(node + REVISIONS)
    return revisions.age if revisions.is_holding else 0.0


@inlined
def _aged_until(node: Pointer) -> float:
    return Revisions(node + REVISIONS).newest - Revisions(node + REVISIONS).age - step_of(node) / 2


@inlined
def final_until(node: Pointer) -> float:
    """The latest time whose reading may be learned."""
    revisions = Revisions(node + REVISIONS)
    return max(_aged_until(node), revisions.revised_until) if revisions.is_holding else math.inf


@inlined
def _corrected(revisions: Revisions, reading: float) -> float:
    is_notable = abs(revisions.bias) * revisions.level > _NOTABLE_BIAS * revisions.error
    return reading * (1 + revisions.bias) if is_notable else reading


@inlined
def estimate(node: Pointer, slot: Slot) -> float:
    """The value to learn for a time."""
    revisions = Revisions(node + REVISIONS)
    if revisions.revised_share > _ROUTINE and slot.time > revisions.judged_until and not slot.marks & REVISED:
        return _corrected(revisions, slot.actual)
    return slot.actual


@inlined
def first_estimate(node: Pointer, slot: Slot) -> float:
    """The value that a time had at first, from which a replay learns how far to trust the newest ones."""
    revisions = Revisions(node + REVISIONS)
    if revisions.revised_share > _ROUTINE and slot.marks & REVISED and not revisions.is_holding:
        return _corrected(revisions, slot.first)
    return estimate(node, slot)


@kernel
def _judge(run: Run, node: Pointer, slot: Slot) -> None:
    revisions, first, final = Revisions(node + REVISIONS), slot.first, slot.actual
    forecast, is_revised = entry_at(run, node, slot.last).forecast, first != final
    revisions.judged += 1
    rate, is_useless = max(_RATE, 1 / (revisions.judged + _PRIOR)), is_revised
    if Series(node).kind == INTERVALS:
        error, limit = abs(final - forecast), _FAR_OFF * revisions.error
        size_rate = _SIZE_RATE if revisions.error else 1.0
        revisions.error += size_rate * (min(error, 4 * limit if limit else error) - revisions.error)
        revisions.level += size_rate * (abs(first) - revisions.level)
        miss, size = final - first * (1 + revisions.bias), max(abs(first), revisions.level)
        if size > 0:
            change = clip(miss, _FAR_OFF * revisions.error) / size * (first / size)
            revisions.bias = clip(revisions.bias + max(4 * _RATE, rate) * change, 1.0)
        is_far = abs(final - _corrected(revisions, first)) > _FAR_OFF * revisions.error
        is_useless &= first == 0 or first == forecast or is_far
    if is_revised:
        rate = min(rate, _BATCH_WEIGHT - revisions.batch_weight)
        revisions.batch_weight += rate
    revisions.revised_share += rate * (is_revised - revisions.revised_share)
    revisions.useless_share += rate * (is_useless - revisions.useless_share)
    revisions.stood = 0 if is_revised else revisions.stood + 1
    revisions.is_holding = revisions.useless_share > (_STILL_USELESS if revisions.is_holding else _USELESS)


@kernel
def note_revision(run: Run, node: Pointer, slot: Slot) -> None:
    """For the first revision of a time that has a forecast."""
    revisions, step = Revisions(node + REVISIONS), step_of(node)
    age = max(revisions.newest - slot.time, 0.0)
    if revisions.judged_until == math.inf:
        earlier = (slot.time - Cadence(node + CADENCE).first) / step
        revisions.judged_until, revisions.judged = slot.time, min(earlier, 1 / _RATE) if earlier > 0 else 0.0
        revisions.age = revisions.batch_age = age
    if not revisions.is_batch_open:
        revisions.age += _AGE_RATE * (revisions.batch_age - revisions.age)
        revisions.is_batch_open, revisions.batch_weight, revisions.batch_age = 1, 0.0, 0.0
    if age > revisions.batch_age:
        revisions.batch_age = min(age, 2 * revisions.age + step)  # One stray moves it only so far.
        revisions.age = max(revisions.age, revisions.batch_age)
    if revisions.age <= 2 * age:
        revisions.revised_until = min(slot.time, revisions.newest)
    _judge(run, node, slot)


@inlined
def note_reading(run: Run, node: Pointer, time: float) -> None:
    """For a time's first value. Slots and entries may move."""
    revisions = Revisions(node + REVISIONS)
    # One late reading is a straggler. Several in a row show that the newest was misdated.
    revisions.stragglers = revisions.stragglers + 1 if time < revisions.newest else 0
    if not 0 < revisions.stragglers < _STRAGGLERS:
        revisions.newest, revisions.stragglers = time, 0
    if revisions.judged_until < math.inf:
        _judge_aged(run, node)


@kernel
def _judge_aged(run: Run, node: Pointer) -> None:
    revisions, until = Revisions(node + REVISIONS), _aged_until(node)
    start, revisions.is_batch_open = revisions.judged_until, 0
    if until <= start:
        revisions.judged_until = min(start, revisions.newest)
        return
    unseal(run, node, start, until)
    for place in range(locate(node, start), locate(node, until)):
        slot = slot_at(node, place)
        # A zero that stood says nothing: a placeholder for solar output is right all night.
        if slot.last != NONE and math.isfinite(slot.actual) and slot.actual != 0 and not slot.marks & REVISED:
            _judge(run, node, slot)
    revisions.judged_until = until
    if revisions.stood >= max(_STOOD_RUN, DAY / step_of(node) if is_dated(node) else 0.0):
        revisions.judged_until, revisions.stood, revisions.is_holding = math.inf, 0, 0
        revisions.revised_share = revisions.useless_share = revisions.bias = revisions.error = 0.0
