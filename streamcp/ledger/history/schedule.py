"""The order in which a replay issues forecasts and learns outcomes: the order that it had the first time.

Outcomes go by time. A forecast comes after the last outcome that it knew, and otherwise in order of arrival.
The schedule is a heap of what the entries' flags say is left, so it may be dropped and drawn up again.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, child, ensure, exists, release
from streamcp.jit.pointers import Int32, Pointer, Struct, ints, move, words
from streamcp.kernels.window import TICKET_MASK
from streamcp.ledger.layout import NONE, REPLAY, SCHEDULE, UNISSUED, UNLEARNED, Replay, Run, Series
from streamcp.ledger.storage import entry_at, first_entry, next_entry, slot_at


class Task(Struct):
    after: float  # The time to learn, or the last one that the forecast knew.
    time: float
    rank: Int32  # `NONE` to learn. For a forecast, it grows with its order of arrival.
    entry: Int32


_TASK_WORDS = Task.WORDS


@inlined
def _task(schedule: Pointer, place: int) -> Task:
    return Task(schedule + (1 + place * _TASK_WORDS))


@inlined
def _length(schedule: Pointer) -> int:
    return int(ints(schedule)[0] // _TASK_WORDS)


@inlined
def _precedes(task: Task, other: Task) -> bool:
    return task.after < other.after or (task.after == other.after and task.rank < other.rank)


@kernel
def _sift_down(schedule: Pointer, place: int, count: int) -> None:
    task = _task(schedule, place)
    after, time, rank, entry = task.after, task.time, task.rank, task.entry
    while 2 * place + 1 < count:
        lower = 2 * place + 1
        lower += lower + 1 < count and _precedes(_task(schedule, lower + 1), _task(schedule, lower))
        if not _precedes(_task(schedule, lower), task):
            break
        move(words(task), words(_task(schedule, lower)), _TASK_WORDS)
        place, task = lower, _task(schedule, lower)
        task.after, task.time, task.rank, task.entry = after, time, rank, entry


@kernel
def _add(node: Pointer, after: float, time: float, rank: int, entry: int) -> None:
    task = Task(append(node, SCHEDULE, _TASK_WORDS))
    task.after, task.time, task.rank, task.entry = after, time, rank, entry


@kernel
def _draw_up(run: Run, node: Pointer) -> None:
    ensure(node, SCHEDULE, 1, 0)
    for place in range(Series(node).slot_count):
        slot, flags = slot_at(node, place), 0
        index = first_entry(run, node, slot)
        while index != NONE:
            entry = entry_at(run, node, index)
            if entry.flags & UNISSUED:
                _add(
                    node, entry.known, slot.time, (entry.order - Series(node).forecasts) & TICKET_MASK, index
                )
            flags, index = flags | entry.flags, next_entry(run, node, slot, index)
        if flags & UNLEARNED:
            _add(node, slot.time, slot.time, NONE, NONE)
    schedule = child(node, SCHEDULE)
    for place in range(_length(schedule) // 2 - 1, -1, -1):
        _sift_down(schedule, place, _length(schedule))


@kernel
def next_task(run: Run, node: Pointer, until: float) -> tuple[float, int]:
    """Take the next task up to `until`: its time, or NaN if there is none, and its entry or `NONE`."""
    if not exists(child(node, SCHEDULE)):
        _draw_up(run, node)
    schedule, replay = child(node, SCHEDULE), Replay(node + REPLAY)
    count, first = _length(schedule), _task(schedule, 0)
    replay.resume_at = first.after if count else math.inf
    if not count:
        release(node, SCHEDULE)
    if not count or first.after > until:
        return math.nan, NONE
    time, index = first.time, int(first.entry)
    move(words(first), words(_task(schedule, count - 1)), _TASK_WORDS)
    ints(schedule)[0] -= _TASK_WORDS
    _sift_down(schedule, 0, count - 1)
    return time, index
