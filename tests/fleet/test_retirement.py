import pytest

import streamcp
from tests.made_events import pairs


def fleet(times, names="abc"):
    return [{"series": name, "time": time, "forecast": 0, "actual": 1} for time in times for name in names]


def test_a_quiet_series_is_retired_from_memory_and_saved_state_but_stays_counted():
    engine = streamcp.Engine("aci", retire_after=500)
    engine.feed(fleet(range(100)) + fleet(range(100, 550), "ab"))
    assert engine.series == ["a", "b", "c"]
    engine.feed(fleet(range(550, 1200), "ab"))
    loaded = streamcp.Engine.from_snapshot(engine.snapshot())
    assert (loaded.series, loaded.counts.learned) == (["a", "b"], 2500)
    assert loaded.predict(0, series="c", time=1200).n == 0


def test_without_the_setting_nothing_is_retired():
    engine = streamcp.Engine("aci")
    engine.feed(fleet(range(10)) + fleet(range(10, 2000), "a"))
    assert (engine.retire(), engine.series) == ([], ["a", "b", "c"])


def test_a_series_with_a_wrong_clock_retires_no_other():
    engine = streamcp.Engine("aci", retire_after=5000)
    engine.feed(pairs([1], series="slow"))
    engine.feed(
        [event | {"time": event["time"] + 10**9 * (event["series"] == "c")} for event in fleet(range(1000))]
    )
    assert engine.series == ["slow", "a", "b", "c"]


def test_a_series_that_is_catching_up_on_old_times_is_not_quiet():
    engine = streamcp.Engine("aci", retire_after=100)
    engine.feed(
        [event | {"time": event["time"] + 10**6 * (event["series"] != "c")} for event in fleet(range(1000))]
    )
    assert engine.predict(0, series="c", time=1000).n == 1000


@pytest.mark.parametrize("size", [1, 77, 1000])
def test_retiring_does_not_depend_on_batches_or_restarts(size):
    events = [
        event for start in range(0, 4500, 150) for event in fleet(range(start, start + 150), [start % 2100])
    ]
    whole, parts, records = (
        streamcp.Engine("aci", retire_after=300),
        streamcp.Engine("aci", retire_after=300),
        [],
    )
    for start in range(0, len(events), size):
        records += parts.feed(events[start : start + size]).records
        if size > 1:
            parts = streamcp.Engine.from_snapshot(parts.snapshot())
    assert records == whole.feed(events).records
    assert parts.series == whole.series
    assert len(whole.series) < 14
