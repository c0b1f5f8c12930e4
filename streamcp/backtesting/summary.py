"""Coverage, width and other scores, from exact sums that add up over chunks and partitions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise, product
from operator import add
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamcp.kernels.exact_sum import exact_sum
from streamcp.kernels.grouping import order_by_code
from streamcp.tables.bounds import PATH_TARGETS
from streamcp.tables.columns import Ints, floats

_FURTHER = (
    "stale",
    "pinball",
    "sure_hits",
    "coverage_of_rest",
    "paths",
    *(f"{name}_coverage" for name in PATH_TARGETS),
)
_MANY_SURE_HITS = 0.1  # of the scored rows. Fewer hardly move the coverage.


@dataclass(frozen=True)
class Totals:
    """Sums over the scored forecasts, at one level."""

    scored: int = 0
    hits: int = 0
    bounded: int = 0
    with_winkler: int = 0  # Label sets have no Winkler score.
    width: Fraction = Fraction(0)
    winkler: Fraction = Fraction(0)
    answered: int = 0  # These two count the forecasts that are not scored too.
    stale: int = 0
    sure_hits: int = 0
    with_quantiles: int = 0
    with_pinball: int = 0  # Those whose quantiles are all bounded.
    pinball: Fraction = Fraction(0)
    paths: int = 0
    band_hits: int = 0
    total_hits: int = 0
    peak_hits: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, vars(self).values(), vars(other).values()))

    def means(self) -> dict[str, Any]:
        """An unbounded interval covers, and is left out of the width and the Winkler score."""
        return {
            "scored": self.scored,
            "coverage": self.hits / self.scored if self.scored else None,
            "width": float(self.width / self.bounded) if self.bounded else None,
            "winkler": float(self.winkler / self.with_winkler) if self.with_winkler else None,
            "unbounded": 1 - self.bounded / self.scored if self.scored else None,
        }

    def further_means(self, show_sure_hits: bool) -> dict[str, Any]:
        """The figures that only some backtests have."""
        found: dict[str, Any] = {}
        if self.stale:
            found["stale"] = self.stale / self.answered
        if self.with_quantiles:
            found["pinball"] = float(self.pinball / self.with_pinball) if self.with_pinball else None
        if show_sure_hits and self.scored:
            rest = self.scored - self.sure_hits
            found["sure_hits"] = self.sure_hits / self.scored
            found["coverage_of_rest"] = (self.hits - self.sure_hits) / rest if rest else None
        if self.paths:
            found["paths"] = self.paths
            found |= {f"{name}_coverage": getattr(self, f"{name}_hits") / self.paths for name in PATH_TARGETS}
        return found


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
    hit = actual.is_between(lower, upper)
    return {
        "hits": hit,
        "sure_hits": hit & ((actual == pl.col("forecast")) | (width == 0)),
        "bounded": bounded,
        "with_winkler": bounded,
        "width": pl.when(bounded).then(width),
        "winkler": pl.when(bounded).then(width + outside * (200 / (100 - level))),
    }


def _path_terms(level: float) -> dict[str, pl.Expr]:
    hits = {f"{name}_hits": pl.col(f"{name}_hit_{level}") for name in PATH_TARGETS}
    return {"paths": hits["band_hits"].is_not_null(), **hits}


def _pinball_losses(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    """Each row's mean over its quantiles, which is the same at every level."""
    names = [name for name in rows.columns if name.startswith("quantile_")]
    if not names:
        return {}
    actual, total = floats(rows["actual"]), np.zeros(rows.height)
    for name in names:
        probability, error = float(name.removeprefix("quantile_")) / 100, actual - floats(rows[name])
        total += np.maximum(probability * error, (probability - 1) * error)
    loss = pl.lit(pl.Series(total / len(names)))
    return {
        "with_quantiles": pl.col("scored"),
        "with_pinball": loss.is_finite(),
        "pinball": pl.when(loss.is_finite()).then(loss),
    }


def path_hits(rows: pl.DataFrame, paths: Ints, level_names: Sequence[str]) -> pl.DataFrame:
    """Whether each band, total and peak held, on the first row of each path whose times are all scored."""
    steps = (
        rows.with_columns(path=paths, time=rows.get_column("time", default=None))
        .with_row_index("row")
        .filter(pl.col("path") >= 0)
    )
    steps = steps.unique(["path", "time"], keep="first", maintain_order=True)
    steps = steps.filter(pl.col("scored").all().over("path")).sort("path", "time")
    actual, firsts = floats(steps["actual"]), np.unique(steps["path"], return_index=True)[1]
    outcomes = {
        "band": actual,
        "total": np.add.reduceat(actual, firsts),
        "peak": np.maximum.reduceat(actual, firsts),
    }
    columns = []
    for level, (name, outcome) in product(level_names, outcomes.items()):
        bounds = steps[f"{name}_lower_{level}", f"{name}_upper_{level}"].to_numpy()
        lower, upper = (bounds if name == "band" else bounds[firsts]).T
        hits = (lower <= outcome) & (outcome <= upper)
        hits = np.logical_and.reduceat(hits, firsts) if name == "band" else hits
        empty = pl.Series(f"{name}_hit_{level}", dtype=pl.Boolean).clear(rows.height)
        columns.append(empty.scatter(steps["row"][firsts], hits) if len(firsts) else empty)
    return pl.DataFrame(columns)


def totals_of(
    rows: pl.DataFrame, levels: Sequence[float], groups: Ints | None = None
) -> list[dict[float, Totals]]:
    """Each group's totals by level, for rows with `actual`, `scored` and the engine's columns."""
    sizes = [rows.height] if groups is None else np.bincount(groups)
    rows = rows if groups is None else rows[order_by_code(groups)]
    found: list[dict[float, Totals]] = [{} for _ in sizes]
    losses = _pinball_losses(rows)
    for level in levels:
        terms = {"scored": pl.col("scored"), **_terms(level, f"set_{level}" in rows.columns), **losses}
        terms |= _path_terms(level) if f"band_hit_{level}" in rows.columns else {}
        status = pl.col("status")
        added = rows.lazy().select(
            answered=status.is_not_null(),
            stale=status == "stale",
            **{name: pl.when("scored").then(term) for name, term in terms.items()},
        )
        columns = {column.name: column.to_numpy() for column in added.fill_null(strategy="zero").collect()}
        for totals, (start, stop) in zip(found, pairwise([0, *np.cumsum(sizes)]), strict=True):
            totals[level] = Totals(**{name: _sum(values[start:stop]) for name, values in columns.items()})
    return found


def _sum(values: NDArray[Any]) -> Any:
    return int(np.count_nonzero(values)) if values.dtype == np.bool_ else exact_sum(values)


def summary_texts(summary: pl.DataFrame, amount: Callable[[str, float], str]) -> pl.DataFrame:
    """With the trials of one level side by side. `amount` spells a column's value in the data's own unit."""

    def cell(name: str, value: Any) -> str:
        if value is None or isinstance(value, str):
            return "-" if value is None else value
        if name in ("width", "winkler", "pinball"):
            return amount(name, value)
        return {"level": "{:g}%", "scored": "{:,}", "paths": "{:,}"}.get(name, "{:.1%}").format(value)

    rows = summary.sort("level", maintain_order=True).iter_rows(named=True)
    return pl.DataFrame([{name: cell(name, value) for name, value in row.items()} for row in rows])


def summary_frame(entries: Iterable[tuple[Mapping[str, str], float, Totals]]) -> pl.DataFrame:
    """One row for each entry: the names of a trial, a level, and its totals."""
    listed = list(entries)
    has_many = any(totals.sure_hits >= _MANY_SURE_HITS * totals.scored > 0 for *_, totals in listed)
    rows = [
        {**names, "level": level, **totals.means(), **totals.further_means(has_many)}
        for names, level, totals in listed
    ]
    empty = dict.fromkeys(["level", *Totals().means()], pl.Float64) | {"scored": pl.Int64}
    summary = pl.DataFrame(rows, None if rows else empty, infer_schema_length=None)
    further = [name for name in _FURTHER if name in summary.columns]  # in one order, whichever row has them
    return summary.select(pl.exclude(further), *further).cast({pl.Null: pl.Float64})
