"""What a backtest returns: its trials, their intervals and summary, and how they print."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import polars as pl

from streamcp.backtesting.scored import Scored
from streamcp.backtesting.summary import summary_frame, summary_texts
from streamcp.backtesting.trials import Trial
from streamcp.errors import EventError, SettingsError
from streamcp.ledger.labels import label_text
from streamcp.tables.bounds import nixtla_names
from streamcp.tables.frames import attach, like, stack


def _drawing() -> Any:
    """The connector that writes reports and draws figures."""
    return import_module(entry_points(group="streamcp")["report"].module)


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
    given: list[Scored] = field(default_factory=list)
    """The bounds that the table held already. The result of `score` has these, and no trials."""
    nixtla_models: Mapping[str, str] = field(default_factory=dict)
    """In a Nixtla frame, the column behind each model of the trials."""

    @property
    def compared(self) -> list[Scored]:
        return [*self.trials, *self.given]

    @property
    def refused(self) -> int:
        return len(self.refusals)

    @cached_property
    def intervals(self) -> Any:
        """The caller's rows with their bounds, once for each trial, in the caller's kind of frame."""
        if not self.trials:
            rows = (
                one.rows.with_columns(pl.lit(text).alias(name) for name, text in one.names.items())
                for one in self.given
            )
            return like(self.source, pl.concat(rows, how="diagonal"))
        frames = []
        for trial in self.trials:
            added = trial.added_columns()
            for other in self.trials:  # Nixtla has all models in one row.
                if other.method == trial.method and other.model in self.nixtla_models:
                    added = added.hstack(
                        nixtla_names(other.replayed.answers, self.nixtla_models[other.model])
                    )
            frames.append(attach(trial.replayed.rows if self.source is None else self.source, added))
        return stack(frames)

    @cached_property
    def summary(self) -> Any:
        """Coverage, width, Winkler score and unbounded share for each trial and level."""
        return self.summary_table if self.source is None else like(self.source, self.summary_table)

    @cached_property
    def summary_table(self) -> pl.DataFrame:
        """`summary`, always in polars."""
        return summary_frame(
            (one.names, level, totals) for one in self.compared for level, totals in one.totals().items()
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
        _drawing().write_report(self, path)

    def plot(
        self,
        series: object = None,
        level: float | None = None,
        *,
        method: str | None = None,
        model: str | None = None,
    ) -> Any:
        """A plotly figure of one series' intervals and misses. By default the first series, nearest 90%."""
        for one in self.compared:
            if method in (None, one.method) and model in (None, one.model):
                return _drawing().figure(one, None if series is None else label_text("series", series), level)
        offer = ", ".join(" on ".join(reversed(list(one.names.values()))) for one in self.compared)
        raise SettingsError(f"there is no such method or model; there are {offer}")

    def _remarks(self) -> list[str]:
        refused = [f"Refused: {len(self.refusals):,}, first {self.refusals[0]}"] if self.refusals else []
        return [*refused, *self.notes]

    def _formatted(self) -> pl.DataFrame:
        return summary_texts(
            self.summary_table, lambda _, value: f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
        )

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
