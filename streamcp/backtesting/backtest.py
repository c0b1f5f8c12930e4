"""Replays history through the engine, once for each method, and scores the intervals."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from html import escape
from importlib.metadata import entry_points
from typing import Any

import narwhals as nw
import polars as pl

from streamcp.backtesting.replay import (
    Progress,
    Replayed,
    Spans,
    replay_log,
    replay_table,
    with_set_measures,
    without_trained,
)
from streamcp.backtesting.summary import Totals, summary_frame, totals_of
from streamcp.engine.engine import Engine
from streamcp.errors import EventError, SettingsError, TableError
from streamcp.methods.registry import DEFAULT_METHOD
from streamcp.settings.settings import Settings, option_names
from streamcp.tables.frames import attach, like, stack, to_polars


@dataclass
class Trial:
    """One method on one forecast column."""

    model: str
    method: str
    engine: Engine
    """As it stands after the history. Save it to start a live service calibrated."""
    replayed: Replayed

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every row in one spelling, with its bounds and `scored`. Dates are in the engine's time zone."""
        rows = self.replayed.rows.hstack(self.replayed.answers)
        return with_set_measures(rows, self.engine.settings.level_names) if self.is_sets else rows

    @property
    def is_sets(self) -> bool:
        return self.replayed.answers.columns[0].startswith("set_")

    @classmethod
    def of_table(
        cls,
        model: str,
        engine: Engine,
        table: pl.DataFrame,
        progress: Progress = None,
        threads: int | None = None,
    ) -> "Trial":
        replayed = replay_table(engine._fleet, _with_forecast(table, model), progress, threads)
        return cls(model, engine.settings.method, engine, replayed)

    def leave_out(self, trained: Iterable[Spans]) -> "Trial":
        """No method is scored on rows that any was trained on, so that all are compared on the same ones."""
        return replace(self, replayed=reduce(without_trained, trained, self.replayed))

    def totals(self) -> dict[float, Totals]:
        return {level: totals_of(self.rows, level, self.is_sets) for level in self.engine.settings.levels}

    def added_columns(self, models: Iterable[str]) -> pl.DataFrame:
        """What the caller's rows gain, in a backtest that compares these forecast columns."""
        names = trial_names(self.model, self.method, models)
        added = self.replayed.answers.with_columns(pl.lit(text).alias(name) for name, text in names.items())
        return added if self.model == "forecast" else added.insert_column(0, self.replayed.rows["forecast"])


def trained_spans(settings: Iterable[Settings]) -> list[Spans]:
    return [spans for one in settings if (spans := one.plan().trained)]


def trial_names(model: str, method: str, models: Iterable[str]) -> dict[str, str]:
    compares_models = any(other != "forecast" for other in models)
    return {**({"model": model} if compares_models else {}), "method": method}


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
            attach(
                trial.replayed.rows if self.source is None else self.source, trial.added_columns(self._models)
            )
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
            (trial_names(trial.model, trial.method, self._models), level, totals)
            for trial in self.trials
            for level, totals in trial.totals().items()
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        entry_points(group="streamcp")["report"].load()(self, path)

    @property
    def _models(self) -> list[str]:
        return [trial.model for trial in self.trials]

    def _remarks(self) -> list[str]:
        refused = [f"Refused: {len(self.refusals):,}, first {self.refusals[0]}"] if self.refusals else []
        return [*refused, *self.notes]

    def _formatted(self) -> pl.DataFrame:
        """The summary as text, with the trials of one level side by side."""

        def cell(name: str, value: Any) -> str:
            if value is None:
                return "-"
            if name in ("width", "winkler"):
                return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
            layouts = {"level": "{:g}%", "scored": "{:,}", "coverage": "{:.1%}", "unbounded": "{:.1%}"}
            return layouts.get(name, "{}").format(value)

        rows = self.summary_table.sort("level", maintain_order=True).iter_rows(named=True)
        return pl.DataFrame([{name: cell(name, value) for name, value in row.items()} for row in rows])

    def __repr__(self) -> str:
        with pl.Config(
            tbl_rows=-1,
            tbl_cols=-1,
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


def settings_by_method(methods: Iterable[str] | str | None, **keywords: Any) -> dict[str, Settings]:
    """Each method gets the shared settings, and those of the options that are its own."""
    names = list(
        dict.fromkeys(
            [methods] if isinstance(methods, str) else methods or [keywords.get("method") or DEFAULT_METHOD]
        )
    )
    keywords.pop("method", None)
    claimed = {option for name in names for option in option_names(name)}
    return {
        name: Settings.of(
            method=name, **{k: v for k, v in keywords.items() if k not in claimed or k in option_names(name)}
        )
        for name in names
    }


def backtest(
    history: Any,
    methods: Iterable[str] | str | None = None,
    levels: Iterable[float] | float = (90,),
    *,
    forecasts: Sequence[str] = ("forecast",),
    progress: Progress = None,
    threads: int | None = None,
    **settings: Any,
) -> BacktestResult:
    """Replay a polars, pandas or Arrow table, or a list of events in its own order.

    `forecasts` names the columns to compare. `progress` is told how many more rows are done, of the
    table's rows times the trials. Other keywords are `Engine`'s. Bad rows are listed in `refusals`.
    """
    is_log = isinstance(history, Iterable) and not nw.dependencies.is_into_dataframe(history)
    if is_log and not isinstance(history, str | Mapping):
        events, table = list(history), None
    else:
        events, table = [], to_polars(history, also=forecasts)
    by_method, trials = settings_by_method(methods, levels=levels, **settings), []
    for model in [forecasts] if isinstance(forecasts, str) else forecasts:
        for method, chosen in by_method.items():
            engine = Engine.from_settings(chosen)
            if table is None:
                trials.append(Trial(model, method, engine, replay_log(engine._fleet, events, progress)))
            else:
                trials.append(Trial.of_table(model, engine, table, progress, threads))
    if not trials:
        raise SettingsError("name at least one forecast column")
    trained = trained_spans(by_method.values())
    trials = [trial.leave_out(trained) for trial in trials]
    errors = {(error.position, error.cause): error for trial in trials for error in trial.replayed.refusals}
    refusals = [errors[key] for key in sorted(errors)]
    return BacktestResult(trials, None if table is None else history, _notes(trials, table is None), refusals)


def _with_forecast(table: pl.DataFrame, model: str) -> pl.DataFrame:
    if "actual" not in table.columns:
        raise TableError("a backtest needs a column named actual")
    if model in table.columns:
        return table.with_columns(forecast=table[model])
    if model != "forecast" or not any(
        name.startswith(("p_", "probabilities", "lower")) for name in table.columns
    ):
        raise TableError(f"the table has no column named {model!r}")
    return table


def _notes(trials: list[Trial], is_log: bool) -> list[str]:
    settings, columns = trials[0].engine.settings, trials[0].replayed.rows.columns
    delay = settings.delay if isinstance(settings.delay, str) else f"{settings.delay:g} ticks"
    known = f"{delay} after its time" if settings.delay else "at its own time"
    if is_log:
        notes = ["The events were replayed in their own order."]
    elif "issued" in columns:
        notes = [
            f"Each forecast uses the actuals known when it was issued; an actual counts as known {known}."
        ]
    elif settings.delay:
        notes = [f"Each forecast uses only the actuals from at least {delay} before its time."]
    else:
        notes = [
            "Assumed delay: none. Each forecast uses every earlier actual, which is optimistic if it was "
            "made further ahead than one step."
        ]
    for trial in trials:
        if trial.engine._fleet.methods.plan.trained:
            notes.append(f"The rows that {trial.method} was trained on are not scored.")
    return list(dict.fromkeys(notes))
