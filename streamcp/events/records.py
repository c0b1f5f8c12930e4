"""What the engine gives back: intervals, records and counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.ledger.layout import COUNTERS
from streamcp.methods.base.interface import STATUSES
from streamcp.settings.settings import tidy_level

Record = dict[str, Any]
Value = TypeVar("Value")
ECHOED = ("series", "time", "issued", "horizon", "group")


class ByLevel(dict[float, Value]):
    """Keyed by percentages. Looking up 0.9 finds 90."""

    def __missing__(self, level: float) -> Value:
        if isinstance(level, float) and 0 < level < 1 and tidy_level(level) in self:
            return self[tidy_level(level)]
        raise KeyError(f"{level!r} is not one of {list(self)}")


class Neighbor(NamedTuple):
    """A past outcome that an interval rests on."""

    time: datetime | float
    weight: float
    residual: float


class Explanation(NamedTuple):
    """Why an interval lies where it does, and is as wide as it is."""

    center: float  # The corrected forecast.
    scale: float  # The size of error to expect around it.
    plain_lower: Mapping[float, float]  # Split conformal's bounds, by level.
    plain_upper: Mapping[float, float]
    center_causes: Mapping[str, float]  # What moved the center most, and by how much.
    scale_causes: Mapping[str, float]  # What moved the scale most, and by what factor.


class Interval:
    """The answer to one forecast. `lower` and `upper` are keyed by level, as are `sets` for probabilities."""

    sets: Mapping[float, list[Any]] | None = None
    percents: tuple[float, ...] = ()  # Those of `quantiles`.
    probability_above: float | None = None
    explanation: Explanation | None = None
    neighbors: Sequence[Neighbor] = ()
    settlements: Sequence[Record] = ()  # If the engine monitors, and the outcome came first.

    def __init__(self, levels: tuple[float, ...], answer: tuple[float, ...]) -> None:
        self._levels = levels
        self._answer = answer

    @property
    def n(self) -> int:
        return int(self._answer[0])

    @property
    def status(self) -> str:
        return STATUSES[int(self._answer[1])]

    @property
    def lower(self) -> Mapping[float, float]:
        return ByLevel(zip(self._levels, self._answer[2::2], strict=False))

    @property
    def upper(self) -> Mapping[float, float]:
        return ByLevel(zip(self._levels, self._answer[3::2], strict=False))

    @property
    def bounds(self) -> tuple[float, ...]:
        """The lower and the upper bound of each level in turn."""
        return self._answer[2 : 2 + 2 * len(self._levels)]

    @property
    def quantiles(self) -> Mapping[float, float]:
        return ByLevel(zip(self.percents, self._answer[2 + 2 * len(self._levels) :], strict=False))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Interval):
            return NotImplemented
        parts = attrgetter("_levels", "_answer", "sets", "percents", "probability_above")
        return bool(parts(self) == parts(other))

    def __repr__(self) -> str:
        body = f"lower={self.lower}, upper={self.upper}" if self.sets is None else f"sets={self.sets}"
        body += f", quantiles={self.quantiles}" if self.percents else ""
        body += "" if self.probability_above is None else f", probability_above={self.probability_above}"
        return f"Interval({body}, n={self.n}, status={self.status!r})"


class Intervals:
    """The answers to an array of forecasts: an `Interval` whose numbers are arrays of that shape.

    A refused forecast has NaN bounds, an `n` of 0 and the status `refused`.
    """

    sets: Mapping[float, NDArray[np.object_]] | None = None
    settlements: Sequence[Record] = ()

    def __init__(
        self,
        levels: tuple[float, ...],
        percents: tuple[float, ...],
        answers: NDArray[np.float64],
        shape: tuple[int, ...],
        has_chance: bool,
    ) -> None:
        self._answers = answers = answers.reshape(len(answers), *shape)
        self.lower = ByLevel(zip(levels, answers[2::2], strict=False))
        self.upper = ByLevel(zip(levels, answers[3::2], strict=False))
        self.quantiles = ByLevel(zip(percents, answers[2 + 2 * len(levels) :], strict=False))
        self.probability_above: NDArray[np.float64] | None = answers[-1] if has_chance else None

    @cached_property
    def n(self) -> NDArray[np.int64]:
        return np.asarray(np.nan_to_num(self._answers[0]), np.int64)

    @cached_property
    def status(self) -> NDArray[np.str_]:
        codes = np.asarray(np.nan_to_num(self._answers[1], nan=-1), np.intp)
        return np.array([*STATUSES, "refused"])[codes]

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.status, return_counts=True)
        shown = dict(zip(statuses.tolist(), counts.tolist(), strict=True))
        return f"Intervals(shape={self._answers.shape[1:]}, status={shown})"


@dataclass
class Batch:
    """What `Engine.feed` made of its events."""

    records: list[Record] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """For each record, the index of its event."""
    refusals: list[tuple[int, EventError]] = field(default_factory=list)
    settlements: list[Record] = field(default_factory=list)
    """If the engine monitors: one for each forecast that an outcome settled."""
    dropped: list[str] = field(default_factory=list)
    """The series that `drop` actions removed. A later event may have started one anew."""


@dataclass(frozen=True)
class Counts:
    """What an engine has seen, also as `counts["late"]`. `hits[level] / judged[level]` is its coverage."""

    learned: int
    missing: int
    repeated: int
    revised: int
    late: int
    expired: int
    replaced: int
    refused: int
    hits: Mapping[float, int]
    judged: Mapping[float, int]
    """The same as `learned`, unless a level was added after some of those forecasts were sent."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def keys(self) -> list[str]:
        """The counters and `hits`."""
        return [name for name in vars(self) if name != "judged"]


def total_counts(heads: NDArray[Any]) -> NDArray[np.int64]:
    """The sums of some series' counters in the order of `Counts`, with no refusals."""
    counters = [heads["series"][name].sum() for name in COUNTERS]
    return np.array([*counters, 0, *heads["hits"].sum(axis=0)], dtype=np.int64)


REFUSED = len(COUNTERS)
