"""Python's handle on an engine's paths."""

import math
from collections.abc import Mapping

import numpy as np

from streamcp.jit.compiler import address_of, direct
from streamcp.ledger.apply import apply_events
from streamcp.ledger.binding import Runner, new_struct
from streamcp.ledger.outcomes import path_words, replace_path_words
from streamcp.ledger.store import Store
from streamcp.paths.answering import OTHER_LEVELS, Book, list_teachers, take_path
from streamcp.paths.archive import Archive, Floats
from streamcp.paths.scenarios import Past, patterns_of
from streamcp.settings.settings import Settings, nearest_to_90

WINDOW = 365
_MAX_WINDOW = 1500
_MISSES_IN_WINDOW = 8


class PathBook:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.band_names, self.total_names, self.peak_names = (
            [f"{target}_{side}_{level}" for level in settings.level_names for side in ("lower", "upper")]
            for target in ("band", "total", "peak")
        )
        self.names = [*self.band_names, *self.total_names, *self.peak_names, "path_n", "path_status"]
        self.levels, self._store = np.array(settings.levels, np.float64), store
        self.window = min(max(WINDOW, int(_MISSES_IN_WINDOW / min(settings.alphas))), _MAX_WINDOW)

    def change_levels(self, index: int) -> None:
        words = Archive(path_words(self._store.root, index)).words_at(self.levels)
        replace_path_words(self._store.root, index, words.ctypes.data, len(words))


def past_paths(runner: Runner, store: Store, name: str, issued: float, times: Floats) -> Past:
    """What a path for these sorted times may learn from. It reads the history, so `store` is a copy."""
    index, found = store.indices.get(name), np.empty((0, 1 + 2 * len(times)))
    if index is not None and len(path_words(store.root, index)):
        made = -math.inf if math.isnan(issued) else issued
        found = list_teachers(runner.run.ctypes.data, index, made, times[0], len(times))
    return Past(times[0] - found[:, 0], patterns_of(*np.hsplit(found[:, 1:], 2)))


class BatchPaths:
    """The paths among a batch's rows. `values` gets a column for each of the book's names."""

    def __init__(self, book: PathBook, fields: Mapping[str, Floats], count: int) -> None:
        self._book, self._take = book, direct(take_path)
        self.values, nothing = np.full((count, len(book.names)), math.nan), np.full(count, math.nan)
        words = {"times": "time", "issued": "issued", "forecasts": "forecast", "capacities": "capacity"}
        self._columns = {word: fields.get(name, nothing) for word, name in words.items()}
        self._struct = new_struct(
            Book,
            apply_events=address_of(apply_events),
            levels=book.levels,
            reference=book.levels.tolist().index(nearest_to_90(book.levels)),
            window=book.window,
            out=self.values,
            **self._columns,
        )
        self._address = self._struct.ctypes.data

    def take(self, runner: Runner, index: int, start: int, stop: int, rows_address: int) -> int:
        """As `runner.apply`, for one path. Its rows lie at the address too, in order of time."""
        while (
            troubled := self._take(self._address, runner.address, index, start, stop, rows_address)
        ) == OTHER_LEVELS:
            self._book.change_levels(index)
        return int(troubled)
