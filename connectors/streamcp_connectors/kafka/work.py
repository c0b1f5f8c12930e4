"""What one partition adds to a transaction."""

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamcp_connectors.kafka.port import Commit, Outgoing, TopicPartition

TRANSACTION_BYTES = 16 << 20


class Allowance:
    """The bytes and time that a transaction may still take. Each thread may overdraw it by one step."""

    def __init__(self, size: int = TRANSACTION_BYTES, seconds: float = math.inf) -> None:
        self._left, self._lock = size, threading.Lock()
        self._seconds, self._deadline = seconds, math.inf

    @property
    def is_spent(self) -> bool:
        return self._left <= 0 or time.monotonic() >= self._deadline

    def spend(self, size: int) -> None:
        with self._lock:
            self._left -= size
            self._deadline = min(self._deadline, time.monotonic() + self._seconds)


@dataclass
class Work:
    number: int
    allowance: Allowance = field(default_factory=Allowance)
    taken: int = 0
    """Messages taken from an inbox. Under --repartition, each input is taken twice."""
    consumed: int = 0
    """Messages that were accepted or refused."""
    input_bytes: int = 0
    routed: list[Outgoing] = field(default_factory=list)
    outputs: list[Outgoing] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)
    """For each output, that of its input, if it is to carry it."""
    settlements: list[Outgoing] = field(default_factory=list)
    dead_letters: list[Outgoing] = field(default_factory=list)
    refused_fields: list[str] = field(default_factory=list)
    """The fields of the first message that was refused."""
    state: list[Outgoing] = field(default_factory=list)
    commits: dict[TopicPartition, Commit] = field(default_factory=dict)
    follows: Mapping[TopicPartition, Commit] | None = None
    """What the group held when this work began, if that agreed with the partition's memory."""
    gaps: list[tuple[str, int]] = field(default_factory=list)
    """Each a topic, and how many of its offsets are known to have gone unread."""
    created: list[str] = field(default_factory=list)
    retired: int = 0
