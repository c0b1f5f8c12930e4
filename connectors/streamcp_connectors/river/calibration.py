"""Turns River's calls, which need carry no times, into the engine's forecasts and outcomes.

A score is prompt if the model was up to date when it predicted: the label came at once, or it had no
prediction and one was made for it. Prompt scores are too small for predictions that wait. So they are
widened by the model's `Movement` while any wait, and dropped once most labels come late.
"""

import math
import warnings
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

from streamcp import Distribution
from streamcp.engine import Engine
from streamcp.errors import EventError
from streamcp.events import Interval
from streamcp.ledger import label_text
from streamcp_connectors.river.movement import Forecast, Forecaster, Movement
from streamcp_connectors.river.pairing import REMEDY, Pairing, PairingCounts, remember
from streamcp_connectors.river.sketch import BLANK, Sketch, sketch
from streamcp_connectors.river.waiting import Ticket, Waiting

_RATE = 0.02
_SOME_LATE, _MOSTLY_LATE = 0.1, 0.5
_FEW_PROMPT, _MOST_PROMPT = 50, 1000
_DOUBTFUL = 0.25
_MOST_COPIES = 500
_PATIENCE, _SOME_LOST = 300, 10


class PairingWarning(UserWarning):
    """Labels cannot be paired with their predictions without ids."""


class When(NamedTuple):
    """The `time` and `issued` of a call that gives either."""

    time: Hashable
    issued: object


def when_of(time: Hashable, issued: object) -> When | None:
    return None if time is None and issued is None else When(time, issued)


def is_missing(label: Any) -> bool:
    if type(label) is float:
        return not math.isfinite(label)
    if label is None or type(label).__name__ == "NAType":
        return True
    return bool(label != label) or (isinstance(label, float) and math.isinf(label))


class SeriesCalibration:
    """Each prediction gets the caller's time, or else the next tick, and its label is sent for that time."""

    _label_owners: OrderedDict[Hashable, Hashable] | None = None
    """Once the caller gives times: for each recent one, the id or else the features of its label."""

    def __init__(self, engine: Engine, name: str, counts: PairingCounts) -> None:
        self.engine, self.name = engine, name
        self.pairing = Pairing(Waiting(engine.settings.max_open), counts)
        self.time = 0
        self.lessons = 0  # The labels that the model has learned.
        self.lateness = 0.0  # The recent share of paired labels that came late.
        self.prompt_scores = 0  # About how many the engine still uses: each late score displaces one.
        self.movement = 0.0
        """How far the model may move while the latest prediction waits. Intervals are widened by it."""
        self._movement = Movement()
        self._answered = -1  # The number of the newest prediction that has had its label.
        self._lessons_when_answered = 0  # `lessons` at that label, or when the next prediction was made.
        self._last_wait = 0  # The labels learned while the latest paired prediction waited.
        self._usual_overdue = 0.0  # The backlog that prompt labels also leave, as in a mini-batch.
        self._asked: tuple[Sketch, Hashable, int] | None = None
        self._asked_ticket = Ticket(-1, BLANK, None)
        self._asked_forms: tuple[str, ...] = ()
        self._has_warned = False
        self._label_owners = None

    def is_cautious(self) -> bool:
        """Whether the model has moved, or the method may have learned the false bias of wrong pairs."""
        return self.movement != 0.0 or self.pairing.doubt > _DOUBTFUL

    def issue(
        self,
        features: Sketch,
        id: Hashable,
        form: str,
        forecast: Forecast | None,
        forecast_for: Forecaster,
        numeric: dict[Any, Any] | None = None,
        when: When | None = None,
    ) -> Interval | None:
        """`form` names what the caller wants back. Asking at once for another form is the same question.

        `numeric` is `x`, if that is a dict of numbers.
        """
        if when or self._label_owners is not None:
            when = self._require_time(when)
            id = when.time if id is None else id
        question = (features, id, self.lessons)
        if question != self._asked or form in self._asked_forms:
            self._asked, self._asked_forms = question, (form,)
            self._asked_ticket = self._new_ticket(features, id, forecast_for)
        else:
            self._asked_ticket.is_shared = True
            self._asked_forms += (form,)
        if forecast is None:
            return None
        ticket = self._asked_ticket
        if when:  # The engine tells a repeat from a new forecast of the same time, and scores each.
            ticket.time, ticket.forecast = when.time, forecast | {"issued": when.issued}
            return self.engine.predict(series=self.name, time=when.time, **ticket.forecast)
        if ticket.time is None:
            self.time += 1
            ticket.time, ticket.forecast = self.time, forecast
            if numeric and id is None and len(self.pairing.waiting.by_number) < _MOST_COPIES:
                ticket.x = numeric.copy()
        elif ticket.lessons != self.lessons or ticket.forecast != forecast:
            return self._score(forecast, None)  # The label scores the first prediction, which knew least.
        if "x" in forecast:  # Naming the keywords is quicker than unpacking them.
            return self.engine.predict(
                forecast["forecast"], series=self.name, time=ticket.time, x=forecast["x"]
            )
        return self.engine.predict(series=self.name, time=ticket.time, **forecast)

    def _require_time(self, when: When | None) -> When:
        """Ticks and the caller's times cannot share a series, so the first time starts it afresh."""
        if when is None or when.time is None:
            raise EventError(
                "give time= with every prediction of a series, or with none; issued= needs it too"
            )
        if self._label_owners is None:
            self._label_owners = OrderedDict()
            for ticket in self.pairing.waiting.by_number.values():
                ticket.forecast = None
            self._start_afresh()
        return when

    def preview(self, features: Sketch, id: Hashable, forecast: Forecast, when: When | None) -> Distribution:
        """The distribution behind the answer that `issue` is about to give."""
        if when or self._label_owners is not None:
            time, issued = self._require_time(when)
            return self.engine.preview(series=self.name, time=time, issued=issued, **forecast)
        ticket = self._asked_ticket
        is_repeat = (features, id, self.lessons) == self._asked and ticket.forecast == forecast
        return self.engine.preview(
            series=self.name, time=ticket.time if is_repeat else self.time + 1, **forecast
        )

    def _new_ticket(self, features: Sketch, id: Hashable, forecast_for: Forecaster) -> Ticket:
        pairing, lessons = self.pairing, self.lessons
        number = pairing.waiting.issued
        if not (unanswered := number - self._answered - 1):
            self._lessons_when_answered = lessons
        ticket, labels = pairing.waiting.add(features, id), lessons - self._lessons_when_answered
        overdue = unanswered if unanswered > labels else labels
        if self._last_wait > overdue:
            overdue = self._last_wait
        if ticket.number == number:
            ticket.lessons, ticket.overdue = lessons, overdue
        if (
            self.prompt_scores
            and self.lateness < _MOSTLY_LATE
            and (wait := max(overdue if overdue > self._usual_overdue else 0, pairing.hidden_wait))
        ):
            self.movement = self._movement.since(lessons - wait, forecast_for)
        elif self.movement:
            self.movement = 0.0
            self._movement.restart()
        if labels > _PATIENCE and unanswered > _PATIENCE + 2 * pairing.rhythm.delay:
            self.lateness = 0.0  # No late scores are coming, so prompt ones must do.
            self._warn("labels do not find their predictions, so the answers err wide")
        elif pairing.presumed_lost > _SOME_LOST:
            self._warn(
                "predictions with equal features pile up, so the oldest are taken to have lost their labels"
            )
        return ticket

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{problem}; {REMEDY}", PairingWarning, stacklevel=5)

    def settle(
        self, x: object, id: Hashable, actual: float | None, rehearse: Forecaster, when: When | None = None
    ) -> None:
        """Take a label that the model has yet to learn."""
        if when:
            self._claim(self._require_time(when).time, sketch(x) if id is None else id)
            id = when.time if id is None else id
        if id is not None and (corrected := self.pairing.corrected(id)):
            self._observe(corrected, actual)
        elif ticket := self.pairing.answer(x, id, self._observe):
            self._settle(ticket, actual)
        else:
            if self.pairing.is_lost:
                self.lateness = 0.0  # Guesses now understate the delay, so go back to prompt scores.
            can_score = actual is not None and (when or self._label_owners is None)
            if self.lateness < _SOME_LATE and can_score and (forecast := rehearse(x)) is not None:
                self._score(forecast, actual, when)
                self.prompt_scores = min(self.prompt_scores + 1, _MOST_PROMPT)
        self.lessons += 1

    def _claim(self, time: Hashable, owner: Hashable) -> None:
        """The engine would take a second event's label for a correction of the first's."""
        assert self._label_owners is not None
        if self._label_owners.get(time, owner) != owner:
            raise EventError(
                f"two events have the time {time}; give each its series=, or give id= to correct a label"
            )
        remember(self._label_owners, time, owner)

    def learned(self, x: object, forecast_for: Forecaster) -> None:
        if self.prompt_scores and self.lateness < _MOSTLY_LATE:
            self._movement.probe(x, self.lessons, forecast_for)

    def _settle(self, ticket: Ticket, actual: float | None) -> None:
        is_late = ticket.lessons < self.lessons or (
            ticket.number < self.pairing.waiting.issued - 1 and ticket.features != self._asked_ticket.features
        )
        self.lateness += _RATE * ((1.0 if is_late else 0.0) - self.lateness)
        self._last_wait = self.lessons - ticket.lessons
        if ticket.number > self._answered:
            self._answered, self._lessons_when_answered = ticket.number, self.lessons
        if is_late:
            if self.prompt_scores:
                self.prompt_scores -= 1
        elif self.lateness >= _SOME_LATE and self.pairing.is_asked_again:
            actual = None  # It was likely made for the label, as River's model selectors do.
        else:
            self.prompt_scores = min(self.prompt_scores + 1, _MOST_PROMPT)
            usual = self._usual_overdue
            self._usual_overdue = max(min(self._asked_ticket.overdue, usual + 2), (1 - _RATE) * usual)
        self._observe(ticket, actual)
        if self.prompt_scores > _FEW_PROMPT and self.lateness >= _MOSTLY_LATE:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self.engine.drop([self.name])
        self.prompt_scores = 0
        self.pairing.forget_labelled()
        for ticket in self.pairing.waiting.by_number.values():
            if ticket.forecast is None:
                ticket.time = None
            else:
                self.engine.predict(series=self.name, time=ticket.time, **ticket.forecast)

    def _score(self, forecast: Forecast, actual: float | None, when: When | None = None) -> Interval:
        self.time += 1
        time, issued = when or (self.time, None)
        answer = self.engine.predict(series=self.name, time=time, issued=issued, **forecast)
        self.engine.observe(actual, series=self.name, time=time)
        return answer

    def _observe(self, ticket: Ticket, actual: float | None = None) -> None:
        ticket.forecast = None
        if ticket.time is not None:
            self.engine.observe(actual, series=self.name, time=ticket.time)


class Calibration:
    """One engine, and each series' use of it."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.counts = engine, PairingCounts()
        self.series: dict[str, SeriesCalibration] = {}
        engine.expect_gaps()  # Predicting a holdout is no fault.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.engine.expect_gaps()

    def of_target(self, series: object, target: Hashable) -> SeriesCalibration:
        """Each target of a multi-output model is a series of its own."""
        return self.of(str(target) if series is None else f"{label_text('series', series)}/{target}")

    def of(self, series: object) -> SeriesCalibration:
        name = "" if series is None else label_text("series", series)
        if (found := self.series.get(name)) is None:
            if len(self.series) >= self.engine.settings.max_series:
                raise EventError(f"there are {len(self.series):,} series already; raise max_series")
            found = self.series[name] = SeriesCalibration(self.engine, name, self.counts)
        return found
