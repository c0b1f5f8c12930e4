"""A backtest's summary as a Spark aggregation."""

import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType, StructField, StructType

from streamcp.backtesting import Totals, summary_frame, totals_of
from streamcp.errors import MostlyRefusedError, TableError
from streamcp.settings import tidy_level
from streamcp.tables import distinct
from streamcp_connectors.spark.partition import SCORED, by_batch

_BOUND = re.compile(r"(lower|upper|set)_[0-9.]+")
_OF_DISTRIBUTION = re.compile(r"quantile_[0-9.]+|probability_above")


@dataclass
class _Sums:
    groups: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # the values behind each key
    totals: dict[tuple[str, float], Totals] = field(default_factory=dict)  # by key and level
    rows: int = 0
    refused: int = 0
    cause: str = ""

    def add(self, other: "_Sums") -> None:
        self.groups |= other.groups
        for key, more in other.totals.items():
            self.totals[key] = self.totals.get(key, Totals()) + more
        self.rows += other.rows
        self.refused += other.refused
        self.cause = self.cause or other.cause


def summary(bounds: DataFrame, by: Sequence[str] | str = ()) -> DataFrame:
    """Coverage, width, Winkler score and unbounded share for each method and level, and each value of `by`.

    `bounds` is what `backtest` returned, or any of its rows. This runs the aggregation. Only its sums reach
    the driver, a few for each row of the result.
    """
    answers = _answers(bounds)
    levels = sorted({tidy_level(float(name.split("_")[1])) for name in answers if _BOUND.fullmatch(name)})
    names = [*([by] if isinstance(by, str) else by), *(n for n in ("model", "method") if n in bounds.columns)]
    names = list(dict.fromkeys(names))
    rows = bounds.select(
        F.struct(*names).alias("names"),
        F.to_json(F.struct(*names)).alias("key"),
        *(F.col(own).alias(name) for name, own in SCORED.items() if own in bounds.columns),
        "refusal",
        *(f"`{name}`" for name in answers),
    )
    sums = _Sums()
    for (content,) in by_batch(rows, partial(_add_up, levels), "sums binary").collect():
        sums.add(pickle.loads(content))
    MostlyRefusedError.check(sums.refused, sums.rows, sums.cause)

    groups, totals = sums.groups, sums.totals
    figures = summary_frame(({}, level, total) for (_, level), total in totals.items())
    figures = figures.cast({"level": pl.Float64})
    means = [(*groups[key], *row) for (key, _), row in zip(totals, figures.rows(), strict=True)]
    kinds = [
        StructField(name, LongType() if kind == pl.Int64 else DoubleType())
        for name, kind in figures.schema.items()
    ]
    schema = StructType([*bounds.select(*names).schema, *kinds])
    return bounds.sparkSession.createDataFrame(means, schema).orderBy(*names, "level")


def _add_up(levels: list[float], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One partition's sums, as one cell."""
    sums = _Sums()
    for batch in filter(len, batches):
        rows = pl.DataFrame(batch.drop_columns("names"))
        codes, keys = distinct(rows["key"])
        names = batch["names"].take(np.unique(codes, return_index=True)[1]).to_pylist()
        groups = {key: tuple(own.values()) for key, own in zip(keys, names, strict=True)}
        by_group = zip(keys, totals_of(rows, levels, codes), strict=True)
        totals = {(key, level): own for key, by_level in by_group for level, own in by_level.items()}
        causes = rows["refusal"].drop_nulls()
        sums.add(_Sums(groups, totals, rows.height, len(causes), str(causes.min() or "")))
    yield pa.record_batch({"sums": [pickle.dumps(sums)]})


def _answers(bounds: DataFrame) -> list[str]:
    """The columns that the backtest added: those that stand right before `n`, and the rest."""
    if not {"n", "scored", SCORED["actual"], "refusal"} <= set(bounds.columns):
        raise TableError("summary takes the frame that backtest returned, with all the columns that it added")
    middle, end = bounds.columns.index("n"), bounds.columns.index(SCORED["actual"])
    before = bounds.columns[middle - 1 :: -1]
    further = list(takewhile(_OF_DISTRIBUTION.fullmatch, before))
    own = [*takewhile(_BOUND.fullmatch, before[len(further) :]), *reversed(further)]
    return [*own, *bounds.columns[middle:end]]
