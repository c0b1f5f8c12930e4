"""Durations as floats: microseconds, or a number of ticks."""

import re
from datetime import timedelta

from streamcp.errors import SettingsError
from streamcp.kernels.durations import DAY, HOUR, MINUTE, SECOND

MAX_TICK = 2**53
MICROS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}

_SPAN_UNITS = {
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("h", "hr", "hour", "hours"), HOUR),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("s", "sec", "second", "seconds"), SECOND),
    "ms": 1e3,
    "us": 1.0,
}
_SPAN_PART = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"

Span = float | str | timedelta
"""A duration such as "24h" or a `timedelta`, or a number of ticks."""


def span_length(span: float | str) -> float:
    """The microseconds of a duration, or the ticks of a number."""
    if not isinstance(span, str):
        return span
    return float(round(sum(float(n) * _SPAN_UNITS[unit] for n, unit in re.findall(_SPAN_PART, span))))


def tidy_span(name: str, span: Span, time_unit: str | None) -> float | str:
    """One spelling for each span: text for a duration and a float for ticks, or for nothing at all."""
    if isinstance(span, timedelta):
        length, dated = span / timedelta(microseconds=1), True
    else:
        text = str(span).strip().lower()
        if re.fullmatch(f"(?:{_SPAN_PART})+", text) and set(re.findall("[a-z]+", text)) <= set(_SPAN_UNITS):
            length, dated = span_length(text), True
        else:
            try:
                length, dated = float(text) * MICROS_PER_UNIT[time_unit or "us"], time_unit is not None
            except ValueError:
                raise SettingsError(f"{name} {span!r} is not a duration such as 24h, 15min or 2d") from None
    if not 0 <= length <= MAX_TICK:
        raise SettingsError(f"{name} must be zero or more, and finite, not {span!r}")
    if not (dated and round(length)):
        return 0.0 if dated else length
    unit = next(unit for unit in ("h", "min", "s", "ms", "us") if round(length) % _SPAN_UNITS[unit] == 0)
    return f"{round(length) // int(_SPAN_UNITS[unit])}{unit}"
