"""Saved state that series start from when they first appear."""

from pathlib import Path
from typing import Any

from streamcp import Counts
from streamcp.engine import read_state, series_counts


class WarmStart:
    """Reads a series on demand. No partitioner is assumed: the partition that meets one takes it."""

    def __init__(self, path: str | Path, **settings: Any) -> None:
        self._saved = read_state(path, settings)
        self.settings, self.names = self._saved.settings, self._saved.names

    def snapshot(self, name: str) -> bytes:
        return self._saved.snapshot([name])

    def counts(self, name: str) -> Counts:
        return series_counts(self._saved, [name])

    def close(self) -> None:
        self._saved.close()
