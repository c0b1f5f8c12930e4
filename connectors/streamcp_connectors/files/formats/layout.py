"""Where the table is among titles, export details, units, empty rows and totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.limits import MAX_ROWS_ABOVE_HEADER
from streamcp_connectors.files.sheet import Sheet

VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean|mittelwert)\s*:?", re.IGNORECASE)
PROSE = re.compile(r"[^\W\d_]{2}[:,]? [^\W\d_]{2}")
SLOT = re.compile(
    r"(?:(?:he|hr?|hour(?: ?ending)?|stunde|hora|p|sp|period)[ _]?)?"
    r"(?P<label>\d{1,3})(?:\.0)? ?(?P<mark>[a-z*]?)(?P<repeat> \(\d+\))?"
)
CLOCK = re.compile(r"(?:1899-12-3[01] )?(\d{1,2}:\d\d[\d: –-]*)(?: \(\d+\))?")
FEWEST_SLOTS = 23  # the hours of a short day
UNIT = re.compile(r"\D{1,12}[23]?\W?")


def find_header(name: str, rows: Sequence[Sequence[str | None]], wanted: Sequence[str]) -> int:
    """The index of the row with the most known names and the fewest values."""
    asked = set(map(names.fold, wanted))
    filled = [[cell.strip() for cell in row if cell and cell.strip()] for row in rows]
    if not any(filled):
        raise TableError(f"{name} is empty")
    usual_width = Counter(len(row) for row in filled if row).most_common(1)[0][0]

    def merit(index: int) -> tuple[bool, int, int]:
        row = filled[index]
        if len(row) >= FEWEST_SLOTS and slot_columns(row)[1]:
            return True, len(row), len(row)
        text = [cell for cell in row if not VALUE.fullmatch(cell)]
        known = sum(names.fold(cell) in asked or names.is_known(cell) for cell in text)
        values = len(row) - len(text)
        return 2 * len(row) > usual_width and len(row) > 1, known - values, len(text)

    best = max(range(min(len(rows), MAX_ROWS_ABOVE_HEADER + 1)), key=merit)
    # A header may have more numbers than names, as when its columns are quantiles.
    named = sum(names.fold(cell) in asked or names.is_known(cell) for cell in filled[best])
    if merit(best)[1] < 0 and named < 2:
        raise TableError(f"{name} has no header; add a first row such as time,forecast,actual")
    return best


def slot_columns(headers: Sequence[str]) -> tuple[str, dict[str, str]]:
    """If there is a column for each slot of the day: a header for the slots, and each column's label."""
    clocks = {header: found[1] for header in headers if (found := CLOCK.fullmatch(_as_clock(header)))}
    if len(clocks) >= FEWEST_SLOTS:
        last = [*clocks][-1]
        return "Time", clocks | ({last: "24:00"} if not clocks[last].strip("0:") else {})
    slots = {header: found for header in headers if (found := SLOT.fullmatch(header.lower()))}
    numbers = [int(found["label"]) for found in slots.values()]
    if not set(range(1, FEWEST_SLOTS + 1)) <= set(numbers):
        return "", {}
    name = "Period" if max(numbers) > 25 else "Hour" if 0 in numbers else "Hour Ending"
    return name, {
        header: found["label"] + ("x" if found["repeat"] else found["mark"])
        for header, found in slots.items()
    }


def _as_clock(header: str) -> str:
    """Hours such as 1 PM and 13-14 as 13:00 and 13:00 - 14:00."""
    if found := re.fullmatch(r"(\d\d?)(:\d\d)? ?([ap])\.?m\.?", header.lower()):
        return f"{int(found[1]) % 12 + 12 * (found[3] == 'p'):02}{found[2] or ':00'}"
    return re.sub(r"^(\d\d?) ?[-–] ?(\d\d?)$", r"\1:00 - \2:00", header)


def column_names(header: Sequence[str | None]) -> list[str]:
    """Distinct names on one line each. A repeated name gets a number, and so stays a rival of the first."""
    result: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join((cell or "").split()) or f"column {number}"
        while name in result or re.fullmatch(r"\*|\^.*\$", name):  # polars takes those for patterns
            name = f"{name} ({number})"
        result[name] = None
    return list(result)


def trim(sheet: Sheet) -> Sheet:
    """A sheet of text without padding, empty rows, repeated headers, a row of units, totals and footnotes."""
    cells = sheet.cells.select(_stripped(column) for column in sheet.cells)
    empty = pl.all_horizontal(pl.all().is_null())
    header = pl.all_horizontal(
        pl.nth(index).is_null() | (pl.nth(index) == name) for index, name in enumerate(cells.columns)
    )
    keep = cells.select(~empty & ~header).to_series()
    cells, positions, notes = cells.filter(keep), sheet.positions.filter(keep), list(sheet.notes)
    if cells.height > 1 and all(cell is None or UNIT.fullmatch(cell) for cell in cells.row(0)):
        notes.append(f"Skipped {sheet.where(positions[0])}, which holds units and no values.")
        cells, positions = cells[1:], positions[1:]
    for _ in range(min(cells.height - 1, MAX_ROWS_ABOVE_HEADER)):
        held = "totals" if _is_total(cells) else "a footnote" if _is_footnote(cells) else None
        if not held:
            break
        notes.append(f"Skipped {sheet.where(positions[-1])}, which holds {held}.")
        cells, positions = cells[:-1], positions[:-1]
    return replace(sheet, cells=cells, positions=positions, notes=notes)


def _stripped(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().replace("", None)


def _is_footnote(cells: pl.DataFrame) -> bool:
    """A last row of only words, unlike a row that was cut off in its series' name."""
    first, *rest = cells.row(-1)
    if any(rest) or not PROSE.search(first):
        return False
    return bool(cells.to_series().str.starts_with(first).sum() == 1)


def _is_total(cells: pl.DataFrame) -> bool:
    """A last row that says "Total" and has no date, unlike a row of a series that is called Total."""
    last = cells.row(-1)
    for column, cell in zip(cells, last, strict=True):
        if cell and TOTAL.fullmatch(cell):
            dated = any(re.search(r"\d[-/.]\w+[-/.]\d|\d:\d", other or "") for other in last)
            return not dated and (column == cell).sum() == 1
    return False
