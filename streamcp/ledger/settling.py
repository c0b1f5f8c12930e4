"""Learns how long a series' readings take to become final, and holds them back until they are.

A revision matters as far as it is large beside the error itself. Once such revisions are routine, a
method learns a reading only when it has had its revision, or has passed the age at which they come.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, free_tree
from streamcp.jit.pointers import Pointer, words
from streamcp.ledger.layout import (
    CADENCE,
    ENTRY_WORDS,
    INTERVALS,
    NONE,
    RELEARNING,
    SETTLING,
    Cadence,
    Relearning,
    Run,
    Series,
    Settling,
    Slot,
)
from streamcp.ledger.storage import entry_at, locate, slot_at

_WINDOW, _FEWEST, _PARTS = 240, 24, 4  # Revisions are routine if they run through every part of a window.
_ROUTINE, _STILL_ROUTINE = 20, 7  # The mean of `Slot.moved` that starts a hold, and that keeps one.
_DOUBT = 30  # What it takes beyond that while the window is nearly empty.
_NOTABLE = 5
_OUTLYING_AGES = 0.1
_OCTAVES = 32
_STRAGGLERS = 3
_LEAST_REVIEW, _SLOTS_PER_REVIEW = 8, 32


@inlined
def final_until(node: Pointer) -> float:
    """The latest time whose reading counts as final."""
    settling = Settling(node + SETTLING)
    if not settling.is_holding:
        return math.inf
    aged = settling.newest - settling.hold - Cadence(node + CADENCE).step / 2
    return max(aged, settling.revised_until)


@inlined
def note_reading(run: Run, node: Pointer, time: float) -> None:
    settling = Settling(node + SETTLING)
    # One late reading is a straggler. Several in a row show that the newest was misdated.
    settling.stragglers = settling.stragglers + 1 if time < settling.newest else 0
    if not 0 < settling.stragglers < _STRAGGLERS:
        settling.newest, settling.stragglers = time, 0
    if settling.is_holding:
        _count_toward_review(node)


@kernel
def note_revision(run: Run, node: Pointer, slot: Slot, old: float) -> float:
    """Returns how much it matters, from 0 to 1."""
    settling, entry = Settling(node + SETTLING), entry_at(run, node, slot.last)
    bounds = words(entry) + ENTRY_WORDS
    center = (bounds[0] + bounds[1]) / 2
    center = center if math.isfinite(center) else entry.forecast
    share = abs(slot.actual - old) / (abs(slot.actual - center) + abs(old - center))
    moved = int(100 * share) if Series(node).kind == INTERVALS else 100
    age = max(settling.newest - slot.time, 0.0)
    if settling.hold <= 2 * age:
        settling.revised_until = min(slot.time, settling.newest)
    if moved >= _NOTABLE:
        slot.age, slot.moved = age, max(slot.moved, moved)
        _count_toward_review(node)
    return moved / 100


@inlined
def _count_toward_review(node: Pointer) -> None:
    Settling(node + SETTLING).until_review -= 1
    if Settling(node + SETTLING).until_review <= 0:
        _review(node)


@inlined
def _usual_age(node: Pointer, step: float) -> float:
    """The age by which all but a few revisions have come, to within a factor of two above."""
    weights, total = allocate(2 * _OCTAVES, 0), 0.0
    oldest = weights + _OCTAVES
    for place in range(Series(node).slot_count):
        slot = slot_at(node, place)
        if slot.moved:
            octave = int(min(math.log2(1 + slot.age / step), _OCTAVES - 1))
            weights[octave], oldest[octave] = weights[octave] + slot.moved, max(oldest[octave], slot.age)
            total += slot.moved
    octave, above = _OCTAVES - 1, weights[_OCTAVES - 1]
    while octave and above <= _OUTLYING_AGES * total:
        octave -= 1
        above += weights[octave]
    age = float(oldest[octave])
    free_tree(weights)
    return age


@inlined
def _tells(slot: Slot) -> bool:
    """A zero that stood says nothing: a placeholder for solar output is right all night."""
    return slot.last != NONE and math.isfinite(slot.actual) and slot.actual != 0


@kernel
def _review(node: Pointer) -> None:
    settling, step = Settling(node + SETTLING), Cadence(node + CADENCE).step
    settling.until_review = max(_LEAST_REVIEW, Series(node).slot_count // _SLOTS_PER_REVIEW)
    if not step > 0:
        return
    age = _usual_age(node, step)
    place, count = locate(node, settling.newest - age - step / 2), 0
    while place and count < _WINDOW:
        place -= 1
        count += _tells(slot_at(node, place))
    if count < _FEWEST:
        return
    is_routine, part = True, count // _PARTS
    least = _STILL_ROUTINE if settling.is_holding else _ROUTINE + _DOUBT * (1 - count / _WINDOW)
    for _ in range(_PARTS):
        moved = seen = 0
        while seen < part:
            if _tells(slot_at(node, place)):
                moved, seen = moved + slot_at(node, place).moved, seen + 1
            place += 1
        is_routine &= moved >= part * least
    if is_routine and not settling.is_holding:
        Relearning(node + RELEARNING).deep_damage = math.inf  # All that was learned came too early.
    settling.is_holding, settling.hold = is_routine, age if is_routine else 0.0
