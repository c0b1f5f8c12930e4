import math

import numba
import numpy as np
import pytest

import streamcp
from streamcp.jit.pointers import words
from streamcp.kernels.tracker import Tracker, tracker_radius, tracker_steer
from tests.made_events import after, bounds, pairs


@numba.njit
def tracked(scores, memory, gain):
    tracker, radii = Tracker(words(memory.ctypes.data)), [memory[0]]
    for count in range(len(scores)):
        tracker_steer(tracker, 1.0, (scores[count] > radii[-1]) - 0.1)
        radii.append(tracker_radius(tracker, count + 1, gain, 1.0))
    return radii[1:]


def test_three_updates():
    radii = tracked(np.array([6.0, 4, 7]), np.array([5.0, 0]), 2.0)
    assert radii == pytest.approx([5.9, 6.369178, 8.135522], abs=5e-7)


def test_quantile_tracking_alone_keeps_its_bound():
    scores = 10 * np.random.default_rng(0).random(2000) ** np.repeat([0.1, 8], 1000)
    radii = [5.0, *tracked(scores, np.array([5.0, 0]), 0.0)[:-1]]
    assert abs(np.mean(scores > radii) - 0.1) <= 11 / 2000


@pytest.mark.parametrize("lead", [1, 9])
def test_radii_match_the_rule(lead):
    scores = np.random.default_rng(0).exponential(size=700) * np.repeat([1, 4, 0, 1], 175)
    events = [{**pair, "issued": pair["time"] - lead} for pair in pairs(scores.tolist())]
    found = [record["upper_90"] for record in streamcp.Engine("pid").run(events)]
    sent, count, excess, spread, quantile = {}, 0, 0.0, 0.0, 0.0
    for row in range(99 + lead, 700):
        old = row - lead
        latest = scores[old - 99 : old + 1]
        if old in sent:
            change = (scores[old] > sent[old]) - 0.1
            count, excess = count + 1, excess + change
            quantile += 0.1 * spread / math.sqrt(lead) * change
        else:
            quantile, gain = np.sort(latest)[90], latest.max()
        spread = np.ptp(latest) or spread
        angle = excess * math.log(count) / (0.57 * count) if count else 0
        sent[row] = quantile + gain * (math.tan(angle) if abs(angle) < math.pi / 2 else angle * math.inf)
        assert found[row] == pytest.approx(max(sent[row], 0))
    assert min(sent.values()) < 0


def test_it_gives_splits_intervals_until_it_has_100_errors():
    events = pairs(np.random.default_rng(0).normal(size=101).tolist())
    assert streamcp.Engine("pid").feed(events).records == streamcp.Engine("split").feed(events).records


def test_the_integrator_holds_the_bound_when_errors_explode():
    engine = streamcp.Engine("pid")
    records = engine.feed(pairs((1.1 ** np.arange(2100)).tolist())).records[100:]
    misses = np.mean([record["upper_90"] < 1.1 ** (record["time"] - 1) for record in records])
    assert "unbounded" in {record["status"] for record in records}
    assert abs(misses - 0.1) <= 0.9 / math.log(2000) + 2 / 2000


def test_a_start_of_zeros_does_not_freeze_it():
    engine = after([0] * 150 + np.random.default_rng(0).normal(size=2000).tolist(), method="pid")
    assert engine.counts.hits[90] / 2150 == pytest.approx(0.9, abs=0.02)


def test_a_revision_takes_back_a_miss():
    errors = np.random.default_rng(0).random(150).tolist()
    right, revised = after([*errors, 0.1], method="pid"), after([*errors, 1e6], method="pid")
    assert bounds(revised.predict(0, time=152))[1] > bounds(right.predict(0, time=152))[1]
    revised.observe(0.1, time=151)
    for engine in (right, revised):
        engine.observe(0.2, time=152)
    assert bounds(revised.predict(0, time=153)) == pytest.approx(bounds(right.predict(0, time=153)))


def test_a_high_level_gets_enough_errors():
    assert after(range(200), 99.5, "pid").predict(0).status == "ok"
