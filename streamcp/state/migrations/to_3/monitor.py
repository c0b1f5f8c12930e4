"""The monitor, from version 2 to 3. Its first run of maxima is the scores in its window."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.to_2.windows import read_window


def upgrade(series: SavedSeries, settings: Settings) -> None:
    new = frozen("monitor", 3)
    for monitor in filter(None, series.monitors):
        monitor.words = np.zeros(new.width("Maxima"))
        if window := monitor.children[new["SCORES"]]:
            scores, maxima = read_window(window), new.read("Maxima", monitor.words)
            monitor.words[:] = new.write("Maxima", maxima, current=scores.max(), current_count=len(scores))
