"""The work on one bucket, and what comes of it. Threads and Spark tasks both run this."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import nsmallest
from pathlib import Path

import polars as pl

from streamcp import Engine
from streamcp.backtesting import Comparison, Given, LongSeries, MeanWeights, Progress, Totals, TrialKey
from streamcp.errors import ClashError
from streamcp.tables import attach
from streamcp_connectors.large.series import whole_series
from streamcp_connectors.large.spill import (
    ROW,
    Block,
    Bucket,
    StoredBlock,
    ranges,
    scratch_folder,
    store,
    to_block,
    to_blocks,
)

MOST_LISTED = 10_000  # refusals; the rest are only counted


@dataclass
class Subtotal:
    """What some rows add to a backtest. It holds no row of the input, so it stays small."""

    totals: dict[tuple[TrialKey, float], Totals] = field(default_factory=dict)
    read: int = 0
    gaps: Counter[str] = field(default_factory=Counter)  # rows without a value, by column
    answered: int = 0
    refused: int = 0
    refusals: list[tuple[int, str]] = field(default_factory=list)  # the first few, as row and cause
    sizes: list[pl.DataFrame] = field(default_factory=list)  # `series` and its `count` of rows
    intervals: list[dict[tuple[TrialKey, int], StoredBlock]] = field(default_factory=list)  # by range of rows
    states: list[StoredBlock] = field(default_factory=list)
    weights: MeanWeights = field(default_factory=MeanWeights)
    sums: list[pl.DataFrame] = field(default_factory=list)  # the rows of sums of series
    warnings: list[Warning] = field(default_factory=list)  # from other processes

    def refuse(self, refusals: Iterable[tuple[int, str]]) -> "Subtotal":
        listed = list(refusals)
        return self.add(Subtotal(refused=len(listed), refusals=listed))

    def add(self, other: "Subtotal") -> "Subtotal":
        for key, totals in other.totals.items():
            self.totals[key] = self.totals.get(key, Totals()) + totals
        self.read += other.read
        self.gaps.update(other.gaps)
        self.answered += other.answered
        self.refused += other.refused
        if other.refusals:
            self.refusals = nsmallest(MOST_LISTED, self.refusals + other.refusals)
        self.sizes += other.sizes
        self.intervals += other.intervals
        self.states += other.states
        self.sums += other.sums
        self.weights.add([other.weights])
        self.warnings = self.warnings or other.warnings
        return self


@dataclass(frozen=True)
class Replay:
    comparison: Comparison
    most_rows: int  # in memory at a time
    folder: Path | None  # for what is kept
    kept: list[TrialKey]  # the trials whose intervals are wanted
    range_rows: int  # Intervals are kept in ranges of so many of the input's rows.
    saved: TrialKey | None  # the trial whose state is wanted
    given: list[Given]
    unwritten: set[str]  # columns

    def __call__(self, bucket: Bucket, progress: Progress = None) -> Subtotal:
        subtotal = Subtotal()
        for series in whole_series(bucket, self.most_rows):
            if isinstance(series, Bucket):
                engines: dict[TrialKey, Engine] = {}
                for table in self._slices(series):
                    weights = self._replay(table, engines, subtotal, progress)
                for key, engine in engines.items():
                    self._save(key, engine, subtotal)
            else:
                weights = self._replay(series, None, subtotal, progress)
            subtotal.weights.add(weights)
        return subtotal

    def _slices(self, bucket: Bucket) -> Iterator[pl.DataFrame]:
        """One series, in the order in which the engine takes its rows."""
        batches = partial(bucket.batches, self.most_rows)
        if "time" not in bucket.blocks[0].read().columns:
            yield from batches()
            return
        series = LongSeries(batches, ROW, self.comparison.settings)
        with scratch_folder() as folder:
            (bucket,) = bucket.split(
                lambda batch: {0: to_block(series.placed(batch))}, self.most_rows, folder
            )
            yield from map(series.with_outcomes, ranges(bucket, series.order, self.most_rows))

    def _save(self, key: TrialKey, engine: Engine, subtotal: Subtotal) -> None:
        if key == self.saved and self.folder:
            subtotal.states += store({0: Block(0, 0, engine.snapshot())}, self.folder).values()

    def _replay(
        self,
        table: pl.DataFrame,
        engines: dict[TrialKey, Engine] | None,
        subtotal: Subtotal,
        progress: Progress,
    ) -> list[MeanWeights]:
        """Without `engines` to carry on with, each is saved and freed before the next is made."""
        rows, refusals, weights = table[ROW], set(), []
        own = table[[name for name in table.columns if name == ROW or not name.startswith("\n")]]
        own, first_method = own.drop(self.unwritten, strict=False), next(iter(self.comparison.by_method))
        try:
            for trial in self.comparison.trials(table, progress, 1, engines):
                key = trial.model, trial.method
                refusals |= {
                    (rows[(error.position or 1) - 1], error.cause) for error in trial.replayed.refusals
                }
                beside = (one.beside(trial, table) for one in self.given if key == (one.model, first_method))
                totals = {
                    ((one.model, one.method), level): totals
                    for one in (trial, *beside)
                    for level, totals in one.totals().items()
                }
                subtotal.add(Subtotal(totals, answered=trial.replayed.answers["status"].count()))
                if key in self.kept and self.folder:
                    by_range = to_blocks(
                        attach(own, trial.added_columns()), rows.to_numpy() // self.range_rows
                    )
                    named = {(key, number): block for number, block in by_range.items()}
                    subtotal.intervals.append(store(named, self.folder))
                weights.append(trial.mean_weights())
                if engines is None:
                    self._save(key, trial.engine, subtotal)
        except ClashError as error:
            one, other = (rows[row - 1] + 1 for row in error.rows)
            raise ClashError((one, other), error.args[1], 1) from None
        subtotal.refuse(refusals)
        if "series" in table.columns:
            subtotal.sizes.append(table["series"].value_counts())
        return weights
