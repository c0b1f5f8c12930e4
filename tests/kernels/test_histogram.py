import numba
import numpy as np
import pytest

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.jit.pointers import singles, words
from streamcp.kernels.histogram import (
    histogram_push,
    histogram_select,
    histogram_size,
    weighted_quantiles,
)


@numba.njit
def replay(scores, limit):
    """Returns the order statistics after each push."""
    root, ordered = allocate(0, 1), np.full((len(scores), limit), np.nan)
    for step in range(len(scores)):
        histogram_push(root, 0, limit, scores[step])
        for rank in range(histogram_size(child(root, 0))):
            ordered[step, rank] = histogram_select(child(root, 0), rank + 1)
    free_tree(root)
    return ordered


@pytest.mark.parametrize("limit", [1, 7, 32, 36, 150])
def test_order_statistics_are_within_one_bin_of_a_sorted_list(limit):
    random = np.random.default_rng(limit)
    scores = random.standard_cauchy(600) * random.choice([0, 1e-9, 1, 1, 1, 1e6], 600)
    scores[[50, 60]] = np.inf, -np.inf
    ordered = replay(scores, limit)

    for step in range(len(scores)):
        window = scores[: step + 1][-limit:]
        exact, found = np.clip(sorted(window), -1000, 1000), ordered[step][: len(window)]
        assert np.isnan(ordered[step][len(window) :]).all()
        np.testing.assert_allclose(found, exact, rtol=1 / 32, atol=1 / 2048)
        np.testing.assert_array_equal(np.sign(found), np.sign(exact))
        assert (np.diff(found) >= 0).all()


@numba.njit
def quantiles_of(scores, weights, shares):
    out = np.zeros(32, np.float32)
    pointers = words(scores.ctypes.data), words(weights.ctypes.data)
    weighted_quantiles(*pointers, len(scores), singles(shares.ctypes.data), singles(out.ctypes.data))
    return out


@pytest.mark.parametrize("count", [1, 2, 200])
def test_weighted_quantiles_are_within_one_bin_of_numpys(count):
    random = np.random.default_rng(count)
    scores, weights = random.standard_t(2, count) * (random.random(count) < 0.8), random.random(count)
    shares = np.sort(random.random(32)).astype(np.float32)
    exact = np.quantile(scores, shares, weights=weights, method="inverted_cdf")
    np.testing.assert_allclose(quantiles_of(scores, weights, shares), exact, rtol=1 / 32, atol=1 / 2048)
