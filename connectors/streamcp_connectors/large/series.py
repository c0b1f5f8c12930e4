"""Rows sorted into buckets and tables that hold whole series."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np
import polars as pl

from streamcp.tables import Ints, distinct
from streamcp_connectors.large.spill import Block, Bucket, scratch_folder, to_blocks

MOST_SERIES = 2_000  # in one engine, since each may hold 100 KB


def series_names(frame: pl.DataFrame) -> pl.Series:
    """Text that is equal wherever the engine sees one series."""
    if "series" not in frame.columns:
        return pl.repeat("", frame.height, eager=True).alias("series")
    names = frame["series"]
    if names.dtype.is_float():
        names = names.fill_nan(None).replace(0.0, 0.0)  # -0.0 too
    return names.cast(pl.String).fill_null("")


def name_hashes(names: pl.Series) -> Ints:
    """The same on every machine, which polars does not promise of its own hash."""
    checksums = np.fromiter(map(crc32, names.cast(pl.Binary).to_list()), np.uint64, len(names))
    return (checksums * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(np.int64)


def bucket_numbers(keys: pl.Series, count: int) -> Ints:
    codes, names = distinct(keys)
    return (name_hashes(pl.Series(names, dtype=pl.String)) % count)[codes]


def whole_series(bucket: Bucket, most_rows: int) -> Iterator[pl.DataFrame | Bucket]:
    """Tables of whole series. One of more than `most_rows` rows stays on disk, as a bucket of its own."""
    if bucket.rows <= most_rows:
        table = bucket.read()
        names = series_names(table)
        if names.n_unique() <= MOST_SERIES:
            yield table
        else:
            parts = distinct(names)[0] // MOST_SERIES
            yield from (table.filter(parts == part) for part in range(parts.max() + 1))
        return
    sizes = pl.concat(series_names(batch).value_counts() for batch in bucket.batches(most_rows))
    sizes = sizes.group_by("series").agg(pl.col("count").cast(pl.Int64).sum()).sort("series")
    if sizes.height == 1:
        yield bucket
        return
    numbers = _packed(sizes["count"].to_list(), most_rows)

    def divide(batch: pl.DataFrame) -> dict[int, Block]:
        return to_blocks(batch, series_names(batch).replace_strict(sizes["series"], numbers).to_numpy())

    with scratch_folder() as folder:
        for part in bucket.split(divide, most_rows, folder):
            yield from whole_series(part, most_rows)


def _packed(sizes: list[int], most: int) -> pl.Series:
    """A number for each size, so that those with one number add up to at most `most`, or stand alone."""
    numbers, number, filled = [], 0, 0
    for size in sizes:
        if filled and filled + size > most:
            number, filled = number + 1, 0
        numbers.append(number)
        filled += size
    return pl.Series(numbers, dtype=pl.Int64)
