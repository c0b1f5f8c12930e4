"""The compiled functions that Python calls to move events through the ledger. Addresses come as integers."""

import math

from streamcp.jit.compiler import atomic_entry_point, compact_entry_point, inlined
from streamcp.jit.pointers import Pointer, Struct, address, ints, prefetch, words
from streamcp.ledger.history.sealing import seal_if_due
from streamcp.ledger.layout import EVENT_WORDS, HAS_CONTEXT, NONE, PROBABILITIES, Event, Run
from streamcp.ledger.refusals import may_refuse_between
from streamcp.ledger.rules import apply_event
from streamcp.ledger.storage import series_at
from streamcp.methods.base.interface import CONTEXT_WORDS, Call, Context


class Column(Struct):
    """One float64 column of a batch, and where in the event it belongs."""

    values: Pointer
    field: int  # A word of the event and its context, or -1 for an item.
    key: float  # An item's key, or NaN if the values are the keys of categories.


class Job(Struct):
    """Events to apply: encoded one after another or, if there are columns, gathered from a batch."""

    run: Pointer
    events: Pointer  # With columns: room for one event, with the fields that no column fills.
    columns: Pointer
    column_count: int
    order: Pointer  # The rows in the order to take them, or null for as they lie.
    contexts: Pointer  # If not null: by row, the address of a context of its own, or 0.
    limits: Pointer  # If not null: by row, the lowest and the highest limit.


_COLUMN_WORDS = Column.WORDS
_ROWS_AHEAD = 3


@inlined
def _gather(event: Pointer, columns: Pointer, column_count: int, row: int) -> None:
    items, count = event + (EVENT_WORDS + CONTEXT_WORDS), 0
    for index in range(column_count):
        column = Column(columns + index * _COLUMN_WORDS)
        value = column.values[row]
        if column.field >= 0:
            event[column.field] = value
        elif not math.isnan(value):
            items[2 * count], items[2 * count + 1] = (
                (value, 1.0) if math.isnan(column.key) else (column.key, value)
            )
            count += 1
    Context(event + EVENT_WORDS).item_count = count


@inlined
def _prefetch_row(job: Job, run: Run, row: int) -> None:
    """Among many series in time order, each of a series' rows lies in other cache lines than the last."""
    for index in range(job.column_count):
        prefetch(Column(job.columns + index * _COLUMN_WORDS).values + row)
    for field in range(2 + 2 * Call(run.call).level_count):
        prefetch(run.answers + (row * run.row_stride + field * run.field_stride))


@inlined
def _digest(values: Pointer, count: int) -> float:
    """A stand-in for the forecast's value, so that the ledger can tell repeated probabilities."""
    digest = 0
    for index in range(count):
        digest = (digest ^ ints(values)[index]) * 0x2545F4914F6CDD1D
        digest ^= digest >> 29
    return float(digest >> 12)


@compact_entry_point
def apply_events(job_address: int, start: int, stop: int) -> int:
    """Returns whether any event was refused, anything expired, or there is a notice."""
    job = Job(words(job_address))
    run, event = Run(job.run), job.events
    ordered = address(job.order) != 0
    last = NONE  # The series of the event before.
    for position in range(start, stop):
        row = run.row = ints(job.order)[position] if ordered else position
        if ordered and position + _ROWS_AHEAD < stop:
            _prefetch_row(job, run, ints(job.order)[position + _ROWS_AHEAD])
        if address(job.limits):
            run.lowest, run.highest = job.limits[2 * row], job.limits[2 * row + 1]
        if job.column_count:
            _gather(event, job.columns, job.column_count, row)
        has_context = int(Event(event).flags) & HAS_CONTEXT
        context = Context(event + EVENT_WORDS if has_context else run.no_context)
        if address(job.contexts) and ints(job.contexts)[row]:
            context = Context(words(ints(job.contexts)[row]))
        if int(Event(event).flags) & PROBABILITIES:
            Event(event).forecast = _digest(words(context) + CONTEXT_WORDS, 2 * int(context.item_count))
        if last != int(Event(event).series) and last != NONE:
            seal_if_due(run, series_at(run.root, last))
        last = int(Event(event).series)
        apply_event(run, Event(event), context)
        if not job.column_count:
            event = event + (
                EVENT_WORDS + (CONTEXT_WORDS + 2 * int(context.item_count) if has_context else 0)
            )
    if last != NONE:
        seal_if_due(run, series_at(run.root, last))
    return run.refused | run.expired | run.noticed


@atomic_entry_point  # Handing the GIL to another thread would cost more than the call.
def may_refuse_rows(job_address: int, start: int, stop: int) -> bool:
    """False only if `apply_events` would refuse none. The job's order holds each series' rows together."""
    job, position = Job(words(job_address)), start
    event = Event(job.events)
    while position < stop:
        index, flags, count, first, last = NONE, 0, 0, math.inf, -math.inf
        while position < stop:
            _gather(job.events, job.columns, job.column_count, ints(job.order)[position])
            if count and event.series != index:
                break
            index, flags, count, position = (
                int(event.series),
                flags | int(event.flags),
                count + 1,
                position + 1,
            )
            first, last = min(first, event.time), max(last, event.time)
        if may_refuse_between(Run(job.run), index, flags, count, first, last):
            return True
    return False
