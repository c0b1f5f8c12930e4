"""Single columns as arrays, under the same rules as single events."""

from typing import Any

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.columns import Floats, Ints, Mask, Refusals, convert
from streamcp.events.fields import ANY_NUMBER, Range
from streamcp.ledger.labels import label_text

__all__ = ["Floats", "Ints", "Mask", "Refusals", "convert", "distinct", "floats", "refuse_outside", "texts"]


def floats(column: pl.Series) -> Floats:
    """Nulls become NaN."""
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean or column.null_count() == len(column)):
        raise TableError(f"column {column.name!r} must hold numbers, not {column.dtype}")
    return np.ascontiguousarray(column.cast(pl.Float64).to_numpy())


def refuse_outside(name: str, values: Floats, refusals: Refusals, allowed: Range = ANY_NUMBER) -> bool:
    """Refuse the rows whose value is out of range. Returns whether the column is also free of NaN."""
    if not len(values) or (allowed.lowest <= values.min() and values.max() <= allowed.highest):
        return True
    refusals.add(allowed.excludes(values), lambda row: allowed.objection(name, values[row]))
    return False


def texts(column: pl.Series) -> pl.Series:
    """Labels as the engine spells them."""
    if column.dtype == pl.String:
        return column
    codes, values = distinct(column)
    try:
        spelled = [label_text(column.name, value) or None for value in values]
    except EventError as error:
        raise TableError(error.cause) from None
    return pl.Series(column.name, spelled, pl.String).gather(codes)


def distinct(column: pl.Series) -> tuple[Ints, list[Any]]:
    """Each row's code and the values behind the codes, in order of first appearance."""
    if column.dtype == pl.Object:
        column = pl.Series(
            column.name, [None if value is None else str(value) for value in column], pl.String
        )
    if column.dtype.is_nested():
        raise TableError(f"column {column.name!r} must hold text or numbers, not {column.dtype}")
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        column = column.cast(pl.String)
    values = column.head(1) if column.eq_missing(column.head(1)).all() else column.unique(maintain_order=True)
    if len(values) <= 1:
        return np.zeros(len(column), np.int64), values.to_list()
    book = values.to_frame("value").with_row_index("code")
    coded = column.to_frame("value").join(
        book, on="value", how="left", nulls_equal=True, maintain_order="left"
    )
    return coded["code"].cast(pl.Int64).to_numpy(), values.to_list()
