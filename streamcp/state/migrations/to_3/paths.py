"""Version 3 notes how far a series' outcomes have been copied, and tells repeats by another digest."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries


def upgrade(series: SavedSeries, settings: Settings) -> None:
    node, new = series.root.children[frozen("ledger", 2)["PATHS"]], frozen("paths", 3)
    if node is None:
        return
    words = node.words = np.insert(node.words, 2, -np.inf)
    level_count, path_count = int(words[0]), int(words[1])
    width = new["BOUNDS"] + 2 * new["TARGETS"] * level_count
    digests = words[new["LEVELS"] + level_count + new["DIGEST"] :: width][:path_count]
    digests[~np.isnan(digests)] = new["NO_DIGEST"]
