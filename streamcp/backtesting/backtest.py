"""Replays history through the engine, once for each method, and scores the intervals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw

from streamcp.backtesting.replay import Progress
from streamcp.backtesting.result import BacktestResult
from streamcp.backtesting.trials import Comparison, Trial
from streamcp.errors import MostlyRefusedError
from streamcp.tables.frames import to_polars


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
    table's rows times the trials. Other keywords are `Engine`'s. Bad rows are listed in `refusals`,
    unless they are nine in ten or more, which raises.
    """
    comparison = Comparison.of(methods, forecasts, levels=levels, **settings)
    is_list = isinstance(history, Iterable) and not nw.dependencies.is_into_dataframe(history)
    is_log = is_list and not isinstance(history, str | Mapping)
    data = list(history) if is_log else to_polars(history, also=comparison.models)
    trials = list(comparison.trials(data, progress, threads))
    errors = {(error.position, error.cause): error for trial in trials for error in trial.replayed.refusals}
    refusals = [errors[key] for key in sorted(errors)]
    if refusals:
        refused = min(len(trial.replayed.refusals) for trial in trials)
        MostlyRefusedError.check(refused, len(data), refusals[0])
    return BacktestResult(trials, None if is_log else history, _notes(trials, is_log), refusals)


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
