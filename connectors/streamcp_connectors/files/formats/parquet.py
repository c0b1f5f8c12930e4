"""Parquet files and folders as one run of rows under one schema, any range of which can be read."""

import io
import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import polars as pl

from streamcp.errors import TableError
from streamcp.ledger import label_text
from streamcp_connectors.files.formats.folders import Partition, partition_of, parts_of, typed
from streamcp_connectors.files.formats.sources import ARROW_STREAM_MAGIC
from streamcp_connectors.files.limits import MAX_PARQUET_CELLS
from streamcp_connectors.files.sheet import Sheet, check_width, quoted

Content = bytes | Path
Layout = tuple[tuple[str, pl.DataType | None], ...]  # A file's columns and their types. None is INT96.

_ROW = "\n row in run"
_MOST_DIGITS = 38  # of a decimal that polars can read


@dataclass(frozen=True)
class Dataset:
    parts: list[Content]
    layouts: list[Layout]  # each part's
    partitions: pl.DataFrame  # a row for each part: the values that its folder's name gives
    starts: list[int]  # each part's first row, and then the end
    schema: pl.Schema
    notes: list[str]

    @classmethod
    def open(cls, content: Content) -> "Dataset":
        """Only the files' footers are read."""
        notes: list[str] = []
        found = _found(content, notes)
        known: dict[Layout, Layout] = {}  # Parts share one copy of a layout.
        layouts, heights = [], []
        for part in found:
            scan = _open([part])
            layout = tuple(
                (name, _true_type(part, name, kind)) for name, kind in scan.collect_schema().items()
            )
            layouts.append(known.setdefault(layout, layout))
            heights.append(scan.select(pl.len()).collect(engine="in-memory").item())
        examples = dict(zip(reversed(layouts), reversed(found), strict=True))
        schema = _shared_schema(
            {examples[one]: _scan([examples[one]], one).collect_schema() for one in known}
        )
        keys = dict.fromkeys(key for partition in found.values() for key in partition if key not in schema)
        partitions = pl.DataFrame(
            [typed(key, [values.get(key) for values in found.values()]) for key in keys]
        )
        parts = [part.absolute() if isinstance(part, Path) else part for part in found]
        starts = list(accumulate(heights, initial=0))
        return cls(parts, layouts, partitions, starts, pl.Schema(schema | partitions.schema), notes)

    @property
    def height(self) -> int:
        return self.starts[-1]

    def scan(self, start: int, stop: int) -> pl.LazyFrame:
        stop, scans = min(stop, self.height), [pl.LazyFrame(schema=self.schema)]
        places = range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))
        for layout, alike in groupby(places, self.layouts.__getitem__):
            run = list(alike)
            first, end, skipped = run[0], run[-1] + 1, max(start - self.starts[run[0]], 0)
            rows = _scan(self.parts[first:end], layout).slice(skipped, stop - self.starts[first] - skipped)
            own = dict(layout)
            added = {name: pl.lit(None, kind) for name, kind in self.schema.items() if name not in own}
            if self.partitions.width:
                rows = rows.with_row_index(_ROW, skipped)
                ends = pl.Series(self.starts[first + 1 : end + 1]) - self.starts[first]
                part = pl.col(_ROW).map_batches(partial(_place_among, ends), pl.UInt32, is_elementwise=True)
                added |= {
                    values.name: part.map_batches(values.gather, values.dtype, is_elementwise=True)
                    for values in self.partitions[first:end]
                }
            scans.append(
                rows.with_columns(**added).select(pl.selectors.by_name(*self.schema)).cast(self.schema)
            )
        return pl.concat(scans, parallel=False)


def _place_among(ends: pl.Series, rows: pl.Series) -> pl.Series:
    return ends.search_sorted(rows.cast(pl.Int64), "right")


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise TableError(f"{name} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def read_parquet(name: str, content: Content) -> Sheet:
    with reading_parquet(name):
        dataset = Dataset.open(content)
        check_width(name, len(dataset.schema))
        if (size := len(dataset.schema) * dataset.height) > MAX_PARQUET_CELLS:
            raise TableError(f"{name} has {size:,} cells; the limit in memory is {MAX_PARQUET_CELLS:,}")
        cells = dataset.scan(0, dataset.height).collect()
    positions = pl.int_range(1, cells.height + 1, eager=True)
    return Sheet(name, cells, positions, "row", verbatim=True, notes=dataset.notes)


def read_arrow(name: str, content: bytes) -> Sheet:
    """Feather, or an Arrow stream. By way of Parquet, its types are read as that format's are."""
    import pyarrow as pa
    from pyarrow import feather, parquet

    try:
        is_stream = content.startswith(ARROW_STREAM_MAGIC)
        table = (
            pa.ipc.open_stream(content).read_all() if is_stream else feather.read_table(io.BytesIO(content))
        )
        parquet.write_table(table, copy := io.BytesIO())
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"{name} cannot be read as Feather or Arrow: {error}") from None
    return read_parquet(name, copy.getvalue())


def _found(content: Content, notes: list[str]) -> dict[Content, Partition]:
    if isinstance(content, bytes):
        return {content: {}}
    return dict(parts_of(content, notes).items()) if content.is_dir() else {content: partition_of(content)}


def _open(parts: list[Content]) -> pl.LazyFrame:
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")  # Or it panics at a zone such as +05:30.
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)  # type: ignore[arg-type]


def _true_type(part: Content, name: str, kind: pl.DataType) -> pl.DataType | None:
    return None if kind == pl.Datetime("ns", None) and _is_int96(part, name) else kind


def _scan(parts: list[Content], layout: Layout) -> pl.LazyFrame:
    """Files of one layout, with their columns in types that every later step can take."""
    scan, columns = _open(parts), []
    for name, kind in layout:
        column = pl.selectors.by_name(name).as_expr()
        if isinstance(kind, pl.Decimal) and kind.precision > _MOST_DIGITS:
            texts = pl.defer(partial(_wide_decimals, parts, name), schema={name: pl.String})
            scan = pl.concat([scan.drop(pl.selectors.by_name(name)), texts], how="horizontal")
        elif kind == pl.Binary:
            columns.append(column.map_batches(_as_text, pl.String, is_elementwise=True))
        elif isinstance(kind, pl.Datetime) and (kind.time_zone or "").startswith(("+", "-")):
            offset = datetime.strptime(str(kind.time_zone), "%z").utcoffset()
            clock = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None) + offset
            columns.append(clock.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.f{kind.time_zone}"))
        elif isinstance(kind, pl.Extension) and kind.ext_name() == "pandas.period":
            if not find_spec("pandas"):
                raise TableError(
                    f"the column {quoted(name)} holds pandas' periods; install pandas to read it"
                )
            starts = partial(_period_starts, json.loads(kind.ext_metadata() or "")["freq"])
            columns.append(column.ext.storage().map_batches(starts, pl.Datetime("us"), is_elementwise=True))
        elif kind is None:
            columns.append(column.dt.cast_time_unit("us").dt.replace_time_zone("UTC"))
    return scan.with_columns(columns) if columns else scan


def _period_starts(frequency: str, ordinals: pl.Series) -> pl.Series:
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pl.Series(periods.start_time.to_numpy("datetime64[us]"))


def _as_text(column: pl.Series) -> pl.Series:
    values = column.drop_nulls().unique()
    texts = [value.hex() if len(value) > 500 else label_text("a name", value) for value in values]
    return column.replace_strict(
        values, pl.Series(texts, dtype=pl.String), default=None, return_dtype=pl.String
    )


def _with_pyarrow(part: Content) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(io.BytesIO(part) if isinstance(part, bytes) else part)


def _is_int96(part: Content, name: str) -> bool:
    """Spark stores instants so by default, with no mark of a zone. Arrow's writers say what they mean."""
    if "ARROW:schema" in pl.read_parquet_metadata(part):
        return False
    with _with_pyarrow(part) as file:
        return any((column.path, column.physical_type) == (name, "INT96") for column in file.schema)


def _wide_decimals(parts: list[Content], name: str) -> pl.DataFrame:
    """As text, without the zeros that pad them."""
    texts = [pl.Series(name, _with_pyarrow(part).read([name])[0].cast("string")) for part in parts]
    return pl.concat(texts).str.replace(r"\.0*$|(\.[0-9]*[1-9])0+$|^(0)E.*", "${1}${2}").to_frame()


def _shared_schema(schemas: dict[Content, pl.Schema]) -> pl.Schema:
    """Every part's columns, each in a type that holds all its parts' values."""
    kinds: dict[str, dict[str, Content]] = {}
    for part, schema in schemas.items():
        for name, dtype in schema.items():
            if dtype != pl.Null:
                kinds.setdefault(name, {}).setdefault(_kind(dtype), part)
    for name, seen in kinds.items():
        if len(seen) > 1:
            (one, here), (other, there), *_ = seen.items()
            raise TableError(f"the column {quoted(name)} holds {one} in {here!s}, but {other} in {there!s}")
    layouts = [pl.DataFrame(schema=schema) for schema in schemas.values()]
    if len(layouts) > 1:
        zoned = pl.selectors.datetime(time_zone="*")
        layouts = [layout.with_columns(zoned.dt.convert_time_zone("UTC")) for layout in layouts]
    return pl.concat(layouts, how="diagonal_relaxed").schema


def _kind(dtype: pl.DataType) -> str:
    if dtype in (pl.Datetime, pl.Date):
        return "times with a zone" if getattr(dtype, "time_zone", None) else "times without a zone"
    if dtype.is_nested():
        return "lists or objects"
    return "durations" if dtype == pl.Duration else "numbers or text"
