"""The port on confluent-kafka."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, islice, repeat
from operator import itemgetter
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from streamcp_connectors.kafka import port
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.oauth import TokenSource
from streamcp_connectors.kafka.port import (
    Assignment,
    ClientError,
    Commit,
    PolicyError,
    ServiceError,
    Topic,
    TopicPartition,
)

_INCURABLE = {
    KafkaError._INVALID_ARG,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_GRACE_SECONDS = 1.0  # For the library's own report of a timeout, which says more.
_FIELDS = ("topic", "partition", "timestamp", "offset", "key", "value", "headers")
_POLICY = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REPLICATION_FACTOR}


def client(config: Config) -> port.Client:
    return port.Client(*(partial(role, config) for role in (Admin, Member, Reader, Producer)))  # type: ignore[arg-type]


def connection_settings(config: Config) -> dict[str, Any]:
    return {
        "bootstrap.servers": config.bootstrap_servers,
        "client.id": "streamcp",
        "logger": logging.getLogger("confluent_kafka"),
        "retry.backoff.ms": 10,
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
        "allow.auto.create.topics": False,
        # A frozen broker accepts connections and answers nothing. The defaults wait 30 and 60 s for it.
        "socket.connection.setup.timeout.ms": int(1000 * port.CONNECT_SECONDS),
        "socket.timeout.ms": int(1000 * port.REQUEST_SECONDS),
        **({"sasl.oauthbearer.method": "oidc"} if config.security.mechanism == "OAUTHBEARER" else {}),
        **config.security.properties(),
        **config.security.tuning_for("any"),
    }


def consumer_settings(config: Config) -> dict[str, Any]:
    return connection_settings(config) | {
        # The library wants a group id even of a reader, which never joins or commits.
        "group.id": config.group,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        **config.security.tuning_for("consumer"),
    }


def producer_settings(config: Config, transactional_id: str) -> dict[str, Any]:
    return connection_settings(config) | {
        "transactional.id": transactional_id,
        "transaction.timeout.ms": int(1000 * config.transaction_timeout),
        "message.timeout.ms": int(1000 * config.delivery_timeout),
        "socket.timeout.ms": int(1000 * min(config.transaction_timeout, port.REQUEST_SECONDS)),
        "partitioner": "murmur2_random",
        "linger.ms": 5,
        "queue.buffering.max.messages": 0,
        "delivery.report.only.error": True,
        **config.security.tuning_for("producer"),
    }


class Admin:
    def __init__(self, config: Config) -> None:
        if config.security.mechanism == "OAUTHBEARER":
            # The library's report does not tell a refusal from an outage.
            TokenSource(config.security.grant).token()
        failures: list[KafkaError] = []
        settings: dict[str, Any] = connection_settings(config) | {"error_cb": failures.append}
        with _translated():
            self._admin = AdminClient(settings)
        # The library tries one address at a time, so the deadline leaves room for one that is frozen.
        patience = port.CONNECT_SECONDS * (2 if "," in config.bootstrap_servers else 1)
        deadline = time.monotonic() + patience
        answer = self._admin.describe_cluster(request_timeout=patience)
        while not answer.done() and time.monotonic() < deadline:
            self._admin.poll(0.01)
            for failure in failures:
                if failure.code() == KafkaError._AUTHENTICATION:
                    raise ServiceError(f"authentication failed: {failure.str()}")
        if not answer.done() or answer.exception():
            causes = [each.str() for each in failures if each.code() != KafkaError._ALL_BROKERS_DOWN]
            raise ClientError(causes[-1] if causes else "no answer: check the port and security.protocol")
        self._failures = failures

    def brokers(self) -> set[str]:
        with _translated():
            nodes = self._admin.describe_cluster(request_timeout=port.LOOKUP_SECONDS).result().nodes
        return {f"{node.host}:{node.port}" for node in nodes}

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        self._admin.poll(0)  # Log lines and errors queue up until they are polled.
        self._failures.clear()
        found = {}
        asked = ck.TopicCollection(list(topics))
        for topic, answer in self._admin.describe_topics(asked, request_timeout=port.LOOKUP_SECONDS).items():
            with _translated(f"topic {topic!r}", ignore=KafkaError.UNKNOWN_TOPIC_OR_PART):
                partitions, uuid = answer.result().partitions, answer.result().topic_id
                high, low = (
                    uuid.get_most_significant_bits() % 2**64,
                    uuid.get_least_significant_bits() % 2**64,
                )
                found[topic] = Topic(
                    len(partitions),
                    min(len(each.replicas) for each in partitions),
                    f"{high:016x}{low:016x}" if high or low else None,
                    frozenset(each.id for each in partitions if each.leader is None or each.leader.id < 0),
                )
        return found

    def create_topic(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool = False
    ) -> None:
        new = NewTopic(topic, partitions, replicas, config=dict(config))
        with _translated(f"creating topic {topic!r}", ignore=KafkaError.TOPIC_ALREADY_EXISTS):
            answers = self._admin.create_topics(
                [new], request_timeout=port.REQUEST_SECONDS, validate_only=dry_run
            )
            answers[topic].result()

    def topic_config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)
        with suppress(ServiceError), _translated(ignore=KafkaError.UNKNOWN_TOPIC_OR_PART):
            answers = self._admin.describe_configs([resource], request_timeout=port.REQUEST_SECONDS)
            return {name: str(entry.value) for name, entry in answers[resource].result().items()}
        return {}

    def offsets(
        self, sources: Collection[TopicPartition], at: port.Boundary | int
    ) -> dict[TopicPartition, int]:
        specs: Any = OffsetSpec
        boundary = specs.earliest() if at == "first" else specs.latest()
        spec = specs.for_timestamp(at) if isinstance(at, int) else boundary
        levels = ck.IsolationLevel
        with _translated(f"listing the offsets of {', '.join(sorted({topic for topic, _ in sources}))}"):
            answers = self._admin.list_offsets(
                {ck.TopicPartition(*source): spec for source in sources},
                isolation_level=levels.READ_COMMITTED if at == "stable" else levels.READ_UNCOMMITTED,
                request_timeout=port.LOOKUP_SECONDS,
            )
            return {(each.topic, each.partition): answer.result().offset for each, answer in answers.items()}

    def consumed_topics(self, group: str) -> set[str]:
        asked = [ck.ConsumerGroupTopicPartitions(group)]
        with _translated(f"group {group!r}"):
            answer = self._admin.list_consumer_group_offsets(asked, request_timeout=port.REQUEST_SECONDS)[
                group
            ]
            return {each.topic for each in answer.result().topic_partitions if each.offset >= 0}

    def assigned_topics(self, group: str) -> set[str] | None:
        with _translated(f"group {group!r}"):
            answers = self._admin.describe_consumer_groups([group], request_timeout=port.REQUEST_SECONDS)
            found = answers[group].result()
        if found.state != ck.ConsumerGroupState.STABLE:
            return None
        return {each.topic for member in found.members for each in member.assignment.topic_partitions}

    def close(self) -> None:
        del self._admin


class Reader:
    def __init__(self, config: Config) -> None:
        with _translated():
            self._consumer = ck.Consumer(consumer_settings(config))
        self._next_offsets: dict[TopicPartition, int] = {}

    def start(self, source: TopicPartition, offset: int) -> None:
        self._next_offsets[source] = offset
        with _translated():
            self._consumer.incremental_assign([ck.TopicPartition(*source, offset)])

    def poll(self, timeout: float) -> port.Fetched:
        fetched: port.Fetched = defaultdict(list)
        with _translated():
            messages: list[Any] = self._consumer.consume(port.POLL_MESSAGES, timeout)
        for each in filter(ck.Message.error, messages):
            source = (each.topic(), each.partition())
            raise _translate(each.error(), "reading {}[{}]".format(*source) if source[0] else "")
        # A field at a time, which is faster than a message at a time.
        topics, numbers, stamps, *rest = (map(getattr(ck.Message, name), messages) for name in _FIELDS)
        millis = map(itemgetter(1), stamps)
        sources = [(source, len(list(run))) for source, run in groupby(zip(topics, numbers, strict=True))]
        for source, count in sources:
            fetched[source] += zip(islice(millis, count), repeat(source), *rest)
        for source in fetched.keys() & self._next_offsets.keys():
            self._next_offsets[source] = fetched[source][-1][2] + 1
        return fetched

    def position(self, source: TopicPartition) -> int:
        with _translated():
            return self._consumer.position([ck.TopicPartition(*source)])[0].offset

    def pause(self, source: TopicPartition) -> None:
        with _translated():
            self._consumer.pause([ck.TopicPartition(*source)])

    def resume(self, source: TopicPartition) -> None:
        with _translated():
            self._consumer.seek(ck.TopicPartition(*source, self._next_offsets[source]))
            self._consumer.resume([ck.TopicPartition(*source)])

    def close(self) -> None:
        _close(self._consumer)


class Member:
    def __init__(self, config: Config) -> None:
        group = {
            "group.protocol": "classic",
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": int(1000 * config.session_timeout),
            "heartbeat.interval.ms": int(1000 * config.heartbeat),
            "max.poll.interval.ms": int(1000 * config.poll_interval),
        } | ({"group.instance.id": config.instance_id} if config.instance_id else {})
        with _translated():
            self._consumer = ck.Consumer(consumer_settings(config) | group)
        self.assignment: Assignment | None = None
        self._numbers: frozenset[int] = frozenset()
        self._consumer.subscribe([config.shared_topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: ck.Consumer, gained: list[ck.TopicPartition]) -> None:
        """Every rebalance ends here, even one that brings nothing. No other begins until it is answered."""
        self._numbers |= {each.partition for each in gained}
        membership = consumer.consumer_group_metadata()
        # Eviction clears the member's id.
        self.assignment = Assignment(self._numbers, membership) if consumer.memberid() else None
        consumer.incremental_assign([])

    def _revoked(self, consumer: ck.Consumer, lost: list[ck.TopicPartition]) -> None:
        self._numbers -= {each.partition for each in lost}
        self.assignment = None
        consumer.incremental_unassign([])

    def poll(self, timeout: float) -> None:
        with _translated():
            # A callback does not end a poll, so a long one would only delay the news.
            failure = self._consumer.poll(min(timeout, 0.05))
        if failure is not None and (error := failure.error()):
            raise _translate(error)

    def close(self) -> None:
        _close(self._consumer)

    def committed(self, sources: Collection[TopicPartition]) -> dict[TopicPartition, Commit] | None:
        with _translated(ignore=KafkaError._TIMED_OUT):
            found = self._consumer.committed([ck.TopicPartition(*each) for each in sources], timeout=0.5)
            for each in found:
                if each.error:
                    raise _translate(each.error, f"topic {each.topic!r}")
            return {
                (each.topic, each.partition): Commit(each.offset, _metadata(each))
                for each in found
                if each.offset >= 0
            }
        return None


class Producer:
    def __init__(self, config: Config, transactional_id: str) -> None:
        self._timeout = config.transaction_timeout
        failures: list[tuple[KafkaError, str]] = []
        self._failures = failures
        reports = {"on_delivery": lambda error, sent: failures.append((error, sent.topic()))}
        with _translated(f"transactional id {transactional_id!r}"):
            self._producer = ck.Producer(producer_settings(config, transactional_id) | reports)
            _bounded(self._producer.init_transactions, timeout=port.REQUEST_SECONDS)

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()

    def send(
        self, topic: str, messages: Sequence[port.Outgoing], partition: int | None = None, timestamp: int = 0
    ) -> None:
        produce = self._producer.produce
        number = -1 if partition is None else partition
        try:
            with _translated(f"writing to topic {topic!r}"):
                for key, value, headers in messages:
                    if headers or timestamp:
                        produce(topic, value, key, number, timestamp=timestamp, headers=list(headers or ()))
                    else:
                        produce(topic, value, key, number)
        except ClientError:
            self.flush()  # A failed transaction takes no more messages. Its delivery reports say why.
            raise

    def flush(self) -> None:
        with _translated():
            if waiting := self._producer.flush(self._timeout):
                raise ClientError(f"{waiting} messages were not delivered in {self._timeout:g} s")
        if self._failures:
            error, topics = self._failures[0][0], sorted({repr(topic) for _, topic in self._failures})
            subject = f"writing to topic {' or '.join(topics)}"
            if error.code() in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
                with _translated(subject):
                    self._producer.begin_transaction()  # This fails, with the reason for the purge.
            raise _translate(error, subject)

    def send_offsets(self, commits: Mapping[TopicPartition, Commit], assignment: Assignment) -> None:
        offsets = [ck.TopicPartition(*source, *commit) for source, commit in commits.items()]
        with _translated():
            try:
                send = self._producer.send_offsets_to_transaction
                _bounded(send, offsets, assignment.membership, timeout=self._timeout)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.ILLEGAL_GENERATION:
                    raise
                # A cooperative member rejoins in the background, so any rebalance may overtake a transaction.
                _bounded(self._producer.abort_transaction, timeout=self._timeout)
                raise port.RebalancedError(error.args[0].str()) from None

    def commit(self) -> None:
        with _translated():
            _bounded(self._producer.commit_transaction, timeout=self._timeout)

    def close(self) -> None:
        with suppress(ClientError), _translated():
            self._producer.purge()
        del self._producer


def _bounded(call: Callable[..., None], *arguments: object, timeout: float) -> None:
    """The library may wait for a lost coordinator past any timeout (librdkafka issues 5456 and 5511)."""
    port.within(timeout + _GRACE_SECONDS, call, *arguments, timeout)


def _metadata(committed: ck.TopicPartition) -> str:
    """The library reads past the end of metadata that another program wrote without a final NUL."""
    try:
        return committed.metadata or ""
    except UnicodeDecodeError:
        return ""


def _close(consumer: ck.Consumer) -> None:
    # Closing waits for the coordinator, which may be frozen.
    wait([port.in_background(consumer.close)], 2 * port.CLOSE_SECONDS)


def _translate(error: KafkaError, subject: str = "") -> Exception:
    text = f"{subject}: {error.str()}" if subject else error.str()
    if error.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL:
        return ClientError(port.OTHER_PROTOCOL)
    # A consumer's fatal error keeps the broker's code only in its text.
    if error.code() == KafkaError.FENCED_INSTANCE_ID or "same group.instance.id" in text:
        return ServiceError(port.SAME_INSTANCE)
    if error.code() in _POLICY:
        return PolicyError(f"Kafka refused: {text}")
    return ServiceError(f"Kafka refused: {text}") if error.code() in _INCURABLE else ClientError(text)


@contextmanager
def _translated(subject: str = "", ignore: int | None = None) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() != ignore:
            raise _translate(error.args[0], subject) from error
    except SystemError as error:
        # After raising a fatal error, such as being fenced, the library goes on calling Python callbacks.
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KafkaException):
            raise
        raise _translate(cause.args[0], subject) from error
