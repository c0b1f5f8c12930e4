"""Names and labels as numbers that are the same in every process, so that a series can move between them."""

import math
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from streamcp.errors import EventError
from streamcp.methods.base.keys import text_key

MAX_NAME_LENGTH = 1000
MAX_LABEL_PAIRS = 1_000_000


def label_text(name: str, value: object) -> str:
    """One spelling for a name or label, so that 24, 24.0 and "24" are the same. None is ""."""
    if isinstance(value, str):
        if len(value) > MAX_NAME_LENGTH:
            raise EventError(f"{name} is longer than {MAX_NAME_LENGTH} characters")
        if not value.isascii() and value.encode(errors="replace").decode() != value:
            raise EventError(f"{name} is not valid Unicode")
        return str(value)
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral) and abs(int(value)) < 10**100:
        return str(int(value))
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() else str(float(value))
    if isinstance(value, date | timedelta | UUID):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        return str(int(value)) if value == int(value) else f"{value:f}".rstrip("0")
    if isinstance(value, bytes):  # Parquet and Spark hold a UUID as its 16 bytes.
        text = value.decode(errors="surrogateescape")
        return label_text(
            name, text if text.isprintable() else UUID(bytes=value) if len(value) == 16 else value.hex()
        )
    raise EventError(f"{name} must be text or a number, not {type(value).__name__}")


def _as_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if abs(number) < 2**53 else math.nan


@lru_cache(maxsize=65_536)
def class_key(text: str) -> float:
    """JSON keys are always text, so "1", 1 and true must be one class."""
    number = {"true": 1.0, "false": 0.0}.get(text.lower(), _as_number(text))
    return text_key(text) if math.isnan(number) else number


class CellKeys(NamedTuple):
    labels: float
    group: float
    horizon: float


class LabelBook:
    """Turns a horizon and a group into keys, and back for monitoring records."""

    def __init__(self) -> None:
        self.spellings: dict[float, tuple[Any, Any]] = {}
        self._known: dict[tuple[str, str], CellKeys] = {("", ""): CellKeys(0.0, 0.0, math.nan)}

    def keys(self, horizon: object, group: object) -> CellKeys:
        texts = label_text("horizon", horizon), label_text("group", group)
        keys = self._known.get(texts)
        if keys is None:
            if len(self._known) > MAX_LABEL_PAIRS:
                raise EventError(f"more than {MAX_LABEL_PAIRS:,} pairs of horizon and group")
            keys = CellKeys(
                text_key(repr(texts)), text_key(texts[1]) if texts[1] else 0.0, _as_number(texts[0])
            )
            self._known[texts] = keys
            self.spellings[keys.labels] = _spelling(horizon, texts[0]), _spelling(group, texts[1])
        return keys

    def keep(self, used: set[float]) -> None:
        self.spellings = {key: pair for key, pair in self.spellings.items() if key in used}
        self._known = {
            texts: keys for texts, keys in self._known.items() if keys.labels in used or not keys.labels
        }


def _spelling(value: object, text: str) -> str | float | None:
    """The label as JSON can hold it."""
    number = _as_number(text)
    if isinstance(value, Real) and not math.isnan(number):
        return int(number) if number.is_integer() else number
    return text or None
