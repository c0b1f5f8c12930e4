"""A table's paths: the forecasts that share a series and an issue time."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from streamcp.errors import TableError
from streamcp.paths import MAX_STEPS
from streamcp.paths.book import PathBook
from streamcp.tables.answers import STATUS
from streamcp.tables.columns import Floats, Ints
from streamcp.tables.rows import Rows


class TablePaths:
    def __init__(self, book: PathBook, rows: Rows, order: Ints) -> None:
        """`order` holds each series' rows together, in order of issue."""
        self._book, self._order = book, order
        self._times = rows.fields.get("time", np.full(rows.count, math.nan))
        self._issued = rows.fields.get("issued", np.full(rows.count, math.nan))
        self._forecasts = rows.fields.get("forecast", self._times)
        self._capacities = rows.fields.get("capacity")
        self._is_step = ~np.isnan(self._times if rows.is_one_issue else self._issued)
        if rows.absent is not None:
            self._is_step &= ~rows.absent
        places = np.flatnonzero(self._is_step[order])
        codes, issued = rows.series_codes()[order[places]], np.nan_to_num(self._issued[order[places]])
        firsts = np.flatnonzero((np.diff(codes, prepend=-1) != 0) | (np.diff(issued, prepend=math.nan) != 0))
        sizes = np.diff(firsts, append=len(places))
        if sizes.max(initial=0) > MAX_STEPS:
            raise TableError(
                f"{sizes.max():,} rows share a series and an issue time, and a path holds up to {MAX_STEPS:,}"
            )
        self._starts, self._stops = places[firsts], places[firsts + sizes - 1] + 1
        self.numbers = np.full(rows.count, -1)
        """Each row's path, or -1."""
        self._names = [*book.band_names, *book.total_names, *book.peak_names, "path_n", "path_status"]
        self._values = np.full((rows.count, len(self._names)), math.nan)

    def uncut(self, place: int) -> int:
        """The first place in the order, from this one on, that is not inside a path."""
        path = self._starts.searchsorted(place) - 1
        return max(place, int(self._stops[path])) if path >= 0 else place

    def apply(
        self, apply: Callable[[int, int], object], start: int, stop: int, indices: Floats, answers: Floats
    ) -> None:
        """Apply a stretch of the order, with each path's own work around its rows. `indices` are by row."""
        for path in range(*self._starts.searchsorted([start, stop])):
            first, end = int(self._starts[path]), int(self._stops[path])
            rows = self._order[first:end]
            index = int(indices[rows[0]])
            apply(start, first)
            book = self._book.of(index)
            book.collect(index)
            apply(first, start := end)
            if len(rows := rows[self._is_step[rows] & (answers[rows, 1] >= 0)]):
                found = book.answer(
                    index, self._issued[rows[0]], self._times[rows], self._forecasts[rows], answers[rows]
                )
                if self._capacities is not None:
                    found.clip(self._capacities[rows])
                width = found.band.shape[1]
                self._values[rows, :width] = found.band
                self._values[rows, width:] = (*found.total, *found.peak, found.n, found.status)
                self.numbers[rows] = path
        apply(start, stop)

    def columns(self) -> pl.DataFrame:
        found = pl.DataFrame(dict(zip(self._names, self._values.T, strict=True)), nan_to_null=True)
        status = pl.Series(STATUS.categories, dtype=STATUS).gather(found["path_status"].cast(pl.UInt32))
        return found.with_columns(pl.col("path_n").cast(pl.Int64), path_status=status)
