"""What one partition adds to a transaction."""

from dataclasses import dataclass, field

from streamcp_connectors.kafka.port import Commit, Outgoing, TopicPartition


@dataclass
class Work:
    number: int
    taken: int = 0
    """Messages taken from an inbox. Under --repartition, each input is taken twice."""
    consumed: int = 0
    """Messages that were accepted or refused."""
    input_bytes: int = 0
    routed: list[Outgoing] = field(default_factory=list)
    outputs: list[Outgoing] = field(default_factory=list)
    settlements: list[Outgoing] = field(default_factory=list)
    dead_letters: list[Outgoing] = field(default_factory=list)
    refused_fields: list[str] = field(default_factory=list)
    """The fields of the first message that was refused."""
    state: list[Outgoing] = field(default_factory=list)
    commits: dict[TopicPartition, Commit] = field(default_factory=dict)
    gaps: list[tuple[str, int]] = field(default_factory=list)
    """Each a topic, and how many of its offsets are known to have gone unread."""
    created: list[str] = field(default_factory=list)
    retired: int = 0
