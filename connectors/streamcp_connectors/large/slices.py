"""A series that is too long for memory, as slices in the order in which the engine takes its rows.

What a row owes to rows in other slices is worked out first, and travels with it in extra columns.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from streamcp.backtesting import latest_outcomes, spelled_rows
from streamcp.fleet import Fleet
from streamcp.ledger import DATED
from streamcp.tables import (
    IMPLIED,
    OUTCOME,
    PLACED,
    Floats,
    Rows,
    floats,
    has_implied_issue,
    read_rows,
    steps_earlier,
    utc_offsets,
)
from streamcp_connectors.large.spill import ROW, Pile, parcel, ranges, scratch_folder

_NIGHT = 26 * 3_600e6  # Reaches from any moment of a noon-to-noon span to the clock change in it.


def slices(pile: Pile, fleet: Fleet, most_rows: int) -> Iterator[pl.DataFrame]:
    """`fleet` only reads the rows. It takes no event."""
    columns = pile.pieces[0].read().columns
    if "time" not in columns:
        yield from pile.batches(most_rows)
        return
    series = _LongSeries(pile, fleet, most_rows)
    if fleet.settings.timezone:
        series.place_repeated_hours()
    if "horizon" in columns or "issued" in columns:
        series.survey("horizon" in columns)
    with scratch_folder() as folder:
        (pile,) = pile.split(lambda batch: {0: parcel(series.placed(batch))}, most_rows, folder)
        for table in ranges(pile, _issue_times, most_rows):
            yield series.with_outcomes(table)


def _issue_times(table: pl.DataFrame) -> Floats:
    names = [name for name in (IMPLIED, PLACED["issued"], PLACED["time"]) if name in table.columns]
    return floats(
        table.select(pl.coalesce(*(pl.col(name).fill_nan(None) for name in names), 0.0)).to_series()
    )


class _LongSeries:
    def __init__(self, pile: Pile, fleet: Fleet, most_rows: int) -> None:
        self._batches = partial(pile.batches, most_rows)
        self._fleet = fleet
        self._night_rows = np.empty(0, np.int64)  # The rows near a repeated hour...
        self._night_times: dict[str, Floats] = {}  # ...and their instants.
        self._times = np.empty(0)  # Every time, if there are horizons to count them.
        self._step = 1.0
        self._has_issued = False
        self._wanted = np.empty(0)  # The times of rows that lack an actual...
        self._outcomes: list[pl.DataFrame] = []  # ...and what other rows say of those.

    def _read(self, batch: pl.DataFrame) -> Rows:
        rows = read_rows(self._fleet, batch, imply_issued=False)
        if len(self._night_rows):
            numbers = batch[ROW].to_numpy()
            places = self._night_rows.searchsorted(numbers).clip(max=len(self._night_rows) - 1)
            near = self._night_rows[places] == numbers
            for name in self._night_times.keys() & rows.fields.keys():
                rows.fields[name] = np.where(near, self._night_times[name][places], rows.fields[name])
        return rows

    def place_repeated_hours(self) -> None:
        """Row order settles a local time that occurs twice, so those nights' rows are read together."""
        zone, nights = str(self._fleet.settings.timezone), []
        for batch in self._batches():
            rows = self._read(batch)
            if not rows.flags & DATED:
                return
            times = [rows.fields[name] for name in PLACED if name in rows.fields]
            near = [utc_offsets(time - _NIGHT, zone) > utc_offsets(time + _NIGHT, zone) for time in times]
            nights.append(batch.filter(np.logical_or.reduce(near)))
        table = pl.concat(nights)
        fields = self._read(table).fields
        self._night_rows = table[ROW].to_numpy()
        self._night_times = {name: fields[name] for name in PLACED if name in fields}

    def survey(self, has_horizons: bool) -> None:
        times, wanted = [np.empty(0)], []
        for batch in self._batches():
            fields = self._read(batch).fields
            self._has_issued |= "issued" in fields
            known = ~np.isnan(fields["time"])
            wanted.append(np.unique(fields["time"][known & np.isnan(fields["actual"])]))
            if has_horizons:
                times.append(np.unique(fields["time"][known]))
        self._times, self._wanted = np.unique(np.concatenate(times)), np.unique(np.concatenate(wanted))
        if len(self._times) > 1:
            self._step = float(np.diff(self._times).min())

    def placed(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch with its instants. Its outcomes that other rows lack are noted on the way."""
        rows = self._read(batch)
        fields, time = rows.fields, rows.fields["time"]
        added, issued = {PLACED["time"]: time}, fields.get("issued", np.full(rows.count, math.nan))
        if self._has_issued:
            added[PLACED["issued"]] = issued
        fields["issued"] = issued.copy()
        if len(self._times):
            implied = has_implied_issue(time, fields["issued"], fields["horizon"])
            places = self._times.searchsorted(time[implied])
            earlier = steps_earlier(self._times, places, fields["horizon"][implied], 0, self._step)
            fields["issued"][implied] = earlier
            added[IMPLIED] = fields["issued"]
        if len(self._wanted):
            wanted = self._wanted[self._wanted.searchsorted(time).clip(max=len(self._wanted) - 1)] == time
            given = spelled_rows(rows, batch).select("time", "issued", "actual").filter(wanted)
            self._outcomes.append(latest_outcomes(given, ["time"]))
        return batch.hstack(pl.DataFrame(added))

    def with_outcomes(self, table: pl.DataFrame) -> pl.DataFrame:
        if not self._outcomes:
            return table
        if len(self._outcomes) > 1:
            self._outcomes = [latest_outcomes(pl.concat(self._outcomes), ["time"])]
        outcomes = self._outcomes[0].select(
            pl.col("time").alias(PLACED["time"]), pl.col("actual").alias(OUTCOME)
        )
        return table.join(outcomes, on=PLACED["time"], how="left", maintain_order="left")
