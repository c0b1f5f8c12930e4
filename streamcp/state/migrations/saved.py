"""A series of an earlier version, taken apart so that each component can migrate its own share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import Records, frozen
from streamcp.state.trees import Node, Words

_MEMO_WORDS = {"auto": 3, "retrieval": 4, "rarecp": 5, "cqr": 2, "normalized": 3, "pid": 1, "weighted": 2}
_SET_MEMO_WORDS = 5


@dataclass
class SavedSeries:
    root: Node  # For the parts that are not named below.
    head: Records  # One `Series`.
    hits: Words
    slots: Records
    ready_times: Words  # A heap.
    shared: Node | None  # None before the first forecast.

    # One for each cell.
    cells: Records
    cell_nodes: list[Node]
    monitors: list[Node | None]

    # One for each entry, the free ones included.
    entries: Records
    places: NDArray[np.int64]  # In `slots`, or -1 for a free entry.
    bounds: Words
    memos: Words
    replays: Words  # Of no width, unless the version has them and the method relearns.
    notes: list[Node | None]  # Empty if the method keeps none.

    clock: Words | None = None  # `auto`'s vote on the step, which the ledger takes over in version 3.

    @property
    def holds_sets(self) -> bool:
        return bool(self.head["kind"][0] == frozen("ledger", 1)["SETS"])


def _rows(node: Node | None, count: int, width: int) -> Words:
    if count < 0:
        raise ValueError("a count is negative")
    return (np.empty(0) if node is None else node.words)[: count * width].reshape(count, width)


def _places(slots: Records, entries: Records) -> NDArray[np.int64]:
    places, following = [-1] * len(entries), entries["following"].tolist()
    for place, index in enumerate(slots["last"].tolist()):
        while index >= 0 and places[index] < 0:
            places[index], index = place, following[index]
    return np.array(places, np.int64)


def relearns(head: Records, settings: Settings) -> bool:
    is_modelled = settings.method in ("auto", "retrieval", "rarecp") and not settings.options.get("plain")
    return is_modelled and head["kind"][0] != frozen("ledger", 1)["SETS"]


def take_apart(root: Node, version: int, settings: Settings) -> SavedSeries:
    old, levels = frozen("ledger", version), len(settings.levels)
    head = old.read("Series", root.words)
    slots, entries, ready, cells, shared = root.children[:5]
    slot_count, entry_count, cell_count = (
        int(head[f"{name}_count"][0]) for name in ("slot", "entry", "cell")
    )
    memo_words = 0 if settings.options.get("plain") else _MEMO_WORDS.get(settings.method, 0)
    memo_start = old.width("Entry") + 2 * levels
    memo_end = memo_start + (_SET_MEMO_WORDS if head["kind"][0] == old["SETS"] else memo_words)
    rows = _rows(entries, entry_count, memo_end + (version > 1 and relearns(head, settings)))
    slot_records = old.read("Slot", _rows(slots, slot_count, old.width("Slot")))
    entry_records = old.read("Entry", rows)
    return SavedSeries(
        root=root,
        head=head,
        hits=root.words[old["HITS"] if version > 1 else old.width("Series") :].reshape(version * levels),
        slots=slot_records,
        ready_times=_rows(ready, int(head["ready_count"][0]), 1).ravel(),
        shared=shared,
        cells=old.read("Cell", _rows(cells, cell_count, old.width("Cell"))),
        cell_nodes=[cells.child(2 * cell) for cell in range(cell_count)] if cells else [],
        monitors=cells.children[1 : 2 * cell_count : 2] if cells else [],
        entries=entry_records,
        places=_places(slot_records, entry_records),
        bounds=rows[:, old.width("Entry") : memo_start],
        memos=rows[:, memo_start:memo_end],
        replays=rows[:, memo_end:],
        notes=entries.children[:entry_count] if entries else [],
    )
