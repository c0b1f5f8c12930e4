"""What a saved state remembers of the files that made it."""

import base64
import io
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from streamcp.engine import Engine
from streamcp.errors import StateError
from streamcp.state import Header
from streamcp_connectors.files.habits import Habits

MOST_DIGESTS = 5_000
Sums = dict[str, dict[str, float] | list[str] | str]


@dataclass
class Memory:
    habits: Habits = field(default_factory=Habits)
    sums: Sums = field(default_factory=dict)
    digests: list[str] = field(default_factory=list)  # of each update's data, oldest first
    pending: str = ""  # the forecasts of sums' members that a later file may complete or replace
    likes: dict[str, str] = field(default_factory=dict)  # the series that each was started like

    @classmethod
    def of(cls, engine: Engine | Header) -> "Memory":
        try:
            saved = dict(engine.bookmark.get("files", {}))
            saved.pop("answers", None)  # Version 2 kept the last run's table.
            return cls(Habits(**saved.pop("habits", {})), **saved)
        except (TypeError, ValueError):
            raise StateError("the state's memory of its files is damaged, or from a later release") from None

    def bookmark(self) -> dict[str, Any]:
        return {"files": asdict(self)}

    def sums_with(self, series: list[str], held: Collection[str]) -> list[str]:
        """Those that are held, and have one of these among their members."""
        return [
            name
            for name, members in self.sums.items()
            if name in held
            and any(each not in self.sums and (members == "*" or each in members) for each in series)
        ]

    def add(self, digest: str) -> None:
        self.digests = [*(other for other in self.digests if other != digest), digest][-MOST_DIGESTS:]


def spelled_members(members: dict[str, float] | list[str] | str) -> list[str]:
    """Each as `--sum` takes it."""
    if isinstance(members, dict):
        return [name if weight == 1 else f"{weight}*{name}" for name, weight in members.items()]
    return [members] if isinstance(members, str) else members


def packed(table: pl.DataFrame) -> str:
    table.write_parquet(content := io.BytesIO(), statistics=False)
    return base64.b64encode(content.getvalue()).decode()


def unpacked(text: str) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(text)) if text else pl.DataFrame()
