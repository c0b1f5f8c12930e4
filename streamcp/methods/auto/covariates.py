"""The event's `x` as 32 features: each value standardised, and its distance from the mean.

A category, which is a name with one of its texts, gets an indicator instead.
The first 15 names get their own pair of features. Later ones share those, up to `MAX_COVARIATES`.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import ensure, size
from streamcp.jit.pointers import Pointer, Struct
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning
from streamcp.methods.base.interface import MAX_COVARIATES, Call, item_count, item_key, item_value
from streamcp.methods.base.keys import FIRST_CATEGORY

_PAIRS = 15
_INDICATOR = 2.0  # So that a common category varies about as much as a standardised value.
_FIRST_NAME = 2.0**53  # Lower keys are rival forecasts and quantiles.


class _Covariate(Struct):
    key: float
    count: int
    mean: float
    deviation: float
    distance: float


_WORDS = _Covariate.WORDS


@inlined
def has_covariates(call: Call) -> bool:
    found = False
    for item in range(item_count(call)):
        found |= item_key(call, item) >= _FIRST_NAME
    return found


@kernel
def _find(parent: Pointer, link: int, key: float, guess: int, may_add: int) -> int:
    """A name's place, or -1. Names come in the same order each time, so the guess is usually right."""
    known = ensure(parent, link, 0, 0)
    count = size(known) // _WORDS
    for offset in range(count):
        place = guess + offset - (count if guess + offset >= count else 0)
        if _Covariate(known + place * _WORDS).key == key:
            return place
    if count == MAX_COVARIATES or not may_add:
        return -1
    _Covariate(ensure(parent, link, (count + 1) * _WORDS, 0) + count * _WORDS).key = key
    return count


@kernel
def covariate_features(call: Call, parent: Pointer, link: int, out: Pointer) -> None:
    """Add to the zeroed float32 `out`. A name that the event leaves out counts as its mean."""
    guess = 0
    out[2 * _PAIRS] = 1.0
    for item in range(item_count(call)):
        key = item_key(call, item)
        place = _find(parent, link, key, guess, call.kept) if key >= _FIRST_NAME else -1
        if place < 0:
            continue
        covariate, guess = _Covariate(ensure(parent, link, 0, 0) + place * _WORDS), place + 1
        if key >= FIRST_CATEGORY:
            out[place % _PAIRS] += _INDICATOR
            continue
        offset = item_value(call, item) - covariate.mean
        if not math.isfinite(offset):
            continue
        standard = clip(offset / covariate.deviation, tuning.X_CLIP) if covariate.deviation > 0 else 0.0
        out[place % _PAIRS] += standard
        out[_PAIRS + place % _PAIRS] += abs(standard) - covariate.distance
        if call.kept:
            covariate.count += 1
            rate = max(tuning.RAW_UNIT_RATE, 1 / covariate.count)
            if covariate.deviation > 0:
                ratio = clip(offset / covariate.deviation, tuning.X_WINSOR_LIMIT)
                offset = ratio * covariate.deviation
                covariate.deviation *= math.sqrt(1 + rate * (ratio * ratio - 1))
            elif covariate.count > 1:
                covariate.deviation = abs(offset) * math.sqrt(rate)
            covariate.mean += rate * offset
            covariate.distance += rate * (abs(standard) - covariate.distance)
