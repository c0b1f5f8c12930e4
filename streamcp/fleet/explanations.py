"""Turns a method's account of its intervals into `Explanation`s, or into a table's columns."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamcp.events.records import ByLevel, Explanation
from streamcp.methods.base.interface import Explainer

_MOST_CAUSES = 3
_NOTABLE = 0.02  # Of the scale.


def _largest(
    terms: NDArray[np.float64],
    causes: Mapping[str, Sequence[int]],
    least: NDArray[np.float64],
    show: Callable[[float], float],
) -> Iterator[dict[str, float]]:
    names, sums = list(causes), np.column_stack([terms[:, places].sum(axis=1) for places in causes.values()])
    tops = np.argsort(-np.abs(sums), axis=1, kind="stable")[:, :_MOST_CAUSES]
    for top, values, limit in zip(tops.tolist(), sums.tolist(), least.tolist(), strict=True):
        yield {names[place]: show(values[place]) for place in top if abs(values[place]) > limit}


def explanations(
    explainer: Explainer, levels: Sequence[float], rows: NDArray[np.float64]
) -> dict[int, Explanation]:
    """By the batch's row. A repeat has none, since its interval was made earlier."""
    heads, center, scale = np.split(rows, [3 + 2 * len(levels), -explainer.term_count], axis=1)
    shifts = _largest(center, explainer.center_causes, _NOTABLE * heads[:, 2], float)
    factors = _largest(scale, explainer.scale_causes, np.full(len(rows), _NOTABLE), math.exp)
    return {
        int(row): Explanation(
            center,
            scale,
            ByLevel(zip(levels, plain[::2], strict=True)),
            ByLevel(zip(levels, plain[1::2], strict=True)),
            shift,
            factor,
        )
        for (row, center, scale, *plain), shift, factor in zip(heads.tolist(), shifts, factors, strict=True)
    }
