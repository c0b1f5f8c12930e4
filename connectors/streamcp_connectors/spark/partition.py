"""What a Spark task does with its partition: Arrow batches to the engine, many series to a call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from streamcp import Engine
from streamcp.backtesting import Trial, trained_spans
from streamcp.errors import ClashError, TableError
from streamcp.settings import Settings
from streamcp.tables import PLACED, Refusals, instants, is_input, read_moments, to_polars
from streamcp_connectors.files.combining import IDENTITY
from streamcp_connectors.large.series import MOST_SERIES

KEY = "_streamcp_key"
SCORED_ACTUAL = "scored_actual"
CALL_ROWS = 250_000
BATCH_ROWS = 50_000


@dataclass(frozen=True)
class PartitionReplay:
    by_method: dict[str, Settings]
    models: list[str]
    is_ordered: bool  # whether the rows of a series come in an order that the user gave

    def __call__(self, batches: Iterable[pa.RecordBatch], own: list[str]) -> Iterator[pa.RecordBatch]:
        for table in whole_series(batches):
            for added in self.added_columns(table):
                columns = [*table.select(own).columns, *added.columns]
                yield from pa.table(columns, [*own, *added.column_names]).to_batches(BATCH_ROWS)

    def added_columns(self, arrow: pa.Table) -> Iterator[pa.Table]:
        """For each forecast column and method."""
        table = self._inputs(arrow)
        if not self.is_ordered:
            self._refuse_order_dependence(table)
        if "time" in table.columns and not table["time"].count() and table.height:
            # These rows lack their times, which is not the same as a table that has none.
            table = table.with_columns(pl.lit(None, pl.Float64).alias(PLACED["time"]))
        trained = trained_spans(self.by_method.values())
        for model in self.models:
            for settings in self.by_method.values():
                try:
                    trial = Trial.of_table(model, Engine.from_settings(settings), table, threads=1)
                except ClashError as error:
                    clash = ClashError(error.rows, error.args[1], 1)
                    raise TableError(
                        f"two rows{_of_series(table, error.rows[0] - 1)} {clash.cause}"
                    ) from None
                yield _as_arrow(self._added(trial.leave_out(trained)))

    def _inputs(self, arrow: pa.Table) -> pl.DataFrame:
        """Spark labels instants with the session's time zone, which must have no say."""
        fields = [
            field.with_type(pa.timestamp("us", "UTC")) if getattr(field.type, "tz", None) else field
            for field in arrow.schema
            if is_input(field.name) or field.name in self.models
        ]
        schema = pa.schema(fields)
        return to_polars(arrow.select(schema.names).cast(schema) if fields else arrow, also=self.models)

    def _refuse_order_dependence(self, table: pl.DataFrame) -> None:
        settings, remedy = next(iter(self.by_method.values())), "name a column that orders them with order_by"
        for name in PLACED:
            if settings.timezone and name in table.columns and table[name].count():
                moments = read_moments(table[name], settings, Refusals())
                twice = np.any(moments.naive) and np.less(*instants(moments, settings.timezone))
                for row in np.flatnonzero(twice)[:1].tolist():
                    raise TableError(
                        f"{name} {table[name][row]} occurs twice in {settings.timezone}, and only the "
                        f"order of the rows{_of_series(table, row)} tells which is meant; {remedy}"
                    )
        values = [name for name in table.columns if name in (*IDENTITY, *self.models, "actual")]
        if (
            len(values) < table.width
            and (repeats := table.filter(table.select(values).is_duplicated())).height
        ):
            first = repeats.unique()
            for row in first.select(values).is_duplicated().arg_true()[:1]:
                raise TableError(
                    f"rows{_of_series(first, row)} repeat a forecast with other inputs, and the first would "
                    f"count; {remedy}"
                )

    def _added(self, trial: Trial) -> pl.DataFrame:
        added, refusals = trial.added_columns(self.models), trial.replayed.refusals
        if "model" in added.columns and trial.model == "forecast" and not trial.is_sets:
            added = added.insert_column(0, trial.replayed.rows["forecast"])  # as for its rivals
        causes = pl.Series("refusal", dtype=pl.String).clear(added.height)
        if refusals:
            causes.scatter(
                [(error.position or 1) - 1 for error in refusals], [error.cause for error in refusals]
            )
        hits = [trial.rows[f"hit_{name}"] for name in trial.engine.settings.level_names if trial.is_sets]
        actual = pl.when("scored").then(trial.replayed.rows["actual"]).alias(SCORED_ACTUAL)
        return added.with_columns(*hits, actual, causes)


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


def _of_series(table: pl.DataFrame, row: int) -> str:
    return f" of series {table['series'][row]!r}" if "series" in table.columns else ""


def _as_arrow(frame: pl.DataFrame) -> pa.Table:
    """In the types that Spark itself uses."""
    table = frame.with_columns(pl.col(pl.Enum).cast(pl.String)).to_arrow()
    plain = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    return table.cast(pa.schema((field.name, plain.get(field.type, field.type)) for field in table.schema))
