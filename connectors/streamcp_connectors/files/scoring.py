"""Files of intervals that were sent, scored against the actuals in them or in other files."""

from dataclasses import replace
from typing import Any

from streamcp.backtesting import BacktestResult, score
from streamcp.errors import TableError
from streamcp_connectors.files.backtesting import title_of
from streamcp_connectors.files.loading import Loaded


def score_loaded(loaded: Loaded, **keywords: Any) -> BacktestResult:
    """`streamcp.score`, with refusals and notes that speak of the files."""
    if isinstance(loaded.data, list):
        raise TableError("score takes one interval to a line or row, and these have lists of times")
    keywords.setdefault("timezone", loaded.timezone)
    result = score(loaded.data, **keywords)
    return replace(
        result,
        notes=[*result.notes, *loaded.notes],
        refusals=loaded.refusals(result.refusals),
        title=title_of(loaded),
    )
