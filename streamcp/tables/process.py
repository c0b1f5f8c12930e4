"""Passes a table's rows through the compiled loop, many series at a time on each core."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from queue import SimpleQueue

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.records import REFUSED
from streamcp.fleet.applying import Application, placed
from streamcp.fleet.explanations import explanations
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.binding import Runner
from streamcp.ledger.layout import PROBABILITIES
from streamcp.methods.base.interface import Explainer
from streamcp.tables.answers import answer_columns
from streamcp.tables.columns import Floats, Ints
from streamcp.tables.explanations import explanation_columns
from streamcp.tables.order import order_rows
from streamcp.tables.paths import TablePaths
from streamcp.tables.rows import Rows, read_rows
from streamcp.tables.whole import Whole

OnError = Callable[[EventError], object] | None
Progress = Callable[[int], object] | None

_SLICE = 65_536  # Rows between reports of progress, and between chances for Ctrl-C.


@dataclass
class Processed:
    rows: Rows
    repeats: Ints
    columns: pl.DataFrame
    citations: Floats
    """What the method appended to `call.citations`, series by series."""
    paths: Ints | None
    """Each row's path or -1, if the engine makes paths."""


def process_table(
    fleet: Fleet,
    table: pl.DataFrame,
    on_error: OnError = None,
    progress: Progress = None,
    threads: int | None = None,
    warns_of_gaps: bool = True,
    explainer: Explainer | None = None,
    whole: Whole | None = None,
) -> Processed:
    rows = read_rows(fleet, table, whole=whole)
    order, repeats = order_rows(rows)
    _report(fleet, rows.refusals, on_error)
    store, new = fleet.store, [name for name in rows.names if name not in fleet.store.indices]
    if len(store.indices) + len(new) > fleet.settings.max_series:
        raise TableError(f"more than {fleet.settings.max_series:,} series; raise max_series")
    with placed(fleet, rows) as indices:
        # If a refusal is to raise, the series that the ledger might refuse go first, and can be put back.
        doubtful = [] if on_error else _doubtful(fleet, rows, indices)
        order, count = _first(rows, order, doubtful)
        job = _Job(fleet, rows, indices, order, progress, threads or pl.thread_pool_size())
        job.explainer = explainer
        put_back = store.back_up(rows.names[code] for code in doubtful)
        job.run(0, count)
        if count and (refusals := job.refusals()):
            put_back()
            _report(fleet, refusals, None)
        job.run(count, job.taken)
    if progress and job.taken < rows.count:
        progress(rows.count - job.taken)

    by_ledger = job.refusals()
    _report(fleet, by_ledger, on_error)
    rows.refusals.update(by_ledger)
    with fleet.warning_once():
        for runner in job.runners:
            fleet.give_warnings(runner, warns_of_gaps)
    citations = np.concatenate([runner.take_citations() for runner in job.runners])
    columns = answer_columns(fleet, rows, job.answers, job.runners)
    if explainer:
        accounts = np.concatenate([runner.take_explanations() for runner in job.runners])
        found = explanations(explainer, fleet.settings.levels, accounts)
        columns = columns.hstack(explanation_columns(fleet.settings, found, rows.count))
    if job.paths:
        return Processed(rows, repeats, columns.hstack(job.paths.columns()), citations, job.paths.numbers)
    return Processed(rows, repeats, columns, citations, None)


def _doubtful(fleet: Fleet, rows: Rows, indices: Floats) -> list[int]:
    """The codes of the series that might refuse a row."""
    runner = fleet.new_runner()
    sizes = [rows.count] if rows.codes is None else np.bincount(rows.codes).tolist()
    return [
        code
        for code, (index, size) in enumerate(zip(indices.tolist(), sizes, strict=False))
        if size and runner.may_refuse(int(index), rows.flags, size)
    ]


def _first(rows: Rows, order: Ints | None, codes: list[int]) -> tuple[Ints | None, int]:
    """The order with these series in front, and how many rows they have."""
    if order is None or len(codes) in (0, len(rows.names)):
        return order, (rows.count if order is None else len(order)) if codes else 0
    chosen = np.isin(rows.series_codes()[order], codes)
    return np.concatenate([order[chosen], order[~chosen]]), int(chosen.sum())


def _report(fleet: Fleet, refusals: dict[int, str], on_error: OnError) -> None:
    for row in sorted(refusals):
        error = EventError(refusals[row], row + 1, unit="row")
        fleet.tally[REFUSED] += 1
        if on_error is None:
            raise error
        on_error(error)


class _Job:
    """A table's application, on several threads and with its paths."""

    def __init__(
        self, fleet: Fleet, rows: Rows, indices: Floats, order: Ints | None, progress: Progress, threads: int
    ) -> None:
        self._fleet, self._rows, self._progress, self._threads = fleet, rows, progress, threads
        self.taken = rows.count if order is None else len(order)
        self.paths = None
        if fleet.paths and not rows.flags & PROBABILITIES:
            order = np.arange(rows.count) if order is None else order
            self.paths = TablePaths(fleet.paths, rows, order)
        self._application = Application(fleet, rows, indices, order)
        self._order, self.answers = order, self._application.answers
        self.runners: list[Runner] = []
        self.explainer: Explainer | None = None

    def refusals(self) -> dict[int, str]:
        return self._application.refusals() if any(runner.run["refused"] for runner in self.runners) else {}

    def run(self, start: int, stop: int) -> None:
        """Apply a stretch of whole series. Progress is told on the caller's own thread."""
        parts = [self._steps(self._runner(), *part) for part in self._split(start, stop)]
        counts = parts[0] if len(parts) == 1 else _side_by_side(parts)
        try:
            for count in counts:
                if self._progress:
                    self._progress(count)
        finally:
            counts.close()

    def _split(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Runs of whole series with about equal numbers of rows."""
        codes, order = self._rows.codes, self._order
        if codes is None or order is None or self._threads < 2 or stop - start < _SLICE // 8:
            return [(start, stop)]
        ends = np.append(start + 1 + np.flatnonzero(np.diff(codes[order[start:stop]])), stop)
        cuts = ends[np.abs(ends[:, None] - np.linspace(start, stop, self._threads + 1)[1:-1]).argmin(axis=0)]
        return list(pairwise(sorted({start, *cuts.tolist(), stop})))

    def _steps(self, runner: Runner, start: int, stop: int) -> Generator[int, None, None]:
        while start < stop:
            end = min(start + _SLICE, stop)
            if self.paths:
                end = self.paths.uncut(end)
                self.paths.apply(runner, start, end, self._application.series)
            else:
                runner.apply(runner.address, start, end)
            yield end - start
            start = end

    def _runner(self) -> Runner:
        self.runners.append(self._application.aim(self._fleet.new_runner()))
        self.runners[-1].explain(self.explainer)
        return self.runners[-1]


def _side_by_side(parts: list[Generator[int, None, None]]) -> Generator[int, None, None]:
    """What the parts yield, each on a thread of its own. Closing this stops them and waits."""
    stop, counts = threading.Event(), SimpleQueue[int | None]()

    def work(part: Generator[int, None, None]) -> None:
        try:
            while not stop.is_set() and (count := next(part, None)):
                counts.put(count)
        finally:
            counts.put(None)

    with ThreadPoolExecutor(len(parts)) as pool:
        futures = [pool.submit(work, part) for part in parts]
        try:
            for _ in parts:
                yield from iter(counts.get, None)
        finally:
            stop.set()
    for future in futures:
        future.result()
