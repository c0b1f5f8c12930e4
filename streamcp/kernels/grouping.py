"""A stable counting sort."""

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import entry_point


@entry_point
def _place(codes: NDArray[np.int64], cursors: NDArray[np.int64], order: NDArray[np.int64]) -> None:
    for row in range(len(codes)):
        order[cursors[codes[row]]] = row
        cursors[codes[row]] += 1


def order_by_code(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows in order of their small whole-number codes, in linear time. Equal codes keep their order."""
    sizes = np.bincount(codes)
    order = np.empty(len(codes), np.int64)
    _place(np.require(codes, np.int64, ("C", "W")), np.cumsum(sizes) - sizes, order)
    return order
