"""The compiled functions that Python calls to make, copy, inspect and free series.

Addresses come as integers. `root` is the node whose first link leads to every series.
"""

import math

from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import (
    allocate,
    append,
    child,
    copy_tree,
    dump_tree,
    ensure,
    exists,
    free_tree,
    load_tree,
    release,
)
from streamcp.jit.pointers import address, invoke, move, words
from streamcp.kernels.p_values import plain_p_value
from streamcp.ledger.calls import prepare
from streamcp.ledger.history.base import take_base
from streamcp.ledger.layout import BASE, CELLS, MAX_CELLS, SETS, Run, Series
from streamcp.ledger.storage import (
    add_cell,
    binding_of,
    cell_at,
    entry_at,
    find_cell,
    free_entry,
    new_entry,
    open_series,
    series_at,
)
from streamcp.methods.base.interface import WARMING_UP, Context


@entry_point
def renew(old: int, link_count: int) -> int:
    """Free a tree unless `old` is 0, and make an empty node unless `link_count` is 0."""
    if old:
        free_tree(words(old))
    return address(allocate(0, link_count)) if link_count else 0


@entry_point
def reserve(root: int, series_count: int) -> None:
    ensure(words(root), 0, 0, series_count)


@entry_point
def is_open(root: int, index: int) -> bool:
    return exists(series_at(words(root), index))


@entry_point
def drop_series(root: int, index: int) -> None:
    release(child(words(root), 0), index)


@entry_point
def dump_series(root: int, index: int) -> None:
    """Append a series to the list at the root's second link."""
    dump_tree(series_at(words(root), index), words(root), 1)


@entry_point
def load_series(root: int, index: int, source: int, length: int) -> bool:
    return load_tree(child(words(root), 0), index, words(source), length)


@entry_point
def copy_series(root: int, index: int, other_root: int) -> None:
    """Copy a series to the first place of another root."""
    ensure(words(other_root), 0, 0, 1)
    copy_tree(series_at(words(root), index), child(words(other_root), 0), 0)


@entry_point
def list_labels(root: int, index: int) -> None:
    """Append the label keys of a series' cells to the list at the root's second link."""
    node = series_at(words(root), index)
    for cell in range(Series(node).cell_count):
        append(words(root), 1, 1)[0] = cell_at(node, cell).labels


@entry_point
def copy_heads(root: int, series_count: int, width: int, out: int) -> None:
    for index in range(series_count):
        if exists(series_at(words(root), index)):
            move(words(out) + index * width, series_at(words(root), index), width)


@entry_point
def mark_heard(root: int, first: int, stop: int, clock: float) -> None:
    for index in range(first, stop):
        if exists(series_at(words(root), index)):
            series = Series(series_at(words(root), index))
            events = series.dated_events + series.tick_events + series.timeless_forecasts
            if events > series.events_at_check or math.isnan(series.heard):
                series.heard, series.events_at_check = clock, events


@entry_point
def seed_scores(run_address: int, index: int, context_address: int, scores: int, count: int) -> bool:
    """Show the method each score as the error of a forecast made while it was warming up."""
    run, context = Run(words(run_address)), Context(words(context_address))
    node = series_at(run.root, index)
    if not exists(node):
        node = open_series(run, index)
    cell = find_cell(node, context)
    if Series(node).kind == SETS or cell == MAX_CELLS:
        return False
    if cell == Series(node).cell_count:
        add_cell(run, node, context)
    scratch = new_entry(run, node)
    entry = entry_at(run, node, scratch)
    for word in range(binding_of(run, node).entry_words):
        words(entry)[word] = 0.0
    entry.issued, entry.cell, entry.status = -math.inf, cell, WARMING_UP
    for position in range(count):
        call = prepare(run, node, -math.inf, scratch)
        call.actual, call.missed, call.lag = words(scores)[position], 0, 1
        invoke(binding_of(run, node).learn, call)
    free_entry(run, node, scratch)
    take_base(run, node, BASE)  # The history does not have these scores.
    return True


@entry_point
def rank_score(root: int, index: int, context_address: int, score: float) -> float:
    """A score's p-value in the first window of a cell."""
    node = series_at(words(root), index)
    if not exists(node) or Series(node).kind == SETS:
        return 1.0
    cell = find_cell(node, Context(words(context_address)))
    if cell == Series(node).cell_count:
        return 1.0
    return plain_p_value(child(child(child(node, CELLS), 2 * cell), 0), score)
