"""What a series keeps of its paths, and how changes to its history reach that. `streamcp.paths` uses it.

Paths teach for longer than the ledger remembers, so each keeps its standardised errors. While the ledger has
any of its times a path is open, and its errors are worked out again whenever their outcomes change.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Int16, Pointer, Struct, ints, words
from streamcp.ledger.layout import PATHS, Time

MAX_STEPS = 10_000
BAND, TOTAL, PEAK, TARGETS = range(4)
NO_DIGEST = -1  # Of a path that version 2 saved. Its means tell a repeat instead.


class Paths(Struct):
    """The start of the `PATHS` node. The levels follow, then each `Path`, then each one's body.

    A body has the kept steps' errors, (actual − center) / scale, and their centers. That of an open path goes
    on with their scales, their times, and its `Answer`.
    """

    level_count: int
    count: int
    read_until: Time  # No earlier outcome has changed since the paths last read the history.


class Path(Struct):
    # Once every step has an actual: below a leading 1, a bit for each level that had bounds, set by a miss.
    band_misses: int
    total_misses: int
    peak_misses: int
    issued: Time
    first: Time
    last: Time
    negative_at: Time  # Of its first negative actual, or infinity.
    length: Int16
    kept: Int16  # Its length, or 0 if it is only remembered for repeats.
    known: Int16  # Steps that have an actual.
    is_open: Int16
    weight: float  # The share of it that no earlier path overlaps.
    mean_forecast: float
    mean_center: float
    mean_scale: float
    mean_error: float  # From the centers, and not standardised.


class Answer(Struct):
    """The bounds follow, by target, level and side. The band's are standardised errors."""

    digest: float
    count: float
    status: float
    floor: float  # The lowest value that it allows for.


LEVELS, PATH_WORDS, BOUNDS = Paths.WORDS, Path.WORDS, Answer.WORDS


@inlined
def path_at(node: Pointer, index: int) -> Path:
    return Path(node + (LEVELS + Paths(node).level_count + index * PATH_WORDS))


@inlined
def misses_of(path: Path) -> Pointer:
    """By target."""
    return ints(words(path))


@inlined
def first_body(node: Pointer) -> Pointer:
    return words(path_at(node, Paths(node).count))


@inlined
def answer_words(level_count: int) -> int:
    return BOUNDS + 2 * TARGETS * level_count


@inlined
def body_words(node: Pointer, path: Path) -> int:
    return 2 * path.kept + path.is_open * (2 * path.kept + answer_words(Paths(node).level_count))


@inlined
def columns_of(body: Pointer, count: int) -> tuple[Pointer, Pointer, Pointer]:
    """The centers, scales and times. The body itself starts with the errors."""
    return body + count, body + 2 * count, body + 3 * count


@inlined
def answer_of(body: Pointer, count: int) -> Answer:
    return Answer(body + 4 * count)


@inlined
def note_outcome(series: Pointer, time: float) -> None:
    if exists(child(series, PATHS)):
        paths = Paths(child(series, PATHS))
        paths.read_until = min(paths.read_until, time)


@kernel
def void_paths(series: Pointer, start: float, end: float) -> None:
    """A retraction also reaches times that are forgotten. A closed path has none, so it is voided whole."""
    node = child(series, PATHS)
    if not exists(node):
        return
    body = first_body(node)
    for index in range(Paths(node).count):
        path = path_at(node, index)
        if path.first <= end and start <= path.last:
            note_outcome(series, path.last)
            path.known, path.negative_at, times = 0, math.inf, columns_of(body, path.kept)[2]
            for step in range(path.kept):
                if not path.is_open or start <= times[step] <= end:
                    body[step] = math.nan
        body = body + body_words(node, path)
