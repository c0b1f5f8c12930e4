"""Coverage, width and Winkler score, from exact sums that add up over chunks and partitions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from fractions import Fraction
from operator import add
from typing import Any

import narwhals as nw
import polars as pl

from streamcp.kernels.exact_sum import exact_sum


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


def terms(level: float, suffix: str, sets: bool) -> dict[str, nw.Expr]:
    """What each scored row adds to the `Totals`. Polars and Spark both run these expressions."""
    if sets:
        hit, width = nw.col(f"hit_{suffix}"), nw.col(f"size_{suffix}")
        bounded = ~nw.col("status").cast(nw.String).is_in(["warming_up", "unbounded"])
        with_winkler, winkler = bounded & ~bounded, width
    else:
        lower, upper, actual = nw.col(f"lower_{suffix}"), nw.col(f"upper_{suffix}"), nw.col("actual")
        hit, width = (lower <= actual) & (actual <= upper), upper - lower
        with_winkler = bounded = width < math.inf
        outside = (lower - actual).clip(lower_bound=0.0) + (actual - upper).clip(lower_bound=0.0)
        winkler = width + outside * (200 / (100 - level))
    return {
        "hits": hit,
        "bounded": bounded,
        "with_winkler": with_winkler,
        "width": nw.when(bounded).then(width).otherwise(0.0),
        "winkler": nw.when(with_winkler).then(winkler).otherwise(0.0),
    }


def totals_of(rows: pl.DataFrame, level: float, sets: bool) -> Totals:
    """For rows with `actual`, `scored` and the level's bounds."""
    added = (
        nw.from_native(rows.lazy().filter("scored"))
        .select(**terms(level, str(level), sets))
        .to_native()
        .collect()
    )
    counts = (int(added[name].sum()) for name in ("hits", "bounded", "with_winkler"))
    sums = (exact_sum(added[name].to_numpy()) for name in ("width", "winkler"))
    return Totals(added.height, *counts, *sums)  # type: ignore[arg-type]


def summary_frame(entries: Iterable[tuple[Mapping[str, str], float, Totals]]) -> pl.DataFrame:
    """One row for each entry: the names of a trial, a level, and its totals."""
    rows = [{**names, "level": level, **totals.means()} for names, level, totals in entries]
    shares = dict.fromkeys(("coverage", "width", "winkler", "unbounded"), pl.Float64)
    return pl.DataFrame(rows, schema_overrides=shares, infer_schema_length=None)
