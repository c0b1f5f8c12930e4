"""RareCP, from version 1 to 2."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.to_2.auto import change_own_words
from streamcp.state.trees import Node


def upgrade(series: SavedSeries, settings: Settings) -> None:
    auto, old, new = frozen("auto", 2), frozen("rarecp", 1), frozen("rarecp", 2)
    assert series.shared is not None
    change_own_words(series, lambda own: np.pad(own, (new["DEPARTURE_WORDS"], 0)))
    for group in filter(None, series.shared.child(auto["GROUPS"]).children):
        extension = group.child(auto["EXTENSION"])
        start = new.write("Extension", old.read("Extension", extension.words))[0]
        extension.words = np.concatenate([start, extension.words[old.width("Extension") :]])
    for cell in series.cell_nodes:
        cell.words, cell.children = cell.words[: auto["CELL_WORDS"]], [Node(cell.words[auto["CELL_WORDS"] :])]
    # The memo ends in a ticket. A forecast that was not stored kept that of the last one in its place.
    is_modelled = auto.read("Prediction", series.memos)["kind"] == auto["MODELLED"]
    series.memos[~is_modelled, -1] = 0.0
