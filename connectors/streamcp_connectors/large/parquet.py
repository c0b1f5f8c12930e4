"""The Parquet files and folders that the user named, as one dataset whose rows can be traced to them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import polars as pl

from streamcp_connectors.files.formats.parquet import Dataset, reading_parquet
from streamcp_connectors.files.formats.sources import is_parquet
from streamcp_connectors.files.sheet import BadRow, check_width


@dataclass(frozen=True)
class ParquetRows:
    inputs: list[str]  # as the user named them
    datasets: list[Dataset]
    starts: list[int]  # each input's first row, and then the end

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "ParquetRows | None":
        """None unless all are Parquet of one layout."""
        paths, datasets = list(dict.fromkeys(paths)), []
        if not all(map(is_parquet, paths)) or len({path.is_dir() for path in paths}) > 1:
            return None
        for path in paths:
            with reading_parquet(str(path)):
                datasets.append(Dataset.open(path))
        if len({tuple(dataset.schema.items()) for dataset in datasets}) > 1:
            return None
        check_width(str(paths[0]), len(datasets[0].schema))
        starts = accumulate((dataset.height for dataset in datasets), initial=0)
        return cls(list(map(str, paths)), datasets, list(starts))

    @property
    def name(self) -> str:
        others = len(self.inputs) - 1
        return self.inputs[0] + (f" and {others:,} more like it" if others else "")

    @property
    def schema(self) -> pl.Schema:
        return self.datasets[0].schema

    @property
    def height(self) -> int:
        return self.starts[-1]

    @property
    def notes(self) -> list[str]:
        return [note for dataset in self.datasets for note in dataset.notes]

    def bad_row(self, row: int, cause: str) -> BadRow:
        index = bisect_right(self.starts, row) - 1
        return BadRow(self.inputs[index], "row", row - self.starts[index] + 1, cause)

    def scan(self, start: int, stop: int) -> pl.LazyFrame:
        return pl.concat(
            dataset.scan(max(start - first, 0), stop - first)
            for dataset, first in zip(self.datasets, self.starts, strict=False)
            if first < stop and start < first + dataset.height
        )

    def count_distinct(self, columns: list[str]) -> int:
        """Roughly, in constant memory."""
        with reading_parquet(self.name):
            count = self.scan(0, self.height).select(pl.struct(columns).hash().approx_n_unique())
            return int(count.collect(engine="streaming").item())
