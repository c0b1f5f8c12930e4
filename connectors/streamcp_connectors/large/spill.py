"""Rows that wait on disk, in piles."""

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
MOST_PILES = 128  # More would make the pieces too small to read quickly. A pile is split again instead.

Key = TypeVar("Key")


class Parcel(NamedTuple):
    """Rows as bytes."""

    first_row: int
    rows: int
    content: bytes


class Piece(NamedTuple):
    """Where a parcel lies."""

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
class Pile:
    pieces: list[Piece] = field(default_factory=list)
    pulse: Callable[[], object] | None = None  # called before each read; it raises to stop the work

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def read(self) -> pl.DataFrame:
        if self.pulse:
            self.pulse()
        return pl.concat([piece.read() for piece in sorted(self.pieces)], rechunk=True)

    def batches(self, most_rows: int) -> Iterator[pl.DataFrame]:
        """The pieces in order of their first rows, several at a time."""
        batch, rows = Pile([], self.pulse), 0
        for piece in sorted(self.pieces):
            if rows and rows + piece.rows > most_rows:
                yield batch.read()
                batch, rows = Pile([], self.pulse), 0
            batch.pieces.append(piece)
            rows += piece.rows
        yield batch.read()

    def split(
        self, divide: Callable[[pl.DataFrame], dict[int, Parcel]], most_rows: int, folder: Path
    ) -> list["Pile"]:
        """New piles, in order of the numbers that `divide` gives to the parts of each batch."""
        piles = gather(store(divide(batch), folder) for batch in self.batches(most_rows))
        return [Pile(piles[number].pieces, self.pulse) for number in sorted(piles)]


def parcel(frame: pl.DataFrame) -> Parcel:
    # The stream format costs far less for each call than the file format.
    return Parcel(frame[ROW][0], frame.height, frame.write_ipc_stream(None, compression="lz4").getvalue())


def parcels(frame: pl.DataFrame, numbers: Ints) -> dict[int, Parcel]:
    """The rows for each number, in their order."""
    if frame.is_empty():
        return {}
    sizes = np.bincount(numbers)
    frame, starts = frame[order_by_code(numbers)], np.cumsum(sizes) - sizes
    used = np.flatnonzero(sizes).tolist()
    return {number: parcel(frame.slice(starts[number], sizes[number])) for number in used}


def store(named: Mapping[Key, Parcel], folder: Path) -> dict[Key, Piece]:
    """Write parcels to a new file, so that writers need no lock and a task that is run again does no harm."""
    pieces = {}
    try:
        handle, path = tempfile.mkstemp(dir=folder)
        with open(handle, "wb") as file:
            for key, (first_row, rows, content) in named.items():
                pieces[key] = Piece(first_row, rows, path, file.tell(), file.write(content))
    except OSError as error:
        raise TableError(f"cannot write temporary files in {folder.parent}: {error.strerror}") from None
    return pieces


def gather(stored: Iterable[Mapping[Key, Piece]]) -> dict[Key, Pile]:
    piles: dict[Key, Pile] = {}
    for pieces in stored:
        for key, piece in pieces.items():
            piles.setdefault(key, Pile()).pieces.append(piece)
    return piles


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".streamcp-" if parent else "streamcp-", dir=parent) as folder:
        yield Path(folder).absolute()


def ranges(pile: Pile, key: Callable[[pl.DataFrame], Floats], most_rows: int) -> Iterator[pl.DataFrame]:
    """The rows in ascending ranges of a key. Equal keys stay together, even if they are too many."""
    if pile.rows <= most_rows:
        yield pile.read()
        return
    count = min(MOST_PILES, 2 * pile.rows // most_rows + 1)
    every = max(1, pile.rows // (1000 * count))
    sample = np.concatenate([key(batch)[::every].copy() for batch in pile.batches(most_rows)])
    cuts = np.unique(np.quantile(sample, np.arange(1, count) / count, method="lower"))
    # A key that many rows share gets a range of its own.
    cuts = np.unique(np.concatenate([cuts, np.nextafter(cuts, np.inf)]))
    with scratch_folder() as folder:
        parts = pile.split(
            lambda rows: parcels(rows, cuts.searchsorted(key(rows), "right")), most_rows, folder
        )
        for part in parts:
            yield from ranges(part, key, most_rows) if len(parts) > 1 else [part.read()]
