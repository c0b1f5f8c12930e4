import numpy as np
import pytest
from sklearn.linear_model import Ridge

from streamcp.errors import SettingsError, TableError
from streamcp.lwo import LeaveWindowOut, lag_features, latest_lags


def default_gap(X, y):
    return LeaveWindowOut(Ridge()).fit(X, y).gap_


def test_chosen_lags_and_a_horizon():
    X, y = lag_features(range(7), lags=(1, 3), horizon=2)
    assert (X.tolist(), y.tolist()) == ([[2, 0], [3, 1], [4, 2]], [4, 5, 6])
    assert latest_lags(range(7), lags=(1, 3)).tolist() == [[6, 4]]


def test_several_variables_give_vector_targets():
    X, y = lag_features([[1, 10], [2, 20], [3, 30]], lags=2)
    assert (X.tolist(), y.tolist()) == ([[2, 20, 1, 10]], [[3, 30]])


def test_rows_that_touch_a_missing_value_are_left_out():
    X, y = lag_features([1, 2, None, 4, 5], lags=1)
    assert (X.tolist(), y.tolist()) == ([[1], [4]], [2, 5])


@pytest.mark.parametrize(("lags", "horizon"), [(0, 1), ((1, 0), 1), (2.5, 1), ((), 1), (1, 0), (1, 1.5)])
def test_lags_and_horizons_that_would_look_ahead_are_refused(lags, horizon):
    with pytest.raises(SettingsError, match="1 or more"):
        lag_features(range(9), lags, horizon)


def test_too_short_a_history_names_the_remedy():
    with pytest.raises(TableError, match="fewer lags or more history"):
        lag_features([1, 2, 3], lags=3)
    with pytest.raises(TableError, match="there are 2"):
        latest_lags([1, 2], lags=3)


@pytest.mark.parametrize(("lags", "horizon", "gap"), [(2, 1, 5), (24, 1, 25), (6, 12, 18), ((1, 48), 2, 50)])
@pytest.mark.parametrize("kind", ["noise", "counts", "nights", "holes", "vector"])
def test_the_default_gap_and_horizon_are_read_from_the_lags_in_any_unit(kind, lags, horizon, gap):
    rng, steps = np.random.default_rng(0), np.arange(600)
    noise = rng.normal(size=600)
    values = {
        "noise": noise,
        "counts": rng.poisson(3, 600),
        "nights": np.where(steps % 24 < 12, noise, 0),
        "holes": np.where(np.isin(steps, (100, 420)), np.nan, noise),
        "vector": rng.normal(size=(600, 3)),
    }[kind]
    X, y = lag_features(values, lags, horizon)
    for features in (X, ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)):
        model = LeaveWindowOut(Ridge()).fit(features, y)
        assert (model.gap_, model.horizon_) == (gap, horizon)


def test_unrelated_features_leave_the_least_gap():
    rng = np.random.default_rng(0)
    assert default_gap(rng.poisson(1, (300, 20)), rng.poisson(1, 300)) == 5
