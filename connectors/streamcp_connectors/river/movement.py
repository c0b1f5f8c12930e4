"""How far a model's answers move as it learns, which is what a prediction loses by waiting for its label."""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import Any

Forecast = dict[str, Any]
"""Keywords for `Engine.predict`."""
Forecaster = Callable[[Any], Forecast | None]

_SPACING, _PROBES = 4, 64


class Movement:
    """Asks the model again about a few of the examples that it has learned."""

    def __init__(self) -> None:
        self._probes: deque[tuple[int, Any, Forecast]] = deque(maxlen=_PROBES)
        self._next_probe = self._samples = 0
        self._mean_square = 0.0

    def probe(self, x: Any, lessons: int, forecast_for: Forecaster) -> None:
        """Call it once `x` is learned, so that remembering its own label does not count as moving."""
        if lessons >= self._next_probe and (forecast := forecast_for(x)) is not None:
            self._probes.append((lessons, copy.copy(x), forecast))
            self._next_probe = lessons + _SPACING

    def since(self, lessons: int, forecast_for: Forecaster) -> float:
        """The root mean square of the moves seen since `restart`, with one more from that point on."""
        if self._probes:
            older = (probe for probe in reversed(self._probes) if probe[0] <= lessons)
            _, x, then = next(older, self._probes[0])
            if (now := forecast_for(x)) is not None:
                self._samples = min(self._samples + 1, _SPACING * _PROBES)
                self._mean_square += (_distance(then, now) ** 2 - self._mean_square) / self._samples
        return math.sqrt(self._mean_square)

    def restart(self) -> None:
        self._samples = 0


def _distance(then: Forecast, now: Forecast) -> float:
    """Between probabilities, the share that has moved to other labels."""
    if "forecast" in now:
        return float(abs(now["forecast"] - then["forecast"]))
    before = then["probabilities"]
    return float(sum(max(share - before.get(label, 0), 0) for label, share in now["probabilities"].items()))
