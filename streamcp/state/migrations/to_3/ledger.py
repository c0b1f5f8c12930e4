"""The ledger, from version 2 to 3. Every time comes out live; loading then seals them and takes a base."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import Records, frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.trees import Node, Words

_LAG_MARGIN = 1 - 1e-6  # A float32 lag may have been rounded up.
_MOVED_BACK = 24  # Times since then, by which version 2 had made up its mind about a wrong clock.
_TIMELESS_STEP = 1024.0
_HELD = {"revised_share": 1.0, "useless_share": 0.5, "judged": 240}


def put_together(series: SavedSeries, settings: Settings) -> Node:
    old, new = frozen("ledger", 2), frozen("ledger", 3)
    root = Node(_head(series), [None] * new["SERIES_LINKS"])
    for link in ("READY_TIMES", "PATHS", "SPANS", "ITEMS"):
        root.children[new[link]] = series.root.children[old[link]]
    root.children[new["SHARED"]], root.children[new["SLOTS"]] = series.shared, Node(_slots(series))
    if len(series.entries):
        rows = np.hstack([_entries(series), series.bounds, series.memos])
        root.children[new["ENTRIES"]] = Node(rows, series.notes)
    if len(cells := series.cells):
        nodes = [node for pair in zip(series.cell_nodes, series.monitors, strict=True) for node in pair]
        rows = new.write(
            "Cell", cells, forecasts_at_outcome=cells["forecasts_at_lesson"], outcomes=cells["lessons"]
        )
        root.children[new["CELLS"]] = Node(rows, nodes)
    return root


def _head(series: SavedSeries) -> Words:
    old, new, head, times = frozen("ledger", 2), frozen("ledger", 3), series.head, len(series.slots)
    cadence, settling, relearning, backlog = (
        old.read(name, series.root.words[old[name.upper()] :])
        for name in ("Cadence", "Settling", "Relearning", "Backlog")
    )
    revisions: dict[str, Any] = {"judged_until": np.inf}
    if settling["is_holding"][0]:
        hold = settling["hold"]
        revisions = _HELD | {"age": hold, "batch_age": hold, "judged_until": settling["newest"] - hold}
    missed = np.clip(np.nan_to_num(relearning["deep_damage"]), 0, times * bool(series.replays.size))
    parts = [
        new.write(
            "Series",
            head,
            forecasts=len(series.entries),
            times=times,
            moved_back_at=times - _MOVED_BACK,
            entry_words=new.width("Entry") + series.bounds.shape[1] + series.memos.shape[1],
            unit=1,
            borrowed_until=-np.inf,
        ),
        *_cadence(series, cadence),
        new.write("Readings", settling, is_revised=settling["is_holding"]),
        new.write("Revisions", settling, **revisions),
        *[new.write("Revisions", settling, judged_until=np.inf, is_holding=0)] * (new["VERSIONS"] - 1),
        new.write("History", head, sealed_until=-np.inf, reached_at=head["frontier"]),
        new.write("Replay", head, edited=np.inf, missed_edits=missed, resume_at=np.inf, origin=-np.inf),
        new.write("Backlog", backlog),
    ]
    return np.concatenate([*(part.ravel() for part in parts), series.hits])


def _cadence(series: SavedSeries, cadence: Records) -> tuple[Words, Words]:
    """And its latest gaps. Events without times had a step of 1."""
    auto, new = frozen("auto", 2), frozen("ledger", 3)
    values: dict[str, Any] = {"last_time": series.head["last_learned"], "position": len(series.slots)}
    gaps = np.zeros(new["VOTES"])
    if series.clock is not None:
        clock = auto.read("Clock", series.clock)
        step = _TIMELESS_STEP if np.isnan(clock["last_time"][0]) else 1.0
        values |= {
            "step": step * clock["step"],
            "is_regular": clock["regular"],
            "gap_count": clock["gap_count"],
        }
        gaps = step * series.clock[auto.width("Clock") :]
    return new.write("Cadence", cadence, **values), gaps


def _slots(series: SavedSeries) -> Words:
    old, new, slots = frozen("ledger", 2), frozen("ledger", 3), series.slots
    is_revised, is_behind, is_paired = (
        slots["marks"] & old[name] > 0 for name in ("REVISED", "BEHIND", "PAIRED")
    )
    return new.write(
        "Slot",
        slots,
        first=np.where(np.isfinite(slots["actual"]), slots["actual"], np.nan),
        count=np.bincount(series.places[series.places >= 0], minlength=len(slots)),
        stage=np.minimum(slots["stamp"], new["SETTLED"]),
        marks=is_revised + new["BEHIND"] * is_behind + new["PAIRED"] * is_paired,
    )


def _known(series: SavedSeries, lags: NDArray[np.floating]) -> Words:
    """The latest remembered time that lies so far before each forecast's own."""
    times = series.slots["time"]
    wanted = np.append(times, 0.0)[series.places] - np.nan_to_num(lags.astype(np.float64)) * _LAG_MARGIN
    earlier = np.minimum(times.searchsorted(wanted, "right"), series.places.clip(0))
    known: Words = np.append(-np.inf, times)[earlier]
    return known


def _entries(series: SavedSeries) -> Words:
    old, new, entries = frozen("ledger", 2), frozen("ledger", 3), series.entries
    times = np.append(series.slots["time"], 0.0)[series.places]
    if series.replays.size:
        replays = old.read("Replay", series.replays)
        lags, offsets = replays["lag"], replays["utc_offset"]
    else:
        lags, offsets = (
            np.where(entries["issued"] > -np.inf, times - entries["issued"], 0),
            np.zeros(len(times)),
        )
    known = _known(series, lags)
    order = np.lexsort((times, entries["issued"], known)).argsort()
    flags = new["KEPT"] * ((entries["stage"] != old["IGNORED"]) & (series.places >= 0))
    values = {
        "known": known,
        "order": order,
        "utc_offset": offsets,
        "flags": flags,
        "digits": new["UNROUNDED"],
    }
    return new.write("Entry", entries, **values)
