"""Vectors of 32 float32 numbers as values in compiled code.

LLVM maps them to whatever registers the processor has. Unlike a loop that is left to the vectoriser,
they need no aliasing checks, and their sums have one fixed order.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamcp.jit.pointers import Pointer

LANES = 32
LANE_WORDS = LANES // 2
HALVED_WORDS = LANES // 4
PACKED_WORDS = LANES // 8
PRODUCTS = 8

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_INTS = ir.VectorType(_INT32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_PACKED_STEPS = 20.0


class Lanes:
    """For type checkers. Wherever a second operand is expected, a number stands for 32 copies of itself."""

    __add__: Callable[["Lanes", "Lanes | float"], "Lanes"]
    __sub__: Callable[["Lanes", "Lanes | float"], "Lanes"]
    __mul__: Callable[["Lanes", "Lanes | float"], "Lanes"]


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_TYPE = _LanesType("Lanes")
register_model(_LanesType)(_LanesModel)


def _lowering(build: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widened(value: Any, kind: Any) -> Any:
            if not isinstance(kind, types.Number):
                return value
            single = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), single, _INT32(0))
            return builder.shuffle_vector(first, first, _INTS(None))

        result = build(builder, *map(widened, arguments, signature.args))
        return context.get_dummy_value() if signature.return_type is types.none else result

    return emit


def _operation(result: Any, arity: int, build: Callable[..., Any]) -> Any:
    typers = (
        lambda _, first: (result(first), _lowering(build)),
        lambda _, first, second: (result(first, second), _lowering(build)),
        lambda _, first, second, third: (result(first, second, third), _lowering(build)),
    )
    return intrinsic(typers[arity - 1])


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    shape = ir.FunctionType(kind, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}"), operands)


def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, lanes: Any) -> None:
    builder.store(lanes, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _load_packed(builder: Any, pointer: Any) -> Any:
    steps = builder.load(builder.bitcast(pointer, _BYTES.as_pointer()), align=1)
    return builder.fmul(builder.sitofp(steps, _FLOATS), _FLOATS(1 / _PACKED_STEPS))


def _store_packed(builder: Any, pointer: Any, lanes: Any) -> None:
    steps = _clipped(builder, builder.fmul(lanes, _FLOATS(_PACKED_STEPS)), _FLOATS(-127.0), _FLOATS(127.0))
    whole = builder.sub(builder.fptosi(builder.fadd(steps, _FLOATS(128.5)), _INTS), _INTS(128))
    builder.store(builder.trunc(whole, _BYTES), builder.bitcast(pointer, _BYTES.as_pointer()), align=1)


def _load_halved(builder: Any, pointer: Any) -> Any:
    halves = builder.load(builder.bitcast(pointer, _SHORTS.as_pointer()), align=2)
    return builder.bitcast(builder.shl(builder.zext(halves, _INTS), _INTS(16)), _FLOATS)


def _store_halved(builder: Any, pointer: Any, lanes: Any) -> None:
    halves = builder.lshr(builder.add(builder.bitcast(lanes, _INTS), _INTS(0x8000)), _INTS(16))
    builder.store(builder.trunc(halves, _SHORTS), builder.bitcast(pointer, _SHORTS.as_pointer()), align=2)


def _fused(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _llvm(builder, f"fmuladd.v{LANES}f32", left, right, addend)


def _pair_sums(builder: Any, left: Any, right: Any, places: Sequence[int], apart: int) -> Any:
    """Number the lanes of both vectors in a row. To each of `places`, add the lane `apart` after it."""
    kind = ir.VectorType(_INT32, len(places))
    masks = (kind([place + offset for place in places]) for offset in (0, apart))
    return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))


def _folded(builder: Any, lanes: Any, count: int) -> Any:
    while (half := lanes.type.count // 2) >= count:
        lanes = _pair_sums(builder, lanes, lanes, range(half), half)
    return lanes


def _total(builder: Any, lanes: Any) -> Any:
    return builder.extract_element(_folded(builder, lanes, 1), _INT32(0))


def _store_products(builder: Any, target: Any, matrix: Any, lanes: Any) -> None:
    rows = (_load(builder, builder.gep(matrix, [_INT64(row * LANES)])) for row in range(PRODUCTS))
    sums = [_folded(builder, builder.fmul(row, lanes), PRODUCTS) for row in rows]
    # The last three halvings of `_total`, with the rows sharing vectors so that no lane is idle.
    sums = [_pair_sums(builder, sums[row], sums[row + 4], (0, 1, 2, 3, 8, 9, 10, 11), 4) for row in range(4)]
    sums = [_pair_sums(builder, sums[row], sums[row + 1], (0, 1, 8, 9, 4, 5, 12, 13), 2) for row in (0, 2)]
    totals = _pair_sums(builder, sums[0], sums[1], (0, 2, 8, 10, 4, 6, 12, 14), 1)
    builder.store(totals, builder.bitcast(target, totals.type.as_pointer()), align=4)


def _clipped(builder: Any, lanes: Any, lowest: Any, highest: Any) -> Any:
    known = builder.select(builder.fcmp_ordered("ord", lanes, lanes), lanes, _FLOATS(None))
    raised = builder.select(builder.fcmp_ordered(">", known, lowest), known, lowest)
    return builder.select(builder.fcmp_ordered("<", raised, highest), raised, highest)


def _rough_log(builder: Any, lanes: Any) -> Any:
    # A float's bits, read as an integer, are a piecewise linear log2. A parabola takes out most of the bend.
    bits = builder.sub(builder.bitcast(lanes, _INTS), _INTS(127 << 23))
    linear = builder.fmul(builder.sitofp(bits, _FLOATS), _FLOATS(2.0**-23))
    part = builder.fmul(builder.sitofp(builder.and_(bits, _INTS(2**23 - 1)), _FLOATS), _FLOATS(2.0**-23))
    bend = builder.fmul(part, builder.fsub(_FLOATS(1.0), part))
    return builder.fmul(_fused(builder, bend, _FLOATS(0.3466), linear), _FLOATS(math.log(2)))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _below(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), _FLOATS(1.0), _FLOATS(None))


def _rising_outwards(builder: Any, lanes: Any) -> Any:
    half = LANES // 2
    for reach in (1, 2, 4, 8):
        inner = [
            min(lane + reach, half - 1) if lane < half else max(lane - reach, half) for lane in range(LANES)
        ]
        lanes = _larger(builder, lanes, builder.shuffle_vector(lanes, lanes, _INTS(inner)))
    return lanes


def constant(values: Sequence[float]) -> Callable[[], Lanes]:
    """Called from Python: a function for compiled code that gives these 32 numbers."""
    build = _lowering(lambda _: _FLOATS([float(value) for value in values]))
    function: Callable[[], Lanes] = intrinsic(lambda _: (_TYPE(), build))
    return function


def _scratch(_: Any, count: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        with builder.goto_entry_block():  # Numba's `alloca_once` would zero it on every call.
            room = builder.alloca(ir.ArrayType(_FLOATS, count.literal_value // LANES))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return (types.CPointer(types.float32)(count), emit) if isinstance(count, types.IntegerLiteral) else None


def _at_least(builder: Any, lanes: Any, bound: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", lanes, bound), _INT32), _INT64)


def _count_at_least(builder: Any, lanes: Any, bound: Any) -> Any:
    return builder.ctpop(_at_least(builder, lanes, bound))


def _count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


def _from_lane(builder: Any, first: Any, value: Any) -> Any:
    reached = builder.fcmp_ordered(">=", _FLOATS([float(lane) for lane in range(LANES)]), first)
    return builder.select(reached, value, _FLOATS(None))


load: Callable[[Pointer], Lanes] = _operation(_TYPE, 1, _load)
store: Callable[[Pointer, Lanes | float], None] = _operation(types.none, 2, _store)
store_packed: Callable[[Pointer, Lanes], None] = _operation(types.none, 2, _store_packed)
"""Keep each lane in a byte, to the nearest 0.05 and within ±6.35."""
load_packed: Callable[[Pointer], Lanes] = _operation(_TYPE, 1, _load_packed)
store_halved: Callable[[Pointer, Lanes], None] = _operation(types.none, 2, _store_halved)
"""Keep each lane in two bytes, as a bfloat16, to within 0.4%."""
load_halved: Callable[[Pointer], Lanes] = _operation(_TYPE, 1, _load_halved)
filled: Callable[[float], Lanes] = _operation(_TYPE, 1, lambda _, lanes: lanes)
fused: Callable[[Lanes, Lanes | float, Lanes], Lanes] = _operation(_TYPE, 3, _fused)
"""`fused(a, b, c)` is a·b + c."""
total: Callable[[Lanes], float] = _operation(types.float32, 1, _total)
store_products: Callable[[Pointer, Pointer, Lanes], None] = _operation(types.none, 3, _store_products)
"""`store_products(target, matrix, lanes)` keeps `total(row * lanes)` for `PRODUCTS` float32 rows."""
clipped: Callable[[Lanes, Lanes | float, Lanes | float], Lanes] = _operation(_TYPE, 3, _clipped)
"""`clipped(lanes, lowest, highest)`. NaN counts as 0."""
rough_log: Callable[[Lanes], Lanes] = _operation(_TYPE, 1, _rough_log)
"""The natural logarithm of positive numbers, within 0.006."""
larger: Callable[[Lanes, Lanes], Lanes] = _operation(_TYPE, 2, _larger)
below: Callable[[Lanes | float, Lanes | float], Lanes] = _operation(_TYPE, 2, _below)
"""`below(a, b)` is 1 where a < b, and 0 elsewhere."""
rising_outwards: Callable[[Lanes], Lanes] = _operation(_TYPE, 1, _rising_outwards)
"""The running maximum of each half, from the middle to its end."""
scratch: Callable[[int], Pointer] = intrinsic(prefer_literal=True)(_scratch)
"""Room for a constant multiple of 32 float32 numbers on the calling kernel's stack. It is not zeroed."""
at_least: Callable[[Lanes, float], int] = _operation(types.int64, 2, _at_least)
"""A bit for each lane that is at least the bound."""
lowest_lane: Callable[[int], int] = trailing_zeros
"""The first lane among the bits from `at_least`."""
count_bits: Callable[[int], int] = intrinsic(_count_bits)
count_at_least: Callable[[Lanes, float], int] = _operation(types.int64, 2, _count_at_least)
from_lane: Callable[[int, float], Lanes] = _operation(_TYPE, 2, _from_lane)
"""`from_lane(first, value)` is `value` in lane `first` and all after it, and 0 before."""

for _operator, _build in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
):
    type_callable(_operator)(lambda _: lambda left, right: _TYPE if left == _TYPE else None)
    for _right in (_LanesType, types.Number):
        lower_builtin(_operator, _LanesType, _right)(_lowering(_build))
