"""Intervals to a file, in the format that its extension names."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from streamcp.errors import SettingsError, TableError
from streamcp.state import is_state_file, replacing
from streamcp_connectors.files.rows.times import as_instants, to_utc
from streamcp_connectors.stdout import while_read

COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}
TEXT_FORMATS = {".csv", ".tsv", ".jsonl", ".ndjson"}
BLOCK_ROWS = 250_000
EXCEL_ROWS = 1_048_575
# A spreadsheet evaluates a cell that starts like this, unless it is only a number.
FORMULA = r"^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r]"
NUMBER = r"^[-+]?[0-9]+(\.[0-9]+)?$"


def check_destination(flag: str, path: str | Path, sources: Iterable[str | Path]) -> None:
    """Refuse, before the work is done, a path that cannot be written or that is one of the inputs."""
    path = Path(path)
    if path.is_dir():
        raise SettingsError(f"{flag} {path} is a folder; name a file")
    if not path.parent.is_dir():
        raise SettingsError(f"{flag} {path}: there is no folder {path.parent}")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in sources):
        raise SettingsError(f"{flag} {path} would overwrite an input; choose another name")
    if flag != "--state" and is_state_file(path):
        raise SettingsError(f"{flag} {path} would overwrite a saved state; choose another name")
    if path.suffix == ".parquet" and any(
        Path(source).resolve() in path.resolve().parents for source in sources
    ):
        raise SettingsError(f"{flag} {path} would become part of an input; choose another folder")


def format_of(path: str | Path) -> tuple[str, str]:
    """The format's extension and the compression's. Standard output gets CSV."""
    if str(path) == "-":
        return ".csv", ""
    *_, inner, outer = "", "", *(suffix.lower() for suffix in Path(path).suffixes)
    if outer in COMPRESSIONS and inner in TEXT_FORMATS:
        return inner, outer
    if outer in {*TEXT_FORMATS, ".parquet", ".xlsx"}:
        return outer, ""
    raise SettingsError(f"--out {path}: end the name in .parquet, .csv, .tsv, .jsonl or .xlsx")


def write_table(
    frame: pl.DataFrame, path: str | Path, then: Callable[[], object] = lambda: None, zone: str | None = None
) -> None:
    """Write the file whole or not at all. It takes its place only once `then` has succeeded too.

    `zone` is that of the clock readings. Where one occurs twice, text gives its column offsets. Parquet does
    not, since a column's type must not change on one morning of the year.
    """
    for role in ("time", "issued") if zone and format_of(path)[0] != ".parquet" else ():
        times = frame.get_column(role, default=pl.Series())
        if times.dtype == pl.Datetime and to_utc(times, zone).null_count() > times.null_count():
            frame = as_instants(frame, role, zone).with_columns(pl.col(role).dt.convert_time_zone(str(zone)))
    starts = range(0, max(frame.height, 1), BLOCK_ROWS)
    write_blocks((frame.slice(start, BLOCK_ROWS) for start in starts), frame.height, path, then)


def write_blocks(
    blocks: Iterator[pl.DataFrame], height: int, path: str | Path, then: Callable[[], object] = lambda: None
) -> None:
    """`write_table` for `height` rows that come a block at a time, and need not fit in memory."""
    kind, compression = format_of(path)
    check_height(height, path)
    if str(path) == "-":
        with while_read():
            _write(blocks, kind, sys.stdout.buffer)
        then()
        return
    with replacing(path) as draft:
        try:
            with _compressing(draft, compression) as stream:
                _write(blocks, kind, stream)
            draft.flush()
        except (OSError, pl.exceptions.ComputeError) as error:  # the second is polars' full disk
            raise TableError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None
        then()


def _compressing(stream: IO[bytes], compression: str) -> AbstractContextManager[IO[bytes]]:
    from xopen import xopen

    return xopen(stream, "wb", threads=0, format=compression[1:]) if compression else nullcontext(stream)


def check_height(height: int, path: str | Path) -> None:
    if height > EXCEL_ROWS and format_of(path)[0] == ".xlsx":
        raise TableError(f"a worksheet holds {EXCEL_ROWS:,} rows, not {height:,}; write .parquet or .csv")


def _write(blocks: Iterator[pl.DataFrame], kind: str, stream: IO[bytes]) -> None:
    if kind == ".parquet":
        first = next(blocks)
        rows = register_io_source(lambda *_: chain([first], blocks), schema=first.schema)
        rows.sink_parquet(stream)
    elif kind == ".xlsx":
        _write_excel(_flat(pl.concat(blocks)), stream)
    else:
        for index, block in enumerate(blocks):
            stream.write(_as_text(block, kind, header=index == 0))


def _as_text(frame: pl.DataFrame, kind: str, header: bool) -> bytes:
    text = io.BytesIO()
    if kind in (".jsonl", ".ndjson"):
        _iso_times(frame, cs.datetime()).write_ndjson(text)
    else:
        _iso_times(_defuse(_flat(frame)), cs.datetime()).write_csv(
            text, include_header=header, separator="\t" if kind == ".tsv" else ","
        )
    return text.getvalue()


def _iso_times(frame: pl.DataFrame, which: cs.Selector) -> pl.DataFrame:
    zoned = cs.datetime(time_zone="*")
    return frame.with_columns(
        (which & zoned).dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"),
        (which - zoned).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
    )


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Sets of labels and probabilities as JSON text."""
    as_json = [
        column.to_frame("v").to_struct(column.name).struct.json_encode().str.slice(5).str.head(-1)
        for column in frame
        if column.dtype.is_nested()
    ]
    return frame.with_columns(as_json).cast({cs.categorical() | cs.enum(): pl.String})


def _defuse(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    risky = cs.string().str.contains(FORMULA) & ~cs.string().str.contains(NUMBER)
    frame = frame.with_columns(pl.when(risky).then("'" + cs.string()).otherwise(cs.string()).name.keep())
    return frame.rename(lambda name: f"'{name}" if re.search(FORMULA, name) else name)


def _write_excel(frame: pl.DataFrame, stream: IO[bytes]) -> None:
    import xlsxwriter

    # Excel has neither time zones nor infinity. An empty bound is an unbounded side.
    frame = _iso_times(frame, cs.datetime(time_zone="*")).with_columns(
        pl.when(cs.float().is_finite()).then(cs.float())
    )
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(stream, options) as book:
        sheet = book.add_worksheet("intervals")
        # Left to itself the writer makes formulas and links of text that looks like them.
        sheet.add_write_handler(str, _write_text)
        sheet.set_column(0, frame.width - 1, 19)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for index, row in enumerate(frame.iter_rows(), 1):
            sheet.write_row(index, 0, row)


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    return sheet.write_string(row, column, text, *style)
