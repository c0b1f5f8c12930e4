"""Coverage, width and Winkler score, from exact sums that add up over chunks and partitions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import polars as pl

from streamcp.kernels.exact_sum import exact_sum
from streamcp.kernels.grouping import order_by_code
from streamcp.tables.columns import Ints


@dataclass(frozen=True)
class Totals:
    """Sums over the scored forecasts, at one level."""

    scored: int = 0
    hits: int = 0
    bounded: int = 0
    with_winkler: int = 0  # Label sets have no Winkler score.
    width: Fraction = Fraction(0)
    winkler: Fraction = Fraction(0)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))

    def means(self) -> dict[str, Any]:
        """An unbounded interval covers, and is left out of the width and the Winkler score."""
        return {
            "scored": self.scored,
            "coverage": self.hits / self.scored if self.scored else None,
            "width": float(self.width / self.bounded) if self.bounded else None,
            "winkler": float(self.winkler / self.with_winkler) if self.with_winkler else None,
            "unbounded": 1 - self.bounded / self.scored if self.scored else None,
        }


def _terms(level: float, sets: bool) -> dict[str, pl.Expr]:
    """What each scored row adds to the `Totals`. A null adds nothing."""
    if sets:
        bounded = ~pl.col("status").cast(pl.String).is_in(["warming_up", "unbounded"])
        size = pl.col(f"set_{level}").list.len().cast(pl.Float64)
        return {"hits": pl.col(f"hit_{level}"), "bounded": bounded, "width": pl.when(bounded).then(size)}
    lower, upper, actual = pl.col(f"lower_{level}"), pl.col(f"upper_{level}"), pl.col("actual")
    width = upper - lower
    bounded = width < math.inf
    outside = (lower - actual).clip(lower_bound=0.0) + (actual - upper).clip(lower_bound=0.0)
    return {
        "hits": actual.is_between(lower, upper),
        "bounded": bounded,
        "with_winkler": bounded,
        "width": pl.when(bounded).then(width),
        "winkler": pl.when(bounded).then(width + outside * (200 / (100 - level))),
    }


def totals_of(
    rows: pl.DataFrame, levels: Sequence[float], groups: Ints | None = None
) -> list[dict[float, Totals]]:
    """Each group's totals by level, for rows with `actual`, `scored` and the engine's columns."""
    sizes = [rows.height] if groups is None else np.bincount(groups)
    rows = rows if groups is None else rows[order_by_code(groups)]
    found: list[dict[float, Totals]] = [{} for _ in sizes]
    for level in levels:
        terms = {"scored": pl.col("scored"), **_terms(level, f"set_{level}" in rows.columns)}
        added = rows.lazy().select(**{name: pl.when("scored").then(term) for name, term in terms.items()})
        columns = {column.name: column.to_numpy() for column in added.fill_null(strategy="zero").collect()}
        for totals, (start, stop) in zip(found, pairwise([0, *np.cumsum(sizes)]), strict=True):
            totals[level] = Totals(**{name: _sum(values[start:stop]) for name, values in columns.items()})
    return found


def _sum(values: np.ndarray) -> Any:
    return int(np.count_nonzero(values)) if values.dtype == np.bool_ else exact_sum(values)


def summary_frame(entries: Iterable[tuple[Mapping[str, str], float, Totals]]) -> pl.DataFrame:
    """One row for each entry: the names of a trial, a level, and its totals."""
    rows = [{**names, "level": level, **totals.means()} for names, level, totals in entries]
    shares = dict.fromkeys(("coverage", "width", "winkler", "unbounded"), pl.Float64)
    empty = {"level": pl.Float64, "scored": pl.Int64, **shares}
    return pl.DataFrame(rows, None if rows else empty, schema_overrides=shares, infer_schema_length=None)
