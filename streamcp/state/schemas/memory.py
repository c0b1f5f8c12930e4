"""The past situations that retrieval and RareCP search."""

from streamcp.jit.checks import check_fields, has_room, require
from streamcp.jit.compiler import kernel
from streamcp.jit.nodes import child, exists, size
from streamcp.jit.pointers import Pointer
from streamcp.kernels.topk import whole_tiles
from streamcp.methods.retrieval import memory
from streamcp.methods.retrieval.memory import _CASE_WORDS, _CASES, KEYS, Memory, Neighbours
from streamcp.state.schema import Schema, constants_in, structs_in


@kernel
def check_memory(node: Pointer, limit: int, narrowest: int, widest: int) -> None:
    if not exists(node):
        return
    require(has_room(node, _CASES, 1) and (size(node) - _CASES) % _CASE_WORDS == 0, "a memory's size")
    head, rows = Memory(node), (size(node) - _CASES) // _CASE_WORDS
    check_fields(head)
    require(0 < head.count <= min(rows, limit), "a memory's count")
    require(head.head < limit if head.count == limit else head.head == head.count, "a memory's head")
    require(narrowest <= head.width <= widest, "a memory's width")
    require(size(child(node, KEYS)) >= whole_tiles(rows) * head.width // 2, "a memory's keys")


SCHEMA = Schema(1, structs_in(memory, but=[Neighbours]), constants_in(memory, "KEYS LANES"))
