"""A series' paths as arrays, for checking and for the rare changes that Python makes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import StateError
from streamcp.ledger.paths import BOUNDS, LEVELS, PATH_WORDS, TARGETS, Path, Paths
from streamcp.settings.settings import nearest_to_90

Floats = NDArray[np.float64]


class Archive:
    """Views of a node's words, made after checking all that the kernels trust."""

    def __init__(self, words: Floats) -> None:
        try:
            self.head: NDArray[Any] = words[:LEVELS].view(Paths.DTYPE)
            level_count, count, _ = self.head.item()
            start = LEVELS + level_count
            self.paths: NDArray[Any] = words[start : start + count * PATH_WORDS].view(Path.DTYPE)
        except ValueError:
            raise StateError("its paths") from None
        if not (level_count > 0 and 0 < count == len(self.paths)):
            raise StateError("its paths")
        self.levels, self._bodies = words[LEVELS:start], words[start + count * PATH_WORDS :]
        kept, is_open = self.paths["kept"].astype(np.int64), self.paths["is_open"]
        self._sizes = 2 * kept + is_open * (2 * kept + BOUNDS + 2 * TARGETS * level_count)
        is_sound = (is_open >> 1 == 0) & (kept >= 0) & ((kept == 0) | (kept == self.paths["length"]))
        if not is_sound.all() or self._sizes.sum() != len(self._bodies):
            raise StateError("its paths")

    def steps(self) -> Iterator[Floats]:
        """For each path, rows of errors and centers and, if it is open, of scales and times."""
        for path, start in zip(self.paths, self._sizes.cumsum() - self._sizes, strict=True):
            rows, kept = 4 if path["is_open"] else 2, int(path["kept"])
            yield self._bodies[start : start + rows * kept].reshape(rows, kept)

    def times(self) -> list[Floats]:
        """Views of every word that is a time."""
        heads = [self.paths[name] for name in ("issued", "first", "last", "negative_at")]
        return [self.head["read_until"], *heads, *(steps[3] for steps in self.steps() if len(steps) > 2)]

    def words_at(self, levels: Floats) -> Floats:
        """The same paths for other levels. Their answers go, and their scales become the new intervals'."""
        head, paths, ratio, bodies = self.head.copy(), self.paths.copy(), 1.0, list[Floats]()
        sizes = np.abs(np.concatenate([steps[0] for steps in self.steps()]))
        if len(sizes := sizes[np.isfinite(sizes)]):
            old, new = np.percentile(sizes, [nearest_to_90(each) for each in (self.levels, levels)])
            ratio = new / old if old > 0 and new > 0 else 1.0
        head["level_count"], paths[["band_misses", "total_misses", "peak_misses"]] = len(levels), 0
        paths["mean_scale"] *= ratio
        factors, no_answer = np.array([[1 / ratio], [1], [ratio], [1]]), BOUNDS + 2 * TARGETS * len(levels)
        for steps in self.steps():
            bodies += (steps * factors[: len(steps)]).ravel(), np.full(no_answer * (len(steps) > 2), math.nan)
        return np.concatenate([head.view(np.float64), levels, paths.view(np.float64), *bodies])
