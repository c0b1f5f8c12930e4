"""Input that workers read a chunk at a time: Parquet on disk, or a table that is already loaded."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import Choices, Loaded, names
from streamcp_connectors.files.columns.grouping import is_pair, naming
from streamcp_connectors.files.columns.roles import Columns
from streamcp_connectors.files.formats.parquet import reading_parquet
from streamcp_connectors.files.loading import arguments_for, load_sheets
from streamcp_connectors.files.rows.canonical import POSITION, Part, convert, series_notes
from streamcp_connectors.files.rows.issuing import with_issue_times
from streamcp_connectors.files.rows.times import is_zoned
from streamcp_connectors.files.sheet import BadRow, Sheet
from streamcp_connectors.large.parquet import ParquetRows
from streamcp_connectors.large.spill import ROW

SAMPLE_BLOCKS, BLOCK_ROWS = 16, 500

Unread = list[tuple[int, str]]  # rows that could not be read, with the cause


class TableSource:
    """Files that have been loaded. A chunk is the rows themselves."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self.height = loaded.frame.height
        self.bad_rows = loaded.bad_rows
        self.bad_row = loaded.bad_row
        self.names = [sheet.name for sheet in loaded.sheets]

    def chunks(self, rows: int) -> list[Any]:
        table = self.loaded.table.with_row_index(ROW).cast({ROW: pl.Int64})
        return list(table.iter_slices(rows))

    @staticmethod
    def read(chunk: pl.DataFrame) -> tuple[pl.DataFrame, Unread]:
        return chunk, []

    def series_notes(self, sizes: pl.DataFrame) -> list[str]:
        return []  # `loaded` has them.


@dataclass(frozen=True)
class ParquetSource:
    """A dataset whose columns and formats were decided once, from a sample. A chunk is a range of rows."""

    rows: ParquetRows
    loaded: Loaded  # the sample
    sample: pl.DataFrame  # its cells, which go along with each chunk so that all are read alike
    choices: Choices
    timezone: str | None
    time_unit: str | None
    bad_rows: tuple[BadRow, ...] = ()

    @classmethod
    def open(cls, rows: ParquetRows, choices: Choices, **options: Any) -> "ParquetSource | None":
        """`options` are those of `files.load`. None if the files must be told apart, joined or altered."""
        if (
            is_pair(rows.inputs, choices)
            or choices.where
            or choices.date
            or choices.aggregate in ("sum", "mean")
        ):
            return None
        with reading_parquet(rows.name):
            cells = _sample(rows, choices)
        cells, positions = cells.drop(ROW), cells[ROW] + 1
        sheet = Sheet(rows.name, cells, positions, "row", verbatim=True, notes=rows.notes)
        loaded = load_sheets([sheet], choices, **options)
        if len(rows.inputs) > 1 and "series" not in loaded.frame.columns:
            return None
        loaded.arguments = arguments_for(rows.inputs, choices, loaded)
        used = {header for headers in loaded.columns[rows.name].values() for header in headers}
        kept = [name for name in cells.columns if name in used or names.is_end(name)]
        if "series" in loaded.frame.columns:
            of_sample = series_notes(loaded.frame["series"].value_counts(), rows.name)
            loaded.notes = [note for note in loaded.notes if note not in of_sample]
        zone, unit = options.get("timezone"), options.get("time_unit")
        return cls(rows, loaded, cells[kept], choices, zone, unit)

    @property
    def height(self) -> int:
        return self.rows.height

    @property
    def names(self) -> list[str]:
        return self.rows.inputs

    def series_notes(self, sizes: pl.DataFrame) -> list[str]:
        return series_notes(sizes, self.rows.name)

    def bad_row(self, row: int, cause: str) -> BadRow:
        return self.rows.bad_row(row, cause)

    def chunks(self, rows: int) -> list[Any]:
        return [range(start, start + rows) for start in range(0, self.height, rows)]

    def read(self, chunk: range) -> tuple[pl.DataFrame, Unread]:
        with reading_parquet(self.rows.name):
            cells = self.rows.scan(chunk.start, chunk.stop).select(self.sample.columns).collect()
            cells = pl.concat([self.sample, cells], rechunk=True)
        part = self._convert(cells, chunk.start - self.sample.height)
        own = pl.col(POSITION) >= chunk.start
        frame = part.frame.filter(own).rename({POSITION: ROW})
        if self.loaded.issued_at:
            frame = self._with_issued(frame, self.loaded.issued_at)
        expected = self.loaded.frame.drop("issued", strict=False).schema
        if part.chosen != self.loaded.chosen[self.rows.name] or frame[expected.names()].schema != expected:
            raise TableError(
                f"{self.bad_row(chunk.start, '').where} and those after it spell times or numbers in another "
                "way than other rows; store them as Parquet's own types, or give --day-first or --decimal"
            )
        unread = part.refused.filter(own).select(POSITION, "cause").rows()
        return frame[[*self.loaded.table.columns, ROW]], unread

    def _convert(self, cells: pl.DataFrame, first_row: int) -> Part:
        positions = pl.int_range(first_row, first_row + cells.height, eager=True)
        sheet = Sheet(self.rows.name, cells, positions, "row", verbatim=True)
        files = pl.zeros(cells.height, pl.UInt32, eager=True)
        with naming(sheet.name):
            return convert(
                sheet, files, Columns(self.loaded.columns[sheet.name]), self.choices, self.timezone
            )

    def _with_issued(self, frame: pl.DataFrame, rule: str) -> pl.DataFrame:
        """A rule gives clock readings unless one would be unclear. Every chunk must make the same choice."""
        zone = self.loaded.timezone
        frame = with_issue_times(frame, rule, zone, self.time_unit)
        if zone and not is_zoned(frame["issued"]):
            years = pl.datetime_range(datetime(2005, 1, 1), datetime(2025, 1, 1), "1h", eager=True)
            if is_zoned(with_issue_times(years.to_frame("time"), rule, zone, None)["issued"]):
                return frame.with_columns(pl.col("issued").dt.replace_time_zone(zone))
        return frame


Source = TableSource | ParquetSource


def _sample(rows: ParquetRows, choices: Choices) -> pl.DataFrame:
    """Rows from all over the dataset, from which the columns are recognised as they would be from all."""

    def numbered(start: int, stop: int) -> pl.LazyFrame:
        return rows.scan(start, stop).with_row_index(ROW).with_columns(pl.col(ROW).cast(pl.Int64) + start)

    everything = numbered(0, rows.height)
    if rows.height <= 2 * SAMPLE_BLOCKS * BLOCK_ROWS:
        return everything.collect()
    starts = [block * (rows.height - BLOCK_ROWS) // (SAMPLE_BLOCKS - 1) for block in range(SAMPLE_BLOCKS)]
    cells = pl.concat(pl.collect_all(numbered(start, start + BLOCK_ROWS) for start in starts))
    for name in cells.columns:
        if not cells[name].count():
            cells = cells.vstack(everything.drop_nulls(name).head(BLOCK_ROWS).collect(engine="streaming"))
    strengths = {name: names.strength("series", name) for name in rows.schema}
    if choices.series or max(strengths.values()) >= names.USUAL:
        return cells
    # A name such as "station" means the series only if its values repeat, which a sample need not show.
    for name in filter(strengths.get, rows.schema):
        cells = cells.drop(name) if rows.count_distinct([name]) > rows.height / 2 else cells
    return pl.concat([cells, cells])
