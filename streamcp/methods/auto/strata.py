"""What is kept apart for each group of a series, and for each lead within it.

A horizon that is not a number counts as a group. Leads are exact up to 63 steps, and pooled to within
3% beyond. The unit, in which the model measures everything, is the stratum's slow mean error.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, links, roomier
from streamcp.jit.pointers import Float32, Int32, Pointer, Struct, ints
from streamcp.jit.simd import LANE_WORDS
from streamcp.methods.base.interface import Call, Context

CELL_WORDS = 1
SCORES, STILL_SCORES, HOUR_TRACKERS, BENDS, EXTENSION, _FIRST_LEAD = range(6)
"""A group's links. `EXTENSION` is left to a method that builds on this one."""

_UNIT_RATE = 0.005
_SLOW_UNIT_RATE = 0.001
_OVERLAP_RATE = 0.002
_MAX_CORRELATION = 0.98
_FACTOR_RATE = 0.003
_BIAS_RATE = 0.02
_WILD = 12.0
_CALM = 0.01
_SHORTEST_CALM = 24
_MAX_LEAD = 2.0**16
_DROPPED_BITS = 52 - 5


class Group(Struct):
    """Followed by two words per tail for the controllers. It links to its scores, and then its leads."""

    key: float
    count: int
    unit: float
    slow_unit: float
    raw_unit: float  # The residual's own mean size, which no fault of the model can inflate.
    maturity: float  # From 0 to 1, as the regressions see whole gaps' worth of outcomes.
    spell: float  # How many consecutive errors say as much as an independent one, less 1.
    pace: float  # 1/√(1 + spell), which slows every average that a spell would carry away.
    overlap_cross: float  # Sums for the correlation of one time's error with the next one's.
    overlap_square: float
    last_score: float
    recent: float  # The last few errors' size, relative to the unit.
    was_wild: int  # Whether the last score was.
    calm_run: int
    calm_peak: float
    shift_cross: float  # Sums that say how far the regressions have earned trust.
    shift_square: float
    detail_cross: float
    detail_square: float
    scale_cross: float
    scale_square: float


class Lead(Struct):
    """Followed by its offsets to the location coefficients, and a word per tail for the trackers."""

    count: int
    excess: float  # Its errors' size relative to the group's unit, less 1.
    bias: float
    last_score: Float32
    last_time: Int32


GROUP_WORDS = Group.WORDS
LEAD_OFFSETS = Lead.WORDS
LEAD_TRACKERS = LEAD_OFFSETS + LANE_WORDS


@kernel
def _enrol(call: Call, link: int) -> None:
    context = Context(call.context)
    key = context.labels if math.isnan(context.horizon) and context.lead == -math.inf else context.group
    groups = ensure(call.shared, link, 1, 1)
    place, count = 0, ints(groups)[0]
    while place < count and Group(child(groups, place)).key != key:
        place += 1
    if place == count:
        groups = ensure(call.shared, link, 1, roomier(count) if count == links(groups) else 0)
        ints(groups)[0] += 1
        Group(ensure(groups, place, GROUP_WORDS + 4 * call.level_count, _FIRST_LEAD)).key = key
    ints(call.cell)[0] = place + 1


@inlined
def open_stratum(call: Call, link: int, lead: float) -> int:
    """In `issue`: make the forecast's group and lead if they are new. Returns the lead's link."""
    if ints(call.cell)[0] == 0:
        _enrol(call, link)
    steps = min(max(lead, 0.0), _MAX_LEAD)
    bucket = int(4 * steps + 0.5) if steps < 8 else _bucket_of_whole(math.floor(steps + 0.5))
    group = group_of(call, link)
    if _FIRST_LEAD + bucket >= links(group) or not exists(child(group, _FIRST_LEAD + bucket)):
        group = ensure(child(call.shared, link), ints(call.cell)[0] - 1, 0, _FIRST_LEAD + bucket + 1)
        ensure(group, _FIRST_LEAD + bucket, LEAD_TRACKERS + 2 * call.level_count, 0)
    return _FIRST_LEAD + bucket


@inlined
def _bucket_of_whole(steps: int) -> int:
    if steps < 32:
        return steps + 24
    return int(np.float64(steps).view(np.int64) >> _DROPPED_BITS) - (1023 + 5) * 32 + 56


@inlined
def group_of(call: Call, link: int) -> Pointer:
    return child(child(call.shared, link), ints(call.cell)[0] - 1)


@inlined
def unit_of(group: Group, lead: Lead) -> float:
    return group.unit * max(1 + lead.excess, 1e-6)


@inlined
def tame(group: Group, lead: Lead, error: float) -> float:
    """Limit a wild error. The limit rises quickly while they keep coming."""
    limit = _WILD * unit_of(group, lead) * max(1.0, group.recent)
    return min(max(error, -limit), limit) if limit > 0 else error


@inlined
def note_overlap(group: Group, lead: Lead, score: float, time_count: int, share: float) -> None:
    """Compare a standardised error with the last time's, at the same lead if it had that one."""
    score, time_count = min(max(score, -3.0), 3.0), time_count & 0x3FFFFFFF
    before = lead.last_score if lead.last_time == time_count - 1 else group.last_score
    keep = 1 - share * _OVERLAP_RATE
    group.overlap_cross = keep * group.overlap_cross + score * before
    group.overlap_square = keep * group.overlap_square + (score * score + before * before) / 2
    group.last_score, lead.last_score, lead.last_time = score, score, time_count
    correlation = min(max(group.overlap_cross / (group.overlap_square + 1), 0.0), _MAX_CORRELATION)
    group.spell = 2 * correlation / (1 - correlation)
    group.pace = 1 / math.sqrt(1 + group.spell)


@inlined
def lead_pace(group: Group, share: float) -> float:
    """A lead meets spells only when every time has it. Otherwise its turns lie far apart."""
    return share + (1 - share) * group.pace


@inlined
def note_size(group: Group, lead: Lead, error: float, shift: float, share: float, day_steps: int) -> None:
    """Learn a tamed error. Forecasts for one time each count for a `share` of it."""
    size = abs(error)
    if size == 0 and group.unit == 0:
        return
    group.count += 1
    lead.count += 1
    even, factor_rate = 1 / group.count, max(_FACTOR_RATE * lead_pace(group, share), 1 / (lead.count + 3))
    group.unit += max(share * _UNIT_RATE * group.pace, even) * (size - group.unit)
    group.slow_unit += max(share * _SLOW_UNIT_RATE, even) * (size - group.slow_unit)
    group.slow_unit = min(max(group.slow_unit, group.unit / 4), 4 * group.unit)
    group.raw_unit += max(share * _SLOW_UNIT_RATE, even) * (abs(error + shift) - group.raw_unit)
    group.recent += share * 0.1 * (size / unit_of(group, lead) - group.recent)
    lead.excess += factor_rate * (size / group.unit - 1 - lead.excess)
    lead.bias += max(_BIAS_RATE, 1 / (lead.count + 3)) * (error + shift - lead.bias)

    # A slow average takes thousands of steps to forget an absurd first reading, or a change of units.
    if size > _CALM * group.unit:
        group.calm_run, group.calm_peak = 0, 0.0
        return
    group.calm_run += size > 0
    group.calm_peak = max(group.calm_peak, size)
    if group.calm_run * share >= max(_SHORTEST_CALM, day_steps):
        group.unit = group.slow_unit = group.calm_peak / 2
        group.raw_unit = group.unit + abs(shift)
        group.calm_run, group.calm_peak, group.recent = 0, 0.0, 1.0
        lead.count, lead.excess, lead.bias = 0, 0.0, 0.0
