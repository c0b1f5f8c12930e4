"""What one partition of the state topic holds, gathered for a restore."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from streamcp.errors import StateError
from streamcp_connectors.kafka import state_format, version_1
from streamcp_connectors.kafka.port import Admin, Consumer, Message, TopicPartition
from streamcp_connectors.kafka.state_format import HEAD_KEY, MANIFEST_KEY, SETTINGS_KEY, Entry

POLL_SECONDS = 0.01
MOST_EXTENSIONS = 20


class StoredLog:
    """Messages stay compressed until they are applied, since a later one may still remove them."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._named: dict[bytes, bytes | None] = dict.fromkeys((MANIFEST_KEY, HEAD_KEY, SETTINGS_KEY))
        self._values: dict[int, bytes] = {}

    def add(self, messages: list[Message]) -> None:
        for _, _, _, key, value, _ in messages:
            if key in self._named:
                self._named[key] = value
            elif value is None:
                self._values.pop(state_format.sequence_of(key), None)
            else:
                self._values[state_format.sequence_of(key)] = value

    def named(self, key: bytes) -> Entry | None:
        value = self._named[key]
        return None if value is None else state_format.decode([value])

    def first(self, default: int) -> int:
        return min(self._values, default=default)

    @property
    def is_whole(self) -> bool:
        try:
            self.head()
        except StateError:
            return False
        return True

    def head(self) -> dict[str, Any] | None:
        """Where the partition stands, once it is certain that nothing needed has been deleted."""
        if not (self._values or any(self._named.values())):
            return None
        end = max(self._values, default=-1) + 1
        head = self.named(HEAD_KEY)
        header = head.header if head and self._named[SETTINGS_KEY] else None
        if head is None and self._values and self._values[end - 1][:1] == b"\x01":
            start = end - 1
            while start - 1 in self._values and state_format.continues(self._values[start - 1]):
                start -= 1
            newest = state_format.decode([self._values[sequence] for sequence in range(start, end)])
            header = version_1.head_of(newest, self.number, end)
        if (
            header is None
            or self._named[MANIFEST_KEY] is None
            or any(sequence not in self._values for sequence in range(header["floor"], header["end"]))
        ):
            raise StateError("messages have been deleted from it")
        if end > header["end"]:
            raise StateError("it has entries beyond its head: stop every worker of 0.1.0 before an upgrade")
        return header

    def entries(self, floor: int, end: int, drain: bool = False) -> Iterator[tuple[int, Entry]]:
        """Each entry from `floor` on, with its sequence number. With `drain`, memory is freed on the way."""
        values = []
        for sequence in range(floor, end):
            values.append(self._values.pop(sequence) if drain else self._values[sequence])
            if not state_format.continues(values[-1]):
                yield sequence + 1 - len(values), state_format.decode(values)
                values = []


def read_logs(
    reader: Consumer,
    admin: Admin,
    topic: str,
    logs: Collection[StoredLog],
    is_enough: Callable[[StoredLog], object] = lambda log: False,
) -> Iterator[int]:
    """Fills `logs` to the topic's end. After every poll it yields the bytes that came."""
    by_source = {(topic, log.number): log for log in logs}
    first = admin.offsets(by_source, "first")
    # Not the last stable offset: an open transaction can hold that below committed state.
    high = admin.offsets(by_source, "high")
    extensions = dict.fromkeys((source for source in by_source if first[source] < high[source]), 0)
    for source in extensions:
        reader.start(source, first[source])

    def is_done(source: TopicPartition) -> bool:
        if is_enough(by_source[source]):
            return True
        # Transaction markers take up offsets, so the last message's offset would fall short.
        if reader.position(source) < high[source]:
            return False
        if extensions[source] == MOST_EXTENSIONS or by_source[source].is_whole:
            return True
        # While a worker writes, a read can end inside a transaction, or lack what a later one replaced.
        extensions[source] += 1
        before, high[source] = high[source], admin.offsets([source], "high")[source]
        return high[source] == before

    while extensions:
        polled = {source: each for source, each in reader.poll(POLL_SECONDS).items() if source in extensions}
        for source, fetched in polled.items():
            with blaming(*source):
                by_source[source].add(fetched)
        for source in list(filter(is_done, extensions)):
            del extensions[source]
            reader.pause(source)
        yield sum(len(message[4] or b"") for fetched in polled.values() for message in fetched)


@contextmanager
def blaming(topic: str, number: int) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        raise StateError(f"cannot use state topic {topic}[{number}]: {error}") from None
