"""A backtest that never holds all its rows: spread them by series, replay each bucket, and add up."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from streamcp.backtesting import BacktestResult, Comparison, MeanWeights, Progress, given_in, summary_frame
from streamcp.errors import ClashError, EventError, MostlyRefusedError, TableError
from streamcp.tables import Sums, sum_notes
from streamcp_connectors.files import Loaded
from streamcp_connectors.files.backtesting import (
    backtest_loaded,
    gap_notes,
    gaps_of,
    implied_settings,
    issue_notes,
    located,
)
from streamcp_connectors.files.columns.roles import IDENTITY
from streamcp_connectors.files.sheet import as_refusals, listed
from streamcp_connectors.files.writing import check_height
from streamcp_connectors.large.excerpt import excerpt
from streamcp_connectors.large.replaying import MOST_LISTED, Replay, Subtotal
from streamcp_connectors.large.saving import write_intervals, write_state
from streamcp_connectors.large.series import bucket_numbers, series_names
from streamcp_connectors.large.sources import Source, Unread
from streamcp_connectors.large.spill import MOST_BUCKETS, ROW, Block, gather, to_blocks
from streamcp_connectors.large.sums import Summing
from streamcp_connectors.large.workers import Workers

REPORT_ROWS = 1_000_000
USUAL_WIDTH = 12  # columns, bounds included. Wider rows are held fewer at a time.


@dataclass
class LargeResult:
    summary_table: pl.DataFrame
    notes: list[str]
    refusals: list[EventError]  # the first `MOST_LISTED`
    refused: int


@dataclass(frozen=True)
class Destinations:
    methods: Collection[str] = ()  # whose intervals and state are written
    out: Path | None = None
    state: Path | None = None
    report: Path | None = None
    names: dict[str, Any] | None = None  # saved with the state, as is the bookmark
    bookmark: dict[str, Any] | None = None


def backtest_large(
    source: Source,
    workers: Workers,
    methods: Collection[str],
    destinations: Destinations,
    progress: Progress = None,
    sums: Sums | None = None,
    **keywords: Any,
) -> LargeResult:
    """What `files.backtesting.backtest_loaded` finds and the command writes, in bounded memory."""
    loaded, out = source.loaded, destinations.out
    if loaded.other_rules:
        raise TableError(
            f"the headers of {listed(loaded.forecasts)} state different leads, and a large backtest has one"
            " issue time for each row; choose one with --forecast, or give all one rule with --issued-at"
        )
    comparison = Comparison.of(methods, loaded.forecasts or "forecast", **implied_settings(loaded) | keywords)
    asked = [key for key in comparison.keys if key[1] in destinations.methods]
    if out:
        check_height(source.height * len(asked), out)
    notes = _rehearse(loaded, methods, keywords)

    bulk = max(1, (loaded.frame.width + 2 * len(comparison.settings.levels)) / USUAL_WIDTH)
    most_rows = math.ceil(workers.most_rows / bulk)
    read, chunks = source.read, source.chunks(most_rows)
    buckets = min(math.ceil(8 * source.height / most_rows), workers.most_buckets)
    added, of_sums = pl.DataFrame(), list[str]()
    if sums:
        summing = Summing(read, comparison)
        read, (added, members) = summing.read, summing.rows(sums, source, chunks, buckets, workers)
        comparison, of_sums = comparison.with_sums(members), sum_notes(members, added)
    kept = out or destinations.state
    with workers.folder(kept) if kept else nullcontext() as folder:
        range_rows = max(most_rows // 2, math.ceil(source.height / MOST_BUCKETS))
        saved = asked[0] if destinations.state else None
        given = given_in(loaded.frame, comparison)
        replay = Replay(
            comparison, most_rows, folder, asked if out else [], range_rows, saved, given, loaded.bounds
        )
        spread = partial(_spread, read, source.loaded.forecasts, buckets)
        try:
            inputs = [
                *((chunk, None) for chunk in chunks),
                *((None, rows) for rows in added.iter_slices(most_rows)),
            ]
            subtotal = workers.replay(inputs, spread, buckets, replay, progress)
        except ClashError as error:
            clash = located(error, lambda row: source.bad_row(row, "").where)
            raise TableError(
                f"{clash}; otherwise remove one, since a large backtest cannot pass over them"
            ) from None
        sizes = _sizes(subtotal, max_series=comparison.settings.max_series)
        refusals = _refusals(source, subtotal)
        if refusals:
            MostlyRefusedError.check(subtotal.refused, source.height, refusals[0])
        if not subtotal.answered:
            raise TableError("no forecast could be used" + (f": {refusals[0]}" if refusals else ""))
        if out:
            by_range = gather(subtotal.intervals)
            ordered = [
                by_range[key] for key in sorted(by_range, key=lambda key: (asked.index(key[0]), key[1]))
            ]
            workers.write(partial(write_intervals, ordered, most_rows), out)
        if destinations.state:
            workers.write(
                partial(write_state, subtotal.states, destinations.names, destinations.bookmark),
                destinations.state,
            )

    entries = [(key, level) for key in comparison.keys for level in comparison.settings.levels]
    of_given = (((one.model, one.method), level) for one in given for level in filter(None, one.bounds.sides))
    entries += [entry for entry in of_given if subtotal.totals[entry].scored]
    summary = summary_frame(
        (comparison.names(*key), level, subtotal.totals[key, level]) for key, level in entries
    )
    after_timing = len(issue_notes(loaded)) + 1
    notes[after_timing:after_timing] = [*of_sums, *subtotal.weights.notes()]
    if sizes is not None:
        notes += source.series_notes(sizes)
    notes += gap_notes(subtotal.read, subtotal.gaps)
    result = LargeResult(summary, notes, refusals, subtotal.refused + len(source.bad_rows))
    if destinations.report:
        if sizes is not None and sums:
            sizes = sizes.filter(~pl.col("series").is_in(list(sums)).fill_null(False))
        rows = excerpt(source, chunks, sizes, math.ceil(REPORT_ROWS / bulk), workers)
        keywords["sums"] = sums if rows.height == subtotal.read else None  # They need all their members.
        _report(source, rows, subtotal.read, result, methods, keywords).report(destinations.report)
    return result


def _rehearse(loaded: Loaded, methods: Collection[str], keywords: dict[str, Any]) -> list[str]:
    """A backtest of a few rows. It finds wrong settings early, compiles, and gives the notes."""
    every = loaded.frame.height // 20_000 + 1
    rows, origins = loaded.frame.gather_every(every), loaded.origins.gather_every(every)
    if "time" in rows.columns:
        first = rows.select(pl.struct(name for name in IDENTITY if name in rows.columns).is_first_distinct())
        rows, origins = rows.filter(first.to_series()), origins.filter(first.to_series())
    result = backtest_loaded(replace(loaded, data=rows, origins=origins), methods, **keywords)
    weights = MeanWeights().add(trial.mean_weights() for trial in result.trials)
    of_sample = [*gap_notes(rows.height, gaps_of(rows, loaded.forecasts)), *weights.notes()]
    return [note for note in result.notes if note not in of_sample]


def _spread(
    read: Callable[[Any], tuple[pl.DataFrame, Unread]],
    forecasts: Sequence[str],
    buckets: int,
    item: tuple[Any, pl.DataFrame | None],
) -> tuple[dict[int, Block], Subtotal]:
    """A chunk of the input, or else rows of sums, by series."""
    (chunk, rows), subtotal = item, Subtotal()
    if rows is None:
        rows, unread = read(chunk)
        subtotal = Subtotal(read=rows.height, gaps=Counter(gaps_of(rows, forecasts))).refuse(unread)
    return to_blocks(rows, bucket_numbers(series_names(rows), buckets)), subtotal


def _sizes(subtotal: Subtotal, max_series: int) -> pl.DataFrame | None:
    if not subtotal.sizes:
        return None
    sizes = pl.concat(subtotal.sizes).group_by("series").agg(pl.col("count").cast(pl.Int64).sum())
    if sizes.height > max_series:
        raise TableError(f"more than {max_series:,} series; raise max_series")
    return sizes


def _refusals(source: Source, subtotal: Subtotal) -> list[EventError]:
    """Of the input's rows, past which lie those of sums."""
    more = (source.bad_row(row, cause) for row, cause in subtotal.refusals if row < source.height)
    return as_refusals([*source.bad_rows, *more], source.names)[:MOST_LISTED]


def _report(
    source: Source,
    rows: pl.DataFrame,
    read: int,
    whole: LargeResult,
    methods: Collection[str],
    keywords: dict[str, Any],
) -> BacktestResult:
    """The excerpt's backtest, with notes that say what it is and give the figures of all the rows."""
    origins = rows.select(file=0, position=pl.col(ROW) + 1)
    result = backtest_loaded(
        replace(source.loaded, data=rows.drop(ROW), origins=origins), methods, **keywords
    )
    result.refusals, result.notes = whole.refusals, list(whole.notes)
    if rows.height < read:
        series = series_names(rows).n_unique()
        result.notes[:0] = [
            f"This page describes an excerpt: {rows.height:,} of {read:,} rows, from {series:,} "
            "series that were drawn without regard to their results.",
            *map(_over_all_rows, whole.summary_table.drop_nulls("coverage").iter_rows(named=True)),
        ]
    return result


def _over_all_rows(row: dict[str, Any]) -> str:
    name = row["method"] + (f" on {row['model']}" if "model" in row else "")
    means = {"mean width": row["width"], "Winkler score": row["winkler"]}
    return (
        f"Over all rows, {name} at {row['level']:g}% covered {row['coverage']:.1%} "
        f"of {row['scored']:,} actuals"
        + "".join(f", {label} {value:,.4g}" for label, value in means.items() if value is not None)
        + "."
    )
