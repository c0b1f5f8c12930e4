"""Episodes: one past forecast as the query, and the rows that it may retrieve from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import TableError
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import allocate, free_tree
from streamcp.jit.pointers import ints, singles
from streamcp.jit.simd import LANES
from streamcp.kernels.mapped_cosines import cosine_room, mapped_cosines
from streamcp.kernels.topk import select_top, whole_tiles
from streamcp.methods.rarecp.situation import REACH
from streamcp.training.history import History

Singles = NDArray[np.float32]
Rows = NDArray[np.int64]

VALIDATION_SHARE = 0.2
LEAST_ROWS = 200
_LEAST_MEMORY = 30
# In mean absolute scores. A wild reading past this would swamp its batch's gradient.
_WILD = 30.0
_LEAST_SPREAD = 0.2
_EXCLUDED = -1.5


def training_count(rows: int) -> int:
    return rows - int(VALIDATION_SHARE * rows)


def memories(known: Rows, window: int, reach: int) -> Rows:
    """Each row's memory as (start, hole start, hole stop, stop).

    The hole holds the query, the rows still unknown when it was issued, and every row whose context has its
    outcome among the `reach` latest. A training row looks past the hole only to make up for a short past,
    and never into the validation rows. Those see what they saw when they were issued.
    """
    start = np.maximum(known - window, 0)
    least_known_from = np.minimum.accumulate(known[::-1])[::-1]
    clear = np.searchsorted(least_known_from, np.arange(len(known)) + reach, side="right")
    stop = np.minimum(clear + window - (known - start), training_count(len(known)))
    ahead = stop > clear
    return np.column_stack([start, known, np.where(ahead, clear, known), np.where(ahead, stop, known)])


class Episodes:
    """The rows of every history that is long enough, end to end, standardised on the training rows."""

    def __init__(self, histories: Sequence[History], window: int) -> None:
        longest = max((len(history.scores) for history in histories), default=0)
        histories = [history for history in histories if len(history.scores) >= LEAST_ROWS]
        if not histories:
            raise TableError(
                f"too little history: the longest series has {longest} usable rows, and training needs "
                f"{LEAST_ROWS} after about 50 to warm up; add history, or use the auto method"
            )
        spans, for_training, scores, stakes, offset = [], [], [], [], 0
        for history in histories:
            rows, count = len(history.scores), training_count(len(history.scores))
            spans.append(memories(history.known, window, REACH) + offset)
            for_training.append(np.arange(rows) < count)
            scores.append(_relative(history.scores, count))
            stakes.append(_relative(history.scales, count))
            offset += rows
        self.spans = np.concatenate(spans)
        self.scores, self.stakes = (np.concatenate(part, dtype=np.float32) for part in (scores, stakes))
        self.identities = np.concatenate([np.full(len(h.scores), h.identity, np.int32) for h in histories])
        self.descriptors = np.concatenate([history.descriptors for history in histories])

        training = np.concatenate(for_training)
        start, hole_start, hole_stop, stop = self.spans.T
        usable = hole_start - start + stop - hole_stop >= _LEAST_MEMORY
        self.training, self.validation = np.flatnonzero(usable & training), np.flatnonzero(usable & ~training)
        if not (len(self.training) and len(self.validation)):
            raise TableError(
                f"too little history: few forecasts were issued with {_LEAST_MEMORY} outcomes known; "
                "add history, or check the issued column, the delay and the window"
            )

        contexts = np.concatenate([history.contexts for history in histories], dtype=np.float64)
        self.centre, spread = contexts[training].mean(axis=0), contexts[training].std(axis=0)
        # Nothing can be learned about a feature that never varied, so it stays switched off.
        self.gain = np.where(spread > 1e-4, 1 / np.maximum(spread, _LEAST_SPREAD), 0.0)
        self.contexts: Singles = ((contexts - self.centre) * self.gain).astype(np.float32)
        whole = np.pad(self.contexts, ((0, whole_tiles(offset) - offset), (0, 0)))
        self._tiles = whole.reshape(-1, LANES, contexts.shape[1]).transpose(0, 2, 1).copy()

    def queries(self, rows: Rows) -> tuple[NDArray[Any], ...]:
        """The fields of `network.Queries`."""
        parts = (self.contexts, self.descriptors, self.identities, self.scores, self.stakes)
        return tuple(part[rows] for part in parts)

    def nearest(self, rows: Rows, maps: Singles, neighbours: int) -> Rows:
        """Each expert's most similar rows, by the kernels that serve. -1 pads a short memory."""
        chosen = np.full((*maps.shape[:2], neighbours), -1)
        _nearest(np.array(maps, order="C"), self.contexts[rows], self._tiles, self.spans[rows], chosen)
        return chosen

    def remembered(self, rows: Rows) -> tuple[Singles, Singles]:
        """The scores in the memories of validation rows, which have no hole, and even weights for them."""
        start, stop = self.spans[rows, :1], self.spans[rows, 1:2]
        places = start + np.arange((stop - start).max())
        return self.scores[np.minimum(places, stop - 1)], ((places < stop) / (stop - start)).astype(
            np.float32
        )

    def retrieved(self, chosen: Rows) -> tuple[NDArray[Any], ...]:
        """The fields of `network.Retrieved`."""
        scores = np.where(chosen >= 0, self.scores[chosen], 0).reshape(len(chosen), -1)
        order = np.argsort(scores, axis=1).astype(np.int32)
        return (
            self.contexts.take(chosen, axis=0),
            chosen >= 0,
            order,
            np.take_along_axis(scores, order, axis=1),
        )


def _relative(values: NDArray[Any], training: int) -> NDArray[Any]:
    """In units of the training rows' mean size, which a few wild readings do not set."""
    sizes = np.abs(values[:training])
    usual = np.minimum(sizes, _WILD * np.quantile(sizes, 0.99) or np.inf).mean()
    relative: NDArray[Any] = np.clip(values / (usual or 1), -_WILD, _WILD)
    return relative


@entry_point
def _nearest(maps: Singles, queries: Singles, tiles: Singles, spans: Rows, chosen: Rows) -> None:
    for query in range(len(queries)):
        first = spans[query, 0] // LANES * LANES
        start, hole_start = spans[query, 0] - first, spans[query, 1] - first
        hole_stop, stop = spans[query, 2] - first, spans[query, 3] - first
        count = min(chosen.shape[2], hole_start - start + stop - hole_stop)
        context, stored = singles(queries[query].ctypes.data), singles(tiles[first // LANES].ctypes.data)
        scratch = allocate(cosine_room(stop) // 2, 0)
        cosines = singles(scratch)
        for expert in range(maps.shape[1]):
            affine, found = singles(maps[query, expert].ctypes.data), ints(chosen[query, expert].ctypes.data)
            mapped_cosines(affine, context, stored, queries.shape[1], stop, cosines)
            for row in range(start):
                cosines[row] = _EXCLUDED
            for row in range(hole_start, hole_stop):
                cosines[row] = _EXCLUDED
            for place in range(select_top(cosines, stop, count, stop - 1, found)):
                found[place] += first
        free_tree(scratch)
