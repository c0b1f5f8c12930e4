"""Follows the size of a series' errors, so that absurd stretches and changes of unit leave no mark.

A surprising error has a checkpoint taken before it is learned. An excursion is a run of errors that are
far larger or far smaller than usual. If it lasts, the method restarts from its beginning, and the times
before are `FORMER`. If it ends, its times are `ABSURD`, and the method relearns without them. If it never
ends it is the new usual, and the former times are `OBSOLETE`.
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
    Regime,
    Relearning,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.relearning import take_checkpoint
from streamcp.ledger.storage import entry_at, is_dated, locate, slot_at, was_learned

_YOUTH, _RATE = 24, 0.005
_SURPRISE, _QUIET = 5.0, 256  # A checkpoint gives way only to a surprise that follows so many quiet times.
_WILD, _STILL_WILD = 25.0, 6.0  # Times the usual error: to start an excursion, and to go on with it.
_TAME, _STILL_TAME, _TAME_ON_AVERAGE = 1 / 12, 1 / 4, 1 / 30
_SHORTEST = 3  # An absurd stretch weighs as much as so many wild errors.
_ENDING, _EARLY_ENDING = 8, 2
_LASTING, _LASTING_TIMES, _LASTING_TICKS = 3 * 86_400e6, 16, 72
_PERMANENT = 1000
_HARMLESS, _MOST_DAMAGE = 0.25, 50.0


@inlined
def damage_of(node: Pointer, change: float) -> float:
    """How many wrong lessons a correction of this size counts for."""
    ratio = change / Regime(node + REGIME).usual
    return min(max(ratio / _SURPRISE, 1.0), _MOST_DAMAGE) if ratio > _HARMLESS else 0.0


@inlined
def error_size(run: Run, node: Pointer, slot: Slot) -> float:
    return abs(slot.actual - entry_at(run, node, slot.last).forecast)


@inlined
def _is_off(regime: Regime, error: float) -> bool:
    if regime.direction > 0:
        return error > _STILL_WILD * regime.usual
    return regime.direction < 0 and error < _STILL_TAME * regime.usual


@inlined
def follow_regime(run: Run, node: Pointer, slot: Slot) -> None:
    """Before a new time is learned."""
    regime, error = Regime(node + REGIME), error_size(run, node, slot)
    if error == 0:
        return
    regime.count += 1
    if regime.count <= _YOUTH:
        regime.usual += (error - regime.usual) / regime.count
        return
    if error > _SURPRISE * regime.usual:
        _meet_surprise(run, node, slot.time, error)
    elif error < _TAME * regime.usual and not regime.direction:
        _begin(regime, -1, slot.time)
    if _is_off(regime, error):
        regime.length, regime.total, regime.ordinary_run = regime.length + 1, regime.total + error, 0
        regime.start = min(regime.start, slot.time)
        if regime.length > _SHORTEST:
            _go_on(run, node, slot.time)
        return
    regime.usual += max(_RATE, 1 / regime.count) * (min(error, _WILD * regime.usual) - regime.usual)
    regime.ordinary_run += 1
    if regime.direction > 0 or regime.is_restarted:
        if regime.ordinary_run >= _ENDING:
            _end(run, node)
    elif regime.ordinary_run >= _EARLY_ENDING:
        regime.direction = 0


@inlined
def _begin(regime: Regime, direction: int, time: float) -> None:
    regime.direction, regime.start, regime.length, regime.total = direction, time, 0, 0.0
    regime.is_saved = direction > 0


@kernel
def _meet_surprise(run: Run, node: Pointer, time: float, error: float) -> None:
    regime = Regime(node + REGIME)
    if regime.direction <= 0 and not regime.is_restarted:
        is_wild = error > _WILD * regime.usual
        relearning = Relearning(node + RELEARNING)
        is_old = relearning.lessons - relearning.checkpoint_at >= _QUIET
        is_news = regime.count - regime.surprised_at >= _QUIET or (is_wild and is_old)
        if is_news or not exists(child(node, CHECKPOINT)):
            take_checkpoint(run, node)
        if is_wild:
            _begin(regime, 1, time)
    regime.surprised_at = regime.count


@inlined
def _is_extreme(regime: Regime) -> bool:
    mean = regime.total / max(regime.length, 1)
    return not _TAME_ON_AVERAGE * regime.usual <= mean <= _WILD * regime.usual


@kernel
def _go_on(run: Run, node: Pointer, time: float) -> None:
    regime = Regime(node + REGIME)
    if regime.length >= _PERMANENT:
        _remark(node, math.inf, FORMER, OBSOLETE)
        if regime.is_restarted:
            release(node, CHECKPOINT)
        regime.usual, regime.direction, regime.is_restarted = regime.total / regime.length, 0, 0
    elif _is_extreme(regime) and not regime.is_restarted:
        progress = regime.length / _LASTING_TICKS
        if is_dated(node):
            progress = min(regime.length / _LASTING_TIMES, (time - regime.start) / _LASTING)
        if not regime.is_saved and 3 * progress >= 1:  # Longer than any night.
            take_checkpoint(run, node)
            regime.is_saved = 1
        if progress >= 1:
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
    if regime.is_restarted or (regime.total > _SHORTEST * _WILD * regime.usual and _is_extreme(regime)):
        absurd = 0
        for place in range(locate(node, regime.start), Series(node).slot_count):
            slot = slot_at(node, place)
            if was_learned(run, node, slot) and _is_off(regime, error_size(run, node, slot)):
                slot.marks |= ABSURD
                absurd += 1
        if regime.is_restarted:
            _remark(node, math.inf, FORMER, 0)
            relearning.deep_damage = 0.0
        if absurd or regime.is_restarted:
            relearning.damage = math.inf
        if regime.direction > 0:
            # Bursts that keep coming are the series' nature, and so must stop counting as absurd.
            regime.usual *= min(1 + absurd * _RATE * _WILD, 2.0)
    regime.direction = regime.is_restarted = 0
