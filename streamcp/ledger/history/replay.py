"""Takes a method back to its base, so that learning goes over the history again as it now stands.

One rule says when. A replay waits until enough new times have been learned since the last: none at first, and
up to a week's as replays follow one another. So in the long run a series replays its history once a week at
most. A retraction does not wait. Neither does a forecast from the past, unless such forecasts keep coming.

Going back only marks entries as `UNISSUED` and `UNLEARNED`. `learning.py` then takes them up as far as each
forecast may know, so the times past a backfill or a wrong clock wait until the present reaches them.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, release
from streamcp.jit.pointers import Pointer
from streamcp.ledger.history.base import frontier_of, restore_base, usual_memory, week_of
from streamcp.ledger.history.sealing import remembered_times, unseal
from streamcp.ledger.layout import (
    BASE,
    ENTRIES,
    FILLED,
    KEPT,
    LEARNED,
    NONE,
    REPLAY,
    SCHEDULE,
    UNISSUED,
    UNLEARNED,
    Base,
    Replay,
    Run,
    Series,
    Slot,
)
from streamcp.ledger.storage import (
    entry_at,
    first_entry,
    holds,
    just_before,
    locate,
    next_entry,
    reissues,
    slot_at,
)
from streamcp.methods.base.interface import Call

_WEEKLY, _MOST_RECENT = (
    20.0,
    26.0,
)  # Recent replays: from which edits wait a whole week, and forecasts are late.
_REPLAYS_PER_HISTORY = 8  # A week is shortened to fit so many in the times that are remembered.
_MOST_VOTES = 200
_RESTART_SHARE = 8  # A series restarts from its history once one time in so many has missed the base.


@inlined
def _weeks_since_replay(run: Run, node: Pointer) -> tuple[float, float]:
    """And the number of recent replays, which falls by one a week."""
    replay = Replay(node + REPLAY)
    week = max(min(week_of(run, node), usual_memory(run, node) // _REPLAYS_PER_HISTORY), 1)
    weeks = max(Series(node).times - replay.last_at, 0) / week
    return weeks + 1 / week, max(replay.recent - weeks, 0.0)


@inlined
def _needs_restart(node: Pointer) -> bool:
    return Replay(node + REPLAY).missed_edits * _RESTART_SHARE > remembered_times(node)


@inlined
def is_edited(node: Pointer) -> bool:
    replay = Replay(node + REPLAY)
    return replay.edited < math.inf or replay.missed_edits > 0


@kernel
def is_replay_due(run: Run, node: Pointer) -> bool:
    if Replay(node + REPLAY).edited == math.inf and not _needs_restart(node):
        return False
    weeks, recent = _weeks_since_replay(run, node)
    return weeks >= min(recent / _WEEKLY, 1.0) ** 2


@kernel
def can_go_back(run: Run, node: Pointer, time: float) -> bool:
    is_within = time >= frontier_of(node, BASE) or _needs_restart(node)
    return is_within and _weeks_since_replay(run, node)[1] + 1 < _MOST_RECENT


@inlined
def note_lag(node: Pointer, lag: float) -> None:
    """The usual one is that which most recent forecasts have had, if there is one."""
    replay = Replay(node + REPLAY)
    if replay.lag_votes <= 0:
        replay.lag = lag
    replay.lag_votes = min(replay.lag_votes + 1, _MOST_VOTES) if lag == replay.lag else replay.lag_votes - 1


@inlined
def _spread_filled_marks(node: Pointer, first: int) -> None:
    """A time without an outcome takes the mark of the next that has one."""
    mark = 0
    for place in range(Series(node).slot_count - 1, first - 1, -1):
        slot = slot_at(node, place)
        slot.marks |= 0 if math.isfinite(slot.actual) else mark
        mark = slot.marks & FILLED


@inlined
def _take_back(run: Run, node: Pointer, slot: Slot, index: int, start: float) -> None:
    entry = entry_at(run, node, index)
    entry.flags |= UNISSUED | UNLEARNED * (entry.stage == LEARNED)
    awaited = locate(node, entry.known)
    awaited += holds(node, awaited, entry.known)
    if start <= entry.known < slot.time and slot_at(node, awaited).marks & FILLED:
        # The outcome that it was waiting for has been filled in, so it knows as much as forecasts usually do.
        made = entry.issued if entry.issued > -math.inf else slot.time
        usual = made - max(Replay(node + REPLAY).lag, Call(run.call).delay)
        entry.known = max(entry.known, min(usual, just_before(slot.time)))


@kernel
def go_back(run: Run, node: Pointer, until: float) -> None:
    """Go back far enough for every edit, and to before `until`. Slots and entries may move."""
    series, replay, base = Series(node), Replay(node + REPLAY), child(node, BASE)
    replay.recent = min(_weeks_since_replay(run, node)[1] + 1, _MOST_RECENT)
    is_too_new = min(until, replay.edited) < frontier_of(node, BASE)
    if exists(base) and (is_too_new or Base(base).is_outdated or _needs_restart(node)):
        release(node, BASE)
    start = frontier_of(node, BASE)
    unseal(run, node, start, math.inf)
    if not exists(child(node, BASE)):
        replay.missed_edits = 0
        replay.origin = slot_at(node, 0).time if series.slot_count else series.frontier
    _spread_filled_marks(node, locate(node, start))
    for place in range(series.slot_count):
        slot = slot_at(node, place)
        index = first_entry(run, node, slot)
        while index != NONE:
            if slot.time > start and entry_at(run, node, index).flags & KEPT:
                _take_back(run, node, slot, index, start)
            if reissues(run, node):
                release(child(node, ENTRIES), index)  # It belongs to the state that is given up.
            index = next_entry(run, node, slot, index)
    for place in range(locate(node, start), series.slot_count):
        slot_at(node, place).marks &= ~FILLED
    if until < series.frontier:
        series.moved_back_at, series.behind = series.times, 0
    restore_base(run, node)
    release(node, SCHEDULE)
    replay.edited, replay.is_urgent, replay.last_at, replay.resume_at = math.inf, 0, series.times, -math.inf
