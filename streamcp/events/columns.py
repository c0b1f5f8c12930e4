"""The one batch that lines, messages, lists of events, arrays and tables all become: a column a field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Coded = tuple[Ints, list[Any]]
"""Each row's code, and the values behind the codes."""
Value = TypeVar("Value")


class Refusals(dict[int, str]):
    """The first cause for each refused row."""

    def add(self, mask: Mask, cause: str | Callable[[int], str]) -> None:
        for row in np.flatnonzero(mask).tolist():
            if row not in self:
                self[row] = cause if isinstance(cause, str) else cause(row)

    def spared(self, count: int) -> Mask:
        mask = np.ones(count, np.bool_)
        mask[list(self)] = False
        return mask


@dataclass
class Columns:
    """Events in arrival order. NaN is an absent value, and `HAS_OUTCOME` tells a null actual from none."""

    count: int
    names: list[Any] = field(default_factory=lambda: [""])  # Of the series, in order of first appearance.
    codes: Ints | None = None  # Each row's place in `names`, if there are several.
    fields: dict[str, Floats] = field(default_factory=dict)  # Named as in `Event` and `Context`.
    flags: int = 0  # Of any row. Where rows differ, each has its own in `fields`.
    items: dict[str, tuple[float, Floats]] = field(default_factory=dict)
    """Each entry's key and values. Under the key NaN, the values are the keys of categories."""
    contexts: dict[int, bytes] = field(default_factory=dict)
    """By row, the contexts that no columns could hold, each packed with its items."""
    refusals: Refusals = field(default_factory=Refusals)

    def series_codes(self) -> Ints:
        return np.zeros(self.count, np.int64) if self.codes is None else self.codes


def compact(numbers: Ints) -> Coded:
    """Codes for whole numbers, in ascending order. Numbers that lie close together need no sorting."""
    lowest = numbers.min() if len(numbers) else 0
    if not len(numbers) or numbers.max() - lowest > len(numbers) + 256:
        values, codes = np.unique(numbers, return_inverse=True)
        return codes, values.tolist()
    is_present = np.bincount(numbers - lowest) > 0
    return (is_present.cumsum() - 1)[numbers - lowest], (is_present.nonzero()[0] + lowest).tolist()


def convert(
    codes: Ints, values: Sequence[Any], read: Callable[[Any], Value], fallback: Value, refusals: Refusals
) -> list[Value]:
    """Read each distinct value once. The rows of one that cannot be read are refused."""
    results, causes = [], {}
    for code, value in enumerate(values):
        try:
            results.append(read(value))
        except EventError as error:
            results.append(fallback)
            causes[code] = error.cause
    if causes:
        refusals.add(np.isin(codes, list(causes)), lambda row: causes[int(codes[row])])
    return results
