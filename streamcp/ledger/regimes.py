"""Follows the size of a series' errors, so that absurd stretches and changes of unit leave no mark.

A surprising error has a checkpoint taken before it is learned. An excursion is a run of errors that are
far larger or far smaller than usual. If it lasts, the method restarts from its beginning, and the times
before are `FORMER`. If it ends, its times are `ABSURD`, and the method relearns without them. If it never
ends it is the new usual, and the former times are `OBSOLETE`. Excursions that keep coming are the series'
nature, and soon stop counting.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, release
from streamcp.jit.pointers import Pointer
from streamcp.ledger.layout import (
    ABSURD,
    CHECKPOINT,
    FORMER,
    OBSOLETE,
    REGIME,
    RELEARNING,
    Cell,
    Regime,
    Relearning,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.relearning import take_checkpoint
from streamcp.ledger.storage import cell_at, entry_at, is_dated, locate, slot_at, was_learned

_YOUTH, _RATE = 24, 0.005
_SURPRISE, _QUIET = 5.0, 256  # A checkpoint gives way only to a surprise that follows so many quiet times.
_WILD, _STILL_WILD = 25.0, 6.0  # Times the usual error: to start an excursion, and to go on with it.
_TAME, _STILL_TAME, _TAME_ON_AVERAGE = 1 / 12, 1 / 4, 1 / 30
_SHORTEST = 3  # An absurd stretch weighs as much as so many wild errors.
_ENDING, _EARLY_ENDING = 8, 2
_LASTING, _LASTING_TIMES, _LASTING_TICKS = 3 * 86_400e6, 16, 72
_PERMANENT = 1000
_HABIT, _HABIT_DECAY = 4.0, 0.999  # After an excursion, the next must be so many times more extreme.
_HARMLESS, _MOST_DAMAGE = 0.25, 50.0


@inlined
def _cell_of(run: Run, node: Pointer, slot: Slot) -> Cell:
    return cell_at(node, entry_at(run, node, slot.last).cell)


@inlined
def _error_of(run: Run, node: Pointer, slot: Slot) -> float:
    return abs(slot.actual - entry_at(run, node, slot.last).forecast)


@inlined
def damage_of(run: Run, node: Pointer, slot: Slot, old: float) -> float:
    """How many wrong lessons a correction counts for."""
    ratio = abs(slot.actual - old) / _cell_of(run, node, slot).usual_error
    return min(max(ratio / _SURPRISE, 1.0), _MOST_DAMAGE) if ratio > _HARMLESS else 0.0


@inlined
def _is_off(regime: Regime, ratio: float) -> bool:
    return ratio > _STILL_WILD if regime.direction > 0 else regime.direction < 0 and ratio < _STILL_TAME


@inlined
def follow_regime(run: Run, node: Pointer, slot: Slot) -> None:
    """Before a new time is learned. Its error is set against the usual one of its horizon and group."""
    regime, cell, error = Regime(node + REGIME), _cell_of(run, node, slot), _error_of(run, node, slot)
    if error == 0:
        return
    cell.errors_seen += 1
    if cell.errors_seen <= _YOUTH:
        cell.usual_error += (error - cell.usual_error) / cell.errors_seen
        return
    ratio = error / cell.usual_error
    regime.quiet += 1
    regime.habit = regime.habit * _HABIT_DECAY if regime.habit > _RATE else 0.0
    if ratio > _SURPRISE:
        _meet_surprise(run, node, slot.time, ratio)
    elif ratio < _TAME and not regime.direction:
        _begin(regime, -1, slot.time)
    if _is_off(regime, ratio):
        regime.length, regime.total, regime.ordinary_run = regime.length + 1, regime.total + ratio, 0
        regime.start = min(regime.start, slot.time)
        if regime.length > _SHORTEST:
            _go_on(run, node, slot.time)
        return
    cell.usual_error *= 1 + max(_RATE, 1 / cell.errors_seen) * (min(ratio, _WILD) - 1)
    regime.ordinary_run += 1
    if regime.direction and regime.is_saved:
        if regime.ordinary_run >= _ENDING:
            _end(run, node)
    elif regime.ordinary_run >= _EARLY_ENDING:
        regime.direction = 0


@inlined
def _begin(regime: Regime, direction: int, time: float) -> None:
    regime.direction, regime.start, regime.length, regime.total = direction, time, 0, 0.0
    regime.is_saved = direction > 0


@kernel
def _meet_surprise(run: Run, node: Pointer, time: float, ratio: float) -> None:
    regime, relearning = Regime(node + REGIME), Relearning(node + RELEARNING)
    if regime.direction <= 0 and not regime.is_restarted:
        is_old = relearning.lessons - relearning.checkpoint_at >= _QUIET
        if regime.quiet >= _QUIET or (ratio > _WILD and is_old) or not exists(child(node, CHECKPOINT)):
            take_checkpoint(run, node)
        if ratio > _WILD:
            _begin(regime, 1, time)
    regime.quiet = 0


@inlined
def _extremeness(regime: Regime) -> float:
    """From 1, an excursion is extreme in a series that has had none."""
    mean = regime.total / max(regime.length, 1)
    return max(mean / _WILD, _TAME_ON_AVERAGE / mean)


@inlined
def _is_extreme(regime: Regime) -> bool:
    return _extremeness(regime) > 1 + regime.habit


@kernel
def _go_on(run: Run, node: Pointer, time: float) -> None:
    regime = Regime(node + REGIME)
    if regime.length >= _PERMANENT:
        _remark(node, math.inf, FORMER, OBSOLETE)
        if regime.is_restarted:
            release(node, CHECKPOINT)
        for index in range(Series(node).cell_count):
            cell_at(node, index).errors_seen = 0
            cell_at(node, index).usual_error = 0.0
        regime.direction = regime.is_restarted = 0
    elif _extremeness(regime) > 1 and not regime.is_restarted:
        progress = regime.length / _LASTING_TICKS
        if is_dated(node):
            progress = min(regime.length / _LASTING_TIMES, (time - regime.start) / _LASTING)
        if not regime.is_saved and 3 * progress >= 1:  # Longer than any night.
            take_checkpoint(run, node)
            regime.is_saved = 1
        if progress >= 1 and _is_extreme(regime):
            _remark(node, regime.start, 0, FORMER)
            regime.is_restarted, Relearning(node + RELEARNING).deep_damage = 1, math.inf


@kernel
def _remark(node: Pointer, before: float, old: int, new: int) -> None:
    """Among the slots before a time, put the new mark in the place of the old."""
    for place in range(locate(node, before)):
        slot = slot_at(node, place)
        if slot.marks & old == old:
            slot.marks = slot.marks & ~old | new


@kernel
def _end(run: Run, node: Pointer) -> None:
    regime, relearning = Regime(node + REGIME), Relearning(node + RELEARNING)
    if regime.is_restarted or (regime.total > _SHORTEST * _WILD and _is_extreme(regime)):
        absurd = 0
        for place in range(locate(node, regime.start), Series(node).slot_count):
            slot = slot_at(node, place)
            if not was_learned(run, node, slot):
                continue
            if _is_off(regime, _error_of(run, node, slot) / _cell_of(run, node, slot).usual_error):
                slot.marks |= ABSURD
                absurd += 1
        if regime.is_restarted:
            _remark(node, math.inf, FORMER, 0)
            relearning.deep_damage = 0.0
        if absurd or regime.is_restarted:
            relearning.damage = math.inf
            regime.habit = _HABIT * (1 + regime.habit) - 1
    elif 1 < _extremeness(regime) <= 1 + regime.habit:
        regime.habit = max(regime.habit, _HABIT * _extremeness(regime) - 1)
    regime.direction = regime.is_restarted = 0
