"""Bases and sealed blocks that stay on disk until they are needed.

Such a part is absent: only its head, the words that say what it covers, stands in its place. The series'
keeper, in Python, brings in the rest. Parts are numbered: the two bases, then the blocks.
"""

from typing import Protocol
from weakref import WeakValueDictionary

from streamcp.jit.bits import bits_of
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, size
from streamcp.jit.objects import python_call
from streamcp.jit.pointers import Pointer, address
from streamcp.ledger.layout import BASE, BASE_CADENCE, BASE_CELLS, BLOCKS, HISTORY, Block, Cadence, History

FIRST_BLOCK = 2
LIVE = PRESENT = -1
"""The key of the live part. A keeper is given it for a part that it need not fetch."""
_BLOCK_WORDS = Block.WORDS


class Keeper(Protocol):
    def supply(self, node: int, number: int, key: int, reader: int) -> None:
        """Bring in a part if it is absent, and check it. With a `Run` as `reader`, also `read_block` it."""


KEEPERS: WeakValueDictionary[int, Keeper] = WeakValueDictionary()
"""By `History.keeper`."""


def _supply(keeper: int, node: int, number: int, key: int, reader: int) -> None:
    KEEPERS[keeper].supply(node, number, key, reader)


_call_keeper = python_call(_supply)


@inlined
def part_count(node: Pointer) -> int:
    return FIRST_BLOCK + History(node + HISTORY).block_count


@inlined
def place_of(node: Pointer, number: int) -> tuple[Pointer, int]:
    """A part's parent and link."""
    return (node, BASE + number) if number < FIRST_BLOCK else (child(node, BLOCKS), number - FIRST_BLOCK)


@inlined
def part_at(node: Pointer, number: int) -> Pointer:
    parent, link = place_of(node, number)
    return child(parent, link)


@inlined
def head_words(number: int) -> int:
    return BASE_CELLS if number < FIRST_BLOCK else _BLOCK_WORDS


@inlined
def is_absent(node: Pointer, number: int) -> bool:
    return exists(part_at(node, number)) and size(part_at(node, number)) == head_words(number)


@inlined
def key_of(node: Pointer, number: int) -> int:
    """What it is saved under. A block's is its first time, and a base's would be NaN as a float."""
    part = part_at(node, number)
    return -2 - Cadence(part + BASE_CADENCE).position if number < FIRST_BLOCK else bits_of(Block(part).first)


@kernel
def ask_keeper(node: Pointer, number: int, reader: int) -> None:
    key = key_of(node, number) if is_absent(node, number) else PRESENT
    _call_keeper((History(node + HISTORY).keeper, address(node), number, key, reader))


@inlined
def bring_in(node: Pointer, number: int) -> None:
    if is_absent(node, number):
        ask_keeper(node, number, 0)
