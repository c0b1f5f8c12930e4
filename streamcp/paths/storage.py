"""The paths that one series remembers: their outcomes, which of them teach, and which make room."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import attach, child, free_tree, release, size, workspace
from streamcp.jit.pointers import Pointer, ints, move
from streamcp.ledger.history.sealing import remembered_times
from streamcp.ledger.layout import COPIED_UNTIL, PATHS, REVISIONS, Revisions, Run
from streamcp.ledger.outcomes import list_outcomes
from streamcp.ledger.revisions import final_until
from streamcp.paths.layout import (
    ACTUAL,
    BAND,
    BOUNDS,
    CENTER,
    FACTS,
    FIRST,
    ISSUED,
    KEPT,
    KNOWN,
    LAST,
    LEVEL_COUNT,
    LEVELS,
    MEAN_ERROR,
    PATH_COUNT,
    PEAK,
    SCALE,
    STEP_WORDS,
    TARGETS,
    TIME,
    TOTAL,
)

SIMILAR_LENGTH = 1.15  # It takes in days of 23 and 25 hours.
MAX_PATHS = 4000
MAX_KEPT_STEPS = 500_000
_REPEATS = 1500  # Paths that are remembered without their steps: 62 days of hourly issues.
_ENOUGH_SIMILAR = 100
_LEAST_KNOWN = 0.8
_LEAST_WEIGHT = 1 / 8

SIMILAR, SETTLED, TEACHES, LEAVES = (1 << bit for bit in range(4))
"""What a past path is to the new one. These marks lie in an array beside the paths."""


@inlined
def path_width(node: Pointer) -> int:
    return BOUNDS + 2 * TARGETS * int(node[LEVEL_COUNT])


@inlined
def path_count(node: Pointer) -> int:
    return int(node[PATH_COUNT])


@inlined
def path_at(node: Pointer, index: int) -> Pointer:
    """After the last path come the steps."""
    return node + (LEVELS + int(node[LEVEL_COUNT]) + index * path_width(node))


@inlined
def first_steps(node: Pointer) -> Pointer:
    return path_at(node, path_count(node))


@inlined
def after(steps: Pointer, path: Pointer) -> Pointer:
    """The next path's steps."""
    return steps + STEP_WORDS * int(path[KEPT])


@inlined
def step_count(node: Pointer) -> int:
    return (size(node) - LEVELS - int(node[LEVEL_COUNT]) - path_count(node) * path_width(node)) // STEP_WORDS


@inlined
def error_of(step: Pointer) -> float:
    return float((step[ACTUAL] - step[CENTER]) / step[SCALE])


@kernel
def note_facts(path: Pointer, steps: Pointer) -> None:
    known, total, error, peak, least, most = 0, 0.0, 0.0, -math.inf, math.inf, -math.inf
    for place in range(int(path[KEPT])):
        step = steps + STEP_WORDS * place
        if not math.isnan(step[ACTUAL]):
            known, error = known + 1, error + (step[ACTUAL] - step[CENTER])
            total, peak = total + step[ACTUAL], max(peak, step[ACTUAL])
            least, most = min(least, error_of(step)), max(most, error_of(step))
    path[KNOWN], path[MEAN_ERROR] = known, error / max(known, 1)
    path[FACTS + 2 * BAND], path[FACTS + 2 * BAND + 1] = least, most
    path[FACTS + 2 * TOTAL] = path[FACTS + 2 * TOTAL + 1] = total
    path[FACTS + 2 * PEAK] = path[FACTS + 2 * PEAK + 1] = peak


@kernel
def collect(run: Run, series: Pointer, cutoff: float) -> None:
    """Copy the outcomes that are new or changed, as the method would learn them by `cutoff`.

    Paths reach further back than the ledger remembers. An outcome past a limit counts as on it.
    """
    node, until = child(series, PATHS), min(cutoff, final_until(series))
    since = node[COPIED_UNTIL]
    if until < since:
        return
    node[COPIED_UNTIL] = max(since, min(until, Revisions(series + REVISIONS).judged_until))
    room = remembered_times(series)
    times = workspace(2 * room)
    actuals, steps, place = times + room, first_steps(node), 0
    count = list_outcomes(series, since, True, times, actuals)
    for index in range(path_count(node)):
        path, changed = path_at(node, index), False
        if path[LAST] >= since and path[FIRST] <= until:
            while place > 0 and times[place - 1] >= path[FIRST]:
                place -= 1
            for number in range(int(path[KEPT])):
                step = steps + STEP_WORDS * number
                while place < count and times[place] < step[TIME]:
                    place += 1
                if place < count and times[place] == step[TIME] <= until and math.isfinite(actuals[place]):
                    actual = min(max(actuals[place], run.lowest), run.highest)
                    changed |= actual != step[ACTUAL]
                    step[ACTUAL] = actual
        if changed:
            note_facts(path, steps)
        steps = after(steps, path)
    free_tree(times)


@kernel
def has_negative_actual(node: Pointer, cutoff: float) -> bool:
    steps = first_steps(node)
    for place in range(step_count(node)):
        if steps[STEP_WORDS * place + ACTUAL] < 0 and steps[STEP_WORDS * place + TIME] <= cutoff:
            return True
    return False


@kernel
def mark_teachers(node: Pointer, marks: Pointer, length: int, cutoff: float) -> int:
    """The settled paths of about this length teach and, while they are few, longer ones. Returns how many.

    A path is settled if it ended by `cutoff` and has most of its actuals.
    """
    alike = teachers = 0
    for index in range(path_count(node)):
        path = path_at(node, index)
        if not ints(marks)[index] & LEAVES:
            is_long = path[KEPT] >= length / SIMILAR_LENGTH
            is_similar = is_long & (path[KEPT] <= length * SIMILAR_LENGTH)
            is_settled = (
                (path[KNOWN] >= _LEAST_KNOWN * path[KEPT]) & (path[KEPT] > 0) & (path[LAST] <= cutoff)
            )
            ints(marks)[index] = (
                SIMILAR * is_similar | SETTLED * is_settled | TEACHES * (is_settled & is_long)
            )
            alike, teachers = alike + (is_similar & is_settled), teachers + (is_settled & is_long)
    if alike < _ENOUGH_SIMILAR:
        return teachers
    for index in range(path_count(node)):
        ints(marks)[index] &= ~(0 if ints(marks)[index] & SIMILAR else TEACHES)
    return alike


@kernel
def novelty(node: Pointer, marks: Pointer, new: Pointer, length: int) -> float:
    """A new path's weight: its distance from the nearest kept one, in spans. 0 if it adds too little."""
    nearest = math.inf
    for index in range(path_count(node) if length > 1 else 0):
        if ints(marks)[index] & SIMILAR:
            path = path_at(node, index)
            apart = abs(path[ISSUED] - new[ISSUED]) if new[ISSUED] > -math.inf else 0.0
            nearest = min(nearest, max(abs(path[FIRST] - new[FIRST]), apart))
    weight = nearest / (new[LAST] - new[FIRST]) * (length - 1) / length if length > 1 else 1.0
    return min(weight, 1.0) if weight > _LEAST_WEIGHT else 0.0


@inlined
def _mark_surplus(node: Pointer, marks: Pointer, window: int, length: int) -> tuple[int, int]:
    """The oldest paths go, to make room for a new one. Returns how many paths and steps stay.

    Those that wait for outcomes have their own allowance, so an outage pushes out no settled one.
    """
    settled = waiting = bare = paths = steps = 0
    for index in range(path_count(node) - 1, -1, -1):
        mark, kept = ints(marks)[index], int(path_at(node, index)[KEPT])
        if mark & SIMILAR and mark & SETTLED:
            settled += 1
            leaves = settled > window
        elif mark & SIMILAR:
            waiting += 1
            leaves = waiting > window
        else:
            bare += kept == 0
            leaves = mark & LEAVES != 0 or (kept == 0 and bare > _REPEATS)
        if leaves or paths + 1 >= MAX_PATHS or steps + kept + length > MAX_KEPT_STEPS:
            ints(marks)[index] = LEAVES
        else:
            paths, steps = paths + 1, steps + kept
    return paths, steps


@kernel
def keep(series: Pointer, marks: Pointer, window: int, new: Pointer, new_steps: Pointer) -> None:
    """Add a path, and remove those that leave. Once as much leaves as comes, this is done in place."""
    node, kept = child(series, PATHS), int(new[KEPT])
    count, width, head = path_count(node), path_width(node), LEVELS + int(node[LEVEL_COUNT])
    paths, steps = _mark_surplus(node, marks, window, kept)
    is_in_place = paths + 1 == count and steps + kept == step_count(node)
    target = node if is_in_place else workspace(head + (paths + 1) * width + (steps + kept) * STEP_WORDS)
    from_steps = first_steps(node)
    move(target, node, head)
    to_path, to_steps, start, run_steps = target + head, target + (head + (paths + 1) * width), 0, 0
    for index in range(count + 1):
        words_kept = STEP_WORDS * int(path_at(node, index)[KEPT]) if index < count else 0
        if index < count and not ints(marks)[index] & LEAVES:
            run_steps += words_kept
            continue
        move(to_path, path_at(node, start), (index - start) * width)
        move(to_steps, from_steps, run_steps)
        to_path, to_steps = to_path + (index - start) * width, to_steps + run_steps
        from_steps, start, run_steps = from_steps + (run_steps + words_kept), index + 1, 0
    move(to_path, new, width)
    move(to_steps, new_steps, kept * STEP_WORDS)
    target[PATH_COUNT], target[COPIED_UNTIL] = paths + 1, min(target[COPIED_UNTIL], new[FIRST])
    if not is_in_place:
        release(series, PATHS)
        attach(series, PATHS, target)
