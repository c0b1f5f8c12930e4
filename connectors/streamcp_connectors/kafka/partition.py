"""One partition number's engine, kept in step with its journal. Nothing here talks to a broker."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

import orjson

from streamcp import Counts, Settings
from streamcp.engine import series_counts
from streamcp.errors import EventError, FeedWarning, StateError
from streamcp_connectors.kafka import group, messages, positions
from streamcp_connectors.kafka.cache import Home
from streamcp_connectors.kafka.decoding import MAX_INPUT_BYTES, Decoded, Decoder
from streamcp_connectors.kafka.inbox import Inbox
from streamcp_connectors.kafka.messages import MAX_OUTPUT_BYTES, is_drop, series_of
from streamcp_connectors.kafka.port import Commit, Message, RegistryUnavailableError, TopicPartition
from streamcp_connectors.kafka.replay import Replay, chosen_keywords, keywords_of, with_settings
from streamcp_connectors.kafka.state_format import MANIFEST_KEY, SETTINGS_KEY, Entry, commit_metadata
from streamcp_connectors.kafka.stored_log import StoredLog
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.warm_start import WarmStart
from streamcp_connectors.kafka.work import Work

# A step is one call of the engine. A long one is faster for each event, and takes more memory.
STEP_MESSAGES, STEP_BYTES = 5000, 1 << 20
# With a file, any message may have to load its series, and a long step would outlast the transaction.
SHORT_STEP_MESSAGES = 400
UNTIL_RETIREMENT = "events_until_check"
_DROP = b'"action":"drop"'  # As decoded events spell it.

Sources = Collection[TopicPartition]


class Partition:
    """Starts from `stored`. Call `replay` until `restored` is true, and `settle`.

    Then each transaction is `route`, `process` and `finish`. Memory is ahead of Kafka until it is committed.
    """

    def __init__(
        self,
        stored: StoredLog,
        layout: Layout,
        settings: Settings,
        decoder: Decoder,
        warm_start: WarmStart | None,
        home: Home,
    ) -> None:
        config = layout.config
        self.number, self.home = stored.number, home
        self.restored = False
        self.committed: Mapping[TopicPartition, Commit] | None = None
        """What the group held when it last agreed with this memory."""
        self._decoder, self._warm_start, self._is_routed = decoder, warm_start, bool(config.repartition)
        self._stamps = config.output_timestamp == "input"
        self._counted: Counter[str | float] = Counter()
        self._gaps: list[tuple[str, int]] = []
        self._moved = False  # Whether `settle` changed the offsets, which must then be committed.
        self._saved_commits, self._saved_at = -1, -math.inf
        self._restoring: Iterator[None] = iter(())

        if (head := stored.head()) is None:
            self.journal = group.new_journal(config, settings, layout.count)
            self.engine = with_settings(home.new(chosen_keywords(settings)), {}, home)
            return
        if manifest := stored.named(MANIFEST_KEY):  # If the read skipped it, an earlier owner checked it.
            group.check_manifest(manifest, config, settings, layout.count)
        replay = Replay(stored, head, settings, config.recompute, home)
        self.journal, self.engine = replay.journal, replay.engine
        topics = {topic for topic, _ in self.journal.offsets}
        if topics and topics.isdisjoint(config.sources):
            raise StateError(
                f"it was built from other input topics ({', '.join(sorted(topics))}): use another group"
            )
        self._restoring = self._restore(replay, settings, stored.named(SETTINGS_KEY) is not None)

    def _restore(self, replay: Replay, settings: Settings, has_periods: bool) -> Iterator[None]:
        yield from replay.steps()
        self.engine = with_settings(replay.engine, settings.keywords(), self.home)
        if self.engine is not replay.engine or not has_periods:
            periods = [*replay.periods, (self.journal.end, keywords_of(settings))]
            self.journal.put(SETTINGS_KEY, Entry({"periods": periods}))
        if replay.recomputed:
            self.journal.snapshot_everything()

    def replay(self, deadline: float) -> None:
        """Go through stored entries, at least one, until `deadline` on the monotonic clock."""
        with warnings.catch_warnings(action="ignore", category=FeedWarning):
            for _ in self._restoring:
                if time.monotonic() >= deadline:
                    return
        if self.engine.settings.retire_after is None:
            self.journal.retirement = None
        elif self.journal.retirement:
            self.engine.retirement = self.journal.retirement
        else:
            self.journal.retirement = self.engine.retirement
        self.take_counts()
        self.restored = True

    def settle(
        self,
        layout: Layout,
        ranges: Mapping[TopicPartition, range],
        committed: Mapping[TopicPartition, Commit],
    ) -> None:
        before = self.journal.offsets, self.journal.topic_ids
        self._gaps = positions.settle(self.journal, layout, ranges, committed)
        self._moved = before != (self.journal.offsets, self.journal.topic_ids)
        self.committed = None if self._moved else committed

    @property
    def has_work(self) -> bool:
        """Whether it needs a transaction, even without input."""
        return self._moved or self.journal.has_work

    def save(self, every: float = 0.0) -> None:
        """Write committed state to its file, unless that was done in the last `every` seconds."""
        is_due = self._saved_commits != self.journal.commits and time.monotonic() - self._saved_at >= every
        if self.home.engine and is_due and (checkpoint := self.journal.checkpoint()):
            self.home.save(checkpoint)
            self._saved_commits, self._saved_at = self.journal.commits, time.monotonic()

    def take_counts(self) -> dict[str | float, int]:
        """The ledger's counts, and the hits by level, since the last call. This visits every series."""
        before, self._counted = self._counted, _flat(self.engine.counts)
        return {name: count - before[name] for name, count in self._counted.items()}

    def statuses(self) -> Counter[str]:
        """How many series have each status. This visits every series."""
        return Counter(self.engine.status()["status"] if self.engine.names else ())

    def route(self, work: Work, inbox: Inbox, drained: Sources, limit: int) -> None:
        """Pass up to `limit` input messages on to the repartition topic."""
        while limit > 0 and (step := self._take(work, inbox, drained, min(limit, STEP_MESSAGES))):
            taken, decoded = step
            events, text, causes = decoded
            self._advance(work, inbox, taken)
            for place, event in zip(decoded.places, events, strict=True):
                try:
                    series, value = series_of(event), orjson.dumps(event)
                    if len(value) > MAX_INPUT_BYTES:
                        raise EventError(
                            f"as JSON it has {len(value)} bytes, and the limit is {MAX_INPUT_BYTES}"
                        )
                    work.routed.append(messages.routed(taken[place], series, value))
                except EventError as error:
                    causes[place] = error.cause
            work.allowance.spend(len(text))
            self._refuse(work, taken, causes, is_routed=False)
            work.consumed += len(causes)
            limit -= len(taken)

    def process(self, work: Work, inbox: Inbox, drained: Sources, limit: int) -> None:
        """Feed up to `limit` waiting messages."""
        self.journal.lift_floor(self.engine, work.allowance)  # First, or a backlog would leave it no room.
        while limit > 0:
            size = min(limit, SHORT_STEP_MESSAGES if self._warm_start or self.home.engine else STEP_MESSAGES)
            if clock := self.journal.retirement:
                size = min(size, max(1, clock[UNTIL_RETIREMENT]))
            if not (step := self._take(work, inbox, drained, size)):
                break
            taken, decoded = step
            decoded = decoded.before(_first_return(decoded))
            if self._warm_start:
                decoded = decoded.before(self._start_warm(self._warm_start, decoded, work))
            inbox.put_back(taken[decoded.size :])
            del taken[decoded.size :]
            self._advance(work, inbox, taken)
            self._feed(taken, decoded, work)
            if clock and clock[UNTIL_RETIREMENT] <= 0:
                self._retire(work)
            limit -= len(taken)

    def finish(self, work: Work) -> bool:
        """Add the state and the offsets, if there is anything to commit."""
        if not (work.taken or self.has_work):
            return False
        self.journal.lift_floor(self.engine, work.allowance)
        start = self.journal.floor.offset  # Without series, it would move past the head that is sent next.
        work.state = self.journal.take_unsent()
        work.gaps, self._gaps, self._moved = self._gaps, [], False
        metadata = commit_metadata(self.journal.commits, start)
        work.commits = {source: Commit(at, metadata) for source, at in self.journal.offsets.items()}
        work.follows, self.committed = self.committed, work.commits
        return True

    def _take(
        self, work: Work, inbox: Inbox, drained: Sources, limit: int
    ) -> tuple[list[Message], Decoded] | None:
        if work.allowance.is_spent or not (
            taken := inbox.take(min(limit, inbox.fitting(STEP_BYTES)), drained)
        ):
            return None
        try:
            return taken, self._decoder.decode(taken, self.engine.names)
        except RegistryUnavailableError:
            inbox.put_back(taken)
            return None

    def _advance(self, work: Work, inbox: Inbox, taken: list[Message]) -> None:
        for source, offset in dict(map(itemgetter(1, 2), taken if inbox.sources[1:] else taken[-1:])).items():
            self.journal.offsets[source] = offset + 1
        work.taken += len(taken)

    def _feed(self, taken: list[Message], decoded: Decoded, work: Work) -> None:
        events, text, causes = decoded
        places, known = decoded.places, len(self.engine.names)
        if doomed := self.engine.names & _dropped(decoded):
            self._counted.subtract(_flat(series_counts(self.engine, doomed)))
        batch = self.engine.feed(events)
        outputs = messages.keyed_by_series(batch.records)
        refused = {index: error.cause for index, error in batch.refusals}
        if accepted := messages.without(events, refused):
            text = orjson.dumps(accepted) if refused else text
            checksums = messages.without(messages.checksums(outputs, batch.sources, len(events)), refused)
            has_grown = len(self.engine.names) + len(batch.dropped) > known
            created = self.journal.new_series(accepted, self.engine) if has_grown else []
            work.allowance.spend(self.journal.add_events(text, checksums, created, batch.dropped))
            work.input_bytes += len(text)
            work.created += created
        if self.journal.retirement:
            self.journal.retirement[UNTIL_RETIREMENT] -= len(accepted)

        causes |= {places[index]: cause for index, cause in refused.items()}
        sizes = list(map(len, map(itemgetter(1), outputs)))
        if max(sizes, default=0) <= MAX_OUTPUT_BYTES and not (self._stamps or any(map(itemgetter(5), taken))):
            work.outputs += outputs
        else:
            for (key, value, _), index in zip(outputs, batch.sources, strict=True):
                message = taken[places[index]]
                if len(value) > MAX_OUTPUT_BYTES:
                    causes[places[index]] = f"its record has {len(value)} bytes, too many to send"
                    continue
                work.outputs.append((key, value, messages.carried(message[5]) if message[5] else None))
                if self._stamps:
                    work.timestamps.append(max(0, messages.origin(message, self._is_routed)[3]))
        self._refuse(work, taken, causes, self._is_routed)
        settlements = messages.keyed_by_series(batch.settlements)
        work.allowance.spend(sum(sizes) + sum(map(len, map(itemgetter(1), settlements))))
        work.consumed += len(taken)
        work.settlements += settlements

    def _refuse(self, work: Work, taken: list[Message], causes: Mapping[int, str], is_routed: bool) -> None:
        if causes and not work.dead_letters:
            work.refused_fields = self._decoder.fields(taken[min(causes)])
        letters = [messages.dead_letter(taken[at], causes[at], is_routed) for at in sorted(causes)]
        work.allowance.spend(sum(len(letter[1] or b"") for letter in letters))
        work.dead_letters += letters

    def _start_warm(self, warm_start: WarmStart, decoded: Decoded, work: Work) -> int:
        """Load the saved series that one step has room for. Returns how many messages that serves.

        Steps are kept small, so that under --state-dir a series gets its events before it leaves memory.
        """
        loaded = 0
        for place, name, event in _named(decoded):
            if name in self.engine.names or name not in warm_start.names or is_drop(event):
                continue
            if loaded and (loaded >= STEP_BYTES or work.allowance.is_spent):
                return place
            snapshot = warm_start.snapshot(name)
            try:
                self.engine.restore(snapshot)
            except StateError as error:
                if error.path:
                    raise
                continue  # The engine holds all the series that it may, and will refuse the event.
            loaded += len(snapshot)
            work.allowance.spend(self.journal.add_snapshot([name], snapshot))
            self._counted.update(_flat(warm_start.counts(name)))
            work.created.append(name)
        return decoded.size

    def _retire(self, work: Work) -> None:
        """Runs on the engine's own count of events, so that batches and restarts change nothing."""
        names = self.engine.retire()
        self.journal.retirement = self.engine.retirement
        self.journal.add_retirement(names)
        work.retired += len(names)


def _named(decoded: Decoded) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each event, after its message's place and its series."""
    for place, event in zip(decoded.places, decoded.events, strict=True):
        with suppress(EventError):  # The engine is about to refuse it.
            yield place, series_of(event), event


def _dropped(decoded: Decoded) -> set[str]:
    return {name for _, name, event in _named(decoded) if is_drop(event)} if _DROP in decoded.json else set()


def _first_return(decoded: Decoded) -> int:
    """The place of the first message for a series that an earlier one drops. A journal entry ends there."""
    dropped = set()
    for place, name, event in _named(decoded) if _DROP in decoded.json else ():
        if name in dropped:
            return place
        if is_drop(event):
            dropped.add(name)
    return decoded.size


def _flat(counts: Counts) -> Counter[str | float]:
    flat = dict(counts)
    hits = flat.pop("hits")
    return Counter({**flat, **hits})
