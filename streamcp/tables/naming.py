"""Which of a frame's columns hold which field, and the frames that would be misread in silence."""

from collections.abc import Collection
from typing import Any

import narwhals as nw

from streamcp.errors import TableError
from streamcp.events.fields import ENTRIES
from streamcp.events.names import (
    Match,
    Names,
    ambiguous,
    holds_a_date,
    how_to_name,
    is_named_like_a_series,
    unread_series,
    unread_time,
)
from streamcp.tables.bounds import find_bounds


def match_columns(columns: Collection[object], names: Names, models: Collection[str] = ()) -> Match:
    """`models` are forecast columns that keep their own names."""
    match = names.match(name for name in columns if name == "forecast" or name not in models)
    if match.objection:
        raise TableError(match.objection)
    return match


def engine_columns(match: Match) -> dict[str, tuple[str, ...]]:
    """The caller's columns behind each that the engine reads. Only `series` may have several."""
    flat = {
        ENTRIES[field].prefix + name: (column,)
        for field, entries in match.entries.items()
        for name, column in entries.items()
    }
    return match.fields | flat


def nixtla_models(frame: Any, match: Match, names: Names) -> list[str]:
    """Nixtla's libraries name each forecast column after its model, and its bounds such as `ARIMA-lo-90`."""
    given = {*match.fields, *match.entries, *names.declined}
    if match.fields.get("time") != ("ds",) or given & {"forecast", "quantiles", "probabilities", "lower"}:
        return []
    floats = [name for name in match.unread if frame[name].dtype.is_float()]
    bounds = {name for found in find_bounds(floats) for name in found.columns}
    return [name for name in floats if name not in bounds and "-lo-" not in name and "-hi-" not in name]


def only_forecast(models: list[str], match: Match) -> str:
    if len(models) > 1:
        raise TableError(ambiguous("forecast", models))
    if "actual" in match.fields and "issued" not in match.fields:  # It may be a regressor beside outcomes.
        raise TableError(
            f"if {models[0]!r} is the forecast, {how_to_name('forecast', models[0])}; if not, drop it"
        )
    return models[0]


def refuse_unread(frame: Any, match: Match, names: Names) -> None:
    """Passing over a time or a series would look ahead or merge series, and nothing would show it."""
    lacking = {"time", "series"} - match.fields.keys() - names.declined
    for name in match.unread if lacking else ():
        dtype, values = frame[name].dtype, frame[name].drop_nulls()
        is_date = (
            dtype in (nw.Date, nw.Datetime)
            or str(getattr(values.to_native(), "dtype", "")).startswith("period")
            or any(holds_a_date(name, one) for one in values[:1].to_list())
        )
        if "time" in lacking and is_date:
            raise TableError(unread_time(name))
        if (
            "series" in lacking
            and is_named_like_a_series(name)
            and not (dtype.is_float() or dtype.is_nested())
        ):
            seen = list(dict.fromkeys(map(str, values.to_list())))
            if 1 < len(seen) < len(values):  # A column with a new value in each row numbers the rows.
                raise TableError(unread_series(name, seen[0][:60], seen[1][:60]))
