"""Dynamically tuned adaptive conformal inference: ACI without a step to choose.

Eight ACI experts run with steps from 0.001 to 0.128, each divided by √D under delayed feedback. The
interval is issued at the mean of their miss rates, weighted by each one's recent pinball loss.

The paper bounds the regret of that loss over every stretch of time, for any data. Its long-run coverage
result needs a random choice of expert and learning rates that shrink, so here coverage is approximate.

Gibbs and Candès (2024), Conformal Inference for Online Prediction with Arbitrary Distribution Shifts.

>>> import streamcp
>>> engine = streamcp.Engine(method="dtaci", levels=(80,))
>>> engine.seed(range(1, 100))
>>> engine.predict(0.0).upper
{80: 80.0}
>>> engine.observe(1000)
>>> engine.predict(0.0).upper
{80: 84.0}
"""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.pointers import Pointer, move
from streamcp.kernels.experts import experts_rate, experts_reweigh, experts_steer
from streamcp.kernels.p_values import plain_p_value
from streamcp.methods.base.interface import Call, Method, Plan, Request, new_note, note
from streamcp.methods.base.quantiles import (
    conformal_rank,
    require_support,
    set_from_rank,
    start_issue,
    supports,
)
from streamcp.methods.base.residuals import errors, push_error, replace_error, score_absolute_error

_EXPERTS = 8
_FIRST_STEP = 0.001
_MIXING = 0.001
_STRETCH = 500


def learning_rate(alpha: float) -> float:
    """The paper's η, tuned for stretches of 500 outcomes."""
    return math.sqrt(3 * (math.log(_STRETCH * _EXPERTS) + 2) / _STRETCH) / (alpha * (1 - alpha))


@inlined
def _experts(call: Call, level: int) -> tuple[Pointer, Pointer]:
    """A level's miss rates and weights."""
    rates = call.cell + 2 * _EXPERTS * level
    weights = rates + _EXPERTS
    if weights[0] == 0:
        for expert in range(_EXPERTS):
            rates[expert], weights[expert] = call.alphas[level], 1 / _EXPERTS
    return rates, weights


@entry_point
def issue(call: Call) -> None:
    scores, issued = errors(call), new_note(call, _EXPERTS * call.level_count)
    start_issue(call, scores, 1)
    for level in range(call.level_count):
        rates, weights = _experts(call, level)
        move(issued + _EXPERTS * level, rates, _EXPERTS)
        rank = conformal_rank(call.n, experts_rate(rates, weights, _EXPERTS), 1)
        set_from_rank(call, level, scores, rank, 1, 1.0)


@entry_point
def learn(call: Call) -> None:
    p_value = plain_p_value(errors(call), abs(call.actual - call.forecast))
    step = _FIRST_STEP / math.sqrt(call.backlog)
    for level in range(call.level_count):
        alpha = call.alphas[level]
        if supports(call.n, alpha, 1):
            (rates, weights), issued = _experts(call, level), note(call) + _EXPERTS * level
            experts_reweigh(weights, issued, _EXPERTS, alpha, p_value, call.parameters[1 + level], _MIXING)
            experts_steer(rates, issued, _EXPERTS, alpha, p_value, step, 2.0)
    push_error(call)


@entry_point
def revise(call: Call) -> None:
    replace_error(call)


def plan(request: Request) -> Plan:
    require_support(request, 1)
    return Plan(
        issue,
        learn,
        revise,
        score_absolute_error,
        parameters=(1, *map(learning_rate, request.alphas)),
        has_notes=True,
        cell_words=2 * _EXPERTS * len(request.alphas),
        cell_links=1,
        seedable=True,
    )


METHOD = Method(plan)
