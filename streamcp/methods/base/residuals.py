"""A window of raw errors in the cell's first link, absolute or signed as the first parameter says."""

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child
from streamcp.jit.pointers import Pointer
from streamcp.kernels.window import window_push, window_replace
from streamcp.methods.base.interface import Call


@inlined
def tail_count(call: Call) -> int:
    return int(call.parameters[0])


@inlined
def errors(call: Call) -> Pointer:
    return child(call.cell, 0)


@inlined
def _error(call: Call) -> float:
    error = call.actual - call.forecast
    return abs(error) if tail_count(call) == 1 else error


@inlined
def push_error(call: Call) -> None:
    call.ticket = window_push(call.cell, 0, call.window, _error(call))


@inlined
def replace_error(call: Call) -> None:
    window_replace(errors(call), call.ticket, _error(call))


@entry_point
def score_absolute_error(call: Call) -> None:
    call.score = abs(call.actual - call.forecast)
