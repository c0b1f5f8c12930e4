"""A sheet's time columns as instants, clock readings or ticks."""

import re
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from streamcp.errors import TableError
from streamcp.tables import Ints, distinct, placed_in
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import Times, parse_times
from streamcp_connectors.files.cells.numbers import is_missing, is_numeric, parse_numbers
from streamcp_connectors.files.cells.periods import join_calendar
from streamcp_connectors.files.cells.slots import clock_text, ends_as_instants, slot_minutes, slot_starts
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns.roles import Columns
from streamcp_connectors.files.sheet import Sheet, quoted

# Exports label local time with its winter name, with or without the summer one.
HEADER_ZONES = {
    "CET": "Europe/Brussels",
    "MEZ": "Europe/Berlin",
    "EET": "Europe/Athens",
    "WET": "Europe/Lisbon",
}
HEADER_ZONES |= {"UTC": "UTC", "GMT/BST": "Europe/London", "GMT": "UTC"}
ZONE_NAME = re.compile(
    rf"(?<![A-Z])({'|'.join(HEADER_ZONES)})(?![A-Z])(?: ?([-+][0-9]{{1,2}})(?::?([0-9]{{2}}))?)?"
)
SAMPLE_ROWS = 100
SERIAL_DAYS = (25_569, 73_051)  # 1970 to 2100


@dataclass
class TimeColumns:
    values: dict[str, pl.Series] = field(default_factory=dict)  # by role; null where unreadable
    texts: dict[str, pl.Series] = field(default_factory=dict)  # as the file has them
    zone: str | None = None  # of the clock readings
    span: timedelta | None = None
    remarks: list[str] = field(default_factory=list)
    offsets: pl.Series | None = None  # from UTC, as each time was written
    day_first: bool | None = None
    spelled: dict[str, str] = field(default_factory=dict)  # as in `Habits`
    slot_minutes: dict[str, int] = field(default_factory=dict)  # by header


def read_times(
    sheet: Sheet, columns: Columns, choices: Choices, timezone: str | None, mark: str, lanes: pl.DataFrame
) -> TimeColumns:
    """`lanes` has each row's file, series and other labels. Rows that agree in it list each time once."""
    result = TimeColumns(zone=timezone)
    parsed: dict[str, Times] = {}
    parts = {
        role: join_calendar([sheet.cells[name] for name in columns[role]]) for role in ("time", "issued")
    }
    slots, minutes = None, 0
    if len(parts["time"]) == 2:
        day = parts["time"][0]
        if is_numeric(day) and not _is_spelled_date(day.cast(pl.String)):
            parts["time"][0] = _numeric(day, mark, sheet, result.remarks).alias(day.name)
        header, usual = parts["time"][1].name, choices.habits.slot_minutes
        minutes = usual[header] if header in usual else slot_minutes(parts["time"][1])
        result.slot_minutes[header] = minutes
        slots = parts["time"].pop() if minutes else None
    for role in parts:
        if parts[role]:
            result.texts[role] = text = _joined(parts[role])
            if text.dtype.is_numeric() and sheet.verbatim and not minutes:
                result.values[role] = text.fill_nan(None) if text.dtype.is_float() else text
            elif text.dtype in (pl.Date, pl.Datetime):
                parsed[role] = Times(text)
            elif text.dtype != pl.String and not text.dtype.is_integer():
                raise TableError(f"the {role} column {quoted(text.name)} holds {text.dtype}, not times")
            elif is_numeric(text) and not _is_spelled_date(text.cast(pl.String)):
                numbers = _numeric(text, mark, sheet, result.remarks)
                if numbers.dtype.is_temporal():
                    parsed[role] = Times(numbers)
                else:
                    result.values[role] = numbers
    spelled = [role for role in result.texts if role not in parsed and role not in result.values]
    texts = [result.texts[role].cast(pl.String) for role in spelled]
    parsed |= zip(
        spelled, parse_times(texts, choices.day_first, choices.habits.day_first, timezone), strict=True
    )

    stated = {role: _header_zone(" ".join(columns[role])) for role in parsed}
    if timezone is None:
        result.zone = next((zone for zone in stated.values() if isinstance(zone, str)), None)
    if choices.utc:
        stated = {
            role: zone if isinstance(zone, timedelta) else timedelta(0) for role, zone in stated.items()
        }
    if slots is not None:
        if "time" not in parsed:
            raise TableError(f"{quoted(slots.name)} counts through a day, but the time beside it is no date")
        days = parsed["time"]
        zone = result.zone or getattr(days.values.dtype, "time_zone", None)
        zone = None if isinstance(stated["time"], timedelta) else zone
        starts = slot_starts(days.values, slots, minutes, zone, lanes)
        offsets = None if zone else days.offsets
        parsed["time"] = replace(days, values=starts, offsets=offsets, span=timedelta(minutes=minutes))
        result.texts["time"] = _joined([*parts["time"], slots])
    elif "time" in parsed and result.zone and names.is_end(columns["time"][-1]):
        ends = parsed["time"]
        if ends.values.dtype == pl.Datetime("us") and _offsets(ends, stated["time"]) is None:
            parsed["time"] = replace(ends, values=ends_as_instants(ends.values, result.zone, lanes))
    for role, times in parsed.items():
        result.values[role] = _place(times, stated[role], result.zone)
        if result.zone is None and times.values.dtype.is_temporal():
            result.spelled |= _spellings(times, stated[role], result.texts[role])
        result.day_first = result.day_first if times.day_first is None else times.day_first
    if time := parsed.get("time"):
        result.span = time.span or _implied_span(sheet, columns, parts["time"], time, timezone)
        result.offsets = _offsets(time, stated["time"])
        if time.day_first is not None:
            result.remarks.append("day first" if time.day_first else "month first")
        result.remarks += ["the start of each range"] if result.span else []
        result.remarks += [f"in {result.zone}"] if result.zone and result.offsets is None else []
    return result


def to_utc(values: pl.Series, zone: str | None) -> pl.Series:
    """Instants. A clock reading that occurs twice or never becomes null."""
    values = values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values.dt.cast_time_unit("us")
    if not is_zoned(values):
        values = values.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
    return values.dt.convert_time_zone("UTC")


def as_instants(frame: pl.DataFrame, role: str, zone: str | None) -> pl.DataFrame:
    """The column in UTC. As in the engine, row order settles a local time that occurs twice."""
    if role not in frame.columns or frame.is_empty():
        return frame.cast({name: pl.Datetime("us", "UTC") for name in frame.columns if name == role})
    instants = to_utc(frame[role], zone)
    if zone and instants.null_count() > frame[role].null_count():
        other = frame.get_column("issued" if role == "time" else "time", default=None)
        written = None if other is None else other.to_physical().cast(pl.Float64).to_numpy()
        # A backtest's results list each series once for each method and model.
        cells = [_codes(frame, "series", "method", "model"), _codes(frame, "horizon", "group")]
        instants = placed_in(zone, frame[role], cells, written)
    return frame.with_columns(instants.alias(role))


def _codes(frame: pl.DataFrame, *labels: str) -> Ints:
    columns = frame.select(pl.repeat(0, pl.len()), pl.selectors.by_name(labels, require_all=False))
    return distinct(columns.hash_rows())[0]


def is_zoned(values: pl.Series) -> bool:
    return isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone is not None


def _header_zone(header: str) -> str | timedelta | None:
    """The zone that a header such as "Time (CET/CEST)" names, or a fixed offset such as UTC+1."""
    found = ZONE_NAME.search(names.spaced(header).upper())
    if not found:
        return None
    zone, hours, minutes = HEADER_ZONES[found[1]], found[2], found[3]
    if zone != "UTC":
        return zone
    return timedelta(hours=int(hours or 0), minutes=int(f"{(hours or '+')[0]}{minutes or 0}"))


def _offsets(times: Times, stated: str | timedelta | None) -> pl.Series | None:
    values, offsets = times.values, times.offsets
    if isinstance(stated, timedelta) and values.dtype == pl.Datetime and not is_zoned(values):
        return values - values + stated if offsets is None else offsets.fill_null(stated)
    return offsets


def _spellings(times: Times, stated: str | timedelta | None, text: pl.Series) -> dict[str, str]:
    offsets, known = _offsets(times, stated), times.values.is_not_null()
    kinds = {"utc" if is_zoned(times.values) else "naive": known}
    if offsets is not None and "naive" in kinds:
        kinds = {"naive": known & offsets.is_null(), "offset": known & (offsets != timedelta(0))}
        kinds["utc"] = known & (offsets == timedelta(0))
    return {kind: str(text[rows.arg_true()[0]]) for kind, rows in kinds.items() if rows.any()}


def _place(times: Times, stated: str | timedelta | None, zone: str | None) -> pl.Series:
    """Instants if the file fixes them. Otherwise clock readings, which the engine places by row order."""
    values, offsets = times.values, _offsets(times, stated)
    if offsets is None:
        return values
    return (values - offsets).dt.replace_time_zone("UTC").fill_null(to_utc(values, zone))


def _implied_span(
    sheet: Sheet, columns: Columns, start: list[pl.Series], time: Times, zone: str | None
) -> timedelta | None:
    """The length of ranges whose end is a column of its own. A range ends before the next one starts."""
    for end in sheet.cells:
        if not columns.has(end.name) and names.is_end(end.name) and not end.dtype.is_nested():
            pair = [
                _joined([part.head(SAMPLE_ROWS) for part in parts]) for parts in (start, [*start[:-1], end])
            ]
            texts = [text.cast(pl.String) for text in pair]
            first, last = parse_times(texts, time.day_first is not False, zone=zone)
            span, step = (last.values - first.values).median(), first.values.unique().sort().diff().max()
            longest = 1.1 * step if isinstance(step, timedelta) else timedelta.max
            if (
                isinstance(span, timedelta)
                and timedelta(0) < span <= longest
                and not names.is_end(start[-1].name)
            ):
                return span
    return None


def _joined(parts: list[pl.Series]) -> pl.Series:
    """One column as it is, or a date and a time of day as one text."""
    parts = [
        part.cast(pl.String) if part.dtype in (pl.Categorical, pl.Enum, pl.Null) else part for part in parts
    ]
    if len(parts) == 1:
        return parts[0]
    day = parts[0].cast(pl.String).str.replace(r"[ T]0?0:00(:00)?(\.0+)?(Z|[-+][0-9:]+)?$", "")
    return day + " " + clock_text(parts[1])


def _is_spelled_date(text: pl.Series) -> bool:
    """20240301 and 2024030113 are dates, not ticks."""
    pattern = r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])( ?[0-9]{2}){0,3}$"
    return bool(text.filter(~is_missing(text)).str.contains(pattern).all())


def _numeric(text: pl.Series, mark: str, sheet: Sheet, remarks: list[str]) -> pl.Series:
    whole = text.cast(pl.Int64, strict=False)
    numbers = parse_numbers(text, mark)[0]
    integral = whole.null_count() == numbers.null_count()
    dated = bool({"date", "datum", "datetime"} & set(names.words(text.name))) or not integral
    if dated and not sheet.verbatim and numbers.is_between(*SERIAL_DAYS).all():
        remarks.append("spreadsheet day numbers")
        seconds = (numbers * 86_400).round().cast(pl.Int64)
        return pl.select(pl.lit(sheet.day_zero) + pl.duration(seconds=pl.lit(seconds))).to_series()
    return whole if integral else numbers
