"""What the engine gives back: intervals, records and counts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.times import format_time
from streamcp.ledger.labels import LabelBook, class_key, label_text
from streamcp.ledger.layout import COUNTERS
from streamcp.methods.base.interface import STATUSES
from streamcp.settings.settings import Settings, tidy_level

Record = dict[str, Any]
Value = TypeVar("Value")
ECHOED = ("series", "time", "issued", "horizon", "group")


class ByLevel(dict[float, Value]):
    """Keyed by percentages. Looking up 0.9 finds 90."""

    def __missing__(self, level: float) -> Value:
        if isinstance(level, float) and 0 < level < 1 and tidy_level(level) in self:
            return self[tidy_level(level)]
        raise KeyError(f"level {level!r} is not one of {list(self)}")


class Neighbor(NamedTuple):
    """A past outcome that an interval rests on."""

    time: datetime | float
    weight: float
    residual: float


class Interval:
    """The answer to one forecast. `lower` and `upper` are keyed by level, as are `sets` for probabilities."""

    sets: Mapping[float, list[Any]] | None = None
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

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Interval):
            return NotImplemented
        return (self._levels, self._answer, self.sets) == (other._levels, other._answer, other.sets)

    def __repr__(self) -> str:
        body = f"lower={self.lower}, upper={self.upper}" if self.sets is None else f"sets={self.sets}"
        return f"Interval({body}, n={self.n}, status={self.status!r})"


@dataclass
class Batch:
    """What `Engine.feed` made of its events."""

    records: list[Record] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """For each record, the index of its event."""
    refusals: list[tuple[int, EventError]] = field(default_factory=list)
    settlements: list[Record] = field(default_factory=list)
    """If the engine monitors: one for each forecast that an outcome settled."""


@dataclass(frozen=True)
class Counts:
    """What an engine has seen. `hits[level] / learned` is its coverage. Also readable as `counts["late"]`."""

    learned: int
    missing: int
    repeated: int
    revised: int
    late: int
    expired: int
    refused: int
    hits: Mapping[float, int]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def keys(self) -> list[str]:
        return list(vars(self))


def total_counts(heads: NDArray[Any]) -> NDArray[np.int64]:
    """The sums of some series' counters in the order of `Counts`, with no refusals."""
    counters = [heads["series"][name].sum() for name in COUNTERS]
    return np.array([*counters, 0, *heads["hits"].sum(axis=0)], dtype=np.int64)


REFUSED = len(COUNTERS)


def label_sets(
    probabilities: Mapping[Any, Any], included: Mapping[float, float], level_count: int
) -> list[list[Any]]:
    """For each level, the caller's own labels in its set, the likeliest first."""
    masks = {label: int(included.get(class_key(label_text("label", label)), 0)) for label in probabilities}
    ranked = sorted(
        (label for label in masks if masks[label]),
        key=lambda label: (-float(probabilities[label]), str(label)),
    )
    return [[label for label in ranked if masks[label] >> level & 1] for level in range(level_count)]


class Decoder:
    """Builds records from the compiled loop's answers."""

    def __init__(self, settings: Settings, labels: LabelBook) -> None:
        self._names = settings.level_names
        self._labels = labels
        self.bound_names = [f"{side}_{level}" for level in self._names for side in ("lower", "upper")]

    def records(
        self,
        events: Sequence[Mapping[str, Any]],
        answers: NDArray[np.float64],
        rows: list[int],
        members: NDArray[np.float64],
    ) -> list[Record]:
        """One record for each forecast. They are filled a field at a time, which is faster."""
        given = set().union(*events)
        echoed = [name for name in ECHOED if name in given]
        template = dict.fromkeys([*echoed, "forecast", *self.bound_names, "n", "status"])
        records = [template.copy() for _ in events]
        for name in echoed:
            for record, event in zip(records, events, strict=True):
                if name in event:
                    record[name] = event[name]
                else:
                    del record[name]
        for name, bounds in zip(self.bound_names, answers[:, 2:].T.tolist(), strict=True):
            for record, bound in zip(records, bounds, strict=True):
                record[name] = bound
        included = members_by_row(members)
        counts, statuses = answers[:, :2].T.astype(np.int64).tolist()
        for record, event, row, n, status in zip(records, events, rows, counts, statuses, strict=True):
            record["n"], record["status"] = n, STATUSES[status]
            if (forecast := event.get("forecast")) is not None:
                record["forecast"] = float(forecast)
            elif event.get("probabilities") is None:
                record["forecast"] = (float(event["lower"]) + float(event["upper"])) / 2
            else:
                self._swap_in_sets(record, event["probabilities"], included.get(row, {}))
        return records

    def _swap_in_sets(
        self, record: Record, probabilities: Mapping[Any, Any], included: Mapping[float, float]
    ) -> None:
        for name in ("forecast", *self.bound_names):
            del record[name]
        sets = label_sets(probabilities, included, len(self._names))
        record.update({f"set_{level}": labels for level, labels in zip(self._names, sets, strict=True)})
        record.update(n=record.pop("n"), status=record.pop("status"))

    def settlement(self, event: Mapping[str, Any], row: Sequence[float]) -> Record:
        """The monitoring record of a forecast that this event settled."""
        _, time, issued, dated, labels, forecast, actual, missed, p_value, anomaly, drift = row
        horizon, group = self._labels.spellings.get(labels, (None, None))
        own_time = event.get("time")
        known = {
            "series": event.get("series"),
            "time": own_time if own_time is not None or math.isnan(time) else format_time(time, bool(dated)),
            "issued": None if math.isnan(issued) else format_time(issued, bool(dated)),
            "horizon": horizon,
            "group": group,
            "forecast": None if math.isnan(forecast) else forecast,
            "actual": _spelled(event, actual) if math.isnan(forecast) else actual,
        }
        return {
            **{name: value for name, value in known.items() if value is not None},
            **{f"hit_{name}": not int(missed) >> level & 1 for level, name in enumerate(self._names)},
            "p_value": p_value,
            "anomaly": bool(anomaly),
            "drift": bool(drift),
        }


def _spelled(event: Mapping[str, Any], key: float) -> Any:
    """A label as the caller wrote it. One that came first, and that the forecast does not list, is None."""
    spellings = (
        label for label in (event.get("actual"), *(event.get("probabilities") or ())) if label is not None
    )
    return next((label for label in spellings if class_key(label_text("label", label)) == key), None)


def members_by_row(members: NDArray[np.float64]) -> dict[int, dict[float, float]]:
    included: dict[int, dict[float, float]] = {}
    for row, key, mask in members.tolist():
        included.setdefault(int(row), {})[key] = mask
    return included
