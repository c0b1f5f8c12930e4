"""Passes a table's rows through the compiled loop, many series at a time on each core."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.events.records import REFUSED
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.apply import Column
from streamcp.ledger.binding import NO_CONTEXT, Runner
from streamcp.ledger.layout import HAS_FORECAST, NO_RECORD, PROBABILITIES, Event
from streamcp.tables.answers import answer_columns
from streamcp.tables.columns import Floats, Ints
from streamcp.tables.order import order_rows
from streamcp.tables.rows import Rows, read_rows

_FIELDS = [*(Event.DTYPE.names or ()), *NO_CONTEXT]
_SLICE = 65_536  # Rows between reports of progress, and between chances for Ctrl-C.


@dataclass
class Processed:
    rows: Rows
    repeats: Ints
    columns: pl.DataFrame
    citations: Floats
    """What the method appended to `call.citations`, series by series."""


def process_table(
    fleet: Fleet,
    table: pl.DataFrame,
    on_error: Callable[[EventError], object] | None = None,
    progress: Callable[[int], object] | None = None,
    threads: int | None = None,
) -> Processed:
    rows = read_rows(fleet, table)
    order, repeats = order_rows(rows)
    _report(fleet, rows.refusals, on_error)
    taken = rows.count if order is None else len(order)
    answers = np.empty((2 + 2 * len(fleet.settings.levels), rows.count))
    if taken < rows.count:
        answers[1] = NO_RECORD

    parts = _split(rows, order, taken, threads or pl.thread_pool_size())
    layout = _Layout(fleet, rows, order)
    runners = [layout.runner(fleet, answers) for _ in parts]
    stop, reporting = threading.Event(), threading.Lock()

    def work(runner: Runner, part: tuple[int, int]) -> None:
        for start in range(*part, _SLICE):
            if stop.is_set():
                return
            runner.apply(runner.address, start, min(start + _SLICE, part[1]))
            if progress:
                with reporting:
                    progress(min(_SLICE, part[1] - start))

    if len(parts) == 1:
        work(runners[0], parts[0])
    else:
        with ThreadPoolExecutor(len(parts)) as pool:
            try:
                list(pool.map(work, runners, parts))
            finally:
                stop.set()
    if progress and taken < rows.count:
        progress(rows.count - taken)

    refused = np.flatnonzero(answers[1] < NO_RECORD).tolist()
    if refused or taken < rows.count:
        fleet.store.drop_unopened(rows.names)
    for runner in runners:
        fleet.warn_of_expiry(runner)
    by_ledger = {row: LEDGER_REFUSALS[int(answers[1, row])] for row in refused}
    _report(fleet, by_ledger, on_error)
    rows.refusals.update(by_ledger)
    citations = np.concatenate([runner.take_citations() for runner in runners])
    return Processed(rows, repeats, answer_columns(fleet, rows, answers, runners), citations)


def _report(fleet: Fleet, refusals: dict[int, str], on_error: Callable[[EventError], object] | None) -> None:
    for row in sorted(refusals):
        error = EventError(refusals[row], row + 1, unit="row")
        fleet.tally[REFUSED] += 1
        if on_error is None:
            raise error
        on_error(error)


def _split(rows: Rows, order: Ints | None, taken: int, threads: int) -> list[tuple[int, int]]:
    """Runs of whole series with about equal numbers of rows."""
    if rows.codes is None or order is None or threads < 2 or taken < _SLICE // 8:
        return [(0, taken)]
    sizes = np.bincount(rows.codes if taken == rows.count else rows.codes[order])
    ends = np.cumsum(sizes)
    cuts = ends[np.abs(ends[:, None] - np.linspace(0, taken, threads + 1)[1:-1]).argmin(axis=0)]
    return list(pairwise(sorted({0, *cuts.tolist(), taken})))


class _Layout:
    """Tells the compiled loop where each field's column lies."""

    def __init__(self, fleet: Fleet, rows: Rows, order: Ints | None) -> None:
        store = fleet.store
        if (
            len(store.indices) + sum(name not in store.indices for name in rows.names)
            > fleet.settings.max_series
        ):
            raise TableError(f"more than {fleet.settings.max_series:,} series; raise max_series")
        indices = np.array([store.index(name) for name in rows.names if rows.count], np.float64)
        constants = {**NO_CONTEXT, "flags": rows.flags, "series": indices[0] if rows.count else 0}
        self._event = np.array(
            [constants.get(name, math.nan) for name in _FIELDS] + [0.0] * 2 * len(rows.items)
        )
        self._fields = dict(rows.fields)
        if rows.codes is not None:
            self._fields["series"] = indices[rows.codes]
        if rows.absent is not None:
            self._fields["flags"] = np.where(
                rows.absent, float(rows.flags & ~(HAS_FORECAST | PROBABILITIES)), rows.flags
            )
        columns = [(values.ctypes.data, _FIELDS.index(name), 0.0) for name, values in self._fields.items()]
        columns += [(values.ctypes.data, -1, key) for key, values in rows.items.values()]
        self._columns = np.array(columns, Column.DTYPE)
        self._order = None if order is None else np.ascontiguousarray(order, np.int64)

    def runner(self, fleet: Fleet, answers: Floats) -> Runner:
        runner = fleet.new_runner()
        runner.aim(self._event.copy(), answers.T)
        runner.job["columns"], runner.job["column_count"] = self._columns.ctypes.data, len(self._columns)
        runner.job["order"] = 0 if self._order is None else self._order.ctypes.data
        return runner
