from streamcp.jit.checks import has_room, require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child
from streamcp.methods.auto.layout import EXTENSION, group_node
from streamcp.methods.base.interface import Call
from streamcp.methods.retrieval import modelled, reliance
from streamcp.methods.retrieval.modelled import _KEY_WORDS, _MEMORY, _RELIANCE_WORDS, _WIDTH
from streamcp.methods.retrieval.reliance import DEPARTURE_WORDS
from streamcp.state.schema import Schema, constants_in, structs_in
from streamcp.state.schemas.auto import check_group_of_cell, check_note, check_shared
from streamcp.state.schemas.ensemble import check_ensemble_note
from streamcp.state.schemas.memory import check_memory


@entry_point
def check_cell(call: Call) -> None:
    if not check_group_of_cell(call):
        return
    extension = child(group_node(call), EXTENSION)
    require(has_room(extension, _RELIANCE_WORDS, 1), "a group's memory")
    check_memory(child(extension, _MEMORY), call.window, _WIDTH, _WIDTH)


@entry_point
def check_open(call: Call) -> None:
    check_note(call, DEPARTURE_WORDS + _KEY_WORDS)
    check_ensemble_note(call)


SCHEMA = Schema(
    3,
    structs_in(modelled, reliance),
    constants_in(modelled, "_MEMORY _WIDTH DEPARTURE_WORDS"),
    uses=["auto", "memory"],
    check_shared=check_shared,
    check_cell=check_cell,
    check_open=check_open,
)
