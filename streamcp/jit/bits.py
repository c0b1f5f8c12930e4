"""The bits of a word, which Python's integers have no operators for."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, context.get_value_type(signature.return_type), *arguments)

    if len(signature.args) == 1:
        return intrinsic(lambda _, _value: (signature, lower))
    return intrinsic(lambda _, _value, _count: (signature, lower))


bits_of: Callable[[float], int] = _operation(
    types.int64(types.float64), lambda builder, kind, value: builder.bitcast(value, kind)
)
float_of: Callable[[int], float] = _operation(
    types.float64(types.int64), lambda builder, kind, value: builder.bitcast(value, kind)
)
shift_down: Callable[[int, int], int] = _operation(
    types.int64(types.int64, types.int64), lambda builder, _kind, value, count: builder.lshr(value, count)
)
"""By 0 to 63 places, with zeros coming in at the top."""
bit_length: Callable[[int], int] = _operation(
    types.int64(types.int64),
    lambda builder, kind, value: builder.sub(kind(64), builder.ctlz(value, cgutils.false_bit)),
)
"""Of the word as an unsigned number."""
