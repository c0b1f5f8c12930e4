"""What earlier files showed about a user's exports. One day's file is too short to show it again."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Habits:
    """JSON values. All but `flags` settle only what a later file leaves open."""

    flags: dict[str, Any] = field(default_factory=dict)  # of the format, as if they were given again
    columns: dict[str, list[list[str]]] = field(default_factory=dict)  # each role's headers, latest first
    day_first: bool | None = None
    decimal: str | None = None
    slot_minutes: dict[str, int] = field(default_factory=dict)  # by header; 0 for times of day
    # An example of each way that times were written: "naive", "utc" or "offset".
    spelled: dict[str, str] = field(default_factory=dict)
    issued_at: str | None = None  # "none" once forecasts have come without a rule
    # The seconds that a forecast is for: positive if its time is their start, negative if it is their end.
    reach: float | None = None
    # In seconds: the step of the "forecast" and of the "actual", and the coarser one's "phase".
    steps: dict[str, float] = field(default_factory=dict)
    topics: dict[str, str] = field(default_factory=dict)  # of the series that are named after files
    wide: dict[str, Any] = field(default_factory=dict)  # a `WideLayout`

    def headers(self, *roles: str) -> list[str]:
        return [header for role in roles for found in self.columns.get(role, ()) for header in found]

    def then(self, later: "Habits") -> "Habits":
        """These habits, and what later files have added."""
        columns = {
            role: [*new, *(old for old in self.columns.get(role, ()) if old not in new)]
            for role, new in later.columns.items()
        }
        merged: dict[str, Any] = {}
        for name, old in vars(self).items():
            new = columns if name == "columns" else getattr(later, name)
            merged[name] = old | new if isinstance(old, dict) else old if new is None else new
        return Habits(**merged)
