"""Retrieval, from version 1 to 2."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.to_2.auto import change_own_words


def upgrade(series: SavedSeries, settings: Settings) -> None:
    # The memo ends in a ticket. A forecast that was not modelled kept that of the last one in its place.
    auto = frozen("auto", 2)
    series.memos[auto.read("Prediction", series.memos)["kind"] != auto["MODELLED"], -1] = 0.0
    new = frozen("retrieval", 2)
    change_own_words(series, lambda own: np.pad(own[: new["WIDTH"] // 2], (new["DEPARTURE_WORDS"], 0)))
