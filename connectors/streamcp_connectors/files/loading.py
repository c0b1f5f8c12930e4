"""The one way in: paths and the user's choices to what the engine takes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from streamcp.errors import SettingsError, TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.canonical import FILE, POSITION, convert, has_leads, series_notes
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns import Columns
from streamcp_connectors.files.combining import combine
from streamcp_connectors.files.delimited import read_delimited
from streamcp_connectors.files.excel import read_excel
from streamcp_connectors.files.grouping import Group, group_alike, is_pair, naming, recognise_groups
from streamcp_connectors.files.issue_rule import DAY_AHEAD, IssueRule
from streamcp_connectors.files.jsonlines import Event, is_json, is_log, read_json, replay
from streamcp_connectors.files.parquet import read_parquet
from streamcp_connectors.files.sheet import BadRow, Sheet, listed
from streamcp_connectors.files.sources import Source, as_utf8, open_sources, with_line_feeds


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

    @property
    def frame(self) -> pl.DataFrame:
        """The data, for callers that cannot use a log."""
        if isinstance(self.data, list):
            raise TableError(
                "forecasts and outcomes are on separate lines; a table with both in each row is needed"
            )
        return self.data

    def where(self, row: int) -> str:
        """Where a row or event of `data` stands in the user's files, as in "load.csv line 12"."""
        return self.bad_row(row, "").where

    def bad_row(self, row: int, cause: str) -> BadRow:
        file, position = self.origins.row(row)
        return BadRow(self.sheets[file].name, self.sheets[file].unit, position, cause)


def load(
    paths: Iterable[str | Path],
    choices: Choices | None = None,
    *,
    timezone: str | None = None,
    time_unit: str | None = None,
    inputs: Collection[str] = (),
    assume_day_ahead: bool = True,
) -> Loaded:
    """Read files, or "-" for standard input. Raises TableError where they have no one definite reading.

    `inputs` names the optional columns to look for, among "scale", "lower", "upper" and "weight". With
    `assume_day_ahead`, forecasts whose header says day-ahead count as issued at 10:00 on the day before.
    """
    choices = choices or Choices()
    if rule := _given_rule(choices):
        IssueRule.parse(rule)
    named = list(dict.fromkeys(map(str, paths)))
    sheets = [_read(source, choices) for path in named for source in open_sources(path)]
    if not sheets:
        raise TableError("no file was named")
    loaded = load_sheets(
        sheets,
        choices,
        timezone=timezone,
        time_unit=time_unit,
        inputs=inputs,
        assume_day_ahead=assume_day_ahead,
    )
    loaded.arguments = arguments_for(named, choices, loaded)
    return loaded


def arguments_for(paths: list[str], choices: Choices, loaded: Loaded) -> tuple[str, ...]:
    if not all(Path(path).is_file() or Path(path).is_dir() for path in paths):
        return ()
    # An assumed rule is spelled out, since --delay beside these flags would turn it off.
    flags = replace(choices, issued_at=loaded.issued_at or choices.issued_at).flags()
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
) -> Loaded:
    """`load`, for cells that have been read."""
    rule = _given_rule(choices)
    groups = group_alike(sheets, apart=is_pair(sheets, choices))
    columns = recognise_groups(groups, choices, inputs)
    if any(is_log(sheet, found) for (sheet, _), found in zip(groups, columns, strict=True)):
        if rule:
            raise SettingsError("--issued-at is for tables; a log is replayed in its own order")
        return _load_log(sheets, groups, columns, timezone)

    parts = []
    for (sheet, files), found in zip(groups, columns, strict=True):
        with naming(sheet.name):
            parts.append(convert(sheet, files, found, choices, timezone))
    for part in parts:
        for file, position, cause in part.refused.rows():
            sheets[file].refuse(position, cause)
    bad_rows = [row for sheet in sheets for row in sorted(sheet.bad_rows, key=lambda row: row.position)]
    whole = combine(parts, sheets)
    chosen = {sheet.name: part.chosen for (sheet, _), part in zip(groups, parts, strict=True)}
    headers = list(dict.fromkeys(header for found in columns for header in found["forecast"]))
    other_leads = [header for header in headers if not names.looks_day_ahead(header)]
    notes = [note for sheet in sheets for note in sheet.notes] + whole.notes
    frame = whole.frame
    if frame.is_empty():
        first = f": {bad_rows[0]}" if bad_rows else ""
        raise TableError(f"no row can be read{first}")
    dated = "time" in frame.columns and (frame["time"].dtype.is_temporal() or time_unit is not None)
    if other_leads != headers and assume_day_ahead and not choices.issued_at and dated:
        counts_steps = "horizon" in frame.columns and frame["horizon"].dtype.is_numeric()
        rule = None if counts_steps or has_leads(frame) or "issued" in frame.columns else DAY_AHEAD
        if rule and other_leads:
            notes.append(
                f"That issue time is also used for {listed(other_leads)}. Backtest a forecast that is made at"
                " another time on its own, with --forecast and --issued-at."
            )
    if rule:
        frame = IssueRule.parse(rule).apply(frame, whole.zone, time_unit)
    return Loaded(
        data=frame.drop(FILE, POSITION),
        forecasts=whole.forecasts,
        timezone=whole.zone,
        chosen=chosen,
        columns={sheet.name: found.roles for (sheet, _), found in zip(groups, columns, strict=True)},
        sheets=[sheet.emptied() for sheet in sheets],
        origins=frame.select(FILE, POSITION),
        bad_rows=bad_rows,
        notes=notes,
        issued_at=rule,
        issued_at_is_assumed=bool(rule) and not choices.issued_at,
        delay=whole.span if "issued" in frame.columns or has_leads(frame) else None,
    )


def _read(source: Source, choices: Choices) -> Sheet:
    name, content = source.name, source.content
    if source.kind == "parquet":
        return read_parquet(name, content)
    assert isinstance(content, bytes)
    if source.kind == "excel":
        return read_excel(name, content, choices)
    # JSON is decoded line by line, so that a line cut inside a character costs only itself.
    if choices.encoding or not content.startswith(b'{"'):
        content = as_utf8(name, content, choices.encoding)
    text = with_line_feeds(content)
    return read_json(name, text) if is_json(name, text) else read_delimited(name, text, choices)


def _load_log(
    sheets: list[Sheet], groups: list[Group], columns: list[Columns], timezone: str | None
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
        bad_rows=[row for sheet in sheets for row in sheet.bad_rows],
        notes=[
            note
            for (sheet, _), found in zip(groups, columns, strict=True)
            for header in found["series"]
            for note in series_notes(sheet.cells[header].alias("series").value_counts(), sheet.name)
        ],
    )
