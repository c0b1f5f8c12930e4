"""How far chance could have moved a coverage or a score, and the two textbook tests of misses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import chdtrc, stdtrit, xlogy

from streamcp.tables import Floats, Ints, Mask

RISK = 0.05
# Only waves far longer than a run of misses see its full effect. Student's t pays for using so few.
FEWEST_WAVES, MOST_WAVES, STEPS_PER_WAVE = 8, 20, 100
_MOST_CELLS = 8_000_000


class ChiSquare(NamedTuple):
    ratio: float
    p_value: float


def kupiec(misses: int, count: int, alpha: float) -> ChiSquare:
    """Kupiec's (1995) test that independent misses have the rate `alpha`.

    >>> print("%.6f %.6f" % kupiec(15, 100, 0.1))
    2.447023 0.117748
    """
    hits = count - misses
    return _chi_square(_best_fit(hits, misses) - xlogy(hits, 1 - alpha) - xlogy(misses, alpha))


def christoffersen(before: Mask, after: Mask) -> ChiSquare:
    """Christoffersen's (1998) test that a miss is no likelier after a miss, from pairs of neighbours."""
    n00, n01, n10, n11 = np.bincount(2 * before.astype(np.int64) + after, minlength=4).tolist()
    return _chi_square(_best_fit(n00, n01) + _best_fit(n10, n11) - _best_fit(n00 + n10, n01 + n11))


def conditional_coverage(rate: ChiSquare, clustering: ChiSquare) -> ChiSquare:
    """Both tests at once."""
    return _chi_square((rate.ratio + clustering.ratio) / 2, freedom=2)


def _best_fit(hits: int, misses: int) -> float:
    count = hits + misses
    return float(xlogy(hits, hits / count) + xlogy(misses, misses / count)) if count else 0.0


def _chi_square(gain: float, freedom: int = 1) -> ChiSquare:
    ratio = max(0.0, 2 * float(gain))
    return ChiSquare(ratio, float(chdtrc(freedom, ratio)))


@dataclass(frozen=True)
class Coverage:
    """Each field has one entry for each group."""

    count: Floats
    share: Floats
    effective: Floats
    """The number of independent forecasts that would say as much."""
    freedom: Floats

    def range(self, risk: float = RISK) -> tuple[Floats, Floats]:
        """Wilson's interval on the effective count."""
        pull = stdtrit(self.freedom, 1 - risk / 2) ** 2 / self.effective
        reach = np.sqrt(pull * self.share * (1 - self.share) + pull**2 / 4)
        low, high = ((self.share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
        return np.clip(low, 0, 1), np.clip(high, 0, 1)


class Sample:
    """Means of groups of rows that depend on their neighbours in time, and the variances of those means.

    A variance is the equal-weighted cosine estimate: the mean square of the slowest swings of the group's
    values about their mean. Runs of misses feed those swings, so they count once, not once for each miss.
    `step` numbers the distinct times, so series that miss together also count once. `group` numbers the
    groups from 0 without gaps.
    """

    def __init__(self, step: Ints, group: Ints | None = None, waves: int | None = None) -> None:
        if group is None:
            group = np.zeros(len(step), np.int64)
        else:
            # Close each group's gaps. Spread over four years, four Decembers would be too few for the waves.
            step = pl.Series(group * (step.max() + 1) + step).rank("dense").cast(pl.Int64).to_numpy()
        groups = int(group.max()) + 1
        first, last = np.full(groups, step.max()), np.zeros(groups, np.int64)
        np.minimum.at(first, group, step)
        np.maximum.at(last, group, step)
        span = last - first + 1
        wanted = np.clip(span // STEPS_PER_WAVE, FEWEST_WAVES, MOST_WAVES) if waves is None else waves
        bins = int(min(span.max(), 8 * np.max(wanted), max(2, _MOST_CELLS // groups)))
        self._shape = groups, bins
        self._cell = group * bins + (2 * (step - first[group]) + 1) * bins // (2 * span[group])
        self._sizes = self._sums(None)
        self.count: Floats = self._sizes.sum(axis=1)
        self._freedom: Floats = np.clip((self._sizes > 0).sum(axis=1) - 1.0, 1, wanted)
        numbers = np.arange(1, self._freedom.max() + 1)
        self._waves = np.sqrt(2) * np.cos(np.pi * np.outer((np.arange(bins) + 0.5) / bins, numbers))
        self._used = numbers <= self._freedom[:, None]

    def total(self, values: NDArray[Any]) -> Floats:
        totals: Floats = self._sums(values).sum(axis=1)
        return totals

    def coverage(self, missed: Mask) -> Coverage:
        rate, variance = self._mean(missed)
        # Misses that alternate could count for more than independent ones. They are given no such credit.
        inflation = np.maximum(variance * self.count / np.maximum(rate * (1 - rate), 1e-300), 1)
        return Coverage(self.count, 1 - rate, self.count / inflation, self._freedom)

    def mean_with_margin(self, values: Floats) -> tuple[Floats, Floats]:
        mean, variance = self._mean(values)
        return mean, stdtrit(self._freedom, 1 - RISK / 2) * np.sqrt(variance)

    def _mean(self, values: NDArray[Any]) -> tuple[Floats, Floats]:
        sums = self._sums(values)
        mean = sums.sum(axis=1) / self.count
        swings = (sums - mean[:, None] * self._sizes) @ self._waves
        return mean, (swings**2 * self._used).sum(axis=1) / self._freedom / self.count**2

    def _sums(self, values: NDArray[Any] | None) -> Floats:
        sums = np.bincount(self._cell, values, self._shape[0] * self._shape[1])
        return sums.astype(np.float64, copy=False).reshape(self._shape)
