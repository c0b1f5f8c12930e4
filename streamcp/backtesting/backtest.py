"""Replays history through the engine, once for each method, and scores the intervals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import polars as pl

from streamcp.backtesting.given import given_in
from streamcp.backtesting.hints import has_leads_to_calibrate, input_notes, worst_days_note
from streamcp.backtesting.result import BacktestResult
from streamcp.backtesting.trials import Comparison, Trial
from streamcp.backtesting.weights import MeanWeights
from streamcp.errors import MostlyRefusedError, SettingsError
from streamcp.events.names import Names
from streamcp.settings.settings import nearest_to_90
from streamcp.tables.frames import attach, like, nixtla_columns, stack, to_polars
from streamcp.tables.process import Progress
from streamcp.tables.sums import Sums, members_of, sum_notes, with_sums

BASELINES = ("aci", "split")  # What a report sets the default method against.


def backtest(
    history: Any,
    methods: Iterable[str] | str | None = None,
    levels: Iterable[float] | float = (90,),
    *,
    forecasts: Sequence[str] | str | None = None,
    sums: Sums | None = None,
    progress: Progress = None,
    threads: int | None = None,
    **settings: Any,
) -> BacktestResult:
    """Replay a polars, pandas or Arrow table, or a list of events in its own order.

    `forecasts` names the columns to compare, and `sums` adds portfolios: `{"total": ["a", "b"], "all": "*"}`.
    Bounds that the table holds already are compared too. `methods` may map each to settings of its own.
    `progress` is told how many more rows are done, of the table's rows times the trials. Other keywords are
    `Engine`'s. Bad rows are listed in `refusals`, unless they are nine in ten or more, which raises.
    """
    is_list = isinstance(history, Iterable) and not nw.dependencies.is_into_dataframe(history)
    is_log = is_list and not isinstance(history, str | Mapping)
    source = None if is_log else history.collect() if isinstance(history, pl.LazyFrame) else history
    comparison = Comparison.of(methods, forecasts, source, levels=levels, **settings)
    names = Names(comparison.settings.names)
    data = list(history) if is_log else to_polars(source, names, comparison.models)
    count, notes = len(data), []
    if sums:
        if isinstance(data, list):
            raise SettingsError("a sum of series needs a table; a log is replayed in its own order")
        data = with_sums(data, sums, comparison.settings, comparison.models)
        members = members_of(sums, set(data["series"][:count].fill_null("").unique()))
        comparison = comparison.with_sums(members)
        source = stack([attach(source, data[:count]), like(source, data[count:])])
        notes = sum_notes(members, data[count:])

    trials = list(comparison.trials(data, progress, threads))
    errors = {(error.position or 0, error.cause): error for one in trials for error in one.replayed.refusals}
    refusals = [errors[key] for key in sorted(errors) if key[0] <= count]
    if refusals:
        MostlyRefusedError.check(min(len(trial.replayed.refusals) for trial in trials), count, refusals[0])
    timing, *others = _notes(trials, is_log)
    notes += MeanWeights().add(trial.mean_weights() for trial in trials).notes()
    if source is not None and isinstance(data, pl.DataFrame):
        own = [name for name in nw.from_native(source).columns if name not in comparison.models]
        # Bounds that were not named as inputs are there to be compared.
        inputs = [n for n in data.columns if n not in ("lower", "upper") or n in names.given]
        others += input_notes(inputs, names.match(own).unread, comparison.by_method.values())
    result = BacktestResult(trials, source, [timing, *notes, *others], refusals)
    if not (is_log or trials[0].is_sets):
        for given in given_in(source, comparison):
            scored = given.beside(next(trial for trial in trials if trial.model == given.model), source)
            if scored.replayed.answers["scored"].any():
                result.given.append(scored)
                result.notes += given.notes
        result.nixtla_models = nixtla_columns(source, names, comparison.models)
    return result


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
        if trial.engine.settings.plan().trained:
            notes.append(f"The rows that {trial.method} was trained on are not scored.")
    methods, rows = {trial.method: trial.engine.settings for trial in trials}, trials[0].replayed.rows
    pooled = [name for name in BASELINES if name in methods and not methods[name].by]
    if (
        pooled
        and len(methods) > 1
        and has_leads_to_calibrate(rows)
        and 2 * rows.n_unique(["series", "time"]) <= rows.height
    ):
        notes.append(f"All leads are pooled under {' and '.join(pooled)}; to compare by lead, add --by lead.")
    if not settings.holidays and "holiday" in settings.plan().reads:
        notes.append(worst_days_note(trials[0].rows, nearest_to_90(settings.levels)) or "")
    return list(dict.fromkeys(filter(None, notes)))
