"""A series' paths as arrays, for checking and for the rare changes that Python makes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import StateError
from streamcp.paths.layout import (
    ACTUAL,
    BAND,
    BOUNDS,
    CENTER,
    DIGEST,
    FACTS,
    KEPT,
    LEVEL_COUNT,
    LEVELS,
    PATH_COUNT,
    SCALE,
    STEP_WORDS,
    TARGETS,
)
from streamcp.settings.settings import nearest_to_90

Floats = NDArray[np.float64]


@dataclass
class Archive:
    levels: Floats
    paths: Floats
    steps: Floats

    @classmethod
    def read(cls, words: Floats) -> Self:
        """Views of `words`, after checking all that the kernels trust."""
        try:
            level_count, path_count = int(words[LEVEL_COUNT]), int(words[PATH_COUNT])
            start, width = LEVELS + level_count, BOUNDS + 2 * TARGETS * level_count
            paths = words[start : start + path_count * width].reshape(path_count, width)
            steps = words[start + paths.size :].reshape(-1, STEP_WORDS)
        except (ValueError, OverflowError, IndexError):
            raise StateError("its paths") from None
        if level_count < 1 or path_count < 1:
            raise StateError("its paths")
        kept = paths[:, KEPT]
        if not ((kept == np.floor(np.abs(kept))).all() and kept.sum() == len(steps)):
            raise StateError("its paths")
        return cls(words[LEVELS:start], paths, steps)

    def words_at(self, levels: Floats) -> Floats:
        """The same paths for other levels. Their answers go, and their scales become the new intervals'."""
        paths = np.full((len(self.paths), BOUNDS + 2 * TARGETS * len(levels)), math.nan)
        paths[:, :BOUNDS], paths[:, DIGEST], steps = self.paths[:, :BOUNDS], math.nan, self.steps.copy()
        with np.errstate(all="ignore"):
            sizes = np.abs((steps[:, ACTUAL] - steps[:, CENTER]) / steps[:, SCALE])
        if len(sizes := sizes[np.isfinite(sizes)]):
            old, new = np.percentile(sizes, [nearest_to_90(each) for each in (self.levels, levels)])
            if old > 0 and new > 0:
                steps[:, SCALE] *= new / old
                paths[:, FACTS + 2 * BAND : FACTS + 2 * BAND + 2] *= old / new
        return np.concatenate([[len(levels), len(paths), -math.inf], levels, paths.ravel(), steps.ravel()])
