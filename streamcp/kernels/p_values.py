"""Conformal p-values of a new score against a window that does not hold it yet."""

import math

import numpy as np

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer
from streamcp.kernels.window import window_count_below, window_size


@inlined
def plain_p_value(window: Pointer, score: float) -> float:
    """Ties count as stranger, so it errs on the high side."""
    places = window_size(window) + 1
    return (places - window_count_below(window, score)) / places


@inlined
def smoothed_p_value(window: Pointer, score: float, draw: float) -> float:
    """A uniform `draw` breaks ties, which makes it exactly uniform for exchangeable, finite scores."""
    n, up_to = window_size(window), window_count_below(window, np.nextafter(score, math.inf))
    ties = up_to - window_count_below(window, score)
    return (n - up_to + draw * (ties + 1)) / (n + 1)
