"""DtACI's experts: ACI controllers with different steps, weighted by their recent pinball loss."""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer


@inlined
def experts_rate(rates: Pointer, weights: Pointer, count: int) -> float:
    rate = 0.0
    for expert in range(count):
        rate += weights[expert] * rates[expert]
    return rate


@inlined
def _loss(rate: float, alpha: float, p_value: float) -> float:
    return alpha * (p_value - rate) + max(rate - p_value, 0.0)


@inlined
def experts_reweigh(
    weights: Pointer, issued: Pointer, count: int, alpha: float, p_value: float, eta: float, mixing: float
) -> None:
    """Judge the rates that were `issued`. A share of the weight is spread evenly, so no expert dies out."""
    least, total = math.inf, 0.0
    for expert in range(count):
        least = min(least, _loss(issued[expert], alpha, p_value))
    for expert in range(count):  # Against the least loss, or all weights could underflow together.
        weights[expert] *= math.exp(eta * (least - _loss(issued[expert], alpha, p_value)))
        total += weights[expert]
    kept = (1 - mixing) / total
    for expert in range(count):
        weights[expert] = kept * weights[expert] + mixing / count


@inlined
def experts_steer(
    rates: Pointer, issued: Pointer, count: int, alpha: float, p_value: float, step: float, ratio: float
) -> None:
    """ACI's update for each expert. The first has `step`, and each next one `ratio` times as much."""
    for expert in range(count):
        rates[expert] += step * (alpha - (issued[expert] >= p_value))
        step *= ratio
