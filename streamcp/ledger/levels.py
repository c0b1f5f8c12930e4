"""Reshapes a series that was saved at other levels. Its method must keep nothing that depends on them."""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import attach, child, detach, ensure, exists, free_tree, links
from streamcp.jit.pointers import Pointer, ints, move, words
from streamcp.ledger.layout import ENTRIES, ENTRY_WORDS, HITS, NONE, SERIES_LINKS, Run, Series
from streamcp.ledger.storage import binding_of
from streamcp.methods.base.interface import Call


@inlined
def _pick(target: Pointer, source: Pointer, places: Pointer, count: int) -> None:
    for level in range(count):
        place = ints(places)[level]
        for side in range(2):
            target[2 * level + side] = math.nan if place == NONE else source[2 * place + side]


@entry_point
def change_levels(run_address: int, index: int, old_count: int, places_address: int) -> None:
    """`places` has each level's place among the old ones, or `NONE`. A new level has sent no bounds yet.

    The series may have no sealed blocks.
    """
    run, places = Run(words(run_address)), words(places_address)
    parent, count = child(run.root, 0), Call(run.call).level_count
    old = detach(parent, index)
    node = ensure(parent, index, HITS + 2 * count, SERIES_LINKS)
    move(node, old, HITS)
    for link in range(SERIES_LINKS):
        attach(node, link, detach(old, link))
    for level in range(count):
        place, hits, old_hits = ints(places)[level], ints(node) + HITS, ints(old) + HITS
        hits[level] = 0 if place == NONE else old_hits[place]
        hits[count + level] = Series(node).learned if place == NONE else old_hits[old_count + place]
    free_tree(old)
    Series(node).entry_words = binding_of(run, node).entry_words

    old = detach(node, ENTRIES)
    if not exists(old):
        return
    width, entry_count = binding_of(run, node).entry_words, Series(node).entry_count
    rest = width - ENTRY_WORDS - 2 * count
    room = max(entry_count, 1)
    entries = ensure(node, ENTRIES, room * width, room * binding_of(run, node).has_notes)
    for entry in range(entry_count):
        source, target = old + entry * (ENTRY_WORDS + 2 * old_count + rest), entries + entry * width
        move(target, source, ENTRY_WORDS)
        _pick(target + ENTRY_WORDS, source + ENTRY_WORDS, places, count)
        move(target + (width - rest), source + (ENTRY_WORDS + 2 * old_count), rest)
        if entry < links(old):
            attach(entries, entry, detach(old, entry))
    free_tree(old)
