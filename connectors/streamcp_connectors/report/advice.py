"""The verdict in plain words."""

from collections.abc import Sequence

import numpy as np

from streamcp_connectors.report.breakdowns import Breakdown
from streamcp_connectors.report.history import History
from streamcp_connectors.report.ranking import Candidate
from streamcp_connectors.report.verdict import Standing
from streamcp_connectors.report.words import listed, percent

_OUTCOMES = {
    Standing.HELD: "held",
    Standing.SO_FAR: "held so far",
    Standing.UNCLEAR: "ran low, though that could be chance",
    Standing.UNTESTED: "cannot be judged yet",
    Standing.TOO_FEW: "cannot be judged yet",
    Standing.GENEROUS: "held",
    Standing.PROPPED: "held only by being unbounded at times",
    Standing.SHORT: "fell short",
}
_MOST_NAMED = 3


def headline(best: Candidate) -> str:
    if not best.history.count:
        return "Nothing could be scored: no forecast has an actual."
    levels: dict[str, list[str]] = {}
    for verdict in best.verdicts:
        levels.setdefault(_OUTCOMES[verdict.standing], []).append(f"{verdict.level}%")
    noun = "sets" if best.history.is_sets else "intervals"
    clauses = [
        f"the {listed(names)} {noun} {outcome}" if len(names) <= 5 else f"{len(names)} levels {outcome}"
        for outcome, names in levels.items()
    ]
    short = (target for found in best.paths.values() for target, one in found.items() if one.tone == "bad")
    if targets := [f"{target}s" for target in dict.fromkeys(short)]:
        clauses.append(f"the paths' {listed(targets)} fell short")
    if best.quantiles and best.quantiles.standing is Standing.OFF:
        clauses.append("some quantiles were off")
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def is_recommended(best: Candidate) -> bool:
    return not best.fell_short and any(verdict.evidence for verdict in best.verdicts)


def choice(candidates: Sequence[Candidate]) -> tuple[str, list[str]]:
    """What to do, and the reasons."""
    best, others = candidates[0], candidates[1:]
    if all(verdict.evidence is None for verdict in best.verdicts):
        needed = int(np.ceil(round(100 / (100 - best.verdicts[0].level), 6))) - 1
        return "Bring more history.", [
            f"No scored interval was bounded. At {best.verdicts[0].level}%, a series needs at least"
            f" {needed:,} actuals before its first bounded interval, and hundreds before a verdict."
        ]
    reasons = _comparison(best, others) if others else [_alone(best)]
    if best.fell_short:
        reasons.append("See the worst stretches and the breakdowns below for where the misses fell.")
        return (
            f"Do not rely on {best.name} yet." if not others else f"{best.name} did best, but fell short.",
            reasons,
        )
    if not (others or best.history.engine):
        return "Could other bounds do better?", reasons
    if all(verdict.standing.tone == "fair" for verdict in best.verdicts):
        reasons.append("This history leaves the coverage uncertain, so keep checking it once live.")
    return f"{'Use' if best.history.engine else 'Keep'} {best.name}.", reasons


def _alone(best: Candidate) -> str:
    if not best.history.engine:
        return "To compare streamcp's methods with these, backtest a file that has them and the actuals."
    names = list(dict.fromkeys((best.history.trial.method, "auto", "aci", "split")))
    return f"It was the only method tried. To compare, backtest the methods {listed(names)} together."


def _comparison(best: Candidate, others: Sequence[Candidate]) -> list[str]:
    measure = "mean set size" if best.history.is_sets else "Winkler score (width plus a penalty for misses)"
    scores = {other: other.score for other in others if other.score is not None}
    gaps = [
        f"the same as with {other.name}"
        if abs(score - 1) < 0.0005
        else f"{_gap(score)} than with {other.name}"
        for other, score in list(scores.items())[:_MOST_NAMED]
    ]
    reasons = [f"Its {measure} is {listed(gaps)}."] if gaps else []
    if close := [other.name for other, score in scores.items() if 0.0005 <= abs(score - 1) <= other.margin]:
        reasons.append(f"The gap to {_some(close)} could be chance.")
    for other in [other for other in scores if other.fault and other.fault != best.fault][:_MOST_NAMED]:
        if scores[other] < 1:
            reasons.append(f"{other.name} scored better, but {other.fault}.")
        else:
            reasons.append(f"{other.name} {other.fault}, which puts it behind those that held.")
    if apart := [other.name for other in others if other.score is None]:
        reasons.append(f"It shares too few bounded intervals of one level with {_some(apart)} to compare.")
    return reasons


def _gap(score: float) -> str:
    """The chosen candidate's score against one that is `score` times as high."""
    if score == 0:
        return "higher"
    gap = abs(1 / score - 1)
    return f"{gap:.{0 if gap > 0.02 else 1}%} {'lower' if score > 1 else 'higher'}"


def _some(names: Sequence[str]) -> str:
    extra = len(names) - _MOST_NAMED
    return listed([*names[:_MOST_NAMED], f"{extra} more"] if extra > 1 else names)


def weak_spots(breakdowns: Sequence[Breakdown], levels: Sequence[float], first: int) -> list[str]:
    """The worst short group of each breakdown that has one, at the level `first` if possible."""
    spots = []
    for breakdown in breakdowns:
        for index in (first, *range(len(levels))):
            measures = breakdown.levels[index]
            if measures.short.any():
                worst = int(np.where(measures.short, measures.coverage, np.inf).argmin())
                more = breakdown.short_groups[index] - 1
                spots.append(
                    f"By {breakdown.by}: {breakdown.labels[worst]} got {percent(measures.coverage[worst])}"
                    f" instead of {levels[index]}%"
                    + (f", and {more:,} more of the {breakdown.groups:,} fell short." if more else ".")
                )
                break
    return spots


def typical_actual(history: History) -> float | None:
    """The mean actual, where a width can be set against it: that needs actuals of one sign."""
    if history.is_sets or not history.count:
        return None
    actual = history.floats("actual")[history.scored]
    return float(actual.mean()) if actual.min() >= 0 and actual.any() else None
