"""From the caller's kind of frame to polars, and back."""

import re
from collections.abc import Collection
from datetime import date
from typing import Any

import narwhals as nw
import polars as pl

from streamcp.errors import TableError
from streamcp.events.names import SERIES_SEPARATOR, Names
from streamcp.tables.columns import texts
from streamcp.tables.moments import OFFSET
from streamcp.tables.naming import engine_columns, match_columns, nixtla_models, only_forecast, refuse_unread

_ODD_ZONE = re.compile(r"[-+]\d\d?:?(?!00)\d\d|^dateutil/(?!.*UTC)|^tz(?!utc)")
_DATES = ("datetime64", "datetime", "date", "period")  # as pandas calls them


def _wrapped(frame: Any) -> Any:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    try:
        return nw.from_native(frame, eager_only=True)
    except TypeError:
        raise TableError(f"expected a polars, pandas or Arrow table, not {type(frame).__name__}") from None
    except nw.exceptions.DuplicateError as error:
        raise TableError(str(error)) from None


def _with_index(wrapped: Any, names: Names) -> Any:
    """A pandas index counts as columns where it has names, and as `time` if it holds dates."""
    index = nw.maybe_get_index(wrapped)
    if index is None:
        return wrapped
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    added = {
        level.name: level
        for level in levels
        if isinstance(level.name, str) and level.name not in wrapped.columns
    }
    fields = names.match([*wrapped.columns, *added]).fields
    dates = [
        level for level in levels if level.inferred_type in _DATES and (level.name,) not in fields.values()
    ]
    if len(dates) == 1 and "time" not in {*fields, *names.declined}:
        added["time"] = dates[0]
    return _wrapped(wrapped.to_native().assign(**added)) if added else wrapped


def _readable(wrapped: Any, times: Collection[str]) -> Any:
    """The same times and labels in types that polars can take."""
    if wrapped.implementation.is_pandas_like():
        native = wrapped.to_native()
        changed = {name: _pandas_times(native[name]) for name in times if native[name].dtype.kind == "O"}
        changed |= {name: _bin_labels(column) for name, column in native.items() if _holds_bins(column)}
        if changed:
            wrapped = _wrapped(native.assign(**changed))
    # polars knows no zone such as +05:30. All that matters of a zone here is that it is not UTC.
    odd = [name for name in times if _ODD_ZONE.search(getattr(wrapped[name].dtype, "time_zone", "") or "")]
    return (
        wrapped.with_columns(wrapped[name].dt.convert_time_zone("Asia/Kolkata") for name in odd)
        if odd
        else wrapped
    )


def _pandas_times(column: Any) -> Any:
    if str(column.dtype).startswith("period"):
        return column.dt.start_time
    if column.dtype == object:  # Each may have a zone of its own.
        return column.map(
            lambda cell: cell.isoformat() if isinstance(cell, date) else cell, na_action="ignore"
        )
    return column


def _holds_bins(column: Any) -> bool:
    return str(getattr(column.dtype, "categories", column).dtype).startswith("interval")


def _bin_labels(column: Any) -> Any:
    """What `pd.cut` makes, as pandas prints it."""
    return column.astype("category").cat.rename_categories(str)


def forecast_columns(frame: Any, names: Names) -> list[str]:
    """What a backtest compares unless it is told."""
    wrapped = _with_index(_wrapped(frame), names)
    return nixtla_models(wrapped, match_columns(wrapped.columns, names), names) or ["forecast"]


def column_names(frame: Any) -> list[str]:
    return [name for name in _wrapped(frame).columns if isinstance(name, str)]


def possible_forecasts(frame: Any, names: Names) -> list[str]:
    """The columns that play no other role."""
    match = names.match(column_names(frame))
    return [*match.fields.get("forecast", ()), *match.unread]


def numbers_in(frame: Any, columns: list[str]) -> pl.DataFrame:
    """These columns in polars. One that is absent or does not hold numbers comes empty."""
    wrapped = _wrapped(frame)
    return pl.DataFrame(
        wrapped[name].cast(nw.Float64).to_polars()
        if name in wrapped.columns and wrapped[name].dtype.is_numeric()
        else pl.Series(name, dtype=pl.Float64).clear(len(wrapped))
        for name in columns
    )


def nixtla_columns(frame: Any, names: Names, models: Collection[str] = ("forecast",)) -> dict[str, str]:
    """The column behind each of `models`, if the frame is laid out as Nixtla's libraries do it."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.clear()
    if (
        "ds" not in (wrapped := _with_index(_wrapped(frame), names)).columns
        or "unique_id" not in wrapped.columns
    ):
        return {}
    match = match_columns(wrapped.columns, names)
    own = match.fields.get("forecast") or nixtla_models(wrapped, match, names)
    return {model: own[0] if model == "forecast" else model for model in models if own or model != "forecast"}


def to_polars(frame: Any, names: Names | None = None, models: Collection[str] = ()) -> pl.DataFrame:
    """The columns that the engine reads, under its names, and `models`. Others are not converted."""
    names = names or Names()
    wrapped = _with_index(_wrapped(frame), names)
    match = match_columns(wrapped.columns, names, models)
    refuse_unread(wrapped, match, names)
    sources = engine_columns(match)
    sources |= {
        name: (name,) for name in (*models, OFFSET) if name in wrapped.columns and name not in sources
    }
    if not models and (guessed := nixtla_models(wrapped, match, names)):
        sources["forecast"] = (only_forecast(guessed, match),)
    if not sources:
        raise TableError(f"the table needs a forecast column; it has {', '.join(map(str, wrapped.columns))}")
    read = list(dict.fromkeys(name for own in sources.values() for name in own))
    times = [sources[field][0] for field in ("time", "issued") if field in sources]
    try:
        found: pl.DataFrame = _readable(wrapped[:, read], times).to_polars()
    except (TypeError, ValueError) as error:
        raise TableError(f"a column mixes types: {error}") from None
    return pl.DataFrame({field: _joined([found[name] for name in own]) for field, own in sources.items()})


def _joined(parts: list[pl.Series]) -> pl.Series:
    if len(parts) == 1:
        return parts[0]
    spelled = [pl.lit(texts(part).fill_null("")) for part in parts]
    return pl.select(pl.concat_str(spelled, separator=SERIES_SEPARATOR)).to_series()


def like(frame: Any, table: pl.DataFrame) -> Any:
    """A polars table as the same kind of frame as the caller's."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return table
    plain = table.with_columns(pl.col(pl.Enum).cast(pl.String))
    return nw.from_arrow(plain.to_arrow(), backend=nw.get_native_namespace(frame)).to_native()


def attach(frame: Any, columns: pl.DataFrame) -> Any:
    """The caller's frame with these columns added, or replaced where it has their names."""
    added = nw.from_native(like(frame, columns), eager_only=True)
    return _wrapped(frame).with_columns(*added.iter_columns()).to_native()


def stack(frames: list[Any]) -> Any:
    if len(frames) == 1:
        return frames[0]
    return nw.maybe_reset_index(nw.concat([_wrapped(frame) for frame in frames], how="diagonal")).to_native()
