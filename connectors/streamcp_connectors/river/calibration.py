"""Turns River's calls, which carry no times, into the engine's forecasts and outcomes.

A label that had no prediction gets a rehearsal: one made just before the model learns it. Rehearsals know
more than predictions that wait for their labels, so they stop counting once most labels come late.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from streamcp.engine import Engine
from streamcp.events import Interval
from streamcp_connectors.river.matching import Matcher, Ticket
from streamcp_connectors.river.sketch import sketch

Forecast = dict[str, Any]
"""Keywords for `Engine.predict`."""

_RATE = 0.02
_DOUBT = 0.003  # How fast labels without predictions outweigh matches that were only guessed.
_HANDOVER_LABELS = 100


def is_missing(label: Any) -> bool:
    return label is None or bool(label != label) or (isinstance(label, float) and math.isinf(label))


class Calibration:
    """Each prediction gets the engine's next time, and its label is sent for that time."""

    def __init__(self, engine: Engine, follows_delay: bool = False) -> None:
        """A method that `follows_delay` learns how errors grow with it, so it needs no fresh start."""
        self.engine = engine
        self._matcher = Matcher(engine.settings.max_open, engine.settings.memory or 200)
        self._time = self._lessons = self._excess_rehearsals = 0
        self._lateness = 0.0  # The recent share of labels that came after the model had learned others.
        self._last_was_guessed = False
        self._may_restart, self._restart_time = not follows_delay, math.inf
        # With `per_class`, one rare label can keep a series warming up for good, so the handover is limited.
        self._handover_labels = round(_HANDOVER_LABELS + 2 / engine.settings.alphas[0])
        self._last: tuple[bytes, Hashable, int] | None = None
        self._last_ticket = Ticket(-1)
        self._last_forms: set[str] = set()

    def issue(self, x: object, id: Hashable, form: str, forecast: Forecast | None) -> Interval | None:
        """`form` names what the caller wants back. Asking at once for another form is the same question."""
        question = (sketch(x), id, self._lessons)
        if question != self._last or form in self._last_forms:
            self._last, self._last_forms = question, set()
            self._last_ticket = self._matcher.ask(question[0], id)
        self._last_forms.add(form)
        if forecast is None:
            return None

        ticket = self._last_ticket
        digest = hash(forecast.get("forecast") or tuple(forecast.get("probabilities", {}).values()))
        if ticket.time is not None and (ticket.digest, ticket.lessons) == (digest, self._lessons):
            return self._predict(forecast, ticket.time)
        self._time += 1
        answer = self._predict(forecast, self._time)
        if ticket.time is None:
            ticket.time, ticket.digest, ticket.lessons = self._time, digest, self._lessons
        else:  # The label scores the first prediction, which knew least.
            self._observe(None, self._time)
        return answer

    def settle(
        self, x: object, id: Hashable, actual: float | None, rehearse: Callable[[], Forecast | None]
    ) -> None:
        """Take a label that the model has yet to learn."""
        self._lessons += 1
        if corrected := self._matcher.corrected(id):
            self._observe(actual, corrected.time)
            return
        ticket = self._matcher.answer(sketch(x), id)
        if ticket is None:
            self._lateness *= 1 - _DOUBT * self._last_was_guessed
            if self._lateness < 0.5 and actual is not None and (forecast := rehearse()) is not None:
                self._time += 1
                self._excess_rehearsals += 1
                self._predict(forecast, self._time)
                self._observe(actual, self._time)
        elif not ticket.settled:
            ticket.settled = True
            self._observe(actual, ticket.time)
            if ticket.time is not None:
                self._note_lateness(ticket)

    def _note_lateness(self, ticket: Ticket) -> None:
        self._lateness += _RATE * ((self._lessons > ticket.lessons + 1) - self._lateness)
        self._last_was_guessed = ticket.guessed
        self._excess_rehearsals = max(self._excess_rehearsals - 1, 0)
        if self._lateness >= 0.5 and self._excess_rehearsals and self._may_restart:
            self._may_restart, self._restart_time = False, self._time

    def _series(self, time: int) -> str | None:
        return "late" if time > self._restart_time else None

    def _predict(self, forecast: Forecast, time: int) -> Interval:
        answer = self.engine.predict(series=self._series(time), time=time, **forecast)
        if time > self._restart_time and self._handover_labels > 0 and answer.status == "warming_up":
            answer = self.engine.predict(time=time, **forecast)  # The old scores fill in until then.
            self.engine.observe(None, time=time)
        return answer

    def _observe(self, actual: float | None, time: int | None) -> None:
        if time is not None:
            self._handover_labels -= time > self._restart_time and actual is not None
            self.engine.observe(actual, series=self._series(time), time=time)
