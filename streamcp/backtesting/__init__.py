"""History replayed through the engine, and its scores."""

from streamcp.backtesting.backtest import BASELINES, backtest
from streamcp.backtesting.given import Given, given_in, has_known_level
from streamcp.backtesting.hints import has_leads_to_calibrate, input_notes
from streamcp.backtesting.long_series import LongSeries
from streamcp.backtesting.result import BacktestResult
from streamcp.backtesting.score import NO_BOUNDS, RECORD_LABELS, plot, score, sent_columns
from streamcp.backtesting.scored import Scored
from streamcp.backtesting.summary import Totals, summary_frame, summary_texts, totals_of
from streamcp.backtesting.trials import Comparison, Trial, TrialKey, settings_by_method
from streamcp.backtesting.weights import MeanWeights
from streamcp.tables.process import Progress

__all__ = [
    "BASELINES",
    "NO_BOUNDS",
    "RECORD_LABELS",
    "BacktestResult",
    "Comparison",
    "Given",
    "LongSeries",
    "MeanWeights",
    "Progress",
    "Scored",
    "Totals",
    "Trial",
    "TrialKey",
    "backtest",
    "given_in",
    "has_known_level",
    "has_leads_to_calibrate",
    "input_notes",
    "plot",
    "score",
    "sent_columns",
    "settings_by_method",
    "summary_frame",
    "summary_texts",
    "totals_of",
]
