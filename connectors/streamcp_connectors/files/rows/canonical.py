"""A sheet's cells as the engine's columns, without the rows that cannot be read."""

from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from streamcp.backtesting import RECORD_LABELS
from streamcp.errors import TableError
from streamcp.tables import OFFSET, leads_of
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.numbers import decimal_mark, is_missing, parse_numbers
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns.contents import is_category
from streamcp_connectors.files.columns.roles import (
    IDENTITY,
    METHOD_INPUTS,
    PREFIXES,
    ROLES,
    Columns,
)
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.rows.times import TimeColumns, is_zoned, read_times
from streamcp_connectors.files.sheet import Sheet, quoted

# Columns that travel with the rows to say where each came from. No header can have these names.
FILE, POSITION = "\n file", "\n position"


@dataclass
class Part:
    """The good rows of one or more like files."""

    frame: pl.DataFrame
    refused: pl.DataFrame  # file, position and cause
    forecasts: tuple[str, ...]
    headers: tuple[str, ...]  # the forecasts' names in the file
    topic: str  # what the headers say the values are of
    notes: list[str]
    zone: str | None
    span: timedelta | None
    chosen: list[tuple[str, str]]
    cells: pl.DataFrame
    columns: Columns
    habits: Habits


def convert(sheet: Sheet, files: pl.Series, columns: Columns, choices: Choices, timezone: str | None) -> Part:
    keys = [sheet.cells[header] for role in IDENTITY for header in columns[role]]
    if any(2 * key.null_count() < len(key) for key in keys):
        sheet = sheet.filled_down(keys)
    cells = sheet.cells
    forecasts = _forecast_names(columns["forecast"])
    numeric = dict(zip(forecasts, columns["forecast"], strict=True))
    numeric |= {names.quantile_name(header) or header: header for header in columns["quantiles"]}
    if not forecasts and "forecast_p50" in numeric:
        forecasts, numeric["forecast"] = ("forecast",), numeric["forecast_p50"]
    numeric |= {role: columns[role][0] for role in (*METHOD_INPUTS, "threshold", "capacity") if columns[role]}
    numeric |= {
        _prefixed(prefix, header): header for role, prefix in PREFIXES.items() for header in columns[role]
    }
    numeric |= {header: header for header in columns["probabilities"] if header != "probabilities"}
    if columns["actual"] and not columns["probabilities"]:
        numeric["actual"] = columns["actual"][0]
    others = [column for column in cells if column.name not in numeric.values()]
    used = [cells[h] for h in (*numeric.values(), *columns["bounds"]) if h not in RECORD_LABELS]
    found_mark = choices.decimal or decimal_mark(used, others, sheet.point_is_decimal, choices.habits.decimal)
    mark, under_flag = found_mark or ".", f" under --decimal {found_mark!r}" if choices.decimal else ""

    lanes = pl.DataFrame(
        [files.alias(FILE), *(cells[h] for r in IDENTITY if r != "time" for h in columns[r])]
    )
    if len(columns["time"]) > 1 and used:  # Empty rows do not show how a short day is numbered.
        lanes = lanes.with_columns(pl.all_horizontal(map(is_missing, used)).alias(POSITION))
    times = read_times(sheet, columns, choices, timezone, mark, lanes)
    result = _labels(sheet, columns) | times.values
    causes = pl.repeat(None, cells.height, dtype=pl.String, eager=True)
    for role, values in times.values.items():
        text = times.texts[role]
        unread = values.is_null()
        if unread.any():
            missing = is_missing(text)
            causes = _refuse(causes, text, unread & ~missing, "is not a readable time")
            if role == "time":
                if missing.all():
                    raise TableError(f"the time column {quoted(text.name)} is empty")
                causes = causes.fill_null(causes.clone().set(missing, "the time is missing"))
    for name, header in numeric.items():
        column = cells[header]
        if name.startswith("x_") and is_category(column):
            text = column.cast(pl.String)
            result[name] = text.str.strip_chars().set(is_missing(text), None)
            continue
        if name.startswith("x_") and column.dtype == pl.String:
            column = column.str.to_lowercase().replace({"true": "1", "false": "0"})
        result[name], unread = parse_numbers(column, mark)
        causes = _refuse(causes, column, unread, f"is not a finite number{under_flag}")
        if choices.forecast_factor and is_in_forecasts_unit(name, forecasts):
            result[name] = result[name] * choices.forecast_factor
    result |= {
        header: _as_sent(cells[header], mark, choices.forecast_factor or 1) for header in columns["bounds"]
    }
    if "probabilities" in columns["probabilities"]:
        result["probabilities"] = cells["probabilities"]

    if "horizon" in result and result["horizon"].dtype == pl.Duration:  # No text format holds a duration.
        result["horizon"] = result["horizon"].dt.to_string("polars").str.replace(r"^(\d+)m$", "${1}min")

    if times.offsets is not None and times.zone is None:
        result[OFFSET] = times.offsets
    frame = pl.DataFrame(result | {FILE: files, POSITION: sheet.positions})
    skipped = _in_skipped_hour(frame, times.zone)
    causes = causes.fill_null(
        causes.set(skipped, f"the clocks of {times.zone} skip this time; is the zone right?")
    )
    if numeric and (skipped.any() or any(times.slot_minutes.values())):
        # Some exports list the skipped hour, or a 25th on every day, with nothing in it.
        empty = pl.select(pl.all_horizontal(map(is_missing, used))).to_series()
        padding = empty & skipped if skipped.any() else empty
        frame, causes = frame.filter(~padding), causes.filter(~padding)
    refused = frame.select(FILE, POSITION, cause=causes).drop_nulls("cause")
    frame = in_order(frame.filter(causes.is_null()), forecasts)
    topic = " ".join(sorted(names.subject((columns["actual"] or columns["forecast"] or ("",))[0]) - {"y"}))
    notes = _notes(frame, sheet.name)
    if has_leads(frame) and not (choices.issued_at or columns["issued"]):
        notes.append(f"A forecast counts as issued at its time minus its {quoted(columns['horizon'][0])}.")
    return Part(
        frame,
        refused,
        forecasts,
        columns["forecast"],
        topic,
        notes,
        times.zone,
        times.span,
        _describe(columns, times, mark),
        cells,
        columns,
        replace(
            columns.habits(),
            day_first=times.day_first,
            decimal=found_mark,
            spelled=times.spelled,
            slot_minutes=times.slot_minutes,
        ),
    )


def is_in_forecasts_unit(name: str, forecasts: tuple[str, ...]) -> bool:
    return name in (*forecasts, "scale", "lower", "upper") or name.startswith(
        ("forecast_p", PREFIXES["rival"])
    )


def _as_sent(column: pl.Series, mark: str, factor: float) -> pl.Series:
    """A bound may be infinite. One that cannot be read is missing, and costs a backtest no row."""
    if column.name in RECORD_LABELS:
        return column.cast(pl.String)
    plain = column.cast(pl.String).cast(pl.Float64, strict=False)
    infinite = plain.set(~plain.is_infinite().fill_null(False), None)
    return parse_numbers(column, mark)[0].fill_null(infinite) * factor


def has_leads(frame: pl.DataFrame) -> bool:
    """Whether horizons such as "24h" tell the engine when the forecasts were issued."""
    dated = "time" in frame.columns and frame["time"].dtype.is_temporal()
    return dated and "horizon" in frame.columns and leads_of(frame["horizon"]) is not None


def in_order(frame: pl.DataFrame, forecasts: tuple[str, ...]) -> pl.DataFrame:
    def rank(name: str) -> int:
        role = "forecast" if name in forecasts else name
        return ROLES.index(role) if role in ROLES else len(ROLES)

    return frame[sorted(frame.columns, key=rank)]


def _in_skipped_hour(frame: pl.DataFrame, zone: str | None) -> pl.Series:
    time = frame.get_column("time", default=pl.Series())
    if zone is None or time.dtype != pl.Datetime or is_zoned(time):
        return pl.repeat(False, frame.height, eager=True)
    return (
        time.is_not_null()
        & time.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").is_null()
    )


def _notes(frame: pl.DataFrame, name: str) -> list[str]:
    notes = []
    if "time" not in frame.columns:
        notes.append(f"{name} has no time column, so its rows are taken in their order.")
    if "series" in frame.columns:
        notes += series_notes(frame["series"].value_counts(), name)
    return notes


def series_notes(sizes: pl.DataFrame, name: str) -> list[str]:
    """What is odd about the names, from each `series` and its `count` of rows."""
    notes, named = [], sizes.drop_nulls("series")
    if 0 < named.height < sizes.height:
        unnamed = sizes.filter(pl.col("series").is_null())["count"].sum()
        notes.append(
            f"Rows of {name} without a series name form a series of their own ({unnamed:,} of them)."
        )
    if named["series"].dtype == pl.String:
        look = pl.col("series").str.normalize("NFKC").str.strip_chars().str.to_lowercase()
        if twins := named.filter(look.is_duplicated()).sort(look, "series")["series"].head(2).to_list():
            notes.append(f"{twins[0][:80]!a} and {twins[1][:80]!a} look alike but are different series.")
    return notes


def _forecast_names(headers: tuple[str, ...]) -> tuple[str, ...]:
    """A lone forecast is "forecast". Rivals keep their names, unless the engine would misread them."""
    if len(headers) == 1:
        return ("forecast",)
    reserved = set(ROLES) - {"forecast"}
    return tuple(
        f"forecast {header}"
        if header in reserved
        or names.quantile_name(header)
        or header.startswith((*PREFIXES.values(), "p_", "^", "*", "\n"))
        else header
        for header in headers
    )


def _prefixed(prefix: str, header: str) -> str:
    return prefix + (header[len(prefix) :] if header.lower().startswith(prefix) else header)


def _labels(sheet: Sheet, columns: Columns) -> dict[str, pl.Series]:
    roles = ["series", "horizon", "group"] + (["actual"] if columns["probabilities"] else [])
    labels = {}
    for role in filter(columns.roles.get, roles):
        parts = [sheet.cells[header] for header in columns[role]]
        if any(part.dtype.is_nested() for part in parts):
            raise TableError(f"the {role} column {quoted(parts[0].name)} holds lists or objects, not labels")
        label = parts[0]
        if len(parts) > 1:
            label = pl.select(
                pl.concat_str([pl.lit(p.cast(pl.String).fill_null("")) for p in parts], separator="/")
            ).to_series()
        if not sheet.verbatim:
            label = _tidy(label)
            if role == "horizon":
                whole = label.str.replace(r"[.,]0+$", "").cast(pl.Int64, strict=False)
                label = whole if whole.null_count() == label.null_count() else label
            if role == "actual":
                label = label.set(
                    label.str.to_lowercase().is_in(["n/a", "nan", "null", "-"]).fill_null(False), None
                )
        labels[role] = label
    return labels


def _tidy(label: pl.Series) -> pl.Series:
    """One spelling of names that look the same."""
    if label.unique().str.contains(r"[^ -~]").any():
        return label.str.normalize("NFC").str.replace_all(r"\p{Zs}", " ").str.strip_chars("\0\u200b")
    return label


def _refuse(causes: pl.Series, column: pl.Series, unread: pl.Series, problem: str) -> pl.Series:
    """Give each unread cell's row a cause. If most are unread, the column is wrong and not its rows."""
    if not unread.any():
        return causes
    cells = column.filter(unread)
    if 2 * len(cells) > max(len(column) - column.null_count(), 2):
        raise TableError(
            f"in the column {quoted(column.name)}, {quoted(cells[0])} {problem}, nor are most others"
        )
    texts = {cell: f"{quoted(cell)} in {quoted(column.name)} {problem}" for cell in cells.unique()}
    own = causes.clear(len(causes)).scatter(unread.arg_true(), [texts[cell] for cell in cells])
    return causes.fill_null(own)


def _describe(columns: Columns, times: TimeColumns, mark: str) -> list[tuple[str, str]]:
    remarks = {"time": times.remarks, "forecast": ["decimal comma"] if mark == "," else []}
    return [
        (role, f"{text} ({', '.join(remarks[role])})" if remarks.get(role) else text)
        for role, text in columns.describe()
    ]
