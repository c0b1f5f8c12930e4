"""Where a series keeps its live times, forecasts and cells."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import (
    append,
    attach,
    child,
    detach,
    ensure,
    exists,
    free_tree,
    links,
    release,
    roomier,
    size,
)
from streamcp.jit.pointers import Pointer, move, words
from streamcp.kernels.heap import heap_pop, heap_push
from streamcp.ledger.layout import (
    BINDING_WORDS,
    CADENCE,
    CADENCE_WORDS,
    CELL_WORDS,
    CELLS,
    DATED,
    ENTRIES,
    ENTRY_WORDS,
    HISTORY,
    HITS,
    INTERVALS,
    ITEMS,
    LEARNED,
    NONE,
    NOTICE_FIELDS,
    NOTICES,
    QUEUED,
    READINGS,
    READY_TIMES,
    REMOVED,
    REPLAY,
    REVISIONS,
    REVISIONS_WORDS,
    SCHEDULE,
    SERIES_LINKS,
    SHARED,
    SLOT_WORDS,
    SLOTS,
    UNSETTLED,
    VERSIONS,
    Binding,
    Cadence,
    Cell,
    Entry,
    Event,
    History,
    Readings,
    Replay,
    Revisions,
    Run,
    Series,
    Slot,
)
from streamcp.methods.base.interface import Call, Context


@inlined
def series_at(root: Pointer, index: int) -> Pointer:
    """A series' node, which does not exist until its first event."""
    return child(child(root, 0), index)


@kernel
def open_series(run: Run, index: int) -> Pointer:
    node = ensure(child(run.root, 0), index, HITS + 2 * Call(run.call).level_count, SERIES_LINKS)
    series, history, replay = Series(node), History(node + HISTORY), Replay(node + REPLAY)
    series.free_entry, series.unit, series.borrowed_until = NONE, 1.0, -math.inf
    series.frontier = series.oldest_pending = series.oldest_open = -math.inf
    series.latest = series.heard = series.last_drift = math.nan
    Readings(node + READINGS).newest = history.sealed_until = history.resent = -math.inf
    for version in range(VERSIONS):
        revisions_of(node, version).judged_until = math.inf
    replay.edited = replay.resume_at = math.inf
    replay.origin = -math.inf
    start_cadence(node)
    return node


@kernel
def start_cadence(node: Pointer) -> None:
    for word in range(CADENCE_WORDS):
        node[CADENCE + word] = 0.0
    cadence = Cadence(node + CADENCE)
    cadence.first, cadence.made = math.inf, math.nan
    cadence.furthest = cadence.frontier = -math.inf


@inlined
def revisions_of(node: Pointer, version: int) -> Revisions:
    return Revisions(node + (REVISIONS + version * REVISIONS_WORDS))


@inlined
def binding_of(run: Run, node: Pointer) -> Binding:
    return Binding(run.bindings + Series(node).kind * BINDING_WORDS)


@inlined
def reissues(run: Run, node: Pointer) -> bool:
    """Whether learning a forecast again takes issuing it again, since its note goes once it is learned."""
    return binding_of(run, node).has_notes != 0 and Series(node).kind == INTERVALS


@inlined
def just_before(time: float) -> float:
    return time - max(abs(time) * 2.0**-52, 1e-300)


@inlined
def slot_at(node: Pointer, place: int) -> Slot:
    return Slot(child(node, SLOTS) + (Series(node).slot_start + place) * SLOT_WORDS)


@inlined
def entry_at(run: Run, node: Pointer, index: int) -> Entry:
    return Entry(child(node, ENTRIES) + index * Series(node).entry_words)


@inlined
def memo_of(run: Run, entry: Entry) -> Pointer:
    return words(entry) + (ENTRY_WORDS + 2 * Call(run.call).level_count)


@inlined
def first_entry(run: Run, node: Pointer, slot: Slot) -> int:
    return NONE if slot.last == NONE else entry_at(run, node, slot.last).following


@inlined
def next_entry(run: Run, node: Pointer, slot: Slot, index: int) -> int:
    return NONE if index == slot.last else entry_at(run, node, index).following


@inlined
def is_dated(node: Pointer) -> bool:
    return Series(node).dated_events > Series(node).tick_events


@inlined
def cell_at(node: Pointer, index: int) -> Cell:
    return Cell(child(node, CELLS) + index * CELL_WORDS)


@inlined
def is_vacant(slot: Slot) -> bool:
    """Whether all that the slot held has expired."""
    return slot.last == NONE and math.isnan(slot.actual)


@inlined
def locate(node: Pointer, time: float) -> int:
    """The first place whose time is not earlier."""
    count = Series(node).slot_count
    if count == 0 or slot_at(node, count - 1).time < time:
        return count
    if count > 1 and slot_at(node, count - 2).time < time:
        return count - 1
    return _gallop(node, time)


@kernel
def _gallop(node: Pointer, time: float) -> int:
    """Searches back from the end, where most events fall."""
    stop, reach = Series(node).slot_count, 1
    while reach <= stop and slot_at(node, stop - reach).time >= time:
        stop -= reach
        reach *= 2
    start = max(0, stop - reach + 1)
    while start < stop:
        middle = (start + stop) >> 1
        if slot_at(node, middle).time < time:
            start = middle + 1
        else:
            stop = middle
    return start


@inlined
def holds(node: Pointer, place: int, time: float) -> bool:
    return place < Series(node).slot_count and slot_at(node, place).time == time


@inlined
def was_learned(run: Run, node: Pointer, slot: Slot) -> bool:
    index = first_entry(run, node, slot)
    while index != NONE and entry_at(run, node, index).stage != LEARNED:
        index = next_entry(run, node, slot, index)
    return index != NONE


@inlined
def items_of(node: Pointer, index: int) -> Pointer:
    """The context items that were kept for an entry, then its `Scaling` if it has one. May be absent."""
    items = child(node, ITEMS)
    return child(items, index) if exists(items) and index < links(items) else words(0)


@inlined
def queue_slot(node: Pointer, slot: Slot) -> None:
    slot.stage = QUEUED
    heap_push(node, READY_TIMES, Series(node).ready_count, slot.time)
    Series(node).ready_count += 1


@kernel
def queue_again(node: Pointer) -> None:
    """Drop from the queue the slots that are no longer `QUEUED`."""
    count, Series(node).ready_count = Series(node).ready_count, 0
    for item in range(count):  # The heap grows again no faster than it is read.
        slot = slot_at(node, locate(node, child(node, READY_TIMES)[item]))
        if slot.stage == QUEUED:
            queue_slot(node, slot)


@inlined
def dequeue_time(node: Pointer) -> float:
    Series(node).ready_count -= 1
    return heap_pop(child(node, READY_TIMES), Series(node).ready_count + 1)


@inlined
def empty_slot(run: Run, node: Pointer, slot: Slot) -> None:
    while slot.last != NONE:
        free_entry(run, node, unlink_first(run, node, slot))
    clear_slot(slot)


@inlined
def clear_slot(slot: Slot) -> None:
    slot.actual = slot.first = math.nan
    slot.last, slot.count, slot.stage, slot.marks = NONE, 0, UNSETTLED, 0


@kernel
def _move_slots(node: Pointer, before: int, after: int) -> None:
    """Give the slots a node with this much room on either side."""
    series, old = Series(node), detach(node, SLOTS)
    slots = ensure(node, SLOTS, (before + series.slot_count + after) * SLOT_WORDS, 0)
    if exists(old):
        move(
            slots + before * SLOT_WORDS, old + series.slot_start * SLOT_WORDS, series.slot_count * SLOT_WORDS
        )
        free_tree(old)
    series.slot_start = before


@kernel
def _open_gap(node: Pointer, place: int, count: int) -> None:
    series = Series(node)
    held, before = series.slot_count, series.slot_start
    slack, after = roomier(held) - held, size(child(node, SLOTS)) // SLOT_WORDS - before - held
    if 2 * place < held:
        if before < count:
            _move_slots(node, count + slack, min(after, slack))
        series.slot_start -= count
        move(words(slot_at(node, 0)), words(slot_at(node, count)), place * SLOT_WORDS)
    else:
        if after < count and before + after >= count + slack // 2 and not series.behind:
            move(child(node, SLOTS), words(slot_at(node, 0)), held * SLOT_WORDS)
            series.slot_start = 0
        elif after < count:
            _move_slots(node, min(before, slack) * (series.behind > 0), count + slack)
        move(words(slot_at(node, place + count)), words(slot_at(node, place)), (held - place) * SLOT_WORDS)


@inlined
def insert_slots(node: Pointer, place: int, count: int) -> None:
    """Make room for slots, which the caller must fill. The others may move."""
    series = Series(node)
    end = (series.slot_start + series.slot_count + count) * SLOT_WORDS
    if place < series.slot_count or end > size(child(node, SLOTS)):
        _open_gap(node, place, count)
    series.slot_count += count


@kernel
def drop_removed(node: Pointer, stop: int) -> None:
    """Close up the places of the slots before `stop` that are `REMOVED`."""
    series, free = Series(node), stop
    for place in range(stop - 1, -1, -1):
        if slot_at(node, place).stage != REMOVED:
            free -= 1
            move(words(slot_at(node, free)), words(slot_at(node, place)), SLOT_WORDS)
    series.slot_start, series.slot_count = series.slot_start + free, series.slot_count - free


@kernel
def notify(run: Run, kind: int, event: Event, time: float) -> None:
    row = append(run.lists, NOTICES, len(NOTICE_FIELDS))
    row[0], row[1], row[2], row[3] = kind, event.series, time, int(event.flags) & DATED
    run.noticed = 1


@kernel
def shrink(run: Run, node: Pointer) -> None:
    """Give back the room of the slots and entries that have gone. Entries get new indices."""
    series, binding, count = Series(node), binding_of(run, node), 0
    _move_slots(node, 0, 0)
    for place in range(series.slot_count):
        count += slot_at(node, place).count
    entries, items = detach(node, ENTRIES), detach(node, ITEMS)
    release(node, SCHEDULE)
    if count:
        ensure(node, ENTRIES, count * binding.entry_words, count * binding.has_notes)
    series.entry_count, series.free_entry = 0, NONE
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        old = last = slot.last
        slot.last, slot.count = NONE, 0
        while old != NONE:
            old = Entry(entries + old * binding.entry_words).following
            index = new_entry(run, node)
            move(words(entry_at(run, node, index)), entries + old * binding.entry_words, binding.entry_words)
            if binding.has_notes:
                attach(child(node, ENTRIES), index, detach(entries, old))
            if exists(items) and old < links(items):
                attach(items_for(node, index), index, detach(items, old))
            link_entry(run, node, slot, index)
            old = NONE if old == last else old
    if exists(entries):
        free_tree(entries)
    if exists(items):
        free_tree(items)


@inlined
def items_for(node: Pointer, index: int) -> Pointer:
    """The parent of the entries' items, with a link for this one."""
    items = child(node, ITEMS)
    return items if exists(items) and index < links(items) else ensure(node, ITEMS, 0, roomier(index))


@inlined
def new_entry(run: Run, node: Pointer) -> int:
    """The index of an unused entry. Other entries may move."""
    series, binding = Series(node), binding_of(run, node)
    index = series.free_entry
    if index != NONE:
        series.free_entry = entry_at(run, node, index).following
        return index
    index = series.entry_count
    if (index + 1) * binding.entry_words > size(child(node, ENTRIES)):
        ensure(node, ENTRIES, roomier(index) * binding.entry_words, roomier(index) * binding.has_notes)
    series.entry_count += 1
    return index


@inlined
def free_entry(run: Run, node: Pointer, index: int) -> None:
    if binding_of(run, node).has_notes:
        release(child(node, ENTRIES), index)
    if exists(items_of(node, index)):
        release(child(node, ITEMS), index)
    entry = entry_at(run, node, index)
    entry.following, entry.flags = Series(node).free_entry, 0
    Series(node).free_entry = index


@inlined
def link_entry(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    """Put an entry in its slot's ring, after all that were issued no later."""
    entry = entry_at(run, node, index)
    slot.count += 1
    if slot.last == NONE:
        entry.following = slot.last = index
        return
    before = entry_at(run, node, slot.last)
    if before.issued <= entry.issued:
        slot.last = index
    else:
        while entry_at(run, node, before.following).issued <= entry.issued:
            before = entry_at(run, node, before.following)
    entry.following = before.following
    before.following = index


@inlined
def unlink_first(run: Run, node: Pointer, slot: Slot) -> int:
    index = first_entry(run, node, slot)
    slot.count -= 1
    if index == slot.last:
        slot.last = NONE
    else:
        entry_at(run, node, slot.last).following = entry_at(run, node, index).following
    return index


@inlined
def find_cell(node: Pointer, context: Context) -> int:
    """The index of a horizon and group, or the count of cells if it is new."""
    series = Series(node)
    index = series.last_cell  # Horizons tend to come in the same order each time.
    for _ in range(series.cell_count):
        if cell_at(node, index).labels == context.labels and cell_at(node, index).lead == context.lead:
            return index
        index = index + 1 if index + 1 < series.cell_count else 0
    return series.cell_count


@kernel
def add_cell(run: Run, node: Pointer, context: Context) -> None:
    index, binding = Series(node).cell_count, binding_of(run, node)
    if (index + 1) * CELL_WORDS > size(child(node, CELLS)):
        ensure(node, CELLS, (2 * index + 1) * CELL_WORDS, 2 * (2 * index + 1))
    cell = cell_at(node, index)
    cell.labels, cell.lead, cell.backlog = context.labels, context.lead, 1.0
    ensure(child(node, CELLS), 2 * index, binding.cell_words, binding.cell_links)
    ensure(node, SHARED, binding.shared_words, binding.shared_links)
    Series(node).cell_count, Series(node).entry_words = index + 1, binding.entry_words
