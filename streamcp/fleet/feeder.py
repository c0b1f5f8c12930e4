"""Moves Python events through the compiled loop, one at a time or in batches."""

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.events.batch_encoding import encode_plain
from streamcp.events.encoding import CONTEXT_FIELDS, LEDGER_REFUSALS, NO_ACTUAL, read_number
from streamcp.events.records import (
    REFUSED,
    Batch,
    ByLevel,
    Interval,
    Neighbor,
    Record,
    label_sets,
    members_by_row,
)
from streamcp.events.times import to_datetime
from streamcp.fleet.fleet import Fleet
from streamcp.ledger import access
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import MEMBER_FIELDS, MEMBERS, NO_RECORD, SETTLEMENT_FIELDS, SETTLEMENTS

_NO_MEMBERS = np.empty((0, len(MEMBER_FIELDS)))


class Feeder:
    def __init__(self, fleet: Fleet) -> None:
        self.retires = fleet.settings.retire_after is not None
        self._fleet = fleet
        self._runner = fleet.new_runner()
        self._job = self._runner.address
        self._encoder = fleet.encoder
        self._apply = self._runner.apply
        self._width = 2 + 2 * len(fleet.settings.levels)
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
        if self._apply(self._job, 0, 1):
            self._fleet.warn_of_expiry(self._runner)
            status = int(self.answer()[1])
            if status < NO_RECORD:
                self._fleet.tally[REFUSED] += 1
                self._fleet.store.drop_unopened([label_text("series", series)])
                raise EventError(LEDGER_REFUSALS[status])
        if self.retires:
            self._count_toward_retiring(1)

    def interval(
        self, series: Any, time: Any, issued: Any, forecast: Any, more: Mapping[str, Any], explain: bool
    ) -> Interval:
        """`one` for a forecast, with all that may come with its bounds."""
        if not CONTEXT_FIELDS.issuperset(more):
            raise TypeError(f"predict() got unexpected keywords: {', '.join(more.keys() - CONTEXT_FIELDS)}")
        levels = self._fleet.settings.levels
        if explain:
            self._runner.call["explain"] = 1
        try:
            self.one(series, time, issued, forecast, NO_ACTUAL, more)
        finally:
            if explain:
                self._runner.call["explain"] = 0
        answer = self.answer()
        if more.get("probabilities") is None:
            interval = Interval(levels, answer)
        else:
            included = members_by_row(self._runner.take(MEMBERS, len(MEMBER_FIELDS))).get(0, {})
            interval = Interval(levels, answer[:2])
            interval.sets = ByLevel(
                zip(levels, label_sets(more["probabilities"], included, len(levels)), strict=True)
            )
        if explain:
            dated = self._runner.call["dated"][0]
            cited = sorted(self._runner.take_citations().reshape(-1, 3).tolist(), key=lambda row: -row[1])
            interval.neighbors = [
                Neighbor(to_datetime(at) if dated and at == at else at, *rest) for at, *rest in cited
            ]
        if self._fleet.settings.monitor:
            interval.settlements = self.settlements([{**more, "series": series, "time": time}])
        return interval

    def settlements(self, events: Sequence[Mapping[str, Any]]) -> list[Record]:
        rows = self._runner.take(SETTLEMENTS, len(SETTLEMENT_FIELDS)).tolist()
        return [self._fleet.decoder.settlement(events[int(row[0])], row) for row in rows]

    def many(self, events: Sequence[Any]) -> Batch:
        batch, start = Batch(), 0
        while start < len(events):
            # Retiring at fixed counts of events keeps it independent of batch sizes.
            stop = start + max(self._fleet.retirement.events_until_check, 1) if self.retires else len(events)
            accepted = self._extend(batch, events[start:stop], start)
            if self.retires:
                self._count_toward_retiring(accepted)
            start = stop
        return batch

    def _extend(self, batch: Batch, events: Sequence[Any], offset: int) -> int:
        fleet = self._fleet
        packed, refusals = self._pack(events, offset)
        places: Sequence[int] = range(offset, offset + len(events))
        if refusals:
            places = [place for place in places if place not in refusals]
            events = [events[place - offset] for place in places]
        if len(packed) > len(self._inbox) or len(events) > len(self._answers):
            self._reserve(2 * len(events), 2 * len(packed))
        self._inbox[: len(packed)] = packed
        troubled = self._apply(self._job, 0, len(events))

        answers = self._answers[: len(events)]
        is_answered = answers[:, 1] >= 0
        if rows := is_answered.nonzero()[0].tolist():
            members = (
                self._runner.take(MEMBERS, len(MEMBER_FIELDS)) if fleet.methods.has_sets else _NO_MEMBERS
            )
            if len(rows) == len(events):
                batch.records += fleet.decoder.records(events, answers, rows, members)
                batch.sources += places
            else:
                batch.records += fleet.decoder.records(
                    [events[row] for row in rows], answers[is_answered], rows, members
                )
                batch.sources += [places[row] for row in rows]
        if fleet.settings.monitor:
            batch.settlements += self.settlements(events)
        refused_rows = np.flatnonzero(answers[:, 1] < NO_RECORD).tolist() if troubled else []
        for row in refused_rows:
            refusals[places[row]] = EventError(LEDGER_REFUSALS[int(answers[row, 1])])
            fleet.store.drop_unopened([label_text("series", events[row].get("series"))])
        if refusals:
            fleet.tally[REFUSED] += len(refusals)
            batch.refusals += sorted(refusals.items())
        if troubled:
            fleet.warn_of_expiry(self._runner)
        return len(events) - len(refused_rows)

    def _pack(self, events: Sequence[Any], offset: int) -> tuple[bytes, dict[int, EventError]]:
        if (plain := encode_plain(self._encoder, self._fleet.store, events)) is not None:
            return plain, {}
        packed, refusals = [], {}
        for place, event in enumerate(events, offset):
            try:
                packed.append(self._encoder.encode_event(event))
            except EventError as error:
                refusals[place] = error
        return b"".join(packed), refusals

    def seed(self, scores: Sequence[float], series: object, labels: Mapping[str, Any]) -> None:
        fleet = self._fleet
        if not fleet.methods.plan.seedable or fleet.settings.sets_only:
            raise SettingsError(
                "only methods that keep absolute errors, such as split and aci, can be seeded"
            )
        values = np.array([read_number("a score", score, 0.0) for score in scores], dtype=np.float64)
        context = np.frombuffer(fleet.encoder.encode_context(series, labels, 0, np.nan, np.nan))
        index, run = fleet.store.index(series), self._runner.run.ctypes.data
        if not access.seed_scores(run, index, context.ctypes.data, values.ctypes.data, len(values)):
            raise EventError("this series holds label sets, or too many pairs of horizon and group")

    def _count_toward_retiring(self, events: int) -> None:
        self._fleet.retirement.events_until_check -= events
        if self._fleet.retirement.events_until_check <= 0:
            self._fleet.retire()

    def _reserve(self, rows: int, size: int) -> None:
        events = np.zeros(max(size, 256) // 8)
        self._answers = np.zeros((max(rows, 1), self._width))
        self._inbox = events.data.cast("B")
        self.answer = partial(struct.Struct(f"{self._width}d").unpack, self._answers[0].data)
        self._runner.aim(events, self._answers)
