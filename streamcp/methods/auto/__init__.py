"""The default method: learn where the error will fall and how large it will be, hedge, and calibrate.

    quantile = w·(forecast + μ + σ·q) + (1 − w)·(split conformal's quantile) + offsets

μ and log σ are online ridge regressions on the series' own past and on `x` (model.py). q is a quantile of the
latest values of (residual − μ)/σ (windows.py). The weight w, and offsets for the hour and the situation,
follow the pinball loss (calibration.py). A guard holds the result against plain split conformal (guard.py).
The constants are in tuning.py.

Bounds stay finite because the controllers are clamped, so ACI's worst-case bound does not apply. While none
is at its limit and the guard rests, long-run coverage is about the level for each group and hour. It says
nothing of any one interval. See docs/auto.md.

Gibbs and Candès (2021) for ACI; Angelopoulos, Candès and Tibshirani (2023) for quantile tracking.

>>> import streamcp
>>> engine = streamcp.Engine(method="auto")
>>> for time in range(500):  # The forecast is 10 too low, give or take 2.
...     interval = engine.predict(100.0, time=time)
...     engine.observe(108 + time * time % 401 / 100, time=time)
>>> 107 < interval.lower[90] < 110 < interval.upper[90] < 113
True
"""

import math
from importlib import import_module

from streamcp.jit.compiler import entry_point
from streamcp.jit.simd import filled
from streamcp.methods.auto.calibration import calibrate, distribute, quantile
from streamcp.methods.auto.layout import CELL_WORDS, COLD, MEMO_WORDS, MODEL_LINKS, MODEL_WORDS, Prediction
from streamcp.methods.auto.model import READS, predict, update_model
from streamcp.methods.auto.strata import standardised
from streamcp.methods.base.interface import Call, Explainer, Method, Plan, Request
from streamcp.methods.base.quantiles import require_support

DEFAULT_WINDOW = 4000


@entry_point
def issue(call: Call) -> None:
    predict(call, 0)
    distribute(call, filled(0.0))


@entry_point
def quantiles(call: Call) -> None:
    for place in range(call.probability_count):
        probability = call.probabilities[place]
        call.values[place] = quantile(call, min(probability, 1 - probability), probability > 0.5)


@entry_point
def learn(call: Call) -> None:
    update_model(call)
    calibrate(call)


@entry_point
def score(call: Call) -> None:
    call.score = math.nan if Prediction(call.memo).kind == COLD else abs(standardised(call))


def _with_ensembles(plan: Plan) -> Plan:
    wrapped: Plan = import_module("streamcp.methods.ensemble.operations").around(plan)
    return wrapped


def _explainer() -> Explainer:
    explainer: Explainer = import_module("streamcp.methods.auto.explanation").EXPLAINER
    return explainer


def plan(request: Request) -> Plan:
    require_support(request, 2)
    return Plan(
        issue,
        learn,
        None,
        score,
        memo_words=MEMO_WORDS,
        has_notes=True,
        relearns=True,
        cell_words=CELL_WORDS,
        shared_words=MODEL_WORDS,
        shared_links=MODEL_LINKS,
        reads=(*READS, "rivals", "quantiles"),
        with_ensembles=_with_ensembles,
        quantiles=quantiles,
        explainer=_explainer,
    )


METHOD = Method(plan, window=DEFAULT_WINDOW, sets={"adaptive": True})
