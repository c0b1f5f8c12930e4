"""Sums of series in a large backtest: their members' rows meet in buckets by time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamcp.backtesting import Comparison, Progress
from streamcp.tables import SUM_ORDER, Members, Sums, members_of, sum_rows, summable
from streamcp_connectors.files.rows.times import is_zoned
from streamcp_connectors.large.replaying import Subtotal
from streamcp_connectors.large.series import bucket_numbers
from streamcp_connectors.large.sources import Source, Unread
from streamcp_connectors.large.spill import ROW, Block, Bucket, to_blocks
from streamcp_connectors.large.workers import Workers


@dataclass(frozen=True)
class Summing:
    source_read: Callable[[Any], tuple[pl.DataFrame, Unread]]
    comparison: Comparison

    def read(self, chunk: Any) -> tuple[pl.DataFrame, Unread]:
        rows, unread = self.source_read(chunk)
        return summable(rows, self.comparison.settings, self.comparison.models), unread

    def rows(
        self, sums: Sums, source: Source, chunks: Sequence[Any], buckets: int, workers: Workers
    ) -> tuple[pl.DataFrame, Members]:
        """The sums' rows, numbered on from the input's, and their members."""
        names = workers.map(lambda chunk: set(self.read(chunk)[0]["series"].fill_null("").unique()), chunks)
        members = members_of(sums, set().union(*names))
        wanted = list(set().union(*members.values()))
        settings, models = self.comparison.settings, self.comparison.models

        def spread(chunk: Any) -> tuple[dict[int, Block], Subtotal]:
            rows = self.read(chunk)[0].filter(pl.col("series").fill_null("").is_in(wanted))
            time = rows["time"]
            if settings.timezone and time.dtype == pl.Datetime and not is_zoned(time):
                time = time.dt.round("1d")  # A repeated local hour is settled by the other rows of its night.
            numbers = bucket_numbers(time.to_physical().cast(pl.String).fill_null(""), buckets)
            return to_blocks(rows, numbers), Subtotal()

        def add_up(bucket: Bucket, progress: Progress = None) -> Subtotal:
            return Subtotal(sums=[sum_rows(bucket.read(), members, settings, models)])

        parts = workers.replay(chunks, spread, buckets, add_up, None).sums
        rows = pl.concat(parts).sort(SUM_ORDER).drop(SUM_ORDER)
        numbers = pl.int_range(source.height, source.height + rows.height, eager=True)
        return rows.with_columns(numbers.alias(ROW)), members
