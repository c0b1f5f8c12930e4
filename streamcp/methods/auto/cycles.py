"""The length of the day, for a series whose times are ticks or absent.

A cycle shows when actuals are closer to those one cycle back than to those half a cycle back. The
candidates are the days of common steps, from two hours down to five minutes. 12 is also a year of months.
"""

from streamcp.jit.compiler import kernel
from streamcp.jit.nodes import ensure
from streamcp.jit.pointers import Pointer, Struct
from streamcp.methods.auto import tuning

_CANDIDATES = (12, 24, 48, 96, 144, 288)
_LONGEST = max(_CANDIDATES)


class _Cycles(Struct):
    """Followed by each candidate's support, and a ring of the latest actuals."""

    count: int


_SUPPORT = _Cycles.WORDS
_RING = _SUPPORT + len(_CANDIDATES)


@kernel
def follow_cycles(parent: Pointer, link: int, actual: float, current: int) -> int:
    """Take in the next actual. Returns the steps in a day, or 1 if there is no sign of one."""
    node = ensure(parent, link, _RING + _LONGEST, 0)
    count, ring = _Cycles(node).count, node + _RING
    best, most = 1, tuning.CYCLE_SUPPORT - tuning.CYCLE_MARGIN
    for place, cycle in enumerate(_CANDIDATES):
        if count >= cycle:
            whole = abs(actual - ring[(count - cycle) % _LONGEST])
            half = abs(actual - ring[(count - cycle // 2) % _LONGEST])
            if whole + half > 0:
                # Each step's vote lies within ±1, so neither units nor wild readings matter.
                rate = max(tuning.CYCLE_RATE, 1 / (count - cycle + tuning.CYCLE_PRIOR))
                node[_SUPPORT + place] += rate * ((half - whole) / (half + whole) - node[_SUPPORT + place])
        # Three days also look like a cycle, and a change costs the profiles: a rival must win clearly.
        support = node[_SUPPORT + place] + (2 * tuning.CYCLE_MARGIN if cycle == current else 0.0)
        if support > most + tuning.CYCLE_MARGIN:
            best, most = cycle, support
    ring[count % _LONGEST] = actual
    _Cycles(node).count += 1
    return best
