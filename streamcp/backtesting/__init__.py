"""History replayed through the engine, and its scores."""

from streamcp.backtesting.backtest import (
    BacktestResult,
    Trial,
    backtest,
    settings_by_method,
    trained_spans,
    trial_names,
)
from streamcp.backtesting.replay import Progress, Spans, latest_outcomes, spelled_rows
from streamcp.backtesting.summary import Totals, summary_frame, terms

__all__ = [
    "BacktestResult",
    "Progress",
    "Spans",
    "Totals",
    "Trial",
    "backtest",
    "latest_outcomes",
    "settings_by_method",
    "spelled_rows",
    "summary_frame",
    "terms",
    "trained_spans",
    "trial_names",
]
