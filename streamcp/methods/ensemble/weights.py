"""The convex weights that would have given the least squared surprise (Bates and Granger, 1969).

Rivals come and go, so each pair of inputs is compared only on the outcomes that both forecast.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, Struct
from streamcp.methods.ensemble.layout import pair_at

SWEEPS = 4
# Each penalty has a lasting part, and a part that fades with the blocks of outcomes behind the comparison.
RIDGE, YOUNG_RIDGE = 0.05, 3.0  # Pulls inputs that are about as good toward equal weights.
TOLL, YOUNG_TOLL = 0.2, 2.0  # A linear one on those that are worse than the best, so useless ones get none.
PROBATION = 0.5  # The blocks that a new rival counts as having been useless for.


class Candidate(Struct):
    """Scratch space for one input that takes part."""

    row: int  # In the series' rivals.
    place: int  # Among the note's entries.
    weight: float
    ridge: float
    toll: float
    surprise: float


CANDIDATE_WORDS = Candidate.WORDS


@inlined
def candidate_at(candidates: Pointer, index: int) -> Candidate:
    return Candidate(candidates + index * CANDIDATE_WORDS)


@inlined
def _start(rivals: Pointer, candidates: Pointer, count: int, block: float) -> None:
    """All the weight goes to the best input, and each gets its penalties."""
    best = 0
    for index in range(count):
        row = candidate_at(candidates, index).row
        if pair_at(rivals, row, best).square < pair_at(rivals, best, row).square:
            best = row
    for index in range(count):
        one = candidate_at(candidates, index)
        with_forecast, with_best = pair_at(rivals, one.row, 0), pair_at(rivals, one.row, best)
        blocks, least = with_forecast.count / block, pair_at(rivals, best, one.row).square
        one.weight, one.toll = one.row == best, 0.0
        one.ridge = pair_at(rivals, best, 0).square * (RIDGE + YOUNG_RIDGE / (YOUNG_RIDGE + blocks))
        one.ridge += PROBATION * with_forecast.distance / blocks
        if with_best.square > least:
            ratio = least / with_best.square
            excess = (with_best.square - least) * math.sqrt(ratio * (1 - ratio))
            one.toll = excess * (TOLL + YOUNG_TOLL / math.sqrt(with_best.count / block))


@inlined
def _trade(rivals: Pointer, candidates: Pointer, count: int, giver: Candidate, taker: Candidate) -> None:
    """Move the amount of weight that is best for this pair."""
    pair = pair_at(rivals, giver.row, taker.row)
    curvature = 2 * (pair.distance + giver.ridge + taker.ridge)
    if not (pair.count > 0 and curvature > 0 and giver.weight + taker.weight > 0):
        return
    slope = pair.square - pair_at(rivals, taker.row, giver.row).square + giver.toll - taker.toll
    slope += 2 * (giver.ridge * giver.weight - taker.ridge * taker.weight)
    for index in range(count):
        third = candidate_at(candidates, index)
        gap = pair_at(rivals, giver.row, third.row).distance - pair_at(rivals, taker.row, third.row).distance
        slope -= third.weight * gap
    moved = min(max(slope / curvature, -taker.weight), giver.weight)
    giver.weight -= moved
    taker.weight += moved


@kernel
def solve_weights(rivals: Pointer, candidates: Pointer, count: int, block: float) -> float:
    """Weigh the candidates, of which the forecast is one. Returns their combination's squared surprise."""
    _start(rivals, candidates, count, block)
    for _ in range(SWEEPS):
        for giver in range(count):
            for taker in range(giver + 1, count):
                _trade(
                    rivals,
                    candidates,
                    count,
                    candidate_at(candidates, giver),
                    candidate_at(candidates, taker),
                )
    square = 0.0
    for first in range(count):
        for second in range(count):
            one, other = candidate_at(candidates, first), candidate_at(candidates, second)
            pair = pair_at(rivals, one.row, other.row)
            square += one.weight * other.weight * (pair.square - pair.distance / 2)
    return square
