"""Weighted conformal prediction, for drift or for covariate shift.

The radius is the smallest error with 1 − α of the weight at or below it, where the new forecast's own
weight lies at +∞. An error weighs `decay` to the power of its age. A forecast with a `weight` brings
that instead, and ages nothing unless `decay` is set too.

With decay, coverage falls short of 1 − α by at most a weighted mean of total-variation distances that
measure the drift, so by nothing on exchangeable data. With `weight`, it is at least 1 − α if that is the
ratio of the inputs' new density to their density in the window, and outcomes depend on inputs as before.

Barber, Candès, Ramdas and Tibshirani (2023), Conformal Prediction Beyond Exchangeability.
Tibshirani, Barber, Candès and Ramdas (2019), Conformal Prediction Under Covariate Shift.

>>> import streamcp
>>> engine = streamcp.Engine(method="weighted", levels=(80,))
>>> for error, weight in [(1, 4), (2, 3), (3, 1), (4, 1)]:
...     _ = engine.predict(0.0, weight=weight)
...     engine.observe(error)
>>> engine.predict(0.0, weight=1).upper, engine.predict(0.0, weight=3).upper
({80: 3.0}, {80: inf})
"""

import math
from numbers import Real

from streamcp.errors import SettingsError
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child
from streamcp.jit.pointers import Struct
from streamcp.kernels.weighted_window import (
    weighted_push,
    weighted_quantile,
    weighted_replace,
    weighted_rescale,
    weighted_size,
    weighted_total,
)
from streamcp.methods.base.interface import (
    UNBOUNDED,
    WARMING_UP,
    Call,
    Context,
    Method,
    Plan,
    Request,
    set_bounds,
)
from streamcp.methods.base.quantiles import require_support, supports
from streamcp.methods.base.residuals import score_absolute_error

_TOLERANCE = 1e-12  # So that equal weights give split's rank.
_MAX_GROWTH = 2.0**300


class _Decays(Struct):
    plain: float
    weighted: float


class _Cell(Struct):
    growth: float  # New weights grow in place of old ones shrinking. This is their factor, less 1.


class _Memo(Struct):
    has_weight: int
    weight: float


@entry_point
def issue(call: Call) -> None:
    scores, memo = child(call.cell, 0), _Memo(call.memo)
    memo.weight = Context(call.context).weight
    memo.has_weight = not math.isnan(memo.weight)
    if not memo.has_weight:
        memo.weight = 1.0
    call.n, known = weighted_size(scores), weighted_total(scores)
    total = (known + memo.weight * (1 + _Cell(call.cell).growth)) * (1 - _TOLERANCE)
    for level in range(call.level_count):
        radius = weighted_quantile(scores, (1 - call.alphas[level]) * total) if known > 0 else math.inf
        set_bounds(call, level, call.forecast - radius, call.forecast + radius)
    if call.status == UNBOUNDED:
        is_filling = call.n < call.window and not memo.has_weight
        if is_filling or not supports(call.n, call.alphas[call.level_count - 1], 1):
            call.status = WARMING_UP


@entry_point
def learn(call: Call) -> None:
    cell, memo, decays = _Cell(call.cell), _Memo(call.memo), _Decays(call.parameters)
    factor = 1 + cell.growth
    weight = factor * memo.weight if memo.has_weight else factor
    call.ticket = weighted_push(call.cell, 0, call.window, abs(call.actual - call.forecast), weight)
    factor /= decays.weighted if memo.has_weight else decays.plain
    if factor > 2 * _MAX_GROWTH:
        factor /= _MAX_GROWTH
        weighted_rescale(child(call.cell, 0), 1 / _MAX_GROWTH)
    cell.growth = factor - 1


@entry_point
def revise(call: Call) -> None:
    weighted_replace(child(call.cell, 0), call.ticket, abs(call.actual - call.forecast))


def _default_decay(request: Request) -> float:
    """0.99, with as many more nines as the highest level needs to be bounded."""
    alpha = request.alphas[-1]
    for nines in range(2, 10):
        decay = 1 - 10.0**-nines
        if decay * (1 - decay**request.window) / (1 - decay) > (1 - alpha) / alpha * (1 + 1e-9):
            return decay
    return 1.0


def plan(request: Request) -> Plan:
    require_support(request, 1)
    decay, least = request.options["decay"], round(1 - request.alphas[-1], 9)
    if decay is None:
        decays = (_default_decay(request), 1.0)
    elif isinstance(decay, Real) and not isinstance(decay, bool) and least <= float(decay) <= 1:
        decays = (float(decay), float(decay))
    else:
        raise SettingsError(
            f"decay must be a number from {least:g} to 1, not {decay!r}; "
            f"below that, level {100 * least:g} is always unbounded"
        )
    return Plan(
        issue,
        learn,
        revise,
        score_absolute_error,
        parameters=decays,
        memo_words=_Memo.WORDS,
        cell_words=_Cell.WORDS,
        cell_links=1,
        reads=("weight",),
        seedable=True,
    )


METHOD = Method(plan, options={"decay": None})
