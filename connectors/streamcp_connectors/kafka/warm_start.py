"""Saved state that series start from when they first appear."""

import threading
from pathlib import Path
from typing import Any

from streamcp import Engine
from streamcp.engine import read_state
from streamcp.events import Counts


class WarmStart:
    """Reads a series on demand. No partitioner is assumed: the partition that meets one takes it."""

    def __init__(self, path: str | Path, **settings: Any) -> None:
        self._saved = read_state(path, settings)
        self.settings = self._saved.settings
        self._scratch, self._lock = Engine.from_settings(self.settings), threading.Lock()

    def snapshot(self, name: str) -> bytes | None:
        return self._saved.snapshot([name]) if name in self._saved.names else None

    def counts(self, snapshot: bytes) -> Counts:
        """What a series had counted before it was saved."""
        with self._lock:
            self._scratch.restore(snapshot)
            counts = self._scratch.counts
            self._scratch.drop(self._scratch.series)
        return counts

    def close(self) -> None:
        self._saved.close()
