"""From a Spark frame of history to a Spark frame of bounds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DoubleType,
    FloatType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from streamcp.backtesting import Comparison
from streamcp.errors import TableError
from streamcp.events import SERIES_SEPARATOR, Match, Names, own_names
from streamcp.tables import Sums, engine_columns, match_columns
from streamcp_connectors.spark.partition import KEY, PartitionReplay, by_key, in_utc
from streamcp_connectors.spark.sums import SUM_RANKS, with_sums

_TYPES = {
    pa.float64(): DoubleType(),
    pa.int64(): LongType(),
    pa.bool_(): BooleanType(),
    pa.string(): StringType(),
    pa.list_(pa.string()): ArrayType(StringType()),
}


def backtest(
    frame: DataFrame,
    method: Iterable[str] | str | None = None,
    levels: Iterable[float] | float = (90,),
    *,
    forecasts: Sequence[str] | str | None = None,
    sums: Sums | None = None,
    order_by: Sequence[Column | str] | Column | str = (),
    partitions: int | None = None,
    **settings: Any,
) -> DataFrame:
    """The frame's rows with their bounds, once for each method and forecast column. It is lazy.

    The columns and the other keywords are those of `streamcp.backtest`. A Spark frame has no row order, so
    `order_by` gives one where it matters: without a time column, and for local times that occur twice.
    """
    order = [order_by] if isinstance(order_by, Column | str) else list(order_by)
    # No rows are needed to check the columns and the settings, and to learn what is added.
    empty = in_utc(frame.limit(0).toArrow())
    comparison = Comparison.of(settings.pop("methods", method), forecasts, empty, levels=levels, **settings)
    names = Names(comparison.settings.names)
    match = match_columns(frame.columns, names, comparison.models)
    _refuse_text(frame, match, comparison.models)
    replay = PartitionReplay(comparison, is_ordered=bool(order), names=names)
    added = next(replay.added_columns(empty)).schema
    if "time" not in match.fields and not order:
        raise TableError("a Spark frame has no row order; give it a time column, or name one with order_by")

    ranks = {f"{KEY}_{place}": F.col(by) if isinstance(by, str) else by for place, by in enumerate(order)}
    frame, hidden, series = frame.withColumns(ranks), list(ranks), match.fields.get("series", ())
    if sums:
        frame, comparison = with_sums(_in_own_names(frame, match), sums, comparison, hidden)
        hidden, series = [*hidden, *SUM_RANKS], ("series",)
        replay = replace(replay, comparison=comparison, names=Names(own_names(comparison.settings.names)))
    replaced = {name.lower() for name in added.names}  # Spark's names ignore case.
    own = [field for field in frame.schema if field.name.lower() not in {*replaced, *hidden}]
    schema = StructType([*own, *(StructField(field.name, _TYPES[field.type]) for field in added)])

    work = partial(replay, own=[field.name for field in own])
    return by_key(frame, [_as_name(frame, name) for name in series], hidden, work, schema, partitions)


def _refuse_text(frame: DataFrame, match: Match, models: Sequence[str]) -> None:
    """Spark reads a CSV file as text unless it is told otherwise."""
    kinds = dict(frame.dtypes)
    forecasts = [name for model in models for name in match.fields.get(model, [model]) if name in kinds]
    for name in (*forecasts, *match.fields.get("actual", ())) if forecasts else ():
        if kinds[name] == "string":
            raise TableError(f"column {name!r} must hold numbers, not text; cast it, or read with a schema")


def _in_own_names(frame: DataFrame, match: Match) -> DataFrame:
    """With the engine's columns beside the user's, as a backtest in memory returns them with sums."""
    columns = {}
    for field, names in engine_columns(match).items():
        joined = F.concat_ws(SERIES_SEPARATOR, *(_as_name(frame, name) for name in names))
        columns[field] = joined if names[1:] else F.col(f"`{names[0]}`")
    return frame.withColumns(columns)


def _as_name(frame: DataFrame, name: str) -> Column:
    """Equal wherever the engine sees one series. Series that share its hash merely travel together."""
    series = F.col(f"`{name}`")
    if isinstance(frame.schema[name].dataType, FloatType | DoubleType):
        series = F.nanvl(series, F.lit(None)) + 0.0  # To the engine NaN is no name, and -0.0 is 0.
    return F.coalesce(series.cast("string"), F.lit(""))
