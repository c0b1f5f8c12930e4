import numpy as np
import pytest

import streamcp
from tests.accidents import DAY, Feed
from tests.made_events import pairs

START = 80 * DAY


def life(name, seed, hours, size=1.0, **more):
    """Day-ahead pairs, with each forecast's actual as its `id`."""
    feed = Feed.clean(True, 100, seed).mapped(lambda values: size * values)
    events = (
        feed.forecast_event(hour)[1] | {"actual": feed.actual[hour], "id": feed.actual[hour]}
        for hour in hours
    )
    return [event | {"series": name, **more} for event in events]


def started(method="auto", **more):
    engine = streamcp.Engine(method)
    engine.feed(life("old", 1, range(START), **more))
    engine.start_like("new", "old")
    return streamcp.Engine.from_snapshot(engine.snapshot())


def figures(records):
    lower, upper, actual = np.array(
        [(one["lower_90"], one["upper_90"], one["id"]) for one in records], float
    ).T
    return np.mean(upper - lower), np.mean((lower <= actual) & (actual <= upper))


@pytest.mark.parametrize("method", ["auto", "aci", "normalized"])
@pytest.mark.parametrize("size", [1, 10, 0.001])
def test_a_new_series_is_calibrated_from_its_first_forecast_whatever_its_size(method, size):
    engine, grown = started(method), streamcp.Engine(method)
    records = engine.feed(life("new", 2, range(START, START + 14 * DAY), size)).records
    wanted = grown.feed(life("new", 2, range(START + 14 * DAY), size)).records[START:]
    assert {record["status"] for record in records} == {"ok"}
    assert figures(records[:DAY])[0] == pytest.approx(figures(wanted)[0], rel=0.3)
    assert figures(records) == pytest.approx(figures(wanted), rel=0.2)
    assert engine.counts.learned == START + 14 * DAY


def test_the_other_series_goes_on_as_before():
    later, alone = life("old", 1, range(START, START + 3 * DAY)), streamcp.Engine()
    alone.feed(life("old", 1, range(START)))
    assert started().feed(later).records == alone.feed(later).records


def test_with_capacities_errors_carry_over_as_shares_of_them():
    engine = streamcp.Engine("split", names={"capacity": "capacity"})
    engine.feed([event | {"capacity": 10} for event in pairs([1] * 30)])
    engine.start_like("new", None)
    assert (
        engine.feed([{"series": "new", "time": 50, "forecast": 7, "capacity": 40}]).records[0]["upper_90"]
        == 11
    )


def test_a_forecast_from_before_what_the_other_had_learned_is_late():
    records = started().feed(life("new", 2, range(START - 10 * DAY, START - 8 * DAY))).records
    assert {record["status"] for record in records} == {"late"}
    assert figures(records)[0] < 100


def test_what_was_retracted_is_not_passed_on():
    engine = streamcp.Engine("split")
    engine.feed(
        [event | {"forecast": 5, "actual": 5 + event["actual"]} for event in pairs([1] * 30 + [50] * 10)]
    )
    engine.retract(31, 40)
    engine.start_like("new", None)
    assert engine.predict(10, series="new", time=50).upper[90] == 12


def test_refusals_name_the_cause_and_change_nothing():
    engine = started()
    engine.predict(1, series="young")
    before = engine.snapshot()
    for new, old, cause in (
        ("old", "new", "already has"),
        ("a", "b", "no such"),
        ("a", "young", "learned nothing"),
    ):
        with pytest.raises(streamcp.EventError, match=cause):
            engine.start_like(new, old)
    assert engine.snapshot() == before
