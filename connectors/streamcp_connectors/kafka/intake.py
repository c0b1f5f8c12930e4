"""One consumer's side of a session: fetching into inboxes, in order and within bounds."""

import time
from collections.abc import Mapping
from operator import ge, itemgetter

from streamcp_connectors.kafka.inbox import Frontier, Inbox
from streamcp_connectors.kafka.port import Admin, ClientError, Consumer, TopicPartition


class Intake:
    """`inboxes` is keyed by the number of the partition that takes from each."""

    def __init__(self, consumer: Consumer, admin: Admin) -> None:
        self.consumer = consumer
        self._latest_timestamps: dict[TopicPartition, int] = {}
        self.inboxes: dict[int, Inbox] = {}
        self._admin = admin
        self._inbox_of: dict[TopicPartition, Inbox] = {}
        self._last_fetched: dict[TopicPartition, int] = {}
        self._frontier = Frontier()
        self._paused: set[TopicPartition] = set()

    def start(self, number: int, offsets: Mapping[TopicPartition, int]) -> None:
        for source, offset in offsets.items():
            self.consumer.start(source, offset)
        self.inboxes[number] = Inbox(offsets)
        self._inbox_of |= dict.fromkeys(offsets, self.inboxes[number])
        self._last_fetched |= {source: offset - 1 for source, offset in offsets.items()}

    def poll(self, timeout: float) -> int:
        """Returns how many messages came."""
        fetched = self.consumer.poll(timeout)
        for source, arrived in fetched.items():
            # A client that loses its position can start again further back, and say nothing.
            offsets = [self._last_fetched[source], *map(itemgetter(2), arrived)]
            if any(map(ge, offsets, offsets[1:])):
                raise ClientError(f"{source[0]}[{source[1]}] went back from offset {offsets[0] + 1}")
            self._last_fetched[source] = offsets[-1]
            self._inbox_of[source].add(source, arrived)
            self._latest_timestamps[source] = arrived[-1][0]
        return sum(map(len, fetched.values()))

    def drained(self) -> set[TopicPartition]:
        """The sources that a merge need not wait for."""
        merging = [inbox.sources for inbox in self.inboxes.values() if inbox and inbox.sources[1:]]
        ends = (
            self._admin.offsets([each for sources in merging for each in sources], "stable")
            if merging
            else {}
        )
        now = time.monotonic()
        return {
            each
            for each, end in ends.items()
            if self._frontier.is_drained(each, self.position(each), end, now)
        }

    def position(self, source: TopicPartition) -> int:
        return max(self.consumer.position(source), self._last_fetched[source] + 1)

    def is_idle(self, source: TopicPartition) -> bool:
        return source in self._inbox_of and not self._inbox_of[source]

    def timestamps(self) -> dict[TopicPartition, int]:
        """For each source, that of its next message, or else of the last that came."""
        waiting = {source: inbox.next_timestamp(source) for source, inbox in self._inbox_of.items()}
        return self._latest_timestamps | {source: at for source, at in waiting.items() if at is not None}

    def limit_fetching(self) -> None:
        for source, inbox in self._inbox_of.items():
            if source not in self._paused and inbox.is_full(source):
                self.consumer.pause(source)
                self._paused.add(source)
            elif source in self._paused and not inbox.is_full(source, share=0.5):
                self.consumer.resume(source)
                self._paused.remove(source)
