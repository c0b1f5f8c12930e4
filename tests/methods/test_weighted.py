import math

import numpy as np
import pytest

import streamcp
from tests.made_events import after, bounds, pairs


def weighted(errors, weights, level=80, **settings):
    engine = streamcp.Engine("weighted", level, **settings)
    events = [{**pair, "weight": weight} for pair, weight in zip(pairs(errors), weights, strict=True)]
    return engine, [record[f"upper_{level}"] for record in engine.run(events)]


def test_the_new_forecasts_weight_lies_at_infinity():
    engine, _ = weighted([1, 2, 3, 4], [4, 3, 1, 1])
    assert bounds(engine.predict(0, weight=1)) == (-3, 3)
    heavy = engine.predict(0, weight=3)
    assert (heavy.status, bounds(heavy)) == ("unbounded", (-math.inf, math.inf))


def test_recent_errors_weigh_more():
    interval = after([3, 1, 2], (40, 45, 50), "weighted", decay=0.5).predict(0)
    assert interval.upper == {40: 2, 45: 3, 50: math.inf}


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 1e90])
def test_equal_weights_give_splits_intervals(weight):
    errors = np.random.default_rng(0).normal(size=300).tolist()
    split = [record["upper_80"] for record in streamcp.Engine("split", 80, window=99).run(pairs(errors))]
    assert weighted(errors, [weight] * 300, window=99)[1] == split


@pytest.mark.parametrize(("has_weights", "decay", "rate"), [(0, None, 0.99), (1, None, 1), (1, 0.85, 0.85)])
def test_radii_match_the_definition(has_weights, decay, rate):
    random = np.random.default_rng(0)
    errors, weights = random.exponential(size=3000), random.exponential(size=3000) ** has_weights
    _, radii = weighted(
        errors.tolist(), weights.tolist() if has_weights else [None] * 3000, window=60, decay=decay
    )
    for row in range(60, 3000, 3):
        order = np.argsort(errors[row - 60 : row])
        masses = np.cumsum((weights[row - 60 : row] * rate ** np.arange(60, 0, -1))[order])
        rank = np.searchsorted(masses, 0.8 * (masses[-1] + weights[row]))
        assert radii[row] == [*errors[row - 60 : row][order], math.inf][rank]


def test_no_weight_in_the_window_is_unbounded():
    engine, _ = weighted(range(20), [0] * 20)
    assert bounds(engine.predict(0, weight=0)) == (-math.inf, math.inf)


@pytest.mark.parametrize("level", [90, 99, 99.5, 99.9])
def test_the_default_decay_lets_every_level_warm_up(level):
    records = streamcp.Engine("weighted", level).feed(pairs(range(1002))).records
    assert list(dict.fromkeys(record["status"] for record in records)) == ["warming_up", "ok"]


@pytest.mark.parametrize("weight", [-1, math.inf])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(ValueError, match="weight must"):
        streamcp.Engine("weighted").predict(0, weight=weight)


@pytest.mark.parametrize("decay", [0.89, 1.01, "fast", True, math.nan])
def test_a_useless_decay_is_refused(decay):
    with pytest.raises(ValueError, match=r"decay must be a number from 0\.9 to 1"):
        streamcp.Engine("weighted", decay=decay)
