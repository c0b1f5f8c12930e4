"""Takes note of changes to what a series has already learned."""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer
from streamcp.ledger.history.base import frontier_of
from streamcp.ledger.layout import (
    BASE,
    HISTORY,
    NEXT_BASE,
    READINGS,
    REPLAY,
    Base,
    History,
    Readings,
    Replay,
    Run,
    Series,
)
from streamcp.ledger.storage import binding_of

_REACH_MARGIN = 1.25


@kernel
def note_edit(run: Run, node: Pointer, time: float, matters: bool) -> None:
    """The facts of a time have changed. One that is older than the base only counts toward a restart."""
    replay = Replay(node + REPLAY)
    if time > Series(node).frontier:
        return
    if not binding_of(run, node).relearns:
        for link in range(BASE, NEXT_BASE + 1):
            if exists(child(node, link)) and time <= frontier_of(node, link):
                Base(child(node, link)).is_outdated = 1
    elif time > frontier_of(node, BASE):
        replay.edited = min(replay.edited, time)
    else:
        replay.missed_edits += matters


@kernel
def note_reach(node: Pointer, time: float) -> bool:
    """An outcome has come this late. Returns whether that is later than the series is ready for.

    It takes two different times to extend the reach, since one may only be a stray that was sent again.
    """
    history, frontier = History(node + HISTORY), Series(node).frontier
    wanted = _REACH_MARGIN * (max(frontier, Readings(node + READINGS).newest) - time)
    if 2 * _REACH_MARGIN * wanted > history.reach:
        history.reached_at = frontier
    if wanted <= _REACH_MARGIN * history.reach or (time == history.lone_time and history.lone_reach > 0):
        return False
    history.reach = max(history.reach, min(wanted, history.lone_reach))
    history.lone_reach, history.lone_time = wanted, time
    return True


@inlined
def lapse_reach(node: Pointer) -> None:
    history = History(node + HISTORY)
    if Series(node).frontier - history.reached_at > 2 * max(history.reach, history.lone_reach):
        history.reach = history.lone_reach = 0.0
