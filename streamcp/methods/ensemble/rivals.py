"""One point forecast from the forecast and its rivals, which `auto` then treats as its forecast.

When a good rival is missing, the combination errs by more than `auto` has learned. Its distribution is then
widened by a little more than the expected ratio, and the error that it learns is shrunk by that ratio.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, exists, free_tree
from streamcp.jit.pointers import Pointer
from streamcp.methods.auto.layout import Prediction
from streamcp.methods.base.interface import Call, item_count, item_key, item_value
from streamcp.methods.ensemble.layout import (
    ENTRIES_WORDS,
    ENTRY_WORDS,
    HOURS,
    MAX_INPUTS,
    RIVALS,
    Entries,
    Rivals,
    entry_at,
    hourly_at,
    input_at,
    new_note_part,
    note_part,
    series_part,
)
from streamcp.methods.ensemble.track_records import UNKNOWN, block_size, carry_of, is_suspect, row_of
from streamcp.methods.ensemble.weights import CANDIDATE_WORDS, candidate_at, solve_weights

LEAST_HANDICAP, MOST_HANDICAP = 0.03, 7.0
DOUBT = 0.3  # The less of the usual forecast there is, the less `auto`'s idea of a calm day is worth.
_MICROS_PER_HOUR = 3.6e9


@inlined
def _note_entries(call: Call, rival_count: int) -> Pointer:
    """The forecast, then the rivals in the order of their keys, so that the event's order has no say."""
    entries = new_note_part(call, RIVALS, ENTRIES_WORDS + min(1 + rival_count, MAX_INPUTS) * ENTRY_WORDS)
    head = Entries(entries)
    head.count, head.combined, head.spread = 1, call.forecast, 1.0
    head.hour = int(call.time // _MICROS_PER_HOUR % HOURS) if call.dated and math.isfinite(call.time) else 0
    entry_at(entries, 0).value, entry_at(entries, 0).weight = call.forecast, 1.0
    for item in range(item_count(call)):
        key, place = item_key(call, item), head.count
        if key < 0 and place < MAX_INPUTS:
            while entry_at(entries, place - 1).key < key:
                entry_at(entries, place).key = entry_at(entries, place - 1).key
                entry_at(entries, place).value = entry_at(entries, place - 1).value
                place -= 1
            entry_at(entries, place).key, entry_at(entries, place).value = key, item_value(call, item)
            head.count += 1
    return entries


@inlined
def _list_trusted(call: Call, rivals: Pointer, entries: Pointer, candidates: Pointer) -> int:
    count, hour = 0, Entries(entries).hour
    for place in range(Entries(entries).count):
        entry = entry_at(entries, place)
        row = row_of(rivals, entry.key)
        if row != UNKNOWN:
            entry.bias, entry.latest = hourly_at(rivals, row, hour).bias, input_at(rivals, row).latest
            if not is_suspect(rivals, row, entry.value, call.forecast, hour):
                candidate_at(candidates, count).row, candidate_at(candidates, count).place = row, place
                count += 1
    return count


@kernel
def combine(call: Call, rival_count: int) -> None:
    """In `issue`: put the combined forecast in the note. Nothing else changes."""
    rivals, entries = series_part(call, RIVALS), _note_entries(call, rival_count)
    if not exists(rivals):
        return
    head, candidates = Entries(entries), allocate(MAX_INPUTS * CANDIDATE_WORDS, 0)
    count, known = _list_trusted(call, rivals, entries, candidates), Rivals(rivals).input_count
    square = solve_weights(rivals, candidates, count, block_size(call))
    heaviest = entry_at(entries, 0)
    for index in range(count):
        entry = entry_at(entries, candidate_at(candidates, index).place)
        entry.weight = candidate_at(candidates, index).weight
        heaviest = entry if entry.weight > heaviest.weight else heaviest
    # Measured from the heaviest input, so that the sum is exact when all agree.
    shift, bias, latest = 0.0, 0.0, 0.0
    for place in range(head.count):
        entry = entry_at(entries, place)
        shift += entry.weight * (entry.value - heaviest.value)
        bias += entry.weight * entry.bias
        latest += entry.weight * entry.latest

    if count < known:
        # `auto` has learned the bias and the errors that the combination has when every rival is there.
        for row in range(known):
            candidate_at(candidates, row).row = row
        full_square = solve_weights(rivals, candidates, known, block_size(call))
        for row in range(known):
            bias -= candidate_at(candidates, row).weight * hourly_at(rivals, row, head.hour).bias
        if square > full_square > 0:
            head.handicap = min(math.log(square / full_square) / 2, MOST_HANDICAP)
        shift += bias
    if abs(head.handicap - Rivals(rivals).handicap) > LEAST_HANDICAP:
        head.spread = math.exp(head.handicap - Rivals(rivals).handicap)
        # `auto` sees only a share of these errors, so it carries only that share forward.
        shift += carry_of(Rivals(rivals)) * latest * max(1 - 1 / head.spread, 0.0)
    free_tree(candidates)
    # A forecast of exactly zero, as of solar output at night, is worth more to `auto` than one near it.
    head.combined = heaviest.value + shift if heaviest.value != 0 else 0.0


@inlined
def to_method(call: Call) -> None:
    """Put the forecast and outcome in hand as `auto` sees them. An outcome of zero or more stays so."""
    entries = note_part(call, RIVALS)
    if exists(entries):
        call.forecast = Entries(entries).combined
        center, spread = Prediction(call.memo).center, Entries(entries).spread
        if spread != 1 and call.actual != 0:
            actual = center + (call.actual - center) / spread
            call.actual = max(actual, 0.0) if call.actual > 0 else actual


@inlined
def from_method(call: Call, value: float) -> float:
    """One of `auto`'s quantiles, widened for the rivals that this forecast lacks."""
    entries = note_part(call, RIVALS)
    if not exists(entries) or Entries(entries).spread == 1:
        return value
    center, spread = Prediction(call.memo).center, Entries(entries).spread
    return float(center + (value - center) * spread * max(spread, 1.0) ** DOUBT)
