import numpy as np
import pytest

import streamcp
from tests.made_events import after, bounds, pairs


def radii(errors, lead=1, **settings):
    events = [{**pair, "issued": pair["time"] - lead} for pair in pairs(errors)]
    return np.array([record["upper_90"] for record in streamcp.Engine("normalized", **settings).run(events)])


def test_the_events_scale_divides_the_error_and_multiplies_the_radius():
    engine = streamcp.Engine("normalized", 60)
    engine.feed([{"forecast": 0, "actual": e, "scale": s} for e, s in [(2, 1), (3, 2), (4, 4), (3, 1)]])
    assert bounds(engine.predict(0, scale=1)) == (-2, 2)
    assert bounds(engine.predict(100, scale=7)) == (86, 114)


@pytest.mark.parametrize("lead", [1, 12])
def test_the_online_scale_follows_its_rule_and_is_kept_from_issue(lead):
    random = np.random.default_rng(0)
    sizes = np.abs(random.normal(size=700)) * np.repeat([50, 0.001, 5], [100, 400, 200])
    scales, recent = [0.0], 0.0  # By the number of errors learned.
    for count, size in enumerate(sizes, 1):
        recent += max(0.02, 1 / count) * (size - recent)
        scales.append(max(recent, 0.01 * sizes[:count].mean()))
    assert scales[500] == 0.01 * sizes[:500].mean()
    known = np.maximum(np.arange(700) + 1 - lead, 0)
    scores = [size / (scales[known[row]] or scales[row + 1]) for row, size in enumerate(sizes)]
    expected = [scales[n] * np.sort(scores[n - 39 : n])[35] for n in known[60:]]
    assert radii(sizes.tolist(), lead, window=39)[60:] == pytest.approx(expected)


def test_forecasts_sent_before_any_scale_do_not_bring_the_unit_in():
    errors = np.random.default_rng(0).normal(size=200)
    assert radii((1e6 * errors).tolist(), 24) == pytest.approx(1e6 * radii(errors.tolist(), 24))


def test_errors_of_zero_give_a_point():
    assert bounds(after([0] * 30, method="normalized").predict(5)) == (5, 5)


@pytest.mark.parametrize("count", [30, 52, 120])
def test_a_revision_corrects_the_online_scale(count):
    errors = np.random.default_rng(0).normal(size=count).tolist()
    right, revised = (streamcp.Engine("normalized") for _ in range(2))
    right.feed(pairs(errors, scale=1))
    revised.feed(pairs([*errors[:-9], 1000, *errors[-8:]], scale=1))
    revised.observe(errors[-9], time=count - 8)
    assert bounds(revised.predict(0)) == pytest.approx(bounds(right.predict(0)))


def test_signed_scores_shift_the_interval():
    engine = streamcp.Engine("normalized", 60, signed=True)
    engine.feed(pairs([-8, -4, -2, 0, 2, 4, 6, 10, 18], scale=2))
    assert bounds(engine.predict(100, scale=10)) == (80, 150)
