import math

import numpy as np
import pytest

import streamcp
from tests.made_events import after, bounds, pairs

SCORES = [8, 8.5, 9.5, 20, 3]


def radii_with_frozen_scores(late_by):
    """Seeding before each forecast pushes what was learned out of the window, and leaves α_t alone."""
    engine, radii = streamcp.Engine("aci", 80, window=9, step=0.1), []
    for time in range(len(SCORES)):
        if time > late_by:
            engine.observe(SCORES[time - 1 - late_by], time=time - 1 - late_by)
        engine.predict(0, time=100 + time, group="makes the engine learn")
        engine.seed(range(1, 10))
        radii.append(engine.predict(0, time=time).upper[80])
    return radii


def test_the_level_follows_hits_and_misses():
    assert radii_with_frozen_scores(late_by=0) == [8, 8, 9, math.inf, math.inf]
    assert radii_with_frozen_scores(late_by=1) == [8, 8, 8, 9, math.inf]


def test_an_outcome_on_a_bound_is_a_hit():
    engine = after([0] * 500, method="aci")
    assert bounds(engine.predict(0, time=501)) == (0, 0)
    assert engine.counts.hits[90] == engine.counts.learned == 500


def test_an_empty_interval_is_flagged_and_always_misses():
    engine = streamcp.Engine("aci", 50, step=0.5)
    records = engine.feed(pairs([0] * 100)).records
    empty = [record for record in records if record["status"] == "empty"]
    assert {(record["lower_50"], record["upper_50"]) for record in empty} == {(0, 0)}
    assert engine.counts.hits[50] == 100 - len(empty)


@pytest.mark.parametrize("lead", [1, 24])
def test_the_long_run_bound_holds_on_errors_that_keep_growing(lead):
    count, step = 5000, 0.02
    engine = streamcp.Engine("aci", step=step)
    engine.feed([{"time": t, "issued": t - lead, "forecast": 0, "actual": t} for t in range(count)])
    warm_up = 9 + lead
    miss_rate = (count - engine.counts.hits[90]) / (count - warm_up)
    assert abs(miss_rate - 0.1) <= (0.9 + step * lead) / (step * (count - warm_up))


def test_finite_mode_stays_bounded():
    records = streamcp.Engine("aci", step=0.1, finite=True).feed(pairs(range(500))).records
    assert {record["status"] for record in records[9:]} == {"ok"}


def test_outcomes_that_never_come_do_not_shrink_the_default_step():
    errors = np.random.default_rng(0).normal(size=2000).tolist()
    events = pairs(errors, start=10_000)
    never_settled = [{"time": time, "forecast": 0} for time in range(5000)]
    plain, burdened = streamcp.Engine("aci"), streamcp.Engine("aci")
    # The first record differs: after so long without an outcome it is stale.
    assert burdened.feed(never_settled + events).records[5001:] == plain.feed(events).records[1:]
