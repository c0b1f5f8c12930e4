"""The engine as users see it."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError, FeedWarning, SettingsError
from streamcp.events.distribution import Distribution
from streamcp.events.fields import CONTEXT_FIELDS
from streamcp.events.lists import is_list
from streamcp.events.names import OWN_NAMES, GivenNames, Names
from streamcp.events.records import REFUSED, Batch, Counts, Interval, Intervals, Record
from streamcp.events.renaming import Renamer
from streamcp.events.times import period_end
from streamcp.fleet.arrays import Arrays, OnError, apply_arrays
from streamcp.fleet.feeder import Feeder
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.previews import Previews
from streamcp.fleet.ranking import p_value
from streamcp.fleet.retirement import Retirement
from streamcp.fleet.retraction import retract
from streamcp.fleet.seeding import seed_window, start_like
from streamcp.fleet.single_calls import SingleCalls
from streamcp.ledger.binding import Runner
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import HAS_CONTEXT, HAS_FORECAST, HAS_OUTCOME
from streamcp.ledger.outcomes import known_outcomes
from streamcp.settings.settings import Settings
from streamcp.settings.spans import Span
from streamcp.state.database import Database
from streamcp.state.files import is_special, lock_state, replace_file
from streamcp.state.reading import Saved, read_bytes, read_file
from streamcp.state.settings import saved_settings

if TYPE_CHECKING:
    import polars as pl

    from streamcp.engine.opened import OpenEngine

Frame = TypeVar("Frame")
Path = str | os.PathLike[str]
DEFAULT_BUDGET = 256 * 2**20


_RENAMER = Renamer(OWN_NAMES)
_WITH_CONTEXT = HAS_FORECAST | HAS_CONTEXT


def _context(keywords: dict[str, Any]) -> dict[str, Any]:
    """A forecast's further keywords, with flat entries such as `x_promo` gathered."""
    if CONTEXT_FIELDS.issuperset(keywords):
        return keywords
    flat = {key for entries in _RENAMER.match(tuple(keywords)).entries.values() for key in entries.values()}
    if unknown := keywords.keys() - CONTEXT_FIELDS - flat:
        raise TypeError(f"unexpected keywords: {', '.join(sorted(unknown))}")
    return _RENAMER.rename(keywords)


class Engine:
    """Joins outcomes to forecasts, and puts a calibrated interval around each new forecast.

    docs/reference.md describes every setting. Further keywords are the rarer settings and the
    method's own options. An engine may be shared between threads, which take turns.

    >>> engine = Engine(method="split", levels=(80,))
    >>> for time in range(1, 10):
    ...     _ = engine.predict(0.0, time=time)
    ...     engine.observe(time, time=time)
    >>> engine.predict(100.0, time=10)
    Interval(lower={80: 92.0}, upper={80: 108.0}, n=9, status='ok')
    """

    def __init__(
        self,
        method: str | None = None,
        levels: Iterable[float] | float | None = None,
        *,
        window: int | None = None,
        step: float | None = None,
        limits: tuple[float | None, float | None] | None = None,
        delay: Span | None = None,
        timezone: str | None = None,
        **more: Any,
    ) -> None:
        more.update(window=window, step=step, limits=limits, delay=delay, timezone=timezone)
        self._start(Settings.of(method=method, levels=levels, **more))

    def _start(self, settings: Settings, fleet: Fleet | None = None) -> None:
        self.settings, self._levels = settings, settings.levels
        self._fleet = fleet = fleet or Fleet(settings)
        self._turns, self._feeder, self._calls = fleet.turns, Feeder(fleet), SingleCalls(fleet)
        self._observes_quickly = not (settings.monitor or settings.sum_limits)
        self._predicts_quickly = self._observes_quickly and not (
            settings.quantiles or fleet.encoder.always_context
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        engine = cls.__new__(cls)
        engine._start(settings)
        return engine

    def predict(
        self,
        forecast: float | None = None,
        *,
        series: object = None,
        time: object = None,
        issued: object = None,
        x: Mapping[str, Any] | None = None,
        explain: bool = False,
        **fields: Any,
    ) -> Interval:
        """The interval for one forecast.

        `fields` are the event's other fields, such as `horizon` or `threshold`. With `explain`, it has
        an `explanation` under `auto`, and a retrieval method also names its `neighbors`.
        """
        if self._predicts_quickly and issued is None and not explain and not fields:
            if x is None:
                answer = self._calls.quickly(series, time, forecast, HAS_FORECAST, b"")
            elif context := self._fleet.encoder.plain_context(x):
                answer = self._calls.quickly(series, time, forecast, _WITH_CONTEXT, context)
            else:
                answer = None
            if answer:
                return Interval(self._levels, answer)
        if x is not None:
            fields["x"] = x
        with self._turns:
            return self._calls.predict(series, time, issued, forecast, _context(fields), explain)

    def observe(self, actual: Any, *, series: object = None, time: object = None) -> list[Record] | None:
        """Take one outcome. An engine that monitors returns a record for each forecast that it settles."""
        if self._observes_quickly and self._calls.quickly(series, time, actual, HAS_OUTCOME, b"") is not None:
            return None
        if is_list(time):
            batch = self.feed([{"series": series, "time": time, "actual": actual}], names={})
            for _, refusal in batch.refusals:
                raise refusal
            return batch.settlements if self.settings.monitor else None
        with self._turns:
            return self._calls.observe(series, time, actual)

    def predict_many(
        self,
        forecasts: Any = None,
        *,
        series: Any = None,
        time: Any = None,
        issued: Any = None,
        on_error: OnError = None,
        **fields: Any,
    ) -> Intervals:
        """`predict` for arrays, in C order. All arguments broadcast, as do the entries of `x`.

        A bad value raises before any is applied, or goes to `on_error` and gets NaN bounds.

        >>> bounds = Engine("split").predict_many(np.zeros((2, 3)), series=[["a"], ["b"]], time=[1, 2, 3])
        >>> bounds.upper[90].shape
        (2, 3)
        """
        given = {"forecast": forecasts, "series": series, "time": time, "issued": issued}
        return self._apply_arrays(Arrays(given | _context(fields)), on_error)

    def observe_many(
        self, actuals: Any, *, series: Any = None, time: Any = None, on_error: OnError = None
    ) -> list[Record] | None:
        """`observe` for arrays, under the rules of `predict_many`. NaN is a missing actual."""
        answers = self._apply_arrays(Arrays({"actual": actuals, "series": series, "time": time}), on_error)
        return list(answers.settlements) if self.settings.monitor else None

    def _apply_arrays(self, arrays: Arrays, on_error: OnError) -> Intervals:
        with self._turns:
            return apply_arrays(self._fleet, self._array_runner, arrays, on_error)

    @cached_property
    def _array_runner(self) -> Runner:
        return self._fleet.new_runner()

    def retract(self, start: object, end: object = None, *, series: object = None) -> None:
        """Void the actuals from `start` to `end`, both included, and undo what they taught.

        The same values sent again stay void, and a new value counts. Without `end`, only `start` is void.
        A date as `end` is its whole day.
        """
        name = label_text("series", series)
        with self._turns:
            applied = retract(self._fleet, name, [(start, start if end is None else period_end(end))])
        if applied is None:
            warnings.warn(f"there is no series {name!r}, so nothing was retracted", FeedWarning, stacklevel=2)

    def preview(
        self,
        forecast: float | None = None,
        *,
        series: object = None,
        time: object = None,
        issued: object = None,
        **fields: Any,
    ) -> Distribution:
        """The whole distribution that `predict` would draw its answer from. The engine is left as it was."""
        with self._turns:
            return self._previews.of(series, time, issued, forecast, _context(fields))

    @cached_property
    def _previews(self) -> Previews:
        return Previews(self._fleet)

    def feed(self, events: Sequence[Any], *, names: GivenNames | None = None) -> Batch:
        """Apply a list of events. Bad ones are listed, not raised. `names` stand in for the engine's."""
        with self._turns:
            return self._feeder.many(events, None if names is None else Renamer(names))

    def run(
        self,
        events: Iterable[Mapping[str, Any]],
        on_error: Callable[[EventError], object] | None = None,
        on_settled: Callable[[Record], object] | None = None,
    ) -> Iterator[Record]:
        """Yield each forecast's record, reading no further than that forecast.

        A bad event raises, or goes to `on_error`. Its `position` counts from 1.
        """
        for position, event in enumerate(events, start=1):
            batch = self.feed([event])
            for _, refusal in batch.refusals:
                error = EventError(refusal.cause, position, event)
                if on_error is None:
                    raise error
                on_error(error)
            if on_settled:
                for settlement in batch.settlements:
                    on_settled(settlement)
            yield from batch.records

    def process(
        self,
        frame: Frame,
        *,
        on_error: Callable[[EventError], object] | None = None,
        progress: Callable[[int], object] | None = None,
        threads: int | None = None,
        names: GivenNames | None = None,
        explain: bool = False,
    ) -> Frame:
        """The rows of a polars, pandas or Arrow table with their bounds, in the same order and kind of frame.

        A bad row raises before any row is applied, or goes to `on_error` and gets null bounds.
        `progress` is told how many more rows are done. Series share `threads`, by default all cores.
        `names` stand in for the engine's own, for this table. `explain` adds each row's explanation.
        """
        from streamcp.tables.bounds import nixtla_names
        from streamcp.tables.frames import attach, nixtla_columns, to_polars

        load = self._fleet.methods.plan.explainer if explain else None
        if explain and not load:
            raise SettingsError("only auto and the methods built on it can explain their intervals")
        with self._turns:
            known = self._fleet.names if names is None else Names(names)
            table = to_polars(frame, known)
            columns = self._process(table, on_error, progress, threads, explainer=load() if load else None)
            if self._fleet.retires:
                self._fleet.retire()
        for model in nixtla_columns(frame, known).values():
            columns = columns.hstack(nixtla_names(columns, model))
        processed: Frame = attach(frame, columns)
        return processed

    def _process(self, table: "pl.DataFrame", *how: Any, **more: Any) -> "pl.DataFrame":
        from streamcp.tables.process import process_table

        return process_table(self._fleet, table, *how, **more).columns

    def scenarios(self, frame: Any, n: int = 1000, seed: int = 0) -> NDArray[np.float64]:
        """`n` futures of one path for each series: a row each, with a column for each row of the frame.

        Several series move together, as their errors did. The engine must keep paths, and is left as it was.
        """
        from streamcp.engine.scenarios import draw_scenarios
        from streamcp.tables.frames import to_polars

        with self._turns:
            return draw_scenarios(self._fleet, to_polars(frame, self._fleet.names), n, seed)

    def status(self, now: object = None) -> "pl.DataFrame":
        """A row for each series, the worst first. Series are stale by their own times, or as of `now`."""
        from streamcp.engine.status import status_table

        with self._turns:
            return status_table(list(self._fleet.held), self._fleet.records(), self.settings, now)

    def seed(
        self, scores: Iterable[float], *, series: object = None, horizon: object = None, group: object = None
    ) -> None:
        """Put absolute errors, oldest first, in a window, so that a new series starts calibrated."""
        scores = list(scores)
        with self._turns:
            seed_window(self._fleet, scores, series, {"horizon": horizon, "group": group})

    def start_like(self, series: object, like: object) -> None:
        """Begin a series that has had no forecast with another's calibration, scaled to its own forecasts."""
        with self._turns:
            start_like(self._fleet, series, like)

    def p_value(
        self, score: float, *, series: object = None, horizon: object = None, group: object = None
    ) -> float:
        """The share of a window's absolute errors, with this one, that are as large. Nothing is learned."""
        with self._turns:
            return p_value(self._fleet, score, series, horizon, group)

    @property
    def counts(self) -> Counts:
        with self._turns:
            return self._fleet.counts()

    def count_refusal(self) -> None:
        """Count an event that was refused before it reached the engine, such as a line that is not JSON."""
        with self._turns:
            self._fleet.tally[REFUSED] += 1

    @property
    def series(self) -> list[str]:
        """The names of the series held. The one without a name is ""."""
        with self._turns:
            return list(self._fleet.held)

    @property
    def names(self) -> KeysView[str]:
        """A live view of `series`, oldest first, that costs nothing to take."""
        return self._fleet.held

    def drop(self, series: Iterable[object]) -> None:
        """Forget these series, counts included."""
        names = [label_text("series", name) for name in ([series] if isinstance(series, str) else series)]
        with self._turns:
            self._fleet.drop(names)

    def retire(self) -> list[str]:
        """Forget the series that have been quiet for longer than `retire_after`, and name them."""
        with self._turns:
            return self._fleet.retire()

    def retire_only_on_request(self) -> None:
        """Stop retiring series as events pass, for a caller that must know which ones go."""
        self._fleet.retires = False

    def expect_gaps(self) -> None:
        """Stop warning that outcomes have paused, for a caller to whom that is normal. It is not saved."""
        self._fleet.warns_of_gaps = False

    @property
    def retirement(self) -> dict[str, Any]:
        """The clock that `retire` keeps, as JSON values. A snapshot of single series lacks it."""
        return asdict(self._fleet.retirement)

    @retirement.setter
    def retirement(self, clock: Mapping[str, Any]) -> None:
        self._fleet.retirement = Retirement(**clock)

    def replay_retirement(self, series: Iterable[str]) -> None:
        """Redo a `retire` that named `series`, once `retirement` is set to what that call left."""
        with self._turns:
            if (heard := self._fleet.retirement.heard) is not None:
                self._fleet.mark_heard(heard)
            self._fleet.drop(list(series))

    @property
    def bookmark(self) -> dict[str, Any]:
        """The caller's own JSON values, such as a position in its input, saved with the whole state."""
        return self._fleet.bookmark

    def snapshot(self, series: Iterable[object] | None = None) -> bytes:
        """The saved form of the whole engine, or of some of its series."""
        wanted = None if series is None else list(series)
        with self._turns:
            return b"".join(self._fleet.pieces(wanted))

    def restore(self, snapshot: bytes) -> None:
        """Add the series in a snapshot, replacing any of the same name."""
        with self._turns, read_bytes(snapshot) as saved:
            self._fleet.restore(*saved)

    def save(self, path: Path) -> None:
        """Write the whole state. The file is replaced atomically."""
        with self._turns:
            if is_special(path):
                replace_file(path, self._fleet.pieces(None))
                return
            with closing(Database.create(path)) as database:
                self._fleet.write(database)
                database.commit()

    @staticmethod
    def open(path: Path, *, budget: int = DEFAULT_BUDGET, **settings: Any) -> "OpenEngine":
        """Work on a state file, which is started if absent, and may be larger than memory.

        Series are loaded when used, and about `budget` bytes of them stay in memory. Leaving the `with` block
        commits all changes, or none after an exception. Until then no other process may change the file.
        """
        from streamcp.engine.opened import open_state

        with ExitStack() as lock:
            lock.enter_context(lock_state(path))
            engine = open_state(path, settings, budget=budget)
            engine.lock = lock.pop_all()
        return engine

    @classmethod
    def load(cls, path: Path, **changes: Any) -> Self:
        """Resume from a saved file, under its own settings.

        Settings that no score depends on, such as `monitor`, may change. Others must be as saved.
        """
        with read_file(path) as saved:
            return cls._resumed(saved, changes)

    @classmethod
    def from_snapshot(cls, snapshot: bytes, **changes: Any) -> Self:
        with read_bytes(snapshot) as saved:
            return cls._resumed(saved, changes)

    @classmethod
    def _resumed(cls, saved: Saved, changes: Mapping[str, Any]) -> Self:
        engine = cls.from_settings(saved_settings(saved[0], **changes))
        engine._fleet.restore(*saved)
        return engine

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_snapshot, (self.snapshot(),)

    def __repr__(self) -> str:
        return f"Engine(method={self.settings.method!r}, levels={self.settings.levels})"


def held_actuals(engine: Engine, name: str) -> dict[float, float]:
    """The actuals that a series remembers, by their time as the ledger counts it."""
    with engine._turns:
        store = engine._fleet.store
        found = (
            known_outcomes(store.root, store.indices[name]).tolist() if name in store.indices else ((), ())
        )
    return dict(zip(*found, strict=True))


def series_counts(engine: Engine, names: Iterable[str]) -> Counts:
    """The counts of some series, which the engine must hold."""
    with engine._turns:
        return engine._fleet.counts(names)


def fleet_of(engine: Engine) -> Fleet:
    """For streamcp's own work on an engine that no other thread uses."""
    return engine._fleet
