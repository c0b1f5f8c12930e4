import numba
import numpy as np

from streamcp.jit.pointers import singles, words
from streamcp.jit.simd import LANES, load, store, total
from streamcp.kernels.regression import (
    REFRESH_EVERY,
    REGRESSION_WORDS,
    coefficients,
    nudge,
    regress,
    start_regression,
    uncertainty,
)

PRIOR = 0.05


@numba.njit
def fit(rows, targets, weights, forgetting, subsets, memory, offsets, path, doubts):
    regression = words(memory.ctypes.data)
    start_regression(regression, PRIOR)
    for index in range(len(rows)):
        features = singles(rows.ctypes.data) + index * LANES
        own = singles(offsets.ctypes.data) + subsets[index] * LANES
        doubts[index] = uncertainty(regression, features)
        error = targets[index] - total(coefficients(regression) * load(features))
        regress(regression, features, error, weights[index], forgetting)
        nudge(regression, words(own), 0.3 * (error - total(load(own) * load(features))), 0.0)
        store(singles(path.ctypes.data) + index * LANES, coefficients(regression))


def fitted(rows, targets, weights, forgetting, subsets=None):
    subsets = np.zeros(len(rows), int) if subsets is None else subsets
    offsets, path, doubts = np.zeros((2, LANES), "f4"), np.zeros(rows.shape, "f4"), np.zeros(len(rows))
    fit(rows, targets, weights, forgetting, subsets, np.zeros(REGRESSION_WORDS), offsets, path, doubts)
    return path, doubts, offsets


def test_matches_the_normal_equations_after_every_row():
    random, forgetting = np.random.default_rng(0), 0.002
    rows = (random.normal(size=(700, LANES)) @ random.normal(size=(LANES, LANES))).astype("f4")
    targets, weights = rows @ random.normal(size=LANES) + random.normal(size=700), random.uniform(0.1, 2, 700)
    path, doubts, _ = fitted(rows, targets, weights, forgetting)

    gram, moment = np.eye(LANES) / PRIOR, np.zeros(LANES)
    for count, (row, target, weight) in enumerate(zip(rows.astype(float), targets, weights, strict=True), 1):
        np.testing.assert_allclose(doubts[count - 1], row @ np.linalg.solve(gram, row), rtol=1e-3)
        if count % REFRESH_EVERY == 0:
            feature, lost = count // REFRESH_EVERY % LANES, REFRESH_EVERY * forgetting
            gram[feature, feature] += LANES * lost / PRIOR
            gram, moment = (1 - lost) * gram, (1 - lost) * moment
        gram, moment = gram + weight * np.outer(row, row), moment + weight * target * row
        np.testing.assert_allclose(path[count - 1], np.linalg.solve(gram, moment), atol=2e-3)


def test_stays_accurate_on_huge_collinear_and_unused_features():
    random, count = np.random.default_rng(1), 100_000
    rows = np.zeros((count, LANES), "f4")
    rows[:, :8] = 1000 * random.normal(size=(count, 1)) + random.normal(size=(count, 8))
    rows[-1, 20] = 1
    signal = 0.5 * (rows[:, 0] - rows[:, 1]).astype(float)
    path, doubts, _ = fitted(rows, signal + 0.1 * random.normal(size=count), np.ones(count), 0.001)
    assert np.abs(rows[-500:] @ path[-501] - signal[-500:]).mean() < 0.02
    assert doubts[-1] < 1.5 * PRIOR


def test_offsets_learn_what_differs_between_subsets():
    random = np.random.default_rng(2)
    rows, subsets = random.normal(size=(6000, LANES)).astype("f4"), random.integers(2, size=6000)
    path, _, offsets = fitted(rows, rows[:, 0] * (1 + 2 * subsets), np.ones(6000), 0.0005, subsets)
    np.testing.assert_allclose((path[-1] + offsets)[:, 0], [1, 3], atol=0.05)
