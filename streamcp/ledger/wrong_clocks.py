"""Moves a series' present back, when it must be a wrong clock's.

New times behind the frontier are either a backfill or true times after a wrong clock. Both are learned.
They are taken for the present once they have gone on long enough, which is soonest when they lie between
older history and a block far ahead. A method that relearns gets here only if it could not go back at once.
"""

import math

from streamcp.jit.compiler import kernel
from streamcp.jit.pointers import Pointer
from streamcp.ledger.history.base import take_base
from streamcp.ledger.history.forgetting import history_length, spans_until
from streamcp.ledger.history.replay import go_back
from streamcp.ledger.history.sealing import unseal
from streamcp.ledger.layout import BASE, CADENCE, HISTORY, PAIRED, QUEUED, Cadence, History, Run, Series
from streamcp.ledger.learning import learn_slot
from streamcp.ledger.storage import binding_of, holds, locate, queue_again, slot_at, was_learned

SHORT_RUN, _LONG_RUN = 24, 200


@kernel
def reconsider_present(run: Run, node: Pointer, time: float) -> None:
    """For a forecast behind the frontier, after a run of new times there. Slots and entries may move."""
    series, present = Series(node), Series(node).last_learned
    if present >= series.frontier:
        return
    unseal(run, node, -math.inf, math.inf)
    History(node + HISTORY).seal_at = max(History(node + HISTORY).seal_at, series.slot_count + SHORT_RUN)
    place = locate(node, present)
    if not holds(node, place, present):
        return
    is_paired = slot_at(node, place).marks & PAIRED
    has_past = place >= series.behind or spans_until(node, present) > 0
    if is_paired and not has_past:
        return
    block = place + 1
    while block < series.slot_count and not was_learned(run, node, slot_at(node, block)):
        block += 1
    is_far = block == series.slot_count or slot_at(node, block).time - time > history_length(run, node)
    is_clear = is_far and has_past and not is_paired
    if (is_paired and not is_far) or (series.behind < _LONG_RUN and not is_clear):
        return
    for other in range(block + 1, series.slot_count):
        if slot_at(node, other).stage == QUEUED:
            learn_slot(run, node, other, True)  # Or it would pass for the true outcome one day.
    queue_again(node)
    if has_past:
        History(node + HISTORY).span_count = spans_until(node, present)
    if binding_of(run, node).relearns:
        go_back(run, node, present)
    else:
        series.frontier, Cadence(node + CADENCE).furthest = present, time
        take_base(run, node, BASE)
    series.last_learned, series.behind, series.moved_back_at = present, 0, series.times - SHORT_RUN
