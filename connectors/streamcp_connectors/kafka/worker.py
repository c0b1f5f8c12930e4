"""What outlives a session."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from streamcp_connectors.kafka.cache import Cache, Home
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.metrics import Metrics
from streamcp_connectors.kafka.notices import Notices
from streamcp_connectors.kafka.partition import Partition
from streamcp_connectors.kafka.port import Outgoing
from streamcp_connectors.kafka.stored_log import StoredLog
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.work import TRANSACTION_BYTES

FEWEST_TRANSACTION_BYTES = 256 * 1024


@dataclass
class Worker:
    """`partitions` only ever holds state that has been committed."""

    config: Config
    new_partition: Callable[[StoredLog, Layout, Home], Partition]
    encode: Callable[[str, Sequence[Outgoing]], Sequence[Outgoing]]
    """Brings JSON records to the format of the topic that they are for."""
    metrics: Metrics
    notices: Notices
    cache: Cache
    partitions: dict[int, Partition] = field(default_factory=dict)
    transaction_bytes: int = TRANSACTION_BYTES

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in self.partitions.keys() - numbers:
            del self.partitions[number]
        self.cache.keep_only(numbers)
        self.cache.prune(numbers)

    def close(self) -> None:
        self.partitions.clear()
        self.cache.keep_only(())

    def pace(self, seconds: float) -> None:
        """Size transactions by how long the last took. Under a quota, a large one would never commit."""
        size = self.transaction_bytes
        size = size // 4 if seconds > self.config.transaction_timeout / 4 else size + size // 8
        self.transaction_bytes = min(max(size, FEWEST_TRANSACTION_BYTES), TRANSACTION_BYTES)
