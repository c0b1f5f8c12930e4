"""Starts a new series with a copy of another's calibration."""

import math

from streamcp.jit.compiler import compact_entry_point, inlined
from streamcp.jit.nodes import allocate, child, copy_tree, ensure, exists, free_tree, release
from streamcp.jit.pointers import Pointer, move, words
from streamcp.ledger.history.base import take_base, week_of
from streamcp.ledger.history.replay import go_back, is_edited
from streamcp.ledger.history.sealing import unseal
from streamcp.ledger.layout import (
    BASE,
    CADENCE,
    CADENCE_WORDS,
    CELLS,
    HOURS,
    IDLE,
    IGNORED,
    INTERVALS,
    LIKENESS,
    LIKENESS_HOURS,
    NONE,
    SCALED,
    SHARED,
    VOTES,
    Cadence,
    Likeness,
    Run,
    Series,
)
from streamcp.ledger.learning import learn_until
from streamcp.ledger.storage import (
    entry_at,
    first_entry,
    is_dated,
    locate,
    next_entry,
    open_series,
    series_at,
    slot_at,
)
from streamcp.ledger.units import hour_of, scaling_of

STARTED, HAS_HISTORY, NOTHING_LEARNED = range(3)
_MOST_TIMES = 700  # That are compared, where a week has more.


@inlined
def _describe(run: Run, old: Pointer, likeness: Pointer) -> None:
    """The mean size of the last week's forecasts at each hour, as the method saw them."""
    counts, total, count = allocate(HOURS, 0), 0.0, 0
    present = locate(old, Series(old).frontier)
    for place in range(max(present - min(week_of(run, old), _MOST_TIMES), 0), present + 1):
        slot = slot_at(old, min(place, Series(old).slot_count - 1))
        index, hour = first_entry(run, old, slot), hour_of(old, slot.time)
        while index != NONE:
            entry = entry_at(run, old, index)
            if entry.stage != IGNORED and not entry.flags & IDLE:
                value = abs(entry.forecast) / (scaling_of(old, index).unit if entry.flags & SCALED else 1.0)
                likeness[LIKENESS_HOURS + hour] += value
                counts[hour], total, count = counts[hour] + 1, total + value, count + 1
            index = next_entry(run, old, slot, index)
    for hour in range(HOURS):
        size = likeness[LIKENESS_HOURS + hour]
        likeness[LIKENESS_HOURS + hour] = size / counts[hour] if counts[hour] else total / max(count, 1)
    free_tree(counts)
    Likeness(likeness).left, Likeness(likeness).is_dated = count, is_dated(old)
    Likeness(likeness).has_capacity = Series(old).unit_per_capacity > 0


@inlined
def _copy_calibration(run: Run, old: Pointer, node: Pointer) -> None:
    series, other = Series(node), Series(old)
    series.kind, series.cell_count, series.unit_per_capacity = (
        other.kind,
        other.cell_count,
        other.unit_per_capacity,
    )
    series.entry_words, series.borrowed_until = other.entry_words, other.frontier
    copy_tree(child(old, SHARED), node, SHARED)
    copy_tree(child(old, CELLS), node, CELLS)
    for index in range(series.cell_count):
        release(child(node, CELLS), 2 * index + 1)  # The monitor starts anew.
    cadence, known = Cadence(node + CADENCE), Cadence(old + CADENCE)
    cadence.step, cadence.is_regular, cadence.gap_count = known.step, known.is_regular, known.gap_count
    move(node + (CADENCE + CADENCE_WORDS - VOTES), old + (CADENCE + CADENCE_WORDS - VOTES), VOTES)
    if series.kind == INTERVALS and other.slot_count:
        _describe(run, old, ensure(node, LIKENESS, LIKENESS_HOURS + HOURS, 0))
    take_base(run, node, BASE)


@compact_entry_point
def start_like(run_address: int, index: int, old_index: int) -> int:
    run = Run(words(run_address))
    node, old = series_at(run.root, index), series_at(run.root, old_index)
    if exists(node) and Series(node).cell_count:
        return HAS_HISTORY
    if not (exists(old) and Series(old).cell_count and exists(child(old, BASE)) | (Series(old).times > 0)):
        return NOTHING_LEARNED
    holder = allocate(0, 1)
    copy_tree(old, holder, 0)
    old = child(holder, 0)
    if is_edited(old):  # What was corrected or retracted must not be passed on.
        frontier = Series(old).frontier
        go_back(run, old, math.inf)
        learn_until(run, old, frontier, frontier, math.nan)
    unseal(run, old, -math.inf, math.inf)
    _copy_calibration(run, old, node if exists(node) else open_series(run, index))
    free_tree(holder)
    return STARTED
