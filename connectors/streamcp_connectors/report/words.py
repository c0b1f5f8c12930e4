"""Numbers, times and names as the page prints them."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

LONGEST_NAME = 120


def percent(share: float | None) -> str:
    """
    >>> percent(0.9), percent(0.99996), percent(0.0002), percent(1)
    ('90.0%', '>99.9%', '<0.1%', '100.0%')
    """
    if share is None:
        return "–"
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def amount(value: float | None, digits: int = 4) -> str:
    """
    >>> amount(61234.5), amount(1.23456), amount(2e-9)
    ('61,234', '1.235', '2.000e-09')
    """
    if value is None:
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if abs(value) < 1e12 and value == round(value):
        return f"{value:,.0f}"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3e}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def shown(text: str, longest: int = LONGEST_NAME) -> str:
    """Control and direction characters are spelt out. A long text keeps both ends, where names differ."""
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(letter: str) -> str:
    joins_letters = letter in "\u200c\u200d\xa0"
    return letter if letter.isprintable() or joins_letters else ascii(letter)[1:-1]


def moment(at: float, dated: bool) -> str:
    """A place on the charts' axis: milliseconds on the local clock, or a plain number."""
    if not dated:
        return f"{at:,.16g}"
    time = datetime(1970, 1, 1) + timedelta(milliseconds=at)
    clock = f" {time:%H:%M:%S}" if time.second else f" {time:%H:%M}"
    return f"{time.day} {time:%b %Y}{clock}"


def period(start: float, end: float, dated: bool) -> str:
    """
    >>> period(0, 3_600_000, True), period(0, 86_400_000, True), period(3, 8, False)
    ('1 Jan 1970 00:00 to 01:00', '1 Jan 1970 to 2 Jan 1970', '3 to 8')
    """
    first, last = moment(start, dated), moment(end, dated)
    if start == end:
        return first
    (first_day, _, first_clock), (last_day, _, last_clock) = first.rpartition(" "), last.rpartition(" ")
    if dated and first_clock == last_clock == "00:00":
        return f"{first_day} to {last_day}"
    return f"{first} to {last_clock if first_day == last_day else last}"


def duration(length: float, dated: bool) -> str:
    """
    >>> duration(14 * 3_600_000, True), duration(90_000, True), duration(3, False)
    ('14 h', '1.5 min', '3')
    """
    if not dated:
        return f"{length:.6g}"
    for unit, size, start in (("d", 86_400e3, 4), ("h", 3_600e3, 1), ("min", 60e3, 1)):
        if abs(length) >= start * size:
            return f"{length / size:.4g} {unit}"
    return f"{length / 1000:.4g} s"
