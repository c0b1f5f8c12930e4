"""Why the ledger refuses an event, and how a caller can tell beforehand that it will refuse none."""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import exists
from streamcp.jit.pointers import Pointer, words
from streamcp.ledger.history.sealing import block_at, blocks_before
from streamcp.ledger.layout import (
    DATED,
    HAS_FORECAST,
    HISTORY,
    MAX_CELLS,
    MAX_FORECASTS_PER_TIME,
    MIXED_ZONES,
    NAIVE_TIME,
    NO_RECORD,
    NOT_A_NUMBER,
    OFFSET_TIME,
    PROBABILITIES,
    SETS,
    TEXT_LABEL,
    WRONG_CLOCK,
    WRONG_KIND,
    History,
    Run,
    Series,
)
from streamcp.ledger.storage import locate, series_at, slot_at


@inlined
def objection(run: Run, node: Pointer, flags: int, time: float) -> int:
    has_forecasts = exists(node) and Series(node).cell_count > 0
    is_sets = bool(run.sets_only or (Series(node).kind == SETS if has_forecasts else flags & PROBABILITIES))
    if flags & HAS_FORECAST and is_sets != bool(flags & PROBABILITIES):
        return WRONG_KIND
    if flags & TEXT_LABEL and not is_sets:
        return NOT_A_NUMBER
    if exists(node) and not math.isnan(time):
        # The majority decides, so that one wrong event cannot.
        dated, ticks = Series(node).dated_events, Series(node).tick_events
        if (ticks > max(dated, 1)) if flags & DATED else (dated > max(ticks, 1)):
            return WRONG_CLOCK
        naive, offset = Series(node).naive_events, Series(node).offset_events
        if (flags & NAIVE_TIME and offset > naive) or (flags & OFFSET_TIME and naive > offset):
            return MIXED_ZONES
    return MIXED_ZONES if flags & NAIVE_TIME and flags & OFFSET_TIME else NO_RECORD


@inlined
def _most_forecasts(node: Pointer, first: float, last: float) -> int:
    """At least as many as any time in this range has."""
    place, most = locate(node, first), 0
    while place < Series(node).slot_count and slot_at(node, place).time <= last:
        place, most = place + 1, max(most, slot_at(node, place).count)
    for index in range(blocks_before(node, first), History(node + HISTORY).block_count):
        most = max(most, block_at(node, index).entry_count) if block_at(node, index).first <= last else most
    return most


@inlined
def may_refuse_between(run: Run, index: int, flags: int, count: int, first: float, last: float) -> bool:
    """False only if a series accepts any `count` events for these times whose flags together are these."""
    node, cells, forecasts = series_at(run.root, index), 0, 0
    if exists(node):
        cells, forecasts = Series(node).cell_count, _most_forecasts(node, first, last)
    is_crowded = cells + count > MAX_CELLS or forecasts + count > MAX_FORECASTS_PER_TIME
    return is_crowded or objection(run, node, flags, 0.0) != NO_RECORD


@entry_point
def may_refuse(run_address: int, index: int, flags: int, count: int) -> bool:
    return may_refuse_between(Run(words(run_address)), index, flags, count, -math.inf, math.inf)
