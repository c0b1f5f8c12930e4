"""The one loop over forecast columns and methods. Backtests in memory, in buckets and on Spark all run it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import polars as pl

from streamcp.backtesting.logs import replay_log
from streamcp.backtesting.replay import Spans, replay_table, without_trained
from streamcp.backtesting.scored import Scored
from streamcp.backtesting.weights import MeanWeights, weighed_inputs, weights_by_series
from streamcp.engine.engine import Engine, fleet_of
from streamcp.errors import SettingsError, TableError
from streamcp.events.names import Names
from streamcp.methods.registry import DEFAULT_METHOD
from streamcp.settings.settings import Settings, option_names
from streamcp.tables.frames import forecast_columns
from streamcp.tables.process import Progress
from streamcp.tables.sums import Members, with_sum_limits
from streamcp.tables.whole import Whole

TrialKey = tuple[str, str]  # the forecast column and the method


@dataclass
class Trial(Scored):
    """One method, replayed on one forecast column."""

    engine: Engine
    """As it stands after the history. Save it to start a live service calibrated."""
    unanswered: Sequence[str] = ()
    """The columns of a distribution, which other methods in the backtest give and this one does not."""
    weights: pl.DataFrame = field(default_factory=pl.DataFrame)
    """What each series' rivals and own quantiles had earned by the end: `series`, and a column for each."""

    def mean_weights(self) -> MeanWeights:
        return MeanWeights.of(self.names, self.weights)

    def added_columns(self) -> pl.DataFrame:
        """What the caller's rows gain."""
        answers, place = self.replayed.answers.clone(), self.replayed.answers.get_column_index("n")
        for name in reversed(self.unanswered):
            answers.insert_column(place, pl.Series(name, dtype=pl.Float64).clear(answers.height))
        added = answers.with_columns(**{name: pl.lit(text) for name, text in self.names.items()})
        return added if self.model == "forecast" else added.insert_column(0, self.replayed.rows["forecast"])


@dataclass(frozen=True)
class Comparison:
    """Every method on every forecast column."""

    by_method: dict[str, Settings]
    models: tuple[str, ...]

    @classmethod
    def of(
        cls,
        methods: Iterable[str] | str | None,
        forecasts: Sequence[str] | str | None,
        frame: Any = None,
        /,
        **keywords: Any,
    ) -> "Comparison":
        """Without `forecasts`, they are found among the columns of `frame`."""
        by_method = settings_by_method(methods, **keywords)
        if forecasts is None:
            forecasts = "forecast" if frame is None else forecast_columns(frame, Names(keywords.get("names")))
        if not forecasts:
            raise SettingsError("name at least one forecast column")
        return cls(by_method, (forecasts,) if isinstance(forecasts, str) else tuple(forecasts))

    @property
    def keys(self) -> list[TrialKey]:
        return list(product(self.models, self.by_method))

    @property
    def settings(self) -> Settings:
        """The first method's, for what all share."""
        return next(iter(self.by_method.values()))

    def with_sums(self, members: Members) -> "Comparison":
        return replace(
            self, by_method={name: with_sum_limits(own, members) for name, own in self.by_method.items()}
        )

    def names(self, model: str, method: str) -> dict[str, str]:
        return {"method": method} if self.models == ("forecast",) else {"model": model, "method": method}

    def trials(
        self,
        history: pl.DataFrame | list[Any],
        progress: Progress = None,
        threads: int | None = None,
        engines: dict[TrialKey, Engine] | None = None,
        whole: Whole | None = None,
    ) -> Iterator[Trial]:
        """One at a time, each on a new engine. With `engines`, the next call carries on from this one."""
        inputs = weighed_inputs(history, Names(self.settings.names))
        for model, method in self.keys:
            kept = {} if engines is None else engines
            if (model, method) not in kept:
                kept[model, method] = Engine.from_settings(self.by_method[method])
            engine = kept[model, method]
            unanswered = [] if method in self._with_distributions else self._distribution_columns(history)
            if isinstance(history, list):
                is_baseline = self._with_distributions and method not in self._with_distributions
                events = list(map(_without_threshold, history)) if is_baseline else history
                replayed = replay_log(fleet_of(engine), events, progress)
            else:
                table = history.drop("threshold", strict=False) if unanswered else history
                replayed = replay_table(
                    fleet_of(engine), _with_forecast(table, model), progress, threads, whole
                )
            replayed = reduce(without_trained, self._trained, replayed)
            weights = weights_by_series(fleet_of(engine), inputs)
            names = self.names(model, method)
            yield Trial(model, method, engine.settings.levels, replayed, names, engine, unanswered, weights)

    @cached_property
    def _with_distributions(self) -> dict[str, Settings]:
        return {name: settings for name, settings in self.by_method.items() if settings.plan().quantiles}

    def _distribution_columns(self, history: pl.DataFrame | list[Any]) -> list[str]:
        for settings in self._with_distributions.values():
            has_threshold = isinstance(history, pl.DataFrame) and "threshold" in history.columns
            return [*settings.quantile_names, *["probability_above"] * has_threshold]
        return []

    @cached_property
    def _trained(self) -> list[Spans]:
        """No method is scored on rows that any was trained on, so that all are compared on the same ones."""
        return [spans for settings in self.by_method.values() if (spans := settings.plan().trained)]


def settings_by_method(methods: Iterable[str] | str | None, **keywords: Any) -> dict[str, Settings]:
    """Each method gets the shared settings, and those of the options that are its own.

    If `methods` is a mapping, it holds further settings for each alone.
    """
    alone = methods if isinstance(methods, Mapping) else {}
    names = list(
        dict.fromkeys(
            [methods] if isinstance(methods, str) else methods or [keywords.get("method") or DEFAULT_METHOD]
        )
    )
    keywords.pop("method", None)
    claimed = {option for name in names for option in option_names(name)}
    by_method = {
        name: Settings.of(
            method=name,
            **{k: v for k, v in keywords.items() if k not in claimed or k in option_names(name)}
            | alone.get(name, {}),
        )
        for name in names
    }
    # Methods that give no quantiles can still be compared with one that does, on their intervals.
    plain = [name for name, one in by_method.items() if one.quantiles and not one.plan().quantiles]
    if len(plain) < len(names):
        by_method |= {name: replace(by_method[name], quantiles=()) for name in plain}
    return by_method


def _without_threshold(event: Any) -> Any:
    return {**event, "threshold": None} if isinstance(event, Mapping) and "threshold" in event else event


def _with_forecast(table: pl.DataFrame, model: str) -> pl.DataFrame:
    if "actual" not in table.columns:
        raise TableError("a backtest needs a column named actual")
    if model in table.columns:
        return table.with_columns(forecast=table[model])
    if model != "forecast" or not any(
        name.startswith(("p_", "probabilities", "lower", "forecast_p", "quantiles")) for name in table.columns
    ):
        remedy = "; name the forecast columns with forecasts=" if model == "forecast" else ""
        raise TableError(f"the table has no column named {model!r}{remedy}")
    return table
