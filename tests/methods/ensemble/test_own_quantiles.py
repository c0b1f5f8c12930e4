import pickle

import numpy as np
import pytest

import streamcp
from streamcp.fleet.earned import earned_weights
from tests.methods.ensemble.twins import KNOTS, QuantilesTwin

COUNT = 4000
RANDOM = np.random.default_rng(0)
SCALES = np.exp(0.8 * RANDOM.normal(size=COUNT))
ACTUALS = 100 + SCALES * RANDOM.normal(size=COUNT)
Z_10, Z_5 = 1.2816, 1.6449


def events(scales=None, count=COUNT):
    plain = [{"time": row, "forecast": 100.0, "actual": ACTUALS[row]} for row in range(count)]
    if scales is None:
        return plain
    return [
        event | {"quantiles": {"10": 100 - Z_10 * scale, "90": 100 + Z_10 * scale}}
        for event, scale in zip(plain, scales, strict=False)
    ]


def answers(events, engine=None, names=("lower_90", "upper_90")):
    batch = (engine or streamcp.Engine()).feed(events)
    assert not batch.refusals
    return np.array([[record[name] for name in names] for record in batch.records])


def score_and_coverage(sent):
    outside = np.abs(ACTUALS - ACTUALS.clip(*sent.T))[1000:]
    return np.mean(np.diff(sent[1000:])[:, 0] + 20 * outside), np.mean(outside == 0)


def test_the_blend_is_the_twins():
    percents = [f"{100 * knot:g}" for knot in KNOTS]
    stream = [*events(count=200), *events(0.6 * SCALES, 700)[200:]]
    method, sent = (
        answers(
            each, streamcp.Engine(quantiles=list(map(float, percents))), [f"quantile_{p}" for p in percents]
        )
        for each in (events(count=700), stream)
    )
    twin = QuantilesTwin()
    for row in range(200, 700):
        values = [100.0, *stream[row]["quantiles"].values()]
        expected = twin.step(np.array([0.1, 0.5, 0.9]), values, method[row], ACTUALS[row])
        assert sent[row] == pytest.approx(expected, abs=0.03 * (expected[-1] - expected[0]))


@pytest.mark.parametrize("factor", [1, 0.4, 2])
def test_quantiles_that_know_the_scale_come_near_the_best_possible(factor):
    engine = streamcp.Engine()
    score, coverage = score_and_coverage(answers(events(factor * SCALES), engine))
    assert score < 1.05 * score_and_coverage(100 + Z_5 * SCALES[:, None] * [-1, 1])[0]
    assert coverage == pytest.approx(0.9, abs=0.015)
    assert earned_weights(engine._fleet, "", [])["quantiles"] > 0.9


def test_useless_quantiles_cost_little():
    score, coverage = score_and_coverage(answers(events(SCALES[::-1])))
    assert score < 1.02 * score_and_coverage(answers(events()))[0]
    assert coverage == pytest.approx(0.9, abs=0.015)


def test_crossed_quantiles_are_sorted():
    np.testing.assert_array_equal(answers(events(-SCALES, 300)), answers(events(SCALES, 300)))


@pytest.mark.parametrize("values", [(99e3, 101e3), (0.099, 0.101), (100, 100)])
def test_quantiles_in_the_wrong_unit_or_without_width_count_as_missing(values):
    stream, odd = events(SCALES, 400), dict(zip(("10", "90"), values, strict=True))
    wrong, missing = (
        answers([event | {"quantiles": given} if 200 <= event["time"] < 224 else event for event in stream])
        for given in (odd, None)
    )
    np.testing.assert_array_equal(wrong, missing)


def test_quantiles_never_cross_and_agree_with_the_bounds_of_any_levels_after_resuming():
    engine, stream = streamcp.Engine(levels=(50, 90), quantiles=range(1, 100)), events(SCALES, 600)
    answers(stream[:300], engine)
    names = [f"quantile_{percent}" for percent in range(1, 100)]
    sent = answers(stream[300:], pickle.loads(pickle.dumps(engine)), [*names, "lower_90", "upper_90"])
    assert (np.diff(sent[:, :99]) >= 0).all()
    np.testing.assert_array_equal(sent[:, [4, 94]], sent[:, 99:])
    np.testing.assert_array_equal(sent[:, 99:], answers(stream)[300:])
