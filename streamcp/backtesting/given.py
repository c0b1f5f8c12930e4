"""Bounds that a table already holds, in the columns that the engine would have given them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamcp.backtesting.scored import Scored
from streamcp.backtesting.trials import Comparison, Trial
from streamcp.errors import TableError
from streamcp.events.names import Names
from streamcp.settings.settings import nearest_to_90
from streamcp.tables.answers import STATUS
from streamcp.tables.bounds import PATH_TARGETS, PROPHET, Bounds, find_bounds
from streamcp.tables.columns import floats
from streamcp.tables.frames import column_names, numbers_in, possible_forecasts

PROPHET_LEVEL = 80  # Its default `interval_width`.


def at_levels(bounds: Bounds, levels: Sequence[float]) -> tuple[Bounds, list[str]]:
    """The bounds at those of `levels` that they have, or else at their own; and what was assumed."""
    if None not in bounds.sides:
        shared = {level: pair for level, pair in bounds.sides.items() if level in levels}
        return replace(bounds, sides=shared or bounds.sides), []
    lower, upper = pair = bounds.sides[None]
    if len(levels) == 1:
        return replace(bounds, sides={levels[0]: pair}), []
    if not has_known_level(bounds):
        raise TableError(
            f"{lower!r} and {upper!r} state no level; give it, as in --levels 90 (in Python, levels=90)"
        )
    return replace(bounds, sides={PROPHET_LEVEL: pair}), [
        f"{lower} and {upper} are taken as {PROPHET_LEVEL}% bounds, which is Prophet's default."
        f" If they are not, name them like {lower}_95."
    ]


def given_answers(table: pl.DataFrame, bounds: Bounds) -> pl.DataFrame:
    """The bounds under our names, and `status`, which is null for a row that lacks any of them."""
    status = pl.repeat(None, table.height, dtype=STATUS, eager=True)
    if bounds.are_ours and "status" in table.columns:
        status = table["status"].cast(pl.String).cast(STATUS, strict=False)
    columns = _sides(table, bounds.sides, "", status)
    if bounds.are_ours:
        columns += [pl.Series(name, floats(table[name])) for name in record_quantiles(table.columns)]
    if bounds.are_ours and {"path_status", *path_columns(bounds)} <= set(table.columns):
        of_path = table["path_status"].cast(pl.String).cast(STATUS, strict=False)
        for target in PATH_TARGETS:
            columns += _sides(table, bounds.sides, f"{target}_", of_path)
        columns.append(of_path)
    is_whole = pl.all_horizontal(pl.col("^(lower|upper)_.*$").is_not_nan())
    answers = pl.DataFrame([*columns, status.fill_null("ok").alias("status")])
    return answers.select(pl.when(is_whole).then(pl.col(name)) for name in answers.columns)


def _sides(
    table: pl.DataFrame, sides: dict[float | None, tuple[str, str]], prefix: str, status: pl.Series
) -> list[pl.Series]:
    """JSON and Excel leave an unbounded side empty. Quantiles that cross are put in order."""
    may_be_unbounded, columns = (status != "ok").fill_null(False).to_numpy(), []
    for level, pair in sides.items():
        lower, upper = (
            np.where(np.isnan(values := floats(table[prefix + name])) & may_be_unbounded, infinity, values)
            for name, infinity in zip(pair, (-math.inf, math.inf), strict=True)
        )
        columns += [
            pl.Series(f"{prefix}lower_{level}", np.minimum(lower, upper)),
            pl.Series(f"{prefix}upper_{level}", np.maximum(lower, upper)),
        ]
    return columns


def record_quantiles(headers: Sequence[str]) -> list[str]:
    return [
        name for name in headers if name.startswith("quantile_") and name[9:].replace(".", "", 1).isdigit()
    ]


def path_columns(bounds: Bounds) -> list[str]:
    return [f"{target}_{name}" for target in PATH_TARGETS for name in bounds.columns]


def has_known_level(bounds: Bounds) -> bool:
    return None not in bounds.sides or bounds.stem == PROPHET


def levels_of(bounds: Bounds) -> tuple[float, ...]:
    return tuple(filter(None, bounds.sides))


@dataclass(frozen=True)
class Given:
    """Bounds in a backtest's table, which are scored on the rows of their forecast column's first trial."""

    model: str
    method: str
    bounds: Bounds
    notes: list[str]

    def beside(self, trial: Trial, frame: Any) -> Scored:
        answers = given_answers(numbers_in(frame, self.bounds.columns), self.bounds)
        answers = answers.with_columns(
            scored=trial.replayed.answers["scored"] & answers["status"].is_not_null()
        )
        replayed, names = replace(trial.replayed, answers=answers), trial.names | {"method": self.method}
        return Scored(self.model, self.method, levels_of(self.bounds), replayed, names)


def given_in(frame: Any, comparison: Comparison) -> list[Given]:
    models, ours, names = comparison.models, comparison.settings.levels, Names(comparison.settings.names)
    headers, found = column_names(frame), list[Given]()
    compared = (*models, *(names.match(headers).fields.get("forecast", ()) if "forecast" in models else ()))
    for bounds in filter(has_known_level, find_bounds(headers)):
        if not bounds.belong_to(compared, possible_forecasts(frame, names)):
            continue
        bounds, assumed = at_levels(bounds, () if None in bounds.sides else ours)
        name, level = unused_name(bounds, found), nearest_to_90(levels_of(bounds))
        remedy = "" if level in ours else f" To compare at their level, give --levels {level}."
        note = f"The {name} are those in {' and '.join(bounds.sides[level])}, as they stand.{remedy}"
        found.append(Given(bounds.forecast_among(models) or models[0], name, bounds, [note, *assumed]))
    return found


def unused_name(bounds: Bounds, others: Sequence[Scored | Given]) -> str:
    is_taken = any(other.method == bounds.name for other in others)
    return f"{bounds.columns[0]} bounds" if is_taken else bounds.name
