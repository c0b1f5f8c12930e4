"""From a Spark frame of history to a Spark frame of bounds."""

from collections.abc import Iterable, Sequence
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
from streamcp_connectors.spark.partition import KEY, PartitionReplay, by_batch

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
    forecasts: Sequence[str] | str = ("forecast",),
    order_by: Sequence[Column | str] | Column | str = (),
    partitions: int | None = None,
    **settings: Any,
) -> DataFrame:
    """The frame's rows with their bounds, once for each method and forecast column. It is lazy.

    The columns and the other keywords are those of `streamcp.backtest`. A Spark frame has no row order, so
    `order_by` gives one where it matters: without a time column, and for local times that occur twice.
    """
    order = [order_by] if isinstance(order_by, Column | str) else list(order_by)
    comparison = Comparison.of(settings.pop("methods", method), forecasts, levels=levels, **settings)
    replay = PartitionReplay(comparison, is_ordered=bool(order))

    _refuse_text(frame, comparison.models)
    # No rows are needed to check the other columns and the settings, and to learn what is added.
    added = next(replay.added_columns(frame.limit(0).toArrow())).schema
    if "time" not in frame.columns and not order:
        raise TableError("a Spark frame has no row order; give it a time column, or name one with order_by")
    replaced = {name.lower() for name in added.names}  # Spark's names ignore case.
    own = [field for field in frame.schema if field.name.lower() not in replaced]
    schema = StructType([*own, *(StructField(field.name, _TYPES[field.type]) for field in added)])

    ranks = {f"{KEY}_{place}": F.col(by) if isinstance(by, str) else by for place, by in enumerate(order)}
    keyed = frame.withColumns({KEY: _series_key(frame), **ranks})
    spread = keyed.repartition(partitions, KEY) if partitions else keyed.repartition(KEY)
    grouped = spread.sortWithinPartitions(KEY, *ranks).drop(*ranks)
    return by_batch(grouped, partial(replay, own=[field.name for field in own]), schema)


def _refuse_text(frame: DataFrame, models: Sequence[str]) -> None:
    """Spark reads a CSV file as text unless it is told otherwise."""
    kinds = dict(frame.dtypes)
    for name in (*models, "actual") if models[0] in kinds else ():
        if kinds.get(name) == "string":
            raise TableError(f"column {name!r} must hold numbers, not text; cast it, or read with a schema")


def _series_key(frame: DataFrame) -> Column:
    """A number, which sorts faster than a name. Series that share one merely travel together."""
    if "series" not in frame.columns:
        return F.lit(0).cast("long")
    series = F.col("series")
    if isinstance(frame.schema["series"].dataType, FloatType | DoubleType):
        series = F.nanvl(series, F.lit(None)) + 0.0  # To the engine NaN is no name, and -0.0 is 0.
    return F.xxhash64(F.coalesce(series.cast("string"), F.lit("")))
