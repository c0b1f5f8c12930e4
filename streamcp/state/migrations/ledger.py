"""The ledger, from version 1 to 2."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.trees import Node
from streamcp.state.migrations.version_1 import SavedSeries


def put_together(series: SavedSeries, settings: Settings) -> Node:
    new = frozen("ledger", 2)
    root = Node(np.append(new.write("Series", series.head), series.hits), [None] * new["SERIES_LINKS"])
    root.children[new["SLOTS"]] = Node(new.write("Slot", series.slots))
    root.children[new["READY_TIMES"]] = Node(series.ready_times)
    root.children[new["SHARED"]] = series.shared
    if len(series.entries):
        rows = np.hstack([new.write("Entry", series.entries), series.bounds, series.memos])
        root.children[new["ENTRIES"]] = Node(rows, series.notes)
    if len(series.cells):
        nodes = [node for pair in zip(series.cell_nodes, series.monitors, strict=True) for node in pair]
        root.children[new["CELLS"]] = Node(new.write("Cell", series.cells), nodes)
    return root
