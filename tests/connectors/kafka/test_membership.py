"""Where partitions go as workers come and go."""

import signal
from contextlib import ExitStack, closing

import confluent_kafka as ck
import pytest

from streamcp_connectors.kafka import ServiceError
from streamcp_connectors.kafka.config import CLIENTS
from tests.connectors.kafka.scene import FAILURE, PARTITIONS, PATIENCE, load, metric, wait_until
from tests.connectors.kafka.streams import ticks
from tests.connectors.kafka.test_faults import lay_down_state

pytestmark = pytest.mark.xdist_group("kafka")
slow = pytest.mark.faults


def shares(scene, workers, partitions):
    def settled():
        members = scene.members() or []
        return len(members) == workers and sum(map(len, members)) == partitions and all(members) and members

    return wait_until(settled, f"{workers} workers to hold every partition")


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=slow)], ids=["alike", "mixed"])
def test_a_join_or_a_leave_moves_only_its_share_of_two_topics(scene, mixed, caplog):
    topics = [scene.create(f"{scene.group}-{name}", partitions=6) for name in ("forecasts", "actuals")]
    second = next(iter(set(CLIENTS) - {scene.client})) if mixed else scene.client

    def send(start):
        for event in ticks(start, start + 3):
            scene.send([event], topics["actual" in event], timestamp=scene.origin + len(scene.events))
            if "forecast" in event and event["series"] == "meter-11":
                scene.catch_up(topics)

    with scene.serving(inputs=topics), scene.serving(inputs=topics, client=second):
        before = shares(scene, 2, 6)
        send(0)
        with scene.serving(inputs=topics):
            during = shares(scene, 3, 6)
            assert sorted(sum(now < was for was in before) for now in during) == [0, 1, 1]
            send(3)
        after = shares(scene, 2, 6)
        assert sorted(sum(was < now for now in after) for was in during) == [0, 1, 1]
        send(6)
        scene.assert_identical(topics)
    assert FAILURE not in caplog.text


@slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_static_member_restarts_without_a_rebalance(scene, how):
    options = {"session_timeout": 60}
    steady, first = (scene.spawn(instance_id=name, **options) for name in "ab")
    before = shares(scene, 2, PARTITIONS)
    with load(scene):
        for worker in (steady, first):
            worker.wait_for("committed", worker.log.count("committed") + 5)
        rebalances = steady.log.count("assigned partitions")
        first.send_signal(how)
        first.wait(PATIENCE)
        scene.spawn(instance_id="b", **options).wait_for("committed", 5)
    scene.assert_identical()
    assert sorted(map(sorted, shares(scene, 2, PARTITIONS))) == sorted(map(sorted, before))
    assert steady.log.count("assigned partitions") == rebalances


@slow
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_of_two_workers_with_one_instance_id_one_stops(scene, busy):
    first = scene.spawn(instance_id="a")
    first.wait_for("is ready", PARTITIONS)
    with load(scene) if busy else ExitStack():
        second = scene.spawn(instance_id="a")
        assert wait_until(lambda: [each for each in (first, second) if each.poll()], "one to stop")
    assert "another worker has joined with this --instance-id" in first.log + second.log
    scene.send([{"series": "last", "time": 0, "forecast": 0}])
    scene.assert_identical()


@pytest.mark.parametrize("client", ["confluent"])
@pytest.mark.parametrize("stopping", [False, pytest.param(True, marks=slow)], ids=["running", "stopping"])
def test_a_transaction_that_a_rebalance_overtakes_is_sent_again_without_a_restore(scene, stopping):
    signal_file = scene.folder / "go"
    fault = {"at": "processed", "do": "stall", "skip": 0, "until": str(signal_file)}
    with ExitStack() as stack:
        stack.enter_context(scene.serving())
        worker = scene.spawn(fault | {"stopping": stopping}, stop_timeout=PATIENCE)
        shares(scene, 2, PARTITIONS)
        worker.wait_for("is ready")
        scene.send(ticks(0, 10))
        if stopping:
            scene.catch_up()
            worker.terminate()
        worker.wait_for("fault at")
    scene.settle(1)
    signal_file.touch()
    worker.wait_for("overtaken")
    if stopping:
        assert worker.wait(PATIENCE) == 0
        assert "stopping before" not in worker.log
        scene.spawn()
    scene.send(ticks(10, 20))
    scene.assert_identical()
    assert FAILURE not in worker.log
    after = worker.log.split("overtaken")[1]
    assert "committed" in after.split("is ready")[0]


@slow
def test_a_partition_answers_while_others_are_restored(scene):
    end = lay_down_state(scene, waves=10, length=2, stop_timeout=0)
    scene.send(ticks(end, end + 5))
    worker = scene.spawn({"seconds_per_entry": 0.2})
    scene.assert_identical()
    assert "committed" in worker.log.split("partition 2 is ready")[0]


@slow
def test_a_worker_waits_for_members_of_an_earlier_release_to_stop(scene):
    scene.send(ticks(0, 10))
    settings = {
        "group.id": scene.group,
        "partition.assignment.strategy": "range",
        "enable.auto.commit": False,
    }
    with ExitStack() as stack:
        with closing(ck.Consumer(scene.connection | settings)) as earlier:
            earlier.subscribe([scene.input])
            wait_until(lambda: [earlier.poll(0.1), earlier.assignment()][1], "the earlier member")
            with pytest.raises(ServiceError, match="stop all its workers before an upgrade"):
                scene.service(give_up_after=0).run()
            service = stack.enter_context(scene.serving())
            wait_until(lambda: metric(service, "failures_total"), "a refusal")
        scene.assert_identical()
