"""From one release or setting to the next. Never regenerate a stored topic once its format is released."""

import base64
import lzma
from pathlib import Path

import numpy as np
import orjson
import pytest

from streamcp import Engine
from streamcp.errors import StateError
from streamcp_connectors.kafka import journal
from tests.connectors.kafka.rig import SOURCE, Rig
from tests.connectors.kafka.streams import SETTINGS, as_json, ticks, uninterrupted


def stored(name):
    data = Path(__file__).with_name(name).read_bytes()
    content = orjson.loads(lzma.decompress(data) if name.endswith(".xz") else data)
    for part in content.keys() & {"topic", "stop"}:
        content[part] = [(key.encode(), value and base64.b64decode(value)) for key, value in content[part]]
    return content


def resumed(content, **changes):
    rig = Rig(**content["settings"] | changes)
    rig.topic, rig.offset = content["topic"], content["offset"]
    rig.restart()
    assert rig.partition.journal.offsets == {SOURCE: content["offset"]}
    return rig


def bounds(records):
    return [
        [value for name, value in each.items() if name.startswith(("lower", "upper"))] for each in records
    ]


def test_a_textbook_method_goes_on_from_version_1_with_the_same_intervals():
    content = stored("state_topic_v1.json")
    rig = resumed(content)
    half = len(content["events"]) // 2
    rig.feed(content["events"][:half])
    rig.restart()
    rig.feed(content["events"][half:])
    assert rig.records == content["records"]


def test_auto_goes_on_from_version_1_with_nothing_lost_or_doubled():
    """Four day-ahead series: one has only a snapshot, and the others have messages after theirs."""
    content = stored("state_topic_v1_auto.json.xz")
    rig = resumed(content)
    counts = dict(rig.partition.engine.counts)
    assert {name: counts[name] for name in content["counts"] if name != "hits"} == {
        name: count for name, count in content["counts"].items() if name != "hits"
    }
    rig.run()
    assert {entry.header["kind"] for entry in rig.entries()} == {"snapshot"}

    rig.restart()
    sent = [record for record in content["open"] if record["series"] == "quiet"]
    rig.feed([{name: record[name] for name in ("series", "time", "issued", "forecast")} for record in sent])
    assert bounds(rig.records) == bounds(sent)

    rig.records.clear()
    for key, events in content["next"]:
        rig.feed(events, key.encode())
    assert rig.partition.engine.counts.learned == content["learned"]
    assert [(each["series"], each["time"], each["status"]) for each in rig.records] == [
        (each["series"], each["time"], "ok") for each in content["records"]
    ]
    ours, theirs = (
        sum(each["upper_90"] - each["lower_90"] for each in records)
        for records in (rig.records, content["records"])
    )
    assert 0.8 < ours / theirs < 1.25


def test_version_1_opens_at_other_levels():
    content = stored("state_topic_v1_auto.json.xz")
    rig = resumed(content, levels=(50, 95), quantiles=(50,))
    for key, events in content["next"]:
        rig.feed(events, key.encode())
    assert all(
        each["lower_95"] < each["lower_50"] < each["quantile_50"] < each["upper_50"] for each in rig.records
    )
    assert rig.partition.engine.counts.learned == content["learned"]


@pytest.mark.parametrize("stopped", [True, False], ids=["stopped", "killed"])
@pytest.mark.parametrize("version", [2, 3])
def test_auto_goes_on_from_later_versions_with_nothing_lost_or_doubled(version, stopped, monkeypatch):
    """Both have paths, a monitor and a retired series. 2 has rivals, labels and held readings; 3 has actions.

    `topic` ends with events under two periods of settings, and `stop` is what SIGTERM then added.
    """
    monkeypatch.setattr(journal, "RELEASE", "99.0")
    content = stored(f"state_topic_v{version}.json.xz")
    content["topic"] += content["stop"] if stopped else []
    rig = resumed(content, options={"recompute": not stopped})

    def counts():
        return {name: getattr(rig.partition.engine.counts, name) for name in content["counts"]}

    assert sorted(rig.partition.engine.series) == content["series"]
    assert counts() == content["counts"]
    if stopped:
        twin = resumed(content | {"topic": list(content["topic"])})
        twin.feed(content["repeats"])
        assert bounds(twin.records) == bounds(content["open"])

    half = len(content["next"]) // 2
    rig.feed(content["next"][:half])
    rig.options = {}
    rig.restart()
    rig.feed(content["next"][half:])
    assert counts() == content["later_counts"]
    assert [(each["series"], each["time"]) for each in rig.records] == [
        (each["series"], each["time"]) for each in content["records"]
    ]
    assert {each["status"] for each in rig.records if each["series"] != "path"} <= {"ok", "fallback"}
    for name in content["series"]:
        assert 0.7 < total_width(rig.records, name) / total_width(content["records"], name) < 1.4


def total_width(records, series):
    return sum(
        np.subtract(each["upper_90"], each["lower_90"]).sum() for each in records if each["series"] == series
    )


def change_the_method(monkeypatch, release):
    """As a new release might: from here on, every outcome counts as further off."""
    feed = Engine.feed

    def changed(engine, events):
        return feed(
            engine, [each | {"actual": 2 * each["actual"]} if "actual" in each else each for each in events]
        )

    monkeypatch.setattr(Engine, "feed", changed)
    monkeypatch.setattr(journal, "RELEASE", release)


def repeats_the_last_interval(rig):
    rig.feed([next(event for event in ticks(59, 60) if event["series"] == "meter-11")])
    return bounds(rig.records[-1:]) == bounds(rig.records[-2:-1])


def test_after_a_clean_stop_a_changed_method_keeps_the_intervals_sent(monkeypatch):
    rig = Rig()
    rig.feed(ticks(0, 60))
    rig.stop()
    change_the_method(monkeypatch, "99.0")
    rig.restart()
    assert repeats_the_last_interval(rig)


def test_without_one_it_is_refused_unless_recomputing_is_accepted(monkeypatch):
    rig = Rig()
    rig.feed(ticks(0, 60))
    change_the_method(monkeypatch, "99.0")
    with pytest.raises(StateError, match=r"release 99\.0 gives other intervals.*SIGTERM.*--recompute"):
        rig.restart()
    rig.options = {"recompute": True}
    rig.restart()
    rig.run()
    rig.options = {}
    rig.restart()
    assert not repeats_the_last_interval(rig)


def test_a_release_that_changes_no_interval_needs_no_step(monkeypatch, caplog):
    rig = Rig()
    rig.feed(ticks(0, 60))
    monkeypatch.setattr(journal, "RELEASE", "99.0")
    rig.restart()
    rig.feed(ticks(60, 70))
    assert rig.records == uninterrupted(ticks(0, 70))
    assert not caplog.text


def test_a_difference_within_one_release_does_not_stop_a_failover(monkeypatch, caplog):
    rig = Rig()
    rig.feed(ticks(0, 60))
    change_the_method(monkeypatch, journal.RELEASE)
    rig.restart()
    assert "other intervals than were sent" in caplog.text


def test_levels_quantiles_and_limits_change_between_restarts(monkeypatch, caplog):
    monkeypatch.setattr(journal, "SNAPSHOT_BYTES", 30_000)
    auto = {"method": "auto", "step": None}
    rig, engine, expected = Rig(**auto), Engine(**SETTINGS | auto), []
    changes = [{}, {"levels": (50, 95)}, {"quantiles": (5, 50)}, {"limits": (-2, None)}, {"levels": (80, 90)}]
    for period, change in enumerate(changes):
        engine = Engine.from_snapshot(engine.snapshot(), **change)
        for start in range(120 * period, 120 * period + 120, 40):
            rig.restart(**change)
            rig.feed(ticks(start, start + 40, series=3))
            expected += engine.feed(ticks(start, start + 40, series=3)).records
    assert rig.records == as_json(expected)
    assert min(record["lower_90"] for record in rig.records[-100:]) == -2
    assert not caplog.text
