"""The format of a sealed block: its times and actuals, then the rest of each slot with its forecasts.

Each function both writes and reads, as the coder does. Most fields go on as they did at the time before.
"""

import math

from streamcp.jit.checks import require
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, ensure, free_tree, release, size, workspace
from streamcp.jit.pointers import Pointer, move, words
from streamcp.kernels.coding import (
    CODER_WORDS,
    WORDS_PER_VALUE,
    Coder,
    code_number,
    code_whole,
    expect_digits,
)
from streamcp.ledger.layout import (
    CODER,
    ENTRY_WORDS,
    MAX_FORECASTS_PER_TIME,
    NONE,
    SLOT_WORDS,
    SPARE_SLOTS,
    UNROUNDED,
    Block,
    Entry,
    Run,
    Slot,
)
from streamcp.ledger.storage import (
    binding_of,
    entry_at,
    first_entry,
    items_for,
    items_of,
    link_entry,
    new_entry,
    next_entry,
)
from streamcp.methods.base.interface import Call

_BLOCK_WORDS = Block.WORDS
_TIME, _ACTUAL, _FIRST, _SLOT_STATE, _ISSUED, _KNOWN, _ORDER, _TICKET, _N, _LABELS, _STATE = range(11)
_DIGITS, _FORECAST, _ITEM_COUNT, _ITEMS = range(_STATE + 1, _STATE + 5)
_ITEM_COLUMNS = 32  # Further items share these.
_BOUNDS = _ITEMS + _ITEM_COLUMNS  # The memo follows them, as in an entry.
_MOST_ITEM_WORDS = 2**16


@inlined
def _finite_or(value: float, other: float) -> float:
    return value if math.isfinite(value) else other


@inlined
def _trend(last: float, before: float) -> float:
    return _finite_or(last + (last - before), last)


@kernel
def _start_coder(holder: Pointer, columns: int, stream: Pointer, word_count: int) -> Coder:
    """To read `word_count` words, or to write if that is 0."""
    release(holder, CODER)
    coder = Coder(ensure(holder, CODER, CODER_WORDS + columns, 0))
    coder.stream, coder.end = stream, 64 * max(word_count - 1, 0)
    return coder


@kernel
def _code_outcomes(coder: Coder, slots: Pointer, count: int) -> None:
    time = before = actual = 0.0
    for place in range(count):
        slot = Slot(slots + place * SLOT_WORDS)
        slot.time = code_number(coder, _TIME, slot.time, _trend(time, before))
        slot.actual = actual = code_number(coder, _ACTUAL, slot.actual, actual)
        time, before = slot.time, time if place else slot.time


@inlined
def _code_bookkeeping(coder: Coder, entry: Entry, last: Entry, before: Entry) -> None:
    """`last` and `before` are its counterparts at the two times before."""
    entry.issued = code_number(coder, _ISSUED, entry.issued, _trend(last.issued, before.issued))
    entry.known = code_number(coder, _KNOWN, entry.known, _trend(last.known, before.known))
    entry.order = code_whole(coder, _ORDER, entry.order, 2 * last.order - before.order)
    entry.ticket = code_whole(coder, _TICKET, entry.ticket, 2 * last.ticket - before.ticket)
    entry.n = code_whole(coder, _N, entry.n, 2 * last.n - before.n)
    labels = code_whole(
        coder, _LABELS, entry.utc_offset << 16 | entry.cell, last.utc_offset << 16 | last.cell
    )
    entry.cell, entry.utc_offset = labels & 0xFFFF, labels >> 16
    state = code_whole(coder, _STATE, _state_of(entry), _state_of(last))
    entry.status, entry.stage, entry.flags = state & 15, state >> 4 & 15, state >> 8
    entry.digits = code_whole(coder, _DIGITS, entry.digits, last.digits)


@inlined
def _state_of(entry: Entry) -> int:
    return entry.flags << 8 | entry.stage << 4 | entry.status


@inlined
def _code_bounds(coder: Coder, entry: Entry, previous: Entry, count: int) -> None:
    """Rounded bounds keep the last ones' shape. Exact ones mostly keep their distance, or move as a pair."""
    new, old = words(entry) + ENTRY_WORDS, words(previous) + ENTRY_WORDS
    for tail in range(count):
        predicted = entry.forecast + (old[tail] - previous.forecast)
        if entry.digits == UNROUNDED:
            if tail & 1:
                predicted -= new[tail - 1] - (entry.forecast + (old[tail - 1] - previous.forecast))
        elif tail == 1:
            predicted = new[0] + (old[1] - old[0])
        elif tail:
            predicted = new[tail - 2] + (old[tail] - old[tail - 2]) * (new[1] - new[0]) / (old[1] - old[0])
        expect_digits(coder, _BOUNDS + tail, entry.digits)
        new[tail] = code_number(coder, _BOUNDS + tail, new[tail], _finite_or(predicted, old[tail]))


@inlined
def _code_items(coder: Coder, node: Pointer, index: int, previous: Pointer) -> None:
    count = code_whole(coder, _ITEM_COUNT, size(items_of(node, index)), size(previous))
    require(0 <= count <= _MOST_ITEM_WORDS, "a sealed block")
    if count:
        items = ensure(items_for(node, index), index, count, 0)
        for word in range(count):
            predicted = previous[word] if word < size(previous) else 0.0
            items[word] = code_number(coder, _ITEMS + word % _ITEM_COLUMNS, items[word], predicted)


@inlined
def _entry_or(run: Run, node: Pointer, index: int, other: Entry) -> Entry:
    return other if index == NONE else entry_at(run, node, index)


@kernel
def _code_slots(coder: Coder, run: Run, node: Pointer, slots: Pointer, count: int, blank: Entry) -> None:
    """When reading, the slots start empty and get new entries."""
    binding, tails = binding_of(run, node), 2 * Call(run.call).level_count
    memo_end = tails + (0 if binding.relearns else binding.memo_words)  # Only `revise` needs it later.
    previous, slot_state = NONE, 0
    for place in range(count):
        slot = Slot(slots + place * SLOT_WORDS)
        slot.first = code_number(coder, _FIRST, slot.first, slot.actual)
        slot_state = code_whole(
            coder, _SLOT_STATE, slot.count << 16 | slot.stage << 8 | slot.marks, slot_state
        )
        slot.stage, slot.marks = slot_state >> 8 & 127, slot_state & 127
        require(0 <= slot_state >> 16 <= MAX_FORECASTS_PER_TIME, "a sealed block")
        last_slot, slot_before = (
            Slot(slots + max(place - 1, 0) * SLOT_WORDS),
            Slot(slots + max(place - 2, 0) * SLOT_WORDS),
        )
        last = first_entry(run, node, last_slot) if place else NONE
        before = first_entry(run, node, slot_before) if place else NONE
        index = first_entry(run, node, slot)
        for _ in range(slot_state >> 16):
            if coder.end:
                index = new_entry(run, node)
                move(words(entry_at(run, node, index)), words(blank), binding.entry_words)
            entry, neighbour = entry_at(run, node, index), _entry_or(run, node, previous, blank)
            counterpart = _entry_or(run, node, last, neighbour)
            _code_bookkeeping(coder, entry, counterpart, _entry_or(run, node, before, counterpart))
            entry.forecast = code_number(coder, _FORECAST, entry.forecast, neighbour.forecast)
            _code_bounds(coder, entry, neighbour, tails)
            for word in range(tails, memo_end):
                memo, predicted = words(entry) + (ENTRY_WORDS + word), words(neighbour)[ENTRY_WORDS + word]
                memo[0] = code_number(coder, _BOUNDS + word, memo[0], predicted)
            _code_items(coder, node, index, words(0) if previous == NONE else items_of(node, previous))
            if coder.end:
                link_entry(run, node, slot, index)
            previous, index = index, next_entry(run, node, slot, index)
            last = NONE if last == NONE else next_entry(run, node, last_slot, last)
            before = NONE if before == NONE else next_entry(run, node, slot_before, before)


@inlined
def _code_block(run: Run, node: Pointer, stream: Pointer, word_count: int, slots: Pointer, count: int) -> int:
    """Returns the words that the stream needs."""
    width = binding_of(run, node).entry_words
    coder = _start_coder(run.lists, _BOUNDS + 2 * width, stream, word_count)
    _code_outcomes(coder, slots, count)
    _code_slots(coder, run, node, slots, count, Entry(words(coder) + (CODER_WORDS + _BOUNDS + width)))
    return (coder.position >> 6) + 2


@kernel
def write_block(run: Run, node: Pointer, slots: Pointer, count: int) -> Pointer:
    """A new node that holds these slots and their entries."""
    entry_count, values = 0, (_SLOT_STATE + 1) * count
    for place in range(count):
        slot = Slot(slots + place * SLOT_WORDS)
        index, entry_count = first_entry(run, node, slot), entry_count + slot.count
        while index != NONE:
            values, index = values + size(items_of(node, index)), next_entry(run, node, slot, index)
    values += entry_count * (_ITEMS + binding_of(run, node).entry_words)
    stream = workspace(WORDS_PER_VALUE * values + 2)
    stream[0] = 0.0
    word_count = _code_block(run, node, stream, 0, slots, count)
    block = Block(allocate(_BLOCK_WORDS + word_count, 0))
    block.first, block.last = Slot(slots).time, Slot(slots + (count - 1) * SLOT_WORDS).time
    block.slot_count, block.entry_count = count, entry_count
    move(words(block) + _BLOCK_WORDS, stream, word_count - 1)
    free_tree(stream)
    return words(block)


@inlined
def _empty_slots(holder: Pointer, block: Block) -> Pointer:
    slots = ensure(holder, SPARE_SLOTS, block.slot_count * SLOT_WORDS, 0)
    for place in range(block.slot_count):
        slot = Slot(slots + place * SLOT_WORDS)
        slot.last, slot.count = NONE, 0
    return slots


@kernel
def read_block(run: Run, node: Pointer, block: Block) -> Pointer:
    """Its slots, in the run's scratch space. Their entries become the series' own."""
    slots, word_count = _empty_slots(run.lists, block), size(words(block)) - _BLOCK_WORDS
    _code_block(run, node, words(block) + _BLOCK_WORDS, word_count, slots, block.slot_count)
    return slots


@kernel
def read_outcomes(holder: Pointer, block: Block) -> Pointer:
    """Slots with only their times and actuals. `holder` has a run's links."""
    slots, word_count = _empty_slots(holder, block), size(words(block)) - _BLOCK_WORDS
    coder = _start_coder(holder, _ACTUAL + 1, words(block) + _BLOCK_WORDS, word_count)
    _code_outcomes(coder, slots, block.slot_count)
    return slots
