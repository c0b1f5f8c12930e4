"""A series that is too long for memory, and goes through its engine in slices."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from streamcp.backtesting.replay import SLOT, latest_outcomes, spelled_rows
from streamcp.fleet.fleet import Fleet
from streamcp.kernels.durations import HOUR
from streamcp.ledger.layout import DATED
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Floats
from streamcp.tables.issue_times import TimeGrid, distinct_times
from streamcp.tables.moments import utc_offsets
from streamcp.tables.rows import TIMES, Rows, read_rows
from streamcp.tables.whole import Whole

_NIGHT = 26 * HOUR  # Reaches from any moment of a noon-to-noon span to the clock change in it.


class LongSeries:
    """Cut the rows into slices by `order`, and replay each with `whole`."""

    def __init__(self, batches: Callable[[], Iterator[pl.DataFrame]], row: str, settings: Settings) -> None:
        """`batches` gives the rows in the input's order, which the column `row` numbers."""
        self._fleet = Fleet(settings)  # It only reads the rows, and takes no event.
        self.whole = Whole()
        if settings.timezone:
            self.whole.nights = self._nights(batches(), row, settings.timezone)
        if len(lacking := self._survey(batches())):
            self.whole.outcomes = self._outcomes(batches(), lacking)

    def order(self, batch: pl.DataFrame) -> Floats:
        """The engine takes rows in this order. Equal values must share a slice."""
        fields = self._read(batch).fields
        issued = fields.get("issued", fields["time"])
        return np.nan_to_num(np.where(np.isnan(issued), fields["time"], issued))

    def _read(self, batch: pl.DataFrame) -> Rows:
        return read_rows(self._fleet, batch, count_steps=False, whole=self.whole)

    def _nights(self, batches: Iterator[pl.DataFrame], row: str, zone: str) -> pl.DataFrame | None:
        """Row order settles a local time that occurs twice, so those nights' rows are read together."""
        nights = []
        for batch in batches:
            rows = self._read(batch)
            if not rows.flags & DATED:
                return None
            times = [rows.fields[name] for name in TIMES if name in rows.fields]
            near = [utc_offsets(time - _NIGHT, zone) > utc_offsets(time + _NIGHT, zone) for time in times]
            nights.append(batch.filter(np.logical_or.reduce(near)))
        table = pl.concat(nights)
        fields = self._read(table).fields
        return table[[row]].with_columns(pl.Series(name, fields[name]) for name in TIMES if name in fields)

    def _survey(self, batches: Iterator[pl.DataFrame]) -> Floats:
        """Find the last actual and the times that horizons count. Returns the times that lack an actual."""
        times, lacking, last = [], [], -math.inf
        for batch in batches:
            rows = self._read(batch)
            time, empty = rows.fields["time"], np.isnan(rows.fields["actual"])
            lacking.append(np.unique(time[empty]))
            last = np.fmax.reduce(time[~empty], initial=last)
            if "horizon" in batch.columns:
                times.append(distinct_times(rows.series_codes(), time))
        self.whole.grid, self.whole.last_actual = TimeGrid(times) if times else None, last
        return np.unique(np.concatenate(lacking))

    def _outcomes(self, batches: Iterator[pl.DataFrame], times: Floats) -> pl.DataFrame:
        found = []
        for batch in batches:
            rows = self._read(batch)
            rows.fields.setdefault("issued", np.full(rows.count, math.nan))
            time = rows.fields["time"]
            is_wanted = times[times.searchsorted(time).clip(max=len(times) - 1)] == time
            found.append(
                latest_outcomes(spelled_rows(rows, batch)[[*SLOT, "issued", "actual"]].filter(is_wanted))
            )
        return latest_outcomes(pl.concat(found))
