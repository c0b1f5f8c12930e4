"""A path's life, in one compiled call: the ledger answers its forecasts, and past paths bound the whole."""

import math

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import compact_entry_point, inlined, kernel
from streamcp.jit.nodes import allocate, child, ensure, exists, free_tree
from streamcp.jit.pointers import Pointer, Struct, address, ints, invoke, move, words
from streamcp.ledger.apply import Job
from streamcp.ledger.layout import COPIED_UNTIL, PATHS, Run
from streamcp.ledger.storage import series_at
from streamcp.methods.base.interface import EMPTY, FALLBACK, LATE, OK, UNBOUNDED, WARMING_UP, Call
from streamcp.paths.calibration import calibrate, past_errors, source_step
from streamcp.paths.layout import (
    ACTUAL,
    BAND,
    BOUNDS,
    CENTER,
    COUNT,
    DIGEST,
    FACTS,
    FIRST,
    FLOOR,
    ISSUED,
    KEPT,
    LAST,
    LENGTH,
    LEVEL_COUNT,
    LEVELS,
    MEAN_CENTER,
    MEAN_FORECAST,
    NO_DIGEST,
    SCALE,
    STATUS,
    STEP_WORDS,
    TARGETS,
    TIME,
    TOTAL,
    WEIGHT,
)
from streamcp.paths.storage import (
    LEAVES,
    TEACHES,
    after,
    collect,
    first_steps,
    has_negative_actual,
    keep,
    mark_teachers,
    note_facts,
    novelty,
    path_at,
    path_count,
)

OTHER_LEVELS = -1
_SHARED_SCALE = 0.25
_LEAST_SCALE = 1e-9


class Book(Struct):
    """An engine's settings for paths, and one batch's columns."""

    apply_events: int  # Its address.
    levels: Pointer
    reference: int  # The level whose intervals give a path its centers and scales.
    window: int
    times: Pointer
    issued: Pointer
    forecasts: Pointer
    capacities: Pointer
    out: Pointer  # By row: the bounds of the band, the total and the peak, the count and the status.


@inlined
def _cutoff(run: Run, issued: float, first: float) -> float:
    """The last time whose outcome a path may use. Like a forecast, it never sees its own."""
    made = issued if issued > -math.inf else first
    return min(made - Call(run.call).delay, math.nextafter(first, -math.inf))


@inlined
def _answer_of(run: Run, row: int, word: int) -> float:
    return float(run.answers[row * run.row_stride + word * run.field_stride])


@inlined
def _issued_of(book: Book, row: int) -> float:
    return -math.inf if math.isnan(book.issued[row]) else book.issued[row]


@inlined
def _is_step(book: Book, run: Run, row: int, new: Pointer) -> bool:
    return _answer_of(run, row, 1) >= 0 and _issued_of(book, row) == new[ISSUED]


@inlined
def _mixed(digest: int, word: Pointer) -> int:
    digest = (digest ^ ints(word)[0]) * 0x2545F4914F6CDD1D
    return int(digest ^ digest >> 29)


@kernel
def _read_steps(
    book: Book, run: Run, rows: Pointer, count: int, new: Pointer, steps: Pointer, ceilings: Pointer
) -> None:
    """Describe the new path. A time that comes twice counts once.

    Its scales are NaN unless every interval is bounded, and by more than the limits that a young series gets.
    """
    length, digest, status, is_late, is_informative = 0, 0, OK, False, True
    halves = largest = least_bound = 0.0
    for place in range(count):
        row = ints(rows)[place]
        if not _is_step(book, run, row, new):
            continue
        own, step = int(_answer_of(run, row, 1)), steps + STEP_WORDS * length
        is_late |= own == LATE
        if own != EMPTY and (status == OK or (own != OK and own != FALLBACK and not own < status < FALLBACK)):
            status = own
        if length and step[TIME - STEP_WORDS] == book.times[row]:
            continue
        lower, upper = (
            _answer_of(run, row, 2 + 2 * book.reference),
            _answer_of(run, row, 3 + 2 * book.reference),
        )
        ceilings[length] = book.capacities[row] if book.capacities[row] < run.highest else run.highest
        is_blank = lower == run.lowest and upper == ceilings[length] and own >= UNBOUNDED
        is_informative &= math.isfinite(upper - lower) and not is_blank
        step[TIME], step[ACTUAL] = book.times[row], math.nan
        step[CENTER], step[SCALE] = (lower + upper) / 2, (upper - lower) / 2
        halves, largest, length = halves + step[SCALE], max(largest, abs(step[CENTER])), length + 1
        new[MEAN_FORECAST] += book.forecasts[row]
        new[MEAN_CENTER] += step[CENTER]
        digest = _mixed(digest, step + TIME)
        for word in range(2, 2 + 2 * Call(run.call).level_count):
            digest = _mixed(digest, run.answers + (row * run.row_stride + word * run.field_stride))
            least_bound = min(least_bound, _answer_of(run, row, word))
    # Each scale leans toward the path's mean, or the steps with narrow intervals would set the band.
    shared = _SHARED_SCALE * halves / length if halves else _LEAST_SCALE * (largest if largest else 1.0)
    for place in range(length):
        step = steps + STEP_WORDS * place
        step[SCALE] = (1 - _SHARED_SCALE) * step[SCALE] + shared if is_informative else math.nan
    new[MEAN_FORECAST] = new[MEAN_FORECAST] / length if is_informative else 0.0
    new[MEAN_CENTER] = new[MEAN_CENTER] / length if is_informative else 0.0
    new[FIRST], new[LAST], new[LENGTH] = steps[TIME], steps[STEP_WORDS * max(length - 1, 0) + TIME], length
    new[DIGEST], new[STATUS], new[FLOOR] = digest & (2**48 - 1), LATE if is_late else status, least_bound


@inlined
def _is_repeat(path: Pointer, new: Pointer) -> bool:
    """The ledger gives repeated forecasts their first bounds again, so these tell a repeated path."""
    if path[DIGEST] != NO_DIGEST:
        return bool(path[DIGEST] == new[DIGEST])
    apart = abs(path[MEAN_CENTER] - new[MEAN_CENTER]) + abs(path[MEAN_FORECAST] - new[MEAN_FORECAST])
    return bool(apart <= 1e-12 * (abs(new[MEAN_CENTER]) + abs(new[MEAN_FORECAST])))


@kernel
def _bound(
    book: Book, run: Run, series: Pointer, cutoff: float, new: Pointer, steps: Pointer, ceilings: Pointer
) -> None:
    """Give the new path its bounds, and keep it. A repeat gets its first answer, and changes nothing."""
    call, length, width = Call(run.call), int(new[LENGTH]), BOUNDS + 2 * TARGETS * Call(run.call).level_count
    node = child(series, PATHS)
    if not exists(node):
        node = ensure(series, PATHS, LEVELS + call.level_count, 0)
        node[LEVEL_COUNT], node[COPIED_UNTIL] = call.level_count, math.inf
        move(node + LEVELS, book.levels, call.level_count)
    marks, is_late = allocate(path_count(node), 0), new[STATUS] == LATE
    for index in range(path_count(node)):
        path = path_at(node, index)
        if path[FIRST] == new[FIRST] and path[ISSUED] == new[ISSUED] and path[LENGTH] == length:
            if _is_repeat(path, new):
                move(new, path, width)
                free_tree(marks)
                return
            ints(marks)[index] = 0 if is_late else LEAVES
    new[COUNT] = mark_teachers(node, marks, length, cutoff)
    for word in range(FACTS, width):
        new[word] = math.nan if word < BOUNDS else math.inf if (word - BOUNDS) % 2 else -math.inf
    # Like `auto`, stop at zero while no interval or remembered actual has been negative.
    is_signed = run.lowest >= 0 or new[FLOOR] < 0 or has_negative_actual(node, cutoff)
    new[FLOOR], own = run.lowest if is_signed else 0.0, UNBOUNDED
    if not math.isnan(steps[SCALE]):
        calibrate(node, marks, call, new, steps, ceilings)
        own = OK if math.isfinite(new[width - 1]) else WARMING_UP
        new[WEIGHT] = 0.0 if is_late else novelty(node, marks, new, length)
    if own != OK:
        new[FLOOR], new[STATUS] = run.lowest, own if new[STATUS] == FALLBACK else max(own, new[STATUS])
    new[KEPT] = length if new[WEIGHT] else 0
    keep(series, marks, book.window, new, steps)
    free_tree(marks)


@kernel
def _write(
    book: Book, run: Run, rows: Pointer, count: int, new: Pointer, steps: Pointer, ceilings: Pointer
) -> None:
    sides, floor, room, highest, number = 2 * Call(run.call).level_count, new[FLOOR], 0.0, -math.inf, 0
    for place in range(int(new[LENGTH])):
        room, highest = room + ceilings[place], max(highest, ceilings[place])
    for place in range(count):
        row = ints(rows)[place]
        if not _is_step(book, run, row, new):
            continue
        number += steps[STEP_WORDS * number + TIME] != book.times[row]
        step, out = steps + STEP_WORDS * number, book.out + row * (TARGETS * sides + 2)
        for word in range(TARGETS * sides):
            value, low, high = new[BOUNDS + word], floor, highest
            if word // sides == BAND:  # It contains the step's own interval.
                value = value if math.isnan(step[SCALE]) else step[CENTER] + step[SCALE] * value
                own, high = _answer_of(run, row, 2 + word), ceilings[number]
                value = max(value, own) if word % 2 else min(value, own)
            elif word // sides == TOTAL:
                low, high = new[LENGTH] * floor, room
            out[word] = min(max(value, low), high)
        out[TARGETS * sides], out[TARGETS * sides + 1] = new[COUNT], new[STATUS]


@compact_entry_point
def take_path(
    book_address: int, job_address: int, index: int, start: int, stop: int, rows_address: int
) -> int:
    """`apply_events` for a stretch that holds one path. Its rows are also given in order of time.

    It returns `OTHER_LEVELS`, having changed nothing, if the series' paths were made for other levels.
    """
    book, job, rows = Book(words(book_address)), Job(words(job_address)), words(rows_address)
    run, first, count = Run(job.run), ints(rows)[0], stop - start
    series, level_count = series_at(run.root, index), Call(run.call).level_count
    cutoff = _cutoff(run, _issued_of(book, first), book.times[first])
    if address(job.limits):
        run.lowest, run.highest = job.limits[2 * first], job.limits[2 * first + 1]
    if exists(series) and exists(child(series, PATHS)):
        node = child(series, PATHS)
        for level in range(level_count):
            if node[LEVEL_COUNT] != level_count or node[LEVELS + level] != book.levels[level]:
                return OTHER_LEVELS
        collect(run, series, cutoff)  # The ledger may forget outcomes once it sees the new forecasts.
    invoke(book.apply_events, (job_address, start, stop))
    new = allocate(BOUNDS + 2 * TARGETS * level_count + (STEP_WORDS + 1) * count, 0)
    ceilings = new + (BOUNDS + 2 * TARGETS * level_count)
    steps, new[ISSUED] = ceilings + count, _issued_of(book, first)
    _read_steps(book, run, rows, count, new, steps, ceilings)
    if new[LENGTH]:
        _bound(book, run, series_at(run.root, index), cutoff, new, steps, ceilings)
        _write(book, run, rows, count, new, steps, ceilings)
    free_tree(new)
    return run.refused | run.expired | run.noticed


@compact_entry_point
def list_teachers(
    run_address: int, index: int, issued: float, first: float, length: int
) -> NDArray[np.float64]:
    """A row for each path that a new one would learn from: its first time, its errors and its centers."""
    run = Run(words(run_address))
    series, cutoff = series_at(run.root, index), _cutoff(run, issued, first)
    collect(run, series, cutoff)
    node = child(series, PATHS)
    marks, errors, steps, row = allocate(path_count(node), 0), allocate(length, 0), first_steps(node), 0
    found = np.empty((mark_teachers(node, marks, length, cutoff), 1 + 2 * length))
    for place in range(path_count(node)):
        path = path_at(node, place)
        if ints(marks)[place] & TEACHES:
            past_errors(path, steps, length, errors)
            found[row, 0] = path[FIRST]
            for step in range(length):
                center = steps[STEP_WORDS * source_step(int(path[KEPT]), length, step) + CENTER]
                found[row, 1 + step], found[row, 1 + length + step] = errors[step], center
            row += 1
        steps = after(steps, path)
    free_tree(marks)
    free_tree(errors)
    return found


@compact_entry_point
def recount(node_address: int) -> None:
    """After the steps' actuals were changed from outside."""
    node = words(node_address)
    steps = first_steps(node)
    for index in range(path_count(node)):
        note_facts(path_at(node, index), steps)
        steps = after(steps, path_at(node, index))
