import math
import random
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import orjson
import pytest

from streamcp import Engine
from streamcp.errors import StateError
from streamcp_connectors.kafka import journal, state_format
from streamcp_connectors.kafka.port import Commit
from streamcp_connectors.kafka.stored_log import StoredLog, read_log
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.streams import SETTINGS, ticks, uninterrupted

pytestmark = pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")


@pytest.fixture
def small_messages(monkeypatch):
    monkeypatch.setattr(journal, "SNAPSHOT_BYTES", 8000)
    monkeypatch.setattr(journal, "TOMBSTONES_PER_TRANSACTION", 7)
    monkeypatch.setattr(state_format, "PART_BYTES", 700)


def comings_and_goings(draw):
    """Series that fall silent for long and come back, among repeats and refused events."""
    silent, events = set(), []
    for time in range(600):
        if time % 15 == 0:
            silent ^= {f"meter-{draw.randrange(1, 8)}"}
        events += [event for event in ticks(time, time + 1, series=8) if event["series"] not in silent]
        events.append(draw.choice([events[-1], {"series": "never", "forecast": "soon"}]))
    return events


@pytest.mark.usefixtures("small_messages")
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.faults) for seed in (1, 2))])
@pytest.mark.parametrize(
    "settings", [{}, {"retire_after": 10}, {"monitor": True}, {"method": "auto", "step": None}], ids=str
)
def test_a_restore_at_any_commit_gives_the_live_state(seed, settings):
    draw = random.Random(seed)
    events, rig = comings_and_goings(draw), Rig(**settings)
    while rig.offset < len(events):
        rig.feed(events[rig.offset : rig.offset + draw.choice([1, 20, 300])])
        if draw.random() < 0.3:
            rig.compact()
        if draw.random() < 0.5:
            live = rig.state()
            rig.restart()
            assert rig.state() == live
            assert rig.partition.journal.offsets == {("in", 0): rig.offset}
    assert rig.records == uninterrupted(events, **settings)
    assert any(work.retired for work in rig.works) == ("retire_after" in settings)
    assert b"0" not in {key for key, value in dict(rig.topic).items() if value}


def day_ahead_feed(draw):
    """Paths with rivals, quantiles and thresholds; some replaced, wrong and corrected, or long unanswered."""
    start, events = datetime(2024, 1, 1, tzinfo=UTC), []

    def hours(day):
        return [(start + timedelta(days=day, hours=hour)).isoformat() for hour in range(0, 24, 2)]

    def noisy(spread):
        return [round(draw.gauss(100, spread), 2) for _ in range(12)]

    for day in range(60):
        for name in ("fr", "de"):
            path = {"series": name, "issued": hours(day)[4], "time": hours(day + 1), "threshold": [105] * 12}
            path |= {"rivals": {"other": noisy(1)}, "quantiles": {"10": [95] * 12, "90": [105] * 12}}
            events += [path | {"forecast": noisy(2)} for _ in range(1 + (day % 9 == 0))]
            if day and not (name == "de" and 30 <= day < 45):
                events.append(
                    {"series": name, "time": hours(day), "actual": [0] * 12 if day == 20 else noisy(5)}
                )
            if day == 22:
                events.append({"series": name, "time": hours(20), "actual": noisy(5)})
    return events


def test_paths_rivals_quantiles_corrections_and_staleness_survive_restarts(monkeypatch, caplog):
    monkeypatch.setattr(journal, "SNAPSHOT_BYTES", 1500)
    settings = {
        "method": "auto",
        "step": None,
        "window": None,
        "paths": True,
        "quantiles": (5, 50),
        "monitor": True,
    }
    events, rig = day_ahead_feed(random.Random(0)), Rig(**settings)
    while rig.offset < len(events):
        rig.feed(events[rig.offset : rig.offset + 7])
        live = rig.state()
        rig.restart()
        assert rig.state() == live
    assert (rig.causes, caplog.text) == ([], "")
    assert rig.records == uninterrupted(events, **settings)
    assert {"band_upper_90", "total_lower_80", "quantile_50", "probability_above"} <= rig.records[-1].keys()
    assert any("stale" in record["status"] for record in rig.records)
    assert min(rig.partition.engine.counts.replaced, rig.partition.engine.counts.revised) > 0
    assert b"0" not in {key for key, value in dict(rig.topic).items() if value}


def test_the_topic_levels_off_and_its_traffic_is_paced():
    rig, sizes = Rig(memory=200), []
    rig.feed([{"series": "quiet", "forecast": 1}])
    for start in range(0, 2000, 10):
        rig.feed(ticks(start, start + 10))
        sizes.append(sum(len(value or b"") for value in dict(rig.topic).values()))
    assert max(sizes[150:]) < 1.3 * max(sizes[50:100])
    written = sum(len(key) + len(value or b"") for key, value in rig.topic)
    assert written < 3 * sum(work.input_bytes for work in rig.works)
    rig.restart()
    assert "quiet" in rig.partition.engine.series


def test_a_restore_skips_what_lies_below_the_floor(small_messages):
    rig = Rig()
    for start in range(0, 300, 20):
        rig.restart(limits=(None if start < 100 else -2, None))
        rig.feed(ticks(start, start + 20))
        if start % 60 == 0:
            rig.stop()
        live, floor = rig.state(), b"%d" % rig.partition.journal.floor.sequence
        rig.restart()
        assert rig.state() == live
        before = [each[3] for each in rig.messages() if each[2] >= rig.read_from]
        assert b"head" not in before[: before.index(floor)]
    deleted = [int(key) for key, value in rig.topic if value is None]
    assert deleted == list(range(len(deleted))) != []


def test_a_partition_without_series_is_read_from_its_last_transaction():
    rig = Rig()
    rig.feed(ticks(0, 5, series=1))
    rig.feed([{"series": "meter-0", "action": "drop"}])
    rig.restart()
    assert rig.read_from > 0
    assert not rig.partition.engine.names


@pytest.mark.parametrize("metadata", ["", "7", "by hand", "1 3", "1 999999"])
def test_offsets_that_name_no_floor_or_a_wrong_one_cost_only_a_longer_read(metadata):
    rig = Rig()
    for time in range(5):
        rig.feed(ticks(time, time + 1))
    live, rig.commits = rig.state(), {("in", 0): Commit(rig.offset, metadata)}
    rig.restart()
    assert (rig.state(), rig.read_from) == (live, 0)


def test_retired_series_leave_the_topic(small_messages):
    rig = Rig(retire_after=10)
    rig.feed([{"series": "gone", "time": 0, "forecast": 1}])
    for start in range(0, 600, 10):
        rig.feed(ticks(start, start + 10))
    rig.compact()
    assert not any(
        b"gone" in entry.body or "gone" in entry.header.get("series", ()) for entry in rig.entries()
    )


def test_a_series_of_several_megabytes_is_split_across_messages():
    draw, rig = random.Random(0), Rig()
    rig.feed(
        [{"forecast": draw.random(), "issued": -draw.random(), "time": draw.random()} for _ in range(45_000)]
    )
    values = [value for _, value in rig.topic if value]
    assert any(map(state_format.continues, values))
    assert max(map(len, values)) < 600_000
    live = rig.state()
    rig.restart()
    assert rig.state() == live


def test_the_key_names_the_series_when_the_value_does_not():
    rig = Rig()
    rig.feed([{"forecast": 1}, {"series": None, "forecast": 1}, {"series": 7.0, "forecast": 1}], "é".encode())
    assert [key for key, *_ in rig.works[0].outputs] == ["é".encode(), "é".encode(), b"7"]
    rig.restart()
    assert list(rig.partition.engine.series) == ["é", "7"]


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b'{"time": 2, "issued": 1, "forecast": 1, "horizon": "\\ud800"}',
        b'{"time": 2, "issued": 1, "forecast": 1, "horizon": ' + b"[" * 400 + b"]" * 400 + b"}",
        b'{"probabilities": {"a": 1, "\\ud800": null}}',
        b"[" * 100_000,
    ],
    ids=["empty", "lone surrogate", "nested horizon", "unused label", "deep"],
)
def test_a_message_that_could_not_be_answered_is_refused_alone(value):
    rig = Rig(by="lead")
    rig.feed([*ticks(0, 5), orjson.Fragment(value), *ticks(5, 10)])
    ((_, letter, _),) = rig.works[0].dead_letters
    assert orjson.loads(letter)["offset"] == len(ticks(0, 5))
    assert rig.records == uninterrupted(ticks(0, 10), by="lead")


def test_a_record_too_large_to_send_becomes_a_dead_letter():
    rig = Rig(levels=range(80, 90))
    rig.feed(
        [{"probabilities": {f"{label:0900}x": 0.005 for label in range(200)}}, {"series": "a", "forecast": 1}]
    )
    ((_, letter, _),) = rig.works[0].dead_letters
    assert "too many to send" in orjson.loads(letter)["cause"]
    assert [record["series"] for record in rig.records] == ["a"]


def test_warm_start_is_used_once_and_its_counts_are_not_reported(tmp_path):
    past, path = Engine(**SETTINGS), tmp_path / "backtest.state"
    past.feed(ticks(0, 100))
    past.save(path)
    rig = Rig(warm_start=path)
    rig.feed([{"series": [], "forecast": 1}, *ticks(100, 110, series=2)])
    assert rig.partition.take_counts()["learned"] == 20
    assert list(rig.partition.engine.series) == ["meter-0", "meter-1"]
    rig.restart()
    rig.feed(ticks(110, 120, series=2))
    rig.warm_start = None
    rig.restart()
    rig.feed(ticks(120, 130, series=2))
    assert rig.records == past.feed(ticks(100, 130, series=2)).records
    assert math.isfinite(rig.records[0]["upper_90"])
    with pytest.raises(StateError, match=r"backtest.state.*window"):
        Rig(warm_start=path, window=41)


def test_a_transaction_takes_no_more_warm_series_than_it_has_room_for(tmp_path):
    past, path = Engine(**SETTINGS), tmp_path / "backtest.state"
    past.feed(ticks(0, 100))
    past.save(path)
    size = len(past.snapshot(["meter-0"]))
    rig = Rig(warm_start=path)
    rig.allowance = 2 * size
    rig.feed(ticks(100, 110))
    assert max(sum(len(value or b"") for _, value, _ in work.state) for work in rig.works) < 4 * size
    assert rig.records == past.feed(ticks(100, 110)).records


def with_actions(draw):
    events = []
    for time in range(300):
        events += ticks(time, time + 1, series=6)
        for _ in range(draw.choice([0, 0, 0, 0, 1, 3])):
            action = draw.choice([{"action": "drop"}, {"action": "retract", "time": [time - 4, time - 3]}])
            events.insert(-draw.randrange(1, 9), action | {"series": f"meter-{draw.randrange(8)}"})
    return [*events, {"action": "drop", "series": "meter-0"}, {"action": "retract", "series": "meter-1"}]


@pytest.mark.usefixtures("small_messages")
@pytest.mark.parametrize("settings", [{}, {"retire_after": 10}, {"method": "auto", "step": None}], ids=str)
def test_drops_and_retractions_survive_a_restore_at_any_commit(settings, caplog):
    draw = random.Random(0)
    events, rig = with_actions(draw), Rig(**settings)
    while rig.offset < len(events):
        rig.feed(events[rig.offset : rig.offset + draw.choice([1, 20, 200])])
        rig.compact()
        live = rig.state()
        rig.restart()
        assert rig.state() == live
    assert rig.records == uninterrupted(events, **settings)
    assert rig.records != uninterrupted([each for each in events if "action" not in each], **settings)
    assert (len(rig.causes), caplog.text) == (1, "")
    assert "meter-0" not in rig.partition.engine.names


@pytest.mark.parametrize("step", [1, 1000])
def test_a_dropped_series_returns_from_the_warm_start_however_messages_are_batched(tmp_path, step):
    past, path = Engine(**SETTINGS), tmp_path / "mended.state"
    past.feed(ticks(0, 50, series=1))
    past.save(path)
    rig, later = Rig(warm_start=path), ticks(50, 60, series=1)
    sent = [(b"meter-0", orjson.dumps(each)) for each in (*later, [], {"action": "drop"}, *later)]
    for start in range(0, len(sent), step):
        rig.send(sent[start : start + step])
    assert rig.records == 2 * past.feed(later).records
    assert len(rig.causes) == 1


@pytest.mark.parametrize("ends_inside", [True, False])
def test_a_read_that_ends_inside_a_transaction_goes_on(ends_inside):
    rig = Rig()
    for time in range(3):
        rig.feed(ticks(time, time + 1))
    topic, source = [(0, None, 0, *each, None) for each in rig.topic[: None if ends_inside else -1]], ("s", 0)
    unread, ends = topic.copy(), [len(rig.topic) - 1]

    def offsets(sources, at):
        return {source: 0 if at == "first" else ends.pop() if ends else len(topic)}

    reader = Mock(position=lambda _: len(topic) - len(unread), poll=lambda _: {source: [unread.pop(0)]})
    list(read_log(reader, Mock(offsets=offsets), "s", stored := StoredLog(0)))
    assert (stored.is_whole, unread) == (ends_inside, [])


def flipped(value):
    return value[:-6] + bytes([value[-6] ^ 1]) + value[-5:]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        *(
            (lambda topic, key=key: [*topic, (key, None)], "deleted")
            for key in (b"manifest", b"head", b"settings", b"0", b"1", b"2")
        ),
        (lambda topic: topic[:1], "deleted"),
        (lambda topic: [*topic, (b"1", flipped(dict(topic)[b"1"]))], "damaged"),
        (lambda topic: [*topic, (b"1", dict(topic)[b"1"][:-9])], "cut short"),
        (lambda topic: [*topic, (b"1", b"\x04" + dict(topic)[b"1"][1:])], "format version 4"),
        (lambda topic: [*topic, (b"3", dict(topic)[b"1"])], "beyond its head"),
        (lambda topic: [*topic, (b"hello", b"world")], "did not write"),
    ],
)
def test_a_harmed_topic_is_refused(harm, cause):
    rig = Rig()
    for time in range(3):
        rig.feed(ticks(time, time + 1))
    rig.topic = harm(rig.topic)
    with pytest.raises(StateError, match=cause):
        rig.restart()


def test_state_of_another_group_or_other_settings_is_refused():
    rig = Rig()
    rig.feed(ticks(0, 3))
    with pytest.raises(StateError, match="belongs to group 'g'"):
        rig.restart(group="h")
    with pytest.raises(StateError, match="window"):
        rig.restart(window=41)
    with pytest.raises(StateError, match=r"timezone was None and is now 'Europe/Paris'.*streamcp export"):
        rig.restart(window=40, timezone="Europe/Paris")


def test_long_messages_go_in_steps_of_bounded_bytes(monkeypatch):
    monkeypatch.setattr("streamcp_connectors.kafka.partition.STEP_BYTES", 10_000)
    rig, events = Rig(), [each | {"id": "x" * 1000} for each in ticks(0, 10)]
    rig.feed(events)
    sizes = [len(entry.body) for entry in rig.entries()]
    assert len(sizes) > 1
    assert max(sizes) < 12_000
    assert rig.records == uninterrupted(events)
