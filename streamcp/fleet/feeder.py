"""Moves Python events through the compiled loop, one at a time or in batches."""

import struct
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import groupby
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError, SettingsError
from streamcp.events.batch_encoding import encode_plain
from streamcp.events.decoding import label_sets, members_by_row
from streamcp.events.encoding import LEDGER_REFUSALS, NO_ACTUAL
from streamcp.events.fields import MAX_VALUE, NOT_NEGATIVE, read_number
from streamcp.events.lists import Steps, is_list
from streamcp.events.records import REFUSED, Batch, ByLevel, Interval, Neighbor, Record
from streamcp.events.renaming import OWN_KEYS, Renamer, refuse_second_series
from streamcp.events.times import to_datetime
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.whole_paths import refuse_in_whole
from streamcp.ledger import access
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import (
    EVENT_WORDS,
    HAS_OUTCOME,
    LANDING_FIELDS,
    LANDINGS,
    MEMBER_FIELDS,
    MEMBERS,
    NO_RECORD,
    SETTLEMENT_FIELDS,
    SETTLEMENTS,
)
from streamcp.methods.base.interface import STATUSES
from streamcp.settings.spans import MAX_TICK

Event = dict[str, Any]
Answer = tuple[float, ...]
_LOWEST = -MAX_VALUE
_pack_event_into = struct.Struct(f"{EVENT_WORDS}d").pack_into
_NO_MEMBERS = np.empty((0, len(MEMBER_FIELDS)))


class Feeder:
    def __init__(self, fleet: Fleet) -> None:
        self.retires = fleet.settings.retire_after is not None
        self._fleet, self._turns, self._indices = fleet, fleet.turns, fleet.store.indices
        self._runner = fleet.new_runner()
        self._job, self._run = self._runner.address, self._runner.run.ctypes.data
        self._encoder = fleet.encoder
        self._renamer = Renamer(fleet.settings.names)
        self._apply = self._runner.apply
        self._troubled = 0
        self._reserve(1, 256)

    def one(
        self, series: Any, time: Any, issued: Any, forecast: Any, actual: Any, more: Mapping[str, Any] | None
    ) -> None:
        """Apply one event. `answer` then reads what a forecast got."""
        try:
            packed = self._encoder.encode(series, time, issued, forecast, actual, more)
        except EventError:
            self._fleet.tally[REFUSED] += 1
            raise
        if more is not None and len(packed) > len(self._inbox):
            self._reserve(len(self._answers), len(packed))
        self._inbox[: len(packed)] = packed
        troubled = self._apply(self._job, 0, 1)
        if troubled or self.retires:
            self._follow_up(series, troubled)

    def quickly(self, series: Any, time: Any, forecast: Any, actual: Any, flags: int) -> Answer | None:
        """`one`, taking its own turn, for a plain number and a known series. Otherwise it returns None.

        Every Python call here would add a tenth to the time of `predict` and `observe`.
        """
        value = actual if flags == HAS_OUTCOME else forecast
        if not ((isinstance(value, float) or type(value) is int) and _LOWEST <= value <= MAX_VALUE):
            return None
        if time is None:
            time = nan
        elif not (type(time) is int and self._encoder.takes_ticks and abs(time) <= MAX_TICK):
            try:
                time, kind = self._encoder.read_time(time)
            except EventError:
                return None
            flags |= kind
        turns = self._turns
        lock = turns.lock
        lock.acquire()
        try:
            index = self._indices.get(series or "") if series is None or type(series) is str else None
            if index is None or turns.busy:
                return None
            try:
                turns.busy = True
                _pack_event_into(self._inbox, 0, index, flags, time, nan, forecast, actual)
                troubled = self._apply(self._job, 0, 1)
                if troubled or self.retires:
                    self._follow_up(series, troubled)
                return self.answer() if value is forecast else ()
            finally:
                turns.busy = False
        finally:
            lock.release()

    def _follow_up(self, series: object, troubled: int) -> None:
        if troubled and (status := int(self.answer()[1])) < NO_RECORD:
            self._fleet.tally[REFUSED] += 1
            self._forget_if_new(series)
            raise EventError(LEDGER_REFUSALS[status])
        if self.retires:
            self._count_toward_retiring(1)
        if troubled:
            self._fleet.give_warnings(self._runner)

    def interval(
        self, series: Any, time: Any, issued: Any, forecast: Any, more: Mapping[str, Any], explain: bool
    ) -> Interval:
        """`one` for a forecast, with all that may come with its bounds."""
        settings = self._fleet.settings
        if explain:
            self._runner.call["explain"] = 1
        try:
            self.one(series, time, issued, forecast, NO_ACTUAL, more or None)
        finally:
            if explain:
                self._runner.call["explain"] = 0
        answer = self.answer()
        if more.get("probabilities") is None:
            interval = Interval(settings.levels, answer)
            interval.percents = settings.quantiles
            if "threshold" in more and (chance := self._answers.item(0, -1)) == chance:
                interval.probability_above = chance
        else:
            included = members_by_row(self._runner.take(MEMBERS, len(MEMBER_FIELDS))).get(0, {})
            sets = label_sets(more["probabilities"], included, len(settings.levels))
            interval = Interval(settings.levels, answer[:2])
            interval.sets = ByLevel(zip(settings.levels, sets, strict=True))
        if explain:
            dated = self._runner.call["dated"][0]
            cited = sorted(self._runner.take_citations().reshape(-1, 3).tolist(), key=lambda row: -row[1])
            interval.neighbors = [
                Neighbor(to_datetime(at) if dated and at == at else at, *rest) for at, *rest in cited
            ]
        if settings.monitor:
            interval.settlements = self.settlements([{**more, "series": series, "time": time}])
        return interval

    def settlements(self, events: Sequence[Mapping[str, Any]]) -> list[Record]:
        rows = self._runner.take(SETTLEMENTS, len(SETTLEMENT_FIELDS)).tolist()
        return [self._fleet.decoder.settlement(events[int(row[0])], row) for row in rows]

    def list_landings(self) -> None:
        """Note where each accepted event goes in the ledger, until `take_landings` is called."""
        self._runner.run["lists_landings"] = 1

    def take_landings(self) -> NDArray[np.float64]:
        self._runner.run["lists_landings"] = 0
        return self._runner.take(LANDINGS, len(LANDING_FIELDS))

    def many(self, events: Sequence[Any], renamer: Renamer | None = None) -> Batch:
        batch, start = Batch(), 0
        while start < len(events):
            # Retiring at fixed counts of events keeps it independent of batch sizes.
            stop = start + max(self._fleet.retirement.events_until_check, 1) if self.retires else len(events)
            part, refused = events[start:stop], len(batch.refusals)
            self._take(batch, part, range(start, start + len(part)), renamer or self._renamer)
            if self.retires:
                self._count_toward_retiring(len(part) - (len(batch.refusals) - refused))
            start = stop
        if batch.refusals:
            self._fleet.tally[REFUSED] += len(batch.refusals)
            batch.refusals.sort(key=lambda refusal: refusal[0])
        if self._troubled:
            self._troubled = 0
            self._fleet.give_warnings(self._runner)
        return batch

    def _take(self, batch: Batch, events: Sequence[Any], places: Sequence[int], renamer: Renamer) -> None:
        keys = set().union(*events) if set(map(type, events)) == {dict} else None
        if keys is None or not renamer.leaves_alone(events, keys):
            events, places = self._renamed(batch, events, places, renamer)
            keys = set().union(*events)
        if (packed := encode_plain(self._encoder, events, keys)) is not None:
            self._take_packed(batch, events, places, keys, packed)
            return
        start = 0
        for has_lists, run in groupby([is_list(event.get("time")) for event in events]):
            stop = start + len(list(run))
            if has_lists:
                for event, place in zip(events[start:stop], places[start:stop], strict=True):
                    self._take_lists(batch, event, place)
            else:
                plain = (
                    encode_plain(self._encoder, events[start:stop], keys)
                    if stop - start < len(events)
                    else None
                )
                self._take_singles(batch, events[start:stop], places[start:stop], keys, plain)
            start = stop

    def _renamed(
        self, batch: Batch, events: Sequence[Any], places: Sequence[int], renamer: Renamer
    ) -> tuple[list[Event], list[int]]:
        kept, kept_places = [], []
        for place, event in zip(places, events, strict=True):
            try:
                renamed = renamer.rename(event)
                if not OWN_KEYS.issuperset(renamed):
                    refuse_second_series(self._fleet.first_values, renamed, self._check)
            except EventError as error:
                batch.refusals.append((place, error))
            else:
                kept.append(renamed)
                kept_places.append(place)
        return kept, kept_places

    def _check(self, event: Event) -> object:
        """Raise if an event that has no series cannot be encoded."""
        try:
            return (
                Steps(self._encoder, event)
                if is_list(event.get("time"))
                else self._encoder.encode_event(event)
            )
        finally:
            self._forget_if_new(None)

    def _take_singles(
        self,
        batch: Batch,
        events: Sequence[Event],
        places: Sequence[int],
        keys: Set[str],
        plain: bytes | None,
    ) -> None:
        if plain is None:
            pieces, refusals = [], {}
            for place, event in zip(places, events, strict=True):
                try:
                    pieces.append(self._encoder.encode_event(event))
                except EventError as error:
                    refusals[place] = error
            if refusals:
                batch.refusals += refusals.items()
                events = [event for place, event in zip(places, events, strict=True) if place not in refusals]
                places = [place for place in places if place not in refusals]
            plain = b"".join(pieces)
        self._take_packed(batch, events, places, keys, plain)

    def _take_packed(
        self, batch: Batch, events: Sequence[Event], places: Sequence[int], keys: Set[str], packed: bytes
    ) -> None:
        fleet, answers = self._fleet, self._answered(packed, len(events))
        is_answered = answers[:, 1] >= 0
        if rows := is_answered.nonzero()[0].tolist():
            members = (
                self._runner.take(MEMBERS, len(MEMBER_FIELDS)) if fleet.methods.has_sets else _NO_MEMBERS
            )
            if len(rows) == len(events):
                batch.records += fleet.decoder.records(events, keys, answers, rows, members)
                batch.sources += places
            else:
                forecasts = [events[row] for row in rows]
                batch.records += fleet.decoder.records(forecasts, keys, answers[is_answered], rows, members)
                batch.sources += [places[row] for row in rows]
        if fleet.settings.monitor:
            batch.settlements += self.settlements(events)
        for row in np.flatnonzero(answers[:, 1] < NO_RECORD).tolist() if self._troubled else ():
            batch.refusals.append((places[row], EventError(LEDGER_REFUSALS[int(answers[row, 1])])))
            self._forget_if_new(events[row].get("series"))

    def _take_lists(self, batch: Batch, event: Event, place: int) -> None:
        fleet = self._fleet
        try:
            steps = Steps(self._encoder, event)
            refuse_in_whole(fleet, self._run, steps)
        except EventError as error:
            batch.refusals.append((place, error))
            self._forget_if_new(event.get("series"))
            return
        book = fleet.paths if steps.has_forecasts else None
        if book:
            book.collect(steps.index)
        answers = self._answered(steps.packed, steps.count)
        if steps.has_forecasts:
            record = fleet.decoder.path_record(steps, answers)
            if book:
                path = book.answer(steps.index, steps.issued, np.ascontiguousarray(steps.times), answers)
                record.update(zip(book.band_names, path.band.T.tolist(), strict=True))
                record.update(zip(book.total_names, path.total.tolist(), strict=True))
                record.update(zip(book.peak_names, path.peak.tolist(), strict=True))
                record.update(path_n=path.n, path_status=STATUSES[path.status])
            batch.records.append(record)
            batch.sources.append(place)
        if fleet.settings.monitor:
            batch.settlements += self.settlements([steps.step(row) for row in range(steps.count)])

    def _answered(self, packed: bytes, count: int) -> NDArray[np.float64]:
        if len(packed) > len(self._inbox) or count > len(self._answers):
            self._reserve(max(2 * count, len(self._answers)), max(2 * len(packed), len(self._inbox)))
        self._inbox[: len(packed)] = packed
        self._troubled |= self._apply(self._job, 0, count)
        return self._answers[:count]

    def _forget_if_new(self, series: object) -> None:
        with suppress(EventError):  # The series' name is what was refused.
            self._fleet.store.drop_unopened([label_text("series", series)])

    def seed(self, scores: Sequence[float], series: object, labels: Mapping[str, Any]) -> None:
        fleet = self._fleet
        if not fleet.methods.plan.seedable or fleet.settings.sets_only:
            raise SettingsError(
                "only methods that keep absolute errors, such as split and aci, can be seeded"
            )
        values = np.array([read_number("a score", score, NOT_NEGATIVE) for score in scores], dtype=np.float64)
        context = np.frombuffer(fleet.encoder.encode_context(series, labels, 0, np.nan, np.nan))
        index = fleet.store.index(series)
        if not access.seed_scores(self._run, index, context.ctypes.data, values.ctypes.data, len(values)):
            raise EventError("this series holds label sets, or too many pairs of horizon and group")

    def _count_toward_retiring(self, events: int) -> None:
        self._fleet.retirement.events_until_check -= events
        if self._fleet.retirement.events_until_check <= 0:
            self._fleet.retire()

    def _reserve(self, rows: int, size: int) -> None:
        events = np.zeros(max(size, 256) // 8)
        self._answers = np.zeros((max(rows, 1), self._runner.answer_width))
        self._inbox = events.data.cast("B")
        self.answer: Callable[[], Answer] = partial(
            struct.Struct(f"{self._runner.answer_width - 1}d").unpack_from, self._answers[0].data
        )
        self._runner.aim(events, self._answers)
