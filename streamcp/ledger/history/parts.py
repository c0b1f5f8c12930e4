"""What saving and loading need: a series' parts one by one, and its history unsealed or settled again.

Addresses come as integers. Words are appended to the list at the root's second link.
"""

import math

from streamcp.jit.checks import require
from streamcp.jit.compiler import compact_entry_point, entry_point, inlined, kernel
from streamcp.jit.nodes import (
    allocate,
    append,
    attach,
    child,
    detach,
    dump_tree,
    ensure,
    exists,
    free_tree,
    load_tree,
    release,
    size,
    tree_words,
)
from streamcp.jit.pointers import Pointer, ints, move, words
from streamcp.ledger.history.absent import LIVE, head_words, is_absent, key_of, part_at, part_count, place_of
from streamcp.ledger.history.base import take_base
from streamcp.ledger.history.sealing import seal, unseal
from streamcp.ledger.layout import (
    BASE,
    HISTORY,
    NEXT_BASE,
    REPLAY,
    SCHEDULE,
    TIMELESS_END,
    History,
    Replay,
    Run,
    Series,
)
from streamcp.ledger.storage import binding_of, series_at


@inlined
def _exchange(node: Pointer, number: int, aside: Pointer) -> None:
    parent, link = place_of(node, number)
    part = detach(parent, link)
    attach(parent, link, detach(aside, number))
    attach(aside, number, part)


@kernel
def _dump_as(root: Pointer, row: int, key: int, part: Pointer) -> None:
    start = ints(child(root, 1))[0]
    if exists(part):
        dump_tree(part, root, 1)
    listed = ints(child(root, 1))
    listed[2 + 2 * row], listed[3 + 2 * row] = key, listed[0] - start


@entry_point
def dump_parts(root_address: int, index: int) -> None:
    """The number of parts, each one's key and length, and their trees. An absent one has no length.

    In the live part, which comes last, all others are absent.
    """
    root, node, row = words(root_address), series_at(words(root_address), index), 0
    count = part_count(node)
    rows = 1 + count - (not exists(child(node, BASE))) - (not exists(child(node, NEXT_BASE)))
    ints(append(root, 1, 1 + 2 * rows))[0] = rows
    aside = allocate(0, count + 1)
    for number in range(count):
        part = part_at(node, number)
        if exists(part):
            _dump_as(root, row, key_of(node, number), words(0) if is_absent(node, number) else part)
            move(ensure(aside, number, head_words(number), 0), part, head_words(number))
            row += 1
    history = History(node + HISTORY)
    history.seal_at = history.has_unsealed = 0  # They depend on where batches ended.
    keeper, history.keeper = history.keeper, 0
    attach(aside, count, detach(node, SCHEDULE))
    for number in range(count):
        _exchange(node, number, aside)
    _dump_as(root, row, LIVE, node)
    for number in range(count):
        _exchange(node, number, aside)
    attach(node, SCHEDULE, detach(aside, count))
    history.keeper = keeper
    free_tree(aside)


@entry_point
def bytes_in_memory(root: int, index: int) -> int:
    node = series_at(words(root), index)
    return 8 * tree_words(node) if exists(node) else 0


@kernel
def load_part(node: Pointer, number: int, source: Pointer, length: int, scratch: Pointer) -> None:
    """In the place of its head, which may have changed since the part was saved. It is still unchecked."""
    require(load_tree(scratch, 0, source, length), "its tree of nodes")
    part, head = child(scratch, 0), part_at(node, number)
    require(size(part) > size(head) + 1 and ints(part)[0] == ints(head)[0], "a part of its history")
    move(part, head, size(head))
    parent, link = place_of(node, number)
    release(parent, link)
    attach(parent, link, detach(scratch, 0))


@compact_entry_point
def unseal_all(run_address: int, index: int) -> None:
    run = Run(words(run_address))
    unseal(run, series_at(run.root, index), -math.inf, math.inf)


@compact_entry_point
def settle_history(run_address: int, index: int, can_replay: bool) -> None:
    """After a series was converted. It gets a base if it has none, unless its history can stand for one."""
    run = Run(words(run_address))
    node = series_at(run.root, index)
    is_whole = not History(node + HISTORY).span_count and Series(node).frontier > TIMELESS_END
    needs_none = (
        can_replay and binding_of(run, node).relearns and (is_whole or Replay(node + REPLAY).is_urgent)
    )
    if not (needs_none or exists(child(node, BASE))):
        take_base(run, node, BASE)
    seal(run, node)
