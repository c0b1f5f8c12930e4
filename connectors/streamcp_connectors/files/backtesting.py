"""A backtest of loaded files, whose refusals and notes speak of those files."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from streamcp.backtesting import (
    BASELINES,
    BacktestResult,
    Progress,
    backtest,
    has_leads_to_calibrate,
    input_notes,
)
from streamcp.errors import ClashError, MostlyRefusedError, TableError
from streamcp.events import own_names
from streamcp.settings import Settings
from streamcp.tables import OFFSET
from streamcp_connectors.files.columns.roles import METHOD_INPUTS
from streamcp_connectors.files.loading import Loaded
from streamcp_connectors.files.sheet import quoted

_SHAPE_BASELINES = ("levels", "window", "limits", "missing", "delay", "timezone", "utc", "time_unit")
EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass
class FileResult(BacktestResult):
    arguments: tuple[str, ...] = ()
    """What follows `streamcp backtest` to read the same files in the same way. Empty for a pipe."""
    issued_at: str | None = None
    """The rule that gave the issue times, such as "10:00 day before"."""
    issued_at_is_assumed: bool = False
    issue_times_differ: bool = False
    """Whether the forecast columns were issued at different times."""

    @cached_property
    def intervals(self) -> Any:
        rows = BacktestResult(self.trials, self.source).intervals
        if not self.issue_times_differ:
            return rows
        return rows.with_columns(pl.concat(trial.replayed.rows["issued"] for trial in self.trials))


def method_inputs(settings: Iterable[Settings]) -> set[str]:
    """The optional columns that any of the methods reads."""
    plans = [one.plan() for one in settings]
    return {name for plan in plans for name in (*plan.needs, *plan.reads) if name in METHOD_INPUTS}


def backtest_loaded(
    loaded: Loaded, methods: Collection[str] | None = None, progress: Progress = None, **settings: Any
) -> FileResult:
    """`streamcp.backtest`, with the time zone and the delay that the files imply unless others are given."""
    try:
        result, *others = (
            backtest(
                data, methods, forecasts=forecasts, progress=progress, **implied_settings(loaded) | settings
            )
            for data, forecasts in _by_issue_rule(loaded)
        )
    except ClashError as error:
        raise located(error, loaded.where) from None
    except MostlyRefusedError as error:
        refused, count, first = error.args
        raise MostlyRefusedError(refused, count, loaded.bad_row(first.position - 1, first.cause)) from None
    trials = [trial for one in (result, *others) for trial in one.trials]
    by_row = {error.position: error for one in (result, *others) for error in one.refusals}
    refusals = loaded.refusals(by_row.values())
    if all(trial.replayed.answers["status"].is_null().all() for trial in trials):
        first = f": {refusals[0]}" if refusals else ""
        raise TableError(f"no forecast could be used{first}")
    notes = [*issue_notes(loaded), *result.notes, *_advice(loaded, result), *loaded.notes]
    if not isinstance(loaded.data, list):
        given = [*loaded.data.columns, *({"scale", "weight"} & set(map(str.lower, loaded.unread)))]
        of_inputs = input_notes(given, loaded.unread, [trial.engine.settings for trial in result.trials])
        notes += [note for note in of_inputs if note not in notes]
        notes += gap_notes(loaded.data.height, gaps_of(loaded.data, loaded.forecasts))
    return FileResult(
        sorted(trials, key=lambda trial: (*loaded.forecasts, trial.model).index(trial.model)),
        None if result.source is None else result.source.drop(OFFSET, *loaded.bounds, strict=False),
        notes,
        refusals,
        title=title_of(loaded),
        given=result.given,
        arguments=loaded.arguments,
        issued_at=loaded.issued_at,
        issued_at_is_assumed=loaded.issued_at_is_assumed,
        issue_times_differ=bool(others),
    )


def baselines_for(loaded: Loaded, keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The methods that a report sets the default against, each with its own settings.

    Each is tried with several leads pooled and apart, since the worse way would flatter the default.
    """
    own: dict[str, dict[str, Any]] = {name: {} for name in BASELINES}
    if "by" in keywords or not (isinstance(loaded.data, list) or has_leads_to_calibrate(loaded.data)):
        return own
    shared = {name: value for name, value in keywords.items() if name in _SHAPE_BASELINES}
    pooled = backtest_loaded(loaded, BASELINES, **shared)
    if not has_leads_to_calibrate(pooled.trials[0].replayed.rows):
        return own
    apart = backtest_loaded(loaded, BASELINES, by="lead", **shared).summary_table
    cost = pl.coalesce("winkler", "width")
    ratios = apart.with_columns(ratio=cost / pooled.summary_table.select(cost).to_series())
    better = [
        name for name in BASELINES if ratios.filter(method=name).select(pl.col("ratio").mean() <= 1).item()
    ]
    if better:
        loaded.notes.append(
            f"Compared by lead (--by lead), which scored better than pooling: {' and '.join(better)}."
        )
    return own | {name: {"by": "lead"} for name in better}


def _by_issue_rule(loaded: Loaded) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The data, with the forecasts that were issued at its times."""
    yield (
        loaded.data,
        tuple(name for name in loaded.forecasts if name not in loaded.other_rules) or ("forecast",),
    )
    for name, (_, issued) in loaded.other_rules.items():
        yield loaded.table.with_columns(issued), (name,)


def implied_settings(loaded: Loaded) -> dict[str, Any]:
    return {"timezone": loaded.timezone, "delay": loaded.delay, "names": own_names(loaded.names)}


def located(clash: ClashError, where: Callable[[int], str]) -> TableError:
    one, other = (where(row - 1) for row in clash.rows)
    return TableError(f"{one} and {other} {clash.cause} (--series, --issued, --timezone)")


def title_of(loaded: Loaded) -> str:
    """The first file's name, and the header of its actuals if that says more, such as their unit."""
    first, *others = (Path(sheet.name).name for sheet in loaded.sheets)
    headers = [name for roles in loaded.columns.values() for name in roles.get("actual", ())]
    files = f"{first} and {len(others):,} more" if others else first
    return " · ".join([files, *(name for name in headers[:1] if name.lower() not in ("actual", "y"))])


def issue_notes(loaded: Loaded) -> list[str]:
    if loaded.issued_at is None:
        return []
    if not loaded.issued_at_is_assumed:
        return [f"Forecasts count as issued {loaded.issued_at}."]
    own = "".join(f", and {quoted(name)} {rule}" for name, (rule, _) in loaded.other_rules.items())
    return [
        "Assumed delay: there are no issue times, but a header says how far ahead the forecast is. It counts"
        f" as issued {loaded.issued_at}{own}. If that is wrong, give --issued-at or --delay."
    ]


def gaps_of(rows: pl.DataFrame, forecasts: Sequence[str]) -> dict[str, int]:
    return {name: rows[name].null_count() for name in (*forecasts, "actual")}


def gap_notes(height: int, empty: Mapping[str, int]) -> list[str]:
    """Why fewer rows may be scored than the file has."""
    gaps = [
        f"{count:,} without {name if name in ('forecast', 'actual') else quoted(name)}"
        for name, count in empty.items()
        if count
    ]
    return [f"Rows: {height:,} read, {', '.join(gaps)}."] if gaps else []


def _advice(loaded: Loaded, result: BacktestResult) -> list[str]:
    rows, settings = result.trials[0].replayed.rows, result.trials[0].engine.settings
    if isinstance(loaded.data, list) or "time" not in rows.columns:
        return []
    time, advice = rows["time"], []
    if "issued" not in rows.columns and not settings.delay:
        flags = '--issued-at "10:00 day before" or --delay 24h' if time.dtype.is_temporal() else "--delay"
        advice.append(f"For forecasts made further ahead, add {flags}.")
    if "issued" in rows.columns and (result.trials[0].replayed.answers["status"] == "late").any():
        advice.append(
            "Forecasts that were issued once their actual counted as known are late, and not scored."
            " If actuals take longer to come, say how long with --delay."
        )
    if time.dtype.is_numeric():
        advice += [
            f"The times were read as plain ticks. If they count from 1970, add --time-unit {unit}."
            for unit, scale in EPOCH_UNITS.items()
            if time.is_between(9e8 * scale, 4e9 * scale).all()
        ]
    return advice
