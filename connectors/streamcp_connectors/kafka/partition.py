"""One partition number's engine, kept in step with its journal. Nothing here talks to a broker."""

import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Reversible
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, cast

from streamcp import Engine, Settings
from streamcp.errors import EventError, ExpiryWarning, StateError
from streamcp.events import Counts
from streamcp_connectors.kafka import messages, state_format
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.inbox import Inbox
from streamcp_connectors.kafka.journal import TRANSACTION_BYTES, Journal
from streamcp_connectors.kafka.messages import MAX_OUTPUT_BYTES, series_of
from streamcp_connectors.kafka.port import KeyValue, Message
from streamcp_connectors.kafka.state_format import Entry
from streamcp_connectors.kafka.stored_log import StoredLog
from streamcp_connectors.kafka.topics import partition_count_changed
from streamcp_connectors.kafka.warm_start import WarmStart

STEP_MESSAGES = 2500
# Any message may bring in a warm series, so small steps keep a transaction's snapshots near their cap.
WARM_STEP_MESSAGES = 200
UNTIL_RETIREMENT = "events_until_check"


@dataclass
class Work:
    """What one partition adds to a transaction."""

    number: int
    consumed: int = 0
    input_bytes: int = 0
    outputs: list[KeyValue] = field(default_factory=list)
    settlements: list[KeyValue] = field(default_factory=list)
    dead_letters: list[KeyValue] = field(default_factory=list)
    state: list[KeyValue] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)
    created: list[str] = field(default_factory=list)
    retired: int = 0


class Partition:
    """Starts from `log`. Call `replay` until `restored` is true, then `process`."""

    def __init__(
        self,
        number: int,
        partition_count: int,
        config: Config,
        settings: Settings,
        log: StoredLog,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.number = number
        self.engine = Engine.from_settings(settings)
        self.engine.retire_only_on_request()
        self.journal = Journal(*log.span())
        self.restored = False
        self._counted: Counter[str | float] = Counter()
        if settings.retire_after is not None:
            self.journal.retirement = self.engine.retirement
        self._warm_start = warm_start
        self._replay_steps: Iterator[None] = iter(())

        newest = log.newest()
        if newest is None or log.manifest is None:
            header = {"kind": "manifest", "group": config.group, "partitions": partition_count}
            self.journal.add_manifest(Entry(header, self.engine.snapshot([])))
            return
        stored = log.manifest.header
        if stored["partitions"] != partition_count:
            raise partition_count_changed(f"from {stored['partitions']} to {partition_count}")
        if stored["group"] != config.group:
            raise StateError(f"it belongs to group {stored['group']!r}")
        if newest.header["offsets"].keys().isdisjoint(config.inputs):
            inputs = ", ".join(newest.header["offsets"])
            raise StateError(f"it was built from other input topics ({inputs}): use another group")
        self.engine.restore(log.manifest.body)  # It holds no series: this checks the settings.
        self.journal.offsets = newest.header["offsets"]
        if self.journal.retirement:
            self.journal.retirement = newest.header.get("retirement", self.journal.retirement)
        self._replay_steps = self._replay_from(log, newest.header["floor"])

    def replay(self, deadline: float) -> None:
        """Go through stored entries, at least one, until `deadline` on the monotonic clock."""
        with warnings.catch_warnings(action="ignore", category=ExpiryWarning):
            for _ in self._replay_steps:
                if time.monotonic() >= deadline:
                    return
        if self.journal.retirement:
            self.engine.retirement = self.journal.retirement
        self.take_counts()
        self.restored = True

    def take_counts(self) -> dict[str | float, int]:
        """The ledger's counts, and the hits by level, since the last call. This visits every series."""
        before, self._counted = self._counted, _flat(self.engine.counts)
        return {name: count - before[name] for name, count in self._counted.items()}

    def process(self, inbox: Inbox, drained: Collection[str], limit: int) -> Work:
        """Feed up to `limit` waiting messages. Memory is then ahead of Kafka until the work is committed."""
        work = Work(self.number)
        while work.consumed < limit and self.journal.unsent_bytes < TRANSACTION_BYTES:
            step = min(limit - work.consumed, WARM_STEP_MESSAGES if self._warm_start else STEP_MESSAGES)
            if clock := self.journal.retirement:
                step = min(step, max(1, clock[UNTIL_RETIREMENT]))
            if not (taken := inbox.take(step, drained)):
                break
            self._feed(taken, work)
            if clock and clock[UNTIL_RETIREMENT] <= 0:
                self._retire(work)
        if work.consumed:
            self.journal.lift_floor(self.engine)
            work.state = self.journal.take_unsent()
            work.offsets = dict(self.journal.offsets)
        return work

    def _feed(self, taken: list[Message], work: Work) -> None:
        keys, values = [each[3] or b"" for each in taken], [each[4] or b"" for each in taken]
        events, causes = messages.events_of(keys, values)
        places = messages.without(range(len(taken)), causes)
        if self._warm_start:
            work.created += self._start_warm(self._warm_start, events)

        known = len(self.engine.names)
        batch = self.engine.feed(events)
        created = self._series_after(known)
        causes |= {places[index]: error.cause for index, error in batch.refusals}
        accepted = messages.without(keys, causes), messages.without(values, causes)
        for topic, offset in {each[1]: each[2] for each in taken}.items():
            self.journal.offsets[topic] = offset + 1
        if self.journal.retirement:
            self.journal.retirement[UNTIL_RETIREMENT] -= len(taken) - len(causes)
        work.input_bytes += self.journal.add_events(*accepted, created)

        outputs = messages.keyed_by_series(batch.records)
        oversized = {index for index, (_, value) in enumerate(outputs) if len(value) > MAX_OUTPUT_BYTES}
        for index in oversized:
            causes[places[batch.sources[index]]] = (
                f"its record has {len(outputs[index][1])} bytes, too many to send"
            )
        work.outputs += messages.without(outputs, oversized)
        work.dead_letters += [
            messages.dead_letter(taken[at], self.number, causes[at]) for at in sorted(causes)
        ]
        work.consumed += len(taken)
        work.settlements += messages.keyed_by_series(batch.settlements)
        work.created += created

    def _start_warm(self, warm_start: WarmStart, events: list[dict[str, Any]]) -> list[str]:
        started = []
        for event in events:
            try:
                name = series_of(event)
            except EventError:
                continue  # The engine is about to refuse it.
            if name not in self.engine.names and (snapshot := warm_start.snapshot(name)):
                try:
                    self.engine.restore(snapshot)
                except StateError:
                    continue  # The engine holds all the series that it may, and will refuse the event.
                self.journal.add_snapshot([name], snapshot)
                self._counted.update(_flat(warm_start.counts(snapshot)))
                started.append(name)
        return started

    def _retire(self, work: Work) -> None:
        """Runs on the engine's own count of events, so that batches and restarts change nothing."""
        names = self.engine.retire()
        self.journal.retirement = self.engine.retirement
        self.journal.add_retirement(names)
        work.retired += len(names)

    def _replay_from(self, log: StoredLog, floor: int) -> Iterator[None]:
        # About half of the kept input is for series that a later entry replaces or retires. It is skipped.
        replaced_at: dict[str, int] = {}
        for sequence, entry in log.entries(floor):
            replaced_at |= dict.fromkeys(entry.header.get("series", ()), sequence)
            yield
        for sequence, entry in log.entries(floor, drain=True):
            self._apply(sequence, entry, replaced_at)
            yield

    def _apply(self, sequence: int, entry: Entry, replaced_at: Mapping[str, int]) -> None:
        match entry.header["kind"]:
            case "events":
                known = len(self.engine.names)
                events, _ = messages.events_of(*state_format.unpack_messages(entry.body))
                self.engine.feed([each for each in events if replaced_at.get(series_of(each), -1) < sequence])
                self.journal.anchor(self._series_after(known), sequence)
            case "snapshot":
                self.engine.restore(entry.body)
                self.journal.anchor(entry.header["series"], sequence)
            case "retired":
                self.engine.retirement = entry.header["retirement"]
                self.engine.replay_retirement(entry.header["series"])
                self.journal.release(entry.header["series"])
            case kind:
                raise StateError(f"it has an entry of the unknown kind {kind!r}: upgrade streamcp")

    def _series_after(self, known: int) -> list[str]:
        series = cast(Reversible[str], self.engine.names)
        return list(islice(reversed(series), len(self.engine.names) - known))


def _flat(counts: Counts) -> Counter[str | float]:
    flat = dict(counts)
    hits = flat.pop("hits")
    return Counter({**flat, **hits})
