import math

import numpy as np
import pytest
from river import anomaly, base, preprocessing

from streamcp_connectors.river import ConformalAnomalyDetector


class Reading(base.AnomalyDetector):
    """Its score is the feature itself, so scores are exchangeable, and may be negative."""

    def learn_one(self, x):
        pass

    def score_one(self, x):
        return x["a"]


def readings(count):
    return [{"a": value} for value in np.random.default_rng(0).normal(size=count).tolist()]


@pytest.mark.parametrize("shift", [0, -10])
def test_the_p_value_counts_ties_and_the_new_score(shift):
    model = ConformalAnomalyDetector(Reading())
    for value in (1, 2, 2, 3):
        model.learn_one({"a": value + shift})
    scores = (-math.inf, 2, 3, 4, math.inf, math.nan)
    p_values = [model.score_one({"a": value + shift}, with_p_value=True) for value in scores]
    assert p_values == [1, 4 / 5, 2 / 5, 1 / 5, 1 / 5, 1]
    assert model.score_one({"a": 2 + shift}) == pytest.approx(1 / 5)


def test_p_values_are_ranks_among_the_latest_scores():
    model, points = ConformalAnomalyDetector(Reading(), window_size=50), readings(300)
    for step, x in enumerate(points):
        latest = [point["a"] for point in points[max(step - 50, 0) : step]]
        expected = (sum(value >= x["a"] for value in latest) + 1) / (len(latest) + 1)
        model.score_one(x)
        assert model.score_one(x, with_p_value=True) == expected
        model.learn_one(x)


def test_a_batch_that_is_scored_and_then_learned_counts_once():
    model, points = ConformalAnomalyDetector(Reading()), readings(99)
    assert {model.score_one(x, with_p_value=True) for x in points} == {1}
    for x in points:
        model.learn_one(x)
    assert model.score_one({"a": 9}, with_p_value=True) == 1 / 100


def test_a_protecting_filter_keeps_flagging_its_share():
    model, flags = anomaly.ThresholdFilter(ConformalAnomalyDetector(Reading(), 199), threshold=0.95), []
    for x in readings(4000):
        flags.append(model.classify(model.score_one(x)))
        model.learn_one(x)
    assert np.mean(flags[2000:]) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("kind", ["trees", "gaussian"])
def test_a_filter_flags_its_share_from_the_start_and_recovers_from_a_shift(kind):
    detector = (
        anomaly.HalfSpaceTrees(n_trees=5, height=6, seed=0) if kind == "trees" else anomaly.GaussianScorer()
    )
    model, flags = anomaly.ThresholdFilter(ConformalAnomalyDetector(detector), threshold=0.99), []
    for step, (a, b) in enumerate(np.random.default_rng(0).random((4000, 2)).tolist()):
        a = 0.3 * a + 0.5 * (step >= 2000)
        point = ({"a": a, "b": b},) if kind == "trees" else ({}, a)
        flags.append(model.classify(model.score_one(*point)))
        model.learn_one(*point)
    assert 0.003 < np.mean(flags[300:2000]) < 0.025
    assert np.mean(flags[2000:2010]) > 0.5
    assert np.mean(flags[2100:]) < 0.025


def test_each_series_is_ranked_apart():
    model = ConformalAnomalyDetector(Reading())
    for value in range(9):
        model.learn_one({"a": value}, series="low")
        model.learn_one({"a": 100 + value}, series="high")
    assert [model.score_one({"a": 50}, with_p_value=True, series=name) for name in ("low", "high")] == [
        0.1,
        1,
    ]


def test_a_learning_detector_behind_a_scaler_flags_its_share_and_the_outlier():
    trees = anomaly.HalfSpaceTrees(n_trees=5, height=5, window_size=100, seed=0)
    model = preprocessing.MinMaxScaler() | ConformalAnomalyDetector(trees, 500)
    p_values = []
    for row in np.random.default_rng(0).normal(size=(2500, 2)).tolist():
        p_values.append(model.score_one(dict(enumerate(row)), with_p_value=True))
        model.learn_one(dict(enumerate(row)))
    assert np.mean(np.array(p_values[500:]) <= 0.05) == pytest.approx(0.05, abs=0.02)
    assert model.score_one({0: 4, 1: -4}, with_p_value=True) < 0.02
