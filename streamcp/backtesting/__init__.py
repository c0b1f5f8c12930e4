"""History replayed through the engine, and its scores."""

from streamcp.backtesting.backtest import backtest
from streamcp.backtesting.long_series import LongSeries
from streamcp.backtesting.result import BacktestResult
from streamcp.backtesting.summary import Totals, summary_frame, totals_of
from streamcp.backtesting.trials import Comparison, Trial, TrialKey, settings_by_method
from streamcp.backtesting.weights import MeanWeights
from streamcp.tables.process import Progress

__all__ = [
    "BacktestResult",
    "Comparison",
    "LongSeries",
    "MeanWeights",
    "Progress",
    "Totals",
    "Trial",
    "TrialKey",
    "backtest",
    "settings_by_method",
    "summary_frame",
    "totals_of",
]
