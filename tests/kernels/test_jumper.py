import numba
import numpy as np
import pytest

from streamcp.jit.pointers import words
from streamcp.kernels.jumper import Jumper, jumper_bet


@numba.njit
def capitals(p_values, low_fee, high_fee):
    memory, found = np.zeros(3), np.empty(len(p_values))
    for step in range(len(p_values)):
        jumper_bet(Jumper(words(memory.ctypes.data)), p_values[step], low_fee, high_fee)
        found[step] = np.exp(memory[0])
    return found


def test_three_low_p_values():
    assert capitals(np.full(3, 0.1), 0.0, 0.0) == pytest.approx([1, 691 / 625, 41117 / 31250])


@pytest.mark.parametrize("fees", [(0.0, 0.0), (0.15, 0.25)])
def test_the_capital_matches_the_plain_rule(fees):
    p_values = np.random.default_rng(0).random(600) ** np.repeat([1, 4, 0.2], 200)
    held, expected = np.full(3, 1 / 3), []
    for p_value in p_values:
        gains = 1 + np.array([-1, 0, 1]) * (p_value - 0.5) - [fees[0], 0, fees[1]]
        held = (0.99 * held + 0.01 * held.sum() / 3) * gains
        expected.append(held.sum())
    assert capitals(p_values, *fees) == pytest.approx(expected, rel=1e-9)
