"""Lag features, and finding them again in a feature matrix."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamcp.errors import SettingsError, TableError

Floats = NDArray[np.float64]

# How many of a column's values are looked up among the targets to suggest a shift.
ANCHORS = 8


def lag_features(values: ArrayLike, lags: int | Iterable[int], horizon: int = 1) -> tuple[Floats, Floats]:
    """Turn evenly spaced values, oldest first, into features and targets.

    `lags` is a count, or a list such as `(1, 2, 24)`. Lag 1 is the newest value known when the forecast
    is made, and the target lies `horizon` steps after it. Values of shape (steps, variables) give vector
    targets. Rows that touch a missing value are left out.

    >>> X, y = lag_features([1, 2, 3, 4, 5], lags=2)
    >>> X.tolist(), y.tolist()
    ([[2.0, 1.0], [3.0, 2.0], [4.0, 3.0]], [3.0, 4.0, 5.0])
    """
    if not isinstance(horizon, Integral) or int(horizon) < 1:
        raise SettingsError(f"horizon must be a whole number of steps, 1 or more, not {horizon!r}")
    history, offsets = _history(values), _offsets(lags)
    known = np.arange(offsets.max(), len(history) - horizon + 1)
    features, targets = _lagged(history, known, offsets), history[known + horizon - 1]
    complete = np.isfinite(np.column_stack([features, targets])).all(axis=1)
    if not complete.any():
        raise TableError(
            f"a row needs {offsets.max() + horizon} steps, and these {len(history)} values hold no complete "
            "one; use fewer lags or more history"
        )
    return features[complete], targets[complete]


def latest_lags(values: ArrayLike, lags: int | Iterable[int]) -> Floats:
    """The one row of features for the forecast that is made after the last of `values`.

    >>> latest_lags([1, 2, 3, 4, 5], lags=2).tolist()
    [[5.0, 4.0]]
    """
    history, offsets = _history(values), _offsets(lags)
    if len(history) < offsets.max():
        raise TableError(f"lag {offsets.max()} needs as many values, but there are {len(history)}")
    return _lagged(history, np.array([len(history)]), offsets)


def lag_shifts(features: Floats, targets: Floats) -> list[int]:
    """For each feature column that repeats a target column, in any unit: by how many rows it trails it."""
    shapes = _shape(targets)
    return [shift for column in features.T if (shift := _shift(_shape(column), shapes))]


def _shape(values: Floats) -> Floats:
    """Each step as a share of itself and the step before, which scaling and shifting leave as it is."""
    with np.errstate(all="ignore"):
        steps = np.diff(values, axis=0)
        shares: Floats = np.nan_to_num(steps[1:] / (np.abs(steps[1:]) + np.abs(steps[:-1])))
    return shares.round(3)


def _shift(column: Floats, targets: Floats) -> int:
    """The shift at which `column` repeats a target, judged where it changes, since runs match anywhere."""
    changes = np.flatnonzero(column[1:] != column[:-1]) + 1
    changes = changes[changes > len(column) // 2]
    # A majority is enough: rows dropped for missing values break the pattern around each hole.
    best_shift, best_matches = 0, max(len(changes) // 2, 2)
    suggested: set[tuple[int, int]] = set()
    for row in changes[:: max(1, len(changes) // ANCHORS)]:
        before = targets[row - len(column) // 2 - 1 : row][::-1]
        steps, which = np.nonzero((before[:-1] == column[row]) & (before[1:] == column[row - 1]))
        suggested.update(zip((steps[:ANCHORS] + 1).tolist(), which[:ANCHORS].tolist(), strict=True))
    for shift, target in sorted(suggested):
        same = column[changes] == targets[changes - shift, target]
        matches = int((same & (column[changes - 1] == targets[changes - shift - 1, target])).sum())
        if matches > best_matches:
            best_shift, best_matches = shift, matches
    return best_shift


def _lagged(history: Floats, known: NDArray[np.int64], offsets: NDArray[np.int64]) -> Floats:
    return np.column_stack([history[known - offset] for offset in offsets])


def _history(values: ArrayLike) -> Floats:
    try:
        history = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TableError(f"values must be numbers: {error}") from error
    if history.ndim not in (1, 2):
        raise TableError(f"values must have shape (steps,) or (steps, variables), not {history.shape}")
    return history


def _offsets(lags: int | Iterable[int]) -> NDArray[np.int64]:
    offsets = np.array(list(lags)) if isinstance(lags, Iterable) else np.arange(1, lags + 1)
    if offsets.size == 0 or offsets.dtype.kind != "i" or offsets.min() < 1:
        raise SettingsError(f"lags must be a count or a list of whole numbers, each 1 or more, not {lags!r}")
    return offsets
