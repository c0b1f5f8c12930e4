"""The length of the day, for a series whose times are ticks or absent.

A cycle shows when actuals are closer to those one cycle back than to those half a cycle back. The
candidates are the days of common steps, from two hours down to five minutes. 12 is also a year of months.
"""

from streamcp.jit.compiler import kernel
from streamcp.jit.nodes import ensure
from streamcp.jit.pointers import Pointer, Struct

_CANDIDATES = (12, 24, 48, 96, 144, 288)
_LONGEST = max(_CANDIDATES)
_HEAD_START = 30
_RATE = 0.002
_LEAST_SUPPORT = 0.3
_MARGIN = 0.1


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
    best, most = 1, _LEAST_SUPPORT - _MARGIN
    for place, cycle in enumerate(_CANDIDATES):
        if count >= cycle:
            whole = abs(actual - ring[(count - cycle) % _LONGEST])
            half = abs(actual - ring[(count - cycle // 2) % _LONGEST])
            if whole + half > 0:
                # Each step's vote lies within ±1, so neither units nor wild readings matter.
                rate = max(_RATE, 1 / (count - cycle + _HEAD_START))
                node[_SUPPORT + place] += rate * ((half - whole) / (half + whole) - node[_SUPPORT + place])
        # Three days also look like a cycle, and a change costs the profiles: a rival must win clearly.
        support = node[_SUPPORT + place] + (2 * _MARGIN if cycle == current else 0.0)
        if support > most + _MARGIN:
            best, most = cycle, support
    ring[count % _LONGEST] = actual
    _Cycles(node).count += 1
    return best
