"""Moves the arguments of `predict` and `observe` through the compiled loop, one event a call."""

import struct
import sys
from collections.abc import Callable, Mapping
from functools import partial
from math import nan
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.decoding import label_sets, members_by_row
from streamcp.events.encoding import LEDGER_REFUSALS, NO_ACTUAL
from streamcp.events.fields import MAX_VALUE
from streamcp.events.records import REFUSED, ByLevel, Interval, Neighbor, Record
from streamcp.events.times import to_datetime
from streamcp.fleet.explanations import explanations
from streamcp.fleet.fleet import Fleet
from streamcp.jit.compiler import address_of, direct
from streamcp.ledger.apply import apply_events
from streamcp.ledger.atomic import APPLIED, DECLINED, NOTEWORTHY, Shortcut, apply_atomically
from streamcp.ledger.binding import Runner, new_struct
from streamcp.ledger.layout import EVENT_WORDS, HAS_OUTCOME, MEMBER_FIELDS, MEMBERS, NO_RECORD, SETTLEMENTS
from streamcp.settings.spans import MAX_TICK

Answer = tuple[float, ...]
_LOWEST = -MAX_VALUE
_EVENT_SIZE = 8 * EVENT_WORDS
_CONTEXT_ROOM = 4096  # In bytes. A larger context takes the slower way.
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()


def _decline(*_: object) -> tuple[int, bytes]:
    return DECLINED, b""


class Inbox:
    """Room for one packed event, and its answer."""

    def __init__(self, fleet: Fleet, runner: Runner) -> None:
        self._fleet = fleet
        self._runner, self._apply = runner, partial(runner.apply, runner.address, 0, 1)
        self.answers = np.zeros((1, runner.answer_width))
        self._words = np.zeros(_EVENT_SIZE // 8 + _CONTEXT_ROOM // 8)
        self._bare_job = runner.job.copy()
        self.aim()

    def aim(self) -> None:
        """Call this again after the runner has served a batch."""
        self._bytes = self._words.data.cast("B")
        self._runner.job[:] = self._bare_job
        self._runner.aim(self._words, self.answers)

    def apply(self, packed: bytes) -> int:
        if len(packed) > len(self._bytes):
            self._words = np.zeros(len(packed) // 8)
            self.aim()
        self._bytes[: len(packed)] = packed
        if self._fleet.settings.sum_limits:
            self._fleet.set_limits(self._runner, int(self._words[0]))
        return self._apply()


class SingleCalls:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._encoder, self._runner = fleet, fleet.encoder, fleet.new_runner()
        self._inbox = Inbox(fleet, self._runner)
        self._answers = self._inbox.answers
        layout = struct.Struct(f"{self._runner.answer_width - 1}d")
        self._unpack: Callable[[Any], Answer] = layout.unpack
        self._answer = partial(self._unpack, self._answers[0, :-1].data)
        self._shortcut = new_struct(
            Shortcut,
            job=self._runner.job,
            apply_events=address_of(apply_events),
            busy=fleet.turns.busy.buffer_info()[0],
            indices=id(fleet.store.indices),
            context_room=_CONTEXT_ROOM,
            answer_size=layout.size,
        )
        self._address = self._shortcut.ctypes.data
        self._apply_atomically = _decline  # Until the first call, so that other uses need not compile it.

    def quickly(self, series: Any, time: Any, number: Any, flags: int, context: bytes) -> Answer | None:
        """Apply a plain forecast or actual of a known series, without taking a turn. Otherwise, return None.

        Each Python call on this way adds a tenth to its time, so it makes none that it can avoid.
        """
        if not (
            (type(number) is float or type(number) is int or isinstance(number, float))
            and number >= _LOWEST
            and number <= MAX_VALUE
        ) or (flags == HAS_OUTCOME and number in self._encoder.marks):
            return None
        if time is None:
            time = nan
        elif not (type(time) is int and self._encoder.takes_ticks and abs(time) <= MAX_TICK):
            try:
                time, kind = self._encoder.read_time(time)
            except EventError:
                return None
            flags |= kind
        if series is None:
            series = ""
        elif type(series) is not str:
            if type(series) is not int or abs(series) > MAX_TICK:
                return None
            series = str(series)
        result, answer = self._apply_atomically(self._address, series, flags, time, number, context)
        if result != APPLIED or self._fleet.retires:
            if result == DECLINED:
                return None
            with self._fleet.turns:
                self._follow_up(result == NOTEWORTHY)
        return self._unpack(answer) if answer else ()

    def observe(self, series: Any, time: Any, actual: Any) -> list[Record] | None:
        self._take(series, time, None, None, actual, None)
        if not self._fleet.settings.monitor:
            return None
        return self._fleet.settlements(self._runner, [{"series": series, "time": time, "actual": actual}])

    def predict(
        self, series: Any, time: Any, issued: Any, forecast: Any, more: Mapping[str, Any], explain: bool
    ) -> Interval:
        settings = self._fleet.settings
        load = self._fleet.methods.plan.explainer if explain else None
        explainer = load() if load else None
        if explain:
            self._runner.call["explain"] = 1
            self._runner.explain(explainer)
        try:
            self._take(series, time, issued, forecast, NO_ACTUAL, more or None)
        finally:
            if explain:
                self._runner.call["explain"] = 0
                self._runner.explain(None)
        if more.get("probabilities") is None:
            interval = Interval(settings.levels, self._answer())
            interval.percents = settings.quantiles
            if "threshold" in more and (chance := self._answers.item(0, -1)) == chance:
                interval.probability_above = chance
        else:
            included = members_by_row(self._runner.take(MEMBERS, len(MEMBER_FIELDS))).get(0, {})
            sets = label_sets(more["probabilities"], included, len(settings.levels))
            interval = Interval(settings.levels, self._answer()[:2])
            interval.sets = ByLevel(zip(settings.levels, sets, strict=True))
        if explainer:
            interval.explanation = explanations(
                explainer, settings.levels, self._runner.take_explanations()
            ).get(0)
        if explain:
            dated = self._runner.call["dated"][0]
            cited = sorted(self._runner.take_citations().reshape(-1, 3).tolist(), key=lambda row: -row[1])
            interval.neighbors = [
                Neighbor(to_datetime(at) if dated and at == at else at, *rest) for at, *rest in cited
            ]
        if settings.monitor:
            event = {**more, "series": series, "time": time}
            interval.settlements = self._fleet.settlements(self._runner, [event])
        return interval

    def _take(
        self, series: Any, time: Any, issued: Any, forecast: Any, actual: Any, more: Mapping[str, Any] | None
    ) -> None:
        try:
            packed = self._encoder.encode(series, time, issued, forecast, actual, more)
        except EventError:
            self._fleet.tally[REFUSED] += 1
            raise
        if self._apply_atomically is _decline and _HAS_GIL:
            self._apply_atomically = direct(apply_atomically)
        if (troubled := self._inbox.apply(packed)) and (status := int(self._answer()[1])) < NO_RECORD:
            self._fleet.tally[REFUSED] += 1
            self._fleet.forget_if_new(series)
            raise EventError(LEDGER_REFUSALS[status])
        if troubled or self._fleet.retires:
            self._follow_up(troubled)

    def _follow_up(self, troubled: int) -> None:
        fleet = self._fleet
        fleet.count_toward_retiring(1)
        if troubled:
            try:
                fleet.give_warnings(self._runner)
            except BaseException:
                for listed in (MEMBERS, SETTLEMENTS):  # Or the next call would get them.
                    self._runner.take(listed, 1)
                raise
