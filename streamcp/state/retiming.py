"""Moves a saved series' times, when it resumes under another `timezone`, `utc` or `time_unit`.

Afterwards each is what the same event would be read as now, so that outcomes still meet their forecasts.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import StateError
from streamcp.events.times import EARLIEST, LATEST, Clock, to_datetime
from streamcp.jit.pointers import Struct, Within
from streamcp.kernels.durations import MINUTE, YEAR
from streamcp.ledger import layout
from streamcp.ledger.layout import (
    DURATIONS,
    STEPS,
    TIMES,
    Cadence,
    Cell,
    Entry,
    History,
    Readings,
    Replay,
    Revisions,
    Series,
    Slot,
    Span,
)
from streamcp.paths.archive import Archive
from streamcp.settings.settings import Settings
from streamcp.settings.spans import MICROS_PER_UNIT
from streamcp.state.trees import Node, Words, read_tree, write_tree

CLOCK_SETTINGS = ("timezone", "utc", "time_unit")
_BEFORE_ALL_TIMES = -(2.0**58)  # Lower ones stand in for none.
_NEARLY_ALL = 0.9


def _view(struct: type[Struct], node: Node | None, start: int = 0, count: int = 1, width: int = 0) -> Any:
    if node is None or not count:
        return np.zeros(0, struct.DTYPE)
    return np.ndarray(count, struct.DTYPE, node.words, 8 * start, (8 * (width or struct.WORDS),))


def _zone_of_naive_times(settings: Settings) -> str:
    return settings.timezone if settings.timezone and not settings.utc else "UTC"


class Retiming:
    def __init__(self, old: Settings, new: Settings, version: int) -> None:
        self._old, self._new = old, new
        self._knows_zones = version > 1 and not (old.timezone or old.utc)
        self._zone = ZoneInfo(_zone_of_naive_times(new))
        self._instant = lru_cache(maxsize=65_536)(self._read_in_zone)
        self._utc_offset = Clock(new.timezone, new.time_unit, new.utc).utc_offset

    def apply(self, words: Words, bindings: NDArray[Any]) -> Words:
        root = read_tree(words)
        head = _view(Series, root)[0]
        factor, is_local = self._factor(head), self._is_local(head)
        has_new_hours = head["dated_events"] and self._old.timezone != self._new.timezone
        if factor == 1 and not (is_local or has_new_hours):
            return words
        binding = bindings[head["kind"]]
        parts = _parts(root, binding)
        times = _fields(parts, TIMES) + _other_times(root)
        if is_local:
            self._refuse_skipped(parts[Slot]["time"])
            _move(times, lambda values: np.fromiter(map(self._instant, values.tolist()), float))
            head["naive_events"] = 0
        if factor != 1:
            self._refuse_out_of_range(parts[Slot]["time"], factor)
            _move(times, lambda values: np.floor(values * factor + 0.5))
            for durations in _fields(parts, DURATIONS) + _fields(parts, STEPS):
                durations *= factor
            parts[Cadence]["gap_count"] = 0
            head["dated_events"], head["tick_events"] = head["dated_events"] + head["tick_events"], 0
        if binding["relearns"] and head["cell_count"]:
            self._note_offsets(parts[Slot], parts[Entry])
            parts[Replay]["edited"], parts[Replay]["is_urgent"] = -math.inf, 1
        for link in (layout.SCHEDULE, layout.BASE, layout.NEXT_BASE):
            root.children[link] = None
        return write_tree(root)

    def _factor(self, head: Any) -> float:
        old, new = self._old.time_unit, self._new.time_unit
        if old == new or not head["dated_events"] + head["tick_events"]:
            return 1
        if new is None:
            raise StateError(f"its numbers were read as times in {old}, and cannot become ticks")
        if old is None:
            return MICROS_PER_UNIT[new] if head["tick_events"] > head["dated_events"] else 1
        # Times in 1970 were read in too small a unit. Any others were right, and the feed has changed.
        factor = MICROS_PER_UNIT[new] / MICROS_PER_UNIT[old]
        return factor if factor > 1 and abs(head["latest"]) < YEAR else 1

    def _is_local(self, head: Any) -> bool:
        old, new = map(_zone_of_naive_times, (self._old, self._new))
        if old == new or not head["dated_events"]:
            return False
        naive = head["naive_events"]
        if self._knows_zones and (not naive or naive < head["offset_events"]):
            return False
        if self._knows_zones and naive >= _NEARLY_ALL * head["dated_events"]:
            return True
        remedy = "if its times had a zone or were UTC, also set utc (--utc); if not, " * (old == "UTC")
        raise StateError(
            f"times without a zone were read as {old}, and the state does not say which those were; "
            f"{remedy}start a new state"
        )

    def _read_in_zone(self, reading: float) -> float:
        naive = to_datetime(min(max(reading, EARLIEST), LATEST)).replace(tzinfo=None)
        return reading - (self._zone.utcoffset(naive) or timedelta()) / timedelta(microseconds=1)

    def _refuse_skipped(self, readings: Words) -> None:
        for reading in readings[readings > _BEFORE_ALL_TIMES].tolist():
            if self._instant(reading) + self._utc_offset(self._instant(reading)) != reading:
                raise StateError(
                    f"it holds {to_datetime(reading):%Y-%m-%d %H:%M}, which the clocks skip in {self._zone}; "
                    "if its times were UTC, also set utc (--utc)"
                )

    def _refuse_out_of_range(self, numbers: Words, factor: float) -> None:
        times = numbers[numbers > _BEFORE_ALL_TIMES] * factor
        if ((times < EARLIEST) | (times > LATEST)).any() or (np.diff(np.floor(times + 0.5)) == 0).any():
            raise StateError(f"its times are not dates in the time unit {self._new.time_unit!r}")

    def _note_offsets(self, slots: Any, entries: Any) -> None:
        following = entries["following"].tolist()
        for time, last in zip(slots["time"].tolist(), slots["last"].tolist(), strict=True):
            index = last if time > _BEFORE_ALL_TIMES else layout.NONE
            while index != layout.NONE:
                entries["utc_offset"][index] = self._utc_offset(time) / MINUTE
                index = layout.NONE if following[index] == last else following[index]


def _parts(root: Node, binding: Any) -> dict[type[Struct], Any]:
    head, width, entries = _view(Series, root)[0], binding["entry_words"], root.children[layout.ENTRIES]
    history = _view(History, root, layout.HISTORY)
    return {
        Series: _view(Series, root),
        Cadence: _view(Cadence, root, layout.CADENCE),
        Readings: _view(Readings, root, layout.READINGS),
        Revisions: _view(Revisions, root, layout.REVISIONS, layout.VERSIONS),
        History: history,
        Replay: _view(Replay, root, layout.REPLAY),
        Span: _view(Span, root.children[layout.SPANS], 0, history["span_count"][0]),
        Slot: _view(Slot, root.children[layout.SLOTS], head["slot_start"] * Slot.WORDS, head["slot_count"]),
        Cell: _view(Cell, root.children[layout.CELLS], 0, head["cell_count"]),
        Entry: _view(Entry, entries, 0, head["entry_count"], width),
    }


def _fields(parts: dict[type[Struct], Any], kind: Within) -> list[Words]:
    return [
        rows[name] for struct, rows in parts.items() for name, own in struct.RANGES.items() if own is kind
    ]


def _other_times(root: Node) -> list[Words]:
    times = [queue.words] if (queue := root.children[layout.READY_TIMES]) else []
    if node := root.children[layout.PATHS]:
        times += Archive(node.words).times()
    return times


def _move(arrays: list[Words], move: Callable[[Words], NDArray[Any]]) -> None:
    for times in arrays:
        is_time = (times > _BEFORE_ALL_TIMES) & (times < math.inf)
        times[is_time] = move(times[is_time])
