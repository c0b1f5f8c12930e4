"""Which prediction a label belongs to: the one with its id, else its features, else the next in order.

A guess errs old, because an older prediction knew less. docs/river.md states the rule for users.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from typing import Any

from streamcp.errors import EventError
from streamcp_connectors.river.clues import Likeness, Rhythm, nearest
from streamcp_connectors.river.sketch import Sketch, sketch
from streamcp_connectors.river.waiting import Ticket as Ticket  # Released pickles look for it here.
from streamcp_connectors.river.waiting import Waiting

REMEDY = "give predict_one and learn_one the same id=, or put the pipeline's other steps inside the wrapper"
_REMEMBERED = 500
_ROUND = 32  # A prediction is overtaken once this many labels in a row went to later ones.
_MOST_SKIPPED = 16
_LEAST_TRUST, _TRUSTED, _MOST_TRUST = -2, 3, 32
_FIRST_IN_STEP, _BACK_IN_STEP = 8, 150  # Labels until order counts again: after training, and while serving.
_RATE = 0.1

GiveUp = Callable[[Ticket], None]


@dataclass
class PairingCounts:
    """How the labels so far found their predictions."""

    exact: int = 0
    guessed: int = 0
    unmatched: int = 0


@dataclass(slots=True, eq=False)
class Line:
    """How far the labels have worked through the predictions, by their numbers."""

    taken: int = 0
    last: int = -1
    """The newest that has had a label."""
    first_in_line: int = 0
    """Those before it have had a label, or were overtaken."""
    round: list[tuple[int, int]] = field(default_factory=list)
    """The number and the age of each that was lately taken."""


@dataclass(slots=True, eq=False, repr=False)
class Recent:
    """Events that have had a label."""

    labelled: OrderedDict[Hashable, Ticket] = field(default_factory=OrderedDict)  # By id, for corrections.
    # By features: predictions that a guess has taken, whose own labels may yet come.
    guessed: OrderedDict[Sketch, Ticket] = field(default_factory=OrderedDict)
    unmatched: OrderedDict[Sketch, None] = field(default_factory=OrderedDict)


@dataclass(slots=True, eq=False, repr=False)
class Pairing:
    """One series' rule. An age is counted in predictions, so the newest has age 1."""

    waiting: Waiting
    counts: PairingCounts
    rhythm: Rhythm = field(default_factory=Rhythm)
    likeness: Likeness = field(default_factory=Likeness)
    line: Line = field(default_factory=Line)
    recent: Recent = field(default_factory=Recent)

    trust: int = 0
    """Rises as labels come with their predictions' very features, and falls with each guess or miss."""
    out_of_step: int = 0
    """Above 0 while labels also come without predictions, so that order says little."""
    is_misled: bool = False
    """Whether labels have proved to carry the features of later predictions."""

    # What the calibration should allow for.
    doubt: float = 0.0
    """The recent share of labels whose features did not bear their pairing out."""
    is_asked_again: bool = False
    """Whether an event has been predicted once more just before its label."""
    presumed_lost: int = 0
    hidden_wait: int = 0
    """`Rhythm.hidden_wait`, at the latest label that found a prediction."""
    is_lost: bool = False
    """Whether that label was paired by a guess while `out_of_step`, and so is not scored."""

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        saved = {name.lstrip("_"): value for name, value in state[1].items()}
        if "rhythm" not in saved:  # 0.2.0 kept the parts' fields side by side.
            saved["by_number"] = OrderedDict(saved["waiting"])
            for part in (Waiting, Rhythm, Likeness, Line, Recent):
                saved[part.__name__.lower()] = part(*(saved[item.name] for item in fields(part)))
        for item in fields(self):
            setattr(self, item.name, saved[item.name])

    def corrected(self, id: Hashable) -> Ticket | None:
        """The ticket of an id that has had a label already."""
        return None if id in self.waiting.by_id else self.recent.labelled.get(id)

    def answer(self, x: object, id: Hashable, give_up: GiveUp) -> Ticket | None:
        """The prediction to score a label against, if any. Those that will get no label go to `give_up`."""
        waiting, rhythm = self.waiting, self.rhythm
        by_id = id is not None and bool(waiting.by_id or self.recent.labelled)
        if by_id or self.is_misled:
            self._refuse_if_unsafe(id, by_id)
        pause = rhythm.note_label(waiting.issued, self.line.last, by_id)

        if by_id:
            ticket, is_exact = waiting.by_id.get(id), True
        else:
            features = self._features_of(x)
            ticket, is_exact = self._with_features(features, give_up)
        is_borne_out = is_exact
        if ticket is None:
            may_guess = not by_id and (self.trust < _TRUSTED or not self.out_of_step)
            if not (may_guess and (ticket := self._next_in_order(features, give_up))):
                self._leave_unmatched(sketch(x) if by_id else features, pause, may_guess)
                return None
            is_borne_out = self.likeness.bears_out(features, ticket, ticket.number == waiting.issued - 1)
            self.trust = max(self.trust - 1, 0 if self.out_of_step else _LEAST_TRUST)
            remember(self.recent.guessed, ticket.features, ticket)
        self._take(ticket, give_up)

        is_newest = ticket.number == waiting.issued - 1
        self.doubt += _RATE * ((0.0 if is_borne_out else 1.0) - self.doubt)
        self.is_lost = not is_exact and self.out_of_step > 0
        if self.out_of_step and pause > 0:
            self.out_of_step -= 1
        if pause > 1 and not by_id and (is_newest or not is_exact):
            rhythm.crowded += 1
        elif not ticket.is_shared:
            rhythm.crowded = 0
        self.hidden_wait = rhythm.hidden_wait()
        # Order alone never picks the newest prediction: calls that take turns need not be about one event.
        if self.is_lost or (is_newest and not by_id and not (is_borne_out and self.doubt < 0.5)):
            give_up(ticket)
            self.counts.unmatched += 1
            return None
        if is_exact:
            self.counts.exact += 1
        else:
            self.counts.guessed += 1
        return ticket

    def _features_of(self, x: object) -> Sketch:
        """Most labels are for the next prediction in order, whose sketch is at hand."""
        due = self.waiting.by_number.get(self.line.last + 1)
        try:
            return due.features if due and due.x and type(x) is dict and due.x == x else sketch(x)
        except (TypeError, ValueError):  # Comparing pandas' NA or an array with a number raises.
            return sketch(x)

    def _leave_unmatched(self, features: Sketch, pause: int, may_guess: bool) -> None:
        self.trust = max(self.trust - (pause > 0), 0)
        if may_guess or self.rhythm.lacks_predictions or features in self.recent.unmatched:
            self.out_of_step = _BACK_IN_STEP if self.line.taken else _FIRST_IN_STEP
        remember(self.recent.unmatched, features, None)
        self.counts.unmatched += 1

    def _refuse_if_unsafe(self, id: Hashable, by_id: bool) -> None:
        if not by_id:
            raise EventError(
                "labels arrive with the features of later predictions, as they do behind a step that learns "
                f"from the labels; {REMEDY}"
            )
        if self.waiting.by_number and id not in self.waiting.by_id:
            oldest = self.waiting.oldest().id
            if str(oldest) == str(id):
                raise EventError(f"no prediction has id {id!r}, but one has {oldest!r}; {REMEDY}")

    def _with_features(self, features: Sketch, give_up: GiveUp) -> tuple[Ticket | None, bool]:
        """The oldest prediction with these features, and whether no other label has had them."""
        waiting, recent = self.waiting, self.recent
        if ticket := waiting.by_features.get(features):
            is_exact = not ticket.twin_had_label
            if self.trust < 0 and ticket.number > self.line.last + 1:
                return None, False  # Among changed features, a match that jumps the line is a coincidence.
            if twins := waiting.twins.get(features):
                # Where features recur, each lost label would otherwise delay all later ones for good.
                oldest_due = waiting.issued - 2 * self.rhythm.delay - _MOST_SKIPPED
                while twins and not is_exact and ticket.number < oldest_due:
                    self._drop(ticket, give_up)
                    self.presumed_lost += 1
                    ticket = waiting.by_features[features]
                self.is_asked_again |= waiting.issued - 1 in twins
            ticket.twin_had_label = True
        elif features in recent.guessed and features not in recent.unmatched:
            if self.trust < 0:
                self.trust += 2
                if self.trust <= 0:
                    return None, False
            ticket, is_exact = recent.guessed.pop(features), True
        else:
            return None, False
        if self.out_of_step and features in recent.unmatched:
            return ticket, False
        if is_exact and self.trust < _MOST_TRUST:
            self.trust += 2
        return ticket, is_exact

    def _next_in_order(self, features: Sketch, give_up: GiveUp) -> Ticket | None:
        """Where more predictions wait than the delay explains, the features say which to pass over."""
        waiting, rhythm, likeness, first = self.waiting, self.rhythm, self.likeness, self.line.last + 1
        if rhythm.delay > 2 and waiting.issued - first > (1 if rhythm.is_crowded else rhythm.delay):
            newest = waiting.by_number.get(waiting.issued - 1)
            if likeness.is_repeat(features, newest) and newest:
                self._drop(newest, give_up)
                waiting.issued = rhythm.issued_at_label = newest.number
        due = waiting.issued - rhythm.delay + 1
        ticket = self._nearest(features, first, due) or self._first_in_line()
        is_lossy = waiting.issued - self.line.taken > 2 * rhythm.delay + _MOST_SKIPPED
        if ticket is None or (ticket.number <= first and not is_lossy) or likeness.is_near(features, ticket):
            return ticket
        if is_lossy:  # The delay may count lost labels.
            early = self._nearest(features, max(first, due), due + 2)
            if early and likeness.is_near(features, early):
                return early
        # Unaided by the features, allow for the longest wait yet, and for repeats during it.
        longest = max(rhythm.delay, rhythm.longest_pause) * (2 if rhythm.is_crowded else 1)
        return self._nearest(features, first, waiting.issued - longest + 1) or self._first_in_line()

    def _nearest(self, features: Sketch, start: int, stop: int) -> Ticket | None:
        if stop == start + 1:  # The usual case, and worth sparing the list.
            return self.waiting.by_number.get(start)
        numbers = range(start, min(stop, start + _MOST_SKIPPED))
        return nearest(features, list(filter(None, map(self.waiting.by_number.get, numbers))))

    def _first_in_line(self) -> Ticket | None:
        waiting, line = self.waiting, self.line
        while line.first_in_line < waiting.issued and line.first_in_line not in waiting.by_number:
            line.first_in_line += 1
        return waiting.by_number.get(line.first_in_line)

    def _take(self, ticket: Ticket, give_up: GiveUp) -> None:
        waiting, line, number = self.waiting, self.line, ticket.number
        if number in waiting.by_number:
            waiting.remove(ticket)
            line.taken += 1
        if ticket.id is not None:
            remember(self.recent.labelled, ticket.id, ticket)
        if number > line.last:
            line.last = number
        line.round.append((number, waiting.issued - number))
        if len(line.round) == _ROUND:
            self._end_round(give_up)

    def _end_round(self, give_up: GiveUp) -> None:
        """An overtaken prediction waits on, unless it repeated another or no label could find it."""
        waiting, line, delay = self.waiting, self.line, self.rhythm.delay
        numbers, ages = zip(*line.round, strict=True)
        line.round.clear()
        had_repeats = False
        for number in range(line.first_in_line, min(numbers)):
            if (ticket := waiting.by_number.get(number)) and ticket.id is None:
                is_repeat = waiting.by_features[ticket.features].twin_had_label
                had_repeats |= is_repeat
                if is_repeat or self.trust < _TRUSTED:
                    self._drop(ticket, give_up)
        line.first_in_line = max(line.first_in_line, min(numbers))
        # The backlog is unchanged, yet all labels matched far younger predictions: the matches are wrong.
        keeps_delay = abs(waiting.issued - line.taken + 1 - delay) <= 2
        self.is_misled |= had_repeats and keeps_delay and max(ages) + 4 < delay

    def _drop(self, ticket: Ticket, give_up: GiveUp) -> None:
        self.waiting.remove(ticket)
        give_up(ticket)

    def forget_labelled(self) -> None:
        for ticket in (*self.recent.labelled.values(), *self.recent.guessed.values()):
            ticket.time = None


def remember(recent: OrderedDict[Any, Any], key: Hashable, value: object) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
