import numba
import numpy as np

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.kernels.draws import uniform
from streamcp.kernels.p_values import plain_p_value, smoothed_p_value
from streamcp.kernels.window import window_push


@numba.njit
def p_values(scores, draws, limit):
    root, found = allocate(0, 1), np.empty((len(scores), 2))
    for step in range(len(scores)):
        found[step, 0] = plain_p_value(child(root, 0), scores[step])
        found[step, 1] = smoothed_p_value(child(root, 0), scores[step], draws[step])
        window_push(root, 0, limit, scores[step])
    free_tree(root)
    return found


@numba.njit
def draws_from(first, count):
    return np.array([uniform(first + index) for index in range(count)])


def test_a_score_with_ties():
    assert p_values(np.array([1.0, 2, 2, 3, 2]), np.full(5, 0.5), 100)[-1].tolist() == [4 / 5, 1 / 2]


def test_p_values_match_counting():
    random = np.random.default_rng(0)
    scores, draws = random.integers(0, 12, 400).astype(float), random.random(400)
    for step, found in enumerate(p_values(scores, draws, 90)):
        earlier = scores[max(step - 90, 0) : step]
        above, level = (earlier > scores[step]).sum(), (earlier == scores[step]).sum() + 1
        assert found.tolist() == [(above + share * level) / (len(earlier) + 1) for share in (1, draws[step])]


def test_draws_are_uniform_and_unrelated():
    draws = draws_from(-10_000, 20_000)
    assert 0 < draws.min() < draws.max() < 1
    assert np.abs(np.sort(draws) - np.linspace(0, 1, len(draws))).max() < 0.012
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.025
