"""What a backtest returns: its trials, their intervals and summary, and how they print."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from importlib.metadata import entry_points
from typing import Any

import polars as pl

from streamcp.backtesting.summary import summary_frame
from streamcp.backtesting.trials import Trial
from streamcp.errors import EventError
from streamcp.tables.frames import attach, like, stack


@dataclass
class BacktestResult:
    trials: list[Trial]
    source: Any
    """The caller's frame, or None for a log of events."""
    notes: list[str] = field(default_factory=list)
    """What a reader of the summary should know, such as the delay that was assumed."""
    refusals: list[EventError] = field(default_factory=list)
    """Each has a `position` counted from 1 and a `cause`; its text has both."""
    title: str = ""
    """What was backtested, such as the files' names, for the head of the report."""

    @property
    def refused(self) -> int:
        return len(self.refusals)

    @cached_property
    def intervals(self) -> Any:
        """The caller's rows with their bounds, once for each trial, in the caller's kind of frame."""
        frames = [
            attach(trial.replayed.rows if self.source is None else self.source, trial.added_columns())
            for trial in self.trials
        ]
        return stack(frames)

    @cached_property
    def summary(self) -> Any:
        """Coverage, width, Winkler score and unbounded share for each trial and level."""
        return self.summary_table if self.source is None else like(self.source, self.summary_table)

    @cached_property
    def summary_table(self) -> pl.DataFrame:
        """`summary`, always in polars."""
        return summary_frame(
            (trial.names, level, totals) for trial in self.trials for level, totals in trial.totals().items()
        )

    @cached_property
    def weights(self) -> Any:
        """The weight that each rival, and the model's own quantiles, had earned, by trial and series."""
        table = pl.concat(
            trial.weights.select(
                *(pl.repeat(text, pl.len()).alias(name) for name, text in trial.names.items()), pl.all()
            )
            for trial in self.trials
        )
        return table if self.source is None else like(self.source, table)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        entry_points(group="streamcp")["report"].load()(self, path)

    def _remarks(self) -> list[str]:
        refused = [f"Refused: {len(self.refusals):,}, first {self.refusals[0]}"] if self.refusals else []
        return [*refused, *self.notes]

    def _formatted(self) -> pl.DataFrame:
        """The summary as text, with the trials of one level side by side."""

        def cell(name: str, value: Any) -> str:
            if value is None:
                return "-"
            if name in ("width", "winkler", "pinball"):
                return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
            layouts = {"level": "{:g}%", "scored": "{:,}", "paths": "{:,}"}
            return value if isinstance(value, str) else layouts.get(name, "{:.1%}").format(value)

        rows = self.summary_table.sort("level", maintain_order=True).iter_rows(named=True)
        return pl.DataFrame([{name: cell(name, value) for name, value in row.items()} for row in rows])

    def __repr__(self) -> str:
        with pl.Config(
            tbl_rows=-1,
            tbl_cols=-1,
            tbl_width_chars=-1,
            fmt_str_lengths=200,
            tbl_cell_alignment="RIGHT",
            tbl_hide_dataframe_shape=True,
            tbl_hide_column_data_types=True,
        ):
            return "\n".join([str(self._formatted()), *self._remarks()])

    def _repr_html_(self) -> str:
        """Polars' own HTML would quote each cell. The classes keep a $ in a name from starting maths."""
        table = self._formatted()
        head = "".join(f"<th>{name}</th>" for name in table.columns)
        body = "".join(f"<tr><td>{'</td><td>'.join(map(escape, row))}</td></tr>" for row in table.rows())
        remarks = "".join(f"<p>{escape(remark)}</p>" for remark in self._remarks())
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table class="dataframe">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{remarks}</div>"
        )
