from streamcp.jit.checks import has_room, require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child, links, size
from streamcp.methods.auto.layout import EXTENSION, group_node
from streamcp.methods.base.interface import Call, note
from streamcp.methods.rarecp import serving, situation
from streamcp.methods.rarecp.experts import Packed
from streamcp.methods.rarecp.serving import _BOUNDS, _MEMORY, _TRACKED, Example, _Extension
from streamcp.methods.rarecp.situation import OWN_FEATURES, STATISTICS, tracked_words
from streamcp.methods.retrieval.reliance import DEPARTURE_WORDS
from streamcp.state.schema import Schema, constants_in, structs_in
from streamcp.state.schemas.auto import (
    check_group_of_cell,
    check_note,
    check_shared,
)
from streamcp.state.schemas.memory import check_memory


@entry_point
def check_cell(call: Call) -> None:
    if not check_group_of_cell(call):
        return
    model, extension = Packed(call.parameters), child(group_node(call), EXTENSION)
    width = int(model.width)
    require(has_room(extension, _TRACKED + tracked_words(width - OWN_FEATURES), 1), "a group's memory")
    require(-1 <= _Extension(extension).identity < model.series_count, "a series' place in the model")
    check_memory(child(extension, _MEMORY), call.window, width, width)


@entry_point
def check_open(call: Call) -> None:
    check_note(call, DEPARTURE_WORDS + 1 + (int(Packed(call.parameters).width) + STATISTICS + 1) // 2)
    if links(note(call)):
        require(size(child(note(call), _BOUNDS)) == 2 * call.level_count, "a forecast's bounds")


SCHEMA = Schema(
    3,
    structs_in(serving, situation, but=[Example]),
    constants_in(serving, "_BOUNDS _MEMORY DEPARTURE_WORDS")
    | constants_in(situation, "OWN_FEATURES STATISTICS"),
    uses=["auto", "memory"],
    check_shared=check_shared,
    check_cell=check_cell,
    check_open=check_open,
)
