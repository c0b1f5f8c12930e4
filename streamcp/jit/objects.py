"""Python from compiled code: its dictionaries and bytes, for an `atomic_entry_point`, and its functions.

An argument is borrowed for the call.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import POINTER, Pointer


class _ObjectType(types.Opaque):  # type: ignore[misc]
    pass


register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda _kind, value, _context: NativeValue(value))
box(_ObjectType)(lambda _kind, value, _context: value)


class Object:
    """For annotations. One that is returned must be new, since the caller takes its reference."""

    TYPE: ClassVar[Any] = _ObjectType("Object")


_dict_item: Callable[[int, Object], int] = types.ExternalFunction(
    "PyDict_GetItem", types.int64(types.int64, Object.TYPE)
)
_as_integer: Callable[[int], int] = types.ExternalFunction("PyLong_AsLongLong", types.int64(types.int64))
new_bytes: Callable[[Pointer, int], Object] = types.ExternalFunction(
    "PyBytes_FromStringAndSize", Object.TYPE(POINTER, types.int64)
)
bytes_start: Callable[[Object], Pointer] = types.ExternalFunction("PyBytes_AsString", POINTER(Object.TYPE))
bytes_length: Callable[[Object], int] = types.ExternalFunction("PyBytes_Size", types.int64(Object.TYPE))


@inlined
def look_up(dictionary: int, key: Object, absent: int) -> int:
    """The integer under a key, in the dictionary that has this `id`."""
    item = _dict_item(dictionary, key)
    return _as_integer(item) if item else absent


def python_call(function: Callable[..., None]) -> Callable[[tuple[int, ...]], None]:
    """Lets any compiled code call a module's function with a tuple of integers. Its errors propagate."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        module = python.import_module(context.insert_const_string(builder.module, function.__module__))
        values = [python.long_from_longlong(value) for value in cgutils.unpack_tuple(builder, arguments[0])]
        result = python.call_method(module, function.__name__, values)
        for reference in (module, *values, result):
            python.decref(reference)
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    call: Callable[[tuple[int, ...]], None] = intrinsic(lambda _, values: (types.none(values), emit))
    return call
