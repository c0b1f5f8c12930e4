"""A fleet whose series lie in a database, come into memory when used, and leave it to keep a budget."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError, StateError
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.retirement import event_count
from streamcp.fleet.turns import Turns
from streamcp.ledger import access
from streamcp.ledger.labels import label_text
from streamcp.ledger.store import Store
from streamcp.settings.settings import Settings
from streamcp.state.database import Database
from streamcp.state.format import VERSION
from streamcp.state.loading import Keeper, Loader, interrupted_an_event

_GROWN_BYTES = 250_000  # What a series is expected to need, unless those in memory are larger.
_LARGEST_GROUP = 256  # Series.
_EVENTS_PER_MEASUREMENT = 128


class _Places(dict[str, int]):
    """Looking a name up loads its series. Counting and iterating see only those in memory."""

    def __init__(self) -> None:
        self.away: set[str] = set()
        self.fetch: Callable[[str], None]

    def __missing__(self, name: str) -> int:
        if name not in self.away:
            raise KeyError(name)
        self.fetch(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.away

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _PagedStore(Store):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.max_series, len(settings.levels))
        self.indices: _Places = _Places()
        self.held: dict[str, None] = {}
        self.unmeasured: list[str] = []
        self.forget: Callable[[str], None]

    def index(self, series: object) -> int:
        name = label_text("series", series)
        if name not in self.held and len(self.held) >= self._max_series:
            raise EventError(f"more than {self._max_series:,} series; raise max_series or retire quiet ones")
        if name not in self.indices:
            self.unmeasured.append(name)
        self.held[name] = None
        return super().index(name)

    def unload(self, names: Iterable[str]) -> None:
        super().drop([name for name in names if name in self.indices.keys()])  # noqa: SIM118

    def drop(self, names: Iterable[str]) -> None:
        self.unload(names := list(names))
        for name in names:
            self.indices.away.discard(name)
            self.held.pop(name, None)
            self.forget(name)

    def drop_unopened(self, names: Iterable[str]) -> None:
        super().drop_unopened([name for name in names if name not in self.indices.away])


class _TrimmingTurns(Turns):
    """Between two calls nothing refers to a series' place, so that is when series may leave."""

    def __init__(self, fleet: "PagedFleet") -> None:
        super().__init__()
        self._fleet = fleet

    def __enter__(self) -> None:
        super().__enter__()
        try:
            self._fleet.trim()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __exit__(self, *failure: Any) -> None:
        if interrupted_an_event(failure[2]):
            self._fleet.database.close()  # So that nothing can commit half of it.
        super().__exit__()


class PagedFleet(Fleet):
    store: _PagedStore

    def __init__(self, settings: Settings, database: Database, budget: int) -> None:
        """The database's series must have been saved under these settings, or be replaced by `take_in`."""
        super().__init__(settings, store=_PagedStore(settings))
        self.database, self.budget, self.turns = database, budget, _TrimmingTurns(self)
        self.is_read_only = False
        self.store.indices.fetch, self.store.forget = self._fetch, self._forget
        self._sizes: OrderedDict[str, int] = OrderedDict()  # Of series in memory, longest unmeasured first.
        self._bytes = self._events = 0
        self._loaders: dict[tuple[bool, bool], Loader] = {}
        self._keepers: dict[str, Keeper] = {}
        self._start_over()

    def _start_over(self) -> None:
        self.release()
        self.store.held.clear()
        self.store.held.update(dict.fromkeys(self.database.places))
        self.store.indices.away = set(self.store.held)

    @property
    def held(self) -> KeysView[str]:
        return self.store.held.keys()

    @property
    def away(self) -> set[str]:
        """The series that are not in memory."""
        return self.store.indices.away

    @property
    def _loader(self) -> Loader:
        bound = self.methods.has_sets, self.methods.has_ensembles
        if bound not in self._loaders:  # Its checks are for the code that is bound when it is made.
            self._loaders[bound] = Loader(VERSION, self.settings, self.settings, self.methods, self.store)
        return self._loaders[bound]

    def _fetch(self, name: str) -> None:
        store, parts = self.store, self.database.parts(name)
        self.away.remove(name)
        try:
            self._keepers[name] = self._loader.load_live(name, parts, self.database.path)
            if self.settings.retire_after is not None:  # It may have been marked while it was away.
                series = np.frombuffer(self.database.record(name), self.record_type)["head"]["series"]
                if not np.isnan(series["heard"][0]) and event_count(series) == series["events_at_check"]:
                    index = store.indices[name]
                    access.mark_heard(store.root, index, index + 1, series["heard"][0])
        except BaseException:
            self._unload([name])
            raise

    def _complete(self, name: str) -> None:
        self._loader.complete(name)
        self.store.unmeasured.append(name)

    def all_parts(self, name: str) -> dict[int, bytes]:
        self._complete(name)
        return super().all_parts(name)

    def _forget(self, name: str) -> None:
        self._bytes -= self._sizes.pop(name, 0)
        self._keepers.pop(name, None)
        if name in self.database.places:
            self.database.delete(name)

    def _unload(self, names: list[str]) -> None:
        self.store.unload(names)
        self.away.update(names)
        for name in names:
            self._bytes -= self._sizes.pop(name, 0)
            self._keepers.pop(name, None)

    def _write(self, names: list[str]) -> list[str]:
        """Returns those that are still held."""
        self.store.drop_unopened(names)
        names = [name for name in names if name in self.held]
        if not self.is_read_only:
            self.write_series(self.database, names)
        return names

    def trim(self, events: int = 1) -> None:
        """Keep the budget, after `events` that went to any series."""
        if self.database.is_closed:
            raise StateError("the state has been closed; open it again", self.database.path)
        store = self.store
        due, self._events = divmod(self._events + events, _EVENTS_PER_MEASUREMENT)
        if due or store.unmeasured:
            for name in dict.fromkeys([*store.unmeasured, *islice(self._sizes, due)]):
                if name in self.held and name not in self.away and (size := store.size(name)):
                    self._bytes += size - self._sizes.pop(name, 0)
                    self._sizes[name] = size
            store.unmeasured.clear()
        if self._bytes > self.budget:
            # Several leave at once, the first to have come. A new series is so written before a newer one.
            leaving, left, most = [], self._bytes, self.budget - self.group_size * self._typical_bytes
            for name in store.indices:
                if left <= most:
                    break
                leaving.append(name)
                left -= self._sizes.get(name, 0)
            self._unload(self._write(leaving))

    @property
    def _typical_bytes(self) -> int:
        return max(self._bytes // max(len(self._sizes), 1), _GROWN_BYTES)

    @property
    def group_size(self) -> int:
        """How many series one step of a large call may load."""
        return min(max(self.budget // (2 * self._typical_bytes), 1), _LARGEST_GROUP)

    def takes_at_once(self, names: Sequence[str]) -> bool:
        """Whether one step may use all these series. If so, they are measured after it."""
        fits = sum(name in self.away or name not in self.held for name in set(names)) <= self.group_size
        self.store.unmeasured += names if fits else ()
        return fits

    def each(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield name
            self.trim(0)

    @contextmanager
    def whole_or_nothing(self) -> Iterator[None]:
        """For a call that takes several steps. After an exception, the series are as they were before."""
        self._write(list(self.store.indices))
        tally = self.tally.copy()
        try:
            with self.database.whole_or_nothing():
                yield
        except BaseException:
            self.tally[:] = tally
            self._start_over()
            raise

    def restore(self, header: dict[str, Any], series: Iterable[Mapping[int, Any]]) -> None:
        if len(header["series"]) <= self.group_size:
            super().restore(header, series)
        else:
            with self.whole_or_nothing():
                self.take_in(header, series)

    def take_in(self, header: dict[str, Any], series: Iterable[Mapping[int, Any]]) -> None:
        """`restore`, a group at a time, without reading the series that are replaced."""
        names, rest = iter(header["series"]), iter(series)
        while group := list(islice(names, self.group_size)):
            self.away.difference_update(group)
            super().restore({**header, "series": group, "tally": None}, islice(rest, len(group)))
            self.store.unmeasured += group
            self.trim(0)
        super().restore({**header, "series": []}, [])

    def records(self, names: Sequence[str] | None = None) -> NDArray[Any]:
        if names is not None:
            return super().records(names)
        return self._with_saved(self._saved_records(), super().records(list(self.store.indices)))

    def heads(self) -> NDArray[Any]:
        if not self.away:
            return super().heads()
        in_memory = self.store.heads()[list(self.store.indices.values())]
        return self._with_saved(self._saved_records()["head"], in_memory)

    def _saved_records(self) -> NDArray[Any]:
        return np.frombuffer(self.database.records(), self.record_type)

    def _with_saved(self, saved: NDArray[Any], in_memory: NDArray[Any]) -> NDArray[Any]:
        """A row for each series that is held."""
        if not len(in_memory):
            return saved
        rows = {name: row for row, name in enumerate(self.held)}
        joined = np.zeros(len(rows), saved.dtype)
        joined[[rows[name] for name in self.database.places]] = saved
        joined[[rows[name] for name in self.store.indices]] = in_memory
        return joined

    def mark_heard(self, clock: float) -> None:
        super().mark_heard(clock)
        if not self.away:
            return
        records, names = self._saved_records(), list(self.database.places)
        series = records["head"]["series"]
        is_due = (event_count(series) > series["events_at_check"]) | np.isnan(series["heard"])
        series["heard"], series["events_at_check"] = clock, event_count(series)
        for row in np.flatnonzero(is_due).tolist():
            if names[row] in self.away:
                self.database.set_record(names[row], records[row].tobytes())

    def label_keys(self, names: Sequence[str]) -> set[float]:
        """Those of all series, rather than load many to find out."""
        if len(self.away.intersection(names)) > 1:
            return set(self.store.labels.spellings)
        return super().label_keys(names)

    def holds_ensembles(self, names: Sequence[str]) -> bool:
        if len(self.away.intersection(names)) > 1:
            return self.methods.has_ensembles
        return super().holds_ensembles(names)

    def write(self, database: Database) -> None:
        self.store.drop_unopened(list(self.store.indices))
        for name in self.each(list(self.held)):
            self._complete(name)
            self.write_series(database, [name])
        self.write_header(database)

    def flush(self) -> None:
        """Write all that is in memory, and keep it there."""
        self._write(list(self.store.indices))
        self.write_header(self.database)

    def release(self) -> None:
        """Free the series' memory, and with it all that has not been written."""
        self._unload(list(self.store.indices))

    def close(self) -> None:
        self.release()
        self.database.close()
