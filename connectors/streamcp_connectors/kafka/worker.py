"""What outlives a session: the partitions in memory, and all that it takes to make them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from streamcp import Settings
from streamcp.errors import StateError
from streamcp_connectors.kafka.cache import Cache, Home
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.decoding import Decoder, Schemas
from streamcp_connectors.kafka.metrics import Metrics
from streamcp_connectors.kafka.notices import Notices
from streamcp_connectors.kafka.partition import Partition
from streamcp_connectors.kafka.port import Outgoing
from streamcp_connectors.kafka.replay import model_of
from streamcp_connectors.kafka.stored_log import StoredLog
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.warm_start import WarmStart
from streamcp_connectors.kafka.work import TRANSACTION_BYTES

if TYPE_CHECKING:
    from streamcp_connectors.kafka.avro_output import AvroWriter

FEWEST_TRANSACTION_BYTES = 256 * 1024


class Worker:
    def __init__(
        self, config: Config, settings: Settings, warm_start: WarmStart | None, registry: Schemas | None
    ) -> None:
        self.config, self.warm_start = config, warm_start
        self._decoder = Decoder(config, settings.names, registry)
        self.settings = replace(settings, names=self._decoder.own_names)
        """The engines'. Events reach them, and their journals, already renamed."""
        self.metrics = Metrics(settings.levels, {*config.inputs, *config.sources})
        self.notices = Notices(config.dead_letter_topic)
        self.cache = Cache(config.state_dir, config.state_topic, int(config.budget * 1e6), model_of(settings))
        self.writers: dict[str, AvroWriter] = {}
        self.partitions: dict[int, Partition] = {}
        """Only ever state that has been committed."""
        self.transaction_bytes = TRANSACTION_BYTES

    def new_partition(self, stored: StoredLog, layout: Layout, home: Home) -> Partition:
        return Partition(stored, layout, self.settings, self._decoder, self.warm_start, home)

    def encode(self, topic: str, records: Sequence[Outgoing]) -> Sequence[Outgoing]:
        """Bring JSON records to the format of the topic that they are for."""
        return self.writers[topic].encode(records) if self.writers else records

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in self.partitions.keys() - numbers:
            if (leaving := self.partitions.pop(number)).restored:
                with suppress(StateError):  # Its file may have failed.
                    self.metrics.count_ledger(leaving.take_counts())
        self.cache.keep_only(numbers)

    def pace(self, seconds: float) -> None:
        """Size transactions by how long the last took. Under a quota, a large one would never commit."""
        size = self.transaction_bytes
        size = size // 4 if seconds > self.config.transaction_timeout / 4 else size + size // 8
        self.transaction_bytes = min(max(size, FEWEST_TRANSACTION_BYTES), TRANSACTION_BYTES)
