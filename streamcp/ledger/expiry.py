"""What a series gives up when it holds more than `max_open` open forecasts and waiting outcomes."""

import math

from streamcp.jit.compiler import kernel
from streamcp.jit.pointers import Pointer
from streamcp.ledger.layout import IGNORED, NONE, OPEN, READY, SETTLED, UNSETTLED, Run, Series
from streamcp.ledger.storage import (
    dequeue_time,
    entry_at,
    first_entry,
    free_entry,
    is_vacant,
    locate,
    next_entry,
    slot_at,
    unlink_first,
)


@kernel
def expire_one(run: Run, node: Pointer, now: float) -> None:
    """The oldest goes if it is overdue, or if `now` is NaN. Otherwise the forecast furthest ahead does."""
    series = Series(node)
    place = locate(node, series.oldest_pending)
    while slot_at(node, place).stage >= SETTLED or is_vacant(slot_at(node, place)):
        place += 1
    slot, furthest, expired = slot_at(node, place), slot_at(node, series.slot_count - 1), 1
    series.oldest_pending = slot.time
    if slot.time > now and furthest.stage == UNSETTLED and furthest.last != NONE:
        slot = furthest
    if slot.last == NONE:
        slot.actual = slot.first = math.nan
    elif slot.stage == UNSETTLED:
        index = unlink_first(run, node, slot)
        expired = entry_at(run, node, index).stage == OPEN
        free_entry(run, node, index)
        series.slot_count -= is_vacant(furthest)
    else:
        dequeue_time(node)
        slot.stage, index, expired = SETTLED, first_entry(run, node, slot), 0
        while index != NONE:
            if entry_at(run, node, index).stage == READY:
                entry_at(run, node, index).stage = IGNORED
                expired += 1
            index = next_entry(run, node, slot, index)
    series.pending -= expired
    series.expired += expired
    run.expired += expired
