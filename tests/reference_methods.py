"""For the reference ledger: `split` and `aci` written out, and the real `auto`, called without the ledger."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from fractions import Fraction

import numba
import numpy as np

import streamcp
from streamcp.jit.compiler import address_of
from streamcp.jit.nodes import ensure
from streamcp.jit.pointers import address, invoke, words
from streamcp.ledger.binding import NO_CONTEXT, new_struct
from streamcp.ledger.store import owned_node
from streamcp.methods.base.interface import STATUSES, Call, Context


@dataclass
class Cell:
    drifts: list
    learned: list = field(default_factory=list)
    issued: int = 0
    backlog: float = 1.0


class Method:
    relearns = False

    def __init__(self, levels, window, limits=(None, None), **settings):
        self.window, self.settings = window, settings
        self.low = -math.inf if limits[0] is None else limits[0]
        self.high = math.inf if limits[1] is None else limits[1]
        self.alphas = [round(1 - level / 100, 9) for level in levels]
        self.cells, self.counted = defaultdict(lambda: Cell([0.0] * len(levels))), {}

    def clip(self, value):
        return min(max(value, self.low), self.high)

    def misses(self, forecast, actual):
        return [bounds is None or not bounds[0] <= actual <= bounds[1] for bounds in forecast.bounds]

    def issue(self, forecast, stale):
        cell = self.cells[forecast.cell]
        self.counted[forecast] = cell.issued, len(cell.learned)
        cell.issued += forecast.kept
        return self.interval(forecast, cell, stale)

    def is_fresh(self, forecast):
        return self.counted[forecast][1] == len(self.cells[forecast.cell].learned)

    def learn(self, forecast, actual, reading, cadence):
        cell = self.cells[forecast.cell]
        cell.learned.append(forecast)
        lag = cell.issued - self.counted[forecast][0]
        cell.backlog += max(0.01, 1 / len(cell.learned)) * (lag - cell.backlog)
        self.take(
            forecast, actual, reading=reading, lag=lag, time_step=cadence.step, is_regular=cadence.is_regular
        )


class Textbook(Method):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.tails, self.scores = 2 if settings["signed"] else 1, {}

    def rank(self, n, alpha):
        alpha = Fraction(round(min(max(alpha, 0), 1) * 10**9), 10**9)
        return 0 if alpha == 1 else math.ceil((n + 1) * (1 - alpha / self.tails))

    def interval(self, forecast, cell, _):
        scores, bounds, status = (
            sorted(self.scores[other] for other in cell.learned[-self.window :]),
            [],
            "ok",
        )
        n = len(scores)
        ranks = [self.rank(n, alpha + drift) for alpha, drift in zip(self.alphas, cell.drifts, strict=True)]
        if self.rank(n, self.alphas[-1]) > n:
            status = "warming_up"
        elif max(ranks) > n:
            status = "unbounded"
        elif min(ranks) < 1:
            status = "empty"
        for level in range(len(ranks)):
            rank = max(ranks[: level + 1])
            if rank < 1:
                bounds.append(None)
                continue
            above = scores[rank - 1] if rank <= n else math.inf
            below = scores[n - rank] if rank <= n and self.tails == 2 else -above
            bounds.append((self.clip(forecast.value + below), self.clip(forecast.value + above)))
        return bounds, n, status

    def steer(self, forecast, pushes, actual):
        cell, step = self.cells[forecast.cell], self.settings["step"]
        step = 0.005 / math.sqrt(cell.backlog) if step is None else step
        for level, push in enumerate(pushes):
            if self.settings["method"] == "aci" and self.rank(forecast.n, self.alphas[level]) <= forecast.n:
                cell.drifts[level] += step * push
        self.scores[forecast] = actual - forecast.value if self.tails == 2 else abs(actual - forecast.value)

    def take(self, forecast, actual, **_):
        misses = self.misses(forecast, self.clip(actual))
        self.steer(forecast, [alpha - miss for alpha, miss in zip(self.alphas, misses, strict=True)], actual)

    def revise(self, forecast, old, actual):
        before, now = (self.misses(forecast, self.clip(value)) for value in (old, actual))
        self.steer(forecast, [one - other for one, other in zip(before, now, strict=True)], actual)


@numba.njit
def _new_node(parent, link, word_count, link_count):
    return address(ensure(words(parent), link, word_count, link_count))


@numba.njit
def _call(operation, call):
    invoke(operation, Call(words(call)))


class Auto(Method):
    """For forecasts without a horizon or a group."""

    relearns = True

    def __init__(self, **settings):
        super().__init__(**settings)
        self.plan = plan = streamcp.Settings.of(levels=settings["levels"], window=self.window).plan()
        root, self.memos = owned_node(self, 2), {}
        self.arrays = {"alphas": np.array(self.alphas), "context": new_struct(Context, **NO_CONTEXT)}
        self.arrays["parameters"] = np.array(plan.parameters, float)
        self.nodes = {
            "shared": _new_node(root, 0, plan.shared_words, plan.shared_links),
            "cell": _new_node(root, 1, plan.cell_words, plan.cell_links),
        }

    def call(self, operation, forecast, **fields):
        memo, notes = self.memos[forecast]
        call = new_struct(
            Call,
            **self.arrays | self.nodes | fields,
            level_count=len(self.alphas),
            window=self.window,
            step=math.nan,
            delay=self.settings["delay"],
            unit=1,
            forecast=forecast.value,
            time=forecast.time,
            issued=math.nan if forecast.issued is None else forecast.issued,
            backlog=self.cells[forecast.cell].backlog,
            memo=memo,
            notes=notes,
        )
        _call(address_of(operation), call.ctypes.data)
        return call[0]

    def interval(self, forecast, cell, stale):
        self.memos[forecast] = np.zeros(self.plan.memo_words), owned_node(self, 1)
        bounds = np.zeros((len(self.alphas), 2))
        call = self.call(self.plan.issue, forecast, bounds=bounds, kept=forecast.kept, stale=stale)
        pairs = zip(np.minimum.accumulate(bounds[:, 0]), np.maximum.accumulate(bounds[:, 1]), strict=True)
        sent = [tuple(map(self.clip, _rounded(pair, call["width"]))) for pair in pairs]
        return sent, int(call["n"]), STATUSES[call["status"]]

    def take(self, forecast, actual, **fields):
        self.call(self.plan.learn, forecast, actual=actual, **fields)

    def revise(self, forecast, old, actual):
        """It waits for a replay."""


def _rounded(pair, width):
    for value, way in zip(map(float, pair), (ROUND_FLOOR, ROUND_CEILING), strict=True):
        if 1e-9 < width < math.inf and math.isfinite(value):
            value = float(
                Decimal(repr(value)).quantize(Decimal(10) ** math.floor(math.log10(width / 1000)), way)
            )
        yield value


def method_for(**settings):
    return (Auto if settings["method"] == "auto" else Textbook)(**settings)
