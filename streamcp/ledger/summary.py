"""How each series is doing, for `status`."""

import math

from streamcp.jit.compiler import compact_entry_point, inlined
from streamcp.jit.nodes import allocate, child, copy_tree, exists, free_tree
from streamcp.jit.pointers import Pointer, Struct, words
from streamcp.ledger.calls import misses, prepare
from streamcp.ledger.history.sealing import unseal_block
from streamcp.ledger.layout import (
    CADENCE,
    EARLIEST,
    HISTORY,
    IDLE,
    IGNORED,
    INTERVALS,
    LATEST,
    NONE,
    OPEN,
    REVISED,
    SETS,
    SETTLED,
    Cadence,
    History,
    Run,
    Series,
)
from streamcp.ledger.revisions import hold_of, is_provisional
from streamcp.ledger.staleness import patience
from streamcp.ledger.storage import (
    entry_at,
    first_entry,
    is_dated,
    locate,
    next_entry,
    series_at,
    slot_at,
)
from streamcp.methods.base.interface import OK, STALE, WARMING_UP, Call, miss

_RECENT = 200
_OUTLYING_WIDTHS = 5  # How far outside its interval an outlier lies, in that one's widths and in recent ones.


class Summary(Struct):
    """Followed by each level's recent coverage, then its recent mean width. NaN marks what is unknown."""

    status: float  # The last forecast's that was not late, as far as outcomes since have not changed it.
    dated: float
    last_forecast: float
    last_actual: float
    stale_after: float  # The time from which the series is stale, if no outcome comes.
    last_open: float  # The latest forecast without an outcome...
    last_waiting: float  # ...and outcome without a forecast.
    last_drift: float
    open: float
    learned: float
    recent: float  # Settled times behind the recent figures...
    recent_revisions: float  # ...and how many of them were revised.
    longest_gap: float  # Between two of those times.
    outliers: float  # Among their readings...
    outlier_time: float  # ...and the latest of these.
    outlier_actual: float
    provisional: float  # 1 while first readings are routinely revised.
    hold: float  # How long readings are held back until they are final.


_SUMMARY_WORDS = Summary.WORDS


@inlined
def _known(time: float) -> float:
    return time if EARLIEST < time < LATEST else math.nan


@inlined
def _unseal_recent(run: Run, node: Pointer) -> None:
    history, settled, place = History(node + HISTORY), 0, locate(node, Series(node).frontier)
    while history.block_count and settled < _RECENT:
        if place and slot_at(node, place - 1).time > history.sealed_until:
            place -= 1
            settled += slot_at(node, place).last != NONE and math.isfinite(slot_at(node, place).actual)
        else:
            before = Series(node).slot_count
            unseal_block(run, node, history.block_count - 1)
            place += Series(node).slot_count - before


@compact_entry_point
def summarise(run_address: int, index: int, out: int) -> None:
    """Fill in a `Summary`, whose words start as NaN."""
    run, summary = Run(words(run_address)), Summary(words(out))
    holder = allocate(0, 1)
    copy_tree(series_at(run.root, index), holder, 0)  # So that unsealing leaves the series as it lies.
    if exists(child(holder, 0)):
        _summarise(run, child(holder, 0), summary)
    free_tree(holder)


@inlined
def _summarise(run: Run, node: Pointer, summary: Summary) -> None:
    series, cadence, call = Series(node), Cadence(node + CADENCE), Call(run.call)
    summary.open = summary.recent = summary.recent_revisions = summary.longest_gap = 0.0
    _unseal_recent(run, node)
    sums = allocate(4 * call.level_count + 3 * _RECENT, 0)
    # Each recent one's time, value and distance outside its intervals.
    readings = sums + 4 * call.level_count
    for place in range(series.slot_count - 1, -1, -1):
        slot = slot_at(node, place)
        if slot.stage >= SETTLED and summary.recent >= _RECENT:
            if slot.time < series.oldest_pending:
                break
            continue
        is_settled = slot.last != NONE and math.isfinite(slot.actual)
        if slot.last == NONE and math.isfinite(slot.actual) and math.isnan(summary.last_waiting):
            summary.last_waiting = slot.time
        if is_settled and slot.stage >= SETTLED and slot.time > series.frontier:
            continue  # A wrong clock's.
        if is_settled and summary.recent == 0:
            summary.last_actual = _known(slot.time)
        is_recent = is_settled and summary.recent < _RECENT
        reading = readings + 3 * int(summary.recent)
        if is_recent:
            reading[0], reading[1], reading[2] = slot.time, slot.actual, math.inf
        summary.recent += is_recent
        summary.recent_revisions += is_recent and slot.marks & REVISED != 0
        entry = first_entry(run, node, slot)
        while entry != NONE:
            stage = entry_at(run, node, entry).stage
            if stage == OPEN:
                summary.last_open = summary.last_open if summary.open else _known(slot.time)
                summary.open += 1
            elif is_recent and stage != IGNORED and not entry_at(run, node, entry).flags & IDLE:
                judged = prepare(run, node, slot.time, entry)
                _add_judgement(node, judged, slot.actual, sums)
                reading[2] = min(reading[2], _distance_outside(node, judged, slot.actual))
            entry = next_entry(run, node, slot, entry)
    for level in range(call.level_count):
        total = sums + 4 * level
        words(summary)[_SUMMARY_WORDS + level] = total[1] / total[0]
        words(summary)[_SUMMARY_WORDS + call.level_count + level] = total[3] / total[2]
    _review(summary, readings, words(summary)[_SUMMARY_WORDS + 2 * call.level_count - 1])
    free_tree(sums)

    summary.dated, summary.learned, summary.last_drift = is_dated(node), series.learned, series.last_drift
    summary.last_forecast, summary.hold = _known(cadence.furthest), hold_of(node)
    summary.provisional = is_provisional(node)
    heard = cadence.first if math.isnan(summary.last_actual) else summary.last_actual
    summary.stale_after = _known(heard + call.delay + patience(node))
    summary.status = series.last_status if series.cell_count else WARMING_UP
    if series.last_status == STALE and cadence.made <= summary.stale_after:
        summary.status = OK


@inlined
def _distance_outside(node: Pointer, call: Call, actual: float) -> float:
    """Of the widest interval, if that is many of its widths. Otherwise 0."""
    lower, upper = call.bounds[2 * call.level_count - 2], call.bounds[2 * call.level_count - 1]
    distance = max(lower - actual, actual - upper)
    is_far = Series(node).kind == INTERVALS and distance > _OUTLYING_WIDTHS * abs(upper - lower)
    return distance if is_far else 0.0


@inlined
def _review(summary: Summary, readings: Pointer, usual_width: float) -> None:
    summary.outliers = 0.0
    for place in range(int(summary.recent) - 1, -1, -1):
        reading = readings + 3 * place
        if place:
            summary.longest_gap = max(summary.longest_gap, readings[3 * place - 3] - reading[0])
        if _OUTLYING_WIDTHS * usual_width < reading[2] < math.inf:
            summary.outliers += 1
            summary.outlier_time, summary.outlier_actual = _known(reading[0]), reading[1]


@inlined
def _add_judgement(node: Pointer, call: Call, actual: float, sums: Pointer) -> None:
    """For each level: how many were judged, hit and bounded, and the sum of those widths."""
    missed = misses(node, call, actual)
    for level in range(call.level_count):
        total, width = sums + 4 * level, call.bounds[2 * level + 1] - call.bounds[2 * level]
        if Series(node).kind == SETS or not math.isnan(call.bounds[2 * level]):
            total[0] += 1
            total[1] += 1 - miss(missed, level)
        if Series(node).kind == INTERVALS and width < math.inf:
            total[2] += 1
            total[3] += max(width, 0.0)
