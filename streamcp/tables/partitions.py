"""Some of the series of a larger table, whose rows may come in no order, as a Spark task gets them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streamcp.errors import TableError
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Refusals
from streamcp.tables.moments import instants, read_moments
from streamcp.tables.rows import TIMES

_REMEDY = "name a column that orders them with order_by"


def refuse_order_dependence(table: pl.DataFrame, settings: Settings, models: Sequence[str]) -> None:
    _refuse_repeated_hours(table, settings)
    _refuse_uneven_repeats(table, models)


def _refuse_repeated_hours(table: pl.DataFrame, settings: Settings) -> None:
    for name in TIMES:
        if settings.timezone and name in table.columns and table[name].count():
            moments = read_moments(table[name], settings, Refusals())
            twice = np.any(moments.naive) and np.less(*instants(moments, settings.timezone))
            for row in np.flatnonzero(twice)[:1].tolist():
                raise TableError(
                    f"{name} {table[name][row]} occurs twice in {settings.timezone}, and only the "
                    f"order of the rows{of_series(table, row)} tells which is meant; {_REMEDY}"
                )


def _refuse_uneven_repeats(table: pl.DataFrame, models: Sequence[str]) -> None:
    compared = ("series", "time", "issued", "horizon", "group", "actual", *models)
    values = [name for name in table.columns if name in compared]
    if len(values) < table.width and (repeats := table.filter(table.select(values).is_duplicated())).height:
        first = repeats.unique()
        for row in first.select(values).is_duplicated().arg_true()[:1]:
            raise TableError(
                f"rows{of_series(first, row)} repeat a forecast with other inputs, and the first would "
                f"count; {_REMEDY}"
            )


def of_series(table: pl.DataFrame, row: int) -> str:
    return f" of series {table['series'][row]!r}" if "series" in table.columns else ""
