"""How a label-set method tells the ledger what it sent: a note with one row per label."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import size
from streamcp.jit.pointers import Pointer, Struct
from streamcp.methods.base.interface import Call, item_count, item_key, new_note, note


class Label(Struct):
    key: float
    score: float
    included: int  # Bit i is set if the set at level i holds the label.


_LABEL_WORDS = Label.WORDS


@inlined
def label_at(labels: Pointer, index: int) -> Label:
    return Label(labels + index * _LABEL_WORDS)


@inlined
def listed_count(labels: Pointer) -> int:
    return size(labels) // _LABEL_WORDS - 1


@kernel
def new_labels(call: Call) -> Pointer:
    """In `issue`: a row for each of the event's labels, then one that stands for all that it did not list."""
    labels = new_note(call, (item_count(call) + 1) * _LABEL_WORDS)
    for index in range(item_count(call)):
        label_at(labels, index).key = item_key(call, index)
    label_at(labels, item_count(call)).key = math.nan
    return labels


@kernel
def true_label(call: Call) -> Label:
    """The row of `call.actual`."""
    labels, index = note(call), 0
    while index < listed_count(labels) and label_at(labels, index).key != call.actual:
        index += 1
    return label_at(labels, index)
