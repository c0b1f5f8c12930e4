"""Works out the open paths' errors from the ledger's history, as the method would learn it."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, free_tree, workspace
from streamcp.jit.pointers import Pointer, words
from streamcp.ledger.history.sealing import remembered_times, unseal
from streamcp.ledger.layout import PATHS, Run
from streamcp.ledger.outcomes import list_outcomes
from streamcp.ledger.paths import (
    BAND,
    BOUNDS,
    TARGETS,
    TOTAL,
    Path,
    Paths,
    answer_of,
    body_words,
    columns_of,
    first_body,
    misses_of,
    path_at,
)
from streamcp.ledger.revisions import final_until, is_provisional, judged_until

_ROUNDING = 1e-12


@inlined
def _implied_actual(center: float, scale: float, error: float) -> float:
    """For a time that the ledger has forgotten. A zero must not come back as a negative number."""
    actual = center + scale * error
    return 0.0 if abs(actual) < _ROUNDING * abs(center) else actual


@kernel
def _read_path(
    run: Run, series: Pointer, path: Path, body: Pointer, known_times: Pointer, actuals: Pointer, count: int
) -> None:
    """An outcome past a limit counts as on it, and one that is held back as missing."""
    (centers, scales, times), until, place = columns_of(body, path.kept), final_until(series), 0
    total, error, peak, least, most = 0.0, 0.0, -math.inf, math.inf, -math.inf
    path.known, path.negative_at = 0, math.inf
    for step in range(path.kept):
        while place < count and known_times[place] < times[step]:
            place += 1
        if place < count and known_times[place] == times[step]:
            is_usable = math.isfinite(actuals[place]) and times[step] <= until
            actual = min(max(actuals[place], run.lowest), run.highest) if is_usable else math.nan
            body[step] = (actual - centers[step]) / scales[step]
        else:
            actual = _implied_actual(centers[step], scales[step], body[step])
        if not math.isnan(actual):
            path.known += 1
            path.negative_at = min(path.negative_at, times[step] if actual < 0 else math.inf)
            total, error, peak = total + actual, error + (actual - centers[step]), max(peak, actual)
            least, most = min(least, body[step]), max(most, body[step])
    path.mean_error = error / max(path.known, 1)
    level_count, bounds = Paths(child(series, PATHS)).level_count, words(answer_of(body, path.kept)) + BOUNDS
    for target in range(TARGETS):
        low, high = (least, most) if target == BAND else (total, total) if target == TOTAL else (peak, peak)
        misses = 1
        for level in range(level_count - 1, -1, -1):
            own = bounds + 2 * (target * level_count + level)
            if path.known == path.length and math.isfinite(own[0]):
                misses = misses << 1 | (low < own[0] or high > own[1])
        misses_of(path)[target] = misses


@inlined
def _is_due(path: Path, since: float, cutoff: float) -> bool:
    return (path.is_open * path.kept > 0) & (path.last >= since) & (path.first <= cutoff)


@kernel
def read_history(run: Run, series: Pointer, cutoff: float) -> None:
    """Bring up to date the paths that begin by `cutoff`."""
    node = child(series, PATHS)
    since, start = Paths(node).read_until, math.inf
    Paths(node).read_until = min(cutoff, final_until(series), judged_until(series))
    for index in range(Paths(node).count):
        if _is_due(path_at(node, index), since, cutoff):
            start = min(start, path_at(node, index).first)
    if start == math.inf:
        return
    if is_provisional(series):
        unseal(run, series, start, cutoff)  # Only a live slot says how often it has been revised.
    times, body = workspace(2 * remembered_times(series)), first_body(node)
    actuals = times + remembered_times(series)
    count = list_outcomes(series, start, True, times, actuals)
    for index in range(Paths(node).count):
        path = path_at(node, index)
        if _is_due(path, since, cutoff):
            _read_path(run, series, path, body, times, actuals, count)
        body = body + body_words(node, path)
    free_tree(times)
