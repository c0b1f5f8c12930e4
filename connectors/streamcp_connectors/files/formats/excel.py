"""Workbooks, read as text so that they go through the same checks as CSV."""

import io
import re
import string
import zipfile
import zlib
from datetime import datetime, timedelta
from typing import IO, TYPE_CHECKING

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.formats import layout, trimming
from streamcp_connectors.files.formats.sources import ZIP_MAGIC
from streamcp_connectors.files.limits import MAX_ROWS_ABOVE_HEADER, MAX_SHEET_CELLS
from streamcp_connectors.files.sheet import DoubtError, Sheet, check_width, listed, quoted

if TYPE_CHECKING:
    from fastexcel import ExcelReader

FILLED_CELL = re.compile(rb' r="([A-Z]{1,7}[0-9]{1,10})"[^<>/]*>')
ERROR_VALUE = re.compile(rb"(<(?:\w+:)?v>)#[A-Z_]+[!?]?(?=<)")
SETTINGS, FROM_1904 = "xl/workbook.xml", re.compile(rb"date1904=.(1|true)")
MOST_DRIFT = timedelta(milliseconds=100)
DIGITS, LETTERS = string.digits.encode(), string.ascii_uppercase.encode()


def read_excel(name: str, data: bytes, choices: Choices) -> Sheet:
    import fastexcel

    def open_table(data: bytes) -> tuple["ExcelReader", str, pl.DataFrame]:
        book = fastexcel.read_excel(data)
        title = _choose_sheet(name, book, choices)
        return book, title, _grid(name, book, title)

    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(ZIP_MAGIC) else None
        if archive:
            _check_extent(name, archive)
        try:
            book, title, grid = open_table(data)
        except fastexcel.CalamineError:
            if not archive:
                raise
            book, title, grid = open_table(_with_old_errors(archive))
        is_1904 = archive and SETTINGS in archive.namelist() and FROM_1904.search(archive.read(SETTINGS))
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).splitlines()[0]
        raise TableError(f"{name} is damaged, protected or not a workbook: {cause}") from None
    header, titles = layout.read_header(name, grid.head(MAX_ROWS_ABOVE_HEADER + 20).rows(), choices.headers)
    cells = grid[header + 1 :]
    cells.columns = layout.column_names(titles)
    sheet = Sheet(name, cells, pl.int_range(header + 2, grid.height + 1, eager=True), "row")
    sheet.point_is_decimal = not _has_grouped_text(book, title, cells, header + 1)
    sheet.day_zero = datetime(1904, 1, 1) if is_1904 else sheet.day_zero
    if len(book.sheet_names) > 1:
        sheet.notes.append(f"Read the sheet {quoted(title)} of {name}.")
    return trimming.trim(sheet)


def _check_extent(name: str, archive: zipfile.ZipFile) -> None:
    """The reader allocates a sheet's whole rectangle, so one stray cell far away could exhaust memory."""
    for member in archive.namelist():
        if member.startswith("xl/worksheets/"):
            letters, rows = _last_cell(archive.open(member))
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
            if rows * columns > MAX_SHEET_CELLS:
                raise TableError(
                    f"{name} has a sheet that reaches to cell {letters.decode()}{rows};"
                    f" the limit is {MAX_SHEET_CELLS:,} cells. Delete what lies outside the table"
                )


def _last_cell(xml: IO[bytes]) -> tuple[bytes, int]:
    """The last column and row with a value. A sheet's declared size may be absent, or count formatting."""
    letters, rows, tail = b"A", 1, b""
    while block := xml.read(2**20):
        if cells := FILLED_CELL.findall(tail + block):
            joined = b" ".join(cells)
            columns, numbers = (set(joined.translate(None, gone).split()) for gone in (DIGITS, LETTERS))
            letters = max(letters, *columns, key=lambda column: (len(column), column))
            rows = max(rows, *map(int, numbers))
        tail = block[-300:]
    return letters, rows


def _with_old_errors(archive: zipfile.ZipFile) -> bytes:
    """The reader refuses a sheet for one error value that it does not know, such as #SPILL!."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as copy:
        for member in dict.fromkeys(archive.namelist()):
            copy.writestr(member, ERROR_VALUE.sub(rb"\1#N/A", archive.read(member)))
    return data.getvalue()


def _choose_sheet(name: str, book: "ExcelReader", choices: Choices) -> str:
    titles = book.sheet_names
    if choices.sheet is not None:
        for title in titles:
            if names.fold(title) == names.fold(choices.sheet):
                return title
        raise TableError(f"{name} has no sheet {quoted(choices.sheet)}; it has {listed(titles)}")
    if len(titles) == 1:
        return titles[0]
    merits = {title: _merit(book, title, choices) for title in titles}
    best = [title for title in titles if merits[title] == max(merits.values())]
    if len(best) > 1:
        raise DoubtError(
            f"{name}: the table could be on any of the sheets {listed(best)}; choose with --sheet",
            {"sheet": best[0]},
        )
    return best[0]


def _merit(book: "ExcelReader", title: str, choices: Choices) -> int:
    """How many of a time, a forecast and an actual the sheet has in one row near its top."""
    top = book.load_sheet(title, header_row=None, n_rows=MAX_ROWS_ABOVE_HEADER + 1, dtypes="string")

    def fills(role: str, cell: str) -> bool:
        asked = choices.named(role)
        if cell in choices.habits.headers(role):
            return True
        return names.fold(cell) in map(names.fold, asked) if asked else names.strength(role, cell) > 0

    rows = [[cell for cell in row if cell] for row in top.to_polars().rows()]
    roles = ("time", "forecast", "actual")
    return max((sum(any(fills(role, cell) for cell in row) for role in roles) for row in rows), default=-1)


def _has_grouped_text(book: "ExcelReader", title: str, cells: pl.DataFrame, start: int) -> bool:
    """Whether a column is full of 1.234 as text, which unlike a number cell may mean 1234."""
    grouped = [
        index
        for index, column in enumerate(cells)
        if (dotted := column.str.extract(r"^-?[1-9]\d{0,2}\.(\d+)$").drop_nulls()).len()
        and (dotted.str.len_chars() == 3).all()
    ]
    if not grouped:
        return False
    typed = book.load_sheet(title, header_row=None, skip_rows=start, schema_sample_rows=None).selected_columns
    return any(typed[index].dtype == "string" for index in grouped)


def _grid(name: str, book: "ExcelReader", title: str) -> pl.DataFrame:
    """Every cell as text, from row 1."""
    loaded = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
    check_width(name, loaded.width)
    texts = loaded.to_polars()
    floats = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, exact in zip(texts, floats, strict=True):
        # The reader's own text stops at nine decimals.
        rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
        columns.append(
            exact.cast(pl.String).zip_with(rounded, text) if rounded.any() else _without_drift(text)
        )
    return pl.DataFrame(columns)


def _without_drift(text: pl.Series) -> pl.Series:
    """Times that were filled down by a formula such as =A2+1/24 stray from whole seconds."""
    if not text.str.contains(r":[0-9]{2}\.[0-9]+$").any():
        return text
    times = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    whole = times.dt.round("1s")
    if whole.n_unique() < 3 or ((times - whole).abs() >= MOST_DRIFT).any():
        return text
    return whole.dt.to_string("%Y-%m-%d %H:%M:%S").fill_null(text)
