import numba
import numpy as np

from streamcp.jit import simd as lanes
from streamcp.jit.pointers import singles


@numba.njit
def apply_all(left, right, out):
    a, b = lanes.load(singles(left.ctypes.data)), lanes.load(singles(right.ctypes.data))
    target = singles(out.ctypes.data)
    lanes.store(target, (a + b) * 2.0 - b)
    lanes.store(target + 32, lanes.fused(a, b, lanes.filled(1)))
    lanes.store(target + 64, lanes.clipped(a, -0.5, 0.25))
    lanes.store(target + 96, lanes.rough_log(b))
    lanes.store(target + 128, lanes.from_lane(5, -1.0))
    packed = lanes.scratch(32)
    lanes.store_packed(packed, a * 4.0)
    lanes.store(target + 160, lanes.load_packed(packed))
    lanes.store(target + 192, lanes.larger(b, lanes.filled(1)))
    lanes.store_halved(packed, b * -1.0)
    lanes.store(target + 224, lanes.load_halved(packed))
    return lanes.total(b), lanes.at_least(a, 0.1), lanes.count_at_least(a, 0.1)


def test_operations_match_numpy():
    random = np.random.default_rng(0)
    for _ in range(50):
        a, b = random.normal(size=32).astype("f4"), np.exp(4 * random.normal(size=32)).astype("f4")
        a[3], a[31] = np.nan, np.inf
        out = np.empty((8, 32), "f4")
        total, bits, count = apply_all(a, b, out)
        np.testing.assert_array_equal(out[0], (a + b) * 2 - b)
        np.testing.assert_allclose(out[1], a * b + 1, rtol=1e-6, atol=1e-6)
        np.testing.assert_array_equal(out[2], np.clip(np.nan_to_num(a), -0.5, 0.25))
        np.testing.assert_allclose(out[3], np.log(b), atol=0.006)
        assert out[4].tolist() == [0] * 5 + [-1] * 27
        np.testing.assert_allclose(out[5], np.clip(np.nan_to_num(4 * a), -6.35, 6.35), atol=0.0251)
        np.testing.assert_array_equal(out[6], np.maximum(b, 1))
        np.testing.assert_allclose(out[7], -b, rtol=2**-8)
        np.testing.assert_allclose(total, b.sum(dtype="f8"), rtol=1e-6)
        assert bits == sum(1 << int(lane) for lane in np.flatnonzero(a >= np.float32(0.1)))
        assert count == bits.bit_count()


@numba.njit
def products(matrix, vector, out):
    rows, factors = singles(matrix.ctypes.data), lanes.load(singles(vector.ctypes.data))
    lanes.store_products(singles(out[0].ctypes.data), rows, factors)
    for row in range(8):
        out[1, row] = lanes.total(lanes.load(rows + 32 * row) * factors)


def test_products_are_summed_in_the_order_of_total():
    values, out = np.random.default_rng(0).normal(size=(9, 32)).astype("f4"), np.empty((2, 8), "f4")
    products(values[:8], values[8], out)
    np.testing.assert_array_equal(out[0], out[1])
    np.testing.assert_allclose(out[0], values[:8] @ values[8], atol=1e-5)
