"""The one way in: paths and the user's choices to what the engine takes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl

from streamcp.errors import EventError, SettingsError, TableError
from streamcp.tables import OFFSET
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns.grouping import (
    Group,
    group_alike,
    is_pair,
    naming,
    recognise_groups,
    with_usual_pair,
)
from streamcp_connectors.files.columns.reshaping import reshape
from streamcp_connectors.files.columns.roles import ROLES, Columns, MissingColumnError
from streamcp_connectors.files.columns.selecting import select
from streamcp_connectors.files.formats.delimited import read_delimited
from streamcp_connectors.files.formats.excel import read_excel
from streamcp_connectors.files.formats.jsonlines import Event, is_json, read_json
from streamcp_connectors.files.formats.parquet import read_arrow, read_parquet
from streamcp_connectors.files.formats.sources import Source, as_utf8, open_sources, with_line_feeds
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.issue_rule import IssueRule
from streamcp_connectors.files.rows.canonical import FILE, POSITION, Part, convert, has_leads, series_notes
from streamcp_connectors.files.rows.checks import check_zones, factor_notes, has_batch_numbers, mark_notes
from streamcp_connectors.files.rows.combining import Joining, combine
from streamcp_connectors.files.rows.issuing import assumed_rules, with_issue_times
from streamcp_connectors.files.rows.logs import is_log, replay
from streamcp_connectors.files.rows.ranges import aligned, are_ends
from streamcp_connectors.files.sheet import BadRow, DoubtError, Sheet, as_refusals, listed, quoted


@dataclass
class Loaded:
    """Files as the engine takes them, and what was found on the way."""

    data: pl.DataFrame | list[Event]  # a table with the engine's column names, or a log of events
    forecasts: tuple[str, ...]  # the table's forecast columns: "forecast", or several under their own names
    timezone: str | None  # the one given, or else the one that a header names
    chosen: dict[str, list[tuple[str, str]]]  # for each set of like files, each role with its columns
    columns: dict[str, dict[str, tuple[str, ...]]]  # the same for scripts, without the remarks
    sheets: list[Sheet]
    origins: pl.DataFrame
    bad_rows: list[BadRow]
    notes: list[str] = field(default_factory=list)
    issued_at: str | None = None  # the rule that filled `issued`, whether given or assumed
    issued_at_is_assumed: bool = False
    delay: timedelta | None = None  # the length of the time ranges: an actual is known when its range ends
    arguments: tuple[str, ...] = ()  # the paths and flags that read these files again, if that can be done
    names: dict[str, Any] = field(default_factory=dict)  # the columns' names, for the events that follow
    habits: Habits = field(default_factory=Habits)  # for reading the files that follow these
    unread: tuple[str, ...] = ()  # the headers that got no role
    # The rule and the issue times of each forecast whose header states a shorter lead than `issued_at`.
    other_rules: dict[str, tuple[str, pl.Series]] = field(default_factory=dict)

    @property
    def frame(self) -> pl.DataFrame:
        """The table in the user's own columns."""
        return self.table.drop(OFFSET, strict=False)

    @property
    def bounds(self) -> set[str]:
        """The columns of bounds that were made before. They are scored, and not written again."""
        return {header for roles in self.columns.values() for header in roles.get("bounds", ())}

    @property
    def table(self) -> pl.DataFrame:
        """The data, for callers that cannot use a log."""
        if isinstance(self.data, list):
            raise TableError(
                "forecasts and outcomes are on separate lines; a table with both in each row is needed"
            )
        return self.data

    def refusals(self, by_engine: Iterable[EventError] = ()) -> list[EventError]:
        """The reader's and the engine's, in the files' order. Raises if they are most of the rows."""
        more = (self.bad_row((error.position or 1) - 1, error.cause) for error in by_engine)
        rows = as_refusals([*self.bad_rows, *more], (sheet.name for sheet in self.sheets))
        if 2 * len(rows) > (height := len(self.data) + len(self.bad_rows)):
            raise TableError(f"{len(rows):,} of {height:,} rows cannot be used, first {rows[0]}")
        return rows

    def where(self, row: int) -> str:
        """Where a row or event of `data` stands in the user's files, as in "load.csv line 12"."""
        return self.bad_row(row, "").where

    def bad_row(self, row: int, cause: str) -> BadRow:
        file, position = self.origins.row(row)
        return BadRow(self.sheets[file].name, self.sheets[file].unit, position, cause)


def load(paths: Iterable[str | Path], choices: Choices | None = None, **options: Any) -> Loaded:
    """Read files, or "-" for standard input. Raises TableError where they have no one definite reading.

    `options` are those of `load_sheets`, such as `timezone`.
    """
    choices = choices or Choices()
    if rule := _given_rule(choices):
        IssueRule.parse(rule)
    named = list(dict.fromkeys(map(str, paths)))
    sources = [source for path in named for source in open_sources(path)]
    if not sources:
        raise TableError("no file was named")

    def read(choices: Choices) -> Loaded:
        with _as_table_errors(named):
            sheets = select([_read(source, choices) for source in sources], choices)
            return load_sheets(*reshape(sheets, choices), **options)

    try:
        loaded = read(choices)
    except DoubtError as doubt:
        raise _with_other_doubts(doubt, choices, read) from None
    loaded.arguments = arguments_for(named, choices, loaded)
    return loaded


@contextmanager
def _as_table_errors(paths: list[str]) -> Iterator[None]:
    """For whatever odd type or value no reader has foreseen."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TableError(f"cannot read {listed(paths, 3)}: {str(error).splitlines()[0]}") from error


def _with_other_doubts(first: DoubtError, choices: Choices, read: Callable[[Choices], object]) -> TableError:
    """Reads on under each doubt's guess, so that one message names every flag that is needed."""
    doubts, guessed = [first], set[str]()
    while doubts[-1].guess.keys() - guessed:
        guessed |= doubts[-1].guess.keys()
        choices = replace(choices, **doubts[-1].guess)
        try:
            read(choices)
        except DoubtError as doubt:
            # Where a guess itself fails, there is nothing to tell.
            if guessed.isdisjoint(doubt.guess) and (doubt.guess or not isinstance(doubt, MissingColumnError)):
                doubts.append(doubt)
        except (TableError, SettingsError):
            break
    if len(doubts) == 1:
        return first
    return TableError("\n  ".join([f"{len(doubts)} things need settling:", *map(str, doubts)]))


def arguments_for(paths: list[str], choices: Choices, loaded: Loaded) -> tuple[str, ...]:
    if not all(Path(path).is_file() or Path(path).is_dir() for path in paths):
        return ()
    # An assumed rule is spelled out, since --delay beside these flags would turn it off.
    rule = None if loaded.other_rules else loaded.issued_at
    flags = replace(choices, issued_at=rule or choices.issued_at).flags()
    return (*(f"./{path}" if path.startswith("-") else path for path in paths), *flags)


def _given_rule(choices: Choices) -> str | None:
    return None if choices.issued_at == "none" else choices.issued_at


def load_sheets(
    sheets: list[Sheet],
    choices: Choices,
    *,
    timezone: str | None = None,
    time_unit: str | None = None,
    inputs: Collection[str] = (),
    assume_day_ahead: bool = True,
    partial: bool = False,
    missing: Collection[float] = (),
) -> Loaded:
    """`load`, for cells that have been read.

    `inputs` names the optional columns to look for, among "scale", "lower", "upper" and "weight". With
    `assume_day_ahead`, forecasts count as issued as far ahead as their header says. If `partial`, the files
    may have only forecasts or only actuals. `missing` is the engine's setting.
    """
    choices = with_usual_pair(sheets, choices)
    rule, habits = _given_rule(choices), choices.habits
    groups = group_alike(sheets, apart=is_pair(sheets, choices))
    columns = recognise_groups(groups, choices, inputs, partial)
    if any(is_log(sheet, found) for (sheet, _), found in zip(groups, columns, strict=True)):
        for flag in ("issued_at", "where", "aggregate", "forecast_factor"):
            if getattr(choices, flag) not in (None, (), "none", ("none",)):
                raise SettingsError(f"--{flag.replace('_', '-')} is for tables; a log is replayed as it is")
        return _load_log(sheets, groups, columns, choices, timezone)

    parts = _converted(groups, columns, choices, timezone)
    notes = []
    if not (choices.group or habits.headers("group")) and any(map(has_batch_numbers, parts)):
        header = next(found["group"][0] for found in columns if found["group"])
        notes.append(f"No value of {quoted(header)} returns, so it is no group unless --group names it.")
        choices = replace(choices, group="none")
        columns = recognise_groups(groups, choices, inputs, partial)
        parts = _converted(groups, columns, choices, timezone)
    for part in parts:
        for file, position, cause in part.refused.rows():
            sheets[file].refuse(position, cause)
    if not (timezone or choices.utc):
        check_zones(parts, habits)
    parts, reach = aligned(parts, habits.reach)
    whole, steps = combine(parts, sheets, Joining(choices, partial, are_ends(parts, reach), missing))
    bad_rows = [row for sheet in sheets for row in sorted(sheet.bad_rows, key=lambda row: row.position)]
    frame = whole.frame
    if frame.is_empty():
        first = f": {bad_rows[0]}" if bad_rows else ""
        raise TableError(f"no row can be read{first}")
    if not partial:
        _check_not_empty(whole, parts, sheets)
    notes += factor_notes(whole, parts, steps, choices)
    as_written = parts if choices.aggregate in ("sum", "mean") else [whole]
    notes += [note for part in as_written for note in mark_notes(part, missing)]

    has_forecasts, assumed = not whole.columns.has_only_actuals, dict[str, str]()
    dated = "time" in frame.columns and (frame["time"].dtype.is_temporal() or time_unit is not None)
    says_when = "issued" in frame.columns or has_leads(frame)
    if dated and not choices.issued_at and not says_when:
        counts_steps = "horizon" in frame.columns and frame["horizon"].dtype.is_numeric()
        if habits.issued_at:
            rule = None if habits.issued_at == "none" else habits.issued_at
        elif assume_day_ahead and not counts_steps:
            rule, assumed = assumed_rules(whole.forecasts, [part.headers for part in parts])
    if rule and has_forecasts:
        frame = with_issue_times(frame, rule, whole.zone, time_unit)
    if OFFSET in frame.columns and not frame[OFFSET].to_physical().cast(pl.Boolean).any():
        frame = frame.drop(OFFSET)  # So that a morning in UTC has one digest, whatever its format.
    lasting = Habits(
        choices.lasting(),
        reach=reach,
        steps=asdict(steps),
        issued_at=(rule or "none") if has_forecasts or choices.issued_at else None,
    )
    return Loaded(
        data=frame.drop(FILE, POSITION),
        forecasts=whole.forecasts,
        timezone=whole.zone,
        chosen={sheet.name: part.chosen for (sheet, _), part in zip(groups, parts, strict=True)},
        columns={sheet.name: found.roles for (sheet, _), found in zip(groups, columns, strict=True)},
        sheets=[sheet.emptied() for sheet in sheets],
        origins=frame.select(FILE, POSITION),
        bad_rows=bad_rows,
        notes=[note for sheet in sheets for note in sheet.notes] + whole.notes + notes,
        issued_at=rule,
        issued_at_is_assumed=bool(rule) and not choices.issued_at and not habits.issued_at,
        delay=whole.span if says_when or rule or not has_forecasts else None,
        names=_event_names(columns),
        habits=reduce(Habits.then, [*(part.habits for part in parts), whole.habits, lasting], habits),
        unread=tuple(
            header for part in parts for header in part.cells.columns if not part.columns.has(header)
        ),
        other_rules={
            name: (other, with_issue_times(whole.frame, other, whole.zone, time_unit)["issued"])
            for name, other in assumed.items()
        },
    )


def _converted(groups: list[Group], columns: list[Columns], choices: Choices, zone: str | None) -> list[Part]:
    parts = []
    for (sheet, files), found in zip(groups, columns, strict=True):
        with naming(sheet.name):
            parts.append(convert(sheet, files, found, choices, zone))
    return parts


def _event_names(columns: list[Columns]) -> dict[str, Any]:
    """Where files differ, the forecasts' names win."""
    ordered = sorted(columns, key=lambda found: not found.has_only_actuals)
    return {field: names for found in ordered for field, names in found.event_names().items()}


def _check_not_empty(whole: Part, parts: list[Part], sheets: list[Sheet]) -> None:
    for name in (*whole.forecasts, "actual"):
        if not whole.frame[name].count():
            role = "actual" if name == "actual" else "forecast"
            part = next(part for part in parts if name in part.frame.columns)
            headers = part.columns[role] or part.columns["quantiles"]
            header = headers[part.forecasts.index(name)] if name in part.forecasts else headers[0]
            file = sheets[whole.frame[FILE][0]].name if len(parts) == 1 else "the input"
            raise TableError(f"{file} has no {role}s: the column {quoted(header)} is empty")


def _read(source: Source, choices: Choices) -> Sheet:
    name, content = source.name, source.content
    if source.kind == "parquet":
        return read_parquet(name, content)
    assert isinstance(content, bytes)
    if source.kind == "arrow":
        return read_arrow(name, content)
    if source.kind == "excel":
        return read_excel(name, content, choices)
    # JSON is decoded line by line, so that a line cut inside a character costs only itself.
    if choices.encoding or not content.startswith(b'{"'):
        content = as_utf8(name, content, choices.encoding)
    text = with_line_feeds(content)
    wanted = [*(name for role in ROLES for name in choices.named(role)), *choices.habits.headers(*ROLES)]
    return read_json(name, text, wanted) if is_json(name, text) else read_delimited(name, text, choices)


def _load_log(
    sheets: list[Sheet], groups: list[Group], columns: list[Columns], choices: Choices, timezone: str | None
) -> Loaded:
    if tables := [sheet.name for sheet in sheets if sheet.text is None]:
        raise TableError(f"a log of events cannot be replayed together with the table {listed(tables)}")
    of_file = {
        file: found for (_, files), found in zip(groups, columns, strict=True) for file in files.unique()
    }
    events: list[Event] = []
    origins = []
    for file in sorted(of_file):
        with naming(sheets[file].name):
            positions, more = replay(sheets[file], of_file[file])
        events += more
        origins.append(pl.DataFrame({POSITION: positions}).select(pl.lit(file).alias(FILE), POSITION))
    return Loaded(
        data=events,
        forecasts=("forecast",),
        timezone=timezone,
        chosen={sheet.name: found.describe() for (sheet, _), found in zip(groups, columns, strict=True)},
        columns={sheet.name: found.roles for (sheet, _), found in zip(groups, columns, strict=True)},
        sheets=[sheet.emptied() for sheet in sheets],
        origins=pl.concat(origins),
        names=_event_names(columns),
        habits=reduce(
            Habits.then, [*(found.habits() for found in columns), Habits(choices.lasting())], choices.habits
        ),
        bad_rows=[row for sheet in sheets for row in sheet.bad_rows],
        notes=[
            note
            for (sheet, _), found in zip(groups, columns, strict=True)
            for header in found["series"]
            for note in series_notes(sheet.cells[header].alias("series").value_counts(), sheet.name)
        ],
    )
