"""Sums of series as further rows of a Spark frame."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, IntegralType, StringType, StructField, StructType, TimestampNTZType

from streamcp.backtesting import Comparison
from streamcp.errors import TableError
from streamcp.events import Names, own_names
from streamcp.tables import SUM_ORDER, Sums, members_of, sum_rows, summable, to_polars
from streamcp_connectors.spark.partition import by_key, in_utc

SUM_RANKS = ["_streamcp_issued", "_streamcp_time"]  # Order a sum's rows, as `order_by` does the others.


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
    kinds = [(name, frame.schema[name].dataType) for name in empty.columns]
    schema = StructType(
        [StructField(*kind) for kind in (*kinds, *((rank, DoubleType()) for rank in SUM_RANKS))]
    )

    def add_up(table: pa.Table) -> Iterator[pa.Table]:
        table = table.select(empty.columns)
        rows = sum_rows(summable(pl.DataFrame(in_utc(table)), settings, models), members, settings, models)
        added = rows[[*empty.columns, *SUM_ORDER[1:3]]].to_arrow().rename_columns(schema.names)
        yield added.cast(pa.schema([*table.schema, *((rank, pa.float64()) for rank in SUM_RANKS)]))

    # A repeated local hour is settled by the other rows of its night.
    key = F.expr("to_date(time + INTERVAL 12 HOURS)" if isinstance(time, TimestampNTZType) else "time")
    rows = frame.where(named.isin(list(set().union(*members.values()))))
    added = by_key(
        rows.select(*(f"`{name}`" for name in empty.columns), *ranks), [key], ranks, add_up, schema
    )
    return frame.unionByName(added, allowMissingColumns=True), comparison.with_sums(members)
