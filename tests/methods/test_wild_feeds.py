"""Every method on feeds with wild and missing times. `make checked` runs these with every node guarded."""

import random

import pytest

import streamcp
from tests.wild import KINDS, accident_events, settings_of, wild_events

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_bounds_stay_ordered_and_every_state_resumes(kind, seed, tmp_path):
    draw, events = random.Random(seed), wild_events(seed, kind, 300 if seed else 600)
    settings = settings_of(kind, tmp_path) | {
        "levels": (50, 90),
        "monitor": True,
        "names": {"capacity": "capacity"},
        "window": draw.choice([30, 100, None]),
        "memory": draw.choice([5, 50, None]) if seed else 150,
        "max_open": draw.choice([20, None]),
    }
    whole, resumed, records = streamcp.Engine(**settings).feed(events), streamcp.Engine(**settings), []
    for start in range(0, len(events), 150):
        records += resumed.feed(events[start : start + 150]).records
        resumed = streamcp.Engine.from_snapshot(resumed.snapshot())
    assert records == whole.records
    assert len(records) > 200
    for record in records if kind != "sets" else ():
        bounds = [record[name] for name in ("lower_90", "lower_50", "upper_50", "upper_90")]
        finite = [bound for bound in bounds if bound is not None]
        assert all(map(float.__le__, finite, finite[1:])), record


@pytest.mark.parametrize("day_ahead", [False, True])
@pytest.mark.parametrize("kind", ["auto", "retrieval", "rarecp"])
def test_a_series_resumes_at_any_point_of_an_accident(kind, day_ahead, tmp_path):
    events, settings = (
        accident_events(int(day_ahead), day_ahead),
        settings_of(kind, tmp_path) | {"memory": 300},
    )
    resumed, records = streamcp.Engine(**settings), []
    for start in range(0, len(events), 170):
        records += resumed.feed(events[start : start + 170]).records
        resumed = streamcp.Engine.from_snapshot(resumed.snapshot())
    assert records == streamcp.Engine(**settings).feed(events).records
