"""Bounds beside their actuals, whoever made them."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from streamcp.backtesting.replay import Replayed, with_set_measures
from streamcp.backtesting.summary import Totals, totals_of


@dataclass
class Scored:
    """One method's intervals around one forecast column."""

    model: str
    method: str
    levels: tuple[float, ...]
    replayed: Replayed
    names: dict[str, str]
    """`method`, and `model` if forecast columns are compared."""

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every row in one spelling, with its bounds and `scored`. Dates are in the settings' time zone."""
        rows = self.replayed.rows.hstack(self.replayed.answers)
        return with_set_measures(rows, list(map(str, self.levels))) if self.is_sets else rows

    @property
    def is_sets(self) -> bool:
        return self.replayed.answers.columns[0].startswith("set_")

    def totals(self) -> dict[float, Totals]:
        return totals_of(self.rows, self.levels)[0]
