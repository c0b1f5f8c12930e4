"""Moves a list of Python events through the compiled loop."""

from collections.abc import Collection, Sequence, Set
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.actions import DROP, is_action, retracted_times
from streamcp.events.batch_encoding import FEWEST_EVENTS, encode_plain
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.events.lists import Steps, is_list
from streamcp.events.records import REFUSED, Batch, Record
from streamcp.events.renaming import OWN_KEYS, Renamer, refuse_second_series
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.retraction import retract
from streamcp.fleet.whole_paths import refuse_in_whole
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import (
    LANDING_FIELDS,
    LANDINGS,
    MEMBER_FIELDS,
    MEMBERS,
    NO_RECORD,
)
from streamcp.methods.base.interface import STATUSES

Event = dict[str, Any]
RETRACTED, DROPPED = -1, -2  # The fates of actions, among the landings.
_MOST_WAITING_BYTES = 1 << 20
_NO_MEMBERS = np.empty((0, len(MEMBER_FIELDS)))


class Feeder:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._runner = fleet.new_runner()
        self._job, self._run = self._runner.address, self._runner.run.ctypes.data
        self._encoder = fleet.encoder
        self._renamer = Renamer(fleet.settings.names)
        self._apply = self._runner.apply
        self._troubled = 0
        self._keeps_order = False
        self._landings: list[NDArray[np.float64]] = []
        self._inbox, self._answers = memoryview(b""), np.empty((0, 0))

    def list_landings(self) -> None:
        """Note where each accepted event goes in the ledger, until `take_landings` is called."""
        self._runner.run["lists_landings"] = self._keeps_order = True

    def take_landings(self) -> NDArray[np.float64]:
        self._runner.run["lists_landings"] = self._keeps_order = False
        return np.concatenate([*self._landings, self._runner.take(LANDINGS, len(LANDING_FIELDS))])

    def many(self, events: Sequence[Any], renamer: Renamer | None = None) -> Batch:
        batch, start, renamer = Batch(), 0, renamer or self._renamer
        while start < len(events):
            # Retiring at fixed counts of events keeps it independent of batch sizes.
            stop = (
                start + max(self._fleet.retirement.events_until_check, 1)
                if self._fleet.retires
                else len(events)
            )
            part, refused = events[start:stop], len(batch.refusals)
            self._take(batch, part, range(start, start + len(part)), renamer)
            self._fleet.count_toward_retiring(len(part) - (len(batch.refusals) - refused))
            start = stop
        if batch.refusals:
            self._fleet.tally[REFUSED] += len(batch.refusals)
            batch.refusals = [
                (place, renamer.with_source(events[place], error))
                for place, error in sorted(batch.refusals, key=itemgetter(0))
            ]
        if self._troubled:
            self._troubled = 0
            self._fleet.give_warnings(self._runner)
        return batch

    def _take(self, batch: Batch, events: Sequence[Any], places: Sequence[int], renamer: Renamer) -> None:
        keys = set().union(*events) if set(map(type, events)) == {dict} else None
        if keys is None or not renamer.leaves_alone(events, keys):
            events, places = self._renamed(batch, events, places, renamer)
            keys = set().union(*events)
        start = 0
        for stop in (row for row, event in enumerate(events) if is_action(event)) if "action" in keys else ():
            self._take_events(batch, events[start:stop], places[start:stop], keys)
            try:
                self._act(batch, events[stop])
            except EventError as error:
                batch.refusals.append((places[stop], error))
            start = stop + 1
        self._take_events(batch, events[start:], places[start:], keys)

    def _act(self, batch: Batch, event: Event) -> None:
        name, times = label_text("series", event["series"]), [np.nan]
        index = self._fleet.store.indices.get(name)
        if event["action"] != DROP:
            applied = retract(self._fleet, name, retracted_times(event))
            times = [] if applied is None else applied["time"].tolist()
        elif index is not None:
            self._fleet.drop([name])
            batch.dropped.append(name)
        if self._keeps_order and index is not None:
            fate = DROPPED if event["action"] == DROP else RETRACTED
            own = np.array([(index, time, np.nan, np.nan, np.nan, fate) for time in times])
            self._landings += self._runner.take(LANDINGS, len(LANDING_FIELDS)), own

    def _take_events(
        self, batch: Batch, events: Sequence[Event], places: Sequence[int], keys: Set[str]
    ) -> None:
        if self._take_plain(batch, events, places, keys):
            return
        have_lists = [is_list(event.get("time")) for event in events]
        if True not in have_lists:
            self._take_each(batch, events, places, keys)
            return
        stop = 0
        for has_lists, run in groupby(have_lists):
            part = slice(stop, stop := stop + len(list(run)))
            if has_lists:
                self._take_lists(batch, events[part], places[part])
            elif not self._take_plain(batch, events[part], places[part], keys):
                self._take_each(batch, events[part], places[part], keys)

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
            self._fleet.forget_if_new(None)

    def _take_plain(
        self, batch: Batch, events: Sequence[Event], places: Sequence[int], keys: Set[str]
    ) -> bool:
        words = encode_plain(self._encoder, events, keys)
        if words is None:
            return False
        order = self._order(words[:, 0])
        self._report(
            batch, events, places, keys, self._answered(words.take(order, 0).tobytes(), len(events), order)
        )
        return True

    def _take_each(
        self, batch: Batch, events: Sequence[Event], places: Sequence[int], keys: Set[str]
    ) -> None:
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
        order = None
        if len(events) >= FEWEST_EVENTS:
            order = self._order(np.array(pieces, "S8").view(np.float64))  # Each begins with its series.
            pieces = [pieces[row] for row in order.tolist()]
        if events:
            self._report(batch, events, places, keys, self._answered(b"".join(pieces), len(events), order))

    def _order(self, series: NDArray[np.float64]) -> NDArray[np.intp]:
        """Series share nothing, and one whose events come together is fetched from memory only once."""
        return np.arange(len(series)) if self._keeps_order else series.argsort(kind="stable")

    def _report(
        self,
        batch: Batch,
        events: Sequence[Event],
        places: Sequence[int],
        keys: Set[str],
        answers: NDArray[np.float64],
    ) -> None:
        fleet = self._fleet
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
            batch.settlements += fleet.settlements(self._runner, events)
        for row in np.flatnonzero(answers[:, 1] < NO_RECORD).tolist() if self._troubled else ():
            batch.refusals.append((places[row], EventError(LEDGER_REFUSALS[int(answers[row, 1])])))
            self._fleet.forget_if_new(events[row].get("series"))

    def _take_lists(self, batch: Batch, events: Sequence[Event], places: Sequence[int]) -> None:
        """They go to the ledger together until a series comes again, which must be checked as it then is."""
        waiting: dict[int, tuple[Steps, int]] = {}
        size = 0
        for event, place in zip(events, places, strict=True):
            try:
                steps = Steps(self._encoder, event)
                if steps.index in waiting or size > _MOST_WAITING_BYTES:
                    self._take_steps(batch, waiting.values())
                    waiting, size = {}, 0
                refuse_in_whole(self._fleet, self._run, steps)
            except EventError as error:
                self._take_steps(batch, waiting.values())  # Or a new series among them could be forgotten.
                waiting, size = {}, 0
                batch.refusals.append((place, error))
                self._fleet.forget_if_new(event.get("series"))
            else:
                waiting[steps.index] = steps, place
                size += len(steps.packed)
        self._take_steps(batch, waiting.values())

    def _take_steps(self, batch: Batch, waiting: Collection[tuple[Steps, int]]) -> None:
        fleet, book, stop = self._fleet, self._fleet.paths, 0
        lists = [steps for steps, _ in waiting]
        if not lists:
            return
        for steps in lists:
            if book and steps.has_forecasts:
                book.collect(steps.index)
        answers = self._answered(
            b"".join(steps.packed for steps in lists), sum(steps.count for steps in lists)
        )
        for steps, place in waiting:
            start, stop = stop, stop + steps.count
            if steps.has_forecasts:
                batch.records.append(self._path_record(steps, answers[start:stop]))
                batch.sources.append(place)
        if fleet.settings.monitor:
            each_step = [steps.step(row) for steps in lists for row in range(steps.count)]
            batch.settlements += fleet.settlements(self._runner, each_step)

    def _path_record(self, steps: Steps, answers: NDArray[np.float64]) -> Record:
        record = self._fleet.decoder.path_record(steps, answers)
        if book := self._fleet.paths:
            path = book.answer(
                steps.index, steps.issued, np.ascontiguousarray(steps.times), steps.forecasts, answers
            )
            record.update(zip(book.band_names, path.band.T.tolist(), strict=True))
            record.update(zip(book.total_names, path.total.tolist(), strict=True))
            record.update(zip(book.peak_names, path.peak.tolist(), strict=True))
            record.update(path_n=path.n, path_status=STATUSES[path.status])
        return record

    def _answered(
        self, packed: bytes, count: int, order: NDArray[np.intp] | None = None
    ) -> NDArray[np.float64]:
        """`order` gives each packed event's row in the answers, if that is not its place."""
        if len(packed) > len(self._inbox) or count > len(self._answers):
            words = np.zeros(max(2 * len(packed), len(self._inbox)) // 8)
            self._answers = np.zeros((max(2 * count, len(self._answers)), self._runner.answer_width))
            self._inbox = words.data.cast("B")
            self._runner.aim(words, self._answers)
        self._inbox[: len(packed)] = packed
        self._runner.job["order"] = 0 if order is None else order.ctypes.data
        self._troubled |= self._apply(self._job, 0, count)
        return self._answers[:count]
