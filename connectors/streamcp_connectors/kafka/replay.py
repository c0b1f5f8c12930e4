"""Rebuilds a partition's engine from its stored log, and checks it against the records that were sent."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from streamcp import Engine, Settings
from streamcp.errors import StateError
from streamcp.state import within_ranges
from streamcp_connectors.kafka import journal, messages, state_format, version_1
from streamcp_connectors.kafka.cache import Home
from streamcp_connectors.kafka.journal import Anchor, Journal
from streamcp_connectors.kafka.state_format import MANIFEST_KEY, SETTINGS_KEY, Entry
from streamcp_connectors.kafka.stored_log import StoredLog

log = logging.getLogger(__name__)

# The sequence number from which some settings held, and those settings as `Engine`'s keywords.
Period = tuple[int, dict[str, Any]]


def keywords_of(settings: Settings) -> dict[str, Any]:
    """A model's path is left out, since it may differ from one worker to the next."""
    return {name: value for name, value in settings.keywords().items() if name != "model"}


def model_of(settings: Settings) -> dict[str, Any]:
    """The keyword that `keywords_of` leaves out, if there is one."""
    return {name: value for name, value in settings.options.items() if name == "model"}


def chosen_keywords(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.keywords().items() if name in settings.chosen}


def with_settings(engine: Engine, keywords: Mapping[str, Any], home: Home) -> Engine:
    """The same series under other settings, if their calibration allows it."""
    if changes := _changes(engine.settings, keywords):
        engine = home.changed(engine, changes)
    engine.retire_only_on_request()
    return engine


def _changes(settings: Settings, keywords: Mapping[str, Any]) -> dict[str, Any]:
    ours = settings.keywords()
    theirs = Settings.of(**ours | within_ranges(keywords)).keywords()
    return {name: value for name, value in theirs.items() if value != ours.get(name)}


class Replay:
    """Iterate over `steps`. `engine` is then as it was last committed, under the settings of that time.

    With `only`, it may lack the other series, or hold them wrong.
    """

    def __init__(
        self,
        stored: StoredLog,
        head: Mapping[str, Any],
        settings: Settings,
        recompute: bool,
        home: Home,
        only: Set[str] | None = None,
    ) -> None:
        self.journal = Journal(head, stored.head_offset)
        self.journal.named |= stored.named_values
        self._home, self._only = home, only
        self.recomputed = False
        """Whether the engine may hold other intervals than were sent."""
        self._stored, self._start, self._recompute = stored, head["floor"], recompute
        self.periods = _periods(stored, settings)
        while self.periods[1:] and self.periods[1][0] <= self._start:
            del self.periods[0]
        if stored.checkpoint and home.engine:
            self._start = stored.checkpoint.end
            self.journal.resume(stored.checkpoint)
            self.engine = with_settings(home.engine, self.periods[-1][1], home)
        else:
            self.engine = home.new(chosen_keywords(settings) | _changes(settings, self.periods[0][1]))
            self.engine.retire_only_on_request()

    def steps(self) -> Iterator[None]:
        # About half of the kept events are for series that a later entry replaces, drops or retires.
        replaced_at: dict[str, int] = {}
        for at, entry in self._stored.entries(self._start, self.journal.end):
            replaced_at |= dict.fromkeys(entry.header.get("series", ()), at.sequence)
            yield
        later = [] if self._stored.checkpoint else self.periods[1:]
        for at, entry in self._stored.entries(self._start, self.journal.end, drain=True):
            while later and later[0][0] <= at.sequence:
                self.engine = with_settings(self.engine, later.pop(0)[1], self._home)
            self._apply(at, entry, replaced_at)
            yield
        for _, keywords in later:
            self.engine = with_settings(self.engine, keywords, self._home)

    def _apply(self, at: Anchor, entry: Entry, replaced_at: Mapping[str, int]) -> None:
        match entry.header["kind"]:
            case "decoded":
                events, checksums = state_format.unpack_events(entry.body)
                needed = self._needed(events, at.sequence, replaced_at)
                if self._feed([events[each] for each in needed], at) != [checksums[each] for each in needed]:
                    self._differs(entry.header["release"])
                self.engine.drop(dropped := entry.header.get("series", ()))
                self.journal.release(dropped)
            case "events":
                events = version_1.events_of(entry.body)
                self._feed([events[each] for each in self._needed(events, at.sequence, replaced_at)], at)
                self.recomputed = True
            case "snapshot":
                if self._only is None or not self._only.isdisjoint(entry.header["series"]):
                    self.engine.restore(entry.body)
                self.journal.anchor(entry.header["series"], at)
            case "retired":
                self.engine.retirement = entry.header["retirement"]
                self.engine.replay_retirement(entry.header["series"])
                self.journal.release(entry.header["series"])
            case kind:
                raise StateError(f"it has an entry of the unknown kind {kind!r}: upgrade streamcp")

    def _needed(
        self, events: Sequence[dict[str, Any]], sequence: int, replaced_at: Mapping[str, int]
    ) -> list[int]:
        return [
            at
            for at, name in enumerate(map(messages.series_of, events))
            if replaced_at.get(name, -1) < sequence and (self._only is None or name in self._only)
        ]

    def _feed(self, events: list[dict[str, Any]], at: Anchor) -> list[int]:
        """Returns the checksums of their records."""
        known = len(self.engine.names)
        batch = self.engine.feed(events)
        for _, error in batch.refusals[:1]:
            log.warning("%d stored events are now refused: %s", len(batch.refusals), error.cause)
        if len(self.engine.names) != known:
            self.journal.anchor(self.journal.new_series(events, self.engine), at)
        self.journal.last_events = at.sequence
        return messages.checksums(messages.keyed_by_series(batch.records), batch.sources, len(events))

    def _differs(self, release: str) -> None:
        if release != journal.RELEASE and not self._recompute:
            raise StateError(
                f"release {release} left events there for which release {journal.RELEASE} gives other "
                f"intervals than were sent. Start {release} again, and stop all its workers with SIGTERM, "
                "which snapshots every series (a large group may need a longer --stop-timeout). "
                "Or accept this with --recompute"
            )
        # Within one release, only another processor or maths library can do this. A failover must not stop.
        if not self.recomputed:
            log.warning(
                "partition %d: its latest events now give other intervals than were sent", self._stored.number
            )
        self.recomputed = True


def _periods(stored: StoredLog, settings: Settings) -> list[Period]:
    if entry := stored.named(SETTINGS_KEY):
        return [(start, keywords) for start, keywords in entry.header["periods"]]
    manifest = stored.named(MANIFEST_KEY)
    assert manifest is not None
    free = {name: value for name, value in settings.keywords().items() if name in version_1.FREE_SETTINGS}
    return [(0, keywords_of(Engine.from_snapshot(manifest.body, **free, **model_of(settings)).settings))]
