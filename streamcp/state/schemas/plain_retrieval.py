from streamcp.jit.checks import require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child, exists, size
from streamcp.jit.pointers import ints
from streamcp.kernels.window import check_window
from streamcp.methods.base.interface import Call, note
from streamcp.methods.retrieval import plain
from streamcp.methods.retrieval.plain import _MEMORY, _NAMES, _RESIDUALS, MAX_WIDTH
from streamcp.state.schema import Schema, constants_in, structs_in
from streamcp.state.schemas.memory import check_memory


@entry_point
def check_cell(call: Call) -> None:
    check_window(child(call.cell, _RESIDUALS), call.window)
    check_memory(child(call.cell, _MEMORY), call.window, 1, MAX_WIDTH)
    require(size(child(call.cell, _NAMES)) <= MAX_WIDTH, "the names in x")


@entry_point
def check_open(call: Call) -> None:
    key = note(call)
    require(size(key) > 1 and 0 < ints(key)[0] <= min(2 * (size(key) - 1), MAX_WIDTH), "a forecast's key")


@entry_point
def check_learned(call: Call) -> None:
    require(exists(child(call.cell, _RESIDUALS)) & exists(child(call.cell, _MEMORY)), "a ticket")


SCHEMA = Schema(
    1,
    structs_in(plain),
    constants_in(plain, "_RESIDUALS _MEMORY _NAMES _LINKS"),
    uses=["window", "memory"],
    check_cell=check_cell,
    check_open=check_open,
    check_learned=check_learned,
)
