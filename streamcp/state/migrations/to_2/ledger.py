"""The ledger, from version 1 to 2. What version 1 did not follow starts from the times that it kept."""

from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries, relearns
from streamcp.state.trees import Node, Words

_BEFORE_ALL_TIMES = -(2.0**59)  # And after those that stand in for none.


def put_together(series: SavedSeries, settings: Settings) -> Node:
    new, floor = frozen("ledger", 2), series.head["floor"]
    root = Node(_head(series), [None] * new["SERIES_LINKS"])
    root.children[new["SLOTS"]] = Node(new.write("Slot", series.slots))
    root.children[new["READY_TIMES"]] = Node(series.ready_times)
    root.children[new["SHARED"]] = series.shared
    # Version 1 kept only the last time that it forgot, so every earlier one counts as seen.
    root.children[new["SPANS"]] = Node(new.write("Span", series.head, first=_BEFORE_ALL_TIMES, last=floor))
    if len(series.entries):
        parts = [new.write("Entry", series.entries), series.bounds, series.memos]
        if relearns(series.head, settings):
            parts.append(_replays(series, settings))
        root.children[new["ENTRIES"]] = Node(np.hstack(parts), series.notes)
    if len(series.cells):
        nodes = [node for pair in zip(series.cell_nodes, series.monitors, strict=True) for node in pair]
        root.children[new["CELLS"]] = Node(_cells(series), nodes)
    return root


def _head(series: SavedSeries) -> Words:
    new, head, slots = frozen("ledger", 2), series.head, series.slots
    slots = slots[slots["last"] >= 0]
    times = slots["time"][slots["time"] > _BEFORE_ALL_TIMES]
    step = np.median(np.diff(times)) if len(times) > 1 else 0.0
    first, furthest = times.min(initial=np.inf), times.max(initial=-np.inf)
    has_span, frontier = head["floor"] > _BEFORE_ALL_TIMES, head["frontier"]
    parts = [
        new.write(
            "Series", head, span_count=has_span, last_learned=frontier, resent=-np.inf, last_drift=np.nan
        ),
        new.write("Cadence", head, first=first, furthest=furthest, made=np.nan, step=step, pause=step),
        new.write("Settling", head, newest=frontier, revised_until=-np.inf),
        # The debt puts off any rebuild until new forecasts have told each cell its horizon and group.
        new.write("Relearning", head, has_forgotten=1, spent=len(series.entries)),
        new.write("Regime", head),
        new.write("Backlog", head),
    ]
    return np.concatenate([*(part.ravel() for part in parts), series.hits, np.zeros(len(series.hits))])


def _cells(series: SavedSeries) -> Words:
    cells, entries = series.cells, series.entries
    errors = np.abs(np.append(series.slots["actual"], np.nan)[series.places] - entries["forecast"])
    known = np.isfinite(errors) & (errors > 0)
    seen, totals = (np.bincount(entries["cell"][known], part, len(cells)) for part in (None, errors[known]))
    values: dict[str, Any] = {
        "errors_seen": seen,
        "usual_error": totals / np.maximum(seen, 1),
        "horizon": np.nan,
    }
    return frozen("ledger", 2).write("Cell", cells, forecasts_at_lesson=cells["forecasts"], **values)


def _replays(series: SavedSeries, settings: Settings) -> Words:
    times = np.append(series.slots["time"], 0.0)[series.places]
    issued, offsets = series.entries["issued"], np.zeros(len(times))
    if settings.timezone and series.head["dated_events"][0] > series.head["tick_events"][0]:
        zone, epoch = ZoneInfo(settings.timezone), datetime.fromtimestamp(0, UTC)
        for place in np.flatnonzero(times > _BEFORE_ALL_TIMES):
            local = (epoch + timedelta(microseconds=times[place])).astimezone(zone)
            offsets[place] = (local.utcoffset() or timedelta()) / timedelta(minutes=1)
    lags = np.where(issued > -np.inf, np.maximum(times - issued, 0), 0)
    return frozen("ledger", 2).write("Replay", series.entries, lag=lags, utc_offset=offsets, in_method=1)
