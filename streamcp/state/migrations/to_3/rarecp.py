"""RareCP, from version 2 to 3: bounds that were retrieved from raw residuals are kept with the note."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.trees import Node


def upgrade(series: SavedSeries, settings: Settings) -> None:
    auto = frozen("auto", 3)
    retrieved = frozen("rarecp", 2).read("Memo", series.memos[:, auto["MEMO_WORDS"] :])["retrieved"]
    series.memos = series.memos[:, : auto["MEMO_WORDS"]]
    for index, note in enumerate(series.notes):
        # Only raw residuals are retrieved without filling in the knots.
        if note and retrieved[index] and not note.words[auto["KNOTS"] : auto["DISAGREEMENT"]].any():
            note.children = [Node(np.array(series.bounds[index]))]
