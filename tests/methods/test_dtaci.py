import math

import numba
import numpy as np
import pytest

import streamcp
from streamcp.jit.pointers import words
from streamcp.kernels.experts import experts_rate, experts_reweigh, experts_steer
from streamcp.methods.dtaci import learning_rate
from tests.made_events import pairs


@numba.njit
def two_experts_update(rates, weights):
    rates_at, weights_at = words(rates.ctypes.data), words(weights.ctypes.data)
    experts_reweigh(weights_at, rates_at, 2, 0.1, 0.1, 2.0, 0.1)
    experts_steer(rates_at, rates_at, 2, 0.1, 0.1, 0.01, 10.0)
    return experts_rate(rates_at, weights_at, 2)


def test_one_update():
    rates, weights = np.array([0.05, 0.2]), np.array([0.5, 0.5])
    assert two_experts_update(rates, weights) == pytest.approx(0.078249, abs=5e-7)
    assert weights == pytest.approx([0.538158, 0.461842], abs=5e-7)
    assert rates == pytest.approx([0.051, 0.11])


def test_the_default_learning_rate():
    assert learning_rate(0.1) == pytest.approx(2.7614, abs=5e-5)


def slow_radii(scores, alpha, lead, window):
    rates, weights, sent, radii, backlog = np.full(8, alpha), np.full(8, 1 / 8), [], [], 0
    for row in range(len(scores)):
        if (old := row - lead) >= 0:
            backlog += max(0.01, 1 / (old + 1)) * (lead - backlog)
            earlier = scores[max(old - window, 0) : old]
            beta = ((earlier >= scores[old]).sum() + 1) / (len(earlier) + 1)
            if (old - lead + 2) * alpha >= 1:
                losses = alpha * (beta - sent[old]) + np.maximum(sent[old] - beta, 0)
                weights = weights * np.exp(-learning_rate(alpha) * losses)
                weights = 0.999 * weights / weights.sum() + 0.001 / 8
                rates = rates + 0.001 * 2.0 ** np.arange(8) / math.sqrt(backlog) * (
                    alpha - (sent[old] >= beta)
                )
        known = np.sort(scores[: max(old + 1, 0)][-window:])
        rank = math.ceil(round((len(known) + 1) * (1 - weights @ rates), 7))
        radii.append(known[rank - 1] if rank <= len(known) else math.inf)
        sent.append(rates)
    return radii


@pytest.mark.parametrize("lead", [1, 9])
def test_radii_match_the_papers_rule(lead):
    scores = np.random.default_rng(0).exponential(size=900) * np.repeat([1, 4, 0.5], 300)
    events = [{**pair, "issued": pair["time"] - lead} for pair in pairs(scores.tolist())]
    records = streamcp.Engine("dtaci", 90, window=200).feed(events).records
    assert [record["upper_90"] for record in records] == slow_radii(scores, 0.1, lead, 200)


def test_it_keeps_its_coverage_where_split_loses_it():
    errors = (np.random.default_rng(0).normal(size=3000) * np.exp(np.arange(3000) / 400)).tolist()
    coverage = {}
    for method in ("split", "dtaci"):
        engine = streamcp.Engine(method)
        engine.feed(pairs(errors))
        coverage[method] = engine.counts.hits[90] / 3000
    assert coverage["split"] < 0.75
    assert coverage["dtaci"] == pytest.approx(0.9, abs=0.02)
