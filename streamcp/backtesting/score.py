"""Scores bounds as they were sent, by us or by any other tool. Nothing is recomputed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamcp.backtesting.given import (
    at_levels,
    given_answers,
    levels_of,
    path_columns,
    record_quantiles,
    unused_name,
)
from streamcp.backtesting.replay import Replayed, actuals_for, scored_replay, spelled_rows
from streamcp.backtesting.result import BacktestResult
from streamcp.backtesting.scored import Scored
from streamcp.errors import EventError, MostlyRefusedError, SettingsError, TableError
from streamcp.events.names import Names
from streamcp.events.times import period_end
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.layout import DATED
from streamcp.settings.settings import Settings
from streamcp.tables.bounds import Bounds, find_bounds
from streamcp.tables.frames import column_names, possible_forecasts, to_polars
from streamcp.tables.moments import OFFSET
from streamcp.tables.rows import read_rows

NO_BOUNDS = (
    "there are no bounds to score, such as lower_90 and upper_90, ETS-lo-90 and ETS-hi-90, yhat_lower and"
    " yhat_upper, or P10 and P90"
)
RECORD_LABELS = ("status", "path_status", "model", "method")
_FIELDS = ("series", "time", "issued", "horizon", "group", "actual", OFFSET)
_SETTINGS = ("timezone", "utc", "time_unit", "names", "missing")


def score(
    frame: Any,
    actuals: Any = None,
    *,
    levels: Iterable[float] | float | None = None,
    start: object = None,
    end: object = None,
    **settings: Any,
) -> BacktestResult:
    """How well the bounds in a polars, pandas or Arrow table held, with a backtest's summary and report.

    Actuals may stand in any row, or in the table `actuals`, which then has the last word. `start` and `end`
    are both included, and a date is the whole day. `levels` chooses among the table's levels, or states
    one that the headers do not. The other keywords are `Engine`'s `timezone`, `utc`, `time_unit`, `names`
    and `missing`.
    """
    if unknown := sorted(settings.keys() - _SETTINGS):
        raise SettingsError(f"{unknown[0]!r} is not a setting of score; it takes {', '.join(_SETTINGS)}")
    source = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    reader = Fleet(Settings.of(method="split", levels=levels, **settings))  # It takes no event.
    asked, headers = () if levels is None else reader.settings.levels, column_names(source)
    names, found = Names(reader.settings.names), find_bounds(headers)
    if not found:
        raise TableError(f"{NO_BOUNDS}; the table has {', '.join(headers[:30])}")
    own = [bounds.forecast_among(possible_forecasts(source, names)) for bounds in found]
    table = to_polars(source, names, [*sent_columns(headers), *filter(None, own)])
    later = None if actuals is None else _outcomes(reader, to_polars(actuals, names))
    period = _Period(reader, start, end)

    given, notes = list[Scored](), list[str]()
    repeats = [bounds for bounds in found if _repeat_ours(table, bounds)]
    if repeats and "forecast" not in table.columns and repeats[0].stem in table.columns:
        table = table.with_columns(forecast=table[repeats[0].stem])
    for bounds in (one for one in found if one not in repeats):
        bounds, assumed = at_levels(bounds, asked)
        if asked and levels_of(bounds)[0] not in asked:
            raise TableError(f"the {bounds.name} have the levels {', '.join(map(str, bounds.sides))} only")
        notes += assumed
        for labels, rows in _by_method(table, bounds):
            replayed = _replayed(reader, table, rows, bounds, later, period)
            labels = {"method": unused_name(bounds, given)} | labels
            model = labels.get("model", "forecast")
            given.append(
                Scored(model, labels["method"], levels_of(bounds), replayed, dict(reversed(labels.items())))
            )
    given = [one for one in given if one.replayed.answers["status"].count()]
    if not given:
        raise TableError("no row has bounds" + ("" if start is end is None else " in that period"))
    errors = {error.position or 0: error for one in given for error in one.replayed.refusals}
    refusals = [errors[position] for position in sorted(errors)]
    if refusals:
        MostlyRefusedError.check(len(refusals), table.height, refusals[0])
    return BacktestResult([], source, [*_notes(given[0]), *notes], refusals, given=given)


def plot(frame: Any, series: object = None, level: float | None = None, **keywords: Any) -> Any:
    """A plotly figure of one series' intervals and misses, from any table that `score` takes.

    `method` and `model` choose among several, as in `BacktestResult.plot`. Other keywords are `score`'s.
    """
    chosen = {name: keywords.pop(name, None) for name in ("method", "model")}
    return score(frame, **{"levels": level, **keywords}).plot(series, level, **chosen)


def sent_columns(headers: list[str]) -> list[str]:
    """The bounds among these, and whatever else of our own records is scored."""
    wanted = {"model", "method"}
    for bounds in find_bounds(headers):
        wanted.update(bounds.columns)
        if bounds.are_ours:
            wanted.update(RECORD_LABELS, path_columns(bounds), record_quantiles(headers))
    return [header for header in headers if header in wanted]


def _repeat_ours(table: pl.DataFrame, bounds: Bounds) -> bool:
    """A Nixtla frame has our bounds once more under each model's name."""
    level, (lower, _) = next(iter(bounds.sides.items()))
    if lower != f"{bounds.stem}-lo-{level}" or f"lower_{level}" not in table.columns:
        return False
    own = table.filter(pl.col("model").cast(pl.String) == bounds.stem) if "model" in table.columns else table
    return own.height > 0 and own[lower].equals(own[f"lower_{level}"])


def _by_method(table: pl.DataFrame, bounds: Bounds) -> Iterator[tuple[dict[str, str], pl.Series]]:
    """A backtest writes its rows once for each method and model. Rows without either belong to all."""
    has_bounds = table.select(pl.any_horizontal(table[name].is_not_null() for name in bounds.columns))
    labels = table.select(pl.col("^(model|method)$").cast(pl.String))
    found = (
        labels.filter(has_bounds.to_series()).drop_nulls().unique(maintain_order=True)
        if labels.width
        else labels
    )
    if found.is_empty() or bounds.stem:
        yield {}, pl.int_range(table.height, eager=True)
        return
    for names in found.iter_rows(named=True):
        is_own = pl.all_horizontal(pl.col(name).eq_missing(text) for name, text in names.items())
        rows = labels.select(is_own | pl.all_horizontal(pl.all().is_null())).to_series().arg_true()
        yield names, rows


class _Period:
    """`start` and `end` as the engine's numbers, read as the table's times are."""

    def __init__(self, reader: Fleet, start: object, end: object) -> None:
        self._kinds: set[bool] = set()
        self._start = -math.inf if start is None else self._read(reader, start)
        self._end = math.inf if end is None else self._read(reader, end, is_end=True)

    def _read(self, reader: Fleet, time: object, is_end: bool = False) -> float:
        try:
            number, flags = reader.encoder.clock.read("time", period_end(time) if is_end else time)[:2]
        except EventError as error:
            raise SettingsError(f"the start or end of the period: {error.cause}") from None
        self._kinds.add(bool(flags & DATED))
        return number

    def holds(self, rows: pl.DataFrame, dated: bool) -> pl.Series:
        if not self._kinds:
            return pl.repeat(True, rows.height, eager=True)
        if "time" not in rows.columns or self._kinds != {dated}:
            raise TableError(
                "a period needs a time column, and a start and an end of the same kind as its times"
            )
        return rows["time"].is_between(self._start, self._end).fill_null(False)


def _outcomes(reader: Fleet, table: pl.DataFrame) -> pl.DataFrame:
    if not {"time", "actual"} <= set(table.columns):
        raise TableError("the table of actuals needs the columns time and actual")
    table = table.select(name for name in ("series", "time", "actual", OFFSET) if name in table.columns)
    read = read_rows(reader, table)
    for row in sorted(read.refusals):
        raise EventError(read.refusals[row], row + 1, unit="the actuals' row")
    return spelled_rows(read, table)


def _with_outcomes(rows: pl.DataFrame, later: pl.DataFrame | None) -> pl.DataFrame:
    if "time" not in rows.columns:
        if later is not None:
            raise TableError("bounds need a time column to find their actuals in another table")
        return rows
    actual = rows["actual"].fill_null(actuals_for(rows, rows))
    return rows.with_columns(actual=actual if later is None else actuals_for(rows, later).fill_null(actual))


def _replayed(
    reader: Fleet,
    table: pl.DataFrame,
    places: pl.Series,
    bounds: Bounds,
    later: pl.DataFrame | None,
    period: _Period,
) -> Replayed:
    """The rows at these `places` that have bounds, as if the engine had just answered them."""
    table = table[places]
    answers = given_answers(table, bounds)
    level = levels_of(bounds)[0]
    middle = ((answers[f"lower_{level}"] + answers[f"upper_{level}"]) / 2).fill_nan(None)
    own = table.get_column(
        bounds.forecast_among(name for name in table.columns if name not in _FIELDS) or "forecast",
        default=middle,
    )
    events = table.select(name for name in _FIELDS if name in table.columns).with_columns(
        forecast=own.fill_null(middle).replace([-math.inf, math.inf], None)
    )
    read = read_rows(reader, events)
    refusals = [EventError(cause, places[row] + 1, unit="row") for row, cause in read.refusals.items()]
    is_read = ~np.isin(np.arange(table.height), list(read.refusals))
    rows = _with_outcomes(spelled_rows(read, events).filter(is_read), later)
    dated, answers = bool(read.flags & DATED), answers.filter(is_read)
    kept = period.holds(rows, dated) & answers["status"].is_not_null()
    rows, answers = rows.filter(kept), answers.filter(kept)

    # Mornings that overlap send some intervals again.
    first = rows.select(
        pl.struct(pl.exclude("actual")).is_first_distinct() | pl.lit("time" not in rows.columns)
    )
    paths = None
    if "path_status" in answers.columns and "issued" in rows.columns:
        number = pl.when(answers["path_status"].is_not_null() & first.to_series()).then(
            pl.struct("series", "issued").rank("dense")
        )
        paths = rows.select(number.cast(pl.Int64).fill_null(-1)).to_series().to_numpy()
    settings = replace(reader.settings, levels=levels_of(bounds))
    return scored_replay(settings, rows, answers, first.to_series(), dated, refusals, paths)


def _notes(first: Scored) -> list[str]:
    notes, rows = ["The bounds are scored as they were sent; nothing was recomputed."], first.replayed.rows
    rows = rows.unique() if "time" in rows.columns else rows  # Mornings that overlap repeat some.
    if waiting := rows["actual"].null_count():
        notes.append(f"Without an actual: {waiting:,} of {rows.height:,} intervals.")
    return notes
