import numba
import numpy as np
import pytest

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.kernels.histogram import histogram_push, histogram_replace, histogram_select, histogram_size


@numba.njit
def replay(scores, replaced, limit):
    """Push each score, or put it in the place of an earlier push. Returns the order statistics after each."""
    root, tickets = allocate(0, 1), np.zeros(len(scores), np.int64)
    ordered, signs = np.full((len(scores), limit), np.nan), np.zeros(len(scores))
    for step in range(len(scores)):
        if replaced[step] < 0:
            tickets[step] = histogram_push(root, 0, limit, scores[step])
        else:
            signs[step] = histogram_replace(child(root, 0), tickets[replaced[step]], scores[step])
        for rank in range(histogram_size(child(root, 0))):
            ordered[step, rank] = histogram_select(child(root, 0), rank + 1)
    free_tree(root)
    return ordered, signs


@pytest.mark.parametrize("limit", [1, 7, 32, 36, 150])
def test_order_statistics_are_within_one_bin_of_a_sorted_list(limit):
    random = np.random.default_rng(limit)
    scores = random.standard_cauchy(600) * random.choice([0, 1e-9, 1, 1, 1, 1e6], 600)
    scores[[50, 60]] = np.inf, -np.inf
    pushes, replaced = [], np.full(600, -1)
    for step in range(600):
        if step and random.random() < 0.2:
            replaced[step] = random.choice(pushes[-2 * limit :])
        else:
            pushes.append(step)
    ordered, signs = replay(scores, replaced, limit)

    window = {}
    for step, score in enumerate(scores):
        if replaced[step] < 0:
            window = dict([*window.items(), (step, score)][-limit:])
        else:
            assert signs[step] == np.sign(window.get(replaced[step], 0))
            if replaced[step] in window:
                window[replaced[step]] = score
        exact, found = np.clip(sorted(window.values()), -1000, 1000), ordered[step][: len(window)]
        assert np.isnan(ordered[step][len(window) :]).all()
        np.testing.assert_allclose(found, exact, rtol=1 / 32, atol=1 / 2048)
        np.testing.assert_array_equal(np.sign(found), np.sign(exact))
        assert (np.diff(found) >= 0).all()
