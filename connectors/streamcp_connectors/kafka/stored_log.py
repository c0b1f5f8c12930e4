"""What one partition of the state topic holds, gathered for a restore."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamcp.errors import StateError
from streamcp_connectors.kafka import state_format, version_1
from streamcp_connectors.kafka.journal import Anchor
from streamcp_connectors.kafka.port import Admin, Consumer, Message
from streamcp_connectors.kafka.state_format import HEAD_KEY, MANIFEST_KEY, SETTINGS_KEY, Checkpoint, Entry

POLL_SECONDS = 0.01
MOST_EXTENSIONS = 20


class StoredLog:
    """Messages stay compressed until they are applied, since a later one may still remove them.

    It is read from the offset `start`, or from a `checkpoint`. Either may be wrong: ask `is_whole`.
    """

    def __init__(self, number: int, start: int = 0, checkpoint: Checkpoint | None = None) -> None:
        self.number, self.checkpoint = number, checkpoint
        self.start = checkpoint.offset if checkpoint else start
        self.named_values: dict[bytes, bytes | None] = dict.fromkeys((MANIFEST_KEY, HEAD_KEY, SETTINGS_KEY))
        self.head_offset = 0
        self._values: dict[int, bytes] = {}
        self._offsets: dict[int, int] = {}
        if checkpoint:
            self.named_values[SETTINGS_KEY] = bytes.fromhex(checkpoint.settings)

    def add(self, messages: list[Message]) -> None:
        for _, _, offset, key, value, _ in messages:
            if key in self.named_values:
                self.named_values[key] = value
                if key == HEAD_KEY:
                    self.head_offset = offset
            elif value is None:
                self._values.pop(sequence := state_format.sequence_of(key), None)
                self._offsets.pop(sequence, None)
            else:
                sequence = state_format.sequence_of(key)
                self._values[sequence], self._offsets[sequence] = value, offset

    def named(self, key: bytes) -> Entry | None:
        value = self.named_values[key]
        return None if value is None else state_format.decode([value])

    @property
    def is_whole(self) -> bool:
        try:
            self.head()
        except StateError:
            return False
        return True

    def head(self) -> dict[str, Any] | None:
        """Where the partition stands, once it is certain that nothing needed has been deleted."""
        if self.checkpoint:
            return self._head_after(self.checkpoint)
        if not (self.start or self._values or any(self.named_values.values())):
            return None
        end = max(self._values, default=-1) + 1
        head = self.named(HEAD_KEY)
        header = head.header if head and self.named_values[SETTINGS_KEY] else None
        if head is None and self._values and self._values[end - 1][:1] == b"\x01":
            start = end - 1
            while start - 1 in self._values and state_format.continues(self._values[start - 1]):
                start -= 1
            newest = state_format.decode([self._values[sequence] for sequence in range(start, end)])
            header = version_1.head_of(newest, self.number, end)
        if (
            header is None
            or not (self.start or self.named_values[MANIFEST_KEY])
            or any(sequence not in self._values for sequence in range(header["floor"], header["end"]))
        ):
            raise StateError("messages have been deleted from it")
        if end > header["end"]:
            raise StateError("it has entries beyond its head: stop every worker of 0.1.0 before an upgrade")
        return {"first": min(self._values, default=header["end"])} | header  # Versions 1 and 2 lack it.

    def _head_after(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The digest proves that the checkpoint and the entries since are this very journal."""
        head, digest = self.named(HEAD_KEY), checkpoint.digest
        end = max(checkpoint.end, max(self._values, default=-1) + 1)
        for sequence in range(checkpoint.end, end):
            if sequence not in self._values:
                raise StateError("the checkpoint is too old")
            digest = zlib.crc32(self._values[sequence], digest)
        if (
            head is None
            or (head.header["end"], head.header.get("digest")) != (end, digest)
            or self.named_values[SETTINGS_KEY] != bytes.fromhex(checkpoint.settings)
        ):
            raise StateError("the checkpoint is of another journal, or of other settings")
        return head.header

    def entries(self, floor: int, end: int, drain: bool = False) -> Iterator[tuple[Anchor, Entry]]:
        """Each entry from `floor` on, and where it begins. With `drain`, memory is freed on the way."""
        values = []
        for sequence in range(floor, end):
            values.append(self._values.pop(sequence) if drain else self._values[sequence])
            if not state_format.continues(values[-1]):
                first = sequence + 1 - len(values)
                yield Anchor(first, self._offsets[first]), state_format.decode(values)
                values = []


def read_log(reader: Consumer, admin: Admin, topic: str, stored: StoredLog) -> Iterator[int]:
    """Fills `stored` to its partition's end. After every poll it yields the bytes that came."""
    source = (topic, stored.number)
    start = max(admin.offsets([source], "first")[source], stored.start)
    # Not the last stable offset: an open transaction can hold that below committed state.
    if start >= (high := admin.offsets([source], "high")[source]):
        return
    reader.start(source, start)
    for _ in range(MOST_EXTENSIONS):
        # Transaction markers take up offsets, so the last message's offset would fall short.
        while reader.position(source) < high:
            with naming_topic(*source):
                stored.add(fetched := reader.poll(POLL_SECONDS).get(source, []))
            yield sum(len(message[4] or b"") for message in fetched)
        # While a worker writes, a read can end inside a transaction, or lack what a later one replaced.
        if stored.is_whole or (later := admin.offsets([source], "high")[source]) == high:
            break
        high = later
    reader.pause(source)


@contextmanager
def naming_topic(topic: str, number: int) -> Iterator[None]:
    """Errors in the block name the topic, unless they are about a file."""
    try:
        yield
    except StateError as error:
        if error.path:
            raise
        raise StateError(f"cannot use state topic {topic}[{number}]: {error}") from None
