"""The rows that the fan chart gets, within a budget.

Thinning drops rows and never averages them, so every point drawn is a real forecast with its own interval.
A long lane is cut into slices. Each keeps its highest and lowest actual, and at each level its furthest miss
on either side, which carries the count of the misses that were dropped there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcp.tables import Floats, Ints, Mask
from streamcp_connectors.report.history import History, Outcomes
from streamcp_connectors.report.stretches import Stretch

SHADED = ("stale", "fallback")
MOST_LANES = 2000
FEWEST_ROWS = 20
LATEST_ROWS = 400
STRETCH_ROWS, STRETCH_MARGIN = 300, 40
FAVOURED_LANES, FAVOUR = 10, 20
EVERY_ROW_NUMBERS = 10  # For each row of the budget. They are small, and compress well.
LEAST_NUMBERS = 30_000


def numbers_per_row(levels: Sequence[float]) -> int:
    return 4 + 3 * len(levels)


def fan_lanes(
    history: History, levels: Sequence[float], stretches: Sequence[Stretch], budget: int
) -> list[dict[str, Any]]:
    """As many lanes as fit in about `budget` rows, the least covered first."""
    if not len(history.lane):
        return []
    outcomes = [history.outcomes[level] for level in levels]
    scored = np.add.reduceat(history.scored.astype(np.int64), history.starts)
    misses = np.array([np.add.reduceat(one.missed.astype(np.int64), history.starts) for one in outcomes])
    order = np.argsort(-misses.sum(axis=0) / np.maximum(scored, 1), kind="stable")
    favoured = list(dict.fromkeys([*(one.lane for one in stretches), *order[:FAVOURED_LANES].tolist()]))
    room = max(len(favoured), min(MOST_LANES, budget // (FEWEST_ROWS * len(levels))))
    weight = np.zeros(len(order), np.int64)
    weight[favoured] = FAVOUR
    weight[order[weight[order] == 0][: room - len(favoured)]] = 1

    values = {} if history.is_sets else {name: history.floats(name) for name in ("forecast", "actual")}
    height = np.where(history.scored, values["actual"], values["forecast"]) if values else outcomes[-1].upper
    kept, counts = _thin(history, outcomes, height, stretches, _share(history.lengths, weight, budget))
    lanes, lengths, spare = [], history.lengths, max(EVERY_ROW_NUMBERS * budget, LEAST_NUMBERS)
    flags = {status: (history.rows["status"] == status).to_numpy() for status in SHADED}
    for lane in order[weight[order] > 0].tolist():
        start = history.starts[lane]
        rows = start + np.flatnonzero(kept[start : start + lengths[lane]])
        scale = _rounding(outcomes[0].upper[rows] - outcomes[0].lower[rows])
        every = (
            _every_row(history, outcomes, slice(start, start + lengths[lane]))
            if len(rows) < lengths[lane]
            else None
        )
        spare -= sum(map(len, (every["gaps"], every["repeats"], *every["missed"]))) if every else 0
        lanes.append(
            {
                "id": lane,
                "name": history.lane_name(lane),
                "scored": scored[lane],
                "misses": misses[:, lane].tolist(),
                "skips": np.diff(rows, prepend=start - 1),
                "every": every if spare >= 0 else None,
                "flags": {status: flag[rows] for status, flag in flags.items() if flag[rows].any()},
                **_times(history.at[rows]),
                **{name: _rounded(column[rows], scale) for name, column in values.items()},
                "levels": [
                    {
                        "lower": _rounded(one.lower[rows], scale),
                        "upper": _rounded(one.upper[rows], scale),
                        "misses": count[rows],
                    }
                    for one, count in zip(outcomes, counts, strict=True)
                ],
            }
        )
    return lanes


def _every_row(history: History, outcomes: list[Outcomes], rows: slice) -> dict[str, Any] | None:
    """A thinned lane's times and the places of its misses, so that any view of it can be counted."""
    gaps = _times(history.at[rows]).get("gaps")
    if gaps is None:
        return None
    starts = np.flatnonzero(np.diff(gaps, prepend=gaps[0] - 1))
    missed = [np.diff(np.flatnonzero(one.beyond[rows]), prepend=0) for one in outcomes]
    return {"gaps": gaps[starts], "repeats": np.diff(starts, append=len(gaps)), "missed": missed}


def _share(lengths: Ints, weight: Ints, budget: int) -> Ints:
    """Rows for each lane in proportion to its weight. What a short lane cannot use goes to the others."""
    low, high = 1, int(lengths.max())
    while low < high:
        middle = (low + high + 1) // 2
        fits = np.minimum(lengths, weight * middle).sum() <= budget
        low, high = (middle, high) if fits else (low, middle - 1)
    return np.minimum(lengths, weight * low)


def _thin(
    history: History, outcomes: list[Outcomes], height: Floats, stretches: Sequence[Stretch], allowed: Ints
) -> tuple[Mask, list[Ints]]:
    """The rows to keep, and for each level the number of misses that each row stands for."""
    lane, lengths = history.lane, history.lengths
    place = np.arange(len(lane)) - history.starts[lane]
    latest = np.where(allowed == lengths, lengths, np.clip(allowed // 3, 1, LATEST_ROWS))
    kept = (place >= (lengths - latest)[lane]) | (place == 0)
    for stretch in stretches:
        first = max(0, stretch.rows.start - STRETCH_MARGIN)
        kept[first : min(stretch.rows.stop + STRETCH_MARGIN, first + STRETCH_ROWS)] = True

    slices = np.maximum((allowed - latest) // (2 + 2 * len(outcomes)), 1)
    number = (np.cumsum(slices) - slices)[lane] + place * slices[lane] // lengths[lane]
    for extreme in (height, -height):
        kept[_largest(extreme, number)] = True
    sides = []
    for level, one in enumerate(outcomes):
        for distance in (one.beyond, -one.beyond):
            rows = np.flatnonzero(distance > 0)
            furthest = rows[_largest(distance[rows], number[rows])]
            kept[furthest] = True
            sides.append((level, rows, furthest))
    counts = [(one.missed & kept).astype(np.int64) for one in outcomes]
    for level, rows, furthest in sides:
        dropped = np.bincount(number[rows[~kept[rows]]], minlength=int(slices.sum()))
        counts[level][furthest] += dropped[number[furthest]]
    return kept, counts


def _largest(values: Floats, number: Ints) -> Ints:
    """The place of the first largest value in each run of equal numbers."""
    if not len(values):
        return np.zeros(0, np.int64)
    starts = np.flatnonzero(np.diff(number, prepend=-1))
    peaks = np.repeat(np.maximum.reduceat(values, starts), np.diff(starts, append=len(values)))
    places = np.flatnonzero(values == peaks)
    return places[np.flatnonzero(np.diff(number[places], prepend=-1))]


def _times(at: Floats) -> dict[str, Any]:
    """Whole numbers go as gaps, which compress to almost nothing."""
    is_whole = bool((at == at.round()).all())
    return {"gaps": np.diff(at.astype(np.int64), prepend=0)} if is_whole else {"at": at}


def _rounding(widths: Floats) -> int | None:
    """The decimals that keep four digits of a narrow interval's width."""
    widths = np.sort(widths[(widths > 0) & (widths < np.inf)])
    return 3 - int(np.floor(np.log10(widths[len(widths) // 10]))) if len(widths) else None


def _rounded(values: Floats, decimals: int | None) -> Floats:
    return values if decimals is None or decimals > 22 else values.round(max(decimals, 0))
