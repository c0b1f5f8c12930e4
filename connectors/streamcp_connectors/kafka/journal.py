"""One partition's log in the state topic: what to append, and what may be deleted.

The log holds accepted events, retirements and snapshots, in the order in which they happened. A series is
anchored at its newest snapshot, or else at the entry that created it, and everything from the oldest anchor
(the floor) onward is kept. Applying the kept entries in order therefore rebuilds every series: whatever a
series was given before its snapshot is replaced by it. Snapshotting the oldest anchors lifts the floor.
"""

import secrets
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from typing import Any

from streamcp import Engine
from streamcp_connectors.kafka import state_format
from streamcp_connectors.kafka.messages import series_of
from streamcp_connectors.kafka.port import Outgoing, TopicPartition
from streamcp_connectors.kafka.state_format import MANIFEST_KEY, SETTINGS_KEY, Checkpoint, Entry
from streamcp_connectors.kafka.work import Allowance

RELEASE = version("streamcp")
# Each byte of events pays for this many bytes of snapshot. More would shorten a restore, and cost traffic.
SNAPSHOT_BYTES_PER_EVENT_BYTE = 1
SNAPSHOT_BYTES = 256 * 1024
SERIES_PER_SNAPSHOT = 256
LARGEST_SNAPSHOT = 4 << 20  # Unless it holds a single series.
TOMBSTONES_PER_TRANSACTION = 2000


class Journal:
    """Goes on from a stored `head`. `first` is the lowest sequence number that the topic holds."""

    def __init__(self, head: Mapping[str, Any] | None = None, first: int = 0) -> None:
        head = head or {"offsets": [], "topic_ids": {}, "end": 0, "commits": 0}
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
        self.last_events = -1
        """The sequence number of the newest events. A series that is anchored later needs no replay."""
        self._anchors: OrderedDict[str, int] = OrderedDict()
        self._first = first
        self._unsent: list[Outgoing] = []
        self._credit = 0
        self._due = -1
        self._series_per_snapshot = 1

    @property
    def floor(self) -> int:
        return next(iter(self._anchors.values()), self.end)

    @property
    def has_work(self) -> bool:
        """Whether a transaction is called for, even without input."""
        return bool(self._unsent) or self.floor <= self._due

    def checkpoint(self, high: int) -> Checkpoint | None:
        """`high` is the topic's end, just after the head and a commit marker. None while more is unsent."""
        manifest, settings = self.named.get(MANIFEST_KEY), self.named.get(SETTINGS_KEY)
        if self._unsent or not (manifest and settings):
            return None
        position = self._first, self.end, self.digest, self.last_events
        return Checkpoint(high - 2, *position, list(self._anchors.items()), manifest.hex(), settings.hex())

    def resume(self, checkpoint: Checkpoint) -> None:
        self._anchors, self.last_events = OrderedDict(checkpoint.anchors), checkpoint.last_events

    def anchor(self, names: Iterable[str], sequence: int) -> None:
        for name in names:
            self._anchors[name] = sequence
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
        self._unsent.append((key, value, None))

    def add_events(
        self, events: bytes, checksums: Sequence[int], created: Iterable[str], dropped: Sequence[str]
    ) -> int:
        """No event may follow its own series' drop. Like `add_snapshot`, this returns the bytes written."""
        self.anchor(created, self.end)
        self.release(dropped)
        self.last_events = self.end
        self._credit = min(self._credit + SNAPSHOT_BYTES_PER_EVENT_BYTE * len(events), LARGEST_SNAPSHOT)
        header = {"kind": "decoded", "release": RELEASE} | ({"series": dropped} if dropped else {})
        return self._append(header, state_format.pack_events(events, checksums))

    def add_retirement(self, names: Sequence[str]) -> None:
        self.release(names)
        self._append({"kind": "retired", "series": names, "retirement": self.retirement})

    def add_snapshot(self, names: Sequence[str], snapshot: bytes) -> int:
        self.anchor(names, self.end)
        return self._append({"kind": "snapshot", "series": names}, snapshot)

    def snapshot_everything(self) -> None:
        """Make `lift_floor` go on, paid for or not, until no event so far needs replaying."""
        self._due = self.last_events

    def lift_floor(self, engine: Engine, allowance: Allowance) -> None:
        """Snapshot the series with the oldest anchors, as far as the input has paid for it."""
        start = self.end
        while (self._credit >= SNAPSHOT_BYTES or self.floor <= self._due) and not allowance.is_spent:
            oldest = islice(self._anchors.items(), self._series_per_snapshot)
            names = [name for name, sequence in oldest if sequence < start]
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
        self.commits += 1
        head = {
            "floor": self.floor,
            "end": self.end,
            "commits": self.commits,
            "digest": self.digest,
            "offsets": [[*source, offset] for source, offset in self.offsets.items()],
            "topic_ids": self.topic_ids,
            "retirement": self.retirement,
        }
        doomed = range(self._first, min(self.floor, self._first + TOMBSTONES_PER_TRANSACTION))
        self._first += len(doomed)
        self._unsent += [(state_format.key_of(sequence), None, None) for sequence in doomed]
        self.put(state_format.HEAD_KEY, Entry(head))
        unsent, self._unsent = self._unsent, []
        return unsent

    def _append(self, header: dict[str, Any], body: bytes = b"") -> int:
        values = state_format.encode(Entry(header, body))
        for value in values:
            self._unsent.append((state_format.key_of(self.end), value, None))
            self.end, self.digest = self.end + 1, zlib.crc32(value, self.digest)
        return sum(map(len, values))
