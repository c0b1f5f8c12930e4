import numba
import numpy as np
import pytest

from streamcp.jit.pointers import singles
from streamcp.jit.simd import LANES
from streamcp.kernels.mapped_cosines import KEY_SIZE, cosine_room, mapped_cosines
from streamcp.kernels.topk import whole_tiles


@numba.njit
def compiled(affine, query, tiles, rows, out):
    maps, stored = singles(affine.ctypes.data), singles(tiles.ctypes.data)
    mapped_cosines(maps, singles(query.ctypes.data), stored, len(query), rows, singles(out.ctypes.data))


def cosines(affine, query, contexts):
    rows, width = contexts.shape
    tiles = np.pad(contexts, ((0, whole_tiles(rows) - rows), (0, 0))).reshape(-1, LANES, width)
    out = np.full(cosine_room(rows) + 1, 7, "f4")
    compiled(affine, query, tiles.transpose(0, 2, 1).copy(), rows, out)
    assert out[-1] == 7
    return out[:rows]


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (31, 3), (32, 26), (333, 58)])
def test_it_maps_the_query_and_the_contexts_alike(rows, width):
    random = np.random.default_rng(rows)
    affine = random.standard_normal((width + 1, KEY_SIZE), "f4")
    contexts = random.standard_normal((rows + 1, width), "f4")
    keys = contexts.astype(float) @ affine[:-1] + affine[-1]
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    np.testing.assert_allclose(cosines(affine, contexts[0], contexts[1:]), keys[1:] @ keys[0], atol=1e-5)


def test_a_key_of_zero_length_has_cosine_zero():
    affine, contexts = np.eye(3, KEY_SIZE, dtype="f4") * np.float32([[1], [1], [0]]), np.eye(2, dtype="f4")
    assert cosines(affine, contexts[0], contexts * np.float32([1, 0])).tolist() == [1, 0]
    assert cosines(affine, np.zeros(2, "f4"), contexts).tolist() == [0, 0]
