"""The sizes and rates of one training run."""

from dataclasses import dataclass, fields
from numbers import Integral, Real

from streamcp.errors import SettingsError
from streamcp.methods.rarecp.model import LEAST_TEMPERATURE, MAX_EXPERTS, MAX_HIDDEN

_RANGES = {
    "experts": (1, MAX_EXPERTS),
    "neighbours": (1, 10_000),
    "temperature": (LEAST_TEMPERATURE, 1000),
    "hidden": (1, MAX_HIDDEN),
    "batch": (1, 4096),
    "teacher_steps": (0, 10**6),
    "teacher_rate": (0, 1),
    "network_steps": (0, 10**6),
    "network_rate": (0, 1),
    "anchor": (0, 10**6),
    "patience": (1, 10**6),
    "even_share": (0, 1),
}


@dataclass(frozen=True)
class Recipe:
    """docs/rarecp.md describes the model's sizes. The other fields steer Adam.

    Each expert first gets a teacher, a constant map, in `teacher_steps` at `teacher_rate`. The hypernetworks
    and the gate then learn changes to it together, in `network_steps` at `network_rate`, and are dropped if
    the teachers alone validate better. `anchor` weighs the maps' mean squared distance from their teachers.
    A step takes `batch` episodes, each without the rows that were unknown at issue or reveal the outcome.
    A stage stops after `patience` steps without a better validation score.
    """

    experts: int = 3
    neighbours: int = 200
    temperature: float = 0.2
    hidden: int = 32
    batch: int = 128
    teacher_steps: int = 200
    teacher_rate: float = 0.01
    network_steps: int = 200
    network_rate: float = 0.001
    anchor: float = 0.1
    patience: int = 75
    even_share: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, (low, high), whole = getattr(self, field.name), _RANGES[field.name], field.type is int
            if value is None and field.default is None:
                continue
            if not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
                kind = "a whole number" if whole else "a number"
                raise SettingsError(f"{field.name} must be {kind} from {low:,} to {high:,}, not {value!r}")

    @property
    def steps(self) -> int:
        """The most steps that a run takes."""
        return self.experts * self.teacher_steps + self.network_steps


RECIPE_NAMES = tuple(field.name for field in fields(Recipe))
