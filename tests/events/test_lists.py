import math
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import streamcp

START = datetime(2024, 3, 20)


def days(count=30, suffix="Z", **more):
    """Each day's path, and then its outcomes. The clocks change among them."""
    draw, events = np.random.default_rng(0), []
    for day in range(count):
        times = [(START + timedelta(days=day, hours=hour)).isoformat() + suffix for hour in range(24)]
        issued = (START + timedelta(days=day, hours=-14)).isoformat() + suffix
        forecasts = draw.normal(100, 10, 24)
        actuals = [*(forecasts + draw.normal(size=24)).tolist()[:-1], None]
        events.append(
            {"series": "fr", "time": times, "issued": issued, "forecast": forecasts.tolist(), **more}
        )
        events.append({"series": "fr", "time": times, "actual": actuals})
    return events


def at(value, step):
    if isinstance(value, dict):
        return {name: at(entry, step) for name, entry in value.items()}
    return value[step] if isinstance(value, list) else value


def one_by_one(events):
    return [at(event, step) for event in events for step in range(len(event["time"]))]


@pytest.mark.parametrize(
    ("settings", "events"),
    [
        ({"method": "aci", "levels": (80, 90), "monitor": True}, days()),
        ({"method": "split", "by": "lead"}, days(suffix="+01:00", group="a")),
        ({"method": "split"}, days(suffix="", horizon=list(range(24)))),
        ({"timezone": "Europe/Paris"}, days(x={"a": 1})),
        ({}, days(x={"a": [None, *range(23)], "b": 2})),
    ],
)
def test_a_path_gets_what_its_forecasts_get_one_by_one(settings, events):
    whole, single = streamcp.Engine(**settings), streamcp.Engine(**settings)
    batch, wanted = whole.feed(events), single.feed(one_by_one(events))
    assert (batch.refusals, batch.sources) == ([], list(range(0, len(events), 2)))
    assert one_by_one(batch.records) == wanted.records
    assert wanted.records[-2]["status"] == "ok"
    assert batch.settlements == wanted.settlements
    assert whole.snapshot() == single.snapshot()


def test_paths_and_single_events_keep_their_order_in_a_batch():
    events = [
        each
        for path, outcomes in zip(days()[::2], days()[1::2], strict=True)
        for each in [path, *one_by_one([outcomes]) * 2]
    ]
    assert streamcp.Engine("aci").feed(events).records == list(streamcp.Engine("aci").run(events))


def test_arrays_and_frames_columns_are_lists():
    path, outcomes = days(1)
    times = pd.to_datetime(path["time"])
    engine = streamcp.Engine("split")
    (record,) = engine.run(
        [{**path, "id": [7], "time": times, "forecast": np.array(path["forecast"]), "note": [1]}]
    )
    engine.observe(pd.Series(outcomes["actual"], index=times), series="fr", time=tuple(path["time"]))
    assert (record["id"], record["forecast"]) == ([7], path["forecast"])
    assert (engine.counts.learned, engine.counts.missing) == (23, 1)


def ending(field, value):
    return {field: [*days(1)[0][field][:-1], value]}


@pytest.mark.parametrize("series", ["fr", "new"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forecast": [1, 2]}, "time has 24 values and forecast has 2"),
        ({"actual": [1]}, "time has 24 values and actual has 1"),
        ({"x": {"temp": [1, 2, 3]}}, "x.temp has 3"),
        ({"forecast": 5}, "forecast must be a list too"),
        ({"time": "2024-01-01"}, "time is a list too"),
        ({"time": [], "forecast": []}, "from 1 to 10,000"),
        ({"time": list(range(10_001)), "forecast": [0] * 10_001}, "from 1 to 10,000"),
        ({"issued": ["2024-01-01"] * 24}, "one issued"),
        (ending("forecast", None), "step 24: the forecast is null"),
        (ending("forecast", math.nan), "step 24: forecast must be finite"),
        (ending("forecast", True), "step 24: forecast must be a number"),
        (ending("time", None), "step 24: the time is null"),
        (ending("time", "soon"), "step 24: time 'soon'"),
        ({**ending("time", 5), "issued": None}, "all be dates"),
        ({"time": ["2024-05-01T00:00", "2024-05-01T03:00+02:00"], "forecast": [1, 1]}, "--timezone"),
    ],
)
def test_a_bad_path_is_refused_whole(series, change, cause):
    engine = streamcp.Engine("split", paths=True)
    engine.feed(days(2)[2:])
    before = engine.snapshot(["fr", "new"])
    batch = engine.feed([{**days(1)[0], "series": series, **change}])
    assert cause in batch.refusals[0][1].cause
    assert (batch.records, engine.series, engine.counts.refused) == ([], ["fr"], 1)
    assert engine.snapshot(["fr", "new"]) == before


def test_a_path_gets_a_band_a_total_and_a_peak():
    events = [
        {**event, "actual": [value or 100 for value in event["actual"]]} if "actual" in event else event
        for event in days(40)
    ]
    record = streamcp.Engine("split", 80, paths=True).feed(events).records[-1]
    assert (record["path_status"], record["path_n"]) == (
        "ok",
        37,
    )  # Not the first, which was unbounded, nor the last two.
    assert record["total_lower_80"] < sum(record["forecast"]) < record["total_upper_80"] < math.inf
    assert record["peak_lower_80"] < max(record["forecast"]) < record["peak_upper_80"] < math.inf
    assert all(np.less(record["band_lower_80"], record["lower_80"]))
    assert "band_lower_80" not in streamcp.Engine("split", 80).feed(events).records[-1]


@pytest.mark.parametrize("year", [1, 1700, 1969, 2024, 2241, 9000])
def test_times_read_together_keep_their_microseconds(year):
    times = [f"{year:04}-06-01T00:00:00.{micros:06}Z" for micros in range(1, 10**6, 9973)]
    encoder = streamcp.Engine("split")._fleet.encoder
    assert encoder.clock.read_many("time", times)[0].tolist() == [
        encoder.clock.read("time", time)[0] for time in times
    ]


TEXT_AT_THE_END = {"time": [1, 2], "forecast": [0, 0], "actual": [1, "n/a"]}
EVERY_HORIZON = {"time": [*range(10_000)], "forecast": [0] * 10_000, "horizon": [*range(10_000)]}


@pytest.mark.parametrize(
    ("series", "event", "cause"),
    [
        ("fr", TEXT_AT_THE_END, "actual must be a number"),
        ("new", TEXT_AT_THE_END, "actual must be a number"),
        ("fr", EVERY_HORIZON, "pairs of horizon"),
    ],
)
def test_a_step_that_the_ledger_refuses_takes_the_others_back(series, event, cause):
    engine = streamcp.Engine("split", monitor=True)
    engine.predict(0, series="fr", time=0)
    before = engine.snapshot(["fr", "new"])
    batch = engine.feed([{**event, "series": series}])
    assert cause in batch.refusals[0][1].cause
    assert (batch.records, batch.settlements, engine.snapshot(["fr", "new"])) == ([], [], before)


def test_a_batch_of_lists_gives_what_they_give_one_by_one():
    def path(series, times):
        return {"series": series, "time": list(times), "forecast": [1.0] * 8, "actual": list(range(8))}

    events = [path(series, range(start, start + 8)) for start in range(0, 240, 8) for series in "abc"]
    # Then refusals in series whose first event is still on its way.
    dates = [f"2024-03-0{day}" for day in range(1, 9)]
    events += [
        path("d", range(8)),
        path("d", range(3)),
        path("e", range(8)),
        path("e", dates),
        path("d", dates),
    ]
    batched, single = (streamcp.Engine("aci", paths=True, monitor=True) for _ in range(2))
    batch, settlements = batched.feed(events), []
    assert batch.records == list(single.run(events, lambda _: None, settlements.append))
    assert batch.settlements == settlements != []
    assert [place for place, _ in batch.refusals] == [91, 93, 94]
    assert batched.snapshot() == single.snapshot()
