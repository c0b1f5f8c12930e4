"""The size, bias and autocorrelation of the errors in each group, and at each lead within it.

The unit, in which the model measures everything, is the slow mean absolute error of a group and lead.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, links
from streamcp.jit.pointers import Pointer
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning
from streamcp.methods.auto.layout import FIRST_LEAD, Group, Lead, Prediction, Series, lead_node, pooled_lead
from streamcp.methods.base.interface import Call


@inlined
def share_of_time(call: Call) -> float:
    """What one forecast counts for, when each time has several."""
    return 1 / (1 + Series(call.shared).extra_forecasts)


@inlined
def standardised(call: Call) -> float:
    """The outcome's signed distance from the center, in scales."""
    prediction = Prediction(call.memo)
    error = call.actual - prediction.center
    return clip(error / prediction.scale, 1e30) if error != 0 else 0.0


@inlined
def lead_factor(call: Call) -> float:
    """The size of this lead's raw residuals. It is 1 where a lead is only another name for a time of day."""
    apart = Prediction(call.memo).by_lead or Lead(lead_node(call)).count == 0
    weight = 1.0 if apart else min(Series(call.shared).extra_forecasts, 1.0)
    return max(1 + weight * Lead(lead_node(call)).raw_excess, 1e-6)


@inlined
def unit_of(group: Group, lead: Lead) -> float:
    return group.unit * max(1 + lead.excess, 1e-6)


@inlined
def _has_outcomes(group: Pointer, link: int) -> bool:
    is_known = pooled_lead(link) != tuning.UNKNOWN_LEAD
    return is_known and exists(child(group, link)) and Lead(child(group, link)).count > 0


@kernel
def infer_lead(group: Pointer, link: int) -> float:
    """Size a lead that has had no outcome as the next longer one that has, or else as a random walk would
    grow from the longest. Returns how many times as long as that one it is, or 1."""
    other = link + 1
    while other < links(group) and not _has_outcomes(group, other):
        other += 1
    if other == links(group):
        other = link - 1
        while other >= FIRST_LEAD and not _has_outcomes(group, other):
            other -= 1
    if other < FIRST_LEAD:
        return 1.0
    ratio = max(pooled_lead(link) / max(pooled_lead(other), 1.0), 1.0)
    lead, known = Lead(child(group, link)), Lead(child(group, other))
    lead.excess = (1 + known.excess) * math.sqrt(ratio) - 1
    lead.raw_excess = (1 + known.raw_excess) * math.sqrt(ratio) - 1
    return ratio


@inlined
def winsorise(group: Group, lead: Lead, error: float) -> float:
    """Limit a wild error. The limit rises quickly while they keep coming."""
    limit = tuning.WINSOR_LIMIT * unit_of(group, lead) * max(1.0, group.recent)
    return clip(error, limit) if limit > 0 else error


@inlined
def note_correlation(group: Group, lead: Lead, score: float, time_count: int, share: float) -> None:
    """Compare a standardised error with the last time's, at the same lead if it had that one."""
    score, time_count = clip(score, tuning.CORRELATION_CLIP), time_count & 0x3FFFFFFF
    before = lead.last_score if lead.last_time == time_count - 1 else group.last_score
    keep = 1 - share * tuning.CORRELATION_RATE
    group.lag_cross = keep * group.lag_cross + score * before
    group.lag_square = keep * group.lag_square + (score * score + before * before) / 2
    group.last_score, lead.last_score, lead.last_time = score, score, time_count
    correlation = min(max(group.lag_cross / (group.lag_square + 1), 0.0), tuning.MAX_CORRELATION)
    group.pace = math.sqrt((1 - correlation) / (1 + correlation))


@inlined
def lead_pace(group: Group, share: float) -> float:
    """A lead's errors are correlated only when every time has it. Otherwise its turns lie far apart."""
    return share + (1 - share) * group.pace


@inlined
def note_size(group: Group, lead: Lead, error: float, shift: float, share: float) -> None:
    """Learn a winsorised error. Forecasts for one time each count for a `share` of it."""
    size = abs(error)
    if size == 0 and group.unit == 0:
        return
    group.count += 1
    lead.count += 1
    even, factor_rate = (
        1 / group.count,
        max(tuning.LEAD_SIZE_RATE * lead_pace(group, share), 1 / (lead.count + tuning.LEAD_PRIOR)),
    )
    group.unit += max(share * tuning.UNIT_RATE * group.pace, even) * (size - group.unit)
    group.raw_unit += max(share * tuning.RAW_UNIT_RATE, even) * (abs(error + shift) - group.raw_unit)
    group.bias += max(share * tuning.RAW_UNIT_RATE, even) * (error + shift - group.bias)
    group.recent += share * tuning.MEDIUM_RATE * (size / unit_of(group, lead) - group.recent)
    lead.recent += tuning.MEDIUM_RATE * (size / unit_of(group, lead) - 1 - lead.recent)
    lead.excess += factor_rate * (size / group.unit - 1 - lead.excess)
    if group.raw_unit > 0:
        lead.raw_excess += factor_rate * (abs(error + shift) / group.raw_unit - 1 - lead.raw_excess)
    lead.bias += max(tuning.BIN_RATE, 1 / (lead.count + tuning.LEAD_PRIOR)) * (error + shift - lead.bias)
