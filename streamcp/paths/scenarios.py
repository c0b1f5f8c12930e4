"""Possible paths: each step's own quantiles, put together in the rank order of past paths' errors.

This is the Schaake shuffle of Clark and others (2004), with past paths blended so that draws differ.
"""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.paths.kernels import Floats

FEWEST_PATHS = 10
MAX_VALUES = 20_000_000
_FEWEST_DRAWS = 1000
_BLEND = 0.3
_TIE_BREAK = 1e-6
_ASSUMED_CORRELATION = 0.5  # Between the first step and the last.
_TAIL = np.array([0.0005, 0.001, 0.0025])
_GRID = np.concatenate([_TAIL, np.arange(1, 200) / 200, 1 - _TAIL[::-1]])

QuantilesAt = Callable[[Floats], Floats]


def check_request(n: object, seed: object, length: int) -> None:
    for name, value, least in (("n", n, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise SettingsError(f"{name} must be a whole number of {least} or more, not {value!r}")
    if isinstance(n, Integral) and int(n) * length > MAX_VALUES:
        raise SettingsError(
            f"{n:,} scenarios of {length:,} steps are more than {MAX_VALUES:,} values; lower n"
        )


def margins(quantiles_at: QuantilesAt) -> Floats:
    """Each step's quantiles on the grid. Tails beyond what it can support stop at the last that it can."""
    quantiles = np.array(quantiles_at(_GRID))
    finite = np.isfinite(quantiles)
    if not finite[:, (_GRID >= 0.05) & (_GRID <= 0.95)].all():
        raise EventError("the series is still warming up, so it has no distribution to draw scenarios from")
    ends = (quantiles.min(1, initial=np.inf, where=finite), quantiles.max(1, initial=-np.inf, where=finite))
    return np.clip(quantiles, ends[0][:, None], ends[1][:, None])


def draw(errors: Floats, quantiles: Floats, n: int, seed: int) -> Floats:
    random, count = np.random.default_rng(seed), max(n, _FEWEST_DRAWS)
    if len(errors) < FEWEST_PATHS:
        patterns = _assumed_errors(random, count, len(quantiles))
    else:
        first, second = (random.permutation(np.resize(random.permutation(len(errors)), count)) for _ in "12")
        # A change of sign leaves the correlations as they are, and keeps a skew from entering twice.
        patterns = errors[first] + _BLEND * random.choice([-1, 1], (count, 1)) * errors[second]
        patterns += _TIE_BREAK * random.standard_normal((count, 1))
    shares = (np.arange(count) + 0.5) / count
    for step, values in enumerate(quantiles):
        patterns[np.argsort(patterns[:, step]), step] = np.interp(shares, _GRID, values)
    return patterns[:n].copy()


def _assumed_errors(random: np.random.Generator, count: int, length: int) -> Floats:
    """An AR(1) with strong dependence, which errs toward wide totals."""
    errors, carried = random.standard_normal((count, length)), _ASSUMED_CORRELATION ** (1 / length)
    for step in range(1, length):
        errors[:, step] = carried * errors[:, step - 1] + (1 - carried**2) ** 0.5 * errors[:, step]
    return errors
