"""The Simple Jumper test martingale.

Three gamblers bet that p-values run low, even and high. A small share of their capital is spread
evenly before each bet, so the one that starts to win is never broke.

Vovk, Petej, Nouretdinov, Ahlberg, Carlsson and Gammerman (2021), Retrain or not retrain.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Struct

JUMP_RATE = 0.01


class Jumper(Struct):
    """Zeroed memory is the start: a capital of 1, in equal shares."""

    log_capital: float
    low: float  # The share that bets on low p-values, less 1/3.
    high: float


@inlined
def jumper_bet(jumper: Jumper, p_value: float, low_fee: float, high_fee: float) -> None:
    """A gambler who pays a fee gains only while p-values average more than that far from 1/2.

    With no fees, this is the published rule.
    """
    low = (1 / 3 + (1 - JUMP_RATE) * jumper.low) * (1.5 - p_value - low_fee)
    high = (1 / 3 + (1 - JUMP_RATE) * jumper.high) * (0.5 + p_value - high_fee)
    total = low + high + 1 / 3 - (1 - JUMP_RATE) * (jumper.low + jumper.high)
    jumper.log_capital += math.log(total)
    jumper.low, jumper.high = low / total - 1 / 3, high / total - 1 / 3


@inlined
def jumper_restart(jumper: Jumper) -> None:
    jumper.log_capital = jumper.low = jumper.high = 0.0
