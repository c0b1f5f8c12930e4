"""One quantile of weighted values, in linear time and without sorting."""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer


@inlined
def _gather(
    values: Pointer, weights: Pointer, start: int, stop: int, pivot: float, ties: bool
) -> tuple[int, float]:
    """Move the values below the pivot, or up to it, to the front. Returns their end and their weight."""
    end, mass = start, 0.0
    for place in range(start, stop):
        value, weight = values[place], weights[place]
        values[place], weights[place] = values[end], weights[end]
        values[end], weights[end] = value, weight
        taken = (value < pivot) | (ties & (value == pivot))
        end += taken
        mass += weight * taken
    return end, mass


@kernel
def weighted_select(values: Pointer, weights: Pointer, count: int, mass: float) -> float:
    """The smallest value with at least `mass` of the weight at or below it, or failing that the largest.

    It reorders the pairs. No value may be NaN.
    """
    start, stop, draw = 0, count, count
    while True:
        draw = (draw * 48271 + 1) % 2147483647  # Sorted or patterned input must not make the pivots bad.
        pivot = values[start + draw % (stop - start)]
        below, lighter = _gather(values, weights, start, stop, pivot, False)
        if lighter >= mass and below > start:
            stop = below
            continue
        start, tied = _gather(values, weights, below, stop, pivot, True)
        mass -= lighter + tied
        if mass <= 0 or start == stop:
            return float(pivot)
