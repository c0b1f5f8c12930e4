"""One order statistic, in linear time and without sorting."""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer


@inlined
def _gather(values: Pointer, start: int, stop: int, pivot: float, ties: bool) -> int:
    """Move the values below the pivot, or not above it, to the front. Returns their end."""
    end = start
    for place in range(start, stop):
        value = values[place]
        values[place], values[end] = values[end], value
        end += not value > pivot if ties else value < pivot
    return end


@kernel
def select(values: Pointer, count: int, rank: int) -> float:
    """The value that sorting would put at `rank`. It reorders the values, which speeds up the next call."""
    start, stop = 0, count
    while True:
        pivot = values[rank]
        less = _gather(values, start, stop, pivot, False)
        if rank < less:
            stop = less
        else:
            start = _gather(values, less, stop, pivot, True)
            if rank < start:
                return float(pivot)
