"""Fetched messages that wait their turn, merged across their sources by timestamp."""

import heapq
from collections.abc import Collection, Iterable
from itertools import islice
from operator import itemgetter

from streamcp_connectors.kafka.port import Message, TopicPartition

FULL_MESSAGES = 20_000
FULL_BYTES = 16 << 20
FULL_SOURCES = 8  # More sources than this share what this many may hold.
CHASE_SECONDS = 1.0


class Inbox:
    """Each source keeps its own order. Between them, equal timestamps go in the order of `sources`."""

    def __init__(self, sources: Iterable[TopicPartition]) -> None:
        self._queues: dict[TopicPartition, list[Message]] = {source: [] for source in sources}
        self.sources = list(self._queues)

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, source: TopicPartition, messages: list[Message]) -> None:
        self._queues[source] += messages

    def put_back(self, taken: list[Message]) -> None:
        for source, queue in self._queues.items():
            queue[:0] = [message for message in taken if message[1] == source]

    def next_timestamp(self, source: TopicPartition) -> int | None:
        return self._queues[source][0][0] if self._queues[source] else None

    def is_full(self, source: TopicPartition, share: float = 1.0) -> bool:
        queue, share = self._queues[source], share * min(1, FULL_SOURCES / len(self._queues))
        if len(queue) >= share * FULL_MESSAGES:
            return True
        return sum(len(each[3] or b"") + len(each[4] or b"") for each in queue) >= share * FULL_BYTES

    def fitting(self, size: int) -> int:
        """About how many messages make `size` bytes, going by the next of each source. At least one."""
        longest = max((len(queue[0][4] or b"") for queue in self._queues.values() if queue), default=0)
        return 1 + size // (1 + longest)

    def take(self, limit: int, drained: Collection[TopicPartition] = ()) -> list[Message]:
        """Remove up to `limit` messages, stopping where one not yet fetched might come first.

        `drained` holds the sources that are known to have nothing more on the broker.
        """
        if any(not queue and source not in drained for source, queue in self._queues.items()):
            return []
        queues = [queue for queue in self._queues.values() if queue]
        if len(queues) == 1:
            taken = queues[0][:limit]
            del queues[0][:limit]
            return taken
        taken = []
        used = dict.fromkeys(self._queues, 0)
        for message in islice(heapq.merge(*queues, key=itemgetter(0)), limit):
            taken.append(message)
            source = message[1]
            used[source] += 1
            if used[source] == len(self._queues[source]) and source not in drained:
                break
        for source, count in used.items():
            del self._queues[source][:count]
        return taken


class Frontier:
    """Says when an input has been read far enough for the other topics' messages to go ahead.

    That is its end on the broker. A busy topic's end may move faster than it can be asked for, and if its
    timestamps also run behind, it would hold the others up for ever. So an earlier end will do after a while.
    """

    def __init__(self) -> None:
        self._chased: dict[TopicPartition, tuple[int, float]] = {}

    def is_drained(self, source: TopicPartition, position: int, end: int, now: float) -> bool:
        if position >= end:
            self._chased.pop(source, None)
            return True
        goal, since = self._chased.setdefault(source, (end, now))
        if position < goal:
            return False
        self._chased[source] = (end, since)
        return now - since >= CHASE_SECONDS
