"""What saving and loading need: a series' parts one by one, and its history unsealed or settled again.

Addresses come as integers. Words are appended to the list at the root's second link.
"""

import math

from streamcp.jit.compiler import compact_entry_point, entry_point
from streamcp.jit.nodes import allocate, attach, child, detach, dump_tree, exists, free_tree, links, load_tree
from streamcp.jit.pointers import words
from streamcp.ledger.history.base import take_base
from streamcp.ledger.history.sealing import seal, unseal
from streamcp.ledger.layout import (
    BASE,
    HISTORY,
    NONE,
    REPLAY,
    SCHEDULE,
    SERIES_LINKS,
    TIMELESS_END,
    History,
    Replay,
    Run,
    Series,
)
from streamcp.ledger.storage import binding_of, series_at


@entry_point
def dump_part(root: int, index: int, link: int) -> None:
    """The tree at one of a series' links, if there is one, or for `NONE` the live part."""
    node = series_at(words(root), index)
    if link == NONE:
        history = History(node + HISTORY)
        history.seal_at = history.has_unsealed = 0  # They depend on where batches ended.
        aside = allocate(0, SERIES_LINKS)
        for other in range(SCHEDULE, SERIES_LINKS):
            attach(aside, other, detach(node, other))
        dump_tree(node, words(root), 1)
        for other in range(SCHEDULE, SERIES_LINKS):
            attach(node, other, detach(aside, other))
        free_tree(aside)
    elif exists(child(node, link)):
        dump_tree(child(node, link), words(root), 1)


@entry_point
def load_part(root: int, index: int, link: int, source: int, length: int) -> bool:
    node = series_at(words(root), index)
    return links(node) == SERIES_LINKS and load_tree(node, link, words(source), length)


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
