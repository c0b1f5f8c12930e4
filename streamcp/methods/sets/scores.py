"""How strange each label would be as the outcome, given the forecast's probabilities."""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer
from streamcp.methods.base.interface import Call, item_count, item_value
from streamcp.methods.sets.notes import label_at

UNLISTED_SCORE = 2.0
"""A label that the forecast did not list ranks after all that it did, even those with probability 0."""


@inlined
def _ranks_before(call: Call, first: int, second: int) -> bool:
    """Equal probabilities rank in the order of their labels."""
    ours, theirs = item_value(call, first), item_value(call, second)
    return ours > theirs or (ours == theirs and first < second)


@inlined
def likeliest(call: Call) -> int:
    best = 0
    for index in range(1, item_count(call)):
        if _ranks_before(call, index, best):
            best = index
    return best


@inlined
def score_complement(call: Call, labels: Pointer) -> None:
    for index in range(item_count(call)):
        label_at(labels, index).score = 1 - item_value(call, index)


@inlined
def score_margin(call: Call, labels: Pointer) -> None:
    """The top probability less the label's, so the likeliest label scores 0."""
    best = likeliest(call)
    for index in range(item_count(call)):
        label_at(labels, index).score = item_value(call, best) - item_value(call, index)


@kernel
def score_cumulative(call: Call, labels: Pointer, share: float) -> None:
    """APS: the probability of all likelier labels, plus `share` of the label's own."""
    # A Shell sort of the indices, in the `included` words that the caller has yet to fill.
    count, gap = item_count(call), 1
    for index in range(count):
        label_at(labels, index).included = index
    while gap < count // 3:
        gap = 3 * gap + 1
    while gap:
        for start in range(gap, count):
            moving, place = label_at(labels, start).included, start
            while place >= gap and _ranks_before(call, moving, label_at(labels, place - gap).included):
                label_at(labels, place).included = label_at(labels, place - gap).included
                place -= gap
            label_at(labels, place).included = moving
        gap //= 3
    above = 0.0
    for place in range(count):
        index = label_at(labels, place).included
        label_at(labels, index).score = above + share * item_value(call, index)
        above += item_value(call, index)
