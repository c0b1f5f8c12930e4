"""Retrieval, from version 2 to 3: its memo loses the ticket that revisions needed."""

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries


def upgrade(series: SavedSeries, settings: Settings) -> None:
    series.memos = series.memos[:, : frozen("auto", 3)["MEMO_WORDS"]]
