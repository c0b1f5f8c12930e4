"""Which method and forecast column to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import polars as pl

from streamcp.backtesting import BacktestResult
from streamcp.methods import DEFAULT_METHOD
from streamcp.tables import Floats, Ints, Mask
from streamcp_connectors.report.distribution import Calibration, calibration_of
from streamcp_connectors.report.history import History
from streamcp_connectors.report.paths import path_standings
from streamcp_connectors.report.significance import Sample
from streamcp_connectors.report.verdict import Standing, Verdict, judge
from streamcp_connectors.report.words import percent, shown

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

    @property
    def fault(self) -> str | None:
        """Why it ranks behind others, whatever its score."""
        if self.often_unbounded and self.history.count:
            return f"left {percent(self.unbounded)} unbounded"
        return "fell short" if self.fell_short else None

    @cached_property
    def quantiles(self) -> Calibration | None:
        return calibration_of(self.history)

    @cached_property
    def paths(self) -> dict[float, dict[str, Standing]]:
        return {level: path_standings(self.history, level) for level in self.history.levels}


def rank(result: BacktestResult) -> list[Candidate]:
    """Best first. Given bounds that lack some of the levels come last, and are scored on those they have."""
    names_models = any(trial.model != "forecast" for trial in result.compared)
    candidates = []
    for trial in result.compared:
        history, name = History(trial), shown(trial.method)
        if names_models and (history.engine or not result.trials):
            name += f" on {shown(trial.model)}"
        candidates.append(Candidate(name, history, judge(history)))
    levels = candidates[0].history.levels
    ranked = _ranked([one for one in candidates if one.history.levels == levels])
    best, others = ranked[0], [one for one in candidates if one not in ranked]
    for other in others:
        common = [level for level in levels if level in other.history.levels]
        if shared := _shared_costs([best.history, other.history], common):
            best.score = 1.0
            _set_score(other, shared[0][0], shared[0][1], Sample(shared[1]))
    return ranked + others


def _set_score(candidate: Candidate, of_best: Floats, cost: Floats, sample: Sample) -> None:
    gap, margin = sample.mean_with_margin((cost - of_best) / (of_best.mean() or 1))
    candidate.score, candidate.margin = 1 + float(gap[0]), float(margin[0])


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Those that held and stayed bounded, then the others, each by their score."""
    least = min(candidate.unbounded for candidate in candidates)
    for candidate in candidates:
        candidate.often_unbounded = candidate.unbounded > least + SPARE_UNBOUNDED

    # A trial that is mostly unbounded would leave the others few forecasts to be compared on.
    compared = [one for one in candidates if one.history.count and one.unbounded <= (1 + least) / 2]
    levels = candidates[0].history.levels
    shared = _shared_costs([one.history for one in compared], levels) if len(compared) > 1 else None
    if shared is None:
        return sorted(candidates, key=lambda one: (one.often_unbounded, one.fell_short))
    costs, sample = dict(zip(compared, shared[0], strict=True)), Sample(shared[1])

    def set_against(best: Candidate) -> None:
        for candidate, cost in costs.items():
            _set_score(candidate, costs[best], cost, sample)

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


def _shared_costs(histories: list[History], levels: Sequence[float]) -> tuple[list[Floats], Ints] | None:
    """Each history's cost of the forecasts that all of them scored and bounded, and those forecasts' steps.

    Costs are divided by their mean over the trials in each series and level, so that all weigh alike.
    """
    first = histories[0]
    places = _shared_rows(histories)
    series = first.rows["series"].rle_id().to_numpy()[places[0]]
    weights = np.zeros(len(series))
    totals = [weights.copy() for _ in histories]
    for level in levels:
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
    outcomes = history.outcomes[level]
    penalty = 0 if history.is_sets else np.abs(outcomes.beyond) * (2 / outcomes.alpha)
    return (outcomes.width + penalty)[rows], outcomes.bounded[rows]


def _shared_rows(histories: list[History]) -> list[Ints]:
    """Where each history holds the forecasts that all of them scored."""
    keys = [pl.col("row")]
    if len({history.trial.rows.height for history in histories}) > 1 or not histories[0].engine:
        # Rows do not match by number if methods refused different events of a log, or tools left out others.
        keys = [pl.col("series"), pl.col("instant"), pl.col("row").cum_count().over("series", "instant")]
    tables = [
        history.rows.with_row_index(str(number)).filter("scored").select(*keys, str(number))
        for number, history in enumerate(histories)
    ]
    shared = reduce(
        lambda left, right: left.join(right, on=right.columns[:-1], maintain_order="left"), tables
    )
    return [shared[str(number)].to_numpy().astype(np.int64) for number in range(len(histories))]
