"""Raw pointers and named structs for compiled code.

A pointer costs nothing to pass, unlike an array with its reference count, and its loops vectorise
because no index can be negative. Nothing checks its bounds. Memory is counted in 8-byte words.
"""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import RecordModel
from numba.extending import intrinsic, lower_builtin, register_model, type_callable

POINTER = types.CPointer(types.float64)

Int32 = Annotated[int, types.int32]
Int16 = Annotated[int, types.int16]
Int8 = Annotated[int, types.int8]
Float32 = Annotated[float, types.float32]


@dataclass(frozen=True)
class Within:
    """In a field's annotation: the values that saved state may hold there. See `checks.check_fields`."""

    low: float
    high: float
    also: tuple[float, ...] = ()
    """Values outside the range that are allowed too, such as NaN."""


Count = Annotated[int, Within(0, 2**60)]
Finite = Annotated[float, Within(-sys.float_info.max, sys.float_info.max)]


class Pointer:
    """For type checkers: the address of float64 words, or of what `ints` or `singles` made of them."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Any: ...
        def __setitem__(self, index: int, value: float) -> None: ...
        def __add__(self, count: int) -> "Pointer": ...


def _converter(target: Any) -> Any:
    def convert(_: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            wanted = context.get_value_type(target)
            if isinstance(source, types.Integer):
                return builder.inttoptr(arguments[0], wanted)
            if isinstance(target, types.Integer):
                return builder.ptrtoint(arguments[0], wanted)
            return builder.bitcast(arguments[0], wanted)

        return target(source), emit

    return intrinsic(convert)


words: Callable[[object], Pointer] = _converter(POINTER)
"""An address, a struct or another kind of pointer, as a pointer to float64 words."""
ints: Callable[[object], Pointer] = _converter(types.CPointer(types.int64))
singles: Callable[[object], Pointer] = _converter(types.CPointer(types.float32))
shorts: Callable[[object], Pointer] = _converter(types.CPointer(types.int16))
address: Callable[[Pointer], int] = _converter(types.int64)


def _type_sum(pointer: Any, count: Any) -> Any:
    return pointer if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer) else None


def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.gep(arguments[0], [count], inbounds=True)


type_callable(operator.add)(lambda _: _type_sum)
lower_builtin(operator.add, types.CPointer, types.Integer)(_advance)


def _move(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        cgutils.raw_memmove(builder, *arguments, itemsize=target.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.none(target, source, types.int64), emit


move: Callable[[Pointer, Pointer, int], None] = intrinsic(_move)
"""`move(target, source, count)` copies items. The two ranges may overlap."""


def _prefetch(_: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        hints = [cgutils.int32_t(value) for value in (0, 3, 1)]  # To read, into every cache, as data.
        operands = [builder.bitcast(arguments[0], cgutils.voidptr_t), *hints]
        shape = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0"), operands)
        return context.get_dummy_value()

    return types.none(at), emit


prefetch: Callable[[Pointer], None] = intrinsic(_prefetch)
"""Start to bring a word into the processor's cache."""


def _invoke(_: Any, function: Any, argument: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        shape = ir.PointerType(convention.get_function_type(types.none, (argument,)))
        callee = builder.inttoptr(arguments[0], shape)
        status, _result = convention.call_function(builder, callee, types.none, (argument,), arguments[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, argument), emit


invoke: Callable[[int, object], None] = intrinsic(_invoke)
"""`invoke(address, argument)` calls a function compiled by `address_of`. Its errors propagate.

A tuple stands for several arguments. A result, of at most one word, is dropped.
"""


class _Record(types.Record):  # type: ignore[misc]
    """Numba's record type, with pointer fields allowed."""

    @property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype((np.void, self.size))


register_model(_Record)(RecordModel)


class Struct:
    """Names for the words at a pointer. In compiled code, `Slot(pointer).time` reads and writes in place.

    Fields lie in the order of their annotations, each aligned to its size.
    """

    WORDS: ClassVar[int]
    DTYPE: ClassVar[np.dtype[np.void]]
    TYPE: ClassVar[Any]
    RANGES: ClassVar[dict[str, Within]]

    def __init__(self, at: Pointer) -> None:
        raise TypeError("structs exist in compiled code only; from Python, use DTYPE")

    def __init_subclass__(cls) -> None:
        plain = {float: types.float64, int: types.int64, Pointer: POINTER}
        hints = get_type_hints(cls, include_extras=True)
        fields, cls.RANGES = {}, {}
        for name in cls.__annotations__:
            base, *notes = get_args(hints[name]) or [hints[name]]
            fields[name] = next((note for note in notes if isinstance(note, types.Type)), plain[base])
            if notes and isinstance(notes[-1], Within):
                cls.RANGES[name] = notes[-1]
        stored = [(name, "int64" if kind is POINTER else kind.name) for name, kind in fields.items()]
        cls.DTYPE = np.dtype(stored, align=True)
        cls.WORDS = -(-cls.DTYPE.itemsize // 8)
        offsets = {name: place[1] for name, place in (cls.DTYPE.fields or {}).items()}
        members = [(name, {"type": kind, "offset": offsets[name]}) for name, kind in fields.items()]
        cls.TYPE = _Record(members, 8 * cls.WORDS, aligned=True)
        cls.TYPE.struct = cls

        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(cls.TYPE))

        type_callable(cls)(lambda _: lambda at: cls.TYPE if isinstance(at, types.CPointer) else None)
        lower_builtin(cls, types.CPointer)(emit)
