"""A table's paths: the forecasts that share a series and an issue time."""

import math

import numpy as np
import polars as pl

from streamcp.errors import TableError
from streamcp.ledger.binding import Runner
from streamcp.paths import MAX_STEPS
from streamcp.paths.book import BatchPaths, PathBook
from streamcp.tables.answers import STATUS
from streamcp.tables.columns import Floats, Ints
from streamcp.tables.rows import Rows


class TablePaths:
    def __init__(self, book: PathBook, rows: Rows, order: Ints) -> None:
        """`order` holds each series' rows together, in order of issue and then of time."""
        self._names, self._order = book.names, np.ascontiguousarray(order, np.int64)
        self._paths = BatchPaths(book, rows.fields, rows.count)
        issue_times = rows.fields.get("issued", np.full(rows.count, math.nan))
        is_step = ~np.isnan(rows.fields.get("time", issue_times) if rows.is_one_issue else issue_times)
        if rows.absent is not None:
            is_step &= ~rows.absent
        places = np.flatnonzero(is_step[order])
        codes, issued = rows.series_codes()[order[places]], np.nan_to_num(issue_times[order[places]])
        firsts = np.flatnonzero((np.diff(codes, prepend=-1) != 0) | (np.diff(issued, prepend=math.nan) != 0))
        sizes = np.diff(firsts, append=len(places))
        if sizes.max(initial=0) > MAX_STEPS:
            raise TableError(
                f"{sizes.max():,} rows share a series and an issue time, and a path holds up to {MAX_STEPS:,}"
            )
        self._starts, self._stops = places[firsts], places[firsts + sizes - 1] + 1
        self._numbers = np.full(rows.count, -1)
        self._numbers[order[places]] = np.repeat(np.arange(len(sizes)), sizes)

    @property
    def numbers(self) -> Ints:
        """Each row's path, or -1."""
        return np.where(np.isnan(self._paths.values[:, -1]), -1, self._numbers)

    def uncut(self, place: int) -> int:
        """The first place in the order, from this one on, that is not inside a path."""
        path = self._starts.searchsorted(place) - 1
        return max(place, int(self._stops[path])) if path >= 0 else place

    def apply(self, runner: Runner, start: int, stop: int, indices: Floats) -> None:
        """Apply a stretch of the order. `indices` are the series', by row."""
        paths, address = slice(*self._starts.searchsorted([start, stop])), self._order.ctypes.data
        firsts, ends = self._starts[paths], self._stops[paths]
        series = indices[self._order[firsts]].astype(np.int64)
        for index, first, end in zip(series.tolist(), firsts.tolist(), ends.tolist(), strict=True):
            if start < first:
                runner.apply(runner.address, start, first)
            self._paths.take(runner, index, first, start := end, address + 8 * first)
        runner.apply(runner.address, start, stop)

    def columns(self) -> pl.DataFrame:
        found = pl.DataFrame(dict(zip(self._names, self._paths.values.T, strict=True)), nan_to_null=True)
        status = pl.Series(STATUS.categories, dtype=STATUS).gather(found["path_status"].cast(pl.UInt32))
        return found.with_columns(pl.col("path_n").cast(pl.Int64), path_status=status)
