"""The table's own rows, among units, empty rows, repeated headers, other tables, totals and footnotes."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import polars as pl

from streamcp_connectors.files import names
from streamcp_connectors.files.formats.layout import TOTAL, UNIT
from streamcp_connectors.files.limits import MAX_ROWS_ABOVE_HEADER
from streamcp_connectors.files.sheet import Sheet

PROSE = re.compile(r"[^\W\d_]{2}[:,]? [^\W\d_]{2}")
DIGIT_FIRST = re.compile(r"^\s*[-+(]?[0-9]")
DATED = re.compile(r"\d[-/.]\w+[-/.]\d|\d:\d")
CLOSING = re.compile(
    r"\W*(end of (report|file|data)|eof|ftr|trailer|\d+ (rows?|records?)|(row|record) ?count)\W*\d*", re.I
)
Row = Sequence[str | None]


def trim(sheet: Sheet, misfits: Mapping[int, Row] | None = None) -> Sheet:
    """Of a sheet of text. `misfits` has, by position, the cells of those bad rows that are `is_wordy`."""
    cells = pl.DataFrame([_stripped(column) for column in sheet.cells])
    is_filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    sheet = replace(sheet, cells=cells).filtered(is_filled)
    if sheet.cells.height > 1 and all(cell is None or UNIT.fullmatch(cell) for cell in sheet.cells.row(0)):
        sheet = _without_row(sheet, 0, "units and no values")
    sheet = _without_interruptions(sheet, misfits or {})
    for _ in range(min(sheet.cells.height - 1, MAX_ROWS_ABOVE_HEADER)):
        held = "totals" if _is_total(sheet.cells) else "a footnote" if _is_footnote(sheet.cells) else None
        if not held:
            break
        sheet = _without_row(sheet, -1, held)
    # Reports that start each line with its table's name have it in the header too.
    labels = [c.name for c in sheet.cells if len(c) > 1 and c.name.isupper() and c.eq_missing(c.name).all()]
    return replace(sheet, cells=sheet.cells.drop(labels[: sheet.cells.width - 1]))


def is_wordy(row: Sequence[str]) -> bool:
    """Whether it may be a header or a closing line: it has at most one number, such as a version."""
    return sum(map(bool, map(DIGIT_FIRST.match, row))) < 2


def _stripped(column: pl.Series) -> pl.Series:
    """A clean column is not copied."""
    return column.str.strip_chars().replace("", None) if column.str.contains(r"^\s|\s$|^$").any() else column


def _without_row(sheet: Sheet, index: int, held: str) -> Sheet:
    note = f"Skipped {sheet.where(sheet.positions[index])}, which holds {held}."
    return replace(sheet.filtered(sheet.positions != sheet.positions[index]), notes=[*sheet.notes, note])


def _without_interruptions(sheet: Sheet, misfits: Mapping[int, Row]) -> Sheet:
    """Without repeated headers, closing lines and other tables, which last until our own header returns."""
    header, bad = sheet.cells.columns, {row.position for row in sheet.bad_rows}
    numbers = [
        pl.nth(place).str.contains(DIGIT_FIRST.pattern)
        for place, name in enumerate(header)
        if not DIGIT_FIRST.match(name)
    ]
    wordy = sheet.filtered(sheet.cells.select(pl.sum_horizontal(pl.repeat(0, pl.len()), *numbers) < 2)[:, 0])
    rows: dict[int, Row] = {**dict(zip(wordy.positions, wordy.cells.rows(), strict=True)), **misfits}
    repeats = {position for position, row in rows.items() if _repeats(row, header)}
    marks = {*enumerate(header)} - {cell for row in sheet.cells.head(1).rows() for cell in enumerate(row)}
    changes: dict[int, bool] = {0: True}  # From each of these positions on, whether rows are the table's.
    notes, is_inside, skipped, last = [], True, set(repeats), max(repeats, default=0)
    for position, row in sorted(rows.items()):
        if position in repeats:
            changes[position] = is_inside = True
        elif is_inside and _is_closing(row):
            skipped.add(position)
            if position < last:  # The next export's title follows.
                changes[position] = is_inside = False
        elif (
            is_inside
            and not changes.get(position - 1)
            and _is_header(row, marks, {position, position + 1} <= bad)
        ):
            changes[position] = is_inside = False
            notes.append(f"Skipped another table, which starts at {sheet.where(position)}.")
    if not (notes or skipped):
        return sheet

    def are_own(positions: pl.Series) -> pl.Series:
        latest = pl.Series(list(changes)).search_sorted(positions, "right") - 1
        return pl.Series(list(changes.values())).gather(latest) & ~positions.is_in(skipped)

    still_bad = are_own(pl.Series([row.position for row in sheet.bad_rows], dtype=pl.Int64))
    return replace(
        sheet.filtered(are_own(sheet.positions)),
        bad_rows=[row for row, is_own in zip(sheet.bad_rows, still_bad, strict=True) if is_own],
        notes=[*sheet.notes, *notes[:1]],
    )


def _repeats(row: Row, header: list[str]) -> bool:
    """Exports that were pasted together may differ in case, in a byte-order mark or in a zone's name."""
    return len(row) == len(header) and all(
        not cell or names.words(cell) == names.words(name) for cell, name in zip(row, header, strict=True)
    )


def _is_closing(row: Row) -> bool:
    texts = list(filter(None, row))
    return any(map(CLOSING.fullmatch, texts)) and not any(map(DATED.search, texts))


def _is_header(row: Row, marks: Set[tuple[int, str]], has_own_width: bool) -> bool:
    """`marks` are the header's cells, by place, that its own rows do not have."""
    texts = list(filter(None, row))
    numbers = list(filter(DIGIT_FIRST.match, texts))
    if len(texts) < 2 or len(numbers) > 1 or any(map(DATED.search, numbers)):
        return False
    is_marked = any(cell in marks for cell in enumerate(row) if cell[1] not in numbers)
    return is_marked or (not numbers and (has_own_width or any(map(names.is_only_time, texts))))


def _is_footnote(cells: pl.DataFrame) -> bool:
    """A last row of only words, or of a label and its value, unlike one cut off in its series' name."""
    first, *rest = cells.row(-1)
    if not first or not (first.endswith(":") or (PROSE.search(first) and not any(rest))):
        return False
    return bool(cells.to_series().str.starts_with(first).sum() == 1)


def _is_total(cells: pl.DataFrame) -> bool:
    """A last row that says "Total" and has no date, unlike a row of a series that is called Total."""
    last = cells.row(-1)
    for column, cell in zip(cells, last, strict=True):
        if cell and TOTAL.fullmatch(cell):
            dated = any(DATED.search(other or "") for other in last)
            return not dated and (column == cell).sum() == 1
    return False
