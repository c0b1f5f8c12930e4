"""Times that are counted and not spelled: a year and a month, weeks and quarters."""

from collections.abc import Iterable
from itertools import takewhile

import polars as pl

from streamcp_connectors.files import names

CALENDAR = ("year", "month", "day", "hour", "minute")


def calendar_columns(headers: Iterable[str]) -> tuple[str, ...]:
    """A year, a month and whichever finer parts follow without a gap."""
    named = {"hour" if names.is_hour(header) else names.joined(header): header for header in headers}
    found = tuple(named[part] for part in takewhile(named.__contains__, CALENDAR))
    return found if len(found) > 1 else ()


def join_calendar(parts: list[pl.Series]) -> list[pl.Series]:
    """Columns from a year down as a date, and a time of day if they have one. Others stay as they are."""
    if len(parts) < 3 and (len(parts) < 2 or names.joined(parts[0].name) != "year"):
        return parts
    year, month, *finer = (part.cast(pl.String).str.replace(r"[.,]0+$", "") for part in parts)
    day = finer[0] if finer else pl.repeat("1", len(year), eager=True)
    by_name = (day + " " + month + " " + year).alias(year.name)
    date = (year + "-" + month + "-" + day).zip_with(month.str.contains("^[0-9]").fill_null(True), by_name)
    clock = finer[1:]
    return [date, clock[0] + ":" + clock[1].str.zfill(2)] if len(clock) > 1 else [date, *clock]


def spell_weeks_and_quarters(text: pl.Series) -> pl.Series:
    """2024-W09 and 2024Q2 as their first days."""
    if not text.str.contains("^[0-9]{4}[- ]?[WQ]").any():
        return text
    for quarter in range(4):
        text = text.str.replace(f"^([0-9]{{4}})[- ]?Q{quarter + 1}$", f"${{1}}-{3 * quarter + 1}-1")
    weeks = text.str.replace("^([0-9]{4})[- ]?W([0-9]{1,2})$", "${1} W${2} 1")
    return weeks.str.to_date("%G W%V %u", strict=False).cast(pl.String).fill_null(text)
