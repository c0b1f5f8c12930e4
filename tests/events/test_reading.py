import math
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcp
from streamcp.events.reading import read_events
from streamcp.events.times import Clock
from streamcp.fleet.feeder import FEWEST_EVENTS

pytestmark = pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")

DATES = ["2024-03-31T00:30:00Z", "2024-03-31T04:00:00+02:00", "2024-03-31 05:00", "2024-04-02t16:00z"]
ODD = [
    None,
    True,
    "1.5",
    "soon",
    "",
    math.nan,
    math.inf,
    1e101,
    10**400,
    2**60,
    7,
    -1,
    np.float32(2),
    {},
    [[]],
]
ODD += ["0001-01-01T00:00:00Z", "2024-03-31T02:30", DATES[0], datetime(2024, 4, 1), "\ud800"]
ODD += [{"a": "soon"}, {"a": math.inf}, {"a": 0.5, "b": 0.5}, {"10": 1, "90": 2}, {"0.5": 1}, {1: 2}]
FIELDS = [*streamcp.events.FIELDS, "id"]
SETTINGS = [
    {},
    {"timezone": "Europe/Paris", "missing": 3, "quantiles": 50},
    {"method": "aci", "by": "lead", "monitor": True},
    {"method": "aci", "delay": "1h", "max_series": 2},
    {"method": "cqr", "time_unit": "s"},
]


def plain_events(times):
    labels, numbers = st.sampled_from(["a", "", None, 1, "1"]), st.integers(-5, 5) | st.floats(-5, 5)
    shared = {"series": labels, "time": times, "issued": times}
    features = st.dictionaries(st.sampled_from("ab"), numbers | st.sampled_from([None, True, "wet", "2"]))
    more = {"actual": numbers, "horizon": labels, "group": labels, "x": features, "id": labels}
    more |= dict.fromkeys(["lower", "upper", "threshold"], numbers)
    more |= {"rivals": st.fixed_dictionaries({"r": numbers})}
    forecasts = st.fixed_dictionaries({"forecast": numbers}, optional=shared | more)
    outcomes = st.fixed_dictionaries({"actual": numbers | st.sampled_from([None, math.nan])}, optional=shared)
    count = FEWEST_EVENTS + 6
    return st.lists(forecasts | outcomes, min_size=1, max_size=8).map(lambda events: (events * count)[:count])


batches = plain_events(st.sampled_from([None, *DATES])) | plain_events(st.none() | st.integers(0, 9))


@settings(max_examples=300)
@given(batches, st.sampled_from(FIELDS), st.sampled_from(ODD), st.sampled_from(SETTINGS))
def test_a_batch_gives_what_its_events_give_one_by_one(events, field, value, options):
    events[10] = {**events[10], field: value}
    batched, single = (streamcp.Engine(**options) for _ in range(2))
    batch, errors, settlements = batched.feed(events), [], []
    assert repr(batch.records) == repr(list(single.run(events, errors.append, settlements.append)))
    assert [(place + 1, error.cause) for place, error in batch.refusals] == [
        (error.position, error.cause) for error in errors
    ]
    assert len(batch.settlements) == len(settlements)
    assert (batched.counts, batched.series) == (single.counts, single.series)


def test_only_an_odd_event_leaves_the_columns():
    events = [
        {"time": f"2024-05-{day:02} 12:00", "horizon": 1, "forecast": 1, "x": {"a": day, "b": "wet"}}
        for day in range(1, 30)
    ]
    events[3]["forecast"], events[7]["time"] = "1.5", "soon"
    encoder = streamcp.Engine(timezone="Europe/Paris")._fleet.encoder
    batch = read_events(encoder, events, set().union(*events))
    assert (list(batch.contexts), list(batch.refusals)) == ([3], [7])


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "Australia/Lord_Howe", "Pacific/Apia"])
def test_times_read_together_are_those_read_one_by_one(zone):
    clock, dates = Clock(zone, None), np.arange("2011-03-20", "2012-01-05", 97, dtype="datetime64[m]")
    moments = dates.tolist()
    zoned = [moment.replace(tzinfo=ZoneInfo("Europe/London")) for moment in moments]
    for values in (dates, moments, zoned, [moment.isoformat() for moment in moments]):
        np.testing.assert_array_equal(clock.read_many("time", values), clock._read_each("time", values))
    micros = dates.astype("datetime64[us]").astype(float)
    assert clock.utc_offsets(micros).tolist() == list(map(clock.utc_offset, micros.tolist()))


@pytest.mark.parametrize("more", [{}, {"group": "g"}])
def test_a_batch_reports_in_the_order_of_its_events_although_it_goes_series_by_series(more):
    events = [
        {
            "series": f"s{step * 3 % 7}",
            "time": step // 7,
            "forecast": step,
            "actual": step * step % 11,
            **more,
        }
        for step in range(140)
    ]
    batched, single = (streamcp.Engine("aci", monitor=True) for _ in range(2))
    batch, settlements = batched.feed(events), []
    assert batch.records == list(single.run(events, on_settled=settlements.append))
    assert batch.settlements == settlements != []
