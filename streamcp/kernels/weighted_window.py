"""A ring of the latest weighted scores, with exact weighted quantiles in O(log capacity).

The ring's places are also the items of a treap, a search tree that random priorities keep shallow.
Each item holds the weight of its subtree. That is always added up afresh from its children, so a huge
weight leaves no rounding error behind when it goes. Place 0 is the empty tree.
"""

import math

from streamcp.jit.checks import is_count, require
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, roomier, size
from streamcp.jit.pointers import Float32, Int32, Pointer, Struct
from streamcp.kernels.draws import uniform
from streamcp.kernels.window import TICKET_MASK


class _Head(Struct):
    count: int
    pushes: int
    newest: int
    root: int


class _Item(Struct):
    value: float
    weight: float
    mass: float
    left: Int32
    right: Int32
    parent: Int32
    priority: Float32


_HEAD_WORDS, _ITEM_WORDS = _Head.WORDS, _Item.WORDS


@inlined
def _item(window: Pointer, place: int) -> _Item:
    return _Item(window + (_HEAD_WORDS + place * _ITEM_WORDS))


@inlined
def _add_up(window: Pointer, item: _Item) -> None:
    item.mass = _item(window, item.left).mass + item.weight + _item(window, item.right).mass


@inlined
def _add_up_to_root(window: Pointer, place: int) -> None:
    while place:
        _add_up(window, _item(window, place))
        place = _item(window, place).parent


@inlined
def _substitute(window: Pointer, old: int, new: int) -> None:
    """Hang `new` where `old` hangs."""
    parent = _item(window, new).parent = _item(window, old).parent
    if not parent:
        _Head(window).root = new
    elif _item(window, parent).left == old:
        _item(window, parent).left = new
    else:
        _item(window, parent).right = new


@inlined
def _lift(window: Pointer, place: int) -> None:
    """Rotate an item above its parent."""
    item, former = _item(window, place), _item(window, place).parent
    sinking = _item(window, former)
    _substitute(window, former, place)
    if sinking.left == place:
        handed = sinking.left = item.right
        item.right = former
    else:
        handed = sinking.right = item.left
        item.left = former
    _item(window, handed).parent, sinking.parent = former, place
    _add_up(window, sinking)


@kernel
def _insert(window: Pointer, place: int, value: float) -> None:
    item, parent, below = _item(window, place), 0, _Head(window).root
    while below:
        parent, left, right = below, _item(window, below).left, _item(window, below).right
        below = left if value < _item(window, parent).value else right
    item.value, item.left, item.right, item.parent = value, 0, 0, parent
    if not parent:
        _Head(window).root = place
    elif value < _item(window, parent).value:
        _item(window, parent).left = place
    else:
        _item(window, parent).right = place
    while item.parent and item.priority > _item(window, item.parent).priority:
        _lift(window, place)
    _add_up_to_root(window, place)


@kernel
def _remove(window: Pointer, place: int) -> None:
    item = _item(window, place)
    while item.left and item.right:
        is_left = _item(window, item.left).priority > _item(window, item.right).priority
        _lift(window, item.left if is_left else item.right)
    _substitute(window, place, item.left + item.right)
    _add_up_to_root(window, item.parent)


@inlined
def weighted_size(window: Pointer) -> int:
    return _Head(window).count if exists(window) else 0


@inlined
def weighted_total(window: Pointer) -> float:
    return _item(window, _Head(window).root).mass if exists(window) else 0.0


@kernel
def weighted_push(parent: Pointer, index: int, limit: int, value: float, weight: float) -> int:
    """Add a score to the window under `parent`, evicting the oldest of `limit`. Returns its ticket."""
    window = child(parent, index)
    count = weighted_size(window)
    if count < limit and size(window) < _HEAD_WORDS + (count + 2) * _ITEM_WORDS:
        window = ensure(parent, index, _HEAD_WORDS + (min(roomier(count), limit) + 1) * _ITEM_WORDS, 0)
    head = _Head(window)
    place = head.newest = head.newest + 1 if head.newest < limit else 1
    if count == limit:
        _remove(window, place)
    else:
        head.count += 1
    _item(window, place).weight, _item(window, place).priority = weight, uniform(head.pushes)
    _insert(window, place, value)
    head.pushes += 1
    return head.pushes & TICKET_MASK


@kernel
def weighted_replace(window: Pointer, ticket: int, value: float) -> None:
    """Change the score with this ticket, unless it has been evicted. It keeps its weight."""
    head = _Head(window)
    age = (head.pushes - ticket) & TICKET_MASK
    if age < head.count:
        place = (head.newest - 1 - age) % head.count + 1
        _remove(window, place)
        _insert(window, place, value)


@kernel
def weighted_rescale(window: Pointer, factor: float) -> None:
    """Multiply every weight by a power of two."""
    for place in range(1, weighted_size(window) + 1):
        _item(window, place).weight *= factor
        _item(window, place).mass *= factor


@kernel
def weighted_quantile(window: Pointer, mass: float) -> float:
    """The smallest score with at least `mass` of the weight at or below it, or +inf."""
    found, before = math.inf, 0.0
    place = _Head(window).root if exists(window) else 0
    while place:
        item = _item(window, place)
        through = before + (_item(window, item.left).mass + item.weight)
        if through >= mass:
            found, place = item.value, item.left
        else:
            before, place = through, item.right
    return found


@kernel
def check_weighted(window: Pointer, limit: int) -> None:
    """Refuse a saved window unless its items form one tree."""
    if not exists(window):
        return
    require(size(window) >= _HEAD_WORDS, "a window's size")
    head = _Head(window)
    count = head.count
    require((count > 0) & (count <= limit) & is_count(head.pushes), "a window's count")
    require(size(window) >= _HEAD_WORDS + (count + 1) * _ITEM_WORDS, "a window's size")
    require(0 < head.newest <= count if count == limit else head.newest == count, "a window's head")
    require(0 < head.root <= count and _item(window, head.root).parent == 0, "a window's tree")
    # Down to a child only if it points back, and up once both sides are done: that visits each item once.
    place, came_from, visited = head.root, 0, 0
    while place:
        item, following = _item(window, place), 0
        if came_from == item.parent:
            visited += 1
            require((item.left != item.right) | (item.left == 0), "a window's tree")
            require((item.weight >= 0) & (item.mass >= item.weight), "a window's weights")
            following = item.left or item.right
        elif came_from == item.left:
            following = item.right
        if following:
            require(0 < following <= count and _item(window, following).parent == place, "a window's tree")
        place, came_from = following or item.parent, place
    require(visited == count, "a window's tree")
