"""Moves times that need nothing more into sealed blocks, and back when an event needs them again.

Sealing changes no result, so it waits until a batch has done with a series. Code that needs an older time
unseals it first, and then works on live slots alone. No block lies at or past the frontier.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import attach, child, detach, ensure, exists, links, release, roomier
from streamcp.jit.pointers import Pointer, address, move, words
from streamcp.ledger.history.absent import FIRST_BLOCK, ask_keeper, bring_in
from streamcp.ledger.history.blocks import read_block, write_block
from streamcp.ledger.layout import (
    BLOCKS,
    HISTORY,
    INTERVALS,
    MISSING,
    NONE,
    REMOVED,
    SETTLED,
    SLOT_WORDS,
    SPARE_SLOTS,
    UNISSUED,
    UNLEARNED,
    Block,
    History,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.storage import (
    binding_of,
    drop_removed,
    empty_slot,
    entry_at,
    first_entry,
    insert_slots,
    locate,
    next_entry,
    shrink,
    slot_at,
)

_BLOCK_SLOTS, _BLOCK_ENTRIES = 96, 384  # A block is full with either.
_RECENT = 8  # Times behind the frontier that stay live.
_LEAST_GROWTH = 16  # Of the live slots, between one look at them and the next.


@inlined
def block_at(node: Pointer, index: int) -> Block:
    """Its bits may be absent."""
    return Block(child(child(node, BLOCKS), index))


@inlined
def whole_block(node: Pointer, index: int) -> Block:
    bring_in(node, FIRST_BLOCK + index)
    return block_at(node, index)


@kernel
def blocks_before(node: Pointer, time: float) -> int:
    """How many blocks end earlier."""
    start, stop = 0, History(node + HISTORY).block_count
    while start < stop:
        middle = (start + stop) >> 1
        if block_at(node, middle).last < time:
            start = middle + 1
        else:
            stop = middle
    return start


@inlined
def remembered_times(node: Pointer) -> int:
    return Series(node).slot_count + History(node + HISTORY).sealed_slots


@kernel
def unseal_block(run: Run, node: Pointer, index: int) -> None:
    history, blocks, count = History(node + HISTORY), child(node, BLOCKS), block_at(node, index).slot_count
    if history.keeper:
        ask_keeper(node, FIRST_BLOCK + index, address(words(run)))
    slots = child(run.lists, SPARE_SLOTS) if history.keeper else read_block(run, node, block_at(node, index))
    release(blocks, index)
    history.block_count, history.sealed_slots = history.block_count - 1, history.sealed_slots - count
    for later in range(index, history.block_count):
        attach(blocks, later, detach(blocks, later + 1))
    history.sealed_until = block_at(node, history.block_count - 1).last if history.block_count else -math.inf
    # One block may stay open for a while, since changes tend to come time after time.
    history.seal_at += 0 if history.has_unsealed else count
    history.has_unsealed = 1

    place = locate(node, Slot(slots).time)
    insert_slots(node, place, count)
    live = place + count  # Slots that could not be sealed may lie among the block's.
    while place < live:
        is_live = live < Series(node).slot_count and slot_at(node, live).time < Slot(slots).time
        move(words(slot_at(node, place)), words(slot_at(node, live)) if is_live else slots, SLOT_WORDS)
        place, live, slots = place + 1, live + is_live, slots + (0 if is_live else SLOT_WORDS)


@kernel
def unseal(run: Run, node: Pointer, start: float, end: float) -> None:
    """Make every time from `start` to `end` live. Slots and entries may move."""
    index = blocks_before(node, start)
    while index < History(node + HISTORY).block_count and block_at(node, index).first <= end:
        unseal_block(run, node, index)


@inlined
def find(run: Run, node: Pointer, time: float) -> int:
    """`locate`, for a time that may be sealed."""
    if time <= History(node + HISTORY).sealed_until:
        unseal(run, node, time, time)
    return locate(node, time)


@kernel
def _can_seal(run: Run, node: Pointer, slot: Slot) -> bool:
    """A block keeps no notes, so a method that does not relearn would miss that of a closed forecast."""
    binding = binding_of(run, node)
    can_seal = slot.stage >= SETTLED and (slot.actual != MISSING or binding.relearns or not binding.has_notes)
    index = first_entry(run, node, slot)
    while can_seal and index != NONE:
        can_seal = not entry_at(run, node, index).flags & (UNISSUED | UNLEARNED)
        index = next_entry(run, node, slot, index)
    return bool(can_seal)


@inlined
def _seal_block(run: Run, node: Pointer, start: int, stop: int, count: int, index: int) -> None:
    history, slots, taken = History(node + HISTORY), ensure(run.lists, SPARE_SLOTS, count * SLOT_WORDS, 0), 0
    for place in range(start, stop):
        slot = slot_at(node, place)
        if _can_seal(run, node, slot):
            move(slots + taken * SLOT_WORDS, words(slot), SLOT_WORDS)
            slot.stage, taken = REMOVED, taken + 1
    block, blocks = write_block(run, node, slots, count), ensure(node, BLOCKS, 0, 1)
    for place in range(count):
        empty_slot(run, node, Slot(slots + place * SLOT_WORDS))
    if history.block_count == links(blocks):
        blocks = ensure(node, BLOCKS, 0, roomier(history.block_count))
    for later in range(history.block_count, index, -1):
        attach(blocks, later, detach(blocks, later - 1))
    attach(blocks, index, block)
    history.block_count, history.sealed_slots = history.block_count + 1, history.sealed_slots + count
    history.sealed_until = max(history.sealed_until, Block(block).last)


@kernel
def seal(run: Run, node: Pointer) -> None:
    """Make a block of each run of slots that is full, or that ends at the next block."""
    series, history = Series(node), History(node + HISTORY)
    stop = max(locate(node, series.frontier) - _RECENT, 0) if series.kind == INTERVALS else 0
    block_count, index, start, count, entries = history.block_count, 0, 0, 0, 0
    for place in range(stop + 1):
        time = slot_at(node, place).time if place < stop else series.frontier
        meets_block = index < history.block_count and block_at(node, index).first < time
        if count and (meets_block or count >= _BLOCK_SLOTS or entries >= _BLOCK_ENTRIES):
            _seal_block(run, node, start, place, count, index)
            index, count, entries = index + 1, 0, 0
        while index < history.block_count and block_at(node, index).last < time:
            index += 1
        is_between = index == history.block_count or time < block_at(node, index).first
        if place < stop and is_between and _can_seal(run, node, slot_at(node, place)):
            start = start if count else place
            count, entries = count + 1, entries + slot_at(node, place).count
    if history.block_count > block_count:
        drop_removed(node, stop)
        shrink(run, node)
    history.has_unsealed = 0
    history.seal_at = series.slot_count + max(_LEAST_GROWTH, series.slot_count >> 3)


@inlined
def seal_if_due(run: Run, node: Pointer) -> None:
    if exists(node) and Series(node).slot_count >= max(History(node + HISTORY).seal_at, _LEAST_GROWTH):
        seal(run, node)
