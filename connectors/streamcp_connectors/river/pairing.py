"""Which prediction a label belongs to: the one with its id, else its features, else the next in order.

A guess errs old, because an older prediction knew less. docs/river.md states the rule for users.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from streamcp.errors import EventError
from streamcp_connectors.river.sketch import BLANK, Sketch, distance, sketch

REMEDY = "give predict_one and learn_one the same id=, or put the pipeline's other steps inside the wrapper"
_REMEMBERED = 500
_ROUND = 32  # A prediction is overtaken once this many labels in a row went to later ones.
_MOST_SKIPPED = 16
_LEAST_TRUST, _TRUSTED, _MOST_TRUST = -2, 3, 32
_FIRST_IN_STEP, _BACK_IN_STEP = 8, 150  # Labels, after training and after a stray one while serving.
_SHORTFALL, _SURPLUS = -0.3, 0.3
_CROWDED = 10
_RATE, _SLOW_RATE = 0.1, 0.02
_NEAR, _BARELY_CHANGED = 0.25, 0.05


@dataclass
class PairingCounts:
    """How the labels so far found their predictions."""

    exact: int = 0
    guessed: int = 0
    unmatched: int = 0


@dataclass(slots=True, eq=False)
class Ticket:
    """A prediction that awaits its label."""

    number: int
    features: Sketch
    id: Hashable
    is_shared: bool = False  # By calls that asked for different forms of answer.
    twin_had_label: bool = False  # Of those with these features. The oldest that waits keeps track.
    x: dict[Any, Any] | None = None  # A copy, if all are numbers: comparing is quicker than sketching.
    # The rest is the calibration's.
    lessons: int = 0
    overdue: int = 0
    time: Hashable = None
    forecast: dict[str, Any] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Pairing:
    """One series' waiting predictions. An age is counted in predictions, so the newest has age 1."""

    _limit: int
    _counts: PairingCounts
    issued: int = 0
    waiting: dict[int, Ticket] = field(default_factory=dict)
    doubt: float = 0.0
    """The recent share of labels whose features did not bear their pairing out."""
    delay: int = 0
    """The age at which labels began to come. A guess skips no prediction for a younger one."""
    is_asked_again: bool = False
    """Whether an event has been predicted once more just before its label."""
    surplus: float = 0.0
    """The recent number of predictions for each label without an id, less 1."""
    presumed_lost: int = 0
    hidden_wait: int = 0
    """How long the latest label may have waited, if its pair is but a repetition of its prediction."""
    is_lost: bool = False
    """Whether the latest label could only be paired by an order that no longer holds."""
    _by_id: dict[Hashable, Ticket] = field(default_factory=dict)
    _by_features: dict[Sketch, Ticket] = field(default_factory=dict)  # The oldest with those features...
    _twins: dict[Sketch, OrderedDict[int, Ticket]] = field(default_factory=dict)  # ...and any later ones.
    _labelled: OrderedDict[Hashable, Ticket] = field(default_factory=OrderedDict)  # By id, for corrections.
    _guessed: OrderedDict[Sketch, Ticket] = field(default_factory=OrderedDict)  # Their labels may yet come.
    _unmatched: OrderedDict[Sketch, None] = field(default_factory=OrderedDict)
    _taken: int = 0
    _issued_at_label: int = 0
    _longest_pause: int = 0
    _crowded: int = 0  # Labels in a row, without ids, that came after several predictions each.
    _last: int = -1
    _first_in_line: int = 0
    _first_waiting: int = 0
    _round: list[tuple[int, int]] = field(default_factory=list)  # Each lately taken one's number and age.
    _trust: int = 0  # That features reach `learn_one` as they reached `predict_one`.
    _out_of_step: int = 0  # Above 0 while labels also come without predictions, so order says little.
    _spacing: float = 0.0  # The usual distance between the features of successive predictions.
    _last_guess: Sketch = b""
    _repeating: float = 0.0  # The recent share of labels that looked like the newest prediction.
    _is_misled: bool = False

    def ask(self, features: Sketch, id: Hashable) -> Ticket:
        """Asking about a waiting id again gives the same ticket."""
        if id is not None and id in self._by_id:
            return self._by_id[id]
        number = self.issued
        ticket = self.waiting[number] = Ticket(number, features, id)
        if self._by_features.setdefault(features, ticket) is not ticket:
            self._twins.setdefault(features, OrderedDict())[number] = ticket
        self.issued = number + 1
        if id is not None:
            self._by_id[id] = ticket
        if len(self.waiting) > self._limit:
            self._remove(self._longest_waiting())
        return ticket

    def corrected(self, id: Hashable) -> Ticket | None:
        """The ticket of an id that has had a label already."""
        return None if id in self._by_id else self._labelled.get(id)

    def answer(self, x: object, id: Hashable, give_up: Callable[[Ticket], None]) -> Ticket | None:
        """The prediction to score a label against, if any. Those that will get no label go to `give_up`."""
        by_id = id is not None and bool(self._by_id or self._labelled)
        if by_id or self._is_misled:
            self._refuse_if_unsafe(id, by_id)
        pause, self._issued_at_label = self.issued - self._issued_at_label, self.issued
        if pause > self._longest_pause:
            if not self.delay or pause > 2 * self._longest_pause + 6:
                self.delay = max(self.delay, self.issued - self._last - 1)
            self._longest_pause = pause

        if not by_id:
            self.surplus += _SLOW_RATE * (pause - 1 - self.surplus)
            due = self.waiting.get(self._last + 1)
            try:
                features = due.features if due and due.x and type(x) is dict and due.x == x else sketch(x)
            except (TypeError, ValueError):  # Comparing pandas' NA or an array with a number raises.
                features = sketch(x)
            if self._trust >= _MOST_TRUST and (ticket := self._take_if_routine(features, give_up)):
                return ticket
            ticket, is_exact = self._with_features(features, give_up)
        elif ticket := self._by_id.get(id):
            is_exact = True
        else:
            features = sketch(x)
        if ticket is not None:
            is_borne_out = is_exact
        else:
            may_guess = not by_id and (self._trust < _TRUSTED or not self._out_of_step)
            if not (may_guess and (ticket := self._next_in_order(features, give_up))):
                self._leave_unmatched(features, pause, may_guess)
                return None
            is_exact, is_borne_out = False, self._bears_out(features, ticket)
            self._trust = max(self._trust - 1, 0 if self._out_of_step else _LEAST_TRUST)
            remember(self._guessed, ticket.features, ticket)

        self.doubt += _RATE * ((0.0 if is_borne_out else 1.0) - self.doubt)
        self._take(ticket, give_up)
        # Order says nothing while labels also come without predictions. Nor may it point at the newest
        # prediction unaided: calls that take turns need not be about one event.
        is_newest = ticket.number == self.issued - 1
        self.is_lost = not is_exact and self._out_of_step > 0
        if self._out_of_step and pause > 0:
            self._out_of_step -= 1
        if pause > 1 and not by_id and (is_newest or not is_exact):
            self._crowded += 1
        elif self._crowded and not ticket.is_shared:
            self._crowded = 0
        if self._crowded > _CROWDED:
            self.hidden_wait = max(self.delay, self._longest_pause)
        else:
            self.hidden_wait = self.delay if self.surplus > _SURPLUS and self.delay > 2 else 0
        if self.is_lost or (is_newest and not by_id and not (is_borne_out and self.doubt < 0.5)):
            give_up(ticket)
            self._counts.unmatched += 1
            return None
        if is_exact:
            self._counts.exact += 1
        else:
            self._counts.guessed += 1
        return ticket

    def _take_if_routine(self, features: Sketch, give_up: Callable[[Ticket], None]) -> Ticket | None:
        """All that the rest of `answer` does for a late label with trusted features of its own."""
        ticket = self._by_features.get(features)
        if ticket is None or ticket.twin_had_label or features in self._twins or ticket.id is not None:
            return None
        number = ticket.number
        if (age := self.issued - number) == 1 or self._out_of_step or self._crowded:
            return None
        del self.waiting[number], self._by_features[features]
        self._taken += 1
        self._count_in_round(number, age, give_up)
        self.doubt -= _RATE * self.doubt
        self.is_lost = False
        self.hidden_wait = self.delay if self.surplus > _SURPLUS and self.delay > 2 else 0
        self._counts.exact += 1
        return ticket

    def _leave_unmatched(self, features: Sketch, pause: int, may_guess: bool) -> None:
        self._trust = max(self._trust - (pause > 0), 0)
        if may_guess or self.surplus < _SHORTFALL or features in self._unmatched:
            self._out_of_step = _BACK_IN_STEP if self._taken else _FIRST_IN_STEP
        remember(self._unmatched, features, None)
        self._counts.unmatched += 1

    def _refuse_if_unsafe(self, id: Hashable, by_id: bool) -> None:
        if not by_id:
            raise EventError(
                "labels arrive with the features of later predictions, as they do behind a step that learns "
                f"from the labels; {REMEDY}"
            )
        if self.waiting and id not in self._by_id:
            oldest = self._longest_waiting().id
            if str(oldest) == str(id):
                raise EventError(f"no prediction has id {id!r}, but one has {oldest!r}; {REMEDY}")

    def _with_features(
        self, features: Sketch, give_up: Callable[[Ticket], None]
    ) -> tuple[Ticket | None, bool]:
        """The oldest prediction with these features, and whether no other label has had them."""
        if ticket := self._by_features.get(features):
            is_exact = not ticket.twin_had_label
            if self._trust < 0 and ticket.number > self._last + 1:
                return None, False  # Among changed features, a match that jumps the line is a coincidence.
            if twins := self._twins.get(features):
                # Where features recur, each lost label would otherwise delay all later ones for good.
                while twins and not is_exact and self.issued - ticket.number > 2 * self.delay + _MOST_SKIPPED:
                    self._remove(ticket)
                    give_up(ticket)
                    self.presumed_lost += 1
                    ticket = self._by_features[features]
                self.is_asked_again |= self.issued - 1 in twins
            ticket.twin_had_label = True
        elif features in self._guessed and features not in self._unmatched:
            if self._trust < 0:
                self._trust += 2
                if self._trust <= 0:
                    return None, False
            ticket, is_exact = self._guessed.pop(features), True
        else:
            return None, False
        if self._out_of_step and features in self._unmatched:
            return ticket, False
        if is_exact and self._trust < _MOST_TRUST:
            self._trust += 2
        return ticket, is_exact

    def _next_in_order(self, features: Sketch, give_up: Callable[[Ticket], None]) -> Ticket | None:
        """Where more predictions wait than `delay` explains, the features say which to pass over."""
        first, is_crowded = self._last + 1, self._crowded > _CROWDED
        if self.delay > 2 and self.issued - first > (1 if is_crowded else self.delay):
            self._drop_repetition(features, give_up)
        due = self.issued - self.delay + 1
        ticket = self._nearest(features, first, due) or self._oldest()
        is_lossy = self.issued - self._taken > 2 * self.delay + _MOST_SKIPPED
        if ticket is None or (ticket.number <= first and not is_lossy) or self._is_near(features, ticket):
            return ticket
        if is_lossy:  # `delay` may count lost labels.
            early = self._nearest(features, max(first, due), due + 2)
            if early and self._is_near(features, early):
                return early
        # Unaided by the features, allow for the longest wait yet, and for repetitions during it.
        longest = max(self.delay, self._longest_pause) * (2 if is_crowded else 1)
        return self._nearest(features, first, self.issued - longest + 1) or self._oldest()

    def _longest_waiting(self) -> Ticket:
        while self._first_waiting not in self.waiting:
            self._first_waiting += 1
        return self.waiting[self._first_waiting]

    def _oldest(self) -> Ticket | None:
        """Of those that have not been overtaken."""
        while self._first_in_line < self.issued and self._first_in_line not in self.waiting:
            self._first_in_line += 1
        return self.waiting.get(self._first_in_line)

    def _drop_repetition(self, features: Sketch, give_up: Callable[[Ticket], None]) -> None:
        """If labels keep looking like the newest prediction while older ones wait, it was made for them."""
        newest = self.waiting.get(self.issued - 1)
        is_repeat = newest is not None and self._is_near(features, newest)
        self._repeating += _RATE * (is_repeat - self._repeating)
        if newest and is_repeat and self._repeating > 0.7:
            self._remove(newest)
            self.issued = self._issued_at_label = newest.number
            give_up(newest)

    def _is_near(self, features: Sketch, ticket: Ticket) -> bool:
        return distance(ticket.features, features) < _NEAR * self._spacing

    def _nearest(self, features: Sketch, start: int, stop: int) -> Ticket | None:
        """The oldest of those that are about the nearest, since a later one may be its repetition."""
        if stop == start + 1:
            return self.waiting.get(start)
        numbers = range(start, min(stop, start + _MOST_SKIPPED))
        tickets = [self.waiting[number] for number in numbers if number in self.waiting]
        if len(tickets) < 2:
            return tickets[0] if tickets else None
        distances = [distance(ticket.features, features) for ticket in tickets]
        enough = min(distances) + 0.1 * (max(distances) - min(distances))
        return next(ticket for ticket, apart in zip(tickets, distances, strict=True) if apart <= enough)

    def _bears_out(self, features: Sketch, guess: Ticket) -> bool:
        if self._last_guess:
            self._spacing += _RATE * (distance(guess.features, self._last_guess) - self._spacing)
        self._last_guess = guess.features
        return self._is_near(features, guess) or (
            guess.number == self.issued - 1
            and distance(guess.features, features) < _BARELY_CHANGED * distance(features, BLANK)
        )

    def _take(self, ticket: Ticket, give_up: Callable[[Ticket], None]) -> None:
        if ticket.number in self.waiting:
            self._remove(ticket)
            self._taken += 1
        if ticket.id is not None:
            self.remember(ticket)
        self._count_in_round(ticket.number, self.issued - ticket.number, give_up)

    def _count_in_round(self, number: int, age: int, give_up: Callable[[Ticket], None]) -> None:
        if number > self._last:
            self._last = number
        self._round.append((number, age))
        if len(self._round) == _ROUND:
            self._end_round(give_up)

    def _end_round(self, give_up: Callable[[Ticket], None]) -> None:
        """An overtaken prediction waits on, unless it repeated another or no label could find it."""
        numbers, ages = zip(*self._round, strict=True)
        self._round.clear()
        had_repeats = False
        for number in range(self._first_in_line, min(numbers)):
            if (ticket := self.waiting.get(number)) and ticket.id is None:
                is_repeat = self._by_features[ticket.features].twin_had_label
                had_repeats |= is_repeat
                if is_repeat or self._trust < _TRUSTED:
                    self._remove(ticket)
                    give_up(ticket)
        self._first_in_line = max(self._first_in_line, min(numbers))
        # By count, labels are as late as ever. By features, they have jumped ahead and stayed there.
        keeps_delay = abs(self.issued - self._taken + 1 - self.delay) <= 2
        self._is_misled |= had_repeats and keeps_delay and max(ages) + 4 < self.delay

    def _remove(self, ticket: Ticket) -> None:
        del self.waiting[ticket.number]
        if ticket.id is not None:
            del self._by_id[ticket.id]
        features = ticket.features
        if features not in self._twins:
            del self._by_features[features]
            return
        twins = self._twins[features]
        if twins.pop(ticket.number, None) is None:
            _, heir = twins.popitem(last=False)
            self._by_features[features], heir.twin_had_label = heir, ticket.twin_had_label
        if not twins:
            del self._twins[features]

    def remember(self, ticket: Ticket) -> None:
        """Note an id that has had its label, so that another corrects it."""
        remember(self._labelled, ticket.id, ticket)

    def forget_labelled(self) -> None:
        for ticket in (*self._labelled.values(), *self._guessed.values()):
            ticket.time = None


def remember(recent: OrderedDict[Any, Any], key: Hashable, value: object) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
