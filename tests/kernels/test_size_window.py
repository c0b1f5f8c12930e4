import numba
import numpy as np
import pytest

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.kernels.size_window import check_size_window, size_count, size_push, size_select


@numba.njit
def replay(sizes, limit):
    """Returns the order statistics after each push."""
    root, ordered = allocate(0, 1), np.full((len(sizes), limit), np.nan)
    for step in range(len(sizes)):
        size_push(root, 0, limit, sizes[step])
        check_size_window(child(root, 0), limit)
        for rank in range(size_count(child(root, 0))):
            ordered[step, rank] = size_select(child(root, 0), rank + 1)
    free_tree(root)
    return ordered


@pytest.mark.parametrize("limit", [1, 7, 32, 33, 150])
def test_order_statistics_are_within_half_a_step_of_a_sorted_list(limit):
    random = np.random.default_rng(limit)
    sizes = np.r_[0, 0, random.integers(0, 9, 500) * random.choice([1e-70, 1, 1, 1.3, 1e70], 500)]
    for step, found in enumerate(replay(sizes, limit)):
        window = np.sort(sizes[: step + 1][-limit:])
        np.testing.assert_allclose(found[: len(window)], window, rtol=1 / 64)
        assert np.isnan(found[len(window) :]).all()


def test_a_change_of_units_changes_no_step():
    sizes = np.random.default_rng(0).exponential(size=100)
    np.testing.assert_allclose(replay(3.7e-90 * sizes, 40), 3.7e-90 * replay(sizes, 40), rtol=1e-12)
