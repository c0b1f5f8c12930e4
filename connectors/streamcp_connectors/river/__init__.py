"""Conformal wrappers, metrics and evaluation for River. docs/river.md is their manual."""

from streamcp_connectors.river.anomaly import ConformalAnomalyDetector
from streamcp_connectors.river.calibration import PairingWarning
from streamcp_connectors.river.classifier import ConformalClassifier
from streamcp_connectors.river.evaluation import (
    forecast_val_score,
    iter_progressive_val_score,
    progressive_val_score,
)
from streamcp_connectors.river.forecaster import ConformalForecaster
from streamcp_connectors.river.metrics import Coverage, SetCoverage, SetSize, Width, Winkler
from streamcp_connectors.river.regressor import ConformalRegressor

__all__ = [
    "ConformalAnomalyDetector",
    "ConformalClassifier",
    "ConformalForecaster",
    "ConformalRegressor",
    "Coverage",
    "PairingWarning",
    "SetCoverage",
    "SetSize",
    "Width",
    "Winkler",
    "forecast_val_score",
    "iter_progressive_val_score",
    "progressive_val_score",
]
