"""Who does the work: this machine's cores, or a Spark cluster."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from functools import reduce
from pathlib import Path
from typing import Any, Protocol, TypeVar

import polars as pl

from streamcp.backtesting import Progress
from streamcp_connectors.large.replaying import Findings, Replay
from streamcp_connectors.large.spill import MOST_PILES, Parcel, Piece, Pile, gather, scratch_folder, store

Result = TypeVar("Result")
Spread = Callable[[Any], tuple[dict[int, Parcel], Findings]]  # from a chunk to its parcel for each pile

ROWS_IN_MEMORY = 4_000_000  # over all threads
MOST_ROWS, FEWEST_ROWS = 1_000_000, 125_000  # for one


class Workers(Protocol):
    count: int
    most_rows: int  # that one of them holds at a time
    most_piles: int

    def folder(self, destination: Path) -> AbstractContextManager[Path]:
        """A temporary folder that all can write to, for results on their way to `destination`."""

    def write(self, writer: Callable[[Path], None], path: Path) -> None: ...

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]: ...

    def replay(
        self, chunks: Sequence[Any], spread: Spread, piles: int, replay: Replay, progress: Progress
    ) -> Findings:
        """Spread every chunk over the piles, then replay each pile."""


class Threads:
    """The engine, NumPy and polars all release the GIL. Piles lie in the system's temporary folder."""

    def __init__(self, count: int | None = None, most_rows: int | None = None) -> None:
        self.count = count or pl.thread_pool_size()
        self.most_rows = most_rows or min(max(ROWS_IN_MEMORY // self.count, FEWEST_ROWS), MOST_ROWS)
        self.most_piles = max(MOST_PILES, 4 * self.count)
        self._stopping = threading.Event()

    def folder(self, destination: Path) -> AbstractContextManager[Path]:
        return scratch_folder()

    def write(self, writer: Callable[[Path], None], path: Path) -> None:
        writer(path)

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        with ThreadPoolExecutor(self.count) as pool:
            try:
                futures = [pool.submit(work, item) for item in items]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                self._stopping.set()
                pool.shutdown(cancel_futures=True)
                self._stopping.clear()
        return [future.result() for future in futures]

    def replay(
        self, chunks: Sequence[Any], spread: Spread, piles: int, replay: Replay, progress: Progress
    ) -> Findings:
        def advance(rows: int) -> None:
            if self._stopping.is_set():
                raise CancelledError
            if progress:
                progress(rows)

        with scratch_folder() as folder:

            def spill(chunk: Any) -> tuple[dict[int, Piece], Findings]:
                parcels, findings = spread(chunk)
                return store(parcels, folder), findings

            stored, unread = zip(*self.map(spill, chunks), strict=True)
            largest_first = sorted(gather(stored).values(), key=lambda pile: -pile.rows)
            replayed = self.map(
                lambda pile: replay(Pile(pile.pieces, lambda: advance(0)), advance), largest_first
            )
            return reduce(Findings.add, [*unread, *replayed], Findings())
