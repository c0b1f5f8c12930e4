"""From the caller's kind of frame to polars, and back."""

import re
from collections.abc import Collection
from datetime import date
from typing import Any

import narwhals as nw
import polars as pl

from streamcp.errors import TableError

_FIELDS = {"series", "time", "issued", "horizon", "group", "forecast", "actual", "x", "probabilities"}
_FIELDS |= {"scale", "lower", "upper", "weight"}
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


def _is_input(name: object) -> bool:
    return name in _FIELDS or str(name).startswith(("x_", "p_"))


def _refuse_misspelt(columns: Collection[object]) -> None:
    """Passing over one of these would merge series or look ahead, and nothing would show it."""
    for name in columns:
        meant = str(name).strip().lower()
        if meant in ("series", "time", "issued", "horizon") and meant not in columns:
            raise TableError(f"rename the column {name!r} to {meant!r}, or drop it")


def _with_index(wrapped: Any) -> Any:
    """A pandas index counts as columns where it has their names, and as `time` if it holds dates."""
    index = nw.maybe_get_index(wrapped)
    if index is None:
        return wrapped
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    found = {level.name: level for level in levels if level.name in _FIELDS}
    dates = [level for level in levels if level.inferred_type in _DATES and level.name not in _FIELDS]
    if len(dates) == 1:
        found.setdefault("time", dates[0])
    added = {name: level for name, level in found.items() if name not in wrapped.columns}
    return _wrapped(wrapped.to_native().assign(**added))


def _readable(wrapped: Any) -> Any:
    """The same times in types that polars can take."""
    if wrapped.implementation.is_pandas_like():
        native = wrapped.to_native()
        times = {name: _pandas_times(native[name]) for name in ("time", "issued") if name in native}
        wrapped = _wrapped(native.assign(**times))
    # polars knows no zone such as +05:30. All that matters of a zone here is that it is not UTC.
    odd = [
        name
        for name, kind in wrapped.schema.items()
        if _ODD_ZONE.search(getattr(kind, "time_zone", "") or "")
    ]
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


def to_polars(frame: Any, also: Collection[str] = ()) -> pl.DataFrame:
    """The columns that the engine reads. Others may hold anything, so they are not converted."""
    wrapped = _with_index(_wrapped(frame))
    _refuse_misspelt(wrapped.columns)
    names = [name for name in wrapped.columns if _is_input(name) or name in also]
    if not names:
        raise TableError(f"the table needs a forecast column; it has {', '.join(map(str, wrapped.columns))}")
    try:
        converted: pl.DataFrame = _readable(wrapped.select(names)).to_polars()
    except (TypeError, ValueError) as error:
        raise TableError(f"a column mixes types: {error}") from None
    return converted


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
    return nw.maybe_reset_index(nw.concat([_wrapped(frame) for frame in frames])).to_native()
