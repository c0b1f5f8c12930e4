"""Growable memory for one series: a tree of nodes.

A node is a run of zeroed words plus links to child nodes. Each part grows on its own, so a young
series is small and adding one never moves another. The words hold no addresses, which lets the
functions here copy and free any tree without knowing what it means.

A node's pointer addresses its first word. Before it lie its size, its number of links, and the links.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, address, ints, move, words

# Python's raw allocator needs no GIL, exists on every platform and shows up in tracemalloc.
_calloc: Callable[[int, int], int] = types.ExternalFunction(
    "PyMem_RawCalloc", types.int64(types.int64, types.int64)
)
_malloc: Callable[[int], int] = types.ExternalFunction("PyMem_RawMalloc", types.int64(types.int64))
_free: Callable[[int], None] = types.ExternalFunction("PyMem_RawFree", types.void(types.int64))

_HEADER = 2
_VECTOR_WORDS = 4
_LEAST_ALIGNED = 512


@inlined
def exists(node: Pointer) -> bool:
    return address(node) != 0


@inlined
def size(node: Pointer) -> int:
    """The node's words; 0 for one that was never made."""
    return int(ints(node)[-1]) if exists(node) else 0


@inlined
def links(node: Pointer) -> int:
    return int(ints(node)[-2])


@inlined
def _link(node: Pointer, index: int) -> Pointer:
    return ints(node) + (-_HEADER - 1 - index)


@inlined
def child(node: Pointer, index: int) -> Pointer:
    return words(_link(node, index)[0])


@inlined
def attach(parent: Pointer, index: int, node: Pointer) -> None:
    _link(parent, index)[0] = address(node)


@inlined
def detach(parent: Pointer, index: int) -> Pointer:
    """Unlink a child. The caller must attach or free it."""
    node = child(parent, index)
    _link(parent, index)[0] = 0
    return node


@inlined
def _is_aligned(word_count: int) -> bool:
    """Matrices are a fifth slower if their vectors straddle cache lines. Small nodes cannot spare padding."""
    return word_count >= _LEAST_ALIGNED and word_count % _VECTOR_WORDS == 0


@kernel
def _new_node(word_count: int, link_count: int, is_zeroed: bool) -> Pointer:
    whole = link_count + _HEADER + word_count + _VECTOR_WORDS * _is_aligned(word_count)
    start = _calloc(whole, 8) if is_zeroed else _malloc(8 * whole)
    if start == 0:
        raise MemoryError("no memory left for calibration state")
    node = words(start) + (whole - word_count)
    if _is_aligned(word_count):
        node = words(address(node) & -8 * _VECTOR_WORDS)
        _link(node, link_count)[0] = start
    ints(node)[-1] = word_count
    ints(node)[-2] = link_count
    return node


@inlined
def allocate(word_count: int, link_count: int) -> Pointer:
    return _new_node(word_count, link_count, True)


@inlined
def workspace(word_count: int) -> Pointer:
    """A node that is not zeroed, for what is written before it is read and then freed."""
    return _new_node(word_count, 0, False)


@inlined
def _free_one(node: Pointer) -> None:
    before = _link(node, links(node))
    _free(before[0] if _is_aligned(size(node)) else address(before + 1))


@kernel
def _enlarge(parent: Pointer, index: int, word_count: int, link_count: int) -> Pointer:
    old = child(parent, index)
    old_links = links(old) if exists(old) else 0
    node = allocate(max(word_count, size(old)), max(link_count, old_links))
    if exists(old):
        move(node, old, size(old))
        move(node + (-_HEADER - old_links), old + (-_HEADER - old_links), old_links)
        _free_one(old)
    attach(parent, index, node)
    return node


@inlined
def ensure(parent: Pointer, index: int, word_count: int, link_count: int) -> Pointer:
    """Return a child of at least this size. If it has to grow it moves, and older pointers to it are void."""
    node = child(parent, index)
    if exists(node) and size(node) >= word_count and links(node) >= link_count:
        return node
    return _enlarge(parent, index, word_count, link_count)


@inlined
def roomier(count: int) -> int:
    """The capacity to grow to: quick steps while small, little waste once large."""
    return count + max(4, min(count, 32), count // 6)


@kernel
def append(parent: Pointer, index: int, word_count: int) -> Pointer:
    """Extend a child that is used as a list, and return the new words. Its first word counts those in use."""
    node = ensure(parent, index, 1, 0)
    used = int(ints(node)[0])
    if 1 + used + word_count > size(node):
        node = ensure(parent, index, 2 * (1 + used + word_count), 0)
    ints(node)[0] = used + word_count
    return node + (1 + used)


def take_list(parent: int, index: int) -> NDArray[np.float64]:
    """From Python: copy out the words of a list that `append` built, and empty it."""
    node = ctypes.c_int64.from_address(parent - 8 * (_HEADER + 1 + index)).value
    if not (node and (used := ctypes.c_int64.from_address(node)).value):
        return np.empty(0)
    taken = np.empty(used.value)
    ctypes.memmove(taken.ctypes.data, node + 8, taken.nbytes)
    used.value = 0
    return taken


@kernel
def _list_tree(root: Pointer, scratch: Pointer) -> int:
    """Put the addresses of a tree's nodes, breadth first, in the list under `scratch`. Returns how many."""
    ints(append(scratch, 0, 1))[0] = address(root)
    done = 0
    while done < ints(child(scratch, 0))[0]:
        node = _listed(scratch, done)
        for index in range(links(node)):
            if exists(child(node, index)):
                ints(append(scratch, 0, 1))[0] = address(child(node, index))
        done += 1
    return done


@inlined
def _listed(scratch: Pointer, position: int) -> Pointer:
    return words(ints(child(scratch, 0))[1 + position])


@kernel
def _free_scratch(scratch: Pointer) -> None:
    _free_one(child(scratch, 0))
    _free_one(scratch)


@kernel
def free_tree(root: Pointer) -> None:
    if links(root) == 0:
        _free_one(root)
        return
    scratch = allocate(0, 1)
    for position in range(_list_tree(root, scratch)):
        _free_one(_listed(scratch, position))
    _free_scratch(scratch)


@inlined
def release(parent: Pointer, index: int) -> None:
    """Free a child and all below it, if it exists."""
    node = detach(parent, index)
    if exists(node):
        free_tree(node)


@kernel
def _copy_one(node: Pointer, scratch: Pointer) -> Pointer:
    """The copy is listed under `scratch`, and still links to the original's children."""
    copy, before = _new_node(size(node), links(node), False), _HEADER + links(node)
    move(copy + -before, node + -before, before + size(node))
    ints(append(scratch, 0, 1))[0] = address(copy)
    return copy


@kernel
def copy_tree(source: Pointer, parent: Pointer, index: int) -> None:
    """Put a copy of a tree, which may be absent, in the place of a child."""
    release(parent, index)
    if exists(source):
        scratch, done = allocate(0, 1), 0
        root = _copy_one(source, scratch)
        while done < ints(child(scratch, 0))[0]:
            node, done = _listed(scratch, done), done + 1
            for link in range(links(node)):
                if exists(child(node, link)):
                    attach(node, link, _copy_one(child(node, link), scratch))
        attach(parent, index, root)
        _free_scratch(scratch)


@kernel
def tree_words(root: Pointer) -> int:
    """As many as `dump_tree` gives."""
    scratch, count = allocate(0, 1), 0
    for position in range(_list_tree(root, scratch)):
        count += _HEADER + links(_listed(scratch, position)) + size(_listed(scratch, position))
    _free_scratch(scratch)
    return count


@kernel
def dump_tree(root: Pointer, parent: Pointer, index: int) -> None:
    """Append a tree to a list, breadth first. Each node is its size, link count, link flags and words."""
    scratch = allocate(0, 1)
    for position in range(_list_tree(root, scratch)):
        node = _listed(scratch, position)
        out = append(parent, index, _HEADER + links(node) + size(node))
        ints(out)[0] = size(node)
        ints(out)[1] = links(node)
        for link in range(links(node)):
            ints(out)[_HEADER + link] = exists(child(node, link))
        move(out + (_HEADER + links(node)), node, size(node))
    _free_scratch(scratch)


@kernel
def load_tree(parent: Pointer, index: int, source: Pointer, length: int) -> bool:
    """Build a child from `dump_tree`'s words. If they are not exactly one tree, keep nothing."""
    release(parent, index)
    scratch = allocate(0, 1)
    ints(append(scratch, 0, 1))[0] = address(words(_link(parent, index)))
    done = 0
    while done < ints(child(scratch, 0))[0] and length >= _HEADER:
        word_count, link_count = ints(source)[0], ints(source)[1]
        if not (0 <= word_count <= length and 0 <= link_count <= length - _HEADER - word_count):
            break
        node = _new_node(word_count, link_count, False)
        ints(_listed(scratch, done))[0] = address(node)
        for link in range(link_count):
            attach(node, link, words(0))
            if ints(source)[_HEADER + link]:
                ints(append(scratch, 0, 1))[0] = address(words(_link(node, link)))
        move(node, source + (_HEADER + link_count), word_count)
        source = source + (_HEADER + link_count + word_count)
        length -= _HEADER + link_count + word_count
        done += 1
    whole = bool(length == 0 and done == ints(child(scratch, 0))[0])
    _free_scratch(scratch)
    if not whole:
        release(parent, index)
    return whole
