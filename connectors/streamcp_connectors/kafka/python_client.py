"""The port on kafka-python."""

import logging
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.abstract import RebalanceProtocol
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamcp_connectors.kafka import port
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.port import Assignment, ClientError, Commit, Topic, TopicPartition
from streamcp_connectors.kafka.python_connection import Connector, bounded, translate, translated

# Longer than two heartbeats, in which the other members hear of a rebalance and join.
REBALANCE_SECONDS = 2.5


def client(config: Config) -> port.Client:
    # At DEBUG this logger prints whole requests, the SASL password among them.
    logging.getLogger("kafka.net.connection").addFilter(_above_debug)
    library = logging.getLogger("kafka")
    library.setLevel(max(logging.INFO, library.getEffectiveLevel()))
    connector = Connector(config)
    return port.Client(*(partial(role, connector) for role in (Admin, Member, Reader, Producer)))  # type: ignore[arg-type]


def consumer_settings() -> dict[str, Any]:
    return {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "allow_auto_create_topics": False,
        "max_poll_records": port.POLL_MESSAGES,
        "fetch_max_wait_ms": 100,
        "metrics_enabled": False,
    }


def producer_settings(config: Config, transactional_id: str) -> dict[str, Any]:
    return {
        "transactional_id": transactional_id,
        "transaction_timeout_ms": int(1000 * config.transaction_timeout),
        "delivery_timeout_ms": int(1000 * config.delivery_timeout),
        "request_timeout_ms": int(500 * config.delivery_timeout),
        "max_block_ms": int(1000 * port.REQUEST_SECONDS),
        "allow_auto_create_topics": False,
        "batch_size": 256 * 1024,
        "linger_ms": 100,  # The flush sends at once, so this only makes batches larger.
        "metrics_enabled": False,
    }


class Admin:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._admin = connector.connect(kafka.KafkaAdminClient, _close_admin)

    def brokers(self) -> set[str]:
        alive = [
            each
            for each in bounded(self._admin.describe_cluster, timeout=port.LOOKUP_SECONDS)["brokers"]
            if not each.get("is_fenced")
        ]
        hosts = [
            (f"[{each['host']}]" if ":" in each["host"] else each["host"], each["port"]) for each in alive
        ]
        addresses = {f"{host}:{number}" for host, number in hosts}
        self._connector.remember(addresses)
        return addresses

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        found = {}
        for topic in bounded(self._admin.describe_topics, list(topics), timeout=port.LOOKUP_SECONDS):
            error, partitions = errors.for_code(topic["error_code"]), topic["partitions"]
            if error is errors.NoError:
                number = uuid.UUID(str(topic.get("topic_id") or uuid.UUID(int=0))).int
                found[topic["name"]] = Topic(
                    len(partitions),
                    min(len(each["replica_nodes"]) for each in partitions),
                    f"{number:032x}" if number else None,
                    frozenset(each["partition_index"] for each in partitions if each["leader_id"] < 0),
                )
            elif error is not errors.UnknownTopicOrPartitionError:
                raise translate(error(), f"topic {topic['name']!r}")
        return found

    def create_topic(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool = False
    ) -> None:
        asked = {topic: {"num_partitions": partitions, "replication_factor": replicas, "configs": config}}
        subject = f"creating topic {topic!r}"
        # The library's own exception would quote the whole request and response.
        (answer,) = bounded(self._admin.create_topics, asked, None, dry_run, False, subject=subject)["topics"]
        error = errors.for_code(answer["error_code"])
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise translate(error(answer.get("error_message") or ""), subject)

    def topic_config(self, topic: str) -> dict[str, str]:
        found = bounded(self._admin.describe_configs, [ConfigResource("topic", topic)], False, "all")
        return {name: str(entry["value"]) for name, entry in found["topic"][topic].items()}

    def offsets(
        self, sources: Collection[TopicPartition], at: port.Boundary | int
    ) -> dict[TopicPartition, int]:
        latest = kafka.OffsetSpec.LATEST
        spec = {"first": kafka.OffsetSpec.EARLIEST, "stable": latest, "high": latest}.get(str(at), at)
        found = bounded(
            self._admin.list_partition_offsets,
            dict.fromkeys(_named(sources), spec),
            "read_committed" if at == "stable" else "read_uncommitted",
            timeout=port.LOOKUP_SECONDS,
            subject=f"listing the offsets of {', '.join(sorted({topic for topic, _ in sources}))}",
        )
        return {(source[0], source[1]): answer.offset for source, answer in found.items()}

    def consumed_topics(self, group: str) -> set[str]:
        found = bounded(self._admin.list_group_offsets, group, subject=f"group {group!r}")[group]
        return {source.topic for source, commit in found.items() if commit.offset >= 0}

    def assigned_topics(self, group: str) -> set[str] | None:
        found = bounded(self._admin.describe_groups, [group], subject=f"group {group!r}")[group]
        if found["error"]:
            raise ClientError(f"group {group!r}: {found['error']}")
        if found["group_state"] != "Stable":
            return None
        held = filter(None, (member["member_assignment"] for member in found["members"]))
        return {each["topic"] for one in held for each in one["assigned_partitions"] if each["partitions"]}

    def close(self) -> None:
        _close_admin(self._admin)


class Reader:
    def __init__(self, connector: Connector) -> None:
        settings = consumer_settings() | connector.tuning("consumer")
        self._consumer = connector.connect(kafka.KafkaConsumer, _close_consumer, **settings)

    def start(self, source: TopicPartition, offset: int) -> None:
        self._consumer.assign([*self._consumer.assignment(), *_named([source])])
        self._consumer.seek(kafka.TopicPartition(*source), offset)

    def poll(self, timeout: float) -> port.Fetched:
        with translated():
            fetched = self._consumer.poll(timeout_ms=1000 * timeout)
            # The client fetches once per poll, so these came just after the last one. Newer ones would
            # otherwise wait for a whole transaction more.
            if 0 < (count := sum(map(len, fetched.values()))) < port.POLL_MESSAGES:
                newer = self._consumer.poll(timeout_ms=1000 * timeout, max_records=port.POLL_MESSAGES - count)
                fetched = {each: fetched.get(each, []) + newer.get(each, []) for each in fetched | newer}
        return {
            source: [
                (each.timestamp, source, each.offset, each.key, each.value, each.headers) for each in messages
            ]
            for source, messages in fetched.items()
        }

    def position(self, source: TopicPartition) -> int:
        with translated():
            position = self._consumer.position(kafka.TopicPartition(*source), timeout_ms=100)
        return -1 if position is None else int(position)

    def pause(self, source: TopicPartition) -> None:
        self._consumer.pause(kafka.TopicPartition(*source))

    def resume(self, source: TopicPartition) -> None:
        self._consumer.resume(kafka.TopicPartition(*source))

    def close(self) -> None:
        _close_consumer(self._consumer)


class _StickyAssignor(CooperativeStickyAssignor):  # type: ignore[misc]
    """Speaks the cooperative protocol, as confluent-kafka's does, but stops all work during a rebalance.

    The library's cooperative mode tells of neither a rebalance's start nor its end, and it discards a join
    that completes between polls.
    """

    consumer: Any

    def supported_protocols(self) -> list[Any]:
        return [RebalanceProtocol.EAGER]

    def metadata(self, topics: Collection[str]) -> Any:
        if self.consumer.group_metadata().generation_id < 0:
            self.member_assignment = None  # It was evicted, and others hold these now.
        return super().metadata(topics)

    def on_assignment(self, assignment: Any, generation: int) -> None:
        if set(self.member_assignment or ()) - set(assignment.partitions()):
            self.consumer._coordinator.request_rejoin()  # Their new owners get them in a second round.
        super().on_assignment(assignment, generation)


class Member(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, connector: Connector) -> None:
        config, assignor = connector.config, _StickyAssignor()
        self._consumer = assignor.consumer = connector.connect(
            kafka.KafkaConsumer,
            _close_consumer,
            **consumer_settings(),
            group_id=config.group,
            group_instance_id=config.instance_id,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=int(1000 * config.session_timeout),
            heartbeat_interval_ms=int(1000 * config.heartbeat),
            max_poll_interval_ms=int(1000 * config.poll_interval),
        )
        self.assignment: Assignment | None = None
        self._consumer.subscribe([config.shared_topic], listener=self)
        try:
            # A leader without this would take every member's partitions away.
            bounded(self._consumer.partitions_for_topic, config.shared_topic)
        except BaseException:
            self.close()
            raise

    # The client calls these two on its I/O thread, during a poll. They must not block.
    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        membership = self._consumer.group_metadata()
        if membership.generation_id >= 0:
            self.assignment = Assignment(frozenset(each.partition for each in assigned), membership)

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self.assignment = None

    def poll(self, timeout: float) -> None:
        coordinator = self._consumer._coordinator
        if self.assignment and not coordinator._heartbeat_enabled:
            # A static member that was replaced only stops its heartbeats. Joining again brings the reason.
            coordinator.request_rejoin()
        with translated():
            # This waits only for a rebalance. A join that completed between two polls would be discarded.
            if coordinator.poll(timeout_ms=1000 * REBALANCE_SECONDS) and self.assignment is None:
                time.sleep(timeout)

    def close(self) -> None:
        _close_consumer(self._consumer)

    def committed(self, sources: Collection[TopicPartition]) -> dict[TopicPartition, Commit] | None:
        with translated(), suppress(errors.KafkaTimeoutError):
            found = {each: self._consumer.committed(each, True, 500) for each in _named(sources)}
            return {
                source: Commit(each.offset, (each.metadata or "").rstrip("\0"))
                for source, each in found.items()
                if each
            }
        return None


class Producer:
    def __init__(self, connector: Connector, transactional_id: str) -> None:
        self._timeout = connector.config.transaction_timeout
        self._deliveries: list[tuple[str, list[Any]]] = []
        settings = producer_settings(connector.config, transactional_id) | connector.tuning("producer")
        self._producer = connector.connect(kafka.KafkaProducer, _close_producer, **settings)
        try:
            with translated(f"transactional id {transactional_id!r}"):
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with translated():
            self._producer.begin_transaction()

    def send(
        self, topic: str, messages: Sequence[port.Outgoing], partition: int | None = None, timestamp: int = 0
    ) -> None:
        send = self._producer.send
        with translated(f"writing to topic {topic!r}"):
            sent = [
                send(topic, value, key, headers, partition, timestamp or None)
                for key, value, headers in messages
            ]
        self._deliveries.append((topic, sent))

    def flush(self) -> None:
        bounded(self._producer.flush, self._timeout, timeout=self._timeout)
        # An expired batch fails neither the flush nor the commit, so each delivery is checked.
        deliveries, self._deliveries = self._deliveries, []
        for topic, sent in deliveries:
            with translated(f"writing to topic {topic!r}"):
                for delivery in sent:
                    if not delivery.succeeded():
                        delivery.get(self._timeout)

    def send_offsets(self, commits: Mapping[TopicPartition, Commit], assignment: Assignment) -> None:
        # confluent-kafka ends its metadata with a NUL, and reads past the end of any that lacks one.
        named = {
            kafka.TopicPartition(*source): kafka.OffsetAndMetadata(offset, f"{metadata}\0")
            for source, (offset, metadata) in commits.items()
        }
        bounded(
            self._producer.send_offsets_to_transaction, named, assignment.membership, timeout=self._timeout
        )

    def commit(self) -> None:
        bounded(self._producer.commit_transaction, timeout=self._timeout)

    def close(self) -> None:
        _close_producer(self._producer)


def _close_admin(admin: Any) -> None:
    with suppress(ClientError):
        bounded(admin.close, timeout=port.CLOSE_SECONDS)


def _close_consumer(consumer: Any) -> None:
    with suppress(ClientError):
        bounded(consumer.close, False, 1000 * port.CLOSE_SECONDS, timeout=2 * port.CLOSE_SECONDS)


def _close_producer(producer: Any) -> None:
    # close() begins with a flush, and leaves its thread running if that fails.
    producer._sender.force_close()
    with suppress(errors.KafkaError):
        producer.close(timeout=0)
    producer._closed = True


def _named(sources: Collection[TopicPartition]) -> list[Any]:
    return [kafka.TopicPartition(*source) for source in sources]


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG
