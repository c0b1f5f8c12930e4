import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import streamcp
from streamcp.events import ALIASES, Names, Renamer


def own_events(hours=60):
    stamps = [(datetime(2024, 1, 1) + timedelta(hours=hour)).isoformat() for hour in range(hours + 3)]
    return [
        {
            "series": name,
            "time": stamps[hour + 3],
            "issued": stamps[hour],
            "forecast": size,
            "actual": size + hour,
        }
        for hour in range(hours)
        for name, size in (("a", 10), ("b", 10_000))
    ]


def records(events, method="split", **settings):
    batch = streamcp.Engine(method, **settings).feed(events)
    assert batch.refusals == []
    return batch.records


def causes(events, **settings):
    return {place: error.cause for place, error in streamcp.Engine("split", **settings).feed(events).refusals}


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (["unique_id", "ds", "cutoff", "yhat", "y"], None),
        (["Series", "Timestamp", "issuedAt", "FORECAST", "y_true"], None),
        (
            ["meter_id", "at", "cutoff", "y", "mw"],
            {"series": "Meter ID", "time": "at", "forecast": "y", "actual": "mw"},
        ),
        (["series", "issued", "time", "forecast", "actual"], {"time": "issued", "issued": "time"}),
        (["series", "time", "issued", "forecast", "actual"], {"time": "ts", "series": "meter_id"}),
    ],
)
def test_other_names_give_the_records_of_the_engines_own(keys, names):
    events = [dict(zip(keys, event.values(), strict=True)) for event in own_events()]
    assert records(events, names=names) == records(own_events())
    assert list(streamcp.Engine("split", names=names).run(events)) == records(own_events())


def test_a_name_may_be_a_path_and_a_series_may_have_parts():
    events = [{"op": "c", "land": "fr", "payload": {"after": event}} for event in own_events()]
    names = {name: f"payload.after.{name}" for name in own_events()[0]}
    names["series"] = ["land", names["series"]]
    wanted = [{**record, "series": f"fr/{record['series']}"} for record in records(own_events())]
    assert records(events, names=names) == wanted
    assert "no forecast and no actual" in causes([{"payload": {"after": None}}], names=names)[0]


def test_the_own_name_beats_an_alias_and_two_aliases_are_refused():
    assert records([{"timestamp": "2030-01-01", "time": 1, "forecast": 0}])[0]["time"] == 1
    torn = [{"ds": 1, "timestamp": 2, "forecast": 0}]
    assert "'ds' and 'timestamp' could each be the time" in causes(torn)[0]
    assert records(torn, names={"time": "timestamp"})[0]["time"] == 2


def test_a_refusal_names_the_alias_that_was_read():
    flight = [{"time": 1, "forecast": 0, "origin": "JFK"}]
    assert "read from 'origin'; if wrongly, give --issued none" in causes(flight)[0]
    assert causes(flight, names={"issued": "none"}) == {}


def test_flat_entries_are_gathered():
    flat = {
        "time": 1,
        "x_promo": 1,
        "x": {"a": 2},
        "rival_lear": 3,
        "forecast_p10": 4,
        "forecast_price": 5,
        "temp": 6,
    }
    renamed = Renamer({"x": "temp"}).rename(flat)
    assert renamed == {
        "time": 1,
        "x": {"promo": 1, "temp": 6, "a": 2},
        "rivals": {"lear": 3},
        "quantiles": {"10": 4},
    }
    assert Renamer().rename(renamed) == renamed
    assert Renamer().rename({"p_cat": 0.4, "p_dog": 0.6}) == {"probabilities": {"cat": 0.4, "dog": 0.6}}
    assert Renamer().rename({"actual": 5, "p_mw": 3}) == {"actual": 5}


def test_a_flat_covariate_is_learned_from():
    flat = [
        {"time": t, "forecast": 0, "x_promo": t % 7 == 3, "actual": 50 * (t % 7 == 3) + t % 3}
        for t in range(300)
    ]
    nested = [{**event, "x": {"promo": event["x_promo"]}, "x_promo": None} for event in flat]
    assert records(flat, "auto") == records(nested, "auto") != records(flat, "auto", names={"x": "none"})
    assert streamcp.Engine().predict(0, x_promo=1).status == "warming_up"


@pytest.mark.parametrize("count", [1, 100])
def test_an_id_comes_back(count):
    assert [record["id"] for record in records([{"id": n, "forecast": 0} for n in range(count)])] == [
        *range(count)
    ]
    assert records([{"id": {"$oid": "a"}, "yhat": 0}] * count)[0]["id"] == {"$oid": "a"}
    assert "id cannot be written" in causes([{"id": "\ud800", "forecast": 0}] * count)[count - 1]


@pytest.mark.parametrize(
    ("unread", "flag"),
    [
        ({"date": "2024-03-01"}, "--time date"),
        ({"when": datetime(2024, 3, 1)}, "--time when"),
        ({"Datum": "01.03.2024 13:00"}, "--time Datum"),
        ({"ts": 1709294400000}, "--time ts"),
        ({"meta": {"sent": "2024-03-01T13:00:00Z"}}, "--time meta.sent"),
    ],
)
def test_an_unread_date_is_refused_unless_there_is_a_time_or_none_is_said(unread, flag):
    event = {"forecast": 1, **unread}
    assert flag in causes([event])[0]
    assert causes([{**event, "time": 1}]) == causes([event], names={"time": "none"}) == {}


def test_what_is_no_date_is_passed_over():
    assert (
        causes([{"forecast": 1, "version": "1.2.3", "bytes": 2e9, "id": "2024-03-01", "ip": "10.1.2.3"}])
        == {}
    )


def test_a_second_meter_is_refused_across_batches_and_saves():
    events = [{"meter_id": meter, "time": time, "forecast": 1} for time, meter in enumerate("aaba")]
    assert list(causes(events)) == [2]
    assert "--series meter_id" in causes(events)[2]
    assert causes(events, names={"series": "none"}) == causes(events, names={"series": "meter_id"}) == {}
    assert causes([{**event, "series": "all"} for event in events]) == {}
    engine = streamcp.Engine("split")
    engine.feed(events[:1])
    for snapshot in (engine.snapshot(), engine.snapshot([""])):
        assert [place for place, _ in streamcp.Engine.from_snapshot(snapshot).feed(events[2:]).refusals] == [
            0
        ]
    engine.drop([""])
    assert engine.feed(events[2:3]).refusals == []


def test_a_refused_event_does_not_decide_which_meter_is_first():
    assert list(causes([{"meter_id": "a", "forecast": "soon"}, {"meter_id": "b", "forecast": 1}])) == [0]


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        *((name, True) for name in ("region", "turbineId", "store_no")),
        *((name, False) for name in ("id", "request_id", "time_zone", "store_size")),
    ],
)
def test_which_names_are_like_a_series(name, refused):
    assert bool(causes([{name: value, "forecast": 1} for value in (1, 2)])) == refused


def test_saved_state_remembers_names_and_takes_more():
    saved = streamcp.Engine("split", names={"series": "meter", "time": "at"}).snapshot()
    engine = streamcp.Engine.from_snapshot(saved, names={"time": "when"})
    (record,) = engine.run([{"meter": "a", "when": 3, "forecast": 1}])
    assert (record["series"], record["time"]) == ("a", 3)
    assert engine.feed([{"zone": "b", "forecast": 1}], names={"series": "zone"}).records[0]["series"] == "b"


@pytest.mark.parametrize("names", [{"tyme": "ts"}, {"time": ["date", "hour"]}, {"time": 3}, "ts"])
def test_bad_names_are_refused(names):
    with pytest.raises(streamcp.SettingsError):
        streamcp.Engine("split", names=names)


def test_the_page_lists_the_aliases():
    page = (Path(__file__).parents[2] / "docs/names.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (`.*`) \|$", page, re.M)
    assert {field: set(re.sub("[`_,]", "", names).split()) for field, names in rows} == ALIASES


def test_every_alias_finds_its_field():
    for field, aliases in ALIASES.items():
        assert all(Names().match([alias]).fields == {field: (alias,)} for alias in aliases)


def test_times_in_utc_can_have_local_cycles():
    naive = [{**event, "time": event["time"].replace("01-01", "03-31")} for event in own_events(20)]
    zoned = [{**event, "time": event["time"] + "Z", "issued": event["issued"] + "Z"} for event in naive]
    encoders = [streamcp.Engine(timezone="Europe/Paris", utc=utc)._fleet.encoder for utc in (True, False)]
    assert list(map(encoders[0].encode_event, naive)) == list(map(encoders[1].encode_event, zoned))
