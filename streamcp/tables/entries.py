"""Fields that are objects of numbers, which a table spreads over columns such as `x_*` and `rival_*`."""

import math

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.columns import Columns
from streamcp.events.contexts import add_text_feature
from streamcp.events.fields import ENTRIES, entry_keys, is_quoted_number, median_of
from streamcp.tables.columns import Floats, Refusals, distinct, floats, refuse_outside


def flattened(table: pl.DataFrame) -> pl.DataFrame:
    for name, entries in ENTRIES.items():
        if isinstance(table.schema.get(name), pl.Struct):
            table = table.with_columns(pl.col(name).name.prefix_fields(entries.prefix)).unnest(name)
    return table


def medians(quantiles: list[tuple[float, Floats]], refusals: Refusals) -> Floats:
    """`median_of` for each row. Rows that lack the same quantiles take it from the same two places."""
    probabilities, values = (
        np.array([key for key, _ in quantiles]),
        np.column_stack([v for _, v in quantiles]),
    )
    patterns, codes = np.unique(np.packbits(~np.isnan(values), axis=1), axis=0, return_inverse=True)
    found, values = np.full(len(values), math.nan), np.sort(values, axis=1)
    for pattern, rows in zip(
        patterns, np.split(codes.argsort(), np.cumsum(np.bincount(codes))[:-1]), strict=True
    ):
        given = probabilities[np.unpackbits(pattern, count=len(probabilities)).astype(np.bool_)]
        try:
            place = median_of(given.tolist(), range(len(given))) if len(given) else 0
        except EventError as error:
            refusals.update(dict.fromkeys(rows.tolist(), error.cause))
            continue
        below, above = math.floor(place), math.ceil(place)
        found[rows] = values[rows, below]
        if below < above:
            slope = (values[rows, above] - values[rows, below]) / (given[above] - given[below])
            found[rows] += slope * (0.5 - given[below])
    return found


def columns_of(table: pl.DataFrame, field: str) -> list[str]:
    names = sorted(name for name in table.columns if name.startswith(ENTRIES[field].prefix))
    if field == "quantiles":  # Not `forecast_peak`, which may be a model's name.
        return [name for name in names if is_quoted_number(name.removeprefix(ENTRIES[field].prefix))]
    return names


def read_entries(field: str, table: pl.DataFrame, batch: Columns) -> None:
    columns, (prefix, _, allowed) = columns_of(table, field), ENTRIES[field]
    try:
        keys = entry_keys(field, [name.removeprefix(prefix) for name in columns])
    except EventError as error:
        raise TableError(f"in the columns {prefix}*, {error.cause}") from None
    for name, key in zip(columns, keys, strict=True):
        if field == "x" and table[name].dtype in (pl.String, pl.Categorical, pl.Enum):
            add_text_feature(batch, name.removeprefix(prefix), key, distinct(table[name]))
            continue
        batch.items[name] = key, (values := floats(table[name]))
        shown = f"the probability of {name.removeprefix(prefix)!r}" if field == "probabilities" else name
        refuse_outside(shown, values, batch.refusals, allowed)
