"""The fault table, on a real broker. Rows without the `faults` mark are the quick subset."""

import random
import re
import signal
import threading
import time
from functools import wraps

import confluent_kafka as ck
import orjson
import pytest
from confluent_kafka.admin import NewPartitions

from streamcp_connectors.kafka import ServiceError
from tests.connectors.kafka.scene import FAILURE, PARTITIONS, PATIENCE, either_client, load, wait_until
from tests.connectors.kafka.streams import ticks, uninterrupted
from tests.connectors.kafka.test_partition import with_actions

pytestmark = pytest.mark.xdist_group("kafka")
slow = pytest.mark.faults


def lay_down_state(scene, waves=5, length=20, **options):
    with scene.serving(**options):
        for wave in range(waves):
            scene.send(ticks(wave * length, (wave + 1) * length))
            scene.catch_up()
    return waves * length


@pytest.mark.parametrize(
    "point", [pytest.param("sent", marks=slow), "offsets", pytest.param("committed", marks=slow)]
)
def test_sigkill_in_a_transaction(scene, point):
    victim = scene.spawn({"at": point, "do": "kill", "skip": 20})
    victim.wait_for("is ready", PARTITIONS)
    with load(scene):
        assert victim.wait(PATIENCE) == -signal.SIGKILL
    with scene.serving():
        scene.assert_identical()
    aborted = len(scene.read(scene.output, "read_uncommitted")) - len(scene.read(scene.output))
    assert (aborted > 0) == (point != "committed")


@slow
def test_sigkill_during_restore(scene):
    end = lay_down_state(scene, stop_timeout=0)
    scene.send(ticks(end, end + 30))
    assert scene.spawn({"at": "replay", "do": "kill", "skip": 2}).wait(PATIENCE) == -signal.SIGKILL
    with scene.serving():
        scene.assert_identical()


@slow
def test_drops_and_retractions_through_a_kill(scene):
    events = with_actions(random.Random(0))[:900]
    victim = scene.spawn({"at": "offsets", "do": "kill", "skip": 2})
    for start in range(0, len(events), 100):
        scene.send(events[start : start + 100])
        wait_until(lambda: victim.poll() or not scene.lag(), "a commit or the kill")
    assert victim.wait(PATIENCE) == -signal.SIGKILL
    with scene.serving():
        scene.assert_identical()


def test_workers_join_and_leave_under_load(scene):
    first = scene.spawn()
    first.wait_for("is ready", PARTITIONS)
    with load(scene):
        first.wait_for("committed", 10)
        second = scene.spawn()
        second.wait_for("committed", 10)
        scene.settle(2)
        assert sorted(number for member in scene.members() for number in member) == list(range(PARTITIONS))
        assert first.stop() == 0
        second.wait_for("assigned partitions [0, 1, 2]")
    scene.assert_identical()
    assert FAILURE not in first.log + second.log
    assert second.stop() == 0
    assert scene.members() == []


@slow
@pytest.mark.parametrize(
    ("point", "own_id"), [("processed", False), ("processed", True), ("sent", True), ("offsets", False)]
)
def test_frozen_worker_cannot_commit_once_resumed(scene, point, own_id):
    zombie = scene.spawn({"at": point, "do": "freeze", "skip": 10, "own_id": own_id})
    zombie.wait_for("is ready", PARTITIONS)
    with load(scene):
        zombie.wait_for("fault at")
        heir = scene.spawn()
        heir.wait_for("committed", 5)
        zombie.send_signal(signal.SIGCONT)
        zombie.wait_for(FAILURE)
        scene.settle(2)
    assert "fault committed" not in zombie.log.split("fault at")[1].split(FAILURE)[0]
    scene.assert_identical()


@slow
@pytest.mark.parametrize("own_id", [False, True])
def test_stall_beyond_the_poll_interval(scene, own_id):
    signal_file = scene.folder / "go"
    fault = {"at": "processed", "do": "stall", "skip": 10, "until": str(signal_file), "own_id": own_id}
    stalled = scene.spawn(fault, poll_interval=5)
    stalled.wait_for("is ready", PARTITIONS)
    with load(scene):
        stalled.wait_for("fault at")
        heir = scene.spawn(poll_interval=5)
        heir.wait_for("committed", 5)
        signal_file.touch()
        stalled.wait_for(FAILURE)
        scene.settle(2)
    assert "fault committed" not in stalled.log.split("fault at")[1].split(FAILURE)[0]
    scene.assert_identical()


@slow
def test_restore_waits_for_state_behind_an_open_transaction(scene):
    stranger = ck.Producer(
        scene.connection | {"transactional.id": scene.group, "transaction.timeout.ms": 300_000}
    )
    stranger.init_transactions(PATIENCE)
    with scene.serving():
        scene.send(ticks(0, 30))
        scene.catch_up()
        stranger.begin_transaction()
        for number in range(PARTITIONS):
            stranger.produce(scene.state, b"never committed", b"0", number)
        stranger.flush(PATIENCE)
        scene.send(ticks(30, 60))
        scene.catch_up()
    scene.send(ticks(60, 90))
    with scene.serving() as service:
        wait_until(lambda: service.health.status == "restoring", "the restore")
        time.sleep(4)
        assert service.health.status == "restoring"
        assert len(scene.read(scene.output)) == len(uninterrupted(ticks(0, 60)))
        stranger.abort_transaction(PATIENCE)
        scene.assert_identical()


@slow
def test_expired_state_batch_is_never_committed(scene):
    # The delivery times out after 16 s and the broker wakes after 18, when a commit could still succeed.
    fault = {"at": "state", "skip": 12, "broker": scene.broker.process.pid}
    worker = scene.spawn(fault, transaction_timeout=20, session_timeout=40)
    worker.wait_for("is ready", PARTITIONS)
    with load(scene):
        worker.wait_for(FAILURE)
    before, after = worker.log.split("fault at")[1].split(FAILURE)[:2]
    assert "sending offsets" not in before
    assert re.search("expir|timed out|timeout", after.splitlines()[0], re.IGNORECASE)
    scene.catch_up()
    assert worker.stop() == 0
    end = scene.events[-1]["time"] + 3
    scene.send(ticks(end, end + 30))
    with scene.serving():
        scene.assert_identical()


@either_client
@pytest.mark.parametrize("point", [pytest.param("sent", marks=slow), "committed"])
def test_failure_with_an_unknown_result_is_settled_by_the_restore(scene, point):
    worker = scene.spawn({"at": point, "do": "fail", "skip": 10})
    worker.wait_for("is ready", PARTITIONS)
    with load(scene):
        worker.wait_for(FAILURE)
    scene.assert_identical()


@either_client
def test_a_client_that_loses_its_position_repeats_nothing(scene, monkeypatch, caplog):
    end = lay_down_state(scene, waves=1)
    scene.send(ticks(end, end + 30))
    reader = scene.service().client.reader.func
    real_start, wrong_offsets = reader.start, [0]

    def start(self, source, offset):
        real_start(
            self, source, wrong_offsets.pop() if wrong_offsets and source[0] == scene.input else offset
        )

    monkeypatch.setattr(reader, "start", start)
    with scene.serving():
        scene.assert_identical()
    assert "went back from offset" in caplog.text


@pytest.mark.parametrize("client", ["confluent"])
@pytest.mark.parametrize(
    "call", ["send_offsets_to_transaction", pytest.param("commit_transaction", marks=slow)]
)
def test_a_call_that_ignores_its_timeout_is_left_behind_and_cannot_commit(scene, call, monkeypatch, caplog):
    end = lay_down_state(scene, waves=1)
    scene.send(ticks(end, end + 30))
    real, first, woken, refusals = getattr(ck.Producer, call), [True], threading.Event(), []

    @wraps(real)
    def stuck_once(*arguments):
        if not (first and first.pop()):
            return real(*arguments)
        woken.wait(PATIENCE)
        try:
            real(*arguments)
        except ck.KafkaException as error:
            refusals.append(error)

    monkeypatch.setattr(ck, "Producer", type("Stuck", (ck.Producer,), {call: stuck_once}))
    with scene.serving(transaction_timeout=3):
        wait_until(lambda: f"{call} got no answer" in caplog.text, "the worker's own deadline", patience=30)
        scene.catch_up()
        woken.set()
        wait_until(lambda: refusals, "the broker to refuse the late call")
        scene.send(ticks(end + 30, end + 60))
        scene.assert_identical()


@slow
@pytest.mark.parametrize("give_up_after", [300, 1])
def test_broker_restarts_during_a_commit(scene, give_up_after):
    signal_file = scene.folder / "go"
    fault = {"at": "offsets", "do": "stall", "skip": 1, "until": str(signal_file)}
    worker = scene.spawn(fault, give_up_after=give_up_after)
    scene.send(ticks(0, 30))
    worker.wait_for("committed")
    scene.send(ticks(30, 60))
    worker.wait_for("fault at")
    scene.broker.kill()
    try:
        signal_file.touch()
        if give_up_after == 1:
            assert worker.wait(PATIENCE) != 0
            assert "giving up after" in worker.log
    finally:
        scene.broker.start()
    if give_up_after == 1:
        scene.spawn()
    scene.send(ticks(60, 90))
    scene.assert_identical()


@slow
def test_restore_outlasts_the_poll_interval(scene):
    end = lay_down_state(scene, waves=20, length=2, stop_timeout=0)
    scene.send(ticks(end, end + 30))
    worker = scene.spawn({"seconds_per_entry": 0.2}, session_timeout=3, poll_interval=3)
    worker.wait_for("assigned partitions")
    started = time.monotonic()
    worker.wait_for("is ready", PARTITIONS)
    assert time.monotonic() - started > 2 * 3
    scene.assert_identical()
    assert worker.log.count("assigned partitions") == 1
    assert FAILURE not in worker.log


@slow
def test_restart_after_compaction(scene):
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "100"}
    scene.create(scene.state, config={"cleanup.policy": "compact", **eager})
    end = lay_down_state(scene, waves=10, length=150)

    def compacted():
        first_entries = [each for each in scene.read(scene.state) if each.key() == b"0" and each.value()]
        return not first_entries

    wait_until(compacted, "the cleaner to remove each partition's first entry")
    scene.send(ticks(end, end + 30))
    with scene.serving():
        scene.assert_identical()


@either_client
def test_each_bad_message_gets_one_dead_letter(scene, caplog):
    near_limit = orjson.dumps({"forecast": 1, "group": "g" * 990_000})
    bad = [
        (b"k", b"{not json"),
        (b"k", None),
        (None, b"[1, 2]"),
        (b"k", b'{"forecast": "soon"}'),
        (b"\xff", b'{"forecast": 1}'),
        (b"k", near_limit),
        (b"k" * 990_000, b"\x00"),
    ]
    scene.send_raw(bad, partition=1)
    scene.send(ticks(0, 30))
    with scene.serving():
        scene.catch_up()
    scene.send(ticks(30, 60))
    with scene.serving():
        scene.assert_identical()
    letters = scene.values(scene.dead_letters)
    positions = [(letter["topic"], letter["partition"], letter["offset"]) for letter in letters]
    assert positions == [(scene.input, 1, offset) for offset in range(len(bad))]
    assert all(letter["cause"] for letter in letters)
    assert [letter["value"] for letter in letters[:2]] == ["{not json", None]
    assert [letter["truncated"] for letter in letters] == [False] * 5 + [True] * 2
    assert caplog.text.count(f"refused {scene.input}[1] at offset") == 1


@slow
def test_partition_count_change_stops_the_service(scene):
    def grow(topic):
        scene.admin.create_partitions([NewPartitions(topic, PARTITIONS + 1)])[topic].result()
        wait_until(lambda: len(scene.partitions(topic)) > PARTITIONS, "the new partition")

    worker = scene.launch(scene.command())
    scene.send(ticks(0, 30))
    scene.assert_identical()
    grow(scene.input)
    producer = ck.Producer(scene.connection)  # A new one, which knows the new partition.
    producer.produce(scene.input, b'{"time": 30, "forecast": 0}', b"meter-0", PARTITIONS)
    assert producer.flush(PATIENCE) == 0
    assert worker.wait(PATIENCE) == 2
    assert "partition count has changed" in worker.log.splitlines()[-1]
    with pytest.raises(ServiceError, match="partition count has changed"):
        scene.service().run()
    grow(scene.state)
    with pytest.raises(ServiceError, match="from 3 to 4"):
        scene.service().run()
    assert len(scene.read(scene.output)) == len(uninterrupted(ticks(0, 30)))
