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
from streamcp_connectors.large.replaying import Subtotal
from streamcp_connectors.large.spill import (
    MOST_BUCKETS,
    Block,
    Bucket,
    StoredBlock,
    gather,
    scratch_folder,
    store,
)

Result = TypeVar("Result")
Spread = Callable[[Any], tuple[dict[int, Block], Subtotal]]  # from a chunk to its block for each bucket
Work = Callable[[Bucket, Progress], Subtotal]

ROWS_IN_MEMORY = 4_000_000  # over all threads
MOST_ROWS, FEWEST_ROWS = 1_000_000, 125_000  # for one


class Workers(Protocol):
    count: int
    most_rows: int  # that one of them holds at a time
    most_buckets: int

    def folder(self, destination: Path) -> AbstractContextManager[Path]:
        """A temporary folder that all can write to, for results on their way to `destination`."""

    def write(self, writer: Callable[[Path], None], path: Path) -> None: ...

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]: ...

    def replay(
        self, chunks: Sequence[Any], spread: Spread, buckets: int, replay: Work, progress: Progress
    ) -> Subtotal:
        """Spread every chunk over the buckets, then replay each bucket."""


class Threads:
    """The engine, NumPy and polars all release the GIL. Buckets lie in the system's temporary folder."""

    def __init__(self, count: int | None = None, most_rows: int | None = None) -> None:
        self.count = count or pl.thread_pool_size()
        self.most_rows = most_rows or min(max(ROWS_IN_MEMORY // self.count, FEWEST_ROWS), MOST_ROWS)
        self.most_buckets = max(MOST_BUCKETS, 4 * self.count)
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
        self, chunks: Sequence[Any], spread: Spread, buckets: int, replay: Work, progress: Progress
    ) -> Subtotal:
        def advance(rows: int) -> None:
            if self._stopping.is_set():
                raise CancelledError
            if progress:
                progress(rows)

        with scratch_folder() as folder:

            def spill(chunk: Any) -> tuple[dict[int, StoredBlock], Subtotal]:
                blocks, subtotal = spread(chunk)
                return store(blocks, folder), subtotal

            stored, unread = zip(*self.map(spill, chunks), strict=True)
            largest_first = sorted(gather(stored).values(), key=lambda bucket: -bucket.rows)
            replayed = self.map(
                lambda bucket: replay(Bucket(bucket.blocks, lambda: advance(0)), advance), largest_first
            )
            return reduce(Subtotal.add, [*unread, *replayed], Subtotal())
