"""The Leave-a-Window-Out estimator."""

import time
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamcp.errors import SettingsError, TableError
from streamcp.lwo.lags import Floats, lag_shifts
from streamcp.lwo.neighbours import neighbour_residuals
from streamcp.lwo.refit import Progress, fresh_copy, refit_residuals
from streamcp.lwo.ridge import ridge_residuals
from streamcp.lwo.window import Window

PARAMETERS = ("regressor", "gap", "horizon", "n_jobs", "progress", "verbose", "random_state")
LEAST_DEFAULT_GAP = 5
# Shorter jobs finish before worker processes have started.
PARALLEL_SECONDS = 3.0


class LeaveWindowOut:
    """Prediction intervals for time-ordered rows that spend none of them on calibration.

    Row k is scored by a model fitted without rows k − horizon + 1 to k + gap. Like a real forecast, it has
    seen neither the rows that follow nor the targets that were still unknown when row k was forecast. The
    region is the ball around the full model's prediction whose radius is the conformal quantile of those
    scores. Coverage is approximate: it needs a stationary series, a model that changes little when a window
    is removed, and a gap beyond the range of dependence.

    Jiang, Barber, Pananjady and Xie (2026), arXiv:2605.30292.

    Parameters
    ----------
    regressor
        Anything with `fit(X, y)` and `predict(X)`. It is copied, never fitted itself.
    gap
        How many following rows are left out with each row; 0 is the jackknife. By default
        max(5, lags + horizon), read from the columns of X that repeat earlier targets.
    horizon
        How many rows ahead the target lies. By default the shortest lag among those columns, or 1.
    n_jobs
        Processes for the refits. By default every core, unless they would take only a few seconds.
    progress
        Called with (done, total) after each refit.
    verbose
        Above 0, joblib reports the refits' progress on standard error.
    random_state
        The seed for each `random_state` that a scikit-learn regressor leaves unset.

    Attributes
    ----------
    regressor_
        The copy fitted on all rows.
    gap_, horizon_
        The gap and the horizon that were used.
    residuals_, scores_
        Each row's left-out residual, shaped like y, and its Euclidean norm.
    n_refits_
        How many windows had to be refitted; 0 on a fast path.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> model = LeaveWindowOut(Ridge(fit_intercept=False), gap=1).fit([[1], [2], [3], [4]], [1, 3, 2, 5])
    >>> round(model.radius(60), 6)
    1.5
    """

    horizon: int | None = None  # Estimators pickled by 0.1.0 have none of their own.

    def __init__(
        self,
        regressor: Any,
        gap: int | None = None,
        *,
        horizon: int | None = None,
        n_jobs: int | None = None,
        progress: Progress | None = None,
        verbose: int = 0,
        random_state: int | None = 0,
    ) -> None:
        self.regressor = regressor
        self.gap = gap
        self.horizon = horizon
        self.n_jobs = n_jobs
        self.progress = progress
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit on rows in time order, oldest first. `y` has shape (rows,) or (rows, targets)."""
        if isinstance(self.regressor, type) or not all(
            hasattr(self.regressor, m) for m in ("fit", "predict")
        ):
            raise SettingsError(f"regressor must be an object with fit and predict, not {self.regressor!r}")
        features = _indexable(X)
        targets = _targets(y, features.shape[0])
        columns = targets.reshape(len(targets), -1)
        template = fresh_copy(self.regressor, self.random_state)
        fitted, started = fresh_copy(template), time.perf_counter()
        fitted.fit(features, targets)
        seconds = time.perf_counter() - started

        window = self._window(features, columns)
        residuals = _closed_form(fitted, features, columns, window)
        rows = np.flatnonzero(np.isnan(residuals).any(axis=1))
        if len(rows):
            n_jobs = self.n_jobs or (-1 if seconds * len(rows) > PARALLEL_SECONDS else 1)
            residuals[rows] = refit_residuals(
                template,
                features,
                targets,
                rows,
                window,
                n_jobs=n_jobs,
                verbose=self.verbose,
                progress=self.progress,
            )
        if not np.isfinite(residuals).all():
            row = np.argwhere(~np.isfinite(residuals))[0, 0]
            raise TableError(f"the regressor's prediction for row {row} is not finite")

        self.regressor_, self.n_refits_ = fitted, len(rows)
        self.gap_, self.horizon_ = window.after, window.before + 1
        self.residuals_: Floats = residuals.reshape(targets.shape)
        self.scores_: Floats = np.linalg.norm(residuals, axis=1)
        return self

    def predict(self, X: Any) -> Floats:
        """The prediction of the model that was fitted on all rows."""
        self._require_fit()
        predictions = np.asarray(self.regressor_.predict(_indexable(X)), dtype=np.float64)
        return predictions.reshape(-1, *self.residuals_.shape[1:])

    def radius(self, level: float = 90) -> float:
        """The region's radius at `level`, a percentage or a fraction. Infinite if the rows are too few."""
        self._require_fit()
        if not isinstance(level, Real) or not 0 < level < 100:
            raise SettingsError(f"level must lie between 0 and 100, not {level!r}")
        # In floats, 1 − 0.8 is just under 0.2 and would move the rank by one.
        miss_billionths = round((1 - (level if level < 1 else level / 100)) * 10**9)
        count = len(self.scores_)
        rank = count + 1 - (count + 1) * miss_billionths // 10**9
        return float(np.sort(self.scores_)[max(rank, 1) - 1]) if rank <= count else np.inf

    def predict_interval(self, X: Any, level: float = 90) -> tuple[Floats, Floats]:
        """Lower and upper bounds, shaped like the predictions. For vectors, the box around the ball."""
        radius, centre = self.radius(level), self.predict(X)
        return centre - radius, centre + radius

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions, as for any scikit-learn regressor. Needs scikit-learn."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    @property
    def n_features_in_(self) -> int:
        return int(self.regressor_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.regressor_.feature_names_in_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in PARAMETERS}
        if deep and hasattr(self.regressor, "get_params"):
            params |= {f"regressor__{name}": value for name, value in self.regressor.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        inner = {}
        for name, value in params.items():
            if name.startswith("regressor__"):
                inner[name.removeprefix("regressor__")] = value
            elif name in PARAMETERS:
                setattr(self, name, value)
            else:
                raise SettingsError(f"no parameter is called {name!r}; there are {', '.join(PARAMETERS)}")
        if inner:
            self.regressor.set_params(**inner)
        return self

    def __repr__(self) -> str:
        return f"LeaveWindowOut({self.regressor!r}, gap={self.gap!r})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags, get_tags

        tags = Tags("regressor", TargetTags(required=True, multi_output=True), regressor_tags=RegressorTags())
        if hasattr(self.regressor, "__sklearn_tags__"):
            inner = get_tags(self.regressor)
            tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags

    def _require_fit(self) -> None:
        if hasattr(self, "scores_"):
            return
        if hasattr(self.regressor, "__sklearn_clone__"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("this LeaveWindowOut is not fitted yet; call fit first")
        raise SettingsError("this LeaveWindowOut is not fitted yet; call fit first")

    def _window(self, features: Any, targets: Floats) -> Window:
        gap, horizon, count = self.gap, self.horizon, len(targets)
        shifts = lag_shifts(_numeric_columns(features), targets) if gap is None or horizon is None else []
        if gap is None:
            gap = max(LEAST_DEFAULT_GAP, max(shifts, default=0) + 1)
        if not isinstance(gap, Integral) or int(gap) < 0:
            raise SettingsError(f"gap must be a whole number of rows, 0 or more, not {gap!r}")
        if horizon is None:
            # The shortest lag may be a season and not the horizon, so it may take only half the other rows.
            horizon = max(1, min(min(shifts, default=1), (count - gap) // 2)) if gap else 1
        if not isinstance(horizon, Integral) or int(horizon) < 1:
            raise SettingsError(f"horizon must be a whole number of rows, 1 or more, not {horizon!r}")
        window = Window(int(horizon) - 1, int(gap))
        if window.rows >= count:
            raise SettingsError(
                f"a gap of {gap} at horizon {horizon} needs {window.rows + 1} rows, but n_samples={count}; "
                "lower gap or add rows"
            )
        return window


def _closed_form(fitted: Any, features: Any, targets: Floats, window: Window) -> Floats:
    """The left-out residuals that need no refit, and NaN for the others. A subclass may fit differently."""
    kind = type(fitted).__name__ if type(fitted).__module__.startswith("sklearn.") else None
    if kind == "KNeighborsRegressor" and not hasattr(features, "tocsr"):
        return neighbour_residuals(fitted, np.asarray(features, dtype=np.float64), targets, window)
    if kind == "Ridge" and fitted.solver_ in ("cholesky", "svd") and not hasattr(features, "tocsr"):
        matrix, penalties = np.asarray(features, dtype=np.float64), np.ravel(fitted.alpha)
        # Ridge takes one penalty for all targets, or one for each.
        parts = zip(np.split(targets, len(penalties), axis=1), penalties, strict=True)
        return np.hstack(
            [ridge_residuals(matrix, part, window, penalty, fitted.fit_intercept) for part, penalty in parts]
        )
    return np.full_like(targets, np.nan)


def _indexable(X: Any) -> Any:
    if hasattr(X, "tocsr"):
        return X.tocsr()
    features = X if hasattr(X, "shape") else np.asarray(X)
    if not features.shape:
        raise TableError(f"X must hold one row for each target, not {X!r}")
    return features


def _numeric_columns(features: Any) -> Floats:
    if hasattr(features, "tocsr"):
        return np.empty((features.shape[0], 0))
    matrix = np.asarray(features).reshape(features.shape[0], -1)
    if matrix.dtype.kind not in "fiub":
        matrix = matrix[:, [all(isinstance(cell, Real) for cell in column) for column in matrix.T]]
    return matrix.astype(np.float64, copy=False)


def _targets(y: ArrayLike | None, rows: int) -> Floats:
    if y is None:
        raise TableError("LeaveWindowOut requires y to be passed, but the target y is None")
    targets = np.asarray(y, dtype=np.float64)
    if targets.ndim not in (1, 2) or len(targets) != rows or not targets.size:
        raise TableError(
            f"X has {rows} rows, so y needs as many and at least one; its shape is {targets.shape}"
        )
    if not np.isfinite(targets).all():
        row = np.argwhere(~np.isfinite(targets))[0, 0]
        raise TableError(f"y is NaN or infinite in row {row}; leave out rows without an outcome")
    return targets
