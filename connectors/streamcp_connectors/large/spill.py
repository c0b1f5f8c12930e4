"""Rows that wait on disk, in buckets."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from streamcp.errors import TableError
from streamcp.tables import Floats, Ints, order_by_code

ROW = "\n row"  # Each row's place in the input, counted from 0. No header can have this name.
MOST_BUCKETS = 128  # More would make the blocks too small to read quickly. A bucket is split again instead.

Key = TypeVar("Key")


class Block(NamedTuple):
    """Rows as bytes."""

    first_row: int
    rows: int
    content: bytes


class StoredBlock(NamedTuple):
    """Where a block lies."""

    first_row: int
    rows: int
    path: str
    offset: int
    size: int

    def content(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            return file.read(self.size)

    def read(self) -> pl.DataFrame:
        return pl.read_ipc_stream(self.content())


@dataclass
class Bucket:
    blocks: list[StoredBlock] = field(default_factory=list)
    pulse: Callable[[], object] | None = None  # called before each read; it raises to stop the work

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    def read(self) -> pl.DataFrame:
        if self.pulse:
            self.pulse()
        return pl.concat([block.read() for block in sorted(self.blocks)], rechunk=True)

    def batches(self, most_rows: int) -> Iterator[pl.DataFrame]:
        """The blocks in order of their first rows, several at a time."""
        batch, rows = Bucket([], self.pulse), 0
        for block in sorted(self.blocks):
            if rows and rows + block.rows > most_rows:
                yield batch.read()
                batch, rows = Bucket([], self.pulse), 0
            batch.blocks.append(block)
            rows += block.rows
        yield batch.read()

    def split(
        self, divide: Callable[[pl.DataFrame], dict[int, Block]], most_rows: int, folder: Path
    ) -> list["Bucket"]:
        """New buckets, in order of the numbers that `divide` gives to the parts of each batch."""
        buckets = gather(store(divide(batch), folder) for batch in self.batches(most_rows))
        return [Bucket(buckets[number].blocks, self.pulse) for number in sorted(buckets)]


def _to_block(frame: pl.DataFrame) -> Block:
    # The stream format costs far less for each call than the file format.
    return Block(frame[ROW][0], frame.height, frame.write_ipc_stream(None, compression="lz4").getvalue())


def to_blocks(frame: pl.DataFrame, numbers: Ints) -> dict[int, Block]:
    """The rows for each number, in their order."""
    if frame.is_empty():
        return {}
    sizes = np.bincount(numbers)
    frame, starts = frame[order_by_code(numbers)], np.cumsum(sizes) - sizes
    used = np.flatnonzero(sizes).tolist()
    return {number: _to_block(frame.slice(starts[number], sizes[number])) for number in used}


def store(named: Mapping[Key, Block], folder: Path) -> dict[Key, StoredBlock]:
    """Write blocks to a new file, so that writers need no lock and a task that is run again does no harm."""
    blocks = {}
    try:
        handle, path = tempfile.mkstemp(dir=folder)
        with open(handle, "wb") as file:
            for key, (first_row, rows, content) in named.items():
                blocks[key] = StoredBlock(first_row, rows, path, file.tell(), file.write(content))
    except OSError as error:
        raise TableError(f"cannot write temporary files in {folder.parent}: {error.strerror}") from None
    return blocks


def gather(stored: Iterable[Mapping[Key, StoredBlock]]) -> dict[Key, Bucket]:
    buckets: dict[Key, Bucket] = {}
    for blocks in stored:
        for key, block in blocks.items():
            buckets.setdefault(key, Bucket()).blocks.append(block)
    return buckets


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".streamcp-" if parent else "streamcp-", dir=parent) as folder:
        yield Path(folder).absolute()


def ranges(bucket: Bucket, key: Callable[[pl.DataFrame], Floats], most_rows: int) -> Iterator[pl.DataFrame]:
    """The rows in ascending ranges of a key. Equal keys stay together, even if they are too many."""
    if bucket.rows <= most_rows:
        yield bucket.read()
        return
    count = min(MOST_BUCKETS, 2 * bucket.rows // most_rows + 1)
    every = max(1, bucket.rows // (1000 * count))
    sample = np.concatenate([key(batch)[::every].copy() for batch in bucket.batches(most_rows)])
    cuts = np.unique(np.quantile(sample, np.arange(1, count) / count, method="lower"))
    # A key that many rows share gets a range of its own.
    cuts = np.unique(np.concatenate([cuts, np.nextafter(cuts, np.inf)]))
    with scratch_folder() as folder:
        parts = bucket.split(
            lambda rows: to_blocks(rows, cuts.searchsorted(key(rows), "right")), most_rows, folder
        )
        for part in parts:
            yield from ranges(part, key, most_rows) if len(parts) > 1 else [part.read()]
