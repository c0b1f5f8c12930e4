"""Sums without rounding, which are therefore the same in any order and over any partitions."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import entry_point

_LOW_BITS = 26  # A mantissa is added in two halves, so that 2^36 values cannot overflow either.


@entry_point
def _add_by_exponent(bits: NDArray[np.int64], sums: NDArray[np.int64]) -> None:
    for word in bits:
        exponent, mantissa = (word >> 52) & 0x7FF, word & ((1 << 52) - 1)
        mantissa = mantissa | (1 << 52) if exponent else mantissa << 1
        mantissa = -mantissa if word < 0 else mantissa
        sums[exponent, 0] += mantissa >> _LOW_BITS
        sums[exponent, 1] += mantissa & ((1 << _LOW_BITS) - 1)


def exact_sum(values: NDArray[np.float64]) -> Fraction:
    """The sum of finite values."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    bits.flags.writeable = False  # One array type, so one compilation.
    sums = np.zeros((2048, 2), np.int64)
    _add_by_exponent(bits, sums)
    used = np.flatnonzero(sums.any(axis=1))
    halves = zip(used.tolist(), sums[used].tolist(), strict=True)
    return Fraction(sum(((high << _LOW_BITS) + low) << exponent for exponent, (high, low) in halves), 2**1075)
