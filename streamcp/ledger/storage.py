"""Where a series keeps its times, forecasts and cells, and when it forgets them."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import (
    allocate,
    attach,
    child,
    detach,
    dump_tree,
    ensure,
    exists,
    free_tree,
    load_tree,
    release,
    roomier,
    size,
)
from streamcp.jit.pointers import Pointer, ints, move, words
from streamcp.ledger.layout import (
    BINDING_WORDS,
    CELL_WORDS,
    CELLS,
    ENTRIES,
    LEARNED,
    MISSING,
    NONE,
    SERIES_LINKS,
    SERIES_WORDS,
    SHARED,
    SLOT_WORDS,
    SLOTS,
    TIMELESS_END,
    UNSETTLED,
    Binding,
    Cell,
    Entry,
    Run,
    Series,
    Slot,
)
from streamcp.methods.base.interface import Call, Context

_STRAYS_PER_REMEMBERED = 10


@kernel
def copy_tree(source: Pointer, parent: Pointer, index: int) -> None:
    """Put a copy of a tree, which may be absent, in the place of a child."""
    release(parent, index)
    if exists(source):
        holder = allocate(0, 1)
        dump_tree(source, holder, 0)
        load_tree(parent, index, child(holder, 0) + 1, ints(child(holder, 0))[0])
        free_tree(holder)


@kernel
def open_series(run: Run, index: int) -> Pointer:
    node = ensure(child(run.root, 0), index, SERIES_WORDS + Call(run.call).level_count, SERIES_LINKS)
    series = Series(node)
    series.free_entry = NONE
    series.stamp = 1
    series.floor = series.frontier = series.oldest_pending = series.oldest_open = -math.inf
    series.latest = series.heard = math.nan
    return node


@inlined
def binding_of(run: Run, node: Pointer) -> Binding:
    return Binding(run.bindings + Series(node).kind * BINDING_WORDS)


@inlined
def slot_at(node: Pointer, place: int) -> Slot:
    return Slot(child(node, SLOTS) + place * SLOT_WORDS)


@inlined
def entry_at(run: Run, node: Pointer, index: int) -> Entry:
    return Entry(child(node, ENTRIES) + index * binding_of(run, node).entry_words)


@inlined
def first_entry(run: Run, node: Pointer, slot: Slot) -> int:
    return NONE if slot.last == NONE else entry_at(run, node, slot.last).following


@inlined
def next_entry(run: Run, node: Pointer, slot: Slot, index: int) -> int:
    return NONE if index == slot.last else entry_at(run, node, index).following


@inlined
def cell_at(node: Pointer, index: int) -> Cell:
    return Cell(child(node, CELLS) + index * CELL_WORDS)


@inlined
def is_vacant(slot: Slot) -> bool:
    """Whether all that the slot held has expired."""
    return slot.last == NONE and math.isnan(slot.actual)


@inlined
def locate(node: Pointer, time: float) -> int:
    """The first place whose time is not earlier. It gallops back from the end, where most events fall."""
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
def is_forgotten(node: Pointer, place: int, time: float) -> bool:
    if holds(node, place, time) and not is_vacant(slot_at(node, place)):
        return False
    return TIMELESS_END < time <= Series(node).floor


@inlined
def claim_slot(run: Run, node: Pointer, place: int, time: float) -> Slot:
    """The slot for a time, made if need be. Other slots may move."""
    if holds(node, place, time):
        return slot_at(node, place)
    series = Series(node)
    if (series.slot_count + 1) * SLOT_WORDS > size(child(node, SLOTS)):
        _make_room(run, node)
        place = locate(node, time)
    slot = slot_at(node, place)
    if place < series.slot_count:
        move(words(slot) + SLOT_WORDS, words(slot), (series.slot_count - place) * SLOT_WORDS)
    series.slot_count += 1
    slot.time, slot.actual, slot.last, slot.stamp = time, math.nan, NONE, UNSETTLED
    return slot


@inlined
def _was_learned(run: Run, node: Pointer, slot: Slot) -> bool:
    index = first_entry(run, node, slot)
    while index != NONE and entry_at(run, node, index).stage != LEARNED:
        index = next_entry(run, node, slot, index)
    return index != NONE


@kernel
def _make_room(run: Run, node: Pointer) -> None:
    """Forget settled times that are old enough, and grow if that frees too little.

    Events at or before a forgotten time count as late, so forgetting a wrong time far in the future
    would stall the series. An old time is therefore forgotten only if it lies before the median of
    the recent ones. Old times past the median, and null outcomes that may yet get a value, are
    strays: they stay, up to an allowance, and leave without raising the floor.
    """
    series = Series(node)
    oldest_recent = max(series.stamp - run.memory, 0) + 1
    excess = series.strays - _STRAYS_PER_REMEMBERED * run.memory
    kept = recent = strays = 0
    frontier = -math.inf
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        keep = not is_vacant(slot)
        if slot.stamp >= oldest_recent and slot.actual != MISSING:
            recent += 1
            frontier = slot.time
        elif 0 < slot.stamp < oldest_recent and (2 * recent < run.memory or slot.time < TIMELESS_END):
            keep = False
            series.floor = max(series.floor, slot.time)
        elif slot.stamp > 0:
            keep = excess <= 0
            excess -= 1
            strays += keep
        elif slot.time <= series.frontier and _was_learned(run, node, slot):
            frontier = slot.time  # A late forecast has queued it again.
        if keep:
            # Stamps restart from 1 here, so that they never outgrow their 32 bits.
            stamp = slot.stamp if slot.stamp <= 0 else max(slot.stamp - max(oldest_recent - 2, 0), 1)
            target = slot_at(node, kept)
            target.time, target.actual, target.last, target.stamp = slot.time, slot.actual, slot.last, stamp
            kept += 1
        else:
            while slot.last != NONE:
                free_entry(run, node, unlink_first(run, node, slot))
    series.slot_count, series.strays = kept, strays
    series.stamp -= max(oldest_recent - 2, 0)
    if recent:
        # A wrong future time that was learned stops marking forecasts late once it is no longer recent.
        series.frontier = min(series.frontier, frontier)
    if (kept + roomier(kept)) // 2 * SLOT_WORDS > size(child(node, SLOTS)):
        ensure(node, SLOTS, roomier(kept) * SLOT_WORDS, 0)


@inlined
def is_oversized(node: Pointer) -> bool:
    return size(child(node, SLOTS)) > roomier(roomier(Series(node).slot_count) + 8) * SLOT_WORDS


@kernel
def shrink(run: Run, node: Pointer) -> None:
    """Give back the room that a backlog has left. Entries get new indices."""
    series, binding = Series(node), binding_of(run, node)
    slots, entries = detach(node, SLOTS), detach(node, ENTRIES)
    move(
        ensure(node, SLOTS, roomier(series.slot_count) * SLOT_WORDS, 0), slots, series.slot_count * SLOT_WORDS
    )
    series.entry_count, series.free_entry = 0, NONE
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        old = last = slot.last
        slot.last = NONE
        while old != NONE:
            old = Entry(entries + old * binding.entry_words).following
            index = new_entry(run, node)
            move(words(entry_at(run, node, index)), entries + old * binding.entry_words, binding.entry_words)
            if binding.has_notes:
                attach(child(node, ENTRIES), index, detach(entries, old))
            link_entry(run, node, slot, index)
            old = NONE if old == last else old
    free_tree(slots)
    if exists(entries):
        free_tree(entries)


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
    entry_at(run, node, index).following = Series(node).free_entry
    Series(node).free_entry = index


@inlined
def link_entry(run: Run, node: Pointer, slot: Slot, index: int) -> None:
    """Put an entry in its slot's ring, after all that were issued no later."""
    entry = entry_at(run, node, index)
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
    Series(node).cell_count += 1
