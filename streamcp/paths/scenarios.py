"""Possible paths: each step's own quantiles, put together in the rank order of past paths' errors.

This is the Schaake shuffle of Clark and others (2004), with past paths blended so that draws differ.
Several series take their errors from the same past days, and so move together as they did then.
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.paths.archive import Floats

FEWEST_PATHS = 10
MAX_VALUES = 20_000_000
_FEWEST_DRAWS = 1000
_FEWEST_DAYS, _ENOUGH_SERIES = 30, 0.9  # A day is used if that share has it, or else to make up that number.
_BLEND = 0.3
_TIE_BREAK = 1e-6
_ASSUMED_CORRELATION = 0.5  # Between the first step and the last.
_TAIL = np.array([0.0005, 0.001, 0.0025])
GRID = np.concatenate([_TAIL, np.arange(1, 200) / 200, 1 - _TAIL[::-1]])


class Past(NamedTuple):
    ages: Floats  # How long before the new path each one began.
    errors: Floats  # A row for each path.


def patterns_of(errors: Floats, centers: Floats) -> Floats:
    """The errors' ranks, less what their intervals' centers foretell of them.

    Near a limit most actuals lie on one side of the center. Each step's own quantiles know that already,
    and left in here, a calm day would pass for errors that move together.
    """
    if len(errors) < FEWEST_PATHS:
        return errors
    shares, heights = _ranks(errors), _ranks(centers) - 0.5
    scores = np.log(shares / (1 - shares))
    patterns: Floats = scores - heights * (scores * heights).sum() / ((heights**2).sum() or 1.0)
    return patterns


def _ranks(values: Floats) -> Floats:
    """As shares between 0 and 1. Equal values have one rank."""
    _, places, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    shares: Floats = (2 * counts.cumsum() - counts) / (2 * values.size)
    return shares[places].reshape(values.shape)


def check_request(n: object, seed: object, length: int) -> None:
    for name, value, least in (("n", n, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise SettingsError(f"{name} must be a whole number of {least} or more, not {value!r}")
    if isinstance(n, Integral) and max(int(n), _FEWEST_DRAWS) * length > MAX_VALUES:
        raise SettingsError(
            f"{max(int(n), _FEWEST_DRAWS):,} scenarios of {length:,} rows are more than "
            f"{MAX_VALUES:,} values; lower n, or pass fewer rows"
        )


def margins(quantiles: Floats) -> Floats:
    """Each step's quantiles on the grid. Tails beyond what it can support stop at the last that it can."""
    finite = np.isfinite(quantiles)
    if not finite[:, (GRID >= 0.05) & (GRID <= 0.95)].all():
        raise EventError("a series is still warming up, so it has no distribution to draw scenarios from")
    ends = (quantiles.min(1, initial=np.inf, where=finite), quantiles.max(1, initial=-np.inf, where=finite))
    return np.clip(quantiles, ends[0][:, None], ends[1][:, None])


def _same_days(pasts: list[Past]) -> Floats:
    """The series' errors side by side, with a row for each day that enough of them have.

    A series that lacks a day takes the others' mean error, at its own size, which errs toward wide sums.
    """
    days = max(pasts, key=lambda past: len(past.ages)).ages
    if len(pasts) == 1 or len(days) < FEWEST_PATHS:
        return pasts[0].errors if len(pasts) == 1 else np.empty((0, 0))
    reach, longest = np.median(np.diff(np.sort(days))) / 2, max(past.errors.shape[1] for past in pasts)
    aligned = []
    for ages, errors in pasts:
        own = np.full((len(days), errors.shape[1]), np.nan)
        if len(ages):
            gaps = np.abs(days[:, None] - ages)
            is_near = gaps.min(axis=1) <= reach
            own[is_near] = errors[gaps.argmin(axis=1)[is_near]]
        aligned.append(own)
    holders = np.sum([~np.isnan(own[:, 0]) for own in aligned], axis=0)
    count = max(_FEWEST_DAYS, int(np.count_nonzero(holders >= _ENOUGH_SERIES * len(pasts))))
    chosen = np.lexsort((days, -holders))[:count]
    aligned = [own[chosen] for own in aligned]
    common = np.nanmean([_stretched(own, longest) for own in aligned], axis=0)
    common /= np.abs(common).mean() or 1.0
    for own in aligned:
        lacks = np.isnan(own[:, 0])
        size = 1.0 if lacks.all() else np.abs(own[~lacks]).mean()
        own[lacks] = size * _stretched(common[lacks], own.shape[1])
    return np.hstack(aligned)


def _stretched(errors: Floats, length: int) -> Floats:
    return errors[:, np.arange(length) * errors.shape[1] // length]


def draw(pasts: list[Past], quantiles: Floats, n: int, seed: int) -> Floats:
    """`quantiles` has a row for each step of each series in turn, and the result a column."""
    random, count, errors = np.random.default_rng(seed), max(n, _FEWEST_DRAWS), _same_days(pasts)
    if len(errors) < FEWEST_PATHS:
        lengths = [past.errors.shape[1] for past in pasts]
        shared = _assumed_errors(random, count, max(lengths))
        patterns = np.hstack([_stretched(shared, length) for length in lengths])
    else:
        first, second = (random.permutation(np.resize(random.permutation(len(errors)), count)) for _ in "12")
        # A change of sign leaves the correlations as they are, and keeps a skew from entering twice.
        patterns = errors[first] + _BLEND * random.choice([-1, 1], (count, 1)) * errors[second]
        patterns += _TIE_BREAK * random.standard_normal((count, 1))
    shares = (np.arange(count) + 0.5) / count
    by_step = np.ascontiguousarray(patterns.T)
    for pattern, values in zip(by_step, quantiles, strict=True):
        pattern[np.argsort(pattern)] = np.interp(shares, GRID, values)
    return by_step[:, :n].T


def _assumed_errors(random: np.random.Generator, count: int, length: int) -> Floats:
    """An AR(1) with strong dependence, which errs toward wide totals."""
    errors, carried = random.standard_normal((count, length)), _ASSUMED_CORRELATION ** (1 / length)
    for step in range(1, length):
        errors[:, step] = carried * errors[:, step - 1] + (1 - carried**2) ** 0.5 * errors[:, step]
    return errors
