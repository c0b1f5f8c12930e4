"""A ring of past situations, each a unit-length key with its outcome, and the search for those most alike."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, child, ensure, exists, free_tree, size, workspace
from streamcp.jit.pointers import Count, Pointer, Struct, ints, move, singles, words
from streamcp.jit.simd import LANES
from streamcp.kernels.topk import key_at, scan_cosines, select_top, whole_tiles
from streamcp.kernels.weighted_select import weighted_select
from streamcp.kernels.window import TICKET_MASK
from streamcp.methods.base.interface import Call, cite

_NORM_FLOOR = 1e-12
_ROUNDING = 1e-12
KEYS = 0


class Memory(Struct):
    """Followed by a `Case` per row. Its link is the keys."""

    count: Count
    pushes: Count
    head: Count
    width: int


class Case(Struct):
    score: float
    time: float
    residual: float


class Neighbours(Struct):
    """The result of a search, in a node that the caller frees. Followed by the scores, then the weights."""

    count: int
    weight: float


_CASES = Memory.WORDS
_CASE_WORDS = Case.WORDS
_SCORES = Neighbours.WORDS


@inlined
def case_at(memory: Pointer, row: int) -> Case:
    return Case(memory + (_CASES + row * _CASE_WORDS))


@inlined
def memory_size(memory: Pointer) -> int:
    return Memory(memory).count if exists(memory) else 0


@inlined
def normalise(key: Pointer, width: int) -> None:
    square = 0.0
    for feature in range(width):
        square += float(key[feature]) ** 2
    shrink = 1 / max(math.sqrt(square), _NORM_FLOOR)
    for feature in range(width):
        key[feature] *= shrink


@kernel
def _make_room(parent: Pointer, link: int, rows: int, width: int) -> Pointer:
    memory = ensure(parent, link, _CASES + rows * _CASE_WORDS, 1)
    head, tiles = Memory(memory), whole_tiles((size(memory) - _CASES) // _CASE_WORDS) // LANES
    old, head.width = head.width, max(head.width, width)
    keys = singles(ensure(memory, KEYS, tiles * head.width * LANES // 2, 0))
    if head.width > old:  # Stored keys get zeros for the new features.
        for tile in range(tiles - 1, -1, -1):
            target = keys + tile * head.width * LANES
            move(target, keys + tile * old * LANES, old * LANES)
            for place in range(old * LANES, head.width * LANES):
                target[place] = 0.0
    return memory


@kernel
def keep_case(call: Call, parent: Pointer, link: int, key: Pointer, width: int, score: float) -> int:
    """Store the outcome in hand under a float32 key, evicting the oldest if full. Returns its ticket."""
    memory = child(parent, link)
    count = memory_size(memory)
    is_full = count < call.window and _CASES + count * _CASE_WORDS >= size(memory)
    if is_full or width > Memory(memory).width:
        memory = _make_room(parent, link, min(call.window, 2 * count + LANES) if is_full else count, width)
    head = Memory(memory)
    stored, case = key_at(singles(child(memory, KEYS)), head.width, head.head), case_at(memory, head.head)
    for feature in range(head.width):
        stored[feature * LANES] = key[feature] if feature < width else 0.0
    case.score, case.time, case.residual = score, call.time, call.actual - call.forecast
    head.count = min(count + 1, call.window)
    head.head = head.head + 1 if head.head + 1 < call.window else 0
    head.pushes += 1
    return head.pushes & TICKET_MASK


@inlined
def revise_case(call: Call, memory: Pointer, ticket: int, score: float) -> None:
    if not exists(memory):
        return
    head = Memory(memory)
    age = (head.pushes - ticket) & TICKET_MASK
    if age < head.count:
        case = case_at(memory, (head.head - 1 - age) % head.count)
        case.score, case.residual = score, call.actual - call.forecast


@kernel
def search(
    call: Call, memory: Pointer, key: Pointer, width: int, k: int, temperature: float, turn: int
) -> Neighbours:
    """The k cases with the largest cosines to a float32 key, weighted by softmax. It cites them if asked."""
    head = Memory(memory)
    k = min(k, head.count)
    found, work = allocate(_SCORES + 3 * k + head.width // 2 + 1, 0), workspace(whole_tiles(head.count) // 2)
    scores, weights, chosen = found + _SCORES, found + (_SCORES + k), ints(found + (_SCORES + 2 * k))
    query, cosines = singles(chosen + k), singles(work)
    move(query, key, min(width, head.width))
    scan_cosines(singles(child(memory, KEYS)), head.width, head.count, query, cosines, turn)
    select_top(cosines, head.count, k, (head.head - 1) % head.count, chosen)
    nearest, total = -2.0, 0.0
    for place in range(k):
        nearest = max(nearest, cosines[chosen[place]])
        scores[place] = case_at(memory, chosen[place]).score
    for place in range(k):
        weights[place] = math.exp((cosines[chosen[place]] - nearest) / temperature)
        total += weights[place]
    free_tree(work)
    if call.explain:
        for place in range(k):
            case = case_at(memory, chosen[place])
            cite(call, case.time, weights[place] / total, case.residual)
    neighbours = Neighbours(found)
    neighbours.count, neighbours.weight = k, total
    return neighbours


@inlined
def scores_of(neighbours: Neighbours) -> Pointer:
    return words(neighbours) + _SCORES


@inlined
def neighbour_quantile(neighbours: Neighbours, share: float) -> float:
    """The smallest score with at least this share of the weight at or below it."""
    scores, count = scores_of(neighbours), neighbours.count
    return weighted_select(scores, scores + count, count, (share - _ROUNDING) * neighbours.weight)
