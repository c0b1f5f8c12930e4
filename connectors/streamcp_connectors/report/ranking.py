"""Which method and forecast column to use."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from streamcp.backtesting import BacktestResult
from streamcp.methods import DEFAULT_METHOD
from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import Floats, Ints, Mask, Sample
from streamcp_connectors.report.verdict import Standing, Verdict, judge
from streamcp_connectors.report.words import shown

# How much larger a share of unbounded intervals than the best trial's still counts as usable.
SPARE_UNBOUNDED = 0.05
SMALL_LEAD = 0.05


@dataclass(eq=False)
class Candidate:
    name: str
    history: History
    verdicts: list[Verdict]
    score: float | None = None
    """Its Winkler score or set size as a multiple of the chosen candidate's, on the same forecasts."""
    margin: float = 0.0
    """How far chance could have moved `score`."""
    often_unbounded: bool = False

    @property
    def fell_short(self) -> bool:
        return any(verdict.standing.tone == "bad" for verdict in self.verdicts)

    @property
    def unbounded(self) -> float:
        return max(1.0 if verdict.unbounded is None else verdict.unbounded for verdict in self.verdicts)


def rank(result: BacktestResult) -> list[Candidate]:
    """Best first: those that held and stayed bounded, then the others, each by their score."""
    names_models = any(trial.model != "forecast" for trial in result.trials)
    candidates = []
    for trial in result.trials:
        history = History(trial)
        name = f"{trial.method} on {shown(trial.model)}" if names_models else trial.method
        candidates.append(Candidate(name, history, judge(history)))
    least = min(candidate.unbounded for candidate in candidates)
    for candidate in candidates:
        candidate.often_unbounded = candidate.unbounded > least + SPARE_UNBOUNDED

    # A trial that is mostly unbounded would leave the others few forecasts to be compared on.
    compared = [one for one in candidates if one.history.count and one.unbounded <= (1 + least) / 2]
    shared = _shared_costs([one.history for one in compared]) if len(compared) > 1 else None
    if shared is None:
        return sorted(candidates, key=lambda one: (one.often_unbounded, one.fell_short))
    costs, sample = dict(zip(compared, shared[0], strict=True)), Sample(shared[1])

    def set_against(best: Candidate) -> None:
        for candidate, cost in costs.items():
            gap, margin = sample.mean_with_margin((cost - costs[best]) / (costs[best].mean() or 1))
            candidate.score, candidate.margin = 1 + float(gap[0]), float(margin[0])

    compared.sort(key=lambda one: (one.often_unbounded, one.fell_short, costs[one].mean()))
    set_against(compared[0])
    if default := next(filter(_is_default_and_as_good, compared), None):
        compared.sort(key=lambda one: one is not default)
        set_against(default)
    return compared + [one for one in candidates if one not in costs]


def _is_default_and_as_good(candidate: Candidate) -> bool:
    """A small lead that could be chance is no reason to leave the default method."""
    standings = {verdict.standing for verdict in candidate.verdicts}
    return (
        candidate.history.trial.method == DEFAULT_METHOD
        and not (candidate.often_unbounded or candidate.fell_short or Standing.UNCLEAR in standings)
        and (candidate.score or 1) - 1 <= min(candidate.margin, SMALL_LEAD)
    )


def _shared_costs(histories: list[History]) -> tuple[list[Floats], Ints] | None:
    """Each history's cost of the forecasts that all of them scored and bounded, and those forecasts' steps.

    Costs are divided by their mean over the trials in each series and level, so that all weigh alike.
    """
    first = histories[0]
    places = _shared_rows(histories)
    series = first.rows["series"].rle_id().to_numpy()[places[0]]
    weights = np.zeros(len(series))
    totals = [weights.copy() for _ in histories]
    for level in first.levels:
        pairs = [_cost(history, level, rows) for history, rows in zip(histories, places, strict=True)]
        usable = np.logical_and.reduce([bounded for _, bounded in pairs])
        costs = [np.where(usable, cost, 0.0) for cost, _ in pairs]
        usual = np.bincount(series, np.mean(costs, axis=0)) / np.maximum(np.bincount(series, usable), 1)
        for total, cost in zip(totals, costs, strict=True):
            total += cost / np.where(usual > 0, usual, 1)[series]
        weights += usable
    used = weights > 0
    if not used.any():
        return None
    step = first.step[np.cumsum(first.scored)[places[0][used]] - 1]
    return [total[used] / weights[used] for total in totals], step


def _cost(history: History, level: float, rows: Ints) -> tuple[Floats, Mask]:
    outcomes = history.outcomes(level)
    penalty = 0 if history.is_sets else np.abs(outcomes.beyond) * (2 / outcomes.alpha)
    return (outcomes.width + penalty)[rows], outcomes.bounded[rows]


def _shared_rows(histories: list[History]) -> list[Ints]:
    """Where each history holds the forecasts that all of them scored."""
    keys = [pl.col("row")]
    if len({history.trial.rows.height for history in histories}) > 1:
        # The methods refused different events of a log, so rows do not match by number.
        keys = [pl.col("series"), pl.col("instant"), pl.col("row").cum_count().over("series", "instant")]
    tables = [
        history.rows.with_row_index(str(number)).filter("scored").select(*keys, str(number))
        for number, history in enumerate(histories)
    ]
    shared = reduce(
        lambda left, right: left.join(right, on=right.columns[:-1], maintain_order="left"), tables
    )
    return [shared[str(number)].to_numpy().astype(np.int64) for number in range(len(histories))]
