"""Faults that take three brokers. Each runs under load, with two workers."""

import signal
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from tests.broker import free_ports
from tests.connectors.kafka.scene import Scene, get, load, scrape, wait_until
from tests.connectors.kafka.streams import ticks

pytestmark = [pytest.mark.xdist_group("kafka"), pytest.mark.faults]
RESUME_SECONDS = 45
# Each of Kafka's own topics has one partition here, whose leader is the coordinator.
ROLES = {
    "leader": None,
    "group coordinator": "__consumer_offsets",
    "transaction coordinator": "__transaction_state",
}


@pytest.fixture
def scene(cluster, client, tmp_path):
    with closing(Scene(cluster, client, tmp_path, replicas=3)) as made:
        try:
            yield made
        finally:
            cluster.start()


def partitions_of(scene, topic):
    with closing(KafkaAdminClient(bootstrap_servers=scene.broker.address)) as admin:
        return admin.describe_topics([topic])[0]["partitions"]


def node_in(scene, role):
    for topic in (scene.input, scene.state, *filter(None, ROLES.values())):
        wait_until(
            lambda topic=topic: all(len(each["isr_nodes"]) == 3 for each in partitions_of(scene, topic)),
            "replicas",
        )
    return scene.broker.nodes[partitions_of(scene, ROLES[role] or scene.state)[0]["leader_id"]]


def seconds_until_committing(workers):
    """A few commits, since one may have been under way."""
    started, counts = time.monotonic(), [worker.log.count("committed") for worker in workers]
    for worker, count in zip(workers, counts, strict=True):
        worker.wait_for("committed", count + 10)
    return time.monotonic() - started


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("role", ROLES)
def test_a_broker_is_lost(scene, role, harm):
    workers = [scene.spawn(session_timeout=6) for _ in range(2)]
    with load(scene):
        scene.settle(2)
        seconds_until_committing(workers)
        node_in(scene, role).process.send_signal(harm)
        paused = seconds_until_committing(workers)
        scene.broker.start()
    print(f"resumed after {paused:.1f} s")
    scene.assert_identical()
    assert paused < RESUME_SECONDS


def test_a_worker_starts_while_the_first_address_is_frozen(scene):
    scene.send(ticks(0, 30))
    with scene.serving():
        scene.catch_up()
    scene.send(ticks(30, 60))
    frozen = node_in(scene, "group coordinator")
    frozen.process.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    with scene.serving(bootstrap_servers=f"{frozen.address},{scene.broker.address}") as service:
        wait_until(lambda: service.health.status == "running", "the worker")
        print(f"started after {(paused := time.monotonic() - started):.1f} s")
        scene.broker.start()
        scene.assert_identical()
    assert paused < RESUME_SECONDS


def test_the_service_s_topics_are_as_durable_as_its_inputs(scene):
    careful = scene.create(
        f"{scene.group}-careful", config={"min.insync.replicas": "2", "retention.ms": "-1"}
    )
    with scene.serving(inputs=[careful], repartition=2) as service:
        wait_until(lambda: service.health.status == "running", "the worker")
    for topic in (scene.state, scene.dead_letters, f"{scene.group}-repartition"):
        assert {len(each["replica_nodes"]) for each in partitions_of(scene, topic)} == {3}
        assert scene.config_of(topic)["min.insync.replicas"] == "2"
    assert scene.config_of(topic)["retention.ms"] == "-1"


def test_a_state_topic_with_one_replica_is_named_and_the_lag_stays_visible(scene):
    scene.replicas = 1
    scene.create(scene.state, config={"cleanup.policy": "compact"})
    (port,) = free_ports(1)
    worker = scene.launch(scene.command("--metrics-port", str(port)))
    scene.send(ticks(0, 30))
    worker.wait_for(f"topic {scene.state} has 1 replicas and the inputs have 3")
    wait_until(
        lambda: worker.log.count("is ready") == 3 and ("streamcp_lag", "2", scene.input) in scrape(port),
        "the lag",
    )
    scene.broker.nodes[partitions_of(scene, scene.state)[0]["leader_id"]].kill()
    worker.wait_for(f"topic '{scene.state}' has no leader for partition")
    assert get(port, "health") == (503, "reconnecting")
    assert ("streamcp_lag", "2", scene.input) in scrape(port)
    scene.broker.start()
    scene.send(ticks(30, 60))
    scene.assert_identical()
