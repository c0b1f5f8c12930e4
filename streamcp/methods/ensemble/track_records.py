"""What a series learns of its forecast and each rival.

An input is judged by its surprise: its error, less its bias at that hour of the day and the part that its
latest error foretold. `auto` removes those two itself, so a rival earns nothing by lacking them.
"""

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, exists, free_tree
from streamcp.jit.pointers import Pointer, words
from streamcp.methods.base.interface import Call
from streamcp.methods.ensemble.layout import (
    MAX_INPUTS,
    RIVALS,
    RIVALS_WORDS,
    ROW_WORDS,
    Entries,
    Rivals,
    ensure_series_part,
    entry_at,
    hourly_at,
    input_at,
    note_part,
    pair_at,
    series_part,
)
from streamcp.methods.ensemble.weights import CANDIDATE_WORDS, candidate_at

LEAST_BLOCK, MOST_BLOCK = 12.0, 500.0
# Memories, in blocks.
MEMORY = 40.0
HANDICAP_MEMORY = 30.0
SIZE_MEMORY = 5.0
HOURLY_MEMORY, LEAST_HOURLY_MEMORY = 1.0, 30.0  # The second is in outcomes.
HOURLY_PRIOR = 2.0  # Outcomes without a bias.
WILD_ERROR = 10.0
# A rival is far off at these numbers of usual gaps from the forecast, and these ratios to it.
WILD_GAPS = 30.0
FAR_GAPS, FAR_RATIO = 7.0, 3.0
ODD_GAPS, ODD_RATIO = 2.0, 30.0
UNKNOWN = -1


@inlined
def block_size(call: Call) -> float:
    """How many outcomes count as one piece of evidence. Those that wait together tend to err together."""
    return min(max(call.backlog, LEAST_BLOCK), MOST_BLOCK)


@inlined
def row_of(rivals: Pointer, key: float) -> int:
    for row in range(Rivals(rivals).input_count if exists(rivals) else 0):
        if input_at(rivals, row).key == key:
            return row
    return UNKNOWN


@kernel
def is_suspect(rivals: Pointer, row: int, value: float, forecast: float, hour: int) -> bool:
    """Whether a rival seems to be in the wrong unit: far from the forecast, and the stranger of the two."""
    usual = max(Rivals(rivals).error_size, input_at(rivals, row).gap if row != UNKNOWN else 0.0)
    gaps, ratio = abs(value - forecast) / usual, max(abs(value / forecast), abs(forecast / value))
    is_far = (
        gaps > WILD_GAPS
        or (gaps > FAR_GAPS and ratio > FAR_RATIO and value * forecast > 0)
        or (gaps > ODD_GAPS and ratio > ODD_RATIO and value != 0)
    )
    seen = hourly_at(rivals, 0, hour)
    return is_far and (seen.count == 0 or abs(value - seen.level) > 2 * abs(forecast - seen.level))


@inlined
def carry_of(head: Rivals) -> float:
    return min(max(head.carried / head.carrier, 0.0), 1.0) if head.carrier > 0 else 0.0


@inlined
def _tamed(value: float, usual: float) -> float:
    return min(max(value, -WILD_ERROR * usual), WILD_ERROR * usual) if usual > 0 else value


@inlined
def _admit(call: Call, key: float) -> int:
    """An input's row. When there is no room, a new one takes that of the rival that has been away longest."""
    rivals = series_part(call, RIVALS)
    row, count = row_of(rivals, key), Rivals(rivals).input_count if exists(rivals) else 0
    if row == UNKNOWN and count < MAX_INPUTS:
        row, rivals = count, ensure_series_part(call, RIVALS, RIVALS_WORDS + (count + 1) * ROW_WORDS, 0)
        Rivals(rivals).input_count += 1
    elif row == UNKNOWN:
        row = 1
        for other in range(1, MAX_INPUTS):
            if input_at(rivals, other).last_lesson < input_at(rivals, row).last_lesson:
                row = other
        for word in range(ROW_WORDS):
            words(input_at(rivals, row))[word] = 0.0
        for other in range(MAX_INPUTS):
            pair = pair_at(rivals, other, row)
            pair.count = pair.square = pair.distance = 0.0
    input_at(rivals, row).key, input_at(rivals, row).last_lesson = key, Rivals(rivals).lessons + 1
    return row


@kernel
def learn_rivals(call: Call) -> None:
    """In `learn`, for a forecast that `combine` has seen."""
    entries, rivals = note_part(call, RIVALS), series_part(call, RIVALS)
    own_error = abs(call.actual - call.forecast)
    if own_error == 0 and not exists(rivals):
        return
    candidates, count = allocate(MAX_INPUTS * CANDIDATE_WORDS, 0), 0
    for place in range(Entries(entries).count):
        entry = entry_at(entries, place)
        error = abs(call.actual - entry.value)
        if exists(rivals):
            is_doubted = is_suspect(
                rivals, row_of(rivals, entry.key), entry.value, call.forecast, Entries(entries).hour
            )
        else:
            is_doubted = error > WILD_GAPS * own_error
        if error <= own_error or not is_doubted:  # A suspect counts only if it was right.
            candidate_at(candidates, count).place = place
            count += 1
    for index in range(count):
        one = candidate_at(candidates, index)
        one.row = _admit(call, entry_at(entries, one.place).key)
    rivals = series_part(call, RIVALS)
    _learn_inputs(call, rivals, entries, candidates, count)
    _learn_pairs(call, rivals, candidates, count)
    free_tree(candidates)


@inlined
def _learn_inputs(call: Call, rivals: Pointer, entries: Pointer, candidates: Pointer, count: int) -> None:
    """Update each input's own means, and work out its surprise."""
    head, block = Rivals(rivals), block_size(call)
    head.lessons += 1
    rate, size_rate = 1 / min(head.lessons, MEMORY * block), 1 / min(head.lessons, SIZE_MEMORY * block)
    hourly_memory = max(HOURLY_MEMORY * block, LEAST_HOURLY_MEMORY)
    head.handicap += (Entries(entries).handicap - head.handicap) / min(head.lessons, HANDICAP_MEMORY * block)
    head.error_size += size_rate * (
        abs(_tamed(call.actual - call.forecast, head.error_size)) - head.error_size
    )
    carry = carry_of(head)
    for row in range(head.input_count):
        input_at(rivals, row).earned *= 1 - rate
    combined_error, combined_latest = 0.0, 0.0
    for index in range(count):
        one = candidate_at(candidates, index)
        entry, own = entry_at(entries, one.place), input_at(rivals, one.row)
        hourly, usual = hourly_at(rivals, one.row, Entries(entries).hour), head.error_size + own.gap
        error = _tamed(call.actual - entry.value, usual)
        own.count, own.latest, own.earned = (
            own.count + 1,
            error - entry.bias,
            own.earned + rate * entry.weight,
        )
        own.gap += (abs(_tamed(entry.value - call.forecast, usual)) - own.gap) / min(
            own.count, MEMORY * block
        )
        hourly.count += 1
        hourly.bias += (error - hourly.bias) / min(hourly.count + HOURLY_PRIOR, hourly_memory)
        change = _tamed(call.actual - hourly.level, abs(hourly.level) + abs(entry.value) + usual)
        hourly.level += change / min(hourly.count, hourly_memory)
        one.surprise = own.latest - carry * entry.latest
        combined_error += entry.weight * own.latest
        combined_latest += entry.weight * entry.latest
    size = head.error_size + abs(combined_latest)
    if size > 0:
        head.carried += rate * (combined_error / size * (combined_latest / size) - head.carried)
        head.carrier += rate * ((combined_latest / size) ** 2 - head.carrier)
    head.unit += size_rate * (abs(candidate_at(candidates, 0).surprise) - head.unit)


@inlined
def _learn_pairs(call: Call, rivals: Pointer, candidates: Pointer, count: int) -> None:
    # Large surprises count for less than their squares, or a few spikes would set the weights. The unit must
    # not depend on whether an input lay on the outcome's side of the combination, or noise would earn weight.
    combined = 0.0
    for index in range(count):
        one = candidate_at(candidates, index)
        combined += entry_at(note_part(call, RIVALS), one.place).weight * one.surprise
    unit = Rivals(rivals).unit + abs(combined) / 2
    for index in range(count):
        unit += abs(candidate_at(candidates, index).surprise - combined) / (2 * count)
    for first in range(count if unit > 0 else 0):
        for second in range(count):
            one, other = candidate_at(candidates, first), candidate_at(candidates, second)
            pair = pair_at(rivals, one.row, other.row)
            pair.count = min(pair.count + 1, MEMORY * block_size(call))
            pair.square += ((one.surprise / unit) ** 2 - pair.square) / pair.count
            pair.distance += (((one.surprise - other.surprise) / unit) ** 2 - pair.distance) / pair.count
