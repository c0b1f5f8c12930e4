"""The ledger, from version 2 to 3."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.trees import Node


def put_together(series: SavedSeries, settings: Settings) -> Node:
    new, root = frozen("ledger", 3), series.root
    root.children[new["SHARED"]], root.children[new["CHECKPOINT"]] = series.shared, None
    if len(series.entries):
        parts = [new.write("Entry", series.entries), series.bounds, series.memos, series.replays]
        root.children[new["ENTRIES"]] = Node(np.hstack(parts), series.notes)
    if len(series.cells):
        nodes = [node for pair in zip(series.cell_nodes, series.monitors, strict=True) for node in pair]
        root.children[new["CELLS"]] = Node(new.write("Cell", series.cells), nodes)
    return root
