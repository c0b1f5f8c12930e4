"""Passes a table through a fleet that is larger than memory, a group of series at a time."""

from typing import Any

import numpy as np
import polars as pl

from streamcp.errors import ClashError, EventError, TableError
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.paged import PagedFleet
from streamcp.fleet.steps import in_steps
from streamcp.kernels.grouping import order_by_code
from streamcp.ledger.labels import label_text
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Ints, Refusals, convert, distinct
from streamcp.tables.process import OnError, Progress, process_table
from streamcp.tables.rows import read_rows


def series_codes(table: pl.DataFrame) -> tuple[list[str], Ints]:
    """The names of a table's series, and each row's place among them."""
    if "series" not in table.columns:
        return [""], np.zeros(table.height, np.int64)
    codes, values = distinct(table["series"])
    texts = convert(codes, values, lambda value: label_text("series", value), "", Refusals())
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.array([places[text] for text in texts], np.int64)[codes]


def series_and_times(fleet: Fleet, table: pl.DataFrame) -> pl.DataFrame:
    """Each row's `series` and `time` as the ledger would have them."""
    settings = fleet.settings
    clock = Settings.of(
        method="split", timezone=settings.timezone, time_unit=settings.time_unit, utc=settings.utc
    )
    rows = read_rows(Fleet(clock), table.with_columns(forecast=0.0), count_steps=False)
    names = pl.Series(rows.names, dtype=pl.String).gather(rows.series_codes())
    return pl.DataFrame({"series": names, "time": rows.fields.get("time", np.nan)}).fill_nan(None)


def process_in_groups(
    fleet: PagedFleet,
    table: pl.DataFrame,
    on_error: OnError,
    progress: Progress,
    threads: int | None,
    **more: Any,
) -> pl.DataFrame:
    """The columns that `process_table` gives, with the same refusals and warnings."""
    names, codes = series_codes(table)
    new = sum(name not in fleet.held for name in names)
    if len(fleet.held) + new > fleet.settings.max_series:
        raise TableError(f"more than {fleet.settings.max_series:,} series; raise max_series")
    if fleet.takes_at_once(names):
        return process_table(fleet, table, on_error, progress, threads, **more).columns

    def apply(rows: Ints, refuse: OnError) -> pl.DataFrame:
        try:
            return process_table(fleet, table[rows], refuse, progress, threads, **more).columns
        except ClashError as error:
            (one, other), *rest = error.args
            raise ClashError((int(rows[one - 1]) + 1, int(rows[other - 1]) + 1), *rest) from None

    def refusal(row: int, cause: str) -> EventError:
        return EventError(cause, row + 1, unit="row")

    order = order_by_code(codes)
    columns = pl.concat(
        in_steps(fleet, names, codes, order, apply, refusal, on_error), how="diagonal_relaxed"
    )
    return columns if (order[1:] > order[:-1]).all() else columns[order.argsort()]
