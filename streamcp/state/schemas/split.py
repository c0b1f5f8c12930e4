"""A cell of plain numbers whose links are windows. Most textbook methods share these checks."""

import math

from streamcp.jit.checks import require
from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child, exists, links, size
from streamcp.kernels.window import check_window, window_size
from streamcp.methods.base.interface import Call
from streamcp.state.schema import Schema


@inlined
def check_windows(call: Call, limit: int) -> None:
    for word in range(size(call.cell)):
        require(math.isfinite(call.cell[word]), "a method's own numbers")
    for link in range(links(call.cell)):
        check_window(child(call.cell, link), limit)
        require(window_size(child(call.cell, link)) == window_size(child(call.cell, 0)), "a window's count")


@entry_point
def check_cell(call: Call) -> None:
    check_windows(call, call.window)


@entry_point
def check_learned(call: Call) -> None:
    require(exists(child(call.cell, 0)), "the window of a learned forecast")


SCHEMA = Schema(1, uses=["window"], check_cell=check_cell, check_learned=check_learned)
