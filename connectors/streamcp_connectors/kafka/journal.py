"""One partition's log in the state topic: what to append, and what may be deleted.

The log holds accepted events, retirements and snapshots, in the order in which they happened. A series is
anchored at its newest snapshot, or else at the entry that created it, and everything from the oldest anchor
(the floor) onward is kept. Applying the kept entries in order therefore rebuilds every series: whatever a
series was given before its snapshot is replaced by it. Snapshotting the oldest anchors lifts the floor.

Kafka removes what lies below the floor only when it next compacts. So that a restore can skip it, the journal
reckons the topic's offsets by counting its own messages. An aborted transaction makes that count fall short,
which costs only a longer read.
"""

import secrets
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from typing import Any, NamedTuple

from streamcp import Engine
from streamcp_connectors.kafka import state_format
from streamcp_connectors.kafka.messages import series_of
from streamcp_connectors.kafka.port import Outgoing, TopicPartition
from streamcp_connectors.kafka.state_format import HEAD_KEY, SETTINGS_KEY, Checkpoint, Entry
from streamcp_connectors.kafka.work import Allowance

RELEASE = version("streamcp")
# Each byte of events pays for this many bytes of snapshot. More would shorten a restore, and cost traffic.
SNAPSHOT_BYTES_PER_EVENT_BYTE = 1
SNAPSHOT_BYTES = 256 * 1024
SERIES_PER_SNAPSHOT = 256
LARGEST_SNAPSHOT = 4 << 20  # Unless it holds a single series.
TOMBSTONES_PER_TRANSACTION = 2000


class Anchor(NamedTuple):
    sequence: int
    offset: int
    """In the state topic, at or before that entry."""


class Journal:
    """Goes on from a stored `head`. `offsets` are those of the input."""

    def __init__(self, head: Mapping[str, Any] | None = None, head_offset: int = 0) -> None:
        head = head or {"offsets": [], "topic_ids": {}, "first": 0, "end": 0, "commits": 0}
        self.offsets: dict[TopicPartition, int] = {
            (topic, number): at for topic, number, at in head["offsets"]
        }
        self.topic_ids: dict[str, str | None] = head["topic_ids"]
        self.retirement: dict[str, Any] | None = head.get("retirement")
        self.commits: int = head["commits"]
        self.end: int = head["end"]
        self.digest: int = head.get("digest", secrets.randbits(32))
        """Runs over every entry from a random start, so it tells this journal's past from any other's."""
        self.named: dict[bytes, bytes | None] = {}
        self.next_offset = 0
        """In the state topic, at or before the next transaction."""
        self.last_events = -1
        """The sequence number of the newest events. A series that is anchored later needs no replay."""
        self._anchors: OrderedDict[str, Anchor] = OrderedDict()
        self._first: int = head["first"]  # The lowest sequence number without a tombstone.
        self._head_offset, self._settings_offset = head_offset, -1
        self._unsent: list[Outgoing] = []
        self._credit = 0
        self._due = -1
        self._series_per_snapshot = 1

    @property
    def floor(self) -> Anchor:
        return next(iter(self._anchors.values()), Anchor(self.end, self.next_offset))

    @property
    def has_work(self) -> bool:
        """Whether a transaction is called for, even without input."""
        return bool(self._unsent) or self._is_due

    @property
    def _is_due(self) -> bool:
        return self.floor.sequence <= self._due

    def checkpoint(self) -> Checkpoint | None:
        """None while anything is unsent."""
        if self._unsent or not (settings := self.named[SETTINGS_KEY]):
            return None
        anchors = [(name, *anchor) for name, anchor in self._anchors.items()]
        return Checkpoint(self._head_offset, self.end, self.digest, self.last_events, anchors, settings.hex())

    def resume(self, checkpoint: Checkpoint) -> None:
        self._anchors = OrderedDict((name, Anchor(*place)) for name, *place in checkpoint.anchors)
        self.last_events = checkpoint.last_events

    def anchor(self, names: Iterable[str], anchor: Anchor) -> None:
        for name in names:
            self._anchors[name] = anchor
            self._anchors.move_to_end(name)

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._anchors.pop(name, None)

    def new_series(self, events: Sequence[dict[str, Any]], engine: Engine) -> list[str]:
        """Those that the engine has just made for these events."""
        names = dict.fromkeys(map(series_of, events))
        return [name for name in names if name not in self._anchors and name in engine.names]

    def put(self, key: bytes, entry: Entry) -> None:
        (value,) = state_format.encode(entry)
        self.named[key] = value
        if key == SETTINGS_KEY:
            self._settings_offset = self.next_offset
        self._unsent.append((key, value, None))

    def add_events(
        self, events: bytes, checksums: Sequence[int], created: Iterable[str], dropped: Sequence[str]
    ) -> int:
        """No event may follow its own series' drop. Like `add_snapshot`, this returns the bytes written."""
        self.anchor(created, Anchor(self.end, self.next_offset))
        self.release(dropped)
        self.last_events = self.end
        self._credit = min(self._credit + SNAPSHOT_BYTES_PER_EVENT_BYTE * len(events), LARGEST_SNAPSHOT)
        header = {"kind": "decoded", "release": RELEASE} | ({"series": dropped} if dropped else {})
        return self._append(header, state_format.pack_events(events, checksums))

    def add_retirement(self, names: Sequence[str]) -> None:
        self.release(names)
        self._append({"kind": "retired", "series": names, "retirement": self.retirement})

    def add_snapshot(self, names: Sequence[str], snapshot: bytes) -> int:
        self.anchor(names, Anchor(self.end, self.next_offset))
        return self._append({"kind": "snapshot", "series": names}, snapshot)

    def snapshot_everything(self) -> None:
        """Make `lift_floor` go on, paid for or not, until no event so far needs replaying."""
        self._due = self.last_events

    def lift_floor(self, engine: Engine, allowance: Allowance) -> None:
        """Snapshot the series with the oldest anchors, as far as the input has paid for it."""
        start = self.end
        while (self._credit >= SNAPSHOT_BYTES or self._is_due) and not allowance.is_spent:
            oldest = islice(self._anchors.items(), self._series_per_snapshot)
            names = [name for name, anchor in oldest if anchor.sequence < start]
            if not names:
                self._credit = 0
                return
            snapshot = engine.snapshot(names)
            fitting = SNAPSHOT_BYTES * len(names) // len(snapshot)
            self._series_per_snapshot = max(
                1, min(fitting, 2 * self._series_per_snapshot, SERIES_PER_SNAPSHOT)
            )
            if len(snapshot) <= LARGEST_SNAPSHOT or len(names) == 1:
                allowance.spend(self.add_snapshot(names, snapshot))
                if self._credit >= SNAPSHOT_BYTES:
                    self._credit -= len(snapshot)

    def take_unsent(self) -> list[Outgoing]:
        """The messages for the next transaction: its entries, tombstones below the floor, and the head."""
        floor = self.floor
        doomed = range(self._first, min(floor.sequence, self._first + TOMBSTONES_PER_TRANSACTION))
        self._unsent += [(state_format.key_of(sequence), None, None) for sequence in doomed]
        self._first += len(doomed)
        if self._settings_offset < floor.offset:  # A restore that begins at the floor needs them too.
            self._unsent.append((SETTINGS_KEY, self.named[SETTINGS_KEY], None))
            self._settings_offset = self.next_offset
        self.commits += 1
        head = {
            "first": self._first,
            "floor": floor.sequence,
            "end": self.end,
            "commits": self.commits,
            "digest": self.digest,
            "offsets": [[*source, offset] for source, offset in self.offsets.items()],
            "topic_ids": self.topic_ids,
            "retirement": self.retirement,
        }
        self._head_offset = self.next_offset + len(self._unsent)
        self.next_offset = self._head_offset + 2  # The commit marker takes an offset too.
        self.put(HEAD_KEY, Entry(head))
        unsent, self._unsent = self._unsent, []
        return unsent

    def _append(self, header: dict[str, Any], body: bytes = b"") -> int:
        values = state_format.encode(Entry(header, body))
        for value in values:
            self._unsent.append((state_format.key_of(self.end), value, None))
            self.end, self.digest = self.end + 1, zlib.crc32(value, self.digest)
        return sum(map(len, values))
