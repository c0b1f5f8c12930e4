"""One forecast's predictive distribution, as a table of quantiles that outlives the engine's state."""

import math
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import SettingsError
from streamcp.events.fields import Range, read_number
from streamcp.methods.base.interface import STATUSES
from streamcp.settings.settings import Settings, tidy_level

_EXTENDED = Range(-math.inf, math.inf)


def preview_percents(settings: Settings) -> NDArray[np.float64]:
    """Every twentieth of a percent, more in the tails, and whatever the engine itself answers with."""
    tail = np.outer([1e-4, 1e-3, 1e-2], np.arange(1, 10)).ravel()
    sides = [50 + side * level / 2 for level in settings.levels for side in (-1, 1)]
    percents = [np.arange(1, 2000) / 20, tail, 100 - tail, np.array([*sides, *settings.quantiles])]
    return np.unique(np.concatenate(percents).round(7))


class Distribution:
    """What `Engine.preview` returns. Between its tabulated quantiles it is linear."""

    def __init__(
        self, percents: NDArray[np.float64], values: NDArray[np.float64], n: int, status: int
    ) -> None:
        self._percents, self._values = percents, values
        self.n, self.status = n, STATUSES[status]

    def quantile(self, percent: float) -> float:
        """The value that the actual stays at or below with this chance. The median is `quantile(50)`."""
        if isinstance(percent, bool) or not isinstance(percent, Real) or not 0 < percent < 100:
            raise SettingsError(f"a quantile must be a percentage between 0 and 100, not {percent!r}")
        wanted = min(max(round(float(percent), 7), self._percents[0]), self._percents[-1])
        place = int(np.searchsorted(self._percents, wanted))
        if self._percents[place] == wanted:
            return float(self._values[place])
        around = slice(place - 1, place + 1)
        below, above = self._values[around].tolist()
        if math.isinf(below) or math.isinf(above):
            return float(below if wanted < 50 else above)
        return float(np.interp(wanted, self._percents[around], self._values[around]))

    def cdf(self, value: float) -> float:
        """The chance, from 0 to 1, that the actual is at or below `value`."""
        number = read_number("value", value, _EXTENDED)
        place = int(np.searchsorted(self._values, number, side="right"))
        if place in (0, len(self._values)):
            return float(place > 0)
        around = slice(place - 1, place + 1)
        if np.isinf(self._values[around]).any():
            return float(self._percents[around].mean()) / 100
        return float(np.interp(number, self._values[around], self._percents[around])) / 100

    def interval(self, level: float) -> tuple[float, float]:
        """The lower and the upper bound at any level."""
        half = tidy_level(level) / 2
        return self.quantile(50 - half), self.quantile(50 + half)

    def __repr__(self) -> str:
        shown = ", ".join(f"{percent}: {self.quantile(percent):.6g}" for percent in (5, 50, 95))
        return f"Distribution(quantiles={{{shown}}}, n={self.n}, status={self.status!r})"
