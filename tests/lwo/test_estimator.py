import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import streamcp
from streamcp.errors import SettingsError, TableError
from streamcp.lwo import LeaveWindowOut


def refitted(regressor, X, y, gap, horizon=1):
    residuals = []
    for k in range(len(y)):
        kept = [i for i in range(len(y)) if not k - horizon < i <= k + gap]
        residuals.append(y[k] - clone(regressor).fit(X[kept], y[kept]).predict(X[k : k + 1])[0])
    return np.array(residuals)


def rows(count=40, features=3, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(5, 2, (count, features)), rng.normal(20, 1, (count, *targets))


class Mean:
    def fit(self, X, y):
        self.mean = np.mean(y)

    def predict(self, X):
        return [self.mean] * len(X)


@pytest.mark.parametrize(
    ("gap", "expected"), [(0, [-1 / 15, 1, -37 / 22, 23 / 15]), (1, [0, 2 / 3, -3 / 2, 23 / 15])]
)
def test_residuals_worked_by_hand(gap, expected):
    model = LeaveWindowOut(Ridge(fit_intercept=False), gap).fit([[1], [2], [3], [4]], [1, 3, 2, 5])
    assert model.residuals_ == pytest.approx(expected)
    radius = sorted(map(abs, expected))[2]
    assert np.ravel(model.predict_interval([[31]], level=60)) == pytest.approx([33 - radius, 33 + radius])


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("features", "targets", "gap", "alpha"),
    [
        (3, (), 0, 1.0),
        (3, (), 9, 0.0),
        (60, (), 5, 1.0),
        (8, (3,), 2, 10.0),
        (3, (2,), 38, np.array([1, 50.0])),
    ],
)
def test_ridge_matches_refitting(intercept, features, targets, gap, alpha):
    X, y = rows(features=features, targets=targets)
    regressor = Ridge(alpha=alpha, fit_intercept=intercept)
    model = LeaveWindowOut(regressor, gap).fit(X, y)
    assert model.n_refits_ == 0
    np.testing.assert_allclose(model.residuals_, refitted(regressor, X, y, gap), rtol=0, atol=1e-8)


@pytest.mark.parametrize("gap", [1, 8])
def test_ridge_refits_the_window_that_alone_determines_a_coefficient(gap):
    X, y = rows()
    X[:, 0] = np.arange(len(X)) == 17
    regressor = Ridge(alpha=1e-12)
    model = LeaveWindowOut(regressor, gap).fit(X, y)
    assert 1 <= model.n_refits_ <= gap + 1
    np.testing.assert_allclose(model.residuals_, refitted(regressor, X, y, gap), rtol=0, atol=1e-3)


@pytest.mark.parametrize("targets", [(), (2,)])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "distance"}, {"p": 1, "n_neighbors": 35}, {"weights": lambda d: np.exp(-d)}]
)
def test_neighbours_match_refitting(options, targets):
    X, y = rows(targets=targets)
    regressor = KNeighborsRegressor(**options)
    model = LeaveWindowOut(regressor, 4).fit(X, y)
    assert model.n_refits_ == 0
    np.testing.assert_allclose(model.residuals_, refitted(regressor, X, y, 4), rtol=0, atol=1e-12)


@pytest.mark.parametrize("features", [3, 60])
@pytest.mark.parametrize("regressor", [Ridge(), KNeighborsRegressor(), make_pipeline(Ridge())])
def test_targets_that_a_forecast_cannot_know_yet_are_left_out_too(regressor, features):
    X, y = rows(features=features)
    model = LeaveWindowOut(regressor, 3, horizon=6).fit(X, y)
    np.testing.assert_allclose(model.residuals_, refitted(regressor, X, y, 3, 6), rtol=0, atol=1e-8)


@threadpool_limits.wrap(1)
def test_forecasts_six_steps_ahead_are_covered_at_the_level():
    noise = np.random.default_rng(0).standard_normal((500, 270))
    series = lfilter([1], [1, -0.9], noise)[:, 50:]
    hits = []
    for values in series:
        X, y = streamcp.lag_features(values, lags=5, horizon=6)
        model = LeaveWindowOut(KNeighborsRegressor()).fit(X[:200], y[:200])
        hits.append(np.abs(y[205:] - model.predict(X[205:])) <= model.radius(90))
    assert np.mean(hits) == pytest.approx(0.9, abs=0.015)


def test_equally_near_neighbours_are_taken_by_index():
    rng = np.random.default_rng(1)
    X, y = rng.integers(0, 3, (200, 2)).astype(float), rng.normal(size=200)
    expected = []
    for k in range(200):
        outside = [i for i in range(200) if not k <= i <= k + 3]
        expected.append(y[k] - y[sorted(outside, key=lambda i: np.sum((X[i] - X[k]) ** 2))[:30]].mean())
    assert LeaveWindowOut(KNeighborsRegressor(30), 3).fit(X, y).residuals_ == pytest.approx(expected)


@pytest.mark.parametrize("regressor", [Ridge(positive=True), make_pipeline(StandardScaler(), Ridge(50))])
def test_regressors_that_only_resemble_ridge_are_refitted(regressor):
    X, y = rows()
    model = LeaveWindowOut(regressor, 2).fit(X, y)
    assert model.n_refits_ == len(y)
    np.testing.assert_allclose(model.residuals_, refitted(regressor, X, y, 2))


def test_parallel_refits_share_a_seed_and_report_progress():
    X, y = rows()
    calls, regressor = [], make_pipeline(ExtraTreeRegressor())
    model = LeaveWindowOut(regressor, 2, n_jobs=2, progress=lambda *call: calls.append(call)).fit(X, y)
    np.testing.assert_allclose(model.residuals_, refitted(ExtraTreeRegressor(random_state=0), X, y, 2))
    assert calls == [(done, 40) for done in range(1, 41)]
    assert regressor[0].random_state is None


@pytest.mark.parametrize("frame", [lambda c: pd.DataFrame(c, index=range(30, 0, -1)), pl.DataFrame, pa.table])
def test_frames_reach_the_regressor_with_their_column_names(frame):
    y = np.arange(30.0) % 2 * 10
    X = frame({"shift": ["day", "night"] * 15, "other": np.arange(30.0)})
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["shift"])), Ridge(1e-6))
    assert LeaveWindowOut(pipeline).fit(X, y).scores_.max() < 1e-5


def test_any_object_with_fit_and_predict_works_without_scikit_learn():
    script = """
import sys; sys.modules["sklearn"] = None
from streamcp.lwo import LeaveWindowOut
class Mean:
    def fit(self, X, y): self.mean = sum(y) / len(y)
    def predict(self, X): return [self.mean] * len(X)
print(LeaveWindowOut(Mean(), gap=1).fit([[0]] * 4, [1, 2, 4, 8]).residuals_.round(2).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[-5.0, -2.5, 2.5, 5.67]\n", done.stderr


@pytest.mark.parametrize(("level", "rank"), [(80, 8), (0.8, 8), (70, 7), (90, 9), (95, 10)])
def test_rank_is_exact_and_too_few_rows_are_unbounded(level, rank):
    model = LeaveWindowOut(Mean(), 1).fit(*rows(9))
    assert model.radius(level) == [*sorted(model.scores_), np.inf][rank - 1]


def test_vector_targets_get_the_box_around_the_ball():
    X, y = rows(targets=(2,))
    model = LeaveWindowOut(Ridge()).fit(X, y)
    lower, upper = model.predict_interval(X[:3])
    assert model.scores_ == pytest.approx(np.hypot(*model.residuals_.T))
    assert upper - lower == pytest.approx(np.full((3, 2), 2 * model.radius()))


@threadpool_limits.wrap(1)  # On a busy machine, threads for matrices this small only wait for each other.
def test_moving_average_the_jackknife_under_covers_and_the_window_mends_it():
    rng = np.random.default_rng(0)
    ridge = Ridge(alpha=1, fit_intercept=False)
    trials = []
    for _ in range(500):
        noise = rng.standard_normal((203, 50))
        z = noise[1:] + noise[:-1]
        X, Y = z[:-1], z[1:]
        misfit = np.linalg.norm(Y[100:] - ridge.fit(X[:100], Y[:100]).predict(X[100:]), axis=1)
        results = [(misfit[-1], np.sort(misfit[:-1])[90])]
        for gap in (0, 5):
            model = LeaveWindowOut(ridge, gap, horizon=1).fit(X[:200], Y[:200])
            results.append((np.linalg.norm(Y[200] - model.predict(X[200:])), model.radius(90)))
        trials.append(results)
    errors, radii = np.transpose(trials)
    assert (errors <= radii).mean(axis=1) == pytest.approx([0.896, 0.758, 0.898])
    assert radii.mean(axis=1) == pytest.approx([16.721, 10.896, 11.529], abs=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LeaveWindowOut(Ridge(), 39), "needs 41 rows"),
        (LeaveWindowOut(Ridge(), -1), "0 or more"),
        (LeaveWindowOut(Ridge(), 2.5), "whole number"),
        (LeaveWindowOut(Ridge(), horizon=0), "1 or more"),
        (LeaveWindowOut(Ridge(), 20, horizon=20), "needs 41 rows"),
        (LeaveWindowOut(Ridge), "object with fit and predict"),
        (LeaveWindowOut(KNeighborsRegressor(36), 4), "lower n_neighbors or gap"),
    ],
)
def test_bad_settings_name_the_remedy(model, message):
    with pytest.raises(SettingsError, match=message):
        model.fit(*rows())


def test_bad_data_and_levels_are_refused():
    X, y = rows()
    with pytest.raises(SettingsError, match="call fit first"):
        LeaveWindowOut(Mean()).predict_interval(X)
    with pytest.raises(SettingsError, match="between 0 and 100"):
        LeaveWindowOut(Mean()).fit(X, y).radius(100)
    with pytest.raises(TableError, match="X has 40 rows"):
        LeaveWindowOut(Mean()).fit(X, y[1:])
    y[7] = np.nan
    with pytest.raises(TableError, match="row 7"):
        LeaveWindowOut(Mean()).fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_accepts_it_as_a_regressor():
    results = check_estimator(LeaveWindowOut(Ridge()), on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_scores_seed_an_engine_that_starts_calibrated_and_then_adapts():
    X, y = rows(60)
    model = LeaveWindowOut(Ridge()).fit(X, y)
    engine = streamcp.Engine("aci", window=60)
    engine.seed(model.scores_, series="new")
    first = engine.predict(0.0, series="new", time=0)
    assert (first.lower[90], first.upper[90]) == (-model.radius(90), model.radius(90))
    assert (first.n, first.status) == (60, "ok")
    engine.feed([{"series": "new", "time": time, "forecast": 0, "actual": 0.01} for time in range(1, 61)])
    assert engine.predict(0.0, series="new", time=61).upper[90] == 0.01


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "leave_a_window_out.py"))
    alone, seeded, later = capsys.readouterr().out.splitlines()
    assert (
        seeded.removeprefix("the engine starts: ") == f"{alone.removeprefix('next hour: ').split(',')[0]}, ok"
    )
    assert 87 < float(later.split()[1].rstrip("%")) < 93
