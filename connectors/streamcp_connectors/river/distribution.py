"""The engine's predictive distribution as one of River's."""

import math
from itertools import pairwise
from typing import NoReturn

from river.proba.base import ContinuousDistribution

from streamcp import Distribution
from streamcp.errors import SettingsError
from streamcp_connectors.river.bounds import Caution

_HALVINGS, _DRAWS = 20, 5
_BAND = 0.02  # The share of the distribution over which a density is taken.


class ConformalDistribution(ContinuousDistribution):
    """What `ConformalRegressor.predict_dist_one` returns. Chances are fractions, as everywhere in River."""

    def __init__(self, distribution: Distribution | None, caution: Caution | None, seed: int | None = None):
        super().__init__(seed)
        self.distribution, self.caution = distribution, caution

    def quantile(self, q: float) -> float:
        """The value that the label stays at or below with chance `q`. Infinite while errors are too few."""
        if not 0 < q < 1:
            raise SettingsError(f"q must be a fraction such as 0.95, not {q!r}")
        if self.distribution is None:
            return math.copysign(math.inf, q - 0.5)
        if self.caution is None:
            return self.distribution.quantile(100 * q)
        if q == 0.5:
            return self.caution.forecast
        lower, upper = (self.distribution.quantile(100 * side) for side in sorted((q, 1 - q)))
        return self.caution.widen(lower, upper, abs(2 * q - 1))[q > 0.5]

    def cdf(self, x: float) -> float:
        if self.distribution is not None and self.caution is None:
            return self.distribution.cdf(x)
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.quantile(middle) <= x else (low, middle)
        return (low + high) / 2

    def __call__(self, x: float) -> float:
        """The mean density near `x`."""
        chance = self.cdf(x)
        if not _BAND / 20 < chance < 1 - _BAND / 20:
            return 0.0
        half = min(_BAND, chance, 1 - chance) / 2
        width = self.quantile(chance + half) - self.quantile(chance - half)
        return 2 * half / width if width else math.inf

    def sample(self) -> float:
        """The far tails, which no error seen so far bounds, are left out."""
        draws = [self.quantile(self._rng.random() or 0.5) for _ in range(_DRAWS)]
        return next(filter(math.isfinite, draws), draws[0])

    @property
    def mode(self) -> float:
        """The middle of the densest tenth."""
        edges = [self.quantile(tenths / 10 - 0.05) for tenths in range(1, 11)]
        return sum(min(pairwise(edges), key=lambda edge: edge[1] - edge[0])) / 2

    @property
    def n_samples(self) -> float:
        return self.distribution.n if self.distribution else 0

    def update(self, x: float) -> NoReturn:
        raise TypeError("a prediction does not learn; call the model's learn_one")

    revert = update

    def __repr__(self) -> str:
        shown = ", ".join(f"{q}: {self.quantile(q):.6g}" for q in (0.05, 0.5, 0.95))
        return f"ConformalDistribution({{{shown}}})"
