"""A backtest's summary as a Spark aggregation."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import takewhile
from typing import Any

import narwhals as nw
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType, StructField, StructType

from streamcp.backtesting import Totals, terms
from streamcp.errors import TableError
from streamcp.settings import tidy_level
from streamcp_connectors.spark.partition import SCORED_ACTUAL

_BOUND = re.compile(r"(lower|upper|set)_[0-9.]+")
_COUNTS = ("hits", "bounded", "with_winkler")
_SUMS = ("width", "winkler")


def summary(bounds: DataFrame, by: Sequence[str] | str = ()) -> DataFrame:
    """Coverage, width, Winkler score and unbounded share for each method and level, and each value of `by`.

    `bounds` is what `backtest` returned, or any of its rows. This runs the aggregation. Only its sums reach
    the driver, a few for each row of the result.
    """
    sets, levels = _levels(bounds)
    names = [*([by] if isinstance(by, str) else by), *(n for n in ("model", "method") if n in bounds.columns)]
    names = list(dict.fromkeys(names))
    rows = bounds.select(
        F.struct(*names).alias("names"),
        "scored",
        "status",
        F.col(SCORED_ACTUAL).alias("actual"),
        *(column for place, level in enumerate(levels) for column in _answers(level, place, sets)),
    )
    added = {
        f"{name}_{place}": term
        for place, level in enumerate(levels)
        for name, term in terms(level, str(place), sets).items()
    }
    rows = nw.from_native(rows).select("names", "scored", **added).to_native()
    each_level = [
        F.struct(
            F.lit(place).alias("place"),
            *(F.when(F.col("scored"), F.col(f"{name}_{place}")).alias(name) for name in (*_COUNTS, *_SUMS)),
        )
        for place in range(len(levels))
    ]
    sums = (
        rows.select("names", "scored", F.inline(F.array(*each_level)))
        .withColumns({f"{name}_shift": _shift(F.col(name)) for name in _SUMS})
        .groupBy("names", "place", *(f"{name}_shift" for name in _SUMS))
        .agg(
            *(F.count_if(name).alias(name) for name in ("scored", *_COUNTS)),
            *(F.sum(_shifted(F.col(name), F.col(f"{name}_shift"))).alias(name) for name in _SUMS),
        )
    )

    totals: defaultdict[tuple[Any, int], Totals] = defaultdict(Totals)
    for row in sums.collect():
        exact = {name: int(row[name] or 0) / Fraction(2) ** row[f"{name}_shift"] for name in _SUMS}
        totals[row["names"], row["place"]] += Totals(
            **{name: row[name] for name in ("scored", *_COUNTS)} | exact
        )
    means = [(*key, float(levels[place]), *total.means().values()) for (key, place), total in totals.items()]
    figures = [
        StructField(name, LongType() if name == "scored" else DoubleType())
        for name in ("level", *Totals().means())
    ]
    schema = StructType([*bounds.select(*names).schema, *figures])
    return bounds.sparkSession.createDataFrame(means, schema).orderBy(*names, "level")


def _levels(bounds: DataFrame) -> tuple[bool, list[float]]:
    """Whether the answers are label sets, and their levels. Their columns stand right before `n`."""
    if not {"n", "scored", SCORED_ACTUAL} <= set(bounds.columns):
        raise TableError("summary takes the frame that backtest returned, with all the columns that it added")
    answers = takewhile(_BOUND.fullmatch, reversed(bounds.columns[: bounds.columns.index("n")]))
    found = [name.split("_") for name in answers]
    return found[0][0] == "set", sorted({tidy_level(float(level)) for _, level in found})


def _answers(level: float, place: int, sets: bool) -> list[Column]:
    """A level's columns, renamed since Spark reads the point in lower_97.5 as a path."""
    if sets:
        size = F.size(f"`set_{level}`").cast("double")
        return [F.col(f"`hit_{level}`").alias(f"hit_{place}"), size.alias(f"size_{place}")]
    return [F.col(f"`{side}_{level}`").alias(f"{side}_{place}") for side in ("lower", "upper")]


def _shift(value: Column) -> Column:
    """A power of two that makes the value a whole number below 2^63. Those add up exactly, in any order."""
    return F.coalesce(54 - 8 * F.floor(F.log2(F.abs(value)) / 8), F.lit(0))


def _shifted(value: Column, shift: Column) -> Column:
    half = F.pow(F.lit(2.0), shift / 2)  # The whole power could overflow.
    return (value * half * half).cast("long").cast("decimal(19,0)")
