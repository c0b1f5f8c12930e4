"""Predictions that await their labels, found by number, by id or by features."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from streamcp_connectors.river.sketch import Sketch


@dataclass(slots=True, eq=False)
class Ticket:
    """A prediction that awaits its label."""

    number: int
    features: Sketch
    id: Hashable
    is_shared: bool = False  # By calls that asked for different forms of answer.
    twin_had_label: bool = False  # Whether equal features have had a label. Kept on the oldest such ticket.
    x: dict[Any, Any] | None = None  # A copy, if all are numbers: comparing is quicker than sketching.
    # The rest is the calibration's.
    lessons: int = 0  # The labels that the model had learned when it predicted.
    overdue: int = 0  # The backlog of labels at that time.
    time: Hashable = None
    forecast: dict[str, Any] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Waiting:
    limit: int
    issued: int = 0
    """The number of the next prediction."""
    by_number: OrderedDict[int, Ticket] = field(default_factory=OrderedDict)
    by_id: dict[Hashable, Ticket] = field(default_factory=dict)
    by_features: dict[Sketch, Ticket] = field(default_factory=dict)
    """The oldest with those features."""
    twins: dict[Sketch, OrderedDict[int, Ticket]] = field(default_factory=dict)
    """Any later ones with the same."""

    def add(self, features: Sketch, id: Hashable) -> Ticket:
        """Asking about a waiting id again gives the same ticket. Past the limit, the oldest is dropped."""
        if id is not None and id in self.by_id:
            return self.by_id[id]
        number = self.issued
        ticket = self.by_number[number] = Ticket(number, features, id)
        if self.by_features.setdefault(features, ticket) is not ticket:
            self.twins.setdefault(features, OrderedDict())[number] = ticket
        self.issued = number + 1
        if id is not None:
            self.by_id[id] = ticket
        if len(self.by_number) > self.limit:
            self.remove(self.oldest())
        return ticket

    def oldest(self) -> Ticket:
        return next(iter(self.by_number.values()))

    def remove(self, ticket: Ticket) -> None:
        del self.by_number[ticket.number]
        if ticket.id is not None:
            del self.by_id[ticket.id]
        features = ticket.features
        if features not in self.twins:
            del self.by_features[features]
            return
        twins = self.twins[features]
        if twins.pop(ticket.number, None) is None:
            _, heir = twins.popitem(last=False)
            self.by_features[features], heir.twin_had_label = heir, ticket.twin_had_label
        if not twins:
            del self.twins[features]
