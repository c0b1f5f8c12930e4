"""A path's life. The ledger answers its forecasts and keeps their outcomes, and this reads both."""

import copy
import hashlib
import math
import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamcp.ledger.outcomes import known_outcomes, path_words, replace_path_words
from streamcp.ledger.store import Store
from streamcp.methods.base.interface import EMPTY, LATE, OK, UNBOUNDED, WARMING_UP
from streamcp.paths.archive import Archive, nearest_to_90
from streamcp.paths.calibration import (
    FITTED_AFTER,
    calibrated,
    centers_and_scales,
    hedged_totals,
    mean,
    unbounded,
)
from streamcp.paths.kernels import (
    Floats,
    Mask,
    has_negative_actual,
    past_errors,
    replay,
    steered_rates,
    take_outcomes,
    void_outcomes,
)
from streamcp.paths.layout import (
    ACTUAL,
    BAND,
    BOUNDS,
    CENTER,
    COUNT,
    DIGEST,
    FACTS,
    FIRST,
    FLOOR,
    ISSUED,
    LAST,
    LENGTH,
    MEAN_CENTER,
    MEAN_FORECAST,
    PEAK,
    SCALE,
    STATUS,
    STEP_WORDS,
    TARGETS,
    TIME,
    TOTAL,
    WEIGHT,
)
from streamcp.paths.scenarios import Past, patterns_of
from streamcp.settings.settings import Settings
from streamcp.settings.spans import span_length

WINDOW = 365
_MAX_WINDOW = 1500
_MISSES_IN_WINDOW = 8

Indices = NDArray[np.intp] | slice


@dataclass
class PathAnswer:
    """Bounds lie as in the ledger's answers: the lower and the upper of each level."""

    band: Floats  # A row for each forecast.
    total: Floats
    peak: Floats
    n: int
    status: int

    def clip(self, capacities: Floats) -> None:
        """Keep every bound within its steps' capacities. NaN is a step without one."""
        self.band = np.fmin(self.band, capacities[:, None])
        self.total, self.peak = np.fmin(self.total, capacities.sum()), np.fmin(self.peak, capacities.max())


class _Scratch(threading.local):
    """One for each thread, whatever the number of engines."""

    words: Floats = np.empty(0)


_scratch = _Scratch()


class PathBook:
    """Call `collect` before a path's forecasts go to the ledger, and `answer` after."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.band_names, self.total_names, self.peak_names = (
            [f"{target}_{side}_{level}" for level in settings.level_names for side in ("lower", "upper")]
            for target in ("band", "total", "peak")
        )
        self._store = store
        self._levels, self._alphas = np.array(settings.levels, np.float64), np.array(settings.alphas)
        self._reference = 2 * nearest_to_90(self._levels)
        self._delay = span_length(settings.delay)
        self._window = min(max(WINDOW, int(_MISSES_IN_WINDOW / self._alphas.min())), _MAX_WINDOW)
        self.settings, self._limits = settings, settings.limits_of()

    def of(self, index: int) -> "PathBook":
        """The book for one series, which may have limits of its own."""
        if not self.settings.sum_limits:
            return self
        book = copy.copy(self)
        book._limits = self.settings.limits_of(self._store.names[index])
        return book

    def collect(self, index: int) -> None:
        """Copy outcomes from the ledger, which may forget them once it sees the new forecasts."""
        self._collected(index, path_words(self._store.root, index))

    def retract(self, index: int, starts: Floats, ends: Floats) -> None:
        """Void the copies of the outcomes in these spans, whose starts and ends are each in order."""
        archive = Archive.read(path_words(self._store.root, index), self._levels)
        times = archive.steps[:, TIME]
        void_outcomes(
            archive.paths, archive.steps, starts.searchsorted(times, "right") > ends.searchsorted(times)
        )

    def _collected(self, index: int, words: Floats) -> Archive:
        archive = Archive.read(words, self._levels)
        if len(words):
            times, actuals = known_outcomes(self._store.root, index)
            take_outcomes(archive.paths, archive.steps, times, actuals, *self._limits)
        return archive

    def answer(
        self, index: int, issued: float, times: Floats, forecasts: Floats, answers: Floats
    ) -> PathAnswer:
        """`answers` are the ledger's rows for `times`. A time that comes twice counts once."""
        issued = -math.inf if math.isnan(issued) else issued
        bounds, statuses = answers[:, 2 : 2 + 2 * len(self._levels)], answers[:, 1]
        own_times, firsts, steps_of_rows = _distinct(times)
        archive = Archive.read(path_words(self._store.root, index), self._levels)
        if archive.levels.tolist() != self._levels.tolist():
            archive = archive.at_levels(self._levels)

        steps = np.full((len(own_times), STEP_WORDS), math.nan)
        steps[:, TIME] = own_times
        lower, upper = bounds[firsts, self._reference], bounds[firsts, self._reference + 1]
        if self._are_informative(lower, upper, statuses[firsts]):
            steps[:, CENTER], steps[:, SCALE] = centers_and_scales(lower, upper)
        digest, twins = _digest(own_times, bounds[firsts]), archive.twins(issued, own_times)
        for twin in twins:
            if archive.paths[twin, DIGEST] == digest:
                return self._spelled(archive.paths[twin], steps, steps_of_rows, bounds)

        is_late = bool((statuses == LATE).any())
        if not is_late:
            archive = archive.without(twins)
        similar, settled = archive.similar(len(steps)), archive.settled(self._cutoff(issued, own_times))
        forecast, floor = mean(forecasts[firsts]), self._floor(archive, bounds)
        path = self._new_path(archive, similar, settled, steps, forecast, floor)
        path[ISSUED], path[DIGEST] = issued, digest
        if (status := statuses.max()) != EMPTY:
            path[STATUS] = LATE if is_late else max(path[STATUS], status)
        if not (is_late or math.isnan(steps[0, SCALE])):
            path[WEIGHT] = archive.novelty(issued, own_times, similar)
        surplus = archive.surplus(similar, settled, self._window, len(steps))
        self._keep(index, archive.pieces(surplus, path, steps))
        return self._spelled(path, steps, steps_of_rows, bounds)

    def _keep(self, index: int, pieces: list[Floats]) -> None:
        """Memory this large is slow to get anew, so the pieces are joined in the same place each time."""
        count = sum(map(len, pieces))
        if count > len(_scratch.words):
            _scratch.words = np.empty(count + count // 4)
        words = np.concatenate(pieces, out=_scratch.words[:count])
        replace_path_words(self._store.root, index, words.ctypes.data, count)

    def _are_informative(self, lower: Floats, upper: Floats, statuses: Floats) -> bool:
        """Whether every interval is bounded, and by more than the limits that a young series gets."""
        is_blank = (lower == self._limits[0]) & (upper == self._limits[1]) & (statuses >= UNBOUNDED)
        return math.isfinite((upper - lower).sum()) and not is_blank.any()

    def _cutoff(self, issued: float, times: Floats) -> float:
        """The last time whose outcome a path may use. Like a forecast, it never sees its own."""
        made = issued if issued > -math.inf else times[0]
        return min(made - self._delay, math.nextafter(times[0], -math.inf))

    def _floor(self, archive: Archive, bounds: Floats) -> float:
        """The lower limit or, like `auto`, zero while no interval or remembered actual has been negative."""
        if self._limits[0] >= 0 or bounds.min() < 0 or has_negative_actual(archive.steps):
            return self._limits[0]
        return 0.0

    def _new_path(
        self, archive: Archive, similar: Mask, settled: Mask, steps: Floats, forecast: float, floor: float
    ) -> Floats:
        chosen, path = archive.teachers(similar, settled, len(steps)), np.zeros(archive.paths.shape[1])
        path[FIRST], path[LAST], path[LENGTH] = steps[0, TIME], steps[-1, TIME], len(steps)
        path[FACTS:BOUNDS], path[COUNT], path[FLOOR] = math.nan, np.count_nonzero(chosen), self._limits[0]
        if math.isnan(steps[0, SCALE]):
            path[BOUNDS:], path[STATUS] = unbounded(len(self._levels)).ravel(), UNBOUNDED
            return path
        centers, scales, past = steps[:, CENTER].copy(), steps[:, SCALE].copy(), archive.paths[chosen]
        path[MEAN_FORECAST], path[MEAN_CENTER] = forecast, mean(centers)
        errors = past_errors(archive.paths, archive.steps, chosen, len(steps))
        replayed = replay(errors, centers, scales, floor, self._limits[1])
        replayed[2:].sort()
        # Overlapping paths are worth more than those of them that are disjoint, and less than their number.
        evidence = round(len(past) ** 0.4 * past[:, WEIGHT].sum() ** 0.6)
        if evidence >= FITTED_AFTER and similar[chosen].all():
            replayed[2] = hedged_totals(replayed[2], past, forecast, len(steps))
        rates = steered_rates(archive.paths, similar & settled, self._alphas)
        path[BOUNDS:] = calibrated(replayed, evidence, self._alphas.tolist(), rates).ravel()
        path[STATUS], path[FLOOR] = (OK, floor) if math.isfinite(path[-1]) else (WARMING_UP, path[FLOOR])
        return path

    def _spelled(self, path: Floats, steps: Floats, steps_of_rows: Indices, bounds: Floats) -> PathAnswer:
        sent = path[BOUNDS:].reshape(TARGETS, -1)
        band = (steps[:, CENTER, None] + steps[:, SCALE, None] * sent[BAND])[steps_of_rows]
        if math.isnan(steps[0, SCALE]):
            band[:] = sent[BAND]
        band[:, ::2] = np.minimum(band[:, ::2], bounds[:, ::2])
        band[:, 1::2] = np.maximum(band[:, 1::2], bounds[:, 1::2])
        lowest, highest = path[FLOOR], self._limits[1]
        return PathAnswer(
            band.clip(lowest, highest),
            sent[TOTAL].clip(len(steps) * lowest, len(steps) * highest),
            sent[PEAK].clip(lowest, highest),
            int(path[COUNT]),
            int(path[STATUS]),
        )

    def past(self, index: int | None, issued: float, times: Floats) -> Past:
        """The errors of the paths that one for these times, which are in order, may learn from."""
        if index is None:
            return Past(np.empty(0), np.empty((0, len(times))))
        archive = self.of(index)._collected(index, path_words(self._store.root, index).copy())
        settled = archive.settled(self._cutoff(issued, times))
        chosen = archive.teachers(archive.similar(len(times)), settled, len(times))
        plain = archive.steps.copy()  # Steps whose errors are their centers.
        plain[:, ACTUAL], plain[:, CENTER], plain[:, SCALE] = archive.steps[:, CENTER], 0.0, 1.0
        errors, centers = (
            past_errors(archive.paths, each, chosen, len(times)) for each in (archive.steps, plain)
        )
        return Past(times[0] - archive.paths[chosen, FIRST], patterns_of(errors, centers))


def _distinct(times: Floats) -> tuple[Floats, Indices, Indices]:
    """The times in order, the first row of each, and each row's place among them."""
    if (times[1:] > times[:-1]).all():
        return times, slice(None), slice(None)
    return np.unique(times, return_index=True, return_inverse=True)


def _digest(times: Floats, bounds: Floats) -> float:
    """The ledger gives repeated forecasts their first bounds again, so these tell a repeated path."""
    return float(int.from_bytes(hashlib.blake2b(times.tobytes() + bounds.tobytes(), digest_size=6).digest()))
