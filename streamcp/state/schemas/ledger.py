"""The ledger's schema, and what its structs' own ranges cannot check: how a loaded series' parts agree."""

import math

from streamcp.jit.checks import check_fields, has_room, is_count, require
from streamcp.jit.compiler import compact_entry_point, inlined, kernel
from streamcp.jit.nodes import child, copy_tree, ensure, exists, links, release, size
from streamcp.jit.pointers import Pointer, Struct, ints, invoke, words
from streamcp.kernels.decimals import MAX_DIGITS
from streamcp.ledger import layout
from streamcp.ledger.calls import prepare
from streamcp.ledger.history.absent import FIRST_BLOCK, ask_keeper, bring_in, is_absent, part_at, part_count
from streamcp.ledger.history.base import open_width
from streamcp.ledger.history.blocks import read_block, read_outcomes
from streamcp.ledger.history.parts import load_part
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
    entry_at,
    first_entry,
    holds,
    items_of,
    locate,
    next_entry,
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


_CHECKS_WORDS, _LABEL_WORDS, _OPEN_WORDS = Checks.WORDS, Label.WORDS, OpenForecast.WORDS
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
    call.parameters = binding.parameters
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


@kernel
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


@inlined
def _check_time(slot: Slot, previous: float) -> None:
    is_time = (EARLIEST < slot.time < LATEST) | (TIMELESS_START <= slot.time < TIMELESS_END)
    require(previous < slot.time and is_time and slot.actual != math.inf, "the order of times")


@inlined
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
        _check_time(slot, previous)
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
def _check_heads(node: Pointer) -> None:
    """Of the bases and blocks, which are all absent from the live part."""
    history, blocks, last, slot_count = History(node + HISTORY), child(node, BLOCKS), -math.inf, 0
    require(not history.block_count or has_room(blocks, 0, history.block_count), "the sealed blocks")
    for index in range(links(blocks) if exists(blocks) else 0):
        require(exists(child(blocks, index)) == (index < history.block_count), "the sealed blocks")
    for number in range(part_count(node)):
        head = part_at(node, number)
        require(not exists(head) or is_absent(node, number), "a part of its history")
        if number >= FIRST_BLOCK:
            block = Block(head)
            check_fields(block)
            require(last < block.first <= block.last < Series(node).frontier, "a sealed block")
            last, slot_count = block.last, slot_count + block.slot_count
        elif exists(head):
            check_fields(Base(head))
            check_fields(Cadence(head + BASE_CADENCE))
    require(history.sealed_until == last and history.sealed_slots == slot_count, "the sealed blocks")
    has_intervals = Series(node).kind == INTERVALS and Series(node).cell_count > 0
    require(has_intervals or not history.block_count, "the sealed blocks")


@kernel
def _check_sealed_times(node: Pointer, block: Block, slots: Pointer) -> None:
    previous = -math.inf
    for place in range(block.slot_count):
        slot = Slot(slots + place * SLOT_WORDS)
        _check_time(slot, previous)
        require(not holds(node, locate(node, slot.time), slot.time), "the order of times")
        previous = slot.time
    require(Slot(slots).time == block.first and previous == block.last, "a sealed block")


@kernel
def _read_checked(run: Run, checks: Checks, node: Pointer, block: Block, reader: Run) -> None:
    """Nothing in a block waits for anything, so it can be checked in the middle of an event."""
    slots = read_block(reader, node, block)
    _check_sealed_times(node, block, slots)
    for place in range(block.slot_count):
        slot = Slot(slots + place * SLOT_WORDS)
        require(slot.stage >= SETTLED and (slot.count or slot.actual == MISSING), "a time's stage")
        index = first_entry(run, node, slot)
        while index != NONE:
            _check_entry(run, checks, node, slot, index)
            require(entry_at(run, node, index).stage > READY, "a time's stage")
            index = next_entry(run, node, slot, index)
        require(not math.isnan(slot.actual), "a time's stage")


@inlined
def _checks_for(checks_address: int, node: Pointer) -> Checks:
    return Checks(words(checks_address) + Series(node).kind * _CHECKS_WORDS)


@compact_entry_point
def supply_part(
    run_address: int,
    checks_address: int,
    node_address: int,
    number: int,
    reader: int,
    source: int,
    length: int,
) -> None:
    """What `Keeper.supply` does, given the words of the part if it is absent."""
    run, node = Run(words(run_address)), words(node_address)
    checks = _checks_for(checks_address, node)
    if is_absent(node, number):
        load_part(node, number, words(source), length, checks.scratch)
    part = part_at(node, number)
    if number < FIRST_BLOCK:
        _check_base(run, checks, node, part)
    elif reader:
        _read_checked(run, checks, node, Block(part), Run(words(reader)))
    else:
        _check_sealed_times(node, Block(part), read_outcomes(run.lists, Block(part)))


@compact_entry_point
def complete_series(run_address: int, checks_address: int, index: int) -> None:
    """Bring in and check all that is absent. The series then needs no keeper."""
    node = series_at(Run(words(run_address)).root, index)
    if not History(node + HISTORY).keeper:
        return
    for number in range(part_count(node)):
        bring_in(node, number)
    scratch = _checks_for(checks_address, node).scratch
    if part_count(node) > FIRST_BLOCK:
        copy_tree(node, scratch, _COPY)  # Reading a block adds its entries to the series.
        for number in range(FIRST_BLOCK, part_count(node)):
            ask_keeper(child(scratch, _COPY), number, run_address)
        release(scratch, _COPY)
    History(node + HISTORY).keeper = 0


@compact_entry_point
def check_series(run_address: int, checks_address: int, index: int, keeper: int) -> bool:
    """Its live part, as it was loaded. Returns whether it has paths, which are checked in Python."""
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
    checks = _checks_for(checks_address, node)
    _check_cells(run, checks, node)
    _check_slots(run, checks, node)
    _check_queue(checks, node)
    _check_heads(node)
    History(node + HISTORY).keeper = keeper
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
