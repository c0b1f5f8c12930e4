"""What every way into an engine shares: the series, the compiled methods, the counts and their saving."""

from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError, SettingsError, StateError
from streamcp.events.decoding import Decoder
from streamcp.events.encoding import Encoder
from streamcp.events.fields import no_distribution
from streamcp.events.names import Names
from streamcp.events.records import REFUSED, ByLevel, Counts, Record, total_counts
from streamcp.fleet.notices import Notice, take_notices, warn_of
from streamcp.fleet.retirement import Retirement
from streamcp.fleet.turns import Turns
from streamcp.ledger import access
from streamcp.ledger.binding import Methods, Runner
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import SETTLEMENT_FIELDS, SETTLEMENTS
from streamcp.ledger.store import Store
from streamcp.methods.base.interface import Plan
from streamcp.paths.book import PathBook
from streamcp.settings.settings import Settings
from streamcp.settings.spans import span_length
from streamcp.state.database import Database
from streamcp.state.format import VERSION, encode_state
from streamcp.state.loading import load_series
from streamcp.state.records import record_layout, record_type
from streamcp.state.saving import series_parts
from streamcp.state.schema import versions


class Events(Protocol):
    def __getitem__(self, row: int, /) -> Mapping[str, Any]: ...


class Fleet:
    def __init__(self, settings: Settings, plan: Plan | None = None, store: Store | None = None) -> None:
        """`plan` stands in for the method's own, as when training replays history to record its contexts."""
        self.settings = settings
        self.turns = Turns()
        self.methods = Methods(settings, plan or settings.plan())
        if settings.quantiles and (settings.sets_only or not self.methods.plan.quantiles):
            raise SettingsError(no_distribution(settings, "quantiles"))
        self.store = store or Store(settings.max_series, len(settings.levels))
        self.record_type = record_type(len(settings.levels))
        self.encoder = Encoder(settings, self.methods, self.store)
        self.paths = PathBook(settings, self.store) if settings.paths else None
        self.decoder = Decoder(settings, self.encoder)
        self.names = Names(settings.names)
        self.first_values: dict[str, str] = {}
        """Of the unread fields that are named like a series, in events that have none."""
        self.retirement = Retirement()
        self.retires = settings.retire_after is not None  # Whether as events pass.
        self.warns_of_gaps = True
        self._notices: list[Notice] | None = None
        self.bookmark: dict[str, Any] = {}
        # Refusals and the counts of retired series. All other counts live in their series.
        self.tally = np.zeros(REFUSED + 1 + len(settings.levels), np.int64)
        self.unjudged = np.zeros(len(settings.levels), np.int64)
        """Of the retired series' forecasts, those that were sent before a level existed."""

    def new_runner(self) -> Runner:
        return Runner(self.settings, self.methods, self.store)

    def set_limits(self, runner: Runner, index: int) -> None:
        """Before the events of one series, if the engine has sums with limits of their own."""
        runner.run[["lowest", "highest"]] = self.settings.limits_of(self.store.names[index])

    def give_warnings(self, runner: Runner, of_gaps: bool = True) -> None:
        notices = take_notices(self.settings, self.store, runner, of_gaps and self.warns_of_gaps)
        if self._notices is None:
            warn_of(notices)
        else:
            self._notices += notices

    @contextmanager
    def warning_once(self) -> Iterator[None]:
        """For a call that takes several steps: one warning of each kind, at its end."""
        if self._notices is not None:
            yield
            return
        notices = self._notices = list[Notice]()
        try:
            yield
        finally:
            self._notices = None
        warn_of(notices)

    @property
    def held(self) -> KeysView[str]:
        """The names of all series, oldest first."""
        return self.store.indices.keys()

    def each(self, names: Iterable[str]) -> Iterator[str]:
        """For going through many series. A series' place may not be kept past its step."""
        return iter(names)

    def heads(self) -> NDArray[Any]:
        """`Store.heads`, in the order of `held`."""
        return self.store.heads()[[self.store.indices[name] for name in self.held]]

    def records(self, names: Sequence[str] | None = None) -> NDArray[Any]:
        """All that counts, status and retiring need of these series, or of those `held`."""
        indices = [self.store.indices[name] for name in (self.held if names is None else names)]
        records = np.zeros(len(indices), self.record_type)
        records["summary"], records["head"] = (
            self.new_runner().summaries(indices),
            self.store.heads()[indices],
        )
        return records

    def counts(self, names: Iterable[str] | None = None) -> Counts:
        """The whole engine's, or only those of the named series."""
        if names is None:
            heads, tally, unjudged = self.heads(), self.tally, self.unjudged
        else:
            places = [self.store.indices[name] for name in names]
            heads, tally, unjudged = self.store.heads()[places], 0 * self.tally, 0 * self.unjudged
        totals, levels = (tally + total_counts(heads)).tolist(), self.settings.levels
        judged = totals[0] - unjudged - heads["unjudged"].sum(axis=0)
        hits, judged = (
            ByLevel(zip(levels, each, strict=True)) for each in (totals[REFUSED + 1 :], judged.tolist())
        )
        return Counts(*totals[: REFUSED + 1], hits=hits, judged=judged)  # type: ignore[misc]

    def settlements(self, runner: Runner, events: Events) -> list[Record]:
        """The monitor's records of what these events, just applied, have settled."""
        rows = sorted(runner.take(SETTLEMENTS, len(SETTLEMENT_FIELDS)).tolist(), key=itemgetter(0))
        return [self.decoder.settlement(events[int(row[0])], row) for row in rows]

    def forget_if_new(self, series: object) -> None:
        """After a refusal: give back the place that the event's series was given."""
        with suppress(EventError):  # The name itself was refused.
            self.store.drop_unopened([label_text("series", series)])

    def count_toward_retiring(self, events: int) -> None:
        if self.retires:
            self.retirement.events_until_check -= events
            if self.retirement.events_until_check <= 0:
                self.retire()

    def drop(self, names: list[str]) -> None:
        self.store.drop(names)
        if "" in names:
            self.first_values = {}

    def retire(self) -> list[str]:
        if self.settings.retire_after is None:
            return []
        heads, names = self.heads(), list(self.held)
        rows = self.retirement.quiet_rows(heads["series"], span_length(self.settings.retire_after))
        if self.retirement.heard is not None:
            self.mark_heard(self.retirement.heard)
        quiet = [names[row] for row in rows]
        if quiet:
            self.tally += total_counts(heads[rows])
            self.unjudged += heads[rows]["unjudged"].sum(axis=0)
            self.drop(quiet)
            self.store.labels.keep(self.label_keys(list(self.held)))
        return quiet

    def mark_heard(self, clock: float) -> None:
        access.mark_heard(self.store.root, 0, self.store.place_count, clock)

    def pieces(self, series: Iterable[object] | None) -> Iterator[bytes]:
        """The snapshot of the named series, or of the whole engine."""
        wanted = list(
            self.held if series is None else dict.fromkeys(label_text("series", name) for name in series)
        )
        self.store.drop_unopened(wanted)
        names = [name for name in wanted if name in self.held]
        header = self._header(names, is_whole=series is None) | {"series": names}
        if series is None:
            header["bookmark"] = self.bookmark
        return encode_state(header, map(self.all_parts, self.each(names)))

    def all_parts(self, name: str) -> dict[int, bytes]:
        return series_parts(self.store, name)

    def write_series(self, database: Database, names: Sequence[str]) -> None:
        for name, record in zip(names, self.records(names), strict=True):
            database.write(name, record.tobytes(), series_parts(self.store, name))

    def write_header(self, database: Database) -> None:
        header = self._header(list(self.held), is_whole=True)
        database.set_note(
            "header", header | {"version": VERSION, "record": record_layout(len(self.settings.levels))}
        )
        database.set_note("bookmark", self.bookmark)

    def write(self, database: Database) -> None:
        """The whole engine, to an empty database."""
        self.store.drop_unopened(list(self.held))
        self.write_series(database, list(self.held))
        self.write_header(database)

    def _header(self, names: Sequence[str], is_whole: bool) -> dict[str, Any]:
        header = {
            "settings": self.settings.keywords(),
            "chosen": sorted(self.settings.chosen),
            "components": versions(self.settings),
            "identity": self.methods.plan.identity,
            "has_sets": self.methods.has_sets,
            "has_ensembles": self.holds_ensembles(names),
            "labels": [self.store.labels.spellings[key] for key in sorted(self.label_keys(names))],
        }
        if self.first_values and "" in names:
            header["first_values"] = self.first_values
        if is_whole:
            header |= {
                "tally": self.tally.tolist(),
                "unjudged": self.unjudged.tolist(),
                "retirement": asdict(self.retirement),
            }
        return header

    def label_keys(self, names: Sequence[str]) -> set[float]:
        return self.store.label_keys(names)

    def holds_ensembles(self, names: Sequence[str]) -> bool:
        """By the series themselves, since a preview or a refused event also binds the code."""
        if not self.methods.has_ensembles:
            return False
        from streamcp.ledger.ensembles import ensemble_address

        return any(ensemble_address(self.store.root, self.store.indices[name]) for name in names)

    def restore(self, header: dict[str, Any], series: Iterable[Mapping[int, Any]]) -> None:
        try:
            for horizon, group in header["labels"]:
                self.store.labels.keys(horizon, group)
            load_series(header, series, self.settings, self.methods, self.store)
            if "" in header["series"] or "first_values" in header:
                self.first_values = dict(header.get("first_values", {}))
            if header.get("tally") is not None:
                self._restore_tally(header)
                self.retirement, self.bookmark = Retirement(**header["retirement"]), header["bookmark"]
        except StateError:
            raise
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise StateError(f"the state does not fit: {error}") from None

    def _restore_tally(self, header: dict[str, Any]) -> None:
        """A level that the saved engine lacked has judged none of its retired series' forecasts."""
        levels, (counters, hits) = header["settings"]["levels"], np.split(header["tally"], [REFUSED + 1])
        unjudged = header.get("unjudged", [0] * len(levels))
        saved = dict(zip(levels, zip(hits, unjudged, strict=True), strict=True))
        by_level = np.array([saved.get(level, (0, counters[0])) for level in self.settings.levels])
        self.tally[:], self.unjudged[:] = [*counters, *by_level[:, 0]], by_level[:, 1]
