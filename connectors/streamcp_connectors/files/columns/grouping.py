"""Files of one layout are read as one, so that formats and columns are decided from all of them."""

import shlex
from collections.abc import Collection, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns.roles import IDENTITY, Columns, MissingColumnError, recognise
from streamcp_connectors.files.sheet import Sheet, quoted

Group = tuple[Sheet, pl.Series]  # the files' rows as one sheet, and each row's file


def is_pair(files: Sized, choices: Choices) -> bool:
    """Whether one name was given for the forecasts of a first file and the actuals of a second."""
    return len(files) == 2 and choices.forecast == (choices.actual,)


def with_usual_pair(sheets: list[Sheet], choices: Choices) -> Choices:
    """One name that earlier files had for both forecasts and actuals means a pair of files again."""
    both = set(choices.habits.headers("forecast")).intersection(
        choices.habits.headers("actual"), *(sheet.cells.columns for sheet in sheets)
    )
    if not both or choices.forecast or choices.actual:
        return choices
    name = min(both)
    if len(sheets) != 2:
        typed = shlex.quote(name)
        raise TableError(
            f"{quoted(name)} has named both forecasts and actuals; give the forecasts' file and then the"
            f" actuals', or say which these are with --forecast {typed} or --actual {typed}"
        )
    return replace(choices, forecast=(name,), actual=name)


def group_alike(sheets: list[Sheet], apart: bool = False) -> list[Group]:
    """One day's export alone may not show its date format."""
    alike: dict[object, list[int]] = {}
    for index, sheet in enumerate(sheets):
        if sheet.cells.height:
            spelling = sheet.verbatim, sheet.point_is_decimal, sheet.day_zero
            alike.setdefault((*sheet.cells.schema.items(), spelling, apart and index), []).append(index)
        elif len(sheets) > 1:
            sheet.notes.append(f"{sheet.name} has no rows.")
    if not alike:
        bad = sheets[0].bad_rows
        raise TableError(
            f"no row can be read: {bad[0]}" if bad else f"{sheets[0].name} has a header but no rows"
        )
    groups = []
    for indices in alike.values():
        members = [sheets[index] for index in indices]
        more = f" and {len(members) - 1:,} more like it" if len(members) > 1 else ""
        merged = replace(
            members[0],
            name=members[0].name + more,
            cells=pl.concat(member.cells for member in members),
            positions=pl.concat(member.positions for member in members),
            shapes={shape for member in members for shape in member.shapes},
        )
        files = pl.concat(
            pl.repeat(index, sheets[index].cells.height, dtype=pl.UInt32, eager=True) for index in indices
        )
        groups.append((merged, files))
    return groups


def recognise_groups(
    groups: list[Group], choices: Choices, inputs: Collection[str], partial: bool = False
) -> list[Columns]:
    """Each group's columns. Unless `partial`, forecasts in one need actuals in another, and the reverse."""
    sheets = [sheet for sheet, _ in groups]
    headers, errors = [header for sheet in sheets for header in sheet.cells.columns], []

    def attempt(sheet: Sheet, without: str | None = None) -> Columns:
        others = () if is_pair(groups, choices) else headers
        with naming(sheet.name):
            return recognise(sheet.cells, _own_choices(sheet, headers, choices), inputs, without, others)

    def as_much_as_it_has(sheet: Sheet) -> Columns:
        own = []
        for without in (None, "actual", "forecast"):
            try:
                return attempt(sheet, without)
            except MissingColumnError as error:
                own.append(error)
                errors.append(error)
        raise own[0]

    if is_pair(groups, choices):
        return [attempt(sheets[0], without="actual"), attempt(sheets[1], without="forecast")]
    found = list(map(as_much_as_it_has, sheets))
    has_half = any(columns.has_only_actuals for columns in found)
    is_whole = not all(c.has_only_actuals for c in found) if has_half else all(c["actual"] for c in found)
    if not (partial or is_whole):
        raise errors[0]
    return found


def _own_choices(sheet: Sheet, headers: list[str], choices: Choices) -> Choices:
    """A flag that names a column of another file leaves this file's to be recognised."""

    def is_elsewhere(name: str) -> bool:
        return bool(names.matching(name, headers)) and not names.matching(name, sheet.cells.columns, headers)

    own: dict[str, Any] = {}
    for role in IDENTITY:
        kept = tuple(name for name in choices.named(role) if not is_elsewhere(name))
        own[role] = kept if isinstance(getattr(choices, role), tuple) else next(iter(kept), None)
    return replace(choices, **own)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name before an error about its table."""
    try:
        yield
    except TableError as error:
        error.args = (f"{name}: {error}",)
        raise
