"""What happens to a group over time: lost input, changed flags, other topics, and moving its state."""

import random
import re
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import confluent_kafka as ck
import orjson
import pytest
from confluent_kafka.admin import NewPartitions

from streamcp import Engine
from streamcp.errors import StateError
from streamcp_connectors.kafka import Security, ServiceError, export, topics
from streamcp_connectors.kafka.intake import Intake
from tests.connectors.kafka.scene import PATIENCE, either_client, load, metric, wait_until
from tests.connectors.kafka.streams import SETTINGS, as_json, by_series, ticks, uninterrupted
from tests.connectors.kafka.test_decoding import DEBEZIUM_NAMES, debezium
from tests.connectors.kafka.test_upgrades import stored

pytestmark = pytest.mark.xdist_group("kafka")
slow = pytest.mark.faults


def serve(scene, events, settings=None, **options):
    scene.send(events)
    with scene.serving(settings, **options) as service:
        scene.catch_up()
    return service


@either_client
def test_a_recreated_input_is_read_from_its_start(scene, caplog):
    serve(scene, ticks(0, 20))
    scene.recreate(scene.input)
    scene.send(ticks(20, 50))
    with scene.serving() as service:
        scene.assert_identical()
    assert "deleted and made again" in caplog.text
    assert metric(service, "input_gaps_total", topic=scene.input) == 3


@slow
def test_an_input_recreated_under_a_running_worker(scene):
    with scene.serving():
        scene.send(ticks(0, 20))
        scene.catch_up()
        scene.recreate(scene.input)
        scene.send(ticks(20, 50))
        scene.assert_identical()


def test_retention_that_overtakes_a_paused_worker_is_logged_and_counted(scene, caplog, monkeypatch):
    source, lost = (scene.input, 0), ticks(20, 30)
    with scene.serving() as service, monkeypatch.context() as patch:
        scene.send(ticks(0, 20), partition=0)
        scene.catch_up()
        paused = []
        patch.setattr(Intake, "limit_fetching", lambda intake: paused.append(intake.consumer.pause(source)))
        wait_until(lambda: len(paused) > 10, "the pause")
        scene.send_raw([(None, orjson.dumps(event)) for event in lost], partition=0)
        end = ck.TopicPartition(*source, len(scene.events) + len(lost))
        next(iter(scene.admin.delete_records([end]).values())).result()
        scene.send(ticks(30, 40), partition=0)
        once = [source]
        patch.setattr(Intake, "limit_fetching", lambda intake: once and intake.consumer.resume(once.pop()))
        scene.assert_identical()
    assert (
        f"offsets {end.offset - len(lost)} to {end.offset - 1} were deleted before being read" in caplog.text
    )
    assert metric(service, "skipped_offsets_total", topic=scene.input) == len(lost)


@slow
def test_offsets_beyond_the_end_stop_the_worker(scene):
    serve(scene, ticks(0, 5))
    with scene.consumer() as consumer:
        consumer.commit(offsets=[ck.TopicPartition(scene.input, 0, 10_000)], asynchronous=False)
    with pytest.raises(
        ServiceError, match=rf"{scene.input}\[0\] ends at offset \d+, but the group has read to 10000"
    ):
        scene.service().run()


@either_client
def test_other_settings_are_refused_before_joining_even_with_no_input_yet(scene, caplog):
    caplog.set_level("INFO", "streamcp_connectors")
    with scene.serving():
        wait_until(lambda: caplog.text.count("is ready") >= 3, "the worker")
        with pytest.raises(StateError, match=rf"{scene.state}\[\d\].*window was 40 and is now 41"):
            scene.service({"window": 41}).run()
        # On a busy machine the first worker may lose its session and join again, on its own thread.
        joins = {each.thread for each in caplog.records if each.message.startswith("assigned partitions")}
        assert len(joins) == 1
        assert threading.get_ident() not in joins
        scene.send(ticks(0, 10))
        scene.assert_identical()


@slow
def test_of_two_founders_with_other_settings_one_is_refused(scene):
    workers = [scene.launch(scene.command("--window", window)) for window in ("40", "41")]
    refused = wait_until(lambda: [each for each in workers if each.poll() is not None], "a refusal")
    assert "other settings" in refused[0].log
    scene.send(ticks(0, 50))
    scene.assert_identical(expected=uninterrupted(scene.events, window=41 - workers.index(refused[0])))


@either_client
def test_a_group_whose_state_is_gone_starts_cold_only_on_request(scene, caplog):
    serve(scene, ticks(0, 20))
    scene.delete(scene.state)
    for _ in range(2):  # The first attempt makes the topic again, which must not satisfy the second.
        with pytest.raises(ServiceError, match=f"has offsets, but topic '{scene.state}' has no state"):
            scene.service().run()
    serve(scene, ticks(20, 30), start="committed")
    scene.assert_output(uninterrupted(ticks(0, 20)) + uninterrupted(ticks(20, 30)))
    assert "its series start again" in caplog.text


def test_an_optional_topic_setting_that_is_refused_is_left_out(scene, monkeypatch, caplog):
    assert int(topics.STATE_TOPIC_TUNING["segment.bytes"]) >= 50 << 20
    monkeypatch.setitem(topics.STATE_TOPIC_TUNING, "segment.bytes", "1")
    serve(scene, ticks(0, 5))
    config = scene.config_of(scene.state)
    assert (config["cleanup.policy"], config["min.cleanable.dirty.ratio"]) == ("compact", "0.3")
    assert f"topic {scene.state} is made without segment.bytes=1" in caplog.text


@either_client
def test_names_by_topic_keys_and_headers_through_the_command(scene):
    actuals, trace = scene.create(f"{scene.group}-actuals"), [("traceparent", b"00-ab-cd-01")]
    scene.events = ticks(0, 30)
    for order, event in enumerate(scene.events):
        number, options = (
            int(event["series"].removeprefix("meter-")),
            {"timestamp": scene.origin + order, "headers": trace},
        )
        if "actual" in event:
            scene.producer.produce(
                actuals, orjson.dumps(debezium(event)), struct.pack(">q", number), number % 3, **options
            )
        else:
            value = orjson.dumps({"ds": event["time"], "value": event["forecast"]})
            scene.producer.produce(scene.input, value, orjson.dumps(event["series"]), number % 3, **options)
    scene.send_raw([(struct.pack(">q", 7), b'{"value": 1}')], partition=0)
    flags = [
        f"--topic-field={actuals}:{field}={DEBEZIUM_NAMES[field]}" for field in ("series", "time", "actual")
    ]
    scene.launch(scene.command("--input", f"{scene.input},{actuals}", "--forecast", "value", *flags))
    scene.assert_identical([scene.input, actuals])
    assert {tuple(message.headers()) for message in scene.read(scene.output)} == {tuple(trace)}
    assert ["the key is binary" in letter["cause"] for letter in scene.values(scene.dead_letters)] == [True]


@either_client
def test_a_worker_that_refuses_nearly_everything_says_so(scene, caplog):
    scene.send_raw([(b"fr", orjson.dumps(debezium(event))) for event in ticks(0, 5)])
    with scene.serving() as service:
        wait_until(lambda: service.health.status == "refusing", "the health to show it")
        scene.send(ticks(0, 20))
        wait_until(lambda: service.health.status == "running", "the health to recover")
    assert re.search("messages were refused; .*payload.after.slot", caplog.text)


def send_apart(scene, actuals, events):
    """Forecasts are placed by murmur2 and actuals by CRC32, on topics of different sizes."""
    producers = {scene.input: scene.new_producer(), actuals: scene.new_producer("consistent")}
    for event in events:
        scene.events.append(event)
        topic = actuals if "actual" in event else scene.input
        producers[topic].produce(
            topic, orjson.dumps(event), event["series"], timestamp=scene.origin + len(scene.events)
        )
    assert [producer.flush(PATIENCE) for producer in producers.values()] == [0, 0]


@either_client
def test_repartition_joins_topics_that_are_keyed_and_sized_differently(scene):
    actuals = scene.create(f"{scene.group}-actuals", partitions=5)
    options = {"inputs": [scene.input, actuals], "repartition": 2}
    send_apart(scene, actuals, ticks(0, 60))
    scene.send_raw([(b"k", b"not json"), (b"k", b'{"forecast": "soon"}')], partition=2)
    with scene.serving(**options):
        scene.assert_identical(options["inputs"])
    scene.admin.create_partitions([NewPartitions(actuals, 7)])[actuals].result()
    wait_until(lambda: len(scene.partitions(actuals)) == 7, "the new partitions")
    send_apart(scene, actuals, ticks(60, 90))
    with scene.serving(**options):
        scene.assert_identical(options["inputs"])
    letters = scene.values(scene.dead_letters)
    assert [(letter["topic"], letter["partition"]) for letter in letters] == [(scene.input, 2)] * 2
    assert letters[1]["offset"] == letters[0]["offset"] + 1
    with pytest.raises(ServiceError, match="from 2 to 4"):
        scene.service(**options | {"repartition": 4}).run()


@slow
@pytest.mark.parametrize("point", ["sent", "offsets", "committed"])
def test_repartition_is_exactly_once_through_a_kill_and_a_second_worker(scene, point):
    victim = scene.spawn({"at": point, "do": "kill", "skip": 20}, repartition=4)
    victim.wait_for("is ready", 4)
    with load(scene):
        victim.wait(PATIENCE)
        scene.spawn(repartition=4).wait_for("committed", 5)
        scene.spawn(repartition=4).wait_for("committed", 5)
    scene.assert_identical()


@slow
def test_inputs_grow_under_a_running_worker_that_repartitions(scene):
    with scene.serving(repartition=2):
        scene.send(ticks(0, 20))
        scene.catch_up()
        scene.admin.create_partitions([NewPartitions(scene.input, 6)])[scene.input].result()
        wait_until(lambda: len(scene.partitions(scene.input)) == 6, "the new partitions")
        scene.producer = scene.new_producer()
        scene.send(ticks(20, 40))
        scene.assert_identical()


@slow
def test_repartition_is_turned_on_as_its_refusal_advises(scene):
    serve(scene, ticks(0, 50))
    scene.send(ticks(50, 70))
    with pytest.raises(StateError, match=r"built without --repartition.*streamcp export"):
        scene.service(repartition=3).run()
    path = scene.folder / "group.state"
    export(scene.broker.address, scene.group, client=scene.client, security=Security()).save(path)
    with scene.serving(repartition=5, warm_start=path, start="committed", state_topic=f"{scene.state}-2"):
        scene.assert_identical()


@slow
@pytest.mark.parametrize("start", ["latest", "time"])
def test_a_new_group_starts_where_it_is_told_and_only_once(scene, start):
    now = int(time.time())
    scene.send(ticks(0, 10), timestamp=1000 * (now - 100))
    scene.events = []
    if start == "time":
        start = datetime.fromtimestamp(now - 50, UTC).isoformat()
        scene.send(ticks(10, 20, series=1))
    with scene.serving(start=start) as service:
        wait_until(lambda: service.health.status == "running", "the worker")
    scene.send(ticks(20, 30))
    with scene.serving(start=start):
        scene.assert_identical()


@slow
def test_levels_change_in_place_and_the_state_is_exported(scene):
    auto, path = {"method": "auto", "step": None}, scene.folder / "group.state"
    changes = {"levels": (50, 95), "quantiles": (10, 50), "limits": (-3, None)}
    engine = Engine(**SETTINGS | auto)
    expected = engine.feed(ticks(0, 60, series=5)).records
    engine = Engine.from_snapshot(engine.snapshot(), **changes)
    expected += engine.feed(ticks(60, 80, series=5)).records
    serve(scene, ticks(0, 60, series=5), auto, stop_timeout=0)
    serve(scene, ticks(60, 80, series=5), auto | changes, stop_timeout=0)
    scene.assert_output(as_json(expected))

    flags = ["--bootstrap-servers", scene.broker.address, "--group", scene.group, "--client", scene.client]
    subprocess.run(
        [sys.executable, "-m", "streamcp_connectors", "export", *flags, "--state", path], check=True
    )
    later = ticks(80, 90, series=5)
    assert by_series(Engine.load(path).feed(later).records) == by_series(engine.feed(later).records)
    with pytest.raises(ServiceError, match="has no state"):
        export(scene.broker.address, "absent", client=scene.client, security=Security())


@slow
def test_a_busy_group_is_exported_without_false_damage(scene):
    def learned():
        return export(
            scene.broker.address, scene.group, client=scene.client, security=Security()
        ).counts.learned

    with scene.serving():
        scene.send(ticks(-5, 0))
        scene.catch_up()
        with load(scene):
            counts = [learned() for _ in range(15)]
    assert counts == sorted(counts)
    assert counts[0] < counts[-1]


@slow
def test_a_large_warm_start_commits_under_a_produce_quota(scene, caplog):
    """In one transaction, its series would take several times the transaction's timeout."""
    past, path, draw = Engine(**SETTINGS), scene.folder / "large.state", random.Random(0)
    for name in (f"meter-{number}" for number in range(12)):
        times = [-draw.random() for _ in range(9000)]
        past.feed([{"series": name, "time": at, "issued": at - 1, "forecast": draw.random()} for at in times])
    past.save(path)
    rate = sum(len(past.snapshot([name])) for name in past.series) // 24
    scene.limit_produce_rate(scene.group, rate)
    scene.send(ticks(0, 5))
    security = Security(tuning={"client.id": scene.group})
    with scene.serving(warm_start=path, security=security, transaction_timeout=4) as service:
        scene.assert_identical(expected=as_json(past.feed(scene.events).records))
    assert metric(service, "transaction_seconds_count") > 2


@either_client
def test_stale_series_are_counted(scene):
    scene.send(
        [
            *ticks(0, 100, series=4),
            *({"series": "meter-0", "time": at, "forecast": 0} for at in range(100, 400)),
        ]
    )
    with scene.serving() as service:
        scene.assert_identical()
        wait_until(lambda: metric(service, "stale_series") == 1, "the count")
    assert by_series(scene.values(scene.output))["meter-0"][-1]["status"] == "stale"


@contextmanager
def earlier_group(scene, content):
    """Topics as an earlier release left them. Its state names the group and the input."""
    scene.create(scene.state, 1, {"cleanup.policy": "compact"})
    scene.send_raw(content["topic"] + content.get("stop", []), scene.state)
    scene.create("in", 1)
    try:
        scene.send_raw([(b"de", b'{"time": "2024-02-15T00:00Z", "forecast": 0}')] * content["offset"], "in")
        own = {"state_topic": scene.state, "dead_letter_topic": scene.dead_letters}
        yield {"inputs": ["in"], "group": "g", **own}
    finally:
        scene.delete("in")


def counts_of_earlier_group(scene):
    return export(
        scene.broker.address, "g", client=scene.client, state_topic=scene.state, security=Security()
    ).counts


@slow
def test_a_group_that_ran_the_first_release_goes_on(scene):
    content = stored("state_topic_v1_auto.json.xz")
    with earlier_group(scene, content) as options:
        scene.send_raw(
            [(key, orjson.dumps(event)) for key, events in content["next"] for event in events], "in"
        )
        with scene.serving(content["settings"], **options):
            wait_until(lambda: len(scene.read(scene.output)) == len(content["records"]), "the output")
        counts = counts_of_earlier_group(scene)
    assert (counts.learned, counts.revised, counts.repeated) == (content["learned"], 0, 0)


@slow
def test_a_group_that_ran_the_second_release_goes_on_through_a_restart(scene):
    content = stored("state_topic_v2.json.xz")
    half = len(content["next"]) // 2
    with earlier_group(scene, content) as options:
        options |= {"monitor_topic": scene.create(f"{scene.group}-monitor"), "state_dir": scene.folder}
        for events in (content["next"][:half], content["next"][half:]):
            scene.send(events, "in")
            with scene.serving(content["settings"], **options) as service:
                wait_until(
                    lambda sent=events, by=service: metric(by, "input_messages_total") >= len(sent),
                    "the input",
                )
        counts = counts_of_earlier_group(scene)
    expected = content["later_counts"]
    assert {name: counts[name] for name in expected} == expected
    ours, theirs = (
        sorted((each["series"], each["time"]) for each in records)
        for records in (scene.values(scene.output), content["records"])
    )
    assert ours == theirs
