"""Moves a list of Python events through the compiled loop."""

import math
from collections.abc import Sequence, Set
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.actions import DROP, is_action, retracted_times
from streamcp.events.columns import Columns, Floats
from streamcp.events.decoding import members_by_row
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.events.lists import SINGLE_TYPES, Steps, is_list
from streamcp.events.reading import read_events
from streamcp.events.records import REFUSED, Batch, Record
from streamcp.events.renaming import OWN_KEYS, Renamer, refuse_second_series
from streamcp.fleet.applying import Application, by_series, placed
from streamcp.fleet.fleet import Fleet
from streamcp.fleet.retraction import retract
from streamcp.fleet.single_calls import Inbox
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import (
    HAS_FORECAST,
    LANDING_FIELDS,
    LANDINGS,
    MEMBER_FIELDS,
    MEMBERS,
    NO_RECORD,
)
from streamcp.methods.base.interface import STATUSES
from streamcp.paths.book import BatchPaths, PathBook

Event = dict[str, Any]
RETRACTED, DROPPED = -1, -2  # The fates of actions, among the landings.
FEWEST_EVENTS = 32  # Below this, setting up the columns costs more than it saves.
_MOST_VALUES = 100_000  # Of the lists in one batch.


class _Unrolled:
    """Events that go to the ledger together, with a row for each step of those that have lists."""

    def __init__(self, rows: list[Event], places: list[int]) -> None:
        self.rows, self.places = rows, places
        self.lists: dict[int, Steps] = {}  # By their first rows.
        self.size = 0

    def add(self, event: Event, place: int) -> None:
        rows = [event]
        if is_list(event.get("time")):
            steps = self.lists[len(self.rows)] = Steps(event)
            rows, self.size = steps.steps, self.size + steps.size
        self.rows += rows
        self.places += [place] * len(rows)


def _path_fields(book: PathBook, values: Floats) -> Record:
    *whole, count, status = values[0].tolist()
    found = dict(zip(book.names, whole, strict=False)) | {
        "path_n": int(count),
        "path_status": STATUSES[int(status)],
    }
    return found | dict(zip(book.band_names, values[:, : len(book.band_names)].T.tolist(), strict=True))


class Feeder:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._runner = fleet.new_runner()
        self._inbox, self._is_aimed_at_inbox = Inbox(fleet, self._runner), True
        self._encoder = fleet.encoder
        self._renamer = Renamer(fleet.settings.names)
        self._troubled = 0
        self._keeps_order = False
        self._landings: list[Floats] = []

    def list_landings(self) -> None:
        """Note where each accepted event goes in the ledger, until `take_landings` is called."""
        self._runner.run["lists_landings"] = self._keeps_order = True

    def take_landings(self) -> Floats:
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

    def _check(self, event: Event) -> None:
        """Raise if an event cannot be encoded."""
        if is_list(event.get("time")):
            steps = Steps(event)
            steps.check(read_events(self._encoder, steps.steps, steps.steps[0].keys()), 0)
        else:
            self._encoder.encode_event(event, index=0)

    def _act(self, batch: Batch, event: Event) -> None:
        name, times = label_text("series", event["series"]), [math.nan]
        index = self._fleet.store.indices.get(name)
        if event["action"] != DROP:
            applied = retract(self._fleet, name, retracted_times(event))
            times = [] if applied is None else applied["time"].tolist()
        elif index is not None:
            self._fleet.drop([name])
            batch.dropped.append(name)
        if self._keeps_order and index is not None:
            fate = DROPPED if event["action"] == DROP else RETRACTED
            own = np.array([(index, time, math.nan, math.nan, math.nan, fate) for time in times])
            self._landings += self._runner.take(LANDINGS, len(LANDING_FIELDS)), own

    def _take_events(
        self, batch: Batch, events: Sequence[Event], places: Sequence[int], keys: Set[str]
    ) -> None:
        if not SINGLE_TYPES.issuperset(map(type, map(dict.get, events, repeat("time")))):
            unrolled = _Unrolled([], [])
            for event, place in zip(events, places, strict=True):
                try:
                    unrolled.add(event, place)
                except EventError as error:
                    batch.refusals.append((place, error))
                if unrolled.size > _MOST_VALUES:
                    self._take_rows(batch, unrolled, keys)
                    unrolled = _Unrolled([], [])
            self._take_rows(batch, unrolled, keys)
        else:
            self._take_rows(batch, _Unrolled(list(events), list(places)), keys)

    def _take_rows(self, batch: Batch, unrolled: _Unrolled, keys: Set[str]) -> None:
        if unrolled.lists or len(unrolled.rows) >= FEWEST_EVENTS:
            self._is_aimed_at_inbox = False
            self._take_columns(batch, unrolled, keys)
            return
        if not self._is_aimed_at_inbox:
            self._inbox.aim()
            self._is_aimed_at_inbox = True
        for event, place in zip(unrolled.rows, unrolled.places, strict=True):
            try:
                self._take_one(batch, event, place)
            except EventError as error:
                batch.refusals.append((place, error))

    def _take_one(self, batch: Batch, event: Event, place: int) -> None:
        fleet = self._fleet
        self._troubled |= self._inbox.apply(self._encoder.encode_event(event))
        answer = self._inbox.answers.tolist()[0]
        if answer[1] < NO_RECORD:
            fleet.forget_if_new(event.get("series"))
            raise EventError(LEDGER_REFUSALS[int(answer[1])])
        if answer[1] != NO_RECORD:
            batch.records.append(fleet.decoder.record(event, answer, self._members().get(0, {})))
            batch.sources.append(place)
        if fleet.settings.monitor:
            batch.settlements += fleet.settlements(self._runner, [event])

    def _take_columns(self, batch: Batch, unrolled: _Unrolled, keys: Set[str]) -> None:
        fleet, events, places = self._fleet, unrolled.rows, unrolled.places
        columns = read_events(self._encoder, events, keys)
        for start, steps in unrolled.lists.items():
            try:
                steps.check(columns, start)
            except EventError as error:
                columns.refusals.update(dict.fromkeys(range(start, start + steps.count), error.cause))
        with placed(fleet, columns) as indices:
            order = by_series(columns, indices)
            application = Application(fleet, columns, indices, np.sort(order) if self._keeps_order else order)
            paths = self._apply(columns, application, unrolled.lists)
        columns.refusals.update(application.refusals() if self._troubled else ())
        causes = {places[row]: cause for row, cause in columns.refusals.items()}
        batch.refusals += [(place, EventError(cause)) for place, cause in causes.items()]

        is_single = application.answers[1] > NO_RECORD
        for start in paths:
            is_single[start : start + unrolled.lists[start].count] = False
        records = []
        if rows := is_single.nonzero()[0].tolist():
            answers, forecasts = application.answers[:, is_single], columns.fields["forecast"][is_single]
            records = fleet.decoder.records(events, keys, rows, answers, forecasts, self._members())
        if paths:
            by_row = paths | dict(zip(rows, records, strict=True))
            rows = sorted(by_row)
            records = [by_row[row] for row in rows]
        batch.records += records
        batch.sources += [places[row] for row in rows]
        if fleet.settings.monitor:
            batch.settlements += fleet.settlements(self._runner, events)

    def _apply(
        self, columns: Columns, application: Application, lists: dict[int, Steps]
    ) -> dict[int, Record]:
        """Each list is applied whole or not at all. Returns the records of paths, by their first rows."""
        runner, order, book = application.aim(self._runner), application.order, self._fleet.paths
        assert order is not None
        records, done = {}, 0
        fields = columns.fields
        paths = BatchPaths(book, fields, columns.count) if book and lists else None
        is_first = np.zeros(columns.count, np.bool_)
        is_first[list(lists)] = True
        for start in is_first[order].nonzero()[0].tolist():
            first = order.item(start)
            steps, index = lists[first], int(application.series.item(first))
            if done < start:
                self._troubled |= runner.apply(runner.address, done, start)
            done = start + steps.count
            if objections := application.objections(runner, start, done):
                row, cause = min(objections.items())
                columns.refusals[first] = f"step {row - first + 1}: {cause}"
                continue
            rows, is_path = slice(first, first + steps.count), int(fields["flags"].item(first)) & HAS_FORECAST
            if paths and is_path:
                by_time = first + fields["time"][rows].argsort(kind="stable")
                self._troubled |= paths.take(runner, index, start, done, by_time.ctypes.data)
            else:
                self._troubled |= runner.apply(runner.address, start, done)
            if is_path:
                answers = application.answers[:, rows]
                records[first] = self._fleet.decoder.path_record(
                    steps.event, fields["forecast"][rows], answers
                )
                if paths and book:
                    records[first] |= _path_fields(book, paths.values[rows])
        self._troubled |= runner.apply(runner.address, done, len(order))
        return records

    def _members(self) -> dict[int, dict[float, int]]:
        if not self._fleet.methods.has_sets:
            return {}
        return members_by_row(self._runner.take(MEMBERS, len(MEMBER_FIELDS)))
