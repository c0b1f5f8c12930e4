import numba
import numpy as np

from streamcp.jit.pointers import words
from streamcp.kernels.weighted_select import weighted_select


@numba.njit
def select(values, weights, mass):
    return weighted_select(words(values.ctypes.data), words(weights.ctypes.data), len(values), mass)


def test_matches_the_sorted_cumulative_weights():
    random = np.random.default_rng(0)
    for _ in range(500):
        count = int(random.integers(1, 60))
        values = random.integers(-8, 9, count).astype(float)
        weights = random.integers(0, 4, count).astype(float)
        pairs = sorted(zip(values, weights, strict=True))
        for mass in (-1.0, 0.0, 1.0, 2.5, weights.sum() / 2, weights.sum(), weights.sum() + 1):
            enough = [value for value in values if weights[values <= value].sum() >= mass]
            expected = min(enough, default=values.max())
            assert select(values, weights, mass) == expected
        assert sorted(zip(values, weights, strict=True)) == pairs
