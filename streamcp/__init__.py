"""Streaming conformal prediction: calibrated intervals around the forecasts you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamcp.errors import (
    BusyError,
    EventError,
    ExpiryWarning,
    FeedWarning,
    SettingsError,
    StateError,
    StreamcpError,
    TableError,
)

if TYPE_CHECKING:
    from streamcp.backtesting import BacktestResult, backtest, plot, score
    from streamcp.engine.engine import Engine
    from streamcp.events.distribution import Distribution
    from streamcp.events.records import Batch, Counts, Interval, Intervals
    from streamcp.lwo import LeaveWindowOut, lag_features, latest_lags
    from streamcp.settings.settings import Settings
    from streamcp.training import Fitted, fit

__all__ = [
    "BacktestResult",
    "Batch",
    "BusyError",
    "Counts",
    "Distribution",
    "Engine",
    "EventError",
    "ExpiryWarning",
    "FeedWarning",
    "Fitted",
    "Interval",
    "Intervals",
    "LeaveWindowOut",
    "Settings",
    "SettingsError",
    "StateError",
    "StreamcpError",
    "TableError",
    "backtest",
    "fit",
    "lag_features",
    "latest_lags",
    "plot",
    "score",
]

# Imported on first use, so that `streamcp --help` need not wait for Numba, nor the engine for polars.
_HOMES = {
    "BacktestResult": "backtesting",
    "backtest": "backtesting.backtest",
    "plot": "backtesting",
    "score": "backtesting",
    "Engine": "engine.engine",
    "Batch": "events.records",
    "Counts": "events.records",
    "Interval": "events.records",
    "Intervals": "events.records",
    "Distribution": "events.distribution",
    "Settings": "settings.settings",
    "LeaveWindowOut": "lwo",
    "lag_features": "lwo",
    "latest_lags": "lwo",
    "Fitted": "training",
    "fit": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamcp' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamcp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
