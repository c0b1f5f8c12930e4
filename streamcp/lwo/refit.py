"""Left-out residuals of any regressor, by fitting it once for each window."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.lwo.lags import Floats
from streamcp.lwo.window import Window

Progress = Callable[[int, int], object]


def fresh_copy(regressor: Any, random_state: int | None = None) -> Any:
    """An unfitted copy. Its unset seeds become `random_state`, so that refits differ only by their rows."""
    if not hasattr(regressor, "__sklearn_clone__"):
        return copy.deepcopy(regressor)
    clone = regressor.__sklearn_clone__()
    unset = [
        name
        for name, value in clone.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return clone.set_params(**dict.fromkeys(unset, random_state))


def refit_residuals(
    regressor: Any,
    features: Any,
    targets: Floats,
    rows: NDArray[np.int64],
    window: Window,
    *,
    n_jobs: int,
    verbose: int,
    progress: Progress | None,
) -> Floats:
    """For each k in `rows`, its residual under a fit without its window."""
    from joblib import Parallel, delayed

    jobs = (delayed(_residual)(regressor, features, targets, row, window) for row in rows.tolist())
    residuals = []
    for residual in Parallel(n_jobs=n_jobs, verbose=verbose, return_as="generator")(jobs):
        residuals.append(residual)
        if progress is not None:
            progress(len(residuals), len(rows))
    return np.array(residuals)


def _residual(regressor: Any, features: Any, targets: Floats, row: int, window: Window) -> Floats:
    kept = np.delete(np.arange(len(targets)), slice(max(row - window.before, 0), row + window.after + 1))
    model = fresh_copy(regressor)
    model.fit(_take(features, kept), targets[kept])
    residual: Floats = np.ravel(targets[row]) - np.ravel(model.predict(_take(features, np.array([row]))))
    return residual


def _take(features: Any, rows: NDArray[np.int64]) -> Any:
    """Rows by position. Frames stay frames, since a pipeline may select columns by name."""
    if hasattr(features, "iloc"):
        return features.iloc[rows]
    return features.take(rows) if hasattr(features, "column_names") else features[rows]
