"""What a Spark task does with its partition: Arrow batches to the engine, many series to a call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from streamcp.backtesting import Comparison, Trial
from streamcp.errors import ClashError, TableError
from streamcp.events import Names
from streamcp.tables import Whole, of_series, refuse_order_dependence, to_polars
from streamcp_connectors.large.series import MOST_SERIES

KEY = "_streamcp_key"
SCORED = {"actual": "scored_actual", "forecast": "scored_forecast"}
CALL_ROWS = 250_000
BATCH_ROWS = 50_000


@dataclass(frozen=True)
class PartitionReplay:
    comparison: Comparison
    is_ordered: bool  # whether the rows of a series come in an order that the user gave
    names: Names | None = None

    def __call__(self, table: pa.Table, own: list[str]) -> Iterator[pa.Table]:
        for added in self.added_columns(table):
            yield pa.table([*table.select(own).columns, *added.columns], [*own, *added.column_names])

    def added_columns(self, arrow: pa.Table) -> Iterator[pa.Table]:
        """For each forecast column and method."""
        settings, models = self.comparison.settings, self.comparison.models
        table = to_polars(in_utc(arrow), self.names, models)
        if not self.is_ordered:
            refuse_order_dependence(table, settings, models)
        try:
            for trial in self.comparison.trials(table, threads=1, whole=Whole()):
                yield _as_arrow(self._added(trial))
        except ClashError as error:
            clash = ClashError(error.rows, error.args[1], 1)
            raise TableError(f"two rows{of_series(table, error.rows[0] - 1)} {clash.cause}") from None

    def _added(self, trial: Trial) -> pl.DataFrame:
        added, refusals = trial.added_columns(), trial.replayed.refusals
        if "model" in added.columns and trial.model == "forecast" and not trial.is_sets:
            added = added.insert_column(0, trial.replayed.rows["forecast"])  # as for its rivals
        causes = pl.Series("refusal", dtype=pl.String).clear(added.height)
        if refusals:
            causes.scatter(
                [(error.position or 1) - 1 for error in refusals], [error.cause for error in refusals]
            )
        hits = [trial.rows[f"hit_{name}"] for name in trial.engine.settings.level_names if trial.is_sets]
        values = (
            pl.when("scored").then(trial.replayed.rows[name]).alias(own)
            for name, own in SCORED.items()
            if name in trial.replayed.rows
        )
        weights = trial.replayed.rows[["series"]].join(
            trial.weights, on="series", how="left", maintain_order="left"
        )
        earned = (column.alias(f"earned_{column.name}") for column in weights.drop("series"))
        return added.with_columns(*hits, *values, causes, *earned)


def by_batch(
    frame: DataFrame,
    work: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    schema: StructType | str,
) -> DataFrame:
    """`mapInArrow`, which itself cannot take a column with a point in its name."""
    names = frame.columns
    return frame.toDF(*(f"_{place}" for place in range(len(names)))).mapInArrow(
        lambda batches: work(batch.rename_columns(names) for batch in batches), schema
    )


def by_key(
    frame: DataFrame,
    key: Sequence[Column],
    order: Sequence[str],
    work: Callable[[pa.Table], Iterable[pa.Table]],
    schema: StructType,
    partitions: int | None = None,
) -> DataFrame:
    """`work` gets the rows of many keys at a time: all of each key's, sorted by the columns in `order`."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in whole_series(batches):
            for result in work(table):
                yield from result.to_batches(BATCH_ROWS)

    keyed = frame.withColumn(KEY, F.xxhash64(F.lit(0), *key))
    spread = keyed.repartition(partitions, KEY) if partitions else keyed.repartition(KEY)
    return by_batch(spread.sortWithinPartitions(KEY, *order).drop(*order), run, schema)


def whole_series(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Batches that are sorted by `KEY`, regrouped so that no series is cut."""
    held: list[pa.RecordBatch] = []
    rows = series = 0
    last_key = None
    for batch in filter(len, batches):
        keys = batch[KEY].to_numpy()
        starts = np.flatnonzero(np.concatenate([[keys[0] != last_key], keys[1:] != keys[:-1]]))
        taken, last_key = 0, keys[-1]
        for start in starts.tolist():
            if series >= MOST_SERIES or rows + start - taken >= CALL_ROWS:
                yield pa.Table.from_batches([*held, batch[taken:start]])
                held, rows, series, taken = [], 0, 0, start
            series += 1
        held.append(batch[taken:])
        rows += len(batch) - taken
    if held:
        yield pa.Table.from_batches(held)


def in_utc(arrow: pa.Table) -> pa.Table:
    """Spark labels instants with the session's time zone, which must have no say."""
    instants = pa.timestamp("us", "UTC")
    fields = (
        field.with_type(instants) if getattr(field.type, "tz", None) else field for field in arrow.schema
    )
    return arrow.cast(pa.schema(fields))


def _as_arrow(frame: pl.DataFrame) -> pa.Table:
    """In the types that Spark itself uses."""
    table = frame.with_columns(pl.col(pl.Enum).cast(pl.String)).to_arrow()
    plain = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    return table.cast(pa.schema((field.name, plain.get(field.type, field.type)) for field in table.schema))
