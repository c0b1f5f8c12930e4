"""Uniform draws from a counter, so that a series' own state decides them and a resumed run repeats them."""

import numpy as np

from streamcp.jit.compiler import inlined


@inlined
def uniform(counter: int) -> float:
    """The `counter`-th output of SplitMix64, counted from 0, as a number strictly between 0 and 1."""
    bits = np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52
