"""The monitor, from version 1 to 2. The alarm keeps its reference errors, but not its bets."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.to_2.windows import read_window, write_window
from streamcp.state.trees import Node


def upgrade(series: SavedSeries, settings: Settings) -> None:
    old, new = frozen("monitor", 1), frozen("monitor", 2)
    for monitor in filter(None, series.monitors):
        before, drift = (
            monitor.child(old["DRIFT"]),
            Node(np.zeros(new["DRIFT_WORDS"]), [None] * new["DRIFT_LINKS"]),
        )
        drift.words[: new.width("Drift")] = new.write("Drift", old.read("Drift", before.words), block_count=0)
        drift.words[new["TIMES"] : new["QUEUED"]] = before.words[old["TIMES"] :]
        for band, window in enumerate(before.children):
            drift.children[band] = window and write_window(read_window(window)[-new["REFERENCE"] :])
        monitor.children[new["DRIFT"]] = drift
