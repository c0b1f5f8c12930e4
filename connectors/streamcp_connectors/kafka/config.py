"""Where the service reads and writes, and how long it waits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import metadata
from pathlib import Path

from streamcp.errors import SettingsError
from streamcp_connectors.kafka.security import Security, check_url

CLIENTS = ("kafka-python", "confluent")
STARTS = ("earliest", "latest", "committed")
MAX_PARTITIONS = 10_000
# The least that a broker allows by default, and for a static member, time enough to restart.
SESSION_SECONDS, STATIC_SESSION_SECONDS = 6.0, 45.0
OLDEST_CONFLUENT = (2, 16)
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?")


@dataclass(frozen=True)
class Config:
    """The settings of one worker. Times are in seconds; docs/kafka.md describes each field."""

    bootstrap_servers: str
    inputs: Sequence[str]
    output: str
    group: str
    client: str = ""
    state_topic: str = ""
    dead_letter_topic: str = ""
    monitor_topic: str | None = None
    warm_start: str | Path | None = None
    security: Security = field(default_factory=Security.load)
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    session_timeout: float = 0.0  # Without one, it depends on `instance_id`.
    transaction_timeout: float = 10.0
    poll_interval: float = 60.0
    give_up_after: float = 120.0
    stop_timeout: float = 10.0
    start: str = "earliest"
    recompute: bool = False
    repartition: int | None = None
    repartition_topic: str = ""
    topic_names: Mapping[str, Mapping[str, str | Sequence[str]]] = field(default_factory=dict)
    key_format: str = "auto"
    output_format: str = "json"
    schema_registry: str | None = None
    instance_id: str | None = None
    output_timestamp: str = "now"
    state_dir: str | Path | None = None
    budget: float = 256  # Megabytes.

    def __post_init__(self) -> None:
        inputs = self.inputs.split(",") if isinstance(self.inputs, str) else self.inputs
        servers = [server.strip() for server in self.bootstrap_servers.split(",")]
        object.__setattr__(self, "inputs", tuple(topic.strip() for topic in inputs))
        object.__setattr__(self, "bootstrap_servers", ",".join(servers))
        object.__setattr__(self, "state_topic", self.state_topic or f"{self.group}-state")
        object.__setattr__(self, "dead_letter_topic", self.dead_letter_topic or f"{self.group}-dead-letters")
        object.__setattr__(self, "repartition_topic", self.repartition_topic or f"{self.group}-repartition")
        object.__setattr__(self, "schema_registry", self.schema_registry or self.security.registry_url)
        object.__setattr__(self, "client", self.client or _fastest_client())
        usual = min(STATIC_SESSION_SECONDS, self.poll_interval) if self.instance_id else SESSION_SECONDS
        object.__setattr__(self, "session_timeout", self.session_timeout or usual)

        if not all(map(_SERVER.fullmatch, servers)):
            raise SettingsError("give the bootstrap servers as HOST:PORT[,HOST:PORT], without a scheme")
        for name, choices in (
            ("client", CLIENTS),
            ("key_format", ("auto", "integer")),
            ("output_format", ("json", "avro")),
            ("output_timestamp", ("now", "input")),
        ):
            if (given := getattr(self, name)) not in choices:
                raise SettingsError(
                    f"the {name.replace('_', ' ')} must be {' or '.join(choices)}, not {given!r}"
                )
        if self.schema_registry:
            for url in self.schema_registry.split(","):
                check_url("the schema registry", url.strip())
        elif self.output_format == "avro":
            raise SettingsError("Avro output needs --schema-registry")
        if self.repartition is not None and not 1 <= self.repartition <= MAX_PARTITIONS:
            raise SettingsError(f"--repartition takes a partition count from 1 to {MAX_PARTITIONS:,}")
        for topic in self.topic_names.keys() - set(self.inputs):
            raise SettingsError(f"fields are named for topic {topic!r}, which is not an input")
        if not 0 <= self.budget < 2**40:
            raise SettingsError("--budget takes a number of megabytes")
        if not self.stop_timeout >= 0:
            raise SettingsError("the stop timeout must not be negative")
        _ = self.start_millis
        if not self.inputs or not self.group:
            raise SettingsError("a group and at least one input topic are needed")
        topics = [*self.inputs, *self.outputs, self.state_topic, self.dead_letter_topic]
        topics += [self.repartition_topic] if self.repartition else []
        for topic in topics:
            if not _TOPIC.fullmatch(topic):
                raise SettingsError(f"{topic!r} is not a topic name: use letters, digits, '.', '_' and '-'")
            if topics.count(topic) > 1:
                raise SettingsError(f"topic {topic!r} is named twice: each role needs its own topic")
        if self.instance_id is not None and not (
            _TOPIC.fullmatch(self.instance_id) and self.instance_id.strip(".")
        ):
            raise SettingsError("--instance-id takes up to 249 letters, digits, '.', '_' and '-'")
        if self.metrics_port is not None and not 0 <= self.metrics_port <= 65535:
            raise SettingsError("the metrics port must be between 0 and 65535")
        if not (self.session_timeout >= 1 and self.transaction_timeout >= 1):
            raise SettingsError("the session and transaction timeouts must be at least 1 second")
        if not self.session_timeout <= self.poll_interval <= 3600 or not self.transaction_timeout <= 900:
            raise SettingsError(
                "the poll interval must lie between the session timeout and 3600 seconds, "
                "and the transaction timeout be at most 900"
            )

    @property
    def sources(self) -> Sequence[str]:
        """The topics whose partitions the workers share."""
        return (self.repartition_topic,) if self.repartition else self.inputs

    @property
    def shared_topic(self) -> str:
        """The one that the group's members subscribe to."""
        return min(self.sources)

    @property
    def start_millis(self) -> int | None:
        """`start` in epoch milliseconds, if it is a time."""
        if self.start in STARTS:
            return None
        try:
            time = datetime.fromisoformat(self.start)
        except ValueError:
            time = None
        if time is None or time.tzinfo is None:
            raise SettingsError(
                f"--start takes {', '.join(STARTS)} or a time with its zone, such as 2024-03-01T00:00Z, "
                f"not {self.start!r}"
            )
        return max(0, round(1000 * time.timestamp()))

    @property
    def outputs(self) -> list[str]:
        return [self.output, *([self.monitor_topic] if self.monitor_topic else [])]

    @property
    def heartbeat(self) -> float:
        """Also how soon a worker hears of a rebalance."""
        return min(1.0, self.session_timeout / 4)

    @property
    def delivery_timeout(self) -> float:
        """Shorter than the transaction, so that a lost message is reported as such."""
        return 0.8 * self.transaction_timeout


def _fastest_client() -> str:
    try:
        release = tuple(map(int, re.findall(r"\d+", metadata.version("confluent-kafka"))[:2]))
    except metadata.PackageNotFoundError:
        return "kafka-python"
    return "confluent" if release >= OLDEST_CONFLUENT else "kafka-python"
