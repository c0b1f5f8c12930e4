"""The series that an engine holds: their names, and the memory behind them."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.jit.nodes import take_list
from streamcp.ledger import access
from streamcp.ledger.history.parts import bytes_in_memory, dump_parts
from streamcp.ledger.labels import LabelBook, label_text
from streamcp.ledger.layout import HITS, Series


def owned_node(owner: object, link_count: int) -> int:
    """The address of a new node, whose tree is freed with its owner."""
    node = access.renew(0, link_count)
    weakref.finalize(owner, access.renew, node, 0).atexit = False
    return node


class Store:
    def __init__(self, max_series: int, level_count: int) -> None:
        self.root = owned_node(self, 2)
        self.indices: dict[str, int] = {}
        self.names: dict[int, str] = {}  # By place. A free place keeps its last name.
        self.labels = LabelBook()
        self._max_series = max_series
        self._head = np.dtype(
            {
                "names": ["series", "hits", "unjudged"],
                "formats": [Series.DTYPE, *[np.dtype((np.int64, (level_count,)))] * 2],
                "offsets": [0, 8 * HITS, 8 * (HITS + level_count)],
            }
        )
        self._free: list[int] = []
        self._capacity = 0

    def index(self, series: object) -> int:
        """A series' place, reserved if it is new. Its memory is made by its first event."""
        name = label_text("series", series)
        index = self.indices.get(name)
        if index is None:
            if len(self.indices) >= self._max_series:
                raise EventError(
                    f"more than {self._max_series:,} series; raise max_series or retire quiet ones"
                )
            index = self._free.pop() if self._free else len(self.indices)
            if index == self._capacity:
                access.reserve(self.root, 2 * index + 1)
                self._capacity = 2 * index + 1
            self.indices[name], self.names[index] = index, name
        return index

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.indices:
                self._free.append(self.indices.pop(name))
                access.drop_series(self.root, self._free[-1])

    def drop_unopened(self, names: Iterable[str]) -> None:
        """Give back the places of series whose only events were refused."""
        self.drop(
            [
                name
                for name in names
                if name in self.indices and not access.is_open(self.root, self.indices[name])
            ]
        )

    def dump(self, name: str) -> NDArray[np.float64]:
        access.dump_series(self.root, self.indices[name])
        return take_list(self.root, 1)

    def load(self, name: str, dump: NDArray[np.float64]) -> bool:
        """After a failure, the series has a place and nothing in it."""
        return access.load_series(self.root, self.index(name), dump.ctypes.data, len(dump))

    def dump_parts(self, name: str) -> NDArray[np.float64]:
        dump_parts(self.root, self.indices[name])
        return take_list(self.root, 1)

    def size(self, name: str) -> int:
        """Its bytes in memory."""
        return bytes_in_memory(self.root, self.indices[name])

    def back_up(self, names: Iterable[str]) -> Callable[[], None]:
        """Returns a function that puts these series back as they are now."""
        is_open = {name: access.is_open(self.root, self.indices[name]) for name in names}
        dumps = {name: self.dump(name) if is_open[name] else None for name in is_open}

        def put_back() -> None:
            for name, dump in dumps.items():
                access.drop_series(self.root, self.index(name))
                if dump is not None:
                    self.load(name, dump)

        return put_back

    def label_keys(self, names: Iterable[str]) -> set[float]:
        if not self.labels.spellings:
            return set()
        for name in names:
            access.list_labels(self.root, self.indices[name])
        return set(take_list(self.root, 1).tolist()) & self.labels.spellings.keys()

    def heads(self) -> NDArray[Any]:
        """A copy of every place's `Series` and counts by level. Free places are all zeros."""
        heads = np.zeros(self.place_count, self._head)
        access.copy_heads(self.root, len(heads), self._head.itemsize // 8, heads.ctypes.data)
        return heads

    @property
    def place_count(self) -> int:
        return len(self.indices) + len(self._free)
