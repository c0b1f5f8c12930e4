"""Cosines between a query and stored contexts, after one affine map is applied to them all.

The map changes with every query, so keys cannot be kept. Everything is float32. Contexts lie in tiles as
in `topk`. A map is `width + 1` rows of `KEY_SIZE`, the last being its offset.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer
from streamcp.jit.simd import LANES, filled, fused, load, store
from streamcp.kernels.topk import whole_tiles

KEY_SIZE = 8
NORM_FLOOR = 1e-12


@inlined
def cosine_room(rows: int) -> int:
    """How many float32 numbers `mapped_cosines` writes."""
    return 2 * whole_tiles(rows) + KEY_SIZE


@inlined
def _unit_key(affine: Pointer, query: Pointer, width: int, key: Pointer) -> None:
    square = NORM_FLOOR**2
    for part in range(KEY_SIZE):
        total = affine[width * KEY_SIZE + part]
        for feature in range(width):
            total += affine[feature * KEY_SIZE + part] * query[feature]
        key[part] = total
        square += total * total
    for part in range(KEY_SIZE):
        key[part] /= math.sqrt(square)


@kernel
def mapped_cosines(
    affine: Pointer, query: Pointer, tiles: Pointer, width: int, rows: int, out: Pointer
) -> None:
    """Put the cosine of each stored context at the start of `out`, which has `cosine_room(rows)`."""
    squares, key = out + whole_tiles(rows), out + 2 * whole_tiles(rows)
    _unit_key(affine, query, width, key)
    for start in range(0, rows, LANES):
        tile, product, square = tiles + start * width, filled(0.0), filled(NORM_FLOOR**2)
        # Four parts of the keys at a time: they stay in registers, and each load serves them all.
        for part in range(0, KEY_SIZE, 4):
            offset = affine + (width * KEY_SIZE + part)
            a, b, c, d = filled(offset[0]), filled(offset[1]), filled(offset[2]), filled(offset[3])
            for feature in range(width):
                values, weights = load(tile + feature * LANES), affine + (feature * KEY_SIZE + part)
                a, b = fused(values, weights[0], a), fused(values, weights[1], b)
                c, d = fused(values, weights[2], c), fused(values, weights[3], d)
            product = fused(a, key[part], fused(b, key[part + 1], product))
            product = fused(c, key[part + 2], fused(d, key[part + 3], product))
            square = fused(a, a, fused(b, b, fused(c, c, fused(d, d, square))))
        store(out + start, product)
        store(squares + start, square)
    for row in range(rows):
        out[row] /= np.sqrt(squares[row])
