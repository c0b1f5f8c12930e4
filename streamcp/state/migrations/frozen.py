"""Reads and writes words by the frozen description of a component's layout."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from streamcp.state.trees import Words

FOLDER = Path(__file__).parents[1] / "layouts"
Records = NDArray[Any]


class Layout:
    """`layout["SLOTS"]` is one of its constants."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._constants: dict[str, int] = description["constants"]
        self._structs = {
            name: np.dtype(list(fields.items()), align=True)
            for name, fields in description["structs"].items()
        }

    def __getitem__(self, constant: str) -> int:
        return self._constants[constant]

    def width(self, struct: str) -> int:
        """In words."""
        return -(-self._structs[struct].itemsize // 8)

    def read(self, struct: str, words: Words) -> Records:
        """A copy of the struct that starts each row of `words`. A flat array is one row."""
        kind = self._structs[struct]
        rows = np.array(np.atleast_2d(words)[:, : self.width(struct)], order="C").view(np.uint8)
        return np.ascontiguousarray(rows[:, : kind.itemsize]).view(kind).reshape(len(rows))

    def write(self, struct: str, records: Records, **values: ArrayLike) -> Words:
        """A row of words for each record. A field comes from `values`, or by its name, or is zero."""
        kind = self._structs[struct]
        new, words = np.zeros(len(records), kind), np.zeros((len(records), self.width(struct)))
        for name in set(kind.names or ()) & set(records.dtype.names or ()) - values.keys():
            new[name] = records[name]
        for name, value in values.items():
            new[name] = value
        words.view(np.uint8)[:, : kind.itemsize] = new.view(np.uint8).reshape(len(new), kind.itemsize)
        return words


@cache
def frozen(component: str, version: int) -> Layout:
    return Layout(orjson.loads((FOLDER / f"{component}.{version}.json").read_bytes()))
