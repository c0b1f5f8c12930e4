"""What every way into an engine shares: the series, the compiled methods, the counts and their saving."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from operator import itemgetter
from typing import Any

import numpy as np

from streamcp.errors import EventError, SettingsError, StateError
from streamcp.events.decoding import Decoder
from streamcp.events.encoding import Encoder
from streamcp.events.fields import no_distribution
from streamcp.events.names import Names
from streamcp.events.records import REFUSED, ByLevel, Counts, Record, total_counts
from streamcp.fleet.notices import give_warnings
from streamcp.fleet.retirement import Retirement
from streamcp.fleet.turns import Turns
from streamcp.ledger.binding import Methods, Runner
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import SETTLEMENT_FIELDS, SETTLEMENTS
from streamcp.ledger.store import Store
from streamcp.methods.base.interface import Plan
from streamcp.paths.book import PathBook
from streamcp.settings.settings import Settings
from streamcp.settings.spans import span_length
from streamcp.state.format import encode_state
from streamcp.state.loading import load_series
from streamcp.state.saving import series_parts
from streamcp.state.schema import versions


class Fleet:
    def __init__(self, settings: Settings, plan: Plan | None = None) -> None:
        """`plan` stands in for the method's own, as when training replays history to record its contexts."""
        self.settings = settings
        self.turns = Turns()
        self.methods = Methods(settings, plan or settings.plan())
        if settings.quantiles and (settings.sets_only or not self.methods.plan.quantiles):
            raise SettingsError(no_distribution(settings, "quantiles"))
        self.store = Store(settings.max_series, len(settings.levels))
        self.encoder = Encoder(settings, self.methods, self.store)
        self.paths = PathBook(settings, self.store) if settings.paths else None
        self.decoder = Decoder(settings, self.encoder)
        self.names = Names(settings.names)
        self.first_values: dict[str, str] = {}
        """Of the unread fields that are named like a series, in events that have none."""
        self.retirement = Retirement()
        self.retires = settings.retire_after is not None  # Whether as events pass.
        self.warns_of_gaps = True
        self.bookmark: dict[str, Any] = {}
        # Refusals and the counts of retired series. All other counts live in their series.
        self.tally = np.zeros(REFUSED + 1 + len(settings.levels), np.int64)
        self.unjudged = np.zeros(len(settings.levels), np.int64)
        """Of the retired series' forecasts, those that were sent before a level existed."""

    def new_runner(self) -> Runner:
        return Runner(self.settings, self.methods, self.store)

    def give_warnings(self, runner: Runner) -> None:
        give_warnings(self.settings, self.store, runner, self.warns_of_gaps)

    def counts(self) -> Counts:
        heads, levels = self.store.heads(), self.settings.levels
        totals = (self.tally + total_counts(heads)).tolist()
        judged = totals[0] - self.unjudged - heads["unjudged"].sum(axis=0)
        hits, judged = (
            ByLevel(zip(levels, each, strict=True)) for each in (totals[REFUSED + 1 :], judged.tolist())
        )
        return Counts(*totals[: REFUSED + 1], hits=hits, judged=judged)  # type: ignore[misc]

    def settlements(self, runner: Runner, events: Sequence[Mapping[str, Any]]) -> list[Record]:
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
        quiet = self.retirement.quiet_series(self.store, span_length(self.settings.retire_after))
        if quiet:
            heads = self.store.heads()[[self.store.indices[name] for name in quiet]]
            self.tally += total_counts(heads)
            self.unjudged += heads["unjudged"].sum(axis=0)
            self.drop(quiet)
            self.store.labels.keep(self.store.label_keys(self.store.indices))
        return quiet

    def pieces(self, series: Iterable[object] | None) -> Iterator[bytes]:
        """The saved form of the named series, or of the whole engine."""
        held = self.store.indices
        wanted = list(
            held if series is None else dict.fromkeys(label_text("series", name) for name in series)
        )
        self.store.drop_unopened(wanted)
        names = [name for name in wanted if name in held]
        header = {
            "settings": self.settings.keywords(),
            "chosen": sorted(self.settings.chosen),
            "components": versions(self.settings),
            "identity": self.methods.plan.identity,
            "has_sets": self.methods.has_sets,
            "has_ensembles": self._holds_ensembles(names),
            "series": names,
            "labels": [self.store.labels.spellings[key] for key in sorted(self.store.label_keys(names))],
        }
        if self.first_values and "" in names:
            header["first_values"] = self.first_values
        if series is None:
            header |= {
                "tally": self.tally.tolist(),
                "unjudged": self.unjudged.tolist(),
                "retirement": asdict(self.retirement),
                "bookmark": self.bookmark,
            }
        return encode_state(header, (series_parts(self.store, name) for name in names))

    def _holds_ensembles(self, names: list[str]) -> bool:
        """By the series themselves, since a preview or a refused event also binds the code."""
        if not self.methods.has_ensembles:
            return False
        from streamcp.ledger.ensembles import ensemble_address

        return any(ensemble_address(self.store.root, self.store.indices[name]) for name in names)

    def restore(self, header: dict[str, Any], series: Sequence[Mapping[int, Any]]) -> None:
        try:
            for horizon, group in header["labels"]:
                self.store.labels.keys(horizon, group)
            load_series(header, series, self.settings, self.methods, self.store)
            if "" in header["series"]:
                self.first_values = dict(header.get("first_values", {}))
            if "tally" in header:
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
