import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcp
from streamcp.jit.compiler import entry_point
from streamcp.jit.pointers import words
from streamcp.kernels.coding import CODER_WORDS, WORDS_PER_VALUE, Coder, code_number
from streamcp.kernels.decimals import round_toward


@entry_point
def code_column(coder_address, stream, end, values, predictions):
    coder = Coder(words(coder_address))
    coder.stream, coder.end = words(stream), end
    for place in range(len(values)):
        values[place] = code_number(coder, 0, values[place], predictions[place])
    return coder.position


@entry_point
def rounded(value, digits, direction):
    return round_toward(value, digits, direction)


def code(stream, end, values, predictions):
    coder = np.zeros(CODER_WORDS + 1)
    return code_column(coder.ctypes.data, stream.ctypes.data, end, values, predictions)


def round_trip(values):
    """Each is predicted by the one before. Returns what is read back, and the bits that it took."""
    values = np.array(values, float)
    stream, predictions, read = (
        np.zeros(WORDS_PER_VALUE * len(values) + 2),
        np.r_[0, values[:-1]],
        0 * np.ones(len(values)),
    )
    bits = code(stream, 0, values.copy(), predictions)
    assert code(stream, (bits // 64 + 1) * 64, read, predictions) == bits
    return read, bits


any_bits = st.integers(0, 2**64 - 1).map(lambda word: struct.unpack("d", struct.pack("Q", word))[0])
decimals = st.builds(round, st.floats(-1e6, 1e6), st.integers(-3, 8))


@given(st.lists(st.one_of(any_bits, decimals, st.floats(), st.floats(width=32)), min_size=1, max_size=60))
def test_every_bit_comes_back(values):
    assert round_trip(values)[0].tobytes() == np.array(values).tobytes()


@pytest.mark.parametrize(
    ("form", "most"),
    [(lambda v: 0 * v + 7.5, 1.1), (np.round, 10), (lambda v: v.round(2), 17), (np.float32, 24)],
)
def test_values_take_few_more_bits_than_they_hold(form, most):
    values = form(1000 + np.random.default_rng(0).normal(0, 30, 1000))
    assert round_trip(values)[1] / len(values) < most


def test_a_gap_costs_only_itself():
    values = np.random.default_rng(0).integers(0, 100, 1000).astype(float)
    gapped = np.where(np.arange(1000) == 5, -math.inf, values)
    assert round_trip(gapped)[1] < round_trip(values)[1] + 400


def test_a_stream_that_ends_early_is_refused():
    with pytest.raises(streamcp.StateError, match="sealed block"):
        code(np.zeros(2), 64, np.zeros(100), np.zeros(100))


@given(st.one_of(st.floats(allow_nan=False), decimals), st.integers(-22, 22))
def test_rounding_goes_to_the_next_decimal_on_the_side_asked_for(value, digits):
    down, nearest, up = (rounded(value, digits, direction) for direction in (-1, 0, 1))
    assert down <= value <= up
    assert nearest in (down, up)
    if abs(value) < 10.0 ** (14 - digits):
        assert (round(down, digits), round(up, digits)) == (down, up)
        assert up - down <= 1.1 * 10.0**-digits * (round(value, digits) != value)
