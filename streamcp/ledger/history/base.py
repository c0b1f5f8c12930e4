"""The base: a copy of the method's state to replay from, and how far back a series keeps its history.

Nothing newer than the base is forgotten. Shortly before the base is as old as the usual history, the next one
is taken. That takes over once it is old enough itself: a week, or as far back as outcomes have been changing.
Ages are counted in times, so that a clock that jumps ahead moves nothing. A series without a base replays
from the start of its history.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import attach, child, copy_tree, detach, ensure, exists, release, size
from streamcp.jit.pointers import Pointer, move, words
from streamcp.kernels.durations import DAY
from streamcp.ledger.history.absent import bring_in
from streamcp.ledger.layout import (
    BASE,
    BASE_CADENCE,
    BASE_CELLS,
    BASE_FIRST_CELL,
    BASE_OPEN,
    BASE_SHARED,
    CADENCE,
    CADENCE_WORDS,
    CELL_WORDS,
    CELLS,
    ENTRIES,
    HISTORY,
    KEPT,
    LEARNED,
    NEXT_BASE,
    NONE,
    REPLAY,
    SHARED,
    TIMELESS_END,
    UNISSUED,
    UNLEARNED,
    Base,
    Cadence,
    Cell,
    Entry,
    History,
    OpenForecast,
    Replay,
    Run,
    Series,
)
from streamcp.ledger.step import step_of
from streamcp.ledger.storage import (
    binding_of,
    cell_at,
    entry_at,
    first_entry,
    holds,
    is_dated,
    locate,
    memo_of,
    next_entry,
    reissues,
    slot_at,
    start_cadence,
)

USUAL_HISTORY, LONGEST_MEMORY = 62 * DAY, 100_000
_WEEK = 7 * DAY
_TIMELESS_REPLAY = 1000
_REVIEWS_PER_WEEK = 8
_OPEN_WORDS = OpenForecast.WORDS


@kernel
def usual_memory(run: Run, node: Pointer) -> int:
    """The settled times that a series remembers, unless its outcomes are changed further back."""
    least, most, step = run.least_memory, run.most_memory, step_of(node)
    if -math.inf < Series(node).frontier < TIMELESS_END:
        return min(most, max(least, _TIMELESS_REPLAY * binding_of(run, node).relearns))
    return max(least, int(min(USUAL_HISTORY / step + 1, most))) if is_dated(node) and step > 0 else most


@kernel
def week_of(run: Run, node: Pointer) -> int:
    """A week's times, or half of those that are remembered if that is less."""
    half, step = usual_memory(run, node) / 2, step_of(node)
    return max(math.ceil(min(_WEEK / step, half) if is_dated(node) and step > 0 else half), 1)


@inlined
def frontier_of(node: Pointer, link: int) -> float:
    return Base(child(node, link)).frontier if exists(child(node, link)) else -math.inf


@inlined
def _age_of(node: Pointer, link: int) -> int:
    base = child(node, link)
    return Cadence(node + CADENCE).position - (Cadence(base + BASE_CADENCE).position if exists(base) else 0)


@inlined
def open_width(run: Run, node: Pointer) -> int:
    return _OPEN_WORDS + binding_of(run, node).memo_words


@inlined
def _is_open(entry: Entry) -> bool:
    """In the method's state: issued, and not learned."""
    is_learned = entry.stage == LEARNED and not entry.flags & UNLEARNED
    return entry.flags & (KEPT | UNISSUED) == KEPT and not is_learned


@inlined
def _list_open(run: Run, node: Pointer, base: Pointer, rows: Pointer) -> int:
    """Count the open forecasts past the frontier, and copy them if there are `rows`."""
    series, count = Series(node), 0
    for place in range(locate(node, series.frontier), series.slot_count):
        slot = slot_at(node, place)
        index = first_entry(run, node, slot) if slot.time > series.frontier else NONE
        while index != NONE:
            entry = entry_at(run, node, index)
            Base(base).is_outdated |= entry.stage == LEARNED and not entry.flags & UNLEARNED
            if _is_open(entry) and exists(rows):
                row = OpenForecast(rows + count * open_width(run, node))
                row.time, row.order, row.ticket, row.cell = slot.time, entry.order, entry.ticket, entry.cell
                move(words(row) + _OPEN_WORDS, memo_of(run, entry), binding_of(run, node).memo_words)
                if reissues(run, node):
                    copy_tree(child(child(node, ENTRIES), index), rows, count)
            count, index = count + _is_open(entry), next_entry(run, node, slot, index)
    return count


@kernel
def take_base(run: Run, node: Pointer, link: int) -> None:
    release(node, NEXT_BASE)
    release(node, link)
    count, cells = Series(node).cell_count, child(node, CELLS)
    if not count:
        return
    base = ensure(node, link, BASE_CELLS + count * CELL_WORDS, BASE_FIRST_CELL + count)
    Base(base).frontier = Series(node).frontier
    move(base + BASE_CADENCE, node + CADENCE, CADENCE_WORDS)
    move(base + BASE_CELLS, cells, count * CELL_WORDS)
    copy_tree(child(node, SHARED), base, BASE_SHARED)
    for cell in range(count):
        copy_tree(child(cells, 2 * cell), base, BASE_FIRST_CELL + cell)
    rows = words(0)
    for _ in range(2):
        count = _list_open(run, node, base, rows)
        rows = ensure(base, BASE_OPEN, count * open_width(run, node), count)


@kernel
def review_base(run: Run, node: Pointer) -> None:
    """Call it just after the frontier has moved."""
    replay, week, step = Replay(node + REPLAY), week_of(run, node), step_of(node)
    reach = min(History(node + HISTORY).reach / step, LONGEST_MEMORY / 2) if step > 0 else 0.0
    least_age, interval = max(week, int(reach)), max(week // _REVIEWS_PER_WEEK, 1)
    has_next = exists(child(node, NEXT_BASE))
    if has_next and _age_of(node, NEXT_BASE) >= least_age and replay.edited > frontier_of(node, NEXT_BASE):
        release(node, BASE)
        attach(node, BASE, detach(node, NEXT_BASE))
        replay.missed_edits, has_next = 0, False
    if not has_next and _age_of(node, BASE) >= max(usual_memory(run, node) - least_age - interval, least_age):
        take_base(run, node, NEXT_BASE)
    # Until the step is known, so is no week.
    replay.review_at = Cadence(node + CADENCE).position + (interval if Cadence(node + CADENCE).step else 1)


@inlined
def _restore_open(run: Run, node: Pointer, rows: Pointer, row_index: int) -> None:
    row = OpenForecast(rows + row_index * open_width(run, node))
    place = locate(node, row.time)
    index = first_entry(run, node, slot_at(node, place)) if holds(node, place, row.time) else NONE
    while index != NONE:
        entry = entry_at(run, node, index)
        if entry.order == row.order and entry.cell == row.cell and entry.flags & UNISSUED:
            entry.ticket, entry.flags = row.ticket, entry.flags & ~UNISSUED
            move(memo_of(run, entry), words(row) + _OPEN_WORDS, binding_of(run, node).memo_words)
            if reissues(run, node):
                copy_tree(child(rows, row_index), child(node, ENTRIES), index)
            return
        index = next_entry(run, node, slot_at(node, place), index)


@kernel
def restore_base(run: Run, node: Pointer) -> None:
    """Put the method's state back to the base's, or to nothing. The later entries must be `UNISSUED`."""
    bring_in(node, 0)
    binding, base, cells = binding_of(run, node), child(node, BASE), child(node, CELLS)
    release(node, NEXT_BASE)
    copy_tree(child(base, BASE_SHARED) if exists(base) else base, node, SHARED)
    ensure(node, SHARED, binding.shared_words, binding.shared_links)
    for index in range(Series(node).cell_count):
        cell, is_saved = cell_at(node, index), BASE_CELLS + index * CELL_WORDS < size(base)
        copy_tree(child(base, BASE_FIRST_CELL + index) if is_saved else words(0), cells, 2 * index)
        ensure(cells, 2 * index, binding.cell_words, binding.cell_links)
        cell.forecasts, cell.forecasts_at_outcome, cell.outcomes, cell.backlog = 0, 0, 0, 1.0
        if is_saved:
            saved = Cell(base + (BASE_CELLS + index * CELL_WORDS))
            cell.forecasts, cell.forecasts_at_outcome = saved.forecasts, saved.forecasts_at_outcome
            cell.outcomes, cell.backlog = saved.outcomes, saved.backlog
    start_cadence(node)
    Series(node).frontier, Replay(node + REPLAY).review_at = frontier_of(node, BASE), 0
    if exists(base):
        move(node + CADENCE, base + BASE_CADENCE, CADENCE_WORDS)
        for row in range(size(child(base, BASE_OPEN)) // open_width(run, node)):
            _restore_open(run, node, child(base, BASE_OPEN), row)
