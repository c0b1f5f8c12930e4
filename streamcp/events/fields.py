"""The rules for each field's values, which single events, batches and tables all follow."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError, SettingsError
from streamcp.ledger.labels import class_key, label_text
from streamcp.methods.base.keys import text_key
from streamcp.settings.settings import Settings, as_percents

MAX_VALUE = 1e100
MAX_PROBABILITY_SUM = 1.05  # Room for rounding, but not for percentages or raw scores.


class Range(NamedTuple):
    lowest: float = -MAX_VALUE
    highest: float = MAX_VALUE

    def excludes(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """NaN stands for an absent value, and is not excluded."""
        return (values < self.lowest) | (values > self.highest)

    def objection(self, name: str, number: float) -> str:
        if not math.isfinite(number):
            return f"{name} must be finite, not {number}"
        return f"{name} must lie between {self.lowest:g} and {self.highest:g}, not {number:g}"


ANY_NUMBER, NOT_NEGATIVE = Range(), Range(0.0)

CONTEXT_NUMBERS = {
    "scale": Range(1 / MAX_VALUE),
    "lower": ANY_NUMBER,
    "upper": ANY_NUMBER,
    "weight": NOT_NEGATIVE,
    "threshold": ANY_NUMBER,
    "capacity": NOT_NEGATIVE,
}
"""In the order of `Context`."""
NUMBERS = {"forecast": ANY_NUMBER, "actual": ANY_NUMBER, **CONTEXT_NUMBERS}


class Entries(NamedTuple):
    """A field that is an object of numbers. Written flat, each entry's name follows the prefix."""

    prefix: str
    most: int
    values: Range = ANY_NUMBER


ENTRIES = {
    "x": Entries("x_", 4096),
    "rivals": Entries("rival_", 16),
    "quantiles": Entries("forecast_p", 99),
    "probabilities": Entries("p_", 4096, Range(0.0, MAX_PROBABILITY_SUM)),
}
CONTEXT_FIELDS = frozenset(("horizon", "group", *CONTEXT_NUMBERS, *ENTRIES))
FIELDS = ("series", "time", "issued", "horizon", "group", *NUMBERS, *ENTRIES)

MIXED_CLOCKS = "time and issued must both be dates or both be plain numbers"
_PLAIN_TYPES = frozenset((float, int, bool, np.float64))
_QUOTED_NUMBER = re.compile(r" *[+-]?\d+(\.\d+)?([eE][+-]?\d\d?)? *", re.ASCII)


def read_number(name: str, value: Any, allowed: Range = ANY_NUMBER) -> float:
    if type(value) is float:
        number = value
    elif isinstance(value, bool) or not (isinstance(value, Real | Decimal) or is_quoted_number(value)):
        shown = repr(value[:60]) if isinstance(value, str) else type(value).__name__
        hint = "; lists need an event whose time is a list too" if isinstance(value, list) else ""
        raise EventError(f"{name} must be a number, not {shown}{hint}")
    else:
        try:
            number = float(value)
        except OverflowError:
            number = 10 * MAX_VALUE
    if not allowed.lowest <= number <= allowed.highest:
        raise EventError(allowed.objection(name, number))
    return number


def are_plain(values: Collection[Any]) -> bool:
    """A quick test that all are ordinary numbers, and in range. False says nothing."""
    try:
        return _PLAIN_TYPES.issuperset(map(type, values)) and math.hypot(*values) <= MAX_VALUE / 2
    except OverflowError:
        return False


def is_quoted_number(value: object) -> bool:
    """Many producers write decimals as text, to keep their digits."""
    return isinstance(value, str) and len(value) < 400 and bool(_QUOTED_NUMBER.fullmatch(value))


def is_null(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"  # pandas' own null.


def is_category(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and bool(value.strip()) and not is_quoted_number(value)


def category_key(name: str, value: str) -> float:
    """Twice a name's key, and so from `FIRST_CATEGORY` up."""
    return 2 * text_key(repr((name, label_text(f"x.{name}", value))))


def read_feature(shown: str, value: Any) -> float:
    """An entry of `x` that is no category. NaN if it is null or blank."""
    if is_null(value) or (isinstance(value, str) and not value.strip()):
        return math.nan
    return read_number(shown, float(value) if isinstance(value, bool | np.bool_) else value)


def missing_marks(settings: Settings) -> frozenset[float]:
    """The actuals that mean "no reading", also as they come out of single precision."""
    narrow = (float(np.float32(mark)) for mark in settings.missing if 1e-38 < abs(mark) < 3.4028235e38)
    return frozenset((*settings.missing, *narrow))


def entry_keys(field: str, names: Sequence[str]) -> list[float]:
    """The keys by which compiled code knows these entries of a field."""
    if len(names) > ENTRIES[field].most:
        raise EventError(f"{field} has more than {ENTRIES[field].most:,} entries")
    if field == "quantiles":
        keys = _probabilities_of(names)
    elif field == "probabilities":
        keys = [class_key(name) for name in names]
    else:
        keys = [text_key(name) if field == "x" else -text_key(name) for name in names]
    if len(set(keys)) < len(keys):
        raise EventError(f"the {field} name one {'label' if field == 'probabilities' else 'entry'} twice")
    return keys


def _probabilities_of(names: Iterable[str]) -> list[float]:
    numbers = [read_number("a name in quantiles", name) for name in names]
    try:
        return [percent / 100 for percent in as_percents("a name in quantiles", numbers)]
    except SettingsError as error:
        raise EventError(str(error)) from None


def median_of(probabilities: Sequence[float], values: Sequence[float]) -> float:
    """What stands in for a missing forecast: the median, once crossed quantiles are sorted."""
    if not (probabilities and min(probabilities) <= 0.5 <= max(probabilities)):
        raise EventError(
            "without a forecast, the quantiles must include the median or lie on both sides of it"
        )
    return float(np.interp(0.5, sorted(probabilities), sorted(values)))


def sum_objection(total: float) -> str:
    return f"the probabilities add up to {total:g}, not 1"


def needs_objection(settings: Settings, name: str) -> str:
    return f"method {settings.method} needs {name} with each forecast"


def no_distribution(settings: Settings, wanted: str) -> str:
    return (
        f"method {settings.method} calibrates levels, not a distribution; for {wanted}, use auto or retrieval"
    )


def clock_objection(settings: Settings) -> dict[bool, str]:
    """Why dated (True) or tick (False) times do not fit the settings, if they do not."""
    objections = {}
    for name in ("delay", "retire_after"):
        span = getattr(settings, name)
        if isinstance(span, str):
            objections[False] = f"{name} {span} is a duration, but times are plain numbers; set the time unit"
        elif span:
            objections[True] = f"{name} {span:g} has no unit, but times are dates; write it like {span:g}h"
    if settings.holidays and False not in objections:
        objections[False] = "holidays need dates, but times are plain numbers; set the time unit"
    return objections
