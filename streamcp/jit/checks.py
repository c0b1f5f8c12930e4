"""How compiled code refuses saved words that it could not safely use."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamcp.errors import StateError
from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import exists, links, size
from streamcp.jit.pointers import Pointer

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


@inlined
def has_room(node: Pointer, word_count: int, link_count: int) -> bool:
    """Whether the node exists, with at least these many words and links."""
    return exists(node) & (size(node) >= word_count) and links(node) >= link_count


@inlined
def is_count(value: int) -> bool:
    """Whether counting can go on from here."""
    return (value >= 0) & (value < MAX_COUNT)
