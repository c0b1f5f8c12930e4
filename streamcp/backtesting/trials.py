"""The one loop over forecast columns and methods. Backtests in memory, in buckets and on Spark all run it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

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
from streamcp.backtesting.summary import Totals, totals_of
from streamcp.engine.engine import Engine
from streamcp.errors import SettingsError, TableError
from streamcp.methods.registry import DEFAULT_METHOD
from streamcp.settings.settings import Settings, option_names

TrialKey = tuple[str, str]  # the forecast column and the method


@dataclass
class Trial:
    """One method on one forecast column."""

    model: str
    method: str
    engine: Engine
    """As it stands after the history. Save it to start a live service calibrated."""
    replayed: Replayed
    names: dict[str, str]
    """`method`, and `model` if the backtest compares forecast columns."""

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every row in one spelling, with its bounds and `scored`. Dates are in the engine's time zone."""
        rows = self.replayed.rows.hstack(self.replayed.answers)
        return with_set_measures(rows, self.engine.settings.level_names) if self.is_sets else rows

    @property
    def is_sets(self) -> bool:
        return self.replayed.answers.columns[0].startswith("set_")

    def totals(self) -> dict[float, Totals]:
        return totals_of(self.rows, self.engine.settings.levels)[0]

    def added_columns(self) -> pl.DataFrame:
        """What the caller's rows gain."""
        added = self.replayed.answers.with_columns(
            **{name: pl.lit(text) for name, text in self.names.items()}
        )
        return added if self.model == "forecast" else added.insert_column(0, self.replayed.rows["forecast"])


@dataclass(frozen=True)
class Comparison:
    """Every method on every forecast column."""

    by_method: dict[str, Settings]
    models: tuple[str, ...]

    @classmethod
    def of(
        cls, methods: Iterable[str] | str | None, forecasts: Sequence[str] | str, **keywords: Any
    ) -> "Comparison":
        if not forecasts:
            raise SettingsError("name at least one forecast column")
        models = (forecasts,) if isinstance(forecasts, str) else tuple(forecasts)
        return cls(settings_by_method(methods, **keywords), models)

    @property
    def keys(self) -> list[TrialKey]:
        return list(product(self.models, self.by_method))

    @property
    def settings(self) -> Settings:
        """The first method's, for what all share."""
        return next(iter(self.by_method.values()))

    def names(self, model: str, method: str) -> dict[str, str]:
        return {"method": method} if self.models == ("forecast",) else {"model": model, "method": method}

    def trials(
        self,
        history: pl.DataFrame | list[Any],
        progress: Progress = None,
        threads: int | None = None,
        engines: dict[TrialKey, Engine] | None = None,
    ) -> Iterator[Trial]:
        """One at a time, each on a new engine. With `engines`, the next call carries on from this one."""
        for model, method in self.keys:
            kept = {} if engines is None else engines
            if (model, method) not in kept:
                kept[model, method] = Engine.from_settings(self.by_method[method])
            engine = kept[model, method]
            if isinstance(history, list):
                replayed = replay_log(engine._fleet, history, progress)
            else:
                replayed = replay_table(engine._fleet, _with_forecast(history, model), progress, threads)
            replayed = reduce(without_trained, self._trained, replayed)
            yield Trial(model, method, engine, replayed, self.names(model, method))

    @cached_property
    def _trained(self) -> list[Spans]:
        """No method is scored on rows that any was trained on, so that all are compared on the same ones."""
        return [spans for settings in self.by_method.values() if (spans := settings.plan().trained)]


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
