import math

from streamcp.jit.checks import has_room, require
from streamcp.jit.compiler import entry_point, kernel
from streamcp.jit.nodes import child, exists, size
from streamcp.jit.pointers import Pointer
from streamcp.kernels.window import check_window
from streamcp.methods.base.interface import Call
from streamcp.methods.sets import method, notes, pools
from streamcp.methods.sets.method import _Memo, _Options
from streamcp.methods.sets.pools import _DIRECTORY, _LEVEL_WORDS, MAX_CLASSES, class_pool, common_pool
from streamcp.state.schema import Schema, constants_in, structs_in


@kernel
def _check_pool(call: Call, pool: Pointer) -> None:
    require(has_room(pool, call.level_count * _LEVEL_WORDS, 1) and exists(child(pool, 0)), "a pool's size")
    check_window(child(pool, 0), call.window)


@entry_point
def check_cell(call: Call) -> None:
    if exists(common_pool(call)):
        _check_pool(call, common_pool(call))
    directory, previous = child(call.cell, _DIRECTORY), -math.inf
    if not exists(directory):
        return
    require(size(directory) > 0 and 0 < directory[0] <= MAX_CLASSES, "the number of classes")
    count = int(directory[0])
    require(has_room(directory, 1 + 2 * count, (size(directory) - 1) // 2), "the list of classes")
    require(size(directory) % 2, "the list of classes")
    for place in range(count):
        key, link = directory[1 + 2 * place], directory[2 + 2 * place]
        require((previous < key) & (link >= 0) & (link < count), "the list of classes")
        _check_pool(call, child(directory, place))
        previous = key
    for place in range(count, size(directory) // 2):
        require(not exists(child(directory, place)), "the list of classes")


@entry_point
def check_learned(call: Call) -> None:
    require(exists(common_pool(call)), "the pool of a learned forecast")
    key = _Memo(call.memo).learned
    if _Options(call.parameters).per_class and not math.isnan(key):
        require(exists(class_pool(call, key, False)), "the pool of a learned forecast")


SCHEMA = Schema(
    1,
    structs_in(method, notes, pools, but=[_Options]),
    constants_in(pools, "_COMMON _DIRECTORY CELL_LINKS MAX_CLASSES"),
    uses=["window"],
    check_cell=check_cell,
    check_learned=check_learned,
)
