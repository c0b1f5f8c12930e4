"""Fresh topics on the test broker, with workers to run on them and ways to watch the result."""

import os
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import confluent_kafka as ck
import orjson
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from kafka import KafkaAdminClient
from kafka.protocol.admin import AlterClientQuotasRequest
from prometheus_client.parser import text_string_to_metric_families

from streamcp_connectors.kafka import Config, Security, Service
from tests.connectors.kafka.streams import SETTINGS, by_series, ticks, uninterrupted

PARTITIONS = 3
FAILURE = "reconnecting after a failure"
# Generous, because a cold worker compiles first. No passing test waits this long.
PATIENCE = 150
# For what lies above the port, or is slow to test. `make faults` runs the other client.
either_client = pytest.mark.parametrize(
    "client", ["confluent", pytest.param("kafka-python", marks=pytest.mark.faults)]
)


def wait_until(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


def get(port, path):
    """The status and the text."""
    try:
        response = urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode().strip()


def scrape(port):
    families = text_string_to_metric_families(get(port, "metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def metric(service, name, **labels):
    return service.metrics.registry.get_sample_value(f"streamcp_{name}", labels)


@contextmanager
def load(scene, pause=0.04):
    """Input keeps arriving during the block, and some more after it."""
    done = threading.Event()
    sent = 0

    def produce():
        nonlocal sent
        while not done.wait(pause) and sent < 5000:
            scene.send(ticks(sent, sent + 1))
            sent += 1

    with ThreadPoolExecutor(1) as pool:
        producing = pool.submit(produce)
        try:
            yield
        finally:
            done.set()
    producing.result()
    scene.send(ticks(sent, sent + 30))


class Process(subprocess.Popen):
    def __init__(self, command, log_path, environment=None):
        self.log_path = log_path
        with log_path.open("wb") as log:
            super().__init__(command, stdout=log, stderr=log, env=os.environ | (environment or {}))

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for(self, text, times=1):
        def logged():
            ended = self.poll() is not None
            found = self.log.count(text) >= times
            assert found or not ended, f"the worker ended before logging {text!r}"
            return found

        wait_until(logged, f"{text!r} in the log")

    def stop(self):
        self.terminate()
        return self.wait(PATIENCE)


class Scene:
    def __init__(self, broker, client, folder, replicas=1):
        self.broker, self.client, self.folder, self.replicas = broker, client, folder, replicas
        self.group = f"test-{uuid.uuid4().hex[:8]}"
        self.input, self.output, self.state, self.dead_letters = (
            f"{self.group}-{role}" for role in ("in", "out", "state", "dead-letters")
        )
        self.connection = {
            "bootstrap.servers": broker.address,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            "socket.timeout.ms": 10_000,
        }
        self.admin = AdminClient(self.connection)
        self.producer = self.new_producer()
        self.events, self.processes = [], []
        self.origin = int(1000 * time.time()) - 10**6  # For messages that are given timestamps.
        self._services = []
        self.create(self.input)
        self.create(self.output, partitions=2)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(f"--- {process.log_path.name}\n{process.log[-6000:]}")
        topics = [
            topic for topic in self.admin.list_topics(timeout=30).topics if topic.startswith(self.group)
        ]
        for deletion in self.admin.delete_topics(topics).values():
            deletion.result()
        del self.admin, self.producer

    def create(self, topic, partitions=PARTITIONS, config=None):
        new = NewTopic(topic, partitions, self.replicas, config=config or {})
        self.admin.create_topics([new])[topic].result()
        wait_until(lambda: topic in self.admin.list_topics(timeout=30).topics, f"topic {topic}")
        return topic

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.admin.list_topics(timeout=30).topics, f"topic {topic} to go")

    def recreate(self, topic):
        self.delete(topic)
        self.create(topic)
        self.producer = self.new_producer()

    def new_producer(self, partitioner="murmur2"):
        return ck.Producer(self.connection | {"enable.idempotence": True, "partitioner": partitioner})

    def limit_produce_rate(self, client_id, bytes_per_second):
        """Neither client has a call for this."""
        entry = AlterClientQuotasRequest.EntryData
        entity = entry.EntityData(entity_type="client-id", entity_name=client_id)
        limit = entry.OpData(key="producer_byte_rate", value=float(bytes_per_second), remove=False)
        request = AlterClientQuotasRequest(entries=[entry(entity=[entity], ops=[limit])], validate_only=False)
        with closing(KafkaAdminClient(bootstrap_servers=self.broker.address)) as admin:

            async def send():
                return await admin._manager.send(request)

            assert admin._manager.run(send).entries[0].error_code == 0

    def config_of(self, topic):
        resource = ConfigResource("topic", topic)
        entries = self.admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def send(self, events, topic=None, **options):
        self.events += events
        messages = [(event["series"].encode(), orjson.dumps(event)) for event in events]
        self.send_raw(messages, topic, **options)

    def send_raw(self, messages, topic=None, **options):
        failures = []
        for key, value in messages:
            self.producer.produce(
                topic or self.input,
                value,
                key,
                on_delivery=lambda error, _: failures.append(error),
                **options,
            )
        assert self.producer.flush(PATIENCE) == 0
        assert not any(failures)

    def options(self, **changes):
        return {
            "bootstrap_servers": self.broker.address,
            "inputs": [self.input],
            "output": self.output,
            "group": self.group,
            "client": self.client,
            "session_timeout": 4,
        } | changes

    def service(self, settings=None, **changes):
        config = Config(**self.options(security=Security()) | changes)
        return Service(config, **SETTINGS | (settings or {}))

    @contextmanager
    def serving(self, settings=None, **changes):
        """A worker on a thread of this process."""
        service = self.service(settings, **changes)
        with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
            running = pool.submit(service.run)
            self._services.append(running)
            stack.callback(self._services.remove, running)
            stack.callback(running.result)
            stack.callback(service.stop)
            yield service

    def spawn(self, fault=None, **changes):
        """A worker in a process of its own, which may be given one of worker.py's faults."""
        plan = {"config": self.options(**changes), "settings": SETTINGS, "fault": fault or {}}
        return self.launch([sys.executable, Path(__file__).with_name("worker.py"), orjson.dumps(plan)])

    def launch(self, command, environment=None):
        self.processes.append(
            Process(command, self.folder / f"worker-{len(self.processes)}.log", environment)
        )
        return self.processes[-1]

    def command(self, *flags, servers=None):
        return [
            *(sys.executable, "-m", "streamcp_connectors", "kafka", "--client", self.client),
            *("--bootstrap-servers", servers or self.broker.address, "--group", self.group),
            *("--input", self.input, "--output", self.output),
            *("--method", "aci", "--levels", "80,90", "--window", "40", "--step", "0.05", *flags),
        ]

    def partitions(self, topic):
        numbers = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        return [ck.TopicPartition(topic, number, ck.OFFSET_BEGINNING) for number in numbers]

    @contextmanager
    def consumer(self, isolation="read_committed"):
        settings = {"group.id": self.group, "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = ck.Consumer(
            self.connection | settings | {"isolation.level": isolation, "fetch.wait.max.ms": 10}
        )
        try:
            yield consumer
        finally:
            consumer.close()

    def read(self, topic, isolation="read_committed"):
        """Everything in a topic."""
        partitions, messages, ended = self.partitions(topic), [], set()
        with self.consumer(isolation) as consumer:
            consumer.assign(partitions)
            deadline = time.monotonic() + PATIENCE
            while len(ended) < len(partitions):
                assert time.monotonic() < deadline
                for message in consumer.consume(10_000, 0.05):
                    if message.error():
                        assert message.error().code() == ck.KafkaError._PARTITION_EOF
                        ended.add(message.partition())
                    else:
                        messages.append(message)
        return messages

    def values(self, topic, isolation="read_committed"):
        return [orjson.loads(message.value()) for message in self.read(topic, isolation)]

    def lag(self, topics=None):
        """How many input offsets the group has not committed. It does not wait for open transactions."""
        partitions = [each for topic in topics or [self.input] for each in self.partitions(topic)]
        with self.consumer("read_uncommitted") as consumer:
            committed = consumer.committed(partitions, timeout=PATIENCE)
            return sum(
                consumer.get_watermark_offsets(each, 30)[1] - max(0, each.offset) for each in committed
            )

    def catch_up(self, topics=None):
        def caught_up():
            for running in self._services:
                assert not running.done(), running.result()
            assert self._services or any(each.poll() is None for each in self.processes), "no worker is left"
            return self.lag(topics) == 0

        wait_until(caught_up, "the workers to commit all input")

    def members(self):
        """The partition numbers of each member, or None during a rebalance."""
        group = self.admin.describe_consumer_groups([self.group])[self.group].result()
        if group.state not in (ck.ConsumerGroupState.STABLE, ck.ConsumerGroupState.EMPTY):
            return None
        return [{each.partition for each in member.assignment.topic_partitions} for member in group.members]

    def settle(self, count):
        wait_until(lambda: len(self.members() or []) == count, f"a stable group of {count}")

    def assert_identical(self, topics=None, expected=None):
        """Each series' committed output equals an uninterrupted run's."""
        self.catch_up(topics)
        self.assert_output(uninterrupted(self.events) if expected is None else expected)

    def assert_output(self, expected):
        wait_until(lambda: len(self.read(self.output)) >= len(expected), "the output", patience=40)
        assert by_series(self.values(self.output)) == by_series(expected)
