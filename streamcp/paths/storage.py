"""The paths that one series remembers: which of them teach, and which make room."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import attach, child, release, workspace
from streamcp.jit.pointers import Pointer, ints, move, words
from streamcp.ledger.history.forgetting import has_forgotten_all
from streamcp.ledger.layout import PATHS
from streamcp.ledger.paths import LEVELS, PATH_WORDS, Path, Paths, body_words, first_body, path_at

SIMILAR_LENGTH = 1.15  # It takes in days of 23 and 25 hours.
MAX_PATHS = 4000
MAX_KEPT_STEPS = 500_000
_REPEATS = 1500  # Paths that are remembered without their steps: 62 days of hourly issues.
_ENOUGH_SIMILAR = 100
_LEAST_KNOWN = 0.8
_LEAST_WEIGHT = 1 / 8

SIMILAR, SETTLED, TEACHES, CLOSES, LEAVES = (1 << bit for bit in range(5))
"""What a past path is to the new one. These marks lie in an array beside the paths."""


@kernel
def mark_teachers(node: Pointer, marks: Pointer, length: int, cutoff: float) -> int:
    """The settled paths of about this length teach and, while they are few, longer ones. Returns how many.

    A path is settled if it ended by `cutoff` and has most of its actuals.
    """
    alike = teachers = 0
    for index in range(Paths(node).count):
        path = path_at(node, index)
        if not ints(marks)[index] & LEAVES:
            is_long = path.kept >= length / SIMILAR_LENGTH
            is_similar = is_long & (path.kept <= length * SIMILAR_LENGTH)
            is_settled = (path.known >= _LEAST_KNOWN * path.kept) & (path.kept > 0) & (path.last <= cutoff)
            ints(marks)[index] = (
                SIMILAR * is_similar | SETTLED * is_settled | TEACHES * (is_settled & is_long)
            )
            alike, teachers = alike + (is_similar & is_settled), teachers + (is_settled & is_long)
    if alike < _ENOUGH_SIMILAR:
        return teachers
    for index in range(Paths(node).count):
        ints(marks)[index] &= ~(0 if ints(marks)[index] & SIMILAR else TEACHES)
    return alike


@kernel
def novelty(node: Pointer, marks: Pointer, new: Path) -> float:
    """A new path's weight: its distance from the nearest kept one, in spans. 0 if it adds too little."""
    nearest, length = math.inf, new.length
    for index in range(Paths(node).count if length > 1 else 0):
        if ints(marks)[index] & SIMILAR:
            path = path_at(node, index)
            apart = abs(path.issued - new.issued) if new.issued > -math.inf else 0.0
            nearest = min(nearest, max(abs(path.first - new.first), apart))
    weight = nearest / (new.last - new.first) * (length - 1) / length if length > 1 else 1.0
    return min(weight, 1.0) if weight > _LEAST_WEIGHT else 0.0


@inlined
def _mark_surplus(series: Pointer, marks: Pointer, window: int, length: int) -> tuple[int, int]:
    """The oldest paths go, to make room for a new one. Returns how many stay, and their bodies' words.

    Those that wait for outcomes have their own allowance, so an outage pushes out no settled one.
    """
    node = child(series, PATHS)
    settled = waiting = bare = paths = steps = bodies = 0
    for index in range(Paths(node).count - 1, -1, -1):
        mark, path = ints(marks)[index], path_at(node, index)
        closes = path.is_open and path.last < Paths(node).read_until
        closes = closes and has_forgotten_all(series, path.first, path.last)
        if mark & SIMILAR and mark & SETTLED:
            settled += 1
            leaves = settled > window
        elif mark & SIMILAR:
            waiting += 1
            leaves = waiting > window
        else:
            bare += path.kept == 0
            leaves = mark & LEAVES != 0 or (path.kept == 0 and (bare > _REPEATS or closes != 0))
        if leaves or paths + 1 >= MAX_PATHS or steps + path.kept + length > MAX_KEPT_STEPS:
            ints(marks)[index] = LEAVES
        else:
            ints(marks)[index], paths, steps = CLOSES if closes else 0, paths + 1, steps + path.kept
            bodies += 2 * path.kept if closes else body_words(node, path)
    return paths, bodies


@kernel
def keep(series: Pointer, marks: Pointer, window: int, new: Path, new_body: Pointer) -> None:
    """Add a path, remove those that leave, and close those whose times the ledger has forgotten."""
    node, (count, bodies) = child(series, PATHS), _mark_surplus(series, marks, window, new.kept)
    head = LEVELS + Paths(node).level_count
    target = workspace(head + (count + 1) * PATH_WORDS + bodies + body_words(node, new))
    move(target, node, head)
    Paths(target).count, Paths(target).read_until = count + 1, min(Paths(node).read_until, new.first)
    source, to_body, place, stretch = first_body(node), first_body(target), 0, 0
    for index in range(Paths(node).count):
        path, mark = path_at(node, index), ints(marks)[index]
        before, after = body_words(node, path), 0
        if mark != LEAVES:
            path.is_open &= mark != CLOSES
            move(words(path_at(target, place)), words(path), PATH_WORDS)
            place, after = place + 1, body_words(node, path)
        stretch += after
        if after < before:  # Bodies are moved a stretch at a time.
            move(to_body, source, stretch)
            to_body, source, stretch = to_body + stretch, source + (stretch + before - after), 0
    move(to_body, source, stretch)
    move(words(path_at(target, count)), words(new), PATH_WORDS)
    move(to_body + stretch, new_body, body_words(node, new))
    release(series, PATHS)
    attach(series, PATHS, target)
