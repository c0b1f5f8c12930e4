"""What the user and a file's path say about its rows: their series, their date, and which are wanted."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl

from streamcp.errors import SettingsError, TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import looks_like_dates
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.formats.folders import partition_of
from streamcp_connectors.files.sheet import Sheet, listed, quoted

DATE_IN_NAME = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})[-_./]?([01][0-9])[-_./]?([0-3][0-9])")


def select(sheets: list[Sheet], choices: Choices) -> list[Sheet]:
    sheets = [_with_series_of_path(sheet) for sheet in sheets]
    if choices.date not in (None, "none"):
        sheets = [_with_date(sheet, str(choices.date)) for sheet in sheets]
    wanted = defaultdict(list)
    for text in choices.where:
        name, sign, value = text.partition("=")
        if sign:
            wanted[name.strip()].append(value.strip())
    for name, values in wanted.items():
        sheets = _where(sheets, name, values, may_lack=bool(choices.habits.columns))
    return sheets


def _with_series_of_path(sheet: Sheet) -> Sheet:
    """A folder such as `series=north`. Parquet has all of its path's values already."""
    held = set(map(names.fold, sheet.cells.columns))
    added = [
        pl.lit(value, pl.String).alias(name)
        for name, value in partition_of(Path(sheet.name)).items()
        if names.fold(name) not in held and names.strength("series", name)
    ]
    return replace(sheet, cells=sheet.cells.with_columns(added)) if added and sheet.cells.height else sheet


def _with_date(sheet: Sheet, given: str) -> Sheet:
    if any(map(looks_like_dates, sheet.cells)) or "date" in sheet.cells.columns:
        return sheet
    day = _date_in(sheet.name if given == "name" else given)
    if day is None and given == "name":
        raise TableError(f"--date name: {sheet.name} has no date such as 2024-03-01 or 20240301 in its name")
    if day is None:
        raise SettingsError(f"--date is a day such as 2024-03-01, or 'name', not {given!r}")
    cells = sheet.cells.with_columns(map(_with_closing_midnight, sheet.cells))
    return replace(sheet, cells=cells.insert_column(0, pl.repeat(str(day), cells.height).alias("date")))


def _date_in(text: str) -> date | None:
    for found in reversed(DATE_IN_NAME.findall(text)):
        with suppress(ValueError):
            return date(*map(int, found))
    return None


def _with_closing_midnight(column: pl.Series) -> pl.Series:
    """A day's export may end on the next day's first minute."""
    if column.dtype != pl.String:
        return column
    closes = column.str.contains(r"^0?0:00(:00)?$") & column.shift().str.starts_with("23:")
    return column.set(closes.fill_null(False), "24:00")


def _where(sheets: list[Sheet], name: str, values: list[str], may_lack: bool) -> list[Sheet]:
    """Files without the column keep all their rows."""
    everywhere = list(dict.fromkeys(header for sheet in sheets for header in sheet.cells.columns))
    headers = names.matching(name, everywhere)
    if len(set(map(names.words, headers))) > 1:
        raise TableError(f"--where {quoted(name)}: it fits {listed(headers)}")
    if not (headers or may_lack):
        raise TableError(f"--where {quoted(name)}: no such column. There are {listed(everywhere, 30)}")
    result, seen = [], dict[str, None]()
    for sheet in sheets:
        for header in names.matching(name, sheet.cells.columns, everywhere)[:1] if headers else ():
            if sheet.cells[header].dtype.is_nested():
                raise TableError(f"--where {quoted(name)}: the column holds lists or objects")
            sheet = sheet.filled_down([c for c in sheet.cells if c.name == header or looks_like_dates(c)])
            labels = sheet.cells[header].cast(pl.String).fill_null("")
            seen |= dict.fromkeys(own := labels.unique(maintain_order=True))
            sheet = sheet.filtered(labels.is_in([label for label in own if _is_among(label, values)]))
        result.append(sheet)
    for value in values if headers else ():
        if not any(_is_among(label, values if may_lack else [value]) for label in seen):
            raise TableError(
                f"--where: no row has {quoted(value)} in {quoted(name)}, only {listed(list(seen))}"
            )
    return result


def _is_among(label: str, values: list[str]) -> bool:
    return names.fold(label).removesuffix(".0") in (names.fold(value).removesuffix(".0") for value in values)
