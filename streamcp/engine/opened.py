"""An engine on a state file, which holds in memory only the series that it is using."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamcp.engine.engine import DEFAULT_BUDGET, Engine, Path
from streamcp.errors import SettingsError
from streamcp.events.names import GivenNames
from streamcp.events.records import Batch, Intervals
from streamcp.fleet.array_slices import apply_in_slices
from streamcp.fleet.arrays import Arrays, OnError
from streamcp.fleet.paged import PagedFleet
from streamcp.fleet.steps import steps
from streamcp.settings.settings import Settings
from streamcp.state.database import Database, is_database
from streamcp.state.format import VERSION
from streamcp.state.reading import Saved, naming, read_file, saved_in
from streamcp.state.records import record_layout, record_type
from streamcp.state.retiming import CLOCK_SETTINGS
from streamcp.state.schema import versions
from streamcp.state.settings import saved_settings

if TYPE_CHECKING:
    import polars as pl

SMALL_BUDGET = 48 * 2**20  # For work that uses each series once.
_EVENTS_PER_RUN = 2  # For one series. They are mostly a forecast and an outcome.
_RUNS_IN_MEMORY = 4096


class OpenEngine(Engine):
    """What `Engine.open` gives. Nothing reaches the file until `commit`, which leaving a block calls."""

    _fleet: PagedFleet

    def __init__(self, fleet: PagedFleet) -> None:
        self._start(fleet.settings, fleet)
        self._observes_quickly = self._predicts_quickly = False  # Those calls would pass the budget by.
        self.lock = ExitStack()
        """The file's lock, if it is the engine's to give up."""

    @property
    def budget(self) -> int:
        """The bytes that series may take in memory."""
        return self._fleet.budget

    @budget.setter
    def budget(self, budget: int) -> None:
        with self._turns:
            self._fleet.budget = _checked(budget)
            self._fleet.trim(0)

    def commit(self) -> None:
        """Save the series that have changed and the bookmark, all or nothing. The engine stays open."""
        with self._turns:
            self._fleet.flush()
            self._fleet.database.commit()

    def close(self) -> None:
        """Give up what was not committed, and the lock."""
        with self._turns.lock, self.lock:
            self._fleet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None and not self._fleet.is_read_only:
                self.commit()
        finally:
            self.close()

    def save(self, path: Path) -> None:
        if os.path.realpath(path) == os.path.realpath(self._fleet.database.path):
            self.commit()
        else:
            super().save(path)

    def feed(self, events: Sequence[Any], *, names: GivenNames | None = None) -> Batch:
        fleet, whole = self._fleet, Batch()
        starts = np.append(np.arange(0, len(events), _EVENTS_PER_RUN), len(events))
        with self._turns.lock, fleet.warning_once():
            for step in steps(fleet, starts, _RUNS_IN_MEMORY):
                batch = super().feed(events[step], names=names)
                whole.records += batch.records
                whole.settlements += batch.settlements
                whole.dropped += batch.dropped
                whole.sources += [step.start + place for place in batch.sources]
                whole.refusals += [(step.start + place, error) for place, error in batch.refusals]
        return whole

    def _apply_arrays(self, arrays: Arrays, on_error: OnError) -> Intervals:
        with self._turns:
            return apply_in_slices(self._fleet, self._array_runner, arrays, on_error)

    def _process(self, table: "pl.DataFrame", *how: Any, **more: Any) -> "pl.DataFrame":
        from streamcp.tables.groups import process_in_groups

        return process_in_groups(self._fleet, table, *how, **more)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine.from_snapshot, (self.snapshot(),)


def _checked(budget: int) -> int:
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 <= budget < 2**63:
        raise SettingsError(f"budget is a number of bytes, not {budget!r}")
    return int(budget)


def open_state(
    path: Path,
    changes: Mapping[str, Any],
    *,
    budget: int = DEFAULT_BUDGET,
    action: str | None = None,
    instead_of_last: bool = False,
) -> OpenEngine:
    """`Engine.open`, for a caller that holds the lock.

    With an `action`, `undo` can take the commit back. `instead_of_last` starts from before the last action.
    """
    budget = _checked(budget)
    with naming(path), ExitStack() as on_failure:
        is_new, is_converted = not os.path.exists(path), not is_database(path)
        database = Database.create(path) if is_converted else Database.open(path, writable=True)
        on_failure.callback(database.close)
        if is_converted and not is_new:
            # Old state knows more about its times than it can pass on.
            clock = {name: changes[name] for name in (*CLOCK_SETTINGS, "model") if name in changes}
            with read_file(path) as saved:
                _convert(saved, database, clock, min(budget, SMALL_BUDGET)).release()
        if is_new:
            settings = Settings.of(**changes)
        else:
            settings = saved_settings(saved_in(database, with_bookmark=False)[0], **changes)
        if instead_of_last and database.take_back():
            is_new = database.note("header") is None
        database.action = action
        fleet = PagedFleet(settings, database, budget)
        if not is_new:
            header, series = saved_in(database)
            if _fits(header, settings):
                fleet.take_in(header | {"series": []}, [])
            else:
                fleet.take_in(header, series)
                fleet.flush()  # No record of the old layout may stay.
        on_failure.pop_all()
    return OpenEngine(fleet)


def read_state(
    path: Path, changes: Mapping[str, Any] | None = None, budget: int = SMALL_BUDGET
) -> OpenEngine:
    """An engine to look at and take snapshots from, as of the last commit. It needs no lock.

    It has no bookmark. Close it soon, since a writer's log grows for as long as it is open.
    """
    with naming(path), ExitStack() as on_failure:
        database = _opened_as_it_lies(path, changes or {})
        if database:
            on_failure.callback(database.close)
            header, _ = saved_in(database, with_bookmark=False)
            fleet = PagedFleet(saved_settings(header, **changes or {}), database, budget)
            fleet.take_in(header | {"series": []}, [])
        else:
            database = Database.create(path, temporary=True)
            on_failure.callback(database.close)
            with read_file(path) as saved:
                fleet = _convert(saved, database, changes or {}, budget)
        fleet.is_read_only = True
        on_failure.pop_all()
    return OpenEngine(fleet)


def read_status(path: Path, now: object = None) -> "pl.DataFrame":
    """`Engine.status` of a file. It loads no compiled code, which would take longer than all else."""
    from streamcp.engine.status import status_table

    with naming(path):
        if not (database := _opened_as_it_lies(path, {})):
            with read_state(path) as engine:
                return engine.status(now)
        with closing(database):
            settings = saved_settings(saved_in(database, with_bookmark=False)[0])
            records = np.frombuffer(database.records(), record_type(len(settings.levels)))
    return status_table(list(database.places), records, settings, now)


def _opened_as_it_lies(path: Path, changes: Mapping[str, Any]) -> Database | None:
    """For reading. None for a file that must first be converted."""
    if not is_database(path):
        return None
    with ExitStack() as unless_it_fits:
        database = unless_it_fits.enter_context(closing(Database.open(path)))
        header, _ = saved_in(database, with_bookmark=False)
        if not _fits(header, saved_settings(header, **changes)):
            return None
        unless_it_fits.pop_all()
    return database


def write_state_file(path: Path, saved: Saved) -> None:
    """Replace the file with series that come one by one, and need not fit in memory."""
    with closing(Database.create(path)) as database:
        _convert(saved, database, {}, SMALL_BUDGET).release()
        database.commit()


def _convert(saved: Saved, database: Database, changes: Mapping[str, Any], budget: int) -> PagedFleet:
    fleet = PagedFleet(saved_settings(saved[0], **changes), database, budget)
    fleet.take_in(*saved)
    fleet.flush()
    database.settle()
    return fleet


def _fits(header: Mapping[str, Any], settings: Settings) -> bool:
    """Whether the saved series and their records can be used as they lie."""
    saved = saved_settings(header)
    return (
        header["version"] == VERSION
        and header.get("components") == versions(settings)
        and header.get("record") == record_layout(len(settings.levels))
        and all(getattr(saved, name) == getattr(settings, name) for name in (*CLOCK_SETTINGS, "levels"))
    )
