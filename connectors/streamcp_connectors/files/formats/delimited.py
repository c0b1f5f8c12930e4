"""CSV and TSV, read as text.

The standard library's reader is used because it gives each row's line and its own number of cells, and
lets reading go on after a broken quote. Polars refuses such a file whole.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, compress, islice, tee

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.formats import layout, trimming
from streamcp_connectors.files.formats.sources import check_line_lengths
from streamcp_connectors.files.limits import MAX_COLUMNS, MAX_ROWS_ABOVE_HEADER
from streamcp_connectors.files.sheet import BadRow, Sheet, check_bad_rows, check_width

SEPARATORS = "\t;,|"  # in order of preference: a comma or a bar is the likeliest to be part of a name
BATCH_ROWS = 250  # so that the rows are gone before the garbage collector counts them as long-lived
BLOCK_CELLS = 500_000  # are split into columns at a time, so that no whole table is held twice
DOTTED_DATE = re.compile(rb"\b\d\d\.\d\d\.\d{4}\b")


def read_delimited(name: str, text: bytes, choices: Choices) -> Sheet:
    check_line_lengths(name, text)
    top = list(islice(_lines(text), MAX_ROWS_ABOVE_HEADER + 20))
    separator = choices.separator or _sniff(name, top, choices)
    heads = [row for batch in _batches(iter(top), separator, []) for row in zip(*batch, strict=True)]
    check_width(name, max((len(cells) for _, cells in heads), default=0))
    last, header = layout.read_header(name, [cells for _, cells in heads], choices.headers)
    header_line = heads[last][0]
    while len(header) > 1 and not header[-1].strip():
        header.pop()
    columns, width = layout.column_names(header), len(header)

    faults: list[tuple[int, str]] = []
    misfits: dict[int, list[str]] = {}
    by_row, positions = pl.Series(dtype=pl.String), pl.Series(dtype=pl.Int64)
    blocks = []
    for lines, rows in _batches(_lines(text), separator, faults):
        if rows and (lines[0] <= header_line or {*map(len, rows)} != {width}):
            kept = [
                line > header_line and _fit(line, cells, width, faults, misfits)
                for line, cells in zip(lines, rows, strict=True)
            ]
            lines, rows = [*compress(lines, kept)], [*compress(rows, kept)]
        if faults:
            check_bad_rows(len(faults), BadRow(name, "line", *faults[0]))
        if rows:
            by_row.append(pl.Series([*chain.from_iterable(rows)], dtype=pl.String))
            positions.append(pl.Series(lines, dtype=pl.Int64))
        if len(by_row) > BLOCK_CELLS:
            blocks.append(_as_columns(by_row, columns))
            by_row = by_row.clear()

    cells = pl.concat([*blocks, _as_columns(by_row, columns)])
    sheet = Sheet(name, cells, positions.rechunk(), "line")
    # Semicolons and dotted dates come from countries where a point separates thousands.
    sheet.point_is_decimal = separator == "," or (separator != ";" and not DOTTED_DATE.search(text, 0, 2**14))
    for line, cause in sorted(faults):
        if line > header_line:
            sheet.refuse(line, cause)
    return trimming.trim(sheet, misfits)


def _as_columns(by_row: pl.Series, columns: list[str]) -> pl.DataFrame:
    return pl.DataFrame({key: by_row.gather_every(len(columns), place) for place, key in enumerate(columns)})


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="\n")


def _sniff(name: str, top: list[str], choices: Choices) -> str:
    """The header's separator. The rows below it would mislead the sniffer with their decimal commas."""
    # Between semicolons or tabs, commas are parts of dates and numbers.
    marks = next((mark for mark in "\t;" if 2 * sum(mark in line for line in top) > len(top) + 1), SEPARATORS)
    pieces = [re.split(f"[{marks}]", line.replace('"', ""), maxsplit=MAX_COLUMNS) for line in top]
    index = layout.find_header(name, pieces, choices.headers)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        # Quoted names may hold any separator, so they are blanked.
        return sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", top[index])[:4096], SEPARATORS).delimiter
    except csv.Error:
        raise TableError(
            f"{name} line {index + 1}: no comma, semicolon, tab or bar separates the columns;"
            " name the character with --separator"
        ) from None


def _batches(
    lines: Iterator[str], separator: str, faults: list[tuple[int, str]]
) -> Iterator[tuple[list[int], list[list[str]]]]:
    """Each row's first line, and the rows. After a broken quote, reading starts again on the next line."""
    done = 0
    while True:
        lines, ahead = tee(lines)
        reader = csv.reader(ahead, delimiter=separator, skipinitialspace=True, strict=True)
        starts, rows, used = [], [], 0
        try:
            for cells in islice(reader, BATCH_ROWS):
                starts.append(done + used + 1)
                rows.append(cells)
                used = reader.line_num
        except csv.Error as error:
            used += 1
            faults.append((done + used, f"a quote is misplaced or a cell is too long ({error})"))
        if not used:
            return
        yield starts, rows
        next(islice(lines, used, used), None)
        done += used


def _fit(
    line: int, cells: list[str], width: int, faults: list[tuple[int, str]], misfits: dict[int, list[str]]
) -> bool:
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
    faults.append((line, f"the header has {width} cells and this row has {len(cells)}"))
    return False
