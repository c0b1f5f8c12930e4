"""A series that is too long for memory, and goes through its engine in slices.

What a row owes to rows in other slices is worked out first, and travels with it in extra columns.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from streamcp.backtesting.replay import OUTCOME, latest_outcomes, spelled_rows
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.layout import DATED
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Floats, floats
from streamcp.tables.issue_times import TimeGrid, distinct_times
from streamcp.tables.moments import utc_offsets
from streamcp.tables.rows import IMPLIED, LAST_ACTUAL, PLACED, Rows, read_rows

_NIGHT = 26 * 3_600e6  # Reaches from any moment of a noon-to-noon span to the clock change in it.


class LongSeries:
    """Pass every batch through `placed`, cut the result by `order`, and replay each `with_outcomes`."""

    def __init__(self, batches: Callable[[], Iterator[pl.DataFrame]], row: str, settings: Settings) -> None:
        """`batches` gives the rows in the input's order, which the column `row` numbers."""
        self._row = row
        self._fleet = Fleet(settings)  # It only reads the rows, and takes no event.
        self._night_rows = np.empty(0, np.int64)  # The rows near a repeated hour...
        self._night_times: dict[str, Floats] = {}  # ...and their instants.
        self._grid: TimeGrid | None = None
        self._has_issued = False
        self._last_actual = -math.inf
        self._wanted = np.empty(0)  # The times of rows that lack an actual...
        self._outcomes: list[pl.DataFrame] = []  # ...and what other rows say of those.
        if settings.timezone:
            self._place_repeated_hours(batches(), settings.timezone)
        self._survey(batches())

    def _read(self, batch: pl.DataFrame) -> Rows:
        if len(self._night_rows):
            numbers = batch[self._row].to_numpy()
            places = self._night_rows.searchsorted(numbers).clip(max=len(self._night_rows) - 1)
            near, fields = self._night_rows[places] == numbers, read_rows(self._fleet, batch, False).fields
            batch = batch.with_columns(
                pl.Series(PLACED[name], np.where(near, self._night_times[name][places], fields[name]))
                for name in self._night_times.keys() & fields.keys()
            )
        return read_rows(self._fleet, batch, count_steps=False)

    def _place_repeated_hours(self, batches: Iterator[pl.DataFrame], zone: str) -> None:
        """Row order settles a local time that occurs twice, so those nights' rows are read together."""
        nights = []
        for batch in batches:
            rows = self._read(batch)
            if not rows.flags & DATED:
                return
            times = [rows.fields[name] for name in PLACED if name in rows.fields]
            near = [utc_offsets(time - _NIGHT, zone) > utc_offsets(time + _NIGHT, zone) for time in times]
            nights.append(batch.filter(np.logical_or.reduce(near)))
        table = pl.concat(nights)
        fields = self._read(table).fields
        self._night_rows = table[self._row].to_numpy()
        self._night_times = {name: fields[name] for name in PLACED if name in fields}

    def _survey(self, batches: Iterator[pl.DataFrame]) -> None:
        times, wanted = [], []
        for batch in batches:
            rows = self._read(batch)
            time = rows.fields["time"]
            self._has_issued |= "issued" in rows.fields
            empty = np.isnan(rows.fields["actual"])
            wanted.append(np.unique(time[~np.isnan(time) & empty]))
            self._last_actual = np.fmax.reduce(time[~empty], initial=self._last_actual)
            if "horizon" in batch.columns:
                times.append(distinct_times(rows.series_codes(), time))
        self._grid, self._wanted = TimeGrid(times) if times else None, np.unique(np.concatenate(wanted))

    def placed(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch with its instants. Its outcomes that other rows lack are noted on the way."""
        rows = self._read(batch)
        fields, time = rows.fields, rows.fields["time"]
        added, issued = {PLACED["time"]: time}, fields.setdefault("issued", np.full(rows.count, math.nan))
        if self._has_issued:
            added[PLACED["issued"]] = issued
        if self._grid:
            added[IMPLIED] = fields["issued"] = self._grid.issue_times(rows.series_codes(), fields)
        if len(self._wanted):
            wanted = self._wanted[self._wanted.searchsorted(time).clip(max=len(self._wanted) - 1)] == time
            given = spelled_rows(rows, batch).select("time", "issued", "actual").filter(wanted)
            self._outcomes.append(latest_outcomes(given, ["time"]))
        return batch.hstack(pl.DataFrame({**added, LAST_ACTUAL: self._last_actual}))

    @staticmethod
    def order(placed: pl.DataFrame) -> Floats:
        """The engine takes rows in this order. Equal values must share a slice."""
        names = [name for name in (IMPLIED, PLACED["issued"], PLACED["time"]) if name in placed.columns]
        return floats(placed.select(pl.coalesce(pl.col(names).fill_nan(None), 0.0)).to_series())

    def with_outcomes(self, table: pl.DataFrame) -> pl.DataFrame:
        if not self._outcomes:
            return table
        if len(self._outcomes) > 1:
            self._outcomes = [latest_outcomes(pl.concat(self._outcomes), ["time"])]
        outcomes = self._outcomes[0].select(
            pl.col("time").alias(PLACED["time"]), pl.col("actual").alias(OUTCOME)
        )
        return table.join(outcomes, on=PLACED["time"], how="left", maintain_order="left")
