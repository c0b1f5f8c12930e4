"""What pairing without ids has to go on: how the calls take turns, and how alike their features are."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamcp_connectors.river.sketch import BLANK, Sketch, distance
from streamcp_connectors.river.waiting import Ticket

_SHORTFALL, _SURPLUS = -0.3, 0.3
_CROWDED = 10
_RATE, _SLOW_RATE = 0.1, 0.02
_NEAR, _BARELY_CHANGED = 0.25, 0.05


@dataclass(slots=True, eq=False)
class Rhythm:
    """Lengths are counted in predictions. A *pause* is those that were made between two labels."""

    delay: int = 0
    """How far behind their predictions the labels began to come. A guess never assumes less."""
    issued_at_label: int = 0
    longest_pause: int = 0
    surplus: float = 0.0
    """The recent number of predictions for each label without an id, less 1."""
    crowded: int = 0
    """Labels in a row, without ids, that came after several predictions each."""

    def note_label(self, issued: int, last_paired: int, has_id: bool) -> int:
        """Returns the pause before it. A pause far longer than any before means a new delay."""
        pause, self.issued_at_label = issued - self.issued_at_label, issued
        if pause > self.longest_pause:
            if not self.delay or pause > 2 * self.longest_pause + 6:
                self.delay = max(self.delay, issued - last_paired - 1)
            self.longest_pause = pause
        if not has_id:
            self.surplus += _SLOW_RATE * (pause - 1 - self.surplus)
        return pause

    @property
    def is_crowded(self) -> bool:
        return self.crowded > _CROWDED

    @property
    def lacks_predictions(self) -> bool:
        return self.surplus < _SHORTFALL

    def hidden_wait(self) -> int:
        """With more predictions than labels, a label may pair with a fresh repeat of an old prediction.

        This is how long the first one may have waited.
        """
        if self.crowded > _CROWDED:
            return max(self.delay, self.longest_pause)
        return self.delay if self.surplus > _SURPLUS and self.delay > 2 else 0


@dataclass(slots=True, eq=False)
class Likeness:
    """Behind a scaler, a label's features are only near its prediction's."""

    spacing: float = 0.0
    """The usual distance between the features of successive predictions."""
    last_guess: Sketch = b""
    repeating: float = 0.0
    """The recent share of labels that looked like the newest prediction."""

    def is_near(self, features: Sketch, ticket: Ticket) -> bool:
        return distance(ticket.features, features) < _NEAR * self.spacing

    def bears_out(self, features: Sketch, guess: Ticket, is_newest: bool) -> bool:
        if self.last_guess:
            self.spacing += _RATE * (distance(guess.features, self.last_guess) - self.spacing)
        self.last_guess = guess.features
        return self.is_near(features, guess) or (
            is_newest and distance(guess.features, features) < _BARELY_CHANGED * distance(features, BLANK)
        )

    def is_repeat(self, features: Sketch, newest: Ticket | None) -> bool:
        """If labels keep looking like the newest prediction while older ones wait, it was made for them."""
        is_like = newest is not None and self.is_near(features, newest)
        self.repeating += _RATE * (is_like - self.repeating)
        return is_like and self.repeating > 0.7


def nearest(features: Sketch, tickets: Sequence[Ticket]) -> Ticket | None:
    """The oldest of those that are about the nearest, since a later one may only repeat it."""
    if len(tickets) < 2:
        return tickets[0] if tickets else None
    distances = [distance(ticket.features, features) for ticket in tickets]
    enough = min(distances) + 0.1 * (max(distances) - min(distances))
    return next(ticket for ticket, apart in zip(tickets, distances, strict=True) if apart <= enough)
