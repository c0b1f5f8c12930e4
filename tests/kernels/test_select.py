import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcp.jit.compiler import entry_point
from streamcp.jit.pointers import words
from streamcp.kernels.select import select


@entry_point
def selected(values: int, count: int, rank: int) -> float:
    return select(words(values), count, rank)


@given(st.lists(st.floats(allow_nan=False) | st.integers(0, 2), min_size=1, max_size=40), st.randoms())
def test_every_rank_is_that_of_sorting(numbers, random):
    values = np.array(numbers, float)
    for rank in random.sample(range(len(values)), len(values)):
        assert selected(values.ctypes.data, len(values), rank) == sorted(numbers)[rank]
