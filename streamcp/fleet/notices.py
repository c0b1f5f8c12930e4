"""Words the ledger's notices as warnings: one of each kind for a call, however many series it concerns."""

import math
import warnings
from itertools import islice
from typing import NamedTuple

from streamcp.errors import ExpiryWarning, FeedWarning
from streamcp.events.times import format_time
from streamcp.ledger.binding import Runner
from streamcp.ledger.layout import REVISED_TOO_LATE, WENT_STALE
from streamcp.ledger.store import Store
from streamcp.settings.settings import Settings

_NEWEST_SEARCHED = 50
_GAP = "no outcome had come for much longer than usual"


class Notice(NamedTuple):
    kind: int | None  # None for expiry.
    text: str  # About the first series.
    series: int = 1


def take_notices(settings: Settings, store: Store, runner: Runner, of_gaps: bool) -> list[Notice]:
    """`of_gaps` is for series whose outcomes merely paused."""
    found = []
    if runner.take_expired():
        found.append(
            Notice(
                None,
                f"a series has more than {settings.max_open:,} open forecasts and waiting outcomes, so some "
                "expire; check that outcomes have their forecasts' series and time, or raise max_open",
            )
        )
    notices = runner.take_notices()
    for kind in (WENT_STALE, REVISED_TOO_LATE):
        rows = notices[notices[:, 0] == kind].tolist()
        if rows:
            _, index, time, dated = rows[0]
            name, shown = store.names[int(index)], format_time(time, bool(dated))
            text = (
                _stale(store, runner, name, shown) if kind == WENT_STALE else _too_late(settings, name, shown)
            )
            if of_gaps or not text.endswith(_GAP):
                found.append(Notice(kind, text, len({row[1] for row in rows})))
    return found


def warn_of(notices: list[Notice]) -> None:
    """Call this last, as a warning may be raised."""
    for kind in dict.fromkeys(notice.kind for notice in notices):
        alike = [notice for notice in notices if notice.kind == kind]
        text, others = alike[0].text, sum(notice.series for notice in alike) - 1
        more = f" (and so for {others:,} more series)" if others else ""
        warnings.warn(ExpiryWarning(text) if kind is None else FeedWarning(text + more), stacklevel=2)


def _called(name: str) -> str:
    return f"series {name!r}" if name else "the series without a name"


def _too_late(settings: Settings, name: str, time: object) -> str:
    remedy = "raise memory" if settings.memory else "if more come, it will remember longer"
    return f"{_called(name)} had forgotten {time} when an outcome for it came, which is not learned; {remedy}"


def _stale(store: Store, runner: Runner, name: str, time: object) -> str:
    text = f"{_called(name)} went stale at its forecast for {time}: "
    # Outcomes may be waiting under another spelling of the name, or in a series that was made for them.
    spellings = [name, name.lower(), name.upper(), name.title(), name.strip(), ""]
    names = [
        other
        for other in (*spellings, *islice(reversed(store.indices), _NEWEST_SEARCHED))
        if other in store.indices
    ]
    for other, summary in zip(names, runner.summaries([store.indices[each] for each in names]), strict=True):
        waiting = float(summary["last_waiting"])
        is_unmet = (
            not waiting <= summary["last_actual"]
            if other == name
            else not summary["learned"] + summary["open"]
        )
        if is_unmet and not math.isnan(waiting):
            shown = format_time(waiting, bool(summary["dated"]))
            return text + (
                f"its forecasts have no outcomes, while an outcome for {shown} in {_called(other)} has no "
                "forecast; they meet only if series and time are exactly the same"
            )
    return text + _GAP
