import heapq

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.kernels.heap import heap_pop, heap_push


@numba.njit
def drive(steps):
    root, count, popped = allocate(0, 1), 0, []
    for value in steps:
        if value >= 0:
            heap_push(root, 0, count, value)
            count += 1
        elif count:
            popped.append(heap_pop(child(root, 0), count))
            count -= 1
    free_tree(root)
    return popped


@given(st.lists(st.integers(-15, 30), max_size=120))
def test_pops_like_heapq(steps):
    steps, heap, popped = steps + [-1] * len(steps), [], []
    for value in steps:
        if value >= 0:
            heapq.heappush(heap, value)
        elif heap:
            popped.append(heapq.heappop(heap))
    assert drive(np.array(steps, dtype=float)) == popped
