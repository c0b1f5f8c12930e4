import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcp
from streamcp.events.fields import CONTEXT_FIELDS
from tests.made_events import after, pairs


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ([1, 2], "must be an object"),
        ({"time": 10}, "no forecast and no actual"),
        ({"time": 10, "forecast": None}, "no forecast and no actual"),
        ({"forecast": "soon"}, "forecast must be a number, not 'soon'"),
        ({"forecast": True}, "forecast must be a number"),
        ({"forecast": math.nan}, "must be finite"),
        ({"forecast": -math.inf, "series": "new"}, "must be finite"),
        ({"forecast": 10**400}, "must lie between"),
        ({"forecast": 1, "actual": 1e200, "time": 10}, "actual must lie between"),
        ({"forecast": 1, "actual": "n/a", "time": 10}, "actual must be a number"),
        ({"actual": "n/a", "series": "new"}, "actual must be a number"),
        ({"actual": [1]}, "actual must be a number"),
        ({"forecast": 1, "time": "01/02/2024"}, "not ISO 8601"),
        ({"forecast": 1, "time": math.nan}, "not a finite number"),
        ({"forecast": 1, "time": 2**60}, "set the time unit"),
        ({"forecast": 1, "time": "2024-01-01"}, "mixes dates and plain numbers"),
        ({"forecast": 1, "time": 10, "issued": "2024-01-01"}, "both be dates"),
        ({"forecast": 1, "series": ["a"]}, "series must be text or a number"),
        ({"forecast": 1, "series": "x" * 1001}, "longer than 1000"),
        ({"forecast": 1, "series": "\ud800"}, "not valid Unicode"),
        ({"forecast": 1, "group": {}}, "group must be text or a number"),
    ],
)
def test_a_bad_event_is_refused_with_its_position_and_changes_nothing(event, cause):
    engine = after(range(1, 10))
    before = engine.snapshot(["", "new"])
    with pytest.raises(ValueError, match=f"event 1: .*{cause}"):
        list(engine.run([event]))
    assert (engine.snapshot(["", "new"]), engine.series, engine.counts.refused) == (before, [""], 1)


def test_on_error_lets_the_stream_go_on():
    good, errors = pairs(range(20)), []
    records = streamcp.Engine("aci").run([*good[:5], {"forecast": "soon"}, *good[5:]], on_error=errors.append)
    assert list(records) == list(streamcp.Engine("aci").run(good))
    assert [(error.position, error.event) for error in errors] == [(6, {"forecast": "soon"})]


def test_run_reads_no_further_than_it_must():
    events = iter(pairs(range(5)))
    next(streamcp.Engine("aci").run(events))
    assert len(list(events)) == 4


def test_a_record_repeats_the_labels_as_they_were_given():
    labels = {
        "series": 7,
        "time": "2024-03-01 13:00+00",
        "issued": date(2024, 2, 29),
        "horizon": 24.0,
        "group": None,
    }
    (record,) = streamcp.Engine("aci").run([{**labels, "forecast": 1, "x": {"a": 1}, "note": "ignored"}])
    assert record == {
        **labels,
        "forecast": 1,
        "lower_90": -math.inf,
        "upper_90": math.inf,
        "n": 0,
        "status": "warming_up",
    }


@pytest.mark.parametrize(
    ("spelling", "options"),
    [
        ("2024-03-01T12:00:00", {}),
        (" 2024-03-01t12:00:00.000z ", {}),
        ("2024-03-01 13:00", {"timezone": "Europe/Paris"}),
        (datetime(2024, 3, 1, 12), {}),
        (pd.Timestamp("2024-03-01 07:00", tz="America/New_York"), {}),
        (np.datetime64("2024-03-01T12:00:00.000000000"), {}),
        (1709294400, {"time_unit": "s"}),
        (np.int64(1709294400000), {"time_unit": "ms"}),
        (1709294400 * 10**9, {"time_unit": "ns"}),
    ],
)
def test_spellings_of_one_instant(spelling, options):
    engine = streamcp.Engine("split", **options)
    engine.predict(np.float32(1), series=7, time=spelling)
    engine.observe(Decimal(2), series="7", time=datetime(2024, 3, 1, 12, tzinfo=UTC))
    assert engine.counts.learned == 1


@pytest.mark.parametrize(
    ("time", "cause"), [("2023-10-29T02:30", "occurs twice"), ("2024-03-31T02:30", "not exist")]
)
def test_a_local_time_that_names_no_single_instant_is_refused(time, cause):
    with pytest.raises(streamcp.EventError, match=cause):
        streamcp.Engine("split", timezone="Europe/Paris").predict(0, time=time)


@pytest.mark.parametrize(
    ("delay", "time", "cause"), [("24h", 5, "set the time unit"), (24, "2024-01-01", "like 24h")]
)
def test_a_delay_must_be_in_the_times_unit(delay, time, cause):
    with pytest.raises(streamcp.EventError, match=cause):
        streamcp.Engine("split", delay=delay).predict(0, time=time)


def test_one_event_on_the_wrong_clock_does_not_decide_for_the_series():
    engine = after([1])
    times = [datetime(2024, 1, 1) + timedelta(hours=n) for n in range(20)]
    assert not engine.feed([{"time": time, "forecast": 0, "actual": 1} for time in times]).refusals


def test_series_past_the_limit_are_refused_and_the_others_go_on():
    engine = streamcp.Engine("split", max_series=2)
    batch = engine.feed([{"series": name, "forecast": 0} for name in "abca"])
    assert (batch.sources, [place for place, _ in batch.refusals]) == ([0, 1, 3], [2])
    engine.drop(["a"])
    assert engine.predict(0, series="c").n == 0


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="horizn"):
        streamcp.Engine("split").predict(0, horizn=1)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.datetimes().map(str),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
FIELDS = ["series", "time", "issued", "forecast", "actual", *sorted(CONTEXT_FIELDS)]
FIELDS += ["id", "ds", "Y", "meter_id", "note", "x_a", "rival_a", "forecast_p50", "p_a", "p_b"]
fuzzed_events = st.lists(
    st.dictionaries(st.sampled_from(FIELDS), st.integers(0, 3) | anything, max_size=6), max_size=12
)


@settings(max_examples=300)
@given(
    st.sampled_from(
        [{}, {"method": "aci", "by": "lead"}, {"timezone": "Asia/Tokyo", "time_unit": "s"}, {"monitor": True}]
    ),
    fuzzed_events,
)
def test_fuzzed_events_raise_only_our_own_errors(options, events):
    engine, errors = streamcp.Engine(**options), []
    records = list(engine.run(events, on_error=errors.append))
    assert len(records) + len(errors) <= len(events)
    assert engine.counts.refused == len(errors)
    assert streamcp.Engine.from_snapshot(engine.snapshot()).counts == engine.counts


def test_numbers_in_quotes_are_numbers():
    quoted = [{**event, "forecast": "0.0", "actual": f" {event['actual']}e0"} for event in pairs(range(12))]
    assert (
        streamcp.Engine("split").feed(quoted).records
        == streamcp.Engine("split").feed(pairs(range(12))).records
    )


@pytest.mark.parametrize(
    "event",
    [
        {"time": 2, "issued": 1, "forecast": 1, "horizon": "\ud800"},
        {"time": 2, "issued": 1, "forecast": 1, "horizon": [[1]]},
        {"probabilities": {"a": 1, "\ud800": None}},
        {"forecast": "1,234"},
    ],
)
def test_what_a_record_could_not_repeat_is_refused(event):
    batch = streamcp.Engine("aci", by="lead").feed([event])
    assert (batch.records, len(batch.refusals)) == ([], 1)


def test_a_label_that_came_before_its_forecast_keeps_its_spelling():
    engine = streamcp.Engine("split", per_class=True, monitor=True)
    batch = engine.feed([{"time": 2, "actual": "cat"}, {"time": 2, "probabilities": {"cat": 1}}])
    assert [record["actual"] for record in batch.settlements] == ["cat"]


def test_pandas_null_is_a_missing_actual():
    engine = streamcp.Engine("aci")
    engine.feed([{"forecast": 1, "actual": pd.NA}])
    assert (engine.counts.missing, engine.counts.refused) == (1, 0)


@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize(
    ("first", "second", "options", "refused"),
    [
        ("", "+01:00", {}, True),
        ("+01:00", "", {}, True),
        ("", "Z", {}, False),
        ("Z", "+01:00", {}, False),
        ("", "+01:00", {"timezone": "Europe/Paris"}, False),
        ("", "+01:00", {"utc": True}, False),
    ],
)
def test_times_without_a_zone_do_not_mix_with_offsets(first, second, options, refused, count):
    engine = streamcp.Engine("split", **options)
    engine.feed([{"time": f"2024-03-01T13:{minute:02}{first}", "forecast": 0} for minute in range(count)])
    batch = engine.feed(
        [{"time": f"2024-03-01T13:{minute:02}{second}", "actual": 0} for minute in range(count)]
    )
    assert ["--timezone" in error.cause for _, error in batch.refusals] == [True] * count * refused


@pytest.mark.parametrize("value", [1, 2.5, np.float64(3), 1e200, math.nan, True, "4"])
@pytest.mark.parametrize("time", [None, 30, 2**60, "2024-03-01", "soon"])
def test_single_calls_do_what_events_do(value, time):
    called, fed, causes = after(range(20)), after(range(20)), []
    for call in (called.predict, called.observe):
        try:
            call(value, time=time)
        except streamcp.EventError as error:
            causes.append(error.cause)
    batch = fed.feed([{"time": time, "forecast": value}, {"time": time, "actual": value}])
    assert causes == [error.cause for _, error in batch.refusals]
    assert called.snapshot() == fed.snapshot()
