"""The work on one pile, and what comes of it. Threads and Spark tasks both run this."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nsmallest
from pathlib import Path

import polars as pl

from streamcp import Engine
from streamcp.backtesting import Progress, Spans, Totals, Trial, trained_spans
from streamcp.errors import ClashError
from streamcp.fleet import Fleet
from streamcp.settings import Settings
from streamcp.tables import attach
from streamcp_connectors.large.series import whole_series
from streamcp_connectors.large.slices import slices
from streamcp_connectors.large.spill import ROW, Parcel, Piece, Pile, parcels, store

MOST_LISTED = 10_000  # refusals; the rest are only counted

TrialKey = tuple[str, str]  # the forecast column and the method


@dataclass
class Findings:
    """What some rows add to a backtest. It holds no row, so it stays small."""

    totals: dict[tuple[TrialKey, float], Totals] = field(default_factory=dict)
    read: int = 0
    gaps: Counter[str] = field(default_factory=Counter)  # rows without a value, by column
    answered: int = 0
    refused: int = 0
    refusals: list[tuple[int, str]] = field(default_factory=list)  # the first few, as row and cause
    sizes: list[pl.DataFrame] = field(default_factory=list)  # `series` and its `count` of rows
    intervals: list[dict[tuple[TrialKey, int], Piece]] = field(default_factory=list)  # by range of rows
    states: list[Piece] = field(default_factory=list)
    warnings: list[Warning] = field(default_factory=list)  # from other processes

    def refuse(self, refusals: Iterable[tuple[int, str]]) -> "Findings":
        listed = list(refusals)
        return self.add(Findings(refused=len(listed), refusals=listed))

    def add(self, other: "Findings") -> "Findings":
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
        self.warnings = self.warnings or other.warnings
        return self


@dataclass(frozen=True)
class Replay:
    trials: dict[TrialKey, Settings]
    most_rows: int  # in memory at a time
    folder: Path | None  # for what is kept
    kept: list[TrialKey]  # the trials whose intervals are wanted
    range_rows: int  # Intervals are kept in ranges of so many of the input's rows.
    saved: TrialKey | None  # the trial whose state is wanted

    @cached_property
    def trained(self) -> list[Spans]:
        return trained_spans(self.trials.values())

    def __call__(self, pile: Pile, progress: Progress = None) -> Findings:
        findings = Findings()
        for series in whole_series(pile, self.most_rows):
            if isinstance(series, Pile):
                engines = {key: Engine.from_settings(settings) for key, settings in self.trials.items()}
                for table in slices(series, Fleet(next(iter(self.trials.values()))), self.most_rows):
                    self._replay(table, engines.items(), findings, progress)
                for key, engine in engines.items():
                    self._save(key, engine, findings)
            else:
                self._replay(series, self._engines_in_turn(findings), findings, progress)
        return findings

    def _engines_in_turn(self, findings: Findings) -> Iterator[tuple[TrialKey, Engine]]:
        """One at a time, so that more trials need no more memory."""
        for key, settings in self.trials.items():
            engine = Engine.from_settings(settings)
            yield key, engine
            self._save(key, engine, findings)

    def _save(self, key: TrialKey, engine: Engine, findings: Findings) -> None:
        if key == self.saved and self.folder:
            findings.states += store({0: Parcel(0, 0, engine.snapshot())}, self.folder).values()

    def _replay(
        self,
        table: pl.DataFrame,
        engines: Iterable[tuple[TrialKey, Engine]],
        findings: Findings,
        progress: Progress,
    ) -> None:
        rows, refusals = table[ROW], set()
        own = table[[name for name in table.columns if name == ROW or not name.startswith("\n")]]
        for key, engine in engines:
            try:
                trial = Trial.of_table(key[0], engine, table, progress, threads=1).leave_out(self.trained)
            except ClashError as error:
                one, other = (rows[row - 1] + 1 for row in error.rows)
                raise ClashError((one, other), error.args[1], 1) from None
            refusals |= {(rows[(error.position or 1) - 1], error.cause) for error in trial.replayed.refusals}
            totals = {(key, level): totals for level, totals in trial.totals().items()}
            findings.add(Findings(totals, answered=trial.replayed.answers["status"].count()))
            if key in self.kept and self.folder:
                intervals = attach(own, trial.added_columns(model for model, _ in self.trials))
                by_range = parcels(intervals, rows.to_numpy() // self.range_rows)
                named = {(key, number): parcel for number, parcel in by_range.items()}
                findings.intervals.append(store(named, self.folder))
        findings.refuse(refusals)
        if "series" in table.columns:
            findings.sizes.append(table["series"].value_counts())
