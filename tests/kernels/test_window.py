import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcp.jit.nodes import allocate, child, free_tree
from streamcp.kernels.window import (
    window_count_below,
    window_push,
    window_replace,
    window_select,
    window_size,
)


@numba.njit
def drive(limit, values, ages, shares):
    """Push each value or, where its age is 0 or more, put it in the place of an earlier push."""
    root, pushes = allocate(0, 1), 0
    tickets, seen = np.empty(len(values), np.int64), np.empty((len(values), 5))
    for step in range(len(values)):
        if 0 <= ages[step] < pushes:
            window_replace(child(root, 0), tickets[pushes - 1 - ages[step]], values[step])
        else:
            tickets[pushes] = window_push(root, 0, limit, values[step])
            pushes += 1
        window = child(root, 0)
        size = window_size(window)
        seen[step, 0] = size
        seen[step, 1] = window_select(window, 1 + int(shares[step] * size))
        seen[step, 2] = window_count_below(window, values[step])
        seen[step, 3], seen[step, 4] = window_select(window, 0), window_select(window, size + 1)
    free_tree(root)
    return seen


def naive(limit, values, ages, shares):
    pushed, seen = [], []
    for value, age, share in zip(values, ages, shares, strict=True):
        if 0 <= age < len(pushed):
            pushed[-1 - age] = value
        else:
            pushed.append(value)
        window = np.array(pushed[-limit:])
        place = int(share * len(window))
        below = np.sum(window < value)
        seen.append([len(window), np.sort(window)[place], below, -math.inf, math.inf])
    return seen


@given(
    st.integers(1, 70),
    st.lists(
        st.tuples(
            st.sampled_from([0.0, 1.0, math.inf, -math.inf]) | st.floats(allow_nan=False),
            st.just(-1) | st.integers(-1, 80),
            st.floats(0, 0.999),
        ),
        min_size=1,
        max_size=200,
    ),
)
def test_matches_sorting_after_every_change(limit, steps):
    columns = [np.array(column) for column in zip(*steps, strict=True)]
    np.testing.assert_array_equal(drive(limit, *columns), naive(limit, *columns))


@pytest.mark.parametrize("limit", [100, 1000, 3000])
@pytest.mark.parametrize("shape", ["noise", "rising", "falling", "ties", "half zeros", "infinite", "jump"])
def test_matches_sorting_through_growth_wraparound_and_respreading(limit, shape):
    random, count = np.random.default_rng(limit), 2 * limit + 1500
    noise = random.normal(size=count)
    values = {
        "noise": noise,
        "rising": np.arange(count, dtype=float),
        "falling": -np.arange(count, dtype=float),
        "ties": np.round(noise),
        "half zeros": np.abs(noise) * (np.arange(count) % 96 < 48),
        "infinite": np.where(np.abs(noise) > 0.5, noise * math.inf, noise),
        "jump": noise * np.where(np.arange(count) > limit, 100, 1),
    }[shape]
    ages = np.where(random.random(count) < 0.1, random.integers(0, limit + 50, count), -1)
    shares = random.random(count)
    np.testing.assert_array_equal(drive(limit, values, ages, shares), naive(limit, values, ages, shares))
