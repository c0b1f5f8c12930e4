"""A table as a reader found it, before its columns have a meaning."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import polars as pl

from streamcp.errors import EventError, TableError
from streamcp_connectors.files.limits import MAX_BAD_ROWS, MAX_COLUMNS


class DoubtError(TableError):
    """Only a flag can settle it. Under the `Choices` in `guess`, reading can go on to find other doubts."""

    def __init__(self, message: str, guess: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.guess = guess or {}


@dataclass(frozen=True)
class BadRow:
    """A row that was left out."""

    file: str
    unit: str
    position: int
    cause: str

    @property
    def where(self) -> str:
        return f"{self.file} {self.unit} {self.position}"

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


def as_refusals(rows: Iterable[BadRow], files: Iterable[str]) -> list[EventError]:
    """In the order of the files."""
    places = {name: place for place, name in enumerate(files)}
    ordered = sorted(rows, key=lambda row: (places[row.file], row.position))
    return [EventError(row.cause, row.position, unit=f"{row.file} {row.unit}") for row in ordered]


@dataclass
class Sheet:
    """The cells of one file, with each row's position in it."""

    name: str
    cells: pl.DataFrame
    positions: pl.Series  # counted from 1, as an editor or a spreadsheet shows them
    unit: str  # what a position counts: "line", "row" or "item"
    verbatim: bool = False  # written by a program, so labels and numeric times mean what they say
    point_is_decimal: bool = True  # whether 1.234 can be trusted not to mean 1234
    day_zero: datetime = datetime(1899, 12, 30)  # from which a spreadsheet numbers its days
    bad_rows: list[BadRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    text: bytes | None = None  # JSON as it came, in case it turns out to be a log
    shapes: set[frozenset[str]] = field(default_factory=set)  # the sets of keys in its objects

    def emptied(self) -> "Sheet":
        """Only what `where` needs, so that the cells can be freed."""
        return replace(self, cells=pl.DataFrame(), positions=pl.Series(), text=None)

    def filtered(self, keep: pl.Series) -> "Sheet":
        return replace(self, cells=self.cells.filter(keep), positions=self.positions.filter(keep))

    def filled_down(self, keys: list[pl.Series]) -> "Sheet":
        """A date or a name that is written once for a block of rows, as merged cells are saved."""
        blocks = [key for key in keys if 2 * key.null_count() >= len(key) > 0 and key[0] is not None]
        # Where a name stands in consecutive rows, an empty cell means that there is none.
        filled = [key.forward_fill() for key in blocks if not (self.verbatim or (key == key.shift()).any())]
        return replace(self, cells=self.cells.with_columns(filled)) if filled else self

    def refuse(self, position: int, cause: str) -> None:
        self.bad_rows.append(BadRow(self.name, self.unit, position, cause))
        check_bad_rows(len(self.bad_rows), self.bad_rows[0])

    def where(self, position: int) -> str:
        return f"{self.name} {self.unit} {position}"


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TableError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def check_bad_rows(count: int, first: BadRow) -> None:
    if count > MAX_BAD_ROWS:
        raise TableError(f"more than the limit of {MAX_BAD_ROWS:,} rows cannot be read, first {first}")


def quoted(value: object) -> str:
    """A cell as a message shows it: short, on one line, and without control characters."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(values: list[str] | tuple[str, ...], most: int = 12) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more
