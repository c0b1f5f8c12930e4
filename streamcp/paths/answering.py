"""A path's life, in one compiled call: the ledger answers its forecasts, and past paths bound the whole."""

import math

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import compact_entry_point, inlined, kernel
from streamcp.jit.nodes import allocate, child, ensure, exists, free_tree
from streamcp.jit.pointers import Pointer, Struct, address, ints, invoke, move, words
from streamcp.ledger.apply import Job
from streamcp.ledger.layout import PATHS, Run
from streamcp.ledger.paths import (
    BAND,
    BOUNDS,
    LEVELS,
    NO_DIGEST,
    PATH_WORDS,
    TARGETS,
    TOTAL,
    Answer,
    Path,
    Paths,
    answer_of,
    answer_words,
    body_words,
    columns_of,
    first_body,
    path_at,
)
from streamcp.ledger.storage import series_at
from streamcp.methods.base.interface import EMPTY, FALLBACK, LATE, OK, UNBOUNDED, WARMING_UP, Call
from streamcp.paths.calibration import calibrate, past_errors, source_step
from streamcp.paths.reading import read_history
from streamcp.paths.storage import LEAVES, TEACHES, keep, mark_teachers, novelty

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
def _is_step(book: Book, run: Run, row: int, new: Path) -> bool:
    return _answer_of(run, row, 1) >= 0 and _issued_of(book, row) == new.issued


@inlined
def _count_steps(book: Book, run: Run, rows: Pointer, count: int, new: Path) -> None:
    """A time that comes twice counts once."""
    for place in range(count):
        row = ints(rows)[place]
        if _is_step(book, run, row, new) and not (new.length and new.last == book.times[row]):
            new.first = new.first if new.length else book.times[row]
            new.last, new.length = book.times[row], new.length + 1


@inlined
def _mixed(digest: int, word: Pointer) -> int:
    digest = (digest ^ ints(word)[0]) * 0x2545F4914F6CDD1D
    return int(digest ^ digest >> 29)


@kernel
def _read_steps(
    book: Book, run: Run, rows: Pointer, count: int, new: Path, body: Pointer, ceilings: Pointer
) -> None:
    """Describe the new path, with a body as if it were kept.

    Its scales are NaN unless every interval is bounded, and by more than the limits that a young series gets.
    """
    (centers, scales, times), answer = columns_of(body, new.length), answer_of(body, new.length)
    step, digest, status, is_late, is_informative = 0, 0, OK, False, True
    halves = largest = 0.0
    for place in range(count):
        row = ints(rows)[place]
        if not _is_step(book, run, row, new):
            continue
        own = int(_answer_of(run, row, 1))
        is_late |= own == LATE
        if own != EMPTY and (status == OK or (own != OK and own != FALLBACK and not own < status < FALLBACK)):
            status = own
        if step and times[step - 1] == book.times[row]:
            continue
        lower, upper = (
            _answer_of(run, row, 2 + 2 * book.reference),
            _answer_of(run, row, 3 + 2 * book.reference),
        )
        ceilings[step] = book.capacities[row] if book.capacities[row] < run.highest else run.highest
        is_blank = lower == run.lowest and upper == ceilings[step] and own >= UNBOUNDED
        is_informative &= math.isfinite(upper - lower) and not is_blank
        times[step], body[step] = book.times[row], math.nan
        centers[step], scales[step] = (lower + upper) / 2, (upper - lower) / 2
        halves, largest = halves + scales[step], max(largest, abs(centers[step]))
        new.mean_forecast += book.forecasts[row]
        new.mean_center += centers[step]
        digest, step = _mixed(digest, times + step), step + 1
        for word in range(2, 2 + 2 * Call(run.call).level_count):
            digest = _mixed(digest, run.answers + (row * run.row_stride + word * run.field_stride))
            answer.floor = min(answer.floor, _answer_of(run, row, word))
    # Each scale leans toward the path's mean, or the steps with narrow intervals would set the band.
    shared = _SHARED_SCALE * halves / new.length if halves else _LEAST_SCALE * (largest if largest else 1.0)
    for step in range(new.length):
        scales[step] = (1 - _SHARED_SCALE) * scales[step] + shared if is_informative else math.nan
        new.mean_scale += scales[step]
    new.mean_scale /= new.length
    new.mean_forecast = new.mean_forecast / new.length if is_informative else 0.0
    new.mean_center = new.mean_center / new.length if is_informative else 0.0
    answer.digest, answer.status = digest & (2**48 - 1), LATE if is_late else status


@inlined
def _is_repeat(path: Path, first: Answer, new: Path, answer: Answer) -> bool:
    """The ledger gives repeated forecasts their first bounds again, so these tell a repeated path."""
    if first.digest != NO_DIGEST:
        return first.digest == answer.digest
    apart = abs(path.mean_center - new.mean_center) + abs(path.mean_forecast - new.mean_forecast)
    return apart <= 1e-12 * (abs(new.mean_center) + abs(new.mean_forecast))


@kernel
def _bound(
    book: Book, run: Run, series: Pointer, cutoff: float, new: Path, body: Pointer, ceilings: Pointer
) -> None:
    """Give the new path its bounds, and keep it. A repeat gets its first answer, and changes nothing."""
    call, node, answer = Call(run.call), child(series, PATHS), answer_of(body, new.length)
    if not exists(node):
        node = ensure(series, PATHS, LEVELS + call.level_count, 0)
        Paths(node).level_count, Paths(node).read_until = call.level_count, math.inf
        move(node + LEVELS, book.levels, call.level_count)
    marks, past, width = allocate(Paths(node).count, 0), first_body(node), answer_words(call.level_count)
    # Like `auto`, stop at zero while no interval or remembered actual has been negative.
    is_late, is_signed = answer.status == LATE, run.lowest >= 0 or answer.floor < 0
    for index in range(Paths(node).count):
        path = path_at(node, index)
        if path.first == new.first and path.issued == new.issued and path.length == new.length:
            if path.is_open and _is_repeat(path, answer_of(past, path.kept), new, answer):
                move(words(answer), words(answer_of(past, path.kept)), width)
                free_tree(marks)
                return
            ints(marks)[index] = 0 if is_late else LEAVES
        past, is_signed = past + body_words(node, path), is_signed | (path.negative_at <= cutoff)
    answer.count = mark_teachers(node, marks, new.length, cutoff)
    for word in range(BOUNDS, width):
        words(answer)[word] = math.inf if (word - BOUNDS) % 2 else -math.inf
    answer.floor, own = run.lowest if is_signed else 0.0, UNBOUNDED
    if not math.isnan(new.mean_scale):
        calibrate(node, marks, call, new, body, ceilings)
        own = OK if math.isfinite(words(answer)[width - 1]) else WARMING_UP
        new.weight = 0.0 if is_late else novelty(node, marks, new)
    if own != OK:
        answer.floor, answer.status = (
            run.lowest,
            own if answer.status == FALLBACK else max(own, answer.status),
        )
    new.kept = new.length if new.weight else 0
    keep(series, marks, book.window, new, body if new.kept else words(answer))
    free_tree(marks)


@kernel
def _write(
    book: Book, run: Run, rows: Pointer, count: int, new: Path, body: Pointer, ceilings: Pointer
) -> None:
    (centers, scales, times), answer = columns_of(body, new.length), answer_of(body, new.length)
    sides, room, highest, step = 2 * Call(run.call).level_count, 0.0, -math.inf, 0
    for place in range(new.length):
        room, highest = room + ceilings[place], max(highest, ceilings[place])
    for place in range(count):
        row = ints(rows)[place]
        if not _is_step(book, run, row, new):
            continue
        step += times[step] != book.times[row]
        out = book.out + row * (TARGETS * sides + 2)
        for target in range(TARGETS):
            for side in range(sides):
                value, low, high = words(answer)[BOUNDS + target * sides + side], answer.floor, highest
                if target == BAND:  # It contains the step's own interval.
                    value = value if math.isnan(scales[step]) else centers[step] + scales[step] * value
                    own, high = _answer_of(run, row, 2 + side), ceilings[step]
                    value = max(value, own) if side % 2 else min(value, own)
                elif target == TOTAL:
                    low, high = new.length * answer.floor, room
                out[target * sides + side] = min(max(value, low), high)
        out[TARGETS * sides], out[TARGETS * sides + 1] = answer.count, answer.status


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
            if Paths(node).level_count != level_count or node[LEVELS + level] != book.levels[level]:
                return OTHER_LEVELS
        read_history(run, series, cutoff)  # The ledger may forget outcomes once it sees the new forecasts.
    invoke(book.apply_events, (job_address, start, stop))
    new = Path(allocate(PATH_WORDS + 5 * count + answer_words(level_count), 0))
    ceilings, body = words(new) + PATH_WORDS, words(new) + (PATH_WORDS + count)
    new.issued, new.negative_at, new.is_open = _issued_of(book, first), math.inf, 1
    _count_steps(book, run, rows, count, new)
    if new.length:
        _read_steps(book, run, rows, count, new, body, ceilings)
        _bound(book, run, series_at(run.root, index), cutoff, new, body, ceilings)
        _write(book, run, rows, count, new, body, ceilings)
    free_tree(words(new))
    return run.refused | run.expired | run.noticed


@compact_entry_point
def list_teachers(
    run_address: int, index: int, issued: float, first: float, length: int
) -> NDArray[np.float64]:
    """A row for each path that a new one would learn from: its first time, its errors and its centers."""
    run = Run(words(run_address))
    series, cutoff = series_at(run.root, index), _cutoff(run, issued, first)
    read_history(run, series, cutoff)
    node = child(series, PATHS)
    marks, body, row = allocate(Paths(node).count, 0), first_body(node), 0
    found = np.empty((mark_teachers(node, marks, length, cutoff), 1 + 2 * length))
    for place in range(Paths(node).count):
        path = path_at(node, place)
        if ints(marks)[place] & TEACHES:
            out = words(found.ctypes.data) + row * (1 + 2 * length)
            out[0], row = path.first, row + 1
            past_errors(path, body, length, out + 1)
            for step in range(length):
                out[1 + length + step] = body[path.kept + source_step(path.kept, length, step)]
        body = body + body_words(node, path)
    free_tree(marks)
    return found
