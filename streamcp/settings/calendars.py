"""Public holidays: a region's, from the `holidays` package, or the user's own dates."""

import os
import re
from collections.abc import Container, Iterable
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from streamcp.errors import SettingsError

Holidays = str | tuple[str, ...]
"""A region's code, or dates in ISO 8601."""

MAX_DATES = 100_000
_REGION = re.compile(r"([A-Za-z]{2,3})(?:-([\w ]+))?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def tidy_holidays(given: Any) -> Holidays | None:
    """A file is read now, so that a saved state does not depend on it."""
    if given is None or (isinstance(given, str) and given.strip().lower() == "none"):
        return None
    if isinstance(given, str) and all(_DATE.fullmatch(part.strip()) for part in given.split(",")):
        given = given.split(",")
    elif isinstance(given, str) and (region := _REGION.fullmatch(given.strip())):
        code = region[0].upper() if len(region[2] or "") <= 3 else f"{region[1].upper()}-{region[2]}"
        calendar_of(code)
        return code
    elif isinstance(given, str | os.PathLike):
        given = _read_file(Path(given))
    if not isinstance(given, Iterable):
        raise SettingsError(
            f"holidays takes a region such as GB-ENG, dates, or a file of dates, not {given!r}"
        )
    dates = [_iso_date(day, "holidays") for day in islice(given, MAX_DATES + 1)]
    if len(dates) > MAX_DATES:
        raise SettingsError(f"give at most {MAX_DATES:,} holidays")
    return tuple(sorted(set(dates))) or None


def _iso_date(day: object, where: str) -> str:
    text = str(day).strip()[:10]
    try:
        if _DATE.fullmatch(text):
            return date.fromisoformat(text).isoformat()
    except ValueError:
        pass
    raise SettingsError(f"{where}: {str(day)[:40]!r} is not a date such as 2024-12-25")


def _read_file(path: Path) -> list[str]:
    """The first date on each line. A line without a digit is a header or a remark."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(100 * MAX_DATES).splitlines()
    except OSError as error:
        raise SettingsError(
            f"holidays {str(path)!r} is neither a region such as GB-ENG nor a file of dates: {error.strerror}"
        ) from None
    dates = [
        _iso_date(found[0] if (found := _DATE.search(line)) else line, f"{path}, line {number}")
        for number, line in enumerate(lines, start=1)
        if re.search(r"\d", line) and not line.startswith("#")
    ]
    if not dates:
        raise SettingsError(f"{path} holds no dates such as 2024-12-25")
    return dates


def calendar_of(holidays: Holidays) -> Container[date]:
    if not isinstance(holidays, str):
        return frozenset(map(date.fromisoformat, holidays))
    from holidays import country_holidays

    country, _, part = holidays.partition("-")
    try:
        return country_holidays(country, subdiv=part or None)
    except NotImplementedError as error:
        raise SettingsError(
            f"unknown holidays {holidays!r} ({error}); use a code such as TR or GB-ENG"
        ) from None
