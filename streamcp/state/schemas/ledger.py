"""The ledger's schema, and its checks of a loaded series."""

import math

from streamcp.jit.checks import has_room, is_count, require
from streamcp.jit.compiler import entry_point, inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, links, release, size
from streamcp.jit.pointers import Pointer, Struct, ints, invoke, words
from streamcp.ledger import layout
from streamcp.ledger.calls import prepare
from streamcp.ledger.layout import (
    BACKLOG,
    CADENCE,
    CELL_WORDS,
    CELLS,
    CHECKPOINT,
    CLOSED,
    COUNTERS,
    ENTRIES,
    HITS,
    IGNORED,
    INTERVALS,
    LEARNED,
    MAX_CELLS,
    MAX_SPANS,
    MISSING,
    NONE,
    OPEN,
    PATHS,
    QUEUED,
    READY,
    READY_TIMES,
    SERIES_LINKS,
    SETS,
    SHARED,
    SLOT_WORDS,
    SLOTS,
    SPAN_WORDS,
    SPANS,
    TIMELESS_END,
    TIMELESS_START,
    UNSETTLED,
    Backlog,
    Binding,
    Cadence,
    Event,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.storage import (
    binding_of,
    entry_at,
    holds,
    is_vacant,
    items_of,
    locate,
    replay_of,
    series_at,
    slot_at,
)
from streamcp.methods.base.interface import STATUSES, Call
from streamcp.methods.sets.notes import Label
from streamcp.state.schema import Schema, constants_in, structs_in


class Checks(Struct):
    """The addresses of the checks for one kind of series, or 0. See `Schema`."""

    shared: int
    cell: int
    open: int
    learned: int
    monitor: int  # Given the monitor's node as `call.cell`.
    scratch: Pointer  # A node with one link.


_FIRST_COUNTER = Series.WORDS - len(COUNTERS)
_CHECKS_WORDS, _LABEL_WORDS, _STATUS_COUNT = Checks.WORDS, Label.WORDS, len(STATUSES)


@inlined
def _is_time(time: float) -> bool:
    """A tick, a date of the years 1 to 9999, or one that stands in for none."""
    return (-6.3e16 < time < 2.54e17) | (TIMELESS_START <= time < TIMELESS_END)


@inlined
def _run(check: int, call: Call) -> None:
    if check:
        invoke(check, call)


@inlined
def _check_shared(binding: Binding, checks: Checks, call: Call, shared: Pointer) -> None:
    require(has_room(shared, binding.shared_words, binding.shared_links), "the method's size")
    call.shared = shared
    _run(checks.shared, call)


@inlined
def _check_cell(binding: Binding, checks: Checks, call: Call, cell: Pointer) -> None:
    require(has_room(cell, binding.cell_words, binding.cell_links), "a cell's size")
    call.cell = cell
    _run(checks.cell, call)


@kernel
def _check_cells(run: Run, checks: Checks, node: Pointer) -> None:
    series, binding, call, cells = Series(node), binding_of(run, node), Call(run.call), child(node, CELLS)
    require(0 <= series.last_cell < max(series.cell_count, 1) <= MAX_CELLS, "the number of cells")
    if series.cell_count == 0:
        for link in (CELLS, SHARED, CHECKPOINT):
            require(not exists(child(node, link)), "the number of cells")
        return
    require(binding.issue, "the kind of series")
    require(has_room(cells, series.cell_count * CELL_WORDS, 2 * (size(cells) // CELL_WORDS)), "the cells")
    call.parameters = binding.parameters
    _check_shared(binding, checks, call, child(node, SHARED))
    for link in range(links(cells)):
        call.cell = child(cells, link)
        if link >= 2 * series.cell_count:
            require(not exists(call.cell), "the number of cells")
        elif link % 2 == 0:
            _check_cell(binding, checks, call, call.cell)
        elif exists(call.cell):
            _run(checks.monitor, call)
    checkpoint = child(node, CHECKPOINT)
    if exists(checkpoint):
        count = links(checkpoint) - 1
        require(binding.relearns and 0 < count <= series.cell_count, "the checkpoint")
        require(size(checkpoint) == count * CELL_WORDS, "the checkpoint")
        _check_shared(binding, checks, call, child(checkpoint, 0))
        for cell in range(count):
            _check_cell(binding, checks, call, child(checkpoint, 1 + cell))


@inlined
def _claim(node: Pointer, seen: Pointer, index: int) -> None:
    require(0 <= index < Series(node).entry_count and not seen[index], "the links between forecasts")
    seen[index] = 1


@inlined
def _check_entry(run: Run, checks: Checks, node: Pointer, slot: Slot, index: int) -> None:
    entry = entry_at(run, node, index)
    require(0 <= entry.cell < Series(node).cell_count, "a forecast's cell")
    require((entry.status >= 0) & (entry.status < _STATUS_COUNT) & (entry.n >= 0), "a forecast's status")
    require(math.isfinite(entry.forecast) & (entry.issued < math.inf), "a forecast's value")
    if math.isfinite(slot.actual):
        fits = entry.stage == LEARNED or (entry.stage == READY and slot.stamp == QUEUED)
    else:
        fits = entry.stage == (CLOSED if slot.actual == MISSING else OPEN)
    require(fits | (entry.stage == IGNORED), "a forecast's stage")
    call = prepare(run, node, slot.time, index)
    call.ticket = entry.ticket
    if Series(node).kind == SETS:
        require(size(child(call.notes, index)) >= _LABEL_WORDS, "a set's labels")
    if entry.stage == IGNORED:
        return
    check, relearns = (
        checks.learned if entry.stage == LEARNED else checks.open,
        binding_of(run, node).relearns,
    )
    if not relearns or entry.stage != LEARNED or replay_of(run, node, index).in_method:
        _run(check, call)
    checkpoint, items = child(node, CHECKPOINT), items_of(node, index)
    if exists(checkpoint) and replay_of(run, node, index).in_checkpoint:
        require(1 + entry.cell < links(checkpoint), "the checkpoint")
        call.shared, call.cell = child(checkpoint, 0), child(checkpoint, 1 + entry.cell)
        _run(check, call)
    for word in range(size(items)):
        require(math.isfinite(items[word]), "a forecast's context")


@kernel
def _check_slots(run: Run, checks: Checks, node: Pointer) -> None:
    series, binding, entries = Series(node), binding_of(run, node), child(node, ENTRIES)
    require(0 <= series.slot_count <= size(child(node, SLOTS)) // SLOT_WORDS, "the number of times")
    room = size(entries) // binding.entry_words if series.cell_count else 0
    require(0 <= series.entry_count <= room, "the number of forecasts")
    require(not exists(entries) or (room > 0 and links(entries) == room * binding.has_notes), "the notes")
    release(checks.scratch, 0)
    seen, previous, pending, queued = ensure(checks.scratch, 0, series.entry_count, 0), -math.inf, 0, 0
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        require(
            previous < slot.time and _is_time(slot.time) and slot.actual != math.inf, "the order of times"
        )
        require(slot.age >= 0, "a revision's age")
        previous, index = slot.time, slot.last
        waiting = int(slot.last == NONE and math.isfinite(slot.actual))
        while index != NONE:
            _claim(node, seen, index)
            _check_entry(run, checks, node, slot, index)
            entry = entry_at(run, node, index)
            require(entry.following != NONE, "the links between forecasts")
            waiting += entry.stage <= READY
            index = NONE if entry.following == slot.last else entry.following
        if slot.stamp == QUEUED:
            require(waiting and slot.last != NONE and math.isfinite(slot.actual), "a time's stage")
        else:
            is_unsettled = is_vacant(slot) or math.isnan(slot.actual) or waiting > 0
            require(slot.stamp == UNSETTLED if is_unsettled else slot.stamp > 0, "a time's stage")
        require(not waiting or series.oldest_pending <= slot.time, "the oldest open time")
        pending, queued = pending + waiting, queued + (slot.stamp == QUEUED)
    require((pending == series.pending) & (queued == series.ready_count), "the number of open forecasts")
    index = series.free_entry
    while index != NONE:
        _claim(node, seen, index)
        require(not exists(items_of(node, index)), "a forecast's context")
        index = entry_at(run, node, index).following


@kernel
def _check_queue(checks: Checks, node: Pointer) -> None:
    queue = child(node, READY_TIMES)
    require(Series(node).ready_count <= size(queue), "the queue of outcomes")
    release(checks.scratch, 0)
    seen = ensure(checks.scratch, 0, Series(node).slot_count, 0)
    for item in range(Series(node).ready_count):
        place = locate(node, queue[item])
        require(holds(node, place, queue[item]) and not seen[place], "the queue of outcomes")
        require(slot_at(node, place).stamp == QUEUED, "the queue of outcomes")
        require(item == 0 or queue[(item - 1) >> 1] < queue[item], "the queue of outcomes")
        seen[place] = 1


@entry_point
def check_series(run_address: int, checks_address: int, index: int) -> bool:
    """Returns whether the series has paths, which are checked in Python."""
    run = Run(words(run_address))
    node, call = series_at(run.root, index), Call(run.call)
    require(size(node) == HITS + 2 * call.level_count and links(node) == SERIES_LINKS, "its size")
    series = Series(node)
    require((series.kind == INTERVALS) | (series.kind == SETS), "the kind of series")
    for first, stop in ((_FIRST_COUNTER, CADENCE), (HITS, size(node))):
        for word in range(first, stop):
            require(is_count(ints(node)[word]), "its counts")
    backlog = Backlog(node + BACKLOG)
    require(is_count(backlog.usual | backlog.excess | backlog.lowest), "its backlog")
    require(0 <= Cadence(node + CADENCE).step < math.inf, "its step")
    for time in (series.latest, series.last_drift):
        require(math.isnan(time) or _is_time(time), "its times")
    for time in (series.frontier, series.last_learned, Cadence(node + CADENCE).furthest):
        require(time == -math.inf or _is_time(time), "its times")
    require(0 <= series.last_status < _STATUS_COUNT, "its status")
    require(0 <= series.span_count <= min(size(child(node, SPANS)) // SPAN_WORDS, MAX_SPANS), "its spans")
    require(is_count(series.dated_events | series.tick_events | series.cell_count), "its counts")
    require(0 <= series.timeless_forecasts < 2**50 and 0 < series.stamp < 2**30, "its counts")
    checks = Checks(words(checks_address) + series.kind * _CHECKS_WORDS)
    _check_cells(run, checks, node)
    _check_slots(run, checks, node)
    _check_queue(checks, node)
    return exists(child(node, PATHS))


SCHEMA = Schema(
    3,
    structs_in(layout, but=(Event, Binding, Run)),
    constants_in(layout, "SLOTS ENTRIES READY_TIMES CELLS SHARED PATHS SPANS ITEMS CHECKPOINT")
    | constants_in(layout, "SERIES_LINKS CADENCE SETTLING RELEARNING REGIME BACKLOG HITS INTERVALS SETS")
    | constants_in(layout, "REVISED BEHIND PAIRED ABSURD FORMER OBSOLETE")
    | constants_in(layout, "OPEN READY LEARNED CLOSED IGNORED NONE UNSETTLED QUEUED"),
)
