"""A table of history through an engine, with each forecast beside its outcome."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamcp.backtesting.summary import path_hits
from streamcp.errors import EventError
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import class_key
from streamcp.ledger.layout import DATED, PROBABILITIES
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Ints
from streamcp.tables.moments import as_datetimes
from streamcp.tables.process import Progress, process_table
from streamcp.tables.rows import Rows
from streamcp.tables.whole import Whole

Spans = Mapping[str, tuple[float, float]]  # by series, the first and last time
SLOT = ["series", "time"]  # An outcome settles every forecast that shares these, whichever row it stands in.


@dataclass
class Replayed:
    rows: pl.DataFrame
    """`series`, `time`, `issued`, `horizon`, `group`, `forecast`, `capacity` and `actual`, if known."""
    answers: pl.DataFrame
    """The engine's columns, and `scored`."""
    refusals: list[EventError]


def replay_table(
    fleet: Fleet, table: pl.DataFrame, progress: Progress, threads: int | None, whole: Whole | None
) -> Replayed:
    """Gaps give no warning, since the summary tells of them."""
    refusals: list[EventError] = []
    done = process_table(fleet, table, refusals.append, progress, threads, warns_of_gaps=False, whole=whole)
    read, rows = done.rows, spelled_rows(done.rows, table)
    if "time" in read.fields and rows["actual"].has_nulls():
        outcomes = whole.outcomes if whole else None
        if outcomes is None:
            outcomes = latest_outcomes(rows.join(rows.filter(pl.col("actual").is_null()), SLOT, "semi"))
        rows = rows.with_columns(rows["actual"].fill_null(actuals_for(rows, outcomes)))
    first = np.ones(read.count, np.bool_)
    first[done.repeats] = False
    return scored_replay(
        fleet.settings, rows, done.columns, pl.Series(first), bool(read.flags & DATED), refusals, done.paths
    )


def spelled_rows(read: Rows, table: pl.DataFrame) -> pl.DataFrame:
    """The table's rows as the engine read them, with times as numbers."""
    fields = {"actual": np.full(table.height, math.nan), **read.fields}
    numbers = [name for name in ("time", "issued", "forecast", "capacity", "actual") if name in fields]
    rows = pl.DataFrame(
        [
            pl.Series("series", read.names or [""], dtype=pl.String).gather(read.series_codes()),
            *(pl.Series(name, fields[name], nan_to_null=True) for name in numbers),
            *(table[name] for name in ("horizon", "group") if name in table.columns),
        ]
    )
    if read.flags & PROBABILITIES and "actual" in table.columns:
        rows = rows.with_columns(actual=table["actual"].cast(pl.String).set(rows["actual"].is_null(), None))
    return rows


def actuals_for(rows: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    """Each row's actual among the outcomes, of which the last counts."""
    last = outcomes.select(*SLOT, "actual").drop_nulls().unique(SLOT, keep="last")
    return rows.select(SLOT).join(last, on=SLOT, how="left", maintain_order="left")["actual"]


def latest_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """For each series and time, the row whose actual was given last. The order of the rows has no say."""
    issued = pl.coalesce("issued", "time") if "issued" in rows.columns else pl.col("time")
    return rows.drop_nulls("actual").sort(issued, "actual").unique(SLOT, keep="last")


def scored_replay(
    settings: Settings,
    rows: pl.DataFrame,
    answers: pl.DataFrame,
    first: pl.Series,
    dated: bool,
    refusals: list[EventError],
    paths: Ints | None,
) -> Replayed:
    """`first` is false for the rows that only repeat another, and `paths` numbers each row's path."""
    scored = first & rows["actual"].is_not_null() & (answers["status"] != "late").fill_null(False)
    answers = answers.with_columns(scored=scored)
    if paths is not None:
        answers = answers.hstack(path_hits(rows.hstack(answers), paths, settings.level_names))
    if dated:
        zone = settings.timezone or "UTC"
        times = [name for name in ("time", "issued") if name in rows.columns]
        rows = rows.with_columns(as_datetimes(rows[name].to_numpy(), zone).alias(name) for name in times)
    return Replayed(rows, answers, refusals)


def without_trained(replayed: Replayed, trained: Spans) -> Replayed:
    """The rows that a model was trained on are not scored."""
    if "time" not in replayed.rows.columns:
        return replayed
    time = pl.col("time").dt.epoch("us") if replayed.rows["time"].dtype.is_temporal() else pl.col("time")
    # A model of one unnamed series may be of any here, as when files are named only by being many.
    unnamed = trained[""] if list(trained) == [""] else (None, None)
    start, end = (
        pl.col("series").replace_strict(
            {name: float(span[side]) for name, span in trained.items()},
            default=unnamed[side],
            return_dtype=pl.Float64,
        )
        for side in (0, 1)
    )
    unseen = replayed.rows.select(~time.is_between(start, end).fill_null(False)).to_series()
    return replace(replayed, answers=replayed.answers.with_columns(pl.col("scored") & unseen))


def with_set_measures(rows: pl.DataFrame, level_names: Sequence[str]) -> pl.DataFrame:
    """Add `hit_90` and `size_90` beside each `set_90`."""
    columns = [rows[f"set_{name}"] for name in level_names]
    texts = pl.concat([rows["actual"], columns[-1].explode(empty_as_null=True)]).drop_nulls().unique()
    keys = {text: class_key(text) for text in texts}

    def keyed(text: pl.Expr) -> pl.Expr:
        return text.replace_strict(keys, default=None, return_dtype=pl.Float64)

    return rows.with_columns(
        measure
        for name in level_names
        for measure in (
            pl.col(f"set_{name}")
            .list.eval(keyed(pl.element()))
            .list.contains(keyed(pl.col("actual")))
            .alias(f"hit_{name}"),
            pl.col(f"set_{name}").list.len().cast(pl.Float64).alias(f"size_{name}"),
        )
    )
