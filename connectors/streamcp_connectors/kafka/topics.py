"""Checks on the user's topics, and the creation of the service's own."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.port import (
    REQUEST_SECONDS,
    Admin,
    ClientError,
    PolicyError,
    ServiceError,
    Topic,
    TopicPartition,
)

log = logging.getLogger(__name__)

# Kafka never compacts the open segment, so its size bounds the waste on the brokers. Confluent Cloud
# allows none smaller than this.
STATE_TOPIC_TUNING = {"segment.bytes": str(50 << 20), "min.cleanable.dirty.ratio": "0.3"}
MOVING = (
    "save its state with `streamcp export` (given any --warm-start that it had), and restart with that as "
    "--warm-start, --start committed, and a new --state-topic (and --repartition-topic, if it had one)"
)


@dataclass(frozen=True)
class Layout:
    """The topics that a worker reads, as they were when it last connected."""

    config: Config
    topics: Mapping[str, Topic]

    @classmethod
    def read(cls, admin: Admin, config: Config) -> "Layout":
        names = dict.fromkeys([*config.inputs, *config.sources, config.state_topic])
        topics = admin.describe(names)
        for name in names.keys() - topics.keys():
            raise ClientError(f"topic {name!r} is gone")
        shared = [*config.sources, config.state_topic]
        if len({topics[name].partitions for name in shared}) > 1:
            raise partition_count_changed(
                ", ".join(f"{name!r} has {topics[name].partitions}" for name in shared)
            )
        return cls(config, topics)

    @property
    def count(self) -> int:
        return self.topics[self.config.state_topic].partitions

    @property
    def ids(self) -> dict[str, str | None]:
        return {name: topic.id for name, topic in self.topics.items()}

    def own(self, number: int) -> list[TopicPartition]:
        """What partition `number`'s engine reads."""
        return [(topic, number) for topic in self.config.sources]

    def routed(self, number: int) -> list[TopicPartition]:
        """What its owner routes. One worker routes all input, so that it can keep it in order of time."""
        inputs = self.config.inputs if self.config.repartition and number == 0 else ()
        return [(topic, each) for topic in inputs for each in range(self.topics[topic].partitions)]

    def sources(self, number: int) -> list[TopicPartition]:
        return self.own(number) + self.routed(number)

    def check(self, admin: Admin, numbers: Collection[int]) -> None:
        """Raises if the topics have changed, or those partitions cannot be used."""
        now = Layout.read(admin, self.config)
        for name, topic in now.topics.items():
            if topic.id != self.topics[name].id:
                raise ClientError(f"topic {name!r} was deleted and made again")
            if topic.partitions != self.topics[name].partitions:
                raise ClientError(f"topic {name!r} now has {topic.partitions} partitions")
        for number in numbers:
            for name, each in (*self.sources(number), (self.config.state_topic, number)):
                if each in now.topics[name].leaderless:
                    replicas = now.topics[name].replicas
                    raise ClientError(
                        f"topic {name!r} has no leader for partition {each}, of {replicas} replicas"
                    )


def partition_count(admin: Admin, config: Config) -> int:
    """How many partitions the workers share, if the user's topics are there and fit for use."""
    found = admin.describe([*config.inputs, *config.outputs])
    for topic in (*config.inputs, *config.outputs):
        if topic not in found:
            raise ServiceError(f"topic {topic!r} does not exist: create it first")
    count = config.repartition or found[config.inputs[0]].partitions
    if not config.repartition and any(found[topic].partitions != count for topic in config.inputs):
        counts = ", ".join(f"{topic!r} has {found[topic].partitions}" for topic in config.inputs)
        raise ServiceError(
            f"the input topics must have the same partition count, but {counts}: use --repartition"
        )
    return count


def prepare_own(admin: Admin, config: Config, count: int) -> None:
    own = [config.state_topic, config.dead_letter_topic, *(config.sources if config.repartition else ())]
    found = admin.describe([*config.inputs, *own])
    replicas = max(found[topic].replicas for topic in config.inputs)
    for topic in own:
        if topic not in found:
            _create(admin, config, topic, 1 if topic == config.dead_letter_topic else count, replicas)
        elif found[topic].replicas < replicas:
            log.warning(
                "topic %s has %d replicas and the inputs have %d, so a broker's loss can stop the service: "
                "add replicas with kafka-reassign-partitions",
                *(topic, found[topic].replicas, replicas),
            )
    deadline = time.monotonic() + REQUEST_SECONDS
    while len(admin.describe(own)) < len(own) or not (state := admin.topic_config(config.state_topic)):
        if time.monotonic() > deadline:
            raise ServiceError(f"cannot describe topic {config.state_topic!r}: allow DescribeConfigs on it")
        time.sleep(0.05)
    if state["cleanup.policy"] != "compact":
        raise ServiceError(
            f"state topic {config.state_topic!r} has cleanup.policy={state['cleanup.policy']}, which would "
            "delete state: set it to compact alone"
        )


def _create(admin: Admin, config: Config, topic: str, partitions: int, replicas: int) -> None:
    """As durable as the inputs, and without any optional setting that the cluster refuses."""
    is_state = topic == config.state_topic
    chosen = {"cleanup.policy": "compact" if is_state else "delete"}
    optional = dict(STATE_TOPIC_TUNING) if is_state else {}
    inputs = [admin.topic_config(name) for name in config.inputs]
    for name in ("min.insync.replicas", *(["retention.ms"] if topic == config.repartition_topic else [])):
        if values := [int(each[name]) for each in inputs if name in each]:
            optional[name] = str(-1 if -1 in values else max(values))

    def is_allowed(what: str, replicas: int, settings: Mapping[str, str]) -> bool:
        try:
            admin.create_topic(topic, partitions, replicas, settings, dry_run=True)
        except PolicyError as refusal:
            if what:
                log.warning("topic %s is made without %s. %s", topic, what, refusal)
            return False
        return True

    if is_allowed("", replicas, chosen | optional):
        chosen |= optional
    else:
        if not is_allowed(f"the inputs' {replicas} replicas", replicas, chosen):
            replicas = -1
        for name, value in optional.items():
            if is_allowed(f"{name}={value}", replicas, chosen | {name: value}):
                chosen[name] = value
    admin.create_topic(topic, partitions, replicas, chosen)


def partition_count_changed(detail: str) -> ServiceError:
    return ServiceError(
        f"the partition count has changed ({detail}), which parts series from their state, so the group "
        f"needs --repartition on new topics of its own: {MOVING}"
    )
