"""The work on one bucket, and what comes of it. Threads and Spark tasks both run this."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from heapq import nsmallest
from pathlib import Path

import polars as pl

from streamcp import Engine
from streamcp.backtesting import Comparison, Given, LongSeries, MeanWeights, Progress, Totals, TrialKey
from streamcp.errors import ClashError
from streamcp.tables import OFFSET, Whole, attach
from streamcp_connectors.large.series import whole_series
from streamcp_connectors.large.spill import ROW, Block, Bucket, StoredBlock, ranges, store, to_blocks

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
                weights = self._replay_in_slices(series, subtotal, progress)
            else:
                weights = self._replay(series, subtotal, progress)
            subtotal.weights.add(weights)
        return subtotal

    def _replay_in_slices(self, series: Bucket, subtotal: Subtotal, progress: Progress) -> list[MeanWeights]:
        engines: dict[TrialKey, Engine] = {}
        slices, whole = series.batches(self.most_rows), None
        if "time" in series.blocks[0].read().columns:
            long = LongSeries(partial(series.batches, self.most_rows), ROW, self.comparison.settings)
            slices, whole = ranges(series, long.order, self.most_rows), long.whole
        for table in slices:
            weights = self._replay(table, subtotal, progress, engines, whole)
        for key, engine in engines.items():
            self._save(key, engine, subtotal)
        return weights

    def _save(self, key: TrialKey, engine: Engine, subtotal: Subtotal) -> None:
        if key == self.saved and self.folder:
            subtotal.states += store({0: Block(0, 0, engine.snapshot())}, self.folder).values()

    def _replay(
        self,
        table: pl.DataFrame,
        subtotal: Subtotal,
        progress: Progress,
        engines: dict[TrialKey, Engine] | None = None,
        whole: Whole | None = None,
    ) -> list[MeanWeights]:
        """Without `engines` to carry on with, each is saved and freed before the next is made."""
        rows, refusals, weights = table[ROW], set(), []
        own = table.drop(OFFSET, *self.unwritten, strict=False)
        first_method = next(iter(self.comparison.by_method))
        try:
            for trial in self.comparison.trials(table, progress, 1, engines, whole):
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
