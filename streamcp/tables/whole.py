"""What rows depend on when they are cut from a larger table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamcp.tables.columns import Floats, floats
from streamcp.tables.issue_times import TimeGrid


@dataclass
class Whole:
    """The larger table, which has times. A field is None where the rows at hand settle it themselves."""

    nights: pl.DataFrame | None = None
    """The rows near a repeated local hour: a column that numbers them, and then their instants."""
    grid: TimeGrid | None = None
    last_actual: float | None = None
    """The time of the last actual."""
    outcomes: pl.DataFrame | None = None
    """`series`, `time` and `actual`, for the times that have a row without an actual."""

    def place(self, table: pl.DataFrame, fields: dict[str, Floats]) -> None:
        """Give the table's rows in `nights` their instants."""
        if self.nights is not None:
            number = self.nights.columns[0]
            known = table[[number]].join(self.nights, on=number, how="left", maintain_order="left")
            for name in fields.keys() & known.columns:
                instants = floats(known[name])
                fields[name] = np.where(np.isnan(instants), fields[name], instants)
