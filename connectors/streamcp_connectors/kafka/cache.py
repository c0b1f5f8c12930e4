"""Where partitions keep their series: in memory, or under --state-dir in files that cache the state topic."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from streamcp import Engine
from streamcp.engine import OpenEngine, open_state
from streamcp.errors import StateError, StreamcpError
from streamcp.state import lock_state
from streamcp_connectors.kafka.state_format import Checkpoint

log = logging.getLogger(__name__)

# The file of a partition that has gone to another worker is kept this long, in case it comes back.
UNUSED_SECONDS = 24 * 3600
SUFFIX = ".cache"


class Home:
    """Makes one partition's engine. This one keeps all its series in memory."""

    checkpoint: Checkpoint | None = None
    """Where in the journal `engine` stood when it was found."""
    engine: OpenEngine | None = None
    """Only where it has a file."""

    def new(self, keywords: Mapping[str, Any]) -> Engine:
        return Engine(**keywords)

    def changed(self, engine: Engine, changes: Mapping[str, Any]) -> Engine:
        return Engine.from_snapshot(engine.snapshot(), **changes)

    def save(self, checkpoint: Checkpoint | None) -> None:
        if self.engine:
            self.engine.bookmark.clear()
            self.engine.bookmark.update(checkpoint._asdict() if checkpoint else {})
            self.engine.commit()


class FileHome(Home):
    """Holds the file's lock until it is closed."""

    def __init__(self, path: Path, budget: int) -> None:
        self.path, self._budget, self._lock = path, budget, ExitStack()
        self._lock.enter_context(lock_state(path))

    def resume(self, changes: Mapping[str, Any]) -> None:
        if self.path.exists():
            try:
                self.checkpoint = Checkpoint(**self._open(changes).bookmark)
            except (StreamcpError, OSError, TypeError) as error:
                log.warning("%s is of no use, and is replaced: %s", self.path, error)

    def new(self, keywords: Mapping[str, Any]) -> Engine:
        self.checkpoint = None
        try:
            self.remove()
            (engine := self._open(keywords)).commit()
        except OSError as error:
            raise StateError(str(error), self.path) from None
        return engine

    def changed(self, engine: Engine, changes: Mapping[str, Any]) -> Engine:
        self.save(None)
        return self._open(changes)

    def remove(self) -> None:
        self._close_engine()
        for ending in ("", "-wal", "-shm"):
            Path(f"{self.path}{ending}").unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(OSError), self._lock:
            self._close_engine()

    def _open(self, changes: Mapping[str, Any]) -> OpenEngine:
        self._close_engine()
        self.engine = open_state(self.path, changes, budget=self._budget)
        return self.engine

    def _close_engine(self) -> None:
        if self.engine:
            self.engine.close()
        self.engine = None


class Cache:
    """A worker's folder. A file that fails is made again, and after a second failure is done without."""

    def __init__(self, folder: str | Path | None, topic: str, budget: int, model: Mapping[str, Any]) -> None:
        self._folder = Path(folder).resolve() if folder else None
        self._topic, self._budget, self._model = topic, budget, model
        self._homes: dict[int, FileHome] = {}
        self._failures: Counter[int] = Counter()

    def home(self, number: int) -> Home:
        """It has the whole budget, for its restore, until `limit` gives it its share."""
        self.keep_only(self._homes.keys() - {number})
        if self._folder is None or self._failures[number] > 1:
            return Home()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            home = FileHome(self._folder / f"{self._topic}-{number}{SUFFIX}", self._budget)
        except (StateError, OSError) as error:
            log.warning("partition %d is held in memory alone: %s", number, error)
            return Home()
        self._homes[number] = home
        home.resume(self._model)
        return home

    def limit(self, number: int, sharers: int) -> None:
        if number in self._homes and (engine := self._homes[number].engine):
            engine.budget = self._budget // sharers

    def blame(self, error: StateError) -> int | None:
        """The partition whose file this error is about, if any. That file is removed."""
        for number, home in self._homes.items():
            if error.path == str(home.path):
                self._failures[number] += 1
                with suppress(OSError):
                    home.remove()
                if self._failures[number] > 1:
                    log.warning("partition %d is held in memory alone from now on", number)
                return number
        return None

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in self._homes.keys() - numbers:
            self._homes.pop(number).close()

    def prune(self, numbers: Collection[int]) -> None:
        """Remove the files of other partitions than these, once no worker has used them for long."""
        for path in self._folder.glob(f"{self._topic}-*{SUFFIX}") if self._folder else ():
            number = path.name.removeprefix(f"{self._topic}-").removesuffix(SUFFIX)
            with suppress(StateError, OSError):
                is_unused = time.time() - path.stat().st_mtime > UNUSED_SECONDS
                if is_unused and number.isdecimal() and int(number) not in numbers:
                    with closing(FileHome(path, 0)) as unused:
                        unused.remove()
