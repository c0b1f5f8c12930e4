"""Dates and times as people write them. The order of day and month is decided from whole columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.cells.periods import spell_weeks_and_quarters
from streamcp_connectors.files.sheet import DoubtError, quoted

# Abbreviations with one meaning. CST, IST and BST each have several.
OFFSET_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2}
OFFSET_HOURS |= {"EET": 2, "EEST": 3, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
OFFSET_HOURS |= {
    "CDT": -5,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}

DAY = (
    r"[0-9]{4}[-/.][0-9]{1,2}(?:[-/.][0-9]{1,2})?|[0-9]{8}"
    r"|[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?(?:[0-9]{4}|[0-9]{2})"
    r"|(?:[0-9]{1,2}\.?[- ]?)?[A-Z]{3,9}\.?[- ]?(?:[0-9]{4}|[0-9]{2})|[A-Z]{3,9}\.? [0-9]{1,2},? [0-9]{4}"
)
CLOCK = (
    r"(?<hour>[0-9]{1,2})(?::?(?<minute>[0-9]{2})(?::?(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?)?"
    r" ?(?<half>[AP]M)?"
)
ZONE = r"\(?(?<zone>[A-Z]{1,4})?(?:(?<sign>[-+])(?<hours>[0-9]{1,2}):?(?<minutes>[0-9]{2})?)?\)?"
WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
MOMENT = rf"^{WEEKDAY}(?<day>{DAY})(?:(?:T|,? |[_:]){CLOCK} ?{ZONE})?$"
RANGE = r"^(?<start>.+?)(?: - | ?[–—] ?| TO | BIS )(?<end>.+)$"
ISO_LAYOUTS = [f"%Y-%m-%d{gap}%H:%M{end}" for end in (":%S%.f", "", ":%S%.fZ", ":%S%.f%:z") for gap in "T "]
CLEAR_DAYS = ["%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"]
NUMERIC_DAY = r"^[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.]"


@dataclass(frozen=True)
class Times:
    """Null where a cell is unreadable. `values` are clock readings, and `offsets` their distance from UTC."""

    values: pl.Series
    offsets: pl.Series | None = None
    span: timedelta | None = None  # the length of a time range, whose start is the value
    day_first: bool | None = None  # where the spelling left a choice


def looks_like_dates(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype == pl.Date or column.dtype == pl.Datetime
    sample = column.drop_nulls().head(200)
    days = _split(_range(sample)[0])["day"]
    return 2 * days.str.contains(r"[-/.].*[-/. ]|[A-Z].*[0-9]{4}|^[0-9]{4}-").sum() > len(sample)


def parse_times(
    columns: Sequence[pl.Series], day_first: bool | None, usual: bool | None = None, zone: str | None = None
) -> list[Times]:
    """Text columns of one file, which share an order of day and month: the `usual` one, if both fit."""
    results = {index: times for index, column in enumerate(columns) if (times := _plain_iso(column))}
    rest = {index: column for index, column in enumerate(columns) if index not in results}
    if not rest:
        return list(results.values())
    # Panels repeat each time once per series, so only the distinct spellings are parsed.
    distinct = {index: column.drop_nulls().unique(maintain_order=True) for index, column in rest.items()}
    ranges = {index: _range(text) for index, text in distinct.items()}
    starts = {index: _split(start) for index, (start, _) in ranges.items()}
    days = pl.concat([pl.Series(dtype=pl.String), *(parts["day"] for parts in starts.values())]).drop_nulls()
    unclear = days.filter(days.str.contains(NUMERIC_DAY)).unique(maintain_order=True)
    if day_first is None:
        day_first = _day_comes_first(unclear, usual)
    order = None if unclear.is_empty() else day_first
    for index, column in rest.items():
        _check_not_half_converted(starts[index]["day"], day_first)
        zones = _zone_minutes(starts[index], zone)
        values, offsets = _moments(starts[index], day_first, zones)
        span = _span(starts[index], values, ranges[index][1], day_first, zones)
        rows = column.replace_strict(distinct[index], pl.int_range(len(values), eager=True), default=None)
        rows = rows.cast(pl.UInt32)
        zoned = offsets.null_count() < len(offsets)
        results[index] = Times(values.gather(rows), offsets.gather(rows) if zoned else None, span, order)
    return [results[index] for index in range(len(columns))]


def _plain_iso(column: pl.Series) -> Times | None:
    """The commonest case, in one pass: every cell has the same ISO layout."""
    present = column.drop_nulls()
    if present.is_empty() or not present.str.contains("^[0-9]{4}-").all():
        return None
    for layout in ISO_LAYOUTS:
        if present.head(1).str.to_datetime(layout, strict=False, time_unit="us").null_count() == 0:
            values = column.str.to_datetime(layout, strict=False, time_unit="us").dt.replace_time_zone(None)
            if values.null_count() != column.null_count():
                continue
            if not layout.endswith("%:z"):
                return Times(values, values - values if layout.endswith("Z") else None)
            clock = column.str.head(-6).str.to_datetime(layout[:-3], strict=False, time_unit="us")
            if clock.null_count() == column.null_count():
                return Times(clock, clock - values)
    return None


def _range(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    text = text.str.normalize("NFKC").str.to_uppercase().str.replace_all(r"\s+", " ").str.strip_chars()
    text = text.str.replace_all(r"([0-9 ][AP])\. ?M\.?", "${1}M")
    text = text.str.replace(r"([0-9])(\*|X| DST)$", "${1}")  # Row order tells a repeated hour too.
    text = spell_weeks_and_quarters(text).str.replace(r"^([0-9]{8})([0-9]{2,6})$", "${1} ${2}")
    # 00:00-01:00 is a range, not an offset from UTC, if some such "offset" is larger than any real one.
    if text.str.contains(r":[0-9]{2}-(1[3-9]|2[0-4]):[0-9]{2}$").any():
        text = text.str.replace(r"(:[0-9]{2})-([0-9]{1,2}:[0-9]{2})$", "${1} - ${2}")
    text = text.str.replace(r"(:[0-9]{2})-([0-9]{1,4}[-/.][0-9])", "${1} - ${2}")
    ends = text.str.extract_groups(RANGE).struct.unnest()
    return ends["start"].fill_null(text), ends["end"]


def _split(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(MOMENT).struct.unnest()


def _dates(days: pl.Series, day_first: bool) -> pl.Series:
    distinct = days.drop_nulls().unique()
    text = distinct.str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", "${1} ${2} ${3}")
    text = text.str.replace_all(r"([A-Z]+)", " ${1} ").str.replace_all(r"[-/., ]+", " ").str.strip_chars()
    short_year, is_numeric = ~text.str.contains("[0-9]{4}"), distinct.str.contains(NUMERIC_DAY)
    dates = pl.repeat(None, len(text), dtype=pl.Date, eager=True)
    for layouts, rows in ((["%d %m %Y" if day_first else "%m %d %Y"], is_numeric), (CLEAR_DAYS, ~is_numeric)):
        for year, fits in (("Y", rows & ~short_year), ("y", rows & short_year)):
            for layout in layouts:
                if not (unread := fits & dates.is_null()).any():
                    break
                dates = dates.fill_null(
                    text.set(~unread, None).str.to_date(layout.replace("Y", year), strict=False)
                )
    return days.replace_strict(distinct, dates, default=None).cast(pl.Date)


def _day_comes_first(days: pl.Series, usual: bool | None) -> bool:
    by_day, by_month = _dates(days, True), _dates(days, False)
    only_day = days.filter(by_day.is_not_null() & by_month.is_null())
    only_month = days.filter(by_month.is_not_null() & by_day.is_null())
    if min(len(only_day), len(only_month)) * 10 > max(len(only_day), len(only_month)):
        raise DoubtError(
            f"some dates are day first ({quoted(only_day[0])}) and some month first"
            f" ({quoted(only_month[0])}); write them one way,"
            " or keep one kind with --day-first or --month-first",
            {"day_first": True},
        )
    if len(only_day) != len(only_month):
        return len(only_day) > len(only_month)
    if usual is not None:
        return usual
    differing = (by_day != by_month).arg_true()
    # No country writes the month first with dots.
    if differing.is_empty() or days.str.contains(".", literal=True).all():
        return True
    row = differing[0]
    raise DoubtError(
        f"{quoted(days[row])} could be {by_day[row]} (--day-first) or {by_month[row]} (--month-first),"
        " and no other date settles it",
        {"day_first": True},
    )


def _check_not_half_converted(days: pl.Series, day_first: bool) -> None:
    """A spreadsheet in another locale turns days 1 to 12 into wrong dates and leaves the rest as text."""
    days = days.drop_nulls().unique(maintain_order=True)
    as_text = days.str.contains(NUMERIC_DAY)
    if as_text.any() and (~as_text).sum() > 1:
        early = _dates(days, day_first).dt.day() <= 12
        if (early != as_text).all():
            raise TableError(
                f"dates up to the 12th look like {quoted(days.filter(~as_text)[0])} and later ones like"
                f" {quoted(days.filter(as_text)[0])}, so a spreadsheet has probably swapped day and month in"
                " the first kind; use the original export"
            )


def _zone_minutes(parts: pl.DataFrame, zone: str | None) -> dict[str, int]:
    """Each abbreviation's offset. One with several meanings needs the time zone, or a sign in its column."""
    written = set(parts.filter(pl.col("sign").is_null())["zone"].drop_nulls())
    minutes = {name: 60 * hours for name, hours in OFFSET_HOURS.items()}
    minutes |= {"CST": -360} if "CDT" in written or parts["half"].count() else {}
    minutes |= {"BST": 60} if "GMT" in written else {}
    for season in (datetime(2024, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7) if zone):
        minutes[season.tzname() or ""] = (season.utcoffset() or timedelta()) // timedelta(minutes=1)
    unknown = parts["zone"].filter(parts["sign"].is_null() & ~parts["zone"].is_in(list(minutes)))
    if 2 * len(unknown) > parts.height:
        raise DoubtError(
            f"the times are in {quoted(unknown[0])}, which is not one definite zone; name the zone"
            " with --timezone, such as America/Chicago or Asia/Kolkata"
        )
    return minutes


def _moments(parts: pl.DataFrame, day_first: bool, zones: Mapping[str, int]) -> tuple[pl.Series, pl.Series]:
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half, zone, sign = pl.col("half"), pl.col("zone"), pl.col("sign")
    micros = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    on_dial = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM").cast(pl.Int64))
    seconds = (on_dial * 60 + minute) * 60 + second
    named = zone.replace_strict(zones, default=None, return_dtype=pl.Int64)
    written = pl.when(sign == "-").then(-1).when(sign == "+").then(1) * (hours * 60 + minutes)
    valid = (
        (minute < 60)
        & (second < 60)
        & (seconds <= 86_400)  # 24:00 is the end of the day
        & (half.is_null() | (hour <= 12))
        & (zone.is_null() | named.is_not_null() | written.is_not_null())
        & (hours <= 14)
    )
    day = pl.lit(_dates(parts["day"], day_first)).cast(pl.Datetime("us"))
    result = parts.select(
        value=pl.when(valid).then(day + pl.duration(seconds=seconds, microseconds=micros, time_unit="us")),
        offset=pl.duration(minutes=pl.coalesce(written, named), time_unit="us"),
    )
    return result["value"], result["offset"]


def _span(
    starts: pl.DataFrame, values: pl.Series, ends: pl.Series, day_first: bool, zones: Mapping[str, int]
) -> timedelta | None:
    """The usual length of the ranges. A median, since those across a clock change read an hour off."""
    if ends.null_count() == len(ends):
        return None
    dated = ends.zip_with(ends.str.contains(MOMENT).fill_null(True), starts["day"] + " " + ends)
    span = (_moments(_split(dated), day_first, zones)[0] - values).median()
    return span if isinstance(span, timedelta) and span > timedelta(0) else None
