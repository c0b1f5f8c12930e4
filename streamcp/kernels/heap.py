"""A binary min-heap of numbers in one growable node."""

from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import child, ensure, size
from streamcp.jit.pointers import Pointer


@inlined
def heap_push(parent: Pointer, index: int, count: int, value: float) -> None:
    """Add a value to the heap under `parent`, which holds `count` before the call."""
    heap = child(parent, index)
    if count == size(heap):
        heap = ensure(parent, index, 2 * count + 2, 0)
    place = count
    while place > 0 and heap[(place - 1) >> 1] > value:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = value


@inlined
def heap_pop(heap: Pointer, count: int) -> float:
    """Remove and return the least of the `count` values."""
    least, value, place = heap[0], heap[count - 1], 0
    while 2 * place + 1 < count - 1:
        lower = 2 * place + 1
        lower += heap[lower + 1] < heap[lower]
        if heap[lower] >= value:
            break
        heap[place] = heap[lower]
        place = lower
    heap[place] = value
    return float(least)
