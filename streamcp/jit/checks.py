"""How compiled code refuses saved words that it could not safely use."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamcp.errors import StateError
from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import exists, links, size
from streamcp.jit.pointers import Pointer, Within

MAX_COUNT = 2**60


def _require(_: Any, condition: Any, subject: Any) -> Any:
    if not isinstance(subject, types.StringLiteral):
        return None

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        with cgutils.if_unlikely(builder, builder.not_(context.is_true(builder, condition, arguments[0]))):
            context.call_conv.return_user_exc(builder, StateError, (subject.literal_value,))
        return context.get_dummy_value()

    return types.none(condition, subject), emit


require: Callable[[object, str], None] = intrinsic(prefer_literal=True)(_require)
"""`require(condition, "a window's size")` raises `StateError` with that text, a constant."""


def _is_allowed(builder: Any, value: Any, within: Within) -> Any:
    if isinstance(value.type, ir.IntType):
        value, compare, number = builder.sext(value, ir.IntType(64)), builder.icmp_signed, ir.IntType(64)
    else:
        compare, number = builder.fcmp_ordered, value.type
    allowed = builder.and_(
        compare(">=", value, number(within.low)), compare("<=", value, number(within.high))
    )
    for other in within.also:
        is_it = (
            builder.fcmp_unordered("uno", value, value)
            if other != other
            else compare("==", value, number(other))
        )
        allowed = builder.or_(allowed, is_it)
    return allowed


def _check_fields(_: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        for name, within in record.struct.RANGES.items():
            kind = context.get_data_type(record.typeof(name))
            value = builder.load(cgutils.get_record_member(builder, arguments[0], record.offset(name), kind))
            with cgutils.if_unlikely(builder, builder.not_(_is_allowed(builder, value, within))):
                subject = f"{record.struct.__name__.lstrip('_')}.{name}"
                context.call_conv.return_user_exc(builder, StateError, (subject,))
        return context.get_dummy_value()

    return types.none(record), emit


check_fields: Callable[[object], None] = intrinsic(_check_fields)
"""`check_fields(Slot(pointer))` raises `StateError` for a field outside the range in its annotation."""


@inlined
def has_room(node: Pointer, word_count: int, link_count: int) -> bool:
    """Whether the node exists, with at least these many words and links."""
    return exists(node) & (size(node) >= word_count) and links(node) >= link_count


@inlined
def is_count(value: int) -> bool:
    """Whether counting can go on from here."""
    return (value >= 0) & (value < MAX_COUNT)
