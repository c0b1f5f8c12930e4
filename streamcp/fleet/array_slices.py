"""Passes arrays through a fleet that is larger than memory, a slice of their C order at a time."""

import math
from functools import partial
from typing import Any

import numpy as np

from streamcp.errors import EventError
from streamcp.events.columns import Ints
from streamcp.events.records import ByLevel, Intervals
from streamcp.fleet.arrays import Arrays, OnError, apply_arrays, refusal_at
from streamcp.fleet.paged import PagedFleet
from streamcp.fleet.steps import in_steps
from streamcp.ledger.binding import Runner
from streamcp.ledger.labels import label_text


def apply_in_slices(fleet: PagedFleet, runner: Runner, arrays: Arrays, on_error: OnError) -> Intervals:
    """What `apply_arrays` gives."""
    series = np.asarray(arrays.given.get("series", ""))
    names = [_name(value) for value in series.ravel().tolist()]
    if fleet.takes_at_once(names) or not math.prod(arrays.shape):
        return apply_arrays(fleet, runner, arrays, on_error)

    def apply(rows: Ints, refuse: OnError) -> Intervals:
        given = _at(arrays.given, arrays.shape, np.unravel_index(rows, arrays.shape))
        return apply_arrays(fleet, runner, Arrays(given), refuse)

    codes = np.broadcast_to(np.arange(series.size).reshape(series.shape), arrays.shape).ravel()
    parts = in_steps(fleet, names, codes, np.arange(len(codes)), apply, partial(refusal_at, arrays), on_error)
    levels, answers = fleet.settings.levels, np.hstack([part._answers for part in parts])
    whole = Intervals(levels, fleet.settings.quantiles, answers, arrays.shape, "threshold" in arrays.given)
    whole.settlements = [record for part in parts for record in part.settlements]
    if sets := [part.sets for part in parts if part.sets]:
        joined = (np.concatenate([each[level] for each in sets]).reshape(arrays.shape) for level in levels)
        whole.sets, whole.lower, whole.upper = ByLevel(zip(levels, joined, strict=True)), ByLevel(), ByLevel()
    return whole


def _name(value: object) -> str:
    try:
        return label_text("series", value)
    except EventError:  # It is refused with its row.
        return ""


def _at(given: Any, shape: tuple[int, ...], places: tuple[Any, ...]) -> Any:
    if isinstance(given, dict):
        return {name: _at(each, shape, places) for name, each in given.items()}
    return np.broadcast_to(given, shape)[places]
