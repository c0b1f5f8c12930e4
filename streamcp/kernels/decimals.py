"""Numbers as whole multiples of a power of ten."""

import math

import numpy as np

from streamcp.jit.compiler import inlined

MAX_DIGITS = 22
"""Floats hold the powers of ten exactly up to this one."""
_POWERS = np.array([float(10**power) for power in range(MAX_DIGITS + 1)])
_LARGEST = 2.0**62


@inlined
def to_decimal(value: float, digits: int) -> int:
    """The nearest number of units in this decimal place, or 0 if a word cannot hold it."""
    units = value * _POWERS[digits] if digits >= 0 else value / _POWERS[-digits]
    return int(np.rint(units)) if abs(units) < _LARGEST else 0


@inlined
def from_decimal(units: int, digits: int) -> float:
    return float(units / _POWERS[digits] if digits >= 0 else units * _POWERS[-digits])


@inlined
def digits_for(step: float) -> int:
    """The fewest decimals whose last place is no larger than a step. Past `MAX_DIGITS` there are none."""
    return math.ceil(-math.log10(step)) if 1e-99 < step < 1e99 else 99


@inlined
def round_toward(value: float, digits: int, direction: int) -> float:
    """Down, to the nearest or up, as `direction` is -1, 0 or 1. A value that has no such neighbour stays."""
    power = _POWERS[abs(digits)]
    units = np.rint(value * power if digits >= 0 else value / power)
    nearest = units / power if digits >= 0 else units * power
    # Either side is as likely, so a branch would be mispredicted half of the time.
    units += direction * ((value - nearest) * direction > 0)
    rounded = units / power if digits >= 0 else units * power
    return float(rounded + 0.0) if abs(units) < 2.0**52 else value
