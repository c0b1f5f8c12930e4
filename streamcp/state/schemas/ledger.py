"""The ledger's schema, and what its structs' own ranges cannot check: how a loaded series' parts agree."""

import math

from streamcp.jit.checks import check_fields, has_room, is_count, require
from streamcp.jit.compiler import compact_entry_point, inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, links, release, size
from streamcp.jit.pointers import Pointer, Struct, ints, invoke, words
from streamcp.kernels.decimals import MAX_DIGITS
from streamcp.ledger import layout
from streamcp.ledger.calls import prepare
from streamcp.ledger.history.base import open_width
from streamcp.ledger.history.sealing import block_at, unseal_block
from streamcp.ledger.layout import (
    BACKLOG,
    BASE,
    BASE_CADENCE,
    BASE_CELLS,
    BASE_FIRST_CELL,
    BASE_OPEN,
    BASE_SHARED,
    BLOCKS,
    CADENCE,
    CELL_WORDS,
    CELLS,
    CLOSED,
    EARLIEST,
    ENTRIES,
    HISTORY,
    HITS,
    HOURS,
    IDLE,
    IGNORED,
    INTERVALS,
    LATEST,
    LEARNED,
    LIKENESS,
    LIKENESS_HOURS,
    MISSING,
    NEXT_BASE,
    NONE,
    OPEN,
    PATHS,
    QUEUED,
    READINGS,
    READY,
    READY_TIMES,
    REPLAY,
    SCALED,
    SCALING_WORDS,
    SCHEDULE,
    SERIES_LINKS,
    SETS,
    SETTLED,
    SHARED,
    SLOT_WORDS,
    SLOTS,
    SPAN_WORDS,
    SPANS,
    TIMELESS_END,
    TIMELESS_START,
    UNLEARNED,
    UNROUNDED,
    UNSETTLED,
    VERSIONS,
    Backlog,
    Base,
    Binding,
    Block,
    Cadence,
    Event,
    History,
    OpenForecast,
    Readings,
    Replay,
    Run,
    Scaling,
    Series,
    Slot,
)
from streamcp.ledger.storage import (
    binding_of,
    copy_tree,
    entry_at,
    holds,
    items_of,
    locate,
    reissues,
    revisions_of,
    series_at,
    slot_at,
)
from streamcp.methods.base.interface import Call
from streamcp.methods.sets.notes import Label
from streamcp.state.schema import Schema, constants_in, structs_in


class Checks(Struct):
    """The addresses of the checks for one kind of series, or 0. See `Schema`."""

    shared: int
    cell: int
    open: int
    learned: int
    monitor: int  # Given the monitor's node as `call.cell`.
    scratch: Pointer  # A node with two links.


_CHECKS_WORDS, _LABEL_WORDS, _BLOCK_WORDS = Checks.WORDS, Label.WORDS, Block.WORDS
_OPEN_WORDS = OpenForecast.WORDS
_SEEN, _COPY = range(2)


@inlined
def _run(check: int, call: Call) -> None:
    if check:
        invoke(check, call)


@kernel
def _check_shared(binding: Binding, checks: Checks, call: Call, shared: Pointer) -> None:
    require(has_room(shared, binding.shared_words, binding.shared_links), "the method's size")
    call.shared = shared
    _run(checks.shared, call)


@kernel
def _check_cell(binding: Binding, checks: Checks, call: Call, cell: Pointer) -> None:
    require(has_room(cell, binding.cell_words, binding.cell_links), "a cell's size")
    call.cell = cell
    _run(checks.cell, call)


@inlined
def _check_cells(run: Run, checks: Checks, node: Pointer) -> None:
    series, binding, call, cells = Series(node), binding_of(run, node), Call(run.call), child(node, CELLS)
    require(series.last_cell < max(series.cell_count, 1), "the number of cells")
    if series.cell_count == 0:
        for link in (CELLS, SHARED, BASE, NEXT_BASE):
            require(not exists(child(node, link)), "the number of cells")
        return
    require(binding.issue and series.entry_words == binding.entry_words, "the kind of series")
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


@inlined
def _check_base(run: Run, checks: Checks, node: Pointer, base: Pointer) -> None:
    binding, call, count = binding_of(run, node), Call(run.call), links(base) - BASE_FIRST_CELL
    require(0 < count <= Series(node).cell_count and size(base) == BASE_CELLS + count * CELL_WORDS, "a base")
    check_fields(Base(base))
    check_fields(Cadence(base + BASE_CADENCE))
    _check_shared(binding, checks, call, child(base, BASE_SHARED))
    for cell in range(count):
        _check_cell(binding, checks, call, child(base, BASE_FIRST_CELL + cell))
    rows = child(base, BASE_OPEN)
    require(exists(rows) and size(rows) == links(rows) * open_width(run, node), "a base")
    for index in range(links(rows)):
        row = OpenForecast(rows + index * open_width(run, node))
        require(0 <= row.cell < count, "a base")
        call.cell, call.memo = child(base, BASE_FIRST_CELL + row.cell), words(row) + _OPEN_WORDS
        call.notes, call.note_index = rows, index
        if exists(child(rows, index)):
            _run(checks.open, call)


@inlined
def _claim(node: Pointer, seen: Pointer, index: int) -> None:
    require(0 <= index < Series(node).entry_count and not seen[index], "the links between forecasts")
    seen[index] = 1


@inlined
def _check_entry(run: Run, checks: Checks, node: Pointer, slot: Slot, index: int) -> None:
    entry, items = entry_at(run, node, index), items_of(node, index)
    check_fields(entry)
    require((entry.cell < Series(node).cell_count) & (entry.known < slot.time), "a forecast's cell or time")
    require(abs(entry.digits) <= MAX_DIGITS or entry.digits == UNROUNDED, "a forecast's digits")
    if math.isfinite(slot.actual):
        fits = entry.stage == LEARNED or (entry.stage == READY and slot.stage == QUEUED)
    else:
        fits = entry.stage == (CLOSED if slot.actual == MISSING else OPEN)
    require(fits | (entry.stage == IGNORED), "a forecast's stage")
    require(entry.stage == LEARNED or not entry.flags & UNLEARNED, "a forecast's stage")
    count = size(items) - SCALING_WORDS * (entry.flags & SCALED != 0)
    require(count >= 0 and count & 1 == 0, "a forecast's context")
    for word in range(count):
        require(math.isfinite(items[word]), "a forecast's context")
    if entry.flags & SCALED:
        check_fields(Scaling(items + count))
    call = prepare(run, node, slot.time, index)
    require((run.capacity == 0) == (entry.flags & IDLE != 0), "a forecast's capacity")
    call.ticket = entry.ticket
    if Series(node).kind == SETS:
        require(size(child(call.notes, index)) >= _LABEL_WORDS, "a set's labels")
    if entry.stage == LEARNED and binding_of(run, node).revise and not entry.flags & (UNLEARNED | IDLE):
        _run(checks.learned, call)
    elif reissues(run, node) and exists(child(call.notes, index)) and entry.stage != IGNORED:
        _run(checks.open, call)


@kernel
def _check_slots(run: Run, checks: Checks, node: Pointer) -> None:
    series, binding, entries = Series(node), binding_of(run, node), child(node, ENTRIES)
    require(
        series.slot_start + series.slot_count <= size(child(node, SLOTS)) // SLOT_WORDS, "the number of times"
    )
    room = size(entries) // binding.entry_words if series.cell_count else 0
    require(series.entry_count <= room, "the number of forecasts")
    require(not exists(entries) or (room > 0 and links(entries) == room * binding.has_notes), "the notes")
    release(checks.scratch, _SEEN)
    seen, previous, pending, queued = ensure(checks.scratch, _SEEN, series.entry_count, 0), -math.inf, 0, 0
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        is_time = (EARLIEST < slot.time < LATEST) | (TIMELESS_START <= slot.time < TIMELESS_END)
        require(previous < slot.time and is_time and slot.actual != math.inf, "the order of times")
        previous, index, count = slot.time, slot.last, 0
        waiting = int(slot.last == NONE and math.isfinite(slot.actual))
        while index != NONE:
            _claim(node, seen, index)
            _check_entry(run, checks, node, slot, index)
            entry = entry_at(run, node, index)
            require(entry.following != NONE, "the links between forecasts")
            waiting, count = waiting + (entry.stage <= READY), count + 1
            index = NONE if entry.following == slot.last else entry.following
        require(slot.count == count, "the links between forecasts")
        if slot.stage == QUEUED:
            require(waiting and slot.last != NONE and math.isfinite(slot.actual), "a time's stage")
        else:
            is_unsettled = math.isnan(slot.actual) or waiting > 0
            require(slot.stage == UNSETTLED if is_unsettled else slot.stage >= SETTLED, "a time's stage")
        require(not waiting or series.oldest_pending <= slot.time, "the oldest open time")
        pending, queued = pending + waiting, queued + (slot.stage == QUEUED)
    require((pending == series.pending) & (queued == series.ready_count), "the number of open forecasts")
    index = series.free_entry
    while index != NONE:
        _claim(node, seen, index)
        require(not exists(items_of(node, index)), "a forecast's context")
        index = entry_at(run, node, index).following


@inlined
def _check_queue(checks: Checks, node: Pointer) -> None:
    queue = child(node, READY_TIMES)
    require(Series(node).ready_count <= size(queue), "the queue of outcomes")
    release(checks.scratch, _SEEN)
    seen = ensure(checks.scratch, _SEEN, Series(node).slot_count, 0)
    for item in range(Series(node).ready_count):
        place = locate(node, queue[item])
        require(holds(node, place, queue[item]) and not seen[place], "the queue of outcomes")
        require(slot_at(node, place).stage == QUEUED, "the queue of outcomes")
        require(item == 0 or queue[(item - 1) >> 1] < queue[item], "the queue of outcomes")
        seen[place] = 1


@inlined
def _check_blocks(run: Run, checks: Checks, node: Pointer) -> None:
    """A copy is unsealed, and must then pass as any live series does."""
    history, blocks, last = History(node + HISTORY), child(node, BLOCKS), -math.inf
    require(not exists(blocks) or history.block_count <= links(blocks), "the sealed blocks")
    for index in range(max(history.block_count, links(blocks) if exists(blocks) else 0)):
        require(
            exists(blocks) and exists(child(blocks, index)) == (index < history.block_count),
            "the sealed blocks",
        )
        if index < history.block_count:
            require(size(child(blocks, index)) > _BLOCK_WORDS + 1, "a sealed block")
            block = block_at(node, index)
            check_fields(block)
            require(last < block.first <= block.last < Series(node).frontier, "a sealed block")
            last = block.last
    require(history.sealed_until == last, "the sealed blocks")
    if history.block_count:
        require(Series(node).kind == INTERVALS and Series(node).cell_count > 0, "the sealed blocks")
        copy_tree(node, checks.scratch, _COPY)
        copy = child(checks.scratch, _COPY)
        for index in range(history.block_count):
            unseal_block(run, copy, 0)
            for time in (block_at(node, index).first, block_at(node, index).last):
                require(holds(copy, locate(copy, time), time), "a sealed block")
        require(History(copy + HISTORY).sealed_slots == 0, "the sealed blocks")
        _check_slots(run, checks, copy)
        release(checks.scratch, _COPY)
    require(history.block_count or not history.sealed_slots, "the sealed blocks")


@compact_entry_point
def check_series(run_address: int, checks_address: int, index: int) -> bool:
    """Returns whether the series has paths, which are checked in Python."""
    run = Run(words(run_address))
    node, call = series_at(run.root, index), Call(run.call)
    require(size(node) == HITS + 2 * call.level_count and links(node) == SERIES_LINKS, "its size")
    check_fields(Series(node))
    check_fields(Cadence(node + CADENCE))
    check_fields(Readings(node + READINGS))
    for version in range(VERSIONS):
        check_fields(revisions_of(node, version))
    check_fields(History(node + HISTORY))
    check_fields(Replay(node + REPLAY))
    check_fields(Backlog(node + BACKLOG))
    for word in range(HITS, size(node)):
        require(is_count(ints(node)[word]), "its counts")
    require(Series(node).frontier < math.inf and not exists(child(node, SCHEDULE)), "its frontier")
    require(History(node + HISTORY).span_count <= size(child(node, SPANS)) // SPAN_WORDS, "its spans")
    likeness = child(node, LIKENESS)
    require(not exists(likeness) or size(likeness) == LIKENESS_HOURS + HOURS, "its likeness to another")
    checks = Checks(words(checks_address) + Series(node).kind * _CHECKS_WORDS)
    _check_cells(run, checks, node)
    for link in range(BASE, NEXT_BASE + 1):
        if exists(child(node, link)):
            _check_base(run, checks, node, child(node, link))
    _check_slots(run, checks, node)
    _check_queue(checks, node)
    _check_blocks(run, checks, node)
    return exists(child(node, PATHS))


SCHEMA = Schema(
    3,
    structs_in(layout, but=(Event, Binding, Run)),
    constants_in(layout, "SLOTS ENTRIES READY_TIMES CELLS SHARED PATHS SPANS ITEMS LIKENESS SCHEDULE")
    | constants_in(layout, "BASE NEXT_BASE BLOCKS SERIES_LINKS CADENCE VOTES")
    | constants_in(layout, "READINGS REVISIONS VERSIONS HISTORY REPLAY")
    | constants_in(layout, "BACKLOG HITS LIKENESS_HOURS HOURS")
    | constants_in(layout, "BASE_CADENCE BASE_CELLS BASE_SHARED BASE_OPEN BASE_FIRST_CELL INTERVALS SETS")
    | constants_in(layout, "QUEUED UNSETTLED SETTLED REVISED BEHIND PAIRED FILLED NONE UNROUNDED")
    | constants_in(layout, "OPEN READY LEARNED CLOSED IGNORED KEPT HOLIDAY SCALED IDLE UNISSUED UNLEARNED"),
)
