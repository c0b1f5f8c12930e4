"""Sums of series as further rows of a Spark frame."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, IntegralType, StringType, StructField, StructType, TimestampNTZType

from streamcp.backtesting import Comparison
from streamcp.errors import TableError
from streamcp.events import Names, own_names
from streamcp.tables import SUM_ORDER, Sums, members_of, sum_rows, summable, to_polars
from streamcp_connectors.spark.partition import in_utc

SUM_RANKS = ["_streamcp_issued", "_streamcp_time"]  # Order a sum's rows, as `order_by` does the others.
_GROUPS = 1024


def with_sums(
    frame: DataFrame, sums: Sums, comparison: Comparison, ranks: Sequence[str]
) -> tuple[DataFrame, Comparison]:
    """`frame` has the engine's names. This runs a job, to list its series."""
    settings, models = comparison.settings, comparison.models
    names = Names(own_names(settings.names))
    empty = summable(to_polars(in_utc(frame.limit(0).toArrow()), names, models), settings, models)
    time, series = (frame.schema[name].dataType for name in ("time", "series"))
    if isinstance(time, StringType) or not isinstance(series, StringType | IntegralType):
        raise TableError("a sum on Spark needs times that are not text, and series that are text or integers")
    numbers = [
        name for name, kind in empty.schema.items() if kind == pl.Float64 and name not in ("time", "issued")
    ]
    doubles = {
        name: F.col(f"`{name}`").cast("double") if name in frame.columns else F.lit(None).cast("double")
        for name in numbers
    }
    frame = frame.withColumns({"series": F.col("series").cast("string"), **doubles})
    named = F.coalesce("series", F.lit(""))
    members = members_of(sums, {name for (name,) in frame.select(named).distinct().collect()})
    own = [frame.schema[name] for name in empty.columns]
    schema = StructType([StructField(field.name, field.dataType) for field in own])
    for rank in SUM_RANKS:
        schema.add(rank, DoubleType())

    def add_up(table: pa.Table) -> pa.Table:
        table = in_utc(table.sort_by([(rank, "ascending") for rank in ranks]) if ranks else table)
        table = table.select(list(places)).rename_columns(places)
        rows = sum_rows(summable(pl.DataFrame(table), settings, models), members, settings, models)
        kinds = [*table.schema.types, pa.float64(), pa.float64()]
        return (
            rows[[*table.column_names, *SUM_ORDER[1:3]]]
            .to_arrow()
            .rename_columns(numbered.names)
            .cast(pa.schema(zip(numbered.names, kinds, strict=True)))
        )

    # Columns travel under numbers, since applyInArrow cannot take a name with a point in it.
    places = {f"_{place}": name for place, name in enumerate(empty.columns)}
    numbered = StructType([StructField(f"_{place}", field.dataType) for place, field in enumerate(schema)])
    # A repeated local hour is settled by the other rows of its night.
    key = (
        F.to_date(F.expr("time + INTERVAL 12 HOURS")) if isinstance(time, TimestampNTZType) else F.col("time")
    )
    rows = frame.where(named.isin(list(set().union(*members.values())))).select(
        F.pmod(F.xxhash64(key), _GROUPS).alias("group"),
        *(F.col(f"`{name}`").alias(place) for place, name in places.items()),
        *ranks,
    )
    added = rows.groupBy("group").applyInArrow(add_up, numbered).toDF(*schema.names)
    return frame.unionByName(added, allowMissingColumns=True), comparison.with_sums(members)
