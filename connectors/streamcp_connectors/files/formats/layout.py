"""Where the header is among titles and export details, and what it calls each column."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.limits import MAX_ROWS_ABOVE_HEADER

VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean|mittelwert)\s*:?", re.IGNORECASE)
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


def read_header(
    name: str, rows: Sequence[Sequence[str | None]], wanted: Sequence[str]
) -> tuple[int, list[str]]:
    """The index of the header's last row, and its cells. Two rows may name a column together."""
    index = find_header(name, rows, wanted)
    above, header, below = (_texts(rows, place) for place in (index - 1, index, index + 1))
    has_spans = any(not upper and lower for upper, lower in [*zip(header, below, strict=False)][1:])
    is_units = all(UNIT.fullmatch(cell) for cell in below if cell)
    if both := _joined(above, header, _has_repeats(header) or _is_multiindex(above, header)):
        last = index
    elif both := _joined(
        header, below, has_spans or _has_repeats(header) or (_is_multiindex(header, below) and not is_units)
    ):
        last = index + 1
    else:
        return index, header
    first, *rest = _texts(rows, last + 1) or [""]
    if names.is_known(first) and not any(rest):  # pandas names the index in a row of its own.
        return last + 1, [first, *both[1:]]
    return last, both


def _texts(rows: Sequence[Sequence[str | None]], index: int) -> list[str]:
    return [(cell or "").strip() for cell in rows[index]] if 0 <= index < len(rows) else []


def _has_repeats(row: list[str]) -> bool:
    return len(set(filter(None, row))) < sum(map(bool, row))


def _is_multiindex(upper: list[str], lower: list[str]) -> bool:
    """As pandas writes one: both rows leave the corner empty, and name every other column."""
    return [*map(bool, upper)] == [*map(bool, lower)] == [False] + [True] * (len(lower) - 1)


def _joined(upper: list[str], lower: list[str], is_wanted: bool) -> list[str] | None:
    """Names from two rows, if they tell all columns apart. An upper cell spans the empty ones after it."""
    if not (is_wanted and any(upper[1:]) and any(lower[1:])) or any(map(VALUE.fullmatch, [*upper, *lower])):
        return None
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    spans = pl.Series([over or None for over, _ in pairs], dtype=pl.String).forward_fill().fill_null("")
    both = [
        f"{span} {under}".strip() if under else over for span, (over, under) in zip(spans, pairs, strict=True)
    ]
    return None if _has_repeats(both) else both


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
