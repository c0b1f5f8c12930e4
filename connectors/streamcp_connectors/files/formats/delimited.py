"""CSV and TSV, read as text.

Polars reads the lines that are one well-formed row each. It would refuse the whole file for any other, so
those go to the standard library's reader, which gives a row's own number of cells and survives a stray quote.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.formats import layout, trimming
from streamcp_connectors.files.formats.sources import check_line_lengths
from streamcp_connectors.files.limits import MAX_COLUMNS, MAX_ROWS_ABOVE_HEADER
from streamcp_connectors.files.sheet import Sheet, check_width

SEPARATORS = "\t;,|"  # in order of preference: a comma or a bar is the likeliest to be part of a name
BLOCK_CELLS = 500_000  # are read at a time, so that no whole table is held twice
DOTTED_DATE = re.compile(rb"\b\d\d\.\d\d\.\d{4}\b")


def read_delimited(name: str, text: bytes, choices: Choices) -> Sheet:
    check_line_lengths(name, text)
    lines = pl.read_lines(text, name="text", row_index_name="line", row_index_offset=1)
    size = pl.col("text").str.len_bytes().cast(pl.Int64) + 1
    lines = lines.with_columns(pl.col("line").cast(pl.Int64), offset=size.cum_sum() - size)
    top = lines.head(MAX_ROWS_ABOVE_HEADER + 20)
    separator = choices.separator or _separator(name, top["text"].to_list(), choices)
    heads = [(span, cells) for span, cells in _rows(text, top, separator) if isinstance(cells, list)]
    check_width(name, max((len(cells) for _, cells in heads), default=0))
    last, header = layout.read_header(name, [cells for _, cells in heads], choices.headers)
    while len(header) > 1 and not header[-1].strip():
        header.pop()

    sheet = Sheet(name, pl.DataFrame(), pl.Series(), "line")
    # Semicolons and dotted dates come from countries where a point separates thousands.
    sheet.point_is_decimal = separator == "," or (separator != ";" and not DOTTED_DATE.search(text, 0, 2**14))
    misfits: dict[int, list[str]] = {}
    cells = pl.concat(_blocks(sheet, text, lines[heads[last][0][-1] :], separator, len(header), misfits))
    cells = cells if cells["line"].is_sorted() else cells.sort("line")
    sheet.cells, sheet.positions = cells.drop("line"), cells["line"]
    sheet.cells.columns = layout.column_names(header)
    return trimming.trim(sheet, misfits)


def _separator(name: str, top: list[str], choices: Choices) -> str:
    """The header's. The rows below it would mislead with their decimal commas."""
    # Between semicolons or tabs, commas are parts of dates and numbers.
    marks = next((mark for mark in "\t;" if 2 * sum(mark in line for line in top) > len(top) + 1), SEPARATORS)
    pieces = [re.split(f"[{marks}]", line.replace('"', ""), maxsplit=MAX_COLUMNS) for line in top]
    index = layout.find_header(name, pieces, choices.headers)
    unquoted = re.sub(r'"[^"]*"', "", top[index])
    for mark in SEPARATORS:
        if mark in unquoted:
            return mark
    raise TableError(
        f"{name} line {index + 1}: no comma, semicolon, tab or bar separates the columns;"
        " name the character with --separator"
    )


def _rows(text: bytes, lines: pl.DataFrame, separator: str) -> Iterator[tuple[range, list[str] | csv.Error]]:
    """The row that starts on each of these lines, with the lines that it spans. A broken one spans one."""
    stream, span = io.BytesIO(text), range(0)
    reader = csv.reader(map(bytes.decode, stream), delimiter=separator, skipinitialspace=True, strict=True)
    for line, offset in lines["line", "offset"].iter_rows():
        if line not in span:
            stream.seek(offset)
            before = reader.line_num
            try:
                cells = next(reader)
            except csv.Error as error:
                yield range(line, line + 1), error
            else:
                yield (span := range(line, line + reader.line_num - before)), cells


def _is_well_formed(separator: str, width: int) -> pl.Expr:
    if not separator.isascii() or separator == " ":  # Polars splits at one byte, and at each of a run.
        return pl.lit(False)
    mark, size = f"\\x{ord(separator):02x}", pl.col("text").str.len_bytes()
    cell = f'(?:[^"{mark}]*|(?:"[^"]*")+)'
    is_row = pl.col("text").str.contains(f"^{cell}(?:{mark}{cell}){{{width - 1}}}{mark}*$")
    return is_row & size.is_between(1, csv.field_size_limit())


def _blocks(
    sheet: Sheet, text: bytes, lines: pl.DataFrame, separator: str, width: int, misfits: dict[int, list[str]]
) -> Iterator[pl.DataFrame]:
    """The rows that have `width` cells, each with its `line`. The sheet refuses the others."""
    schema, height = dict.fromkeys(map(str, range(width)), pl.String), BLOCK_CELLS // width
    lines, continued = lines.with_columns(is_plain=_is_well_formed(separator, width)), list[int]()

    def odd_rows() -> Iterator[tuple[int, list[str]]]:
        for span, cells in _rows(text, lines.filter(~pl.col("is_plain")), separator):
            continued.extend(span[1:])
            if isinstance(cells, csv.Error):
                sheet.refuse(span[0], f"a quote is misplaced or a cell is too long ({cells})")
            elif len(cells) == width or _fit(sheet, span[0], cells, width, misfits):
                yield span[0], cells

    yield pl.DataFrame(schema=schema | {"line": pl.Int64})
    rows = odd_rows()
    while block := dict(islice(rows, height)):
        by_row = pl.Series([*chain.from_iterable(block.values())], dtype=pl.String)
        columns = {key: by_row.gather_every(width, place) for place, key in enumerate(schema)}
        yield pl.DataFrame(columns | {"line": pl.Series(list(block))})
    for plain in lines.filter("is_plain", ~pl.col("line").is_in(continued)).iter_slices(height):
        # The first line is a header, so that no row's first bytes pass for a mark of compression.
        content = f"{separator.join(schema)}\n{plain['text'].str.join(chr(10)).item()}\n".encode()
        table = pl.read_csv(content, separator=separator, schema=schema, truncate_ragged_lines=True)
        yield table.with_columns(plain["line"])


def _fit(sheet: Sheet, line: int, cells: list[str], width: int, misfits: dict[int, list[str]]) -> bool:
    """Drop empty cells past the header's end. Any other misfit may have shifted values between columns."""
    if len(cells) >= width and not "".join(cells[width:]).strip():
        del cells[width:]
        return True
    content = "".join(cells).strip()
    if not content or content.startswith(("#", "```")):
        return False
    is_remark = cells[0].endswith(":") or (len(cells) == 1 and trimming.PROSE.search(content))
    if is_remark and len(cells) < width:  # perhaps a footnote, which `trim` decides
        cells += [""] * (width - len(cells))
        return True
    if trimming.is_wordy(cells):
        misfits[line] = cells
    sheet.refuse(line, f"the header has {width} cells and this row has {len(cells)}")
    return False
