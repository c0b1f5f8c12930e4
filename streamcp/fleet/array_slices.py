"""Passes arrays through a fleet that is larger than memory, a slice of their C order at a time."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.records import ByLevel, Intervals
from streamcp.fleet.arrays import Arrays, OnError, apply_arrays, refusal_at
from streamcp.fleet.paged import PagedFleet
from streamcp.ledger.binding import Runner
from streamcp.ledger.labels import label_text


def apply_in_slices(fleet: PagedFleet, runner: Runner, arrays: Arrays, on_error: OnError) -> Intervals:
    """What `apply_arrays` gives."""
    series, count, names = np.asarray(arrays.given.get("series", "")), math.prod(arrays.shape), list[str]()
    for value in series.ravel().tolist():
        with suppress(EventError):  # It is refused with its row.
            names.append(label_text("series", value))
    if fleet.has_room_for(names) or not count:
        fleet.store.unmeasured += names
        return apply_arrays(fleet, runner, arrays, on_error)

    cells = np.broadcast_to(np.arange(series.size).reshape(series.shape), arrays.shape).ravel()
    starts = [*np.flatnonzero(np.diff(cells, prepend=-1)).tolist(), count]
    parts, refusals, first = [], list[EventError](), 0
    with fleet.in_steps(refusals, on_error):
        while first < len(starts) - 1:
            start, first = starts[first], min(first + fleet.group_size, len(starts) - 1)
            places, errors = (
                np.unravel_index(np.arange(start, starts[first]), arrays.shape),
                list[EventError](),
            )
            parts.append(
                apply_arrays(fleet, runner, Arrays(_at(arrays.given, arrays.shape, places)), errors.append)
            )
            refusals += [
                refusal_at(arrays, start + (error.position or 1) - 1, error.cause.rpartition(" (at [")[0])
                for error in errors
            ]
            fleet.trim(starts[first] - start)

    levels, answers = fleet.settings.levels, np.hstack([part._answers for part in parts])
    whole = Intervals(levels, fleet.settings.quantiles, answers, arrays.shape, "threshold" in arrays.given)
    whole.settlements = [record for part in parts for record in part.settlements]
    if sets := [part.sets for part in parts if part.sets]:
        joined = (np.concatenate([each[level] for each in sets]).reshape(arrays.shape) for level in levels)
        whole.sets, whole.lower, whole.upper = ByLevel(zip(levels, joined, strict=True)), ByLevel(), ByLevel()
    return whole


def _at(given: Any, shape: tuple[int, ...], places: tuple[Any, ...]) -> Any:
    if isinstance(given, dict):
        return {name: _at(each, shape, places) for name, each in given.items()}
    return np.broadcast_to(given, shape)[places]
