"""The classes that pickles from 0.1.0 name, and their migration."""

from typing import Any, NamedTuple

from streamcp_connectors.river import pairing
from streamcp_connectors.river.alignment import Alignment
from streamcp_connectors.river.calibration import Calibration
from streamcp_connectors.river.sketch import BLANK


class Ticket:
    settled: bool
    time: int | None
    lessons: int


class _Question(NamedTuple):
    sketch: bytes
    id: Any
    ticket: Ticket
    twin: int | None


class Matcher:
    _alignment: Alignment
    _open: dict[int, _Question]
    _settled_ids: dict[Any, Ticket]


def upgrade(old: Any) -> Calibration:
    """After late labels had begun, 0.1.0 went on in a series named "late". It becomes the only one."""
    calibration, restarted = Calibration(old.engine), old._restart_time <= old._time
    series, matcher = calibration.of(None), old._matcher
    if restarted:
        old.engine.drop([""])
        series.name = "late"
    series.time, series.lessons, series.lateness = old._time, old._lessons, old._lateness
    series.prompt_scores = 0 if restarted or old._lateness >= 0.5 else old.engine.counts.learned

    def time_of(ticket: Ticket) -> int | None:
        return None if restarted and (ticket.time or 0) <= old._restart_time else ticket.time

    for id, settled in matcher._settled_ids.items():
        pairing.remember(
            series.pairing.recent.labelled, id, pairing.Ticket(-1, BLANK, id, time=time_of(settled))
        )
    seen: set[Ticket] = set()
    for question in matcher._open.values():
        if not question.ticket.settled and question.ticket not in seen:
            seen.add(question.ticket)
            ticket = series.pairing.waiting.add(question.sketch, question.id)
            ticket.time, ticket.lessons = time_of(question.ticket), question.ticket.lessons
    series.pairing.rhythm.delay = matcher._alignment._first_delay
    return calibration
