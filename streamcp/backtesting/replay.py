"""History through an engine, as a table or as a log of events, with each forecast beside its outcome."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamcp.backtesting.summary import path_hits
from streamcp.errors import EventError, SettingsError
from streamcp.events.records import ECHOED, Record
from streamcp.fleet.feeder import Feeder
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import class_key, label_text
from streamcp.ledger.layout import DATED, PROBABILITIES
from streamcp.tables.answers import STATUS
from streamcp.tables.columns import Ints
from streamcp.tables.moments import as_datetimes
from streamcp.tables.process import Progress, process_table
from streamcp.tables.rows import Rows

Spans = Mapping[str, tuple[float, float]]  # by series, the first and last time
OUTCOME = "\n outcome"  # In a slice of a long series, the actuals that stand in other rows.
_BATCH = 10_000


@dataclass
class Replayed:
    rows: pl.DataFrame
    """`series`, `time`, `issued`, `horizon`, `group`, `forecast` and `actual`, as far as known."""
    answers: pl.DataFrame
    """The engine's columns, and `scored`."""
    refusals: list[EventError]


def replay_table(
    fleet: Fleet, table: pl.DataFrame, progress: Progress = None, threads: int | None = None
) -> Replayed:
    refusals: list[EventError] = []
    done = process_table(fleet, table, refusals.append, progress, threads)
    read, rows = done.rows, spelled_rows(done.rows, table)
    if OUTCOME in table.columns:
        rows = rows.with_columns(pl.col("actual").fill_null(table[OUTCOME]))
    elif "time" in read.fields and rows["actual"].has_nulls():
        rows = _share_outcomes(rows)
    first = np.ones(read.count, np.bool_)
    first[done.repeats] = False
    return _finish(
        fleet, rows, done.columns, pl.Series(first), bool(read.flags & DATED), refusals, done.paths
    )


def spelled_rows(read: Rows, table: pl.DataFrame) -> pl.DataFrame:
    """The table's rows as the engine read them, with times as numbers."""
    fields = {"actual": np.full(table.height, math.nan), **read.fields}
    numbers = [name for name in ("time", "issued", "forecast", "actual") if name in fields]
    rows = pl.DataFrame(
        [
            pl.Series("series", read.names or [""], dtype=pl.String).gather(read.series_codes()),
            *(pl.Series(name, fields[name], nan_to_null=True) for name in numbers),
            *(table[name] for name in ("horizon", "group") if name in table.columns),
        ]
    )
    if read.flags & PROBABILITIES and "actual" in table.columns:
        rows = rows.with_columns(actual=table["actual"].cast(pl.String))
    return rows


def _share_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """An outcome settles every forecast for its time, whichever row it stands in."""
    keys = ["series", "time"]
    wanted = rows.filter(pl.col("actual").is_null()).select(keys)
    given = latest_outcomes(rows.join(wanted, on=keys, how="semi"), keys)
    if given.is_empty():
        return rows
    found = rows.select(keys).join(given.select(*keys, "actual"), on=keys, how="left", maintain_order="left")
    return rows.with_columns(rows["actual"].fill_null(found["actual"]))


def latest_outcomes(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """For each key, the row whose actual was given last. The order of the rows has no say."""
    issued = pl.coalesce("issued", "time") if "issued" in rows.columns else pl.col("time")
    return rows.drop_nulls("actual").sort(issued, "actual").unique(keys, keep="last")


def replay_log(fleet: Fleet, events: Sequence[Any], progress: Progress = None) -> Replayed:
    """One row for each forecast, in the log's own order, with the last value of its outcome."""
    if fleet.settings.monitor:
        raise SettingsError("a log's backtest cannot monitor; use a table, or `streamcp run --monitor`")
    feeder, joiner, refusals = Feeder(fleet), _Joiner(fleet), []
    for start in range(0, len(events), _BATCH):
        part = events[start : start + _BATCH]
        batch = feeder.many(part)
        refusals += [
            EventError(error.cause, start + place + 1, part[place]) for place, error in batch.refusals
        ]
        refused, records = (
            {place for place, _ in batch.refusals},
            dict(zip(batch.sources, batch.records, strict=True)),
        )
        for place, event in enumerate(part):
            if place not in refused:
                joiner.take(event, records.get(place))
        if progress:
            progress(len(part))

    is_sets = any(name.startswith("set_") for record in joiner.records[:1] for name in record)
    names = [f"set_{level}" for level in fleet.settings.level_names] if is_sets else fleet.decoder.bound_names
    schema: dict[str, Any] = dict.fromkeys(names, pl.List(pl.String) if is_sets else pl.Float64)
    answers = pl.DataFrame(joiner.records, {**schema, "n": pl.Int64, "status": STATUS}, strict=False)
    rows = joiner.rows(is_sets)
    is_first = pl.struct(pl.exclude("actual")).is_first_distinct() | pl.col("time").is_null()
    first = rows.select(is_first).to_series()
    unused = [name for name in ECHOED[1:] if not rows[name].count()]
    return _finish(fleet, rows.drop(unused), answers, first, joiner.dated, refusals)


class _Joiner:
    """Collects a log's forecasts and outcomes, to score them once the last revision is known."""

    def __init__(self, fleet: Fleet) -> None:
        self.records: list[Record] = []
        self.dated = False
        self._clock = fleet.encoder.clock
        self._keys: list[tuple[str, float | None, float | None]] = []
        self._actuals: dict[object, Any] = {}
        self._open: defaultdict[str, deque[object]] = defaultdict(deque)

    def take(self, event: Mapping[str, Any], record: Record | None) -> None:
        series, time = label_text("series", event.get("series")), self._moment(event, "time")
        key: object = (series, time)
        if record is not None:
            key = len(self.records) if time is None else key
            self.records.append(record)
            self._keys.append((series, time, self._moment(event, "issued")))
            self._open[series].append(key)
        elif time is None:
            waiting = self._open[series]
            while waiting and waiting[0] in self._actuals:
                waiting.popleft()
            key = waiting[0] if waiting else None
        if "actual" in event:
            actual = event["actual"]
            is_missing = actual is None or (isinstance(actual, float) and not math.isfinite(actual))
            self._actuals[key] = self._actuals.get(key) if is_missing else actual

    def _moment(self, event: Mapping[str, Any], name: str) -> float | None:
        if event.get(name) is None:
            return None
        value, dated = self._clock.read(name, event[name])
        self.dated |= dated
        return float(value)

    def rows(self, is_sets: bool) -> pl.DataFrame:
        actuals = [
            self._actuals.get(place if time is None else (series, time))
            for place, (series, time, _) in enumerate(self._keys)
        ]
        keys = pl.DataFrame(
            self._keys, {"series": pl.String, "time": pl.Float64, "issued": pl.Float64}, orient="row"
        )
        return keys.with_columns(
            *(_texts(name, [record.get(name) for record in self.records]) for name in ("horizon", "group")),
            pl.Series("forecast", [record.get("forecast") for record in self.records], pl.Float64),
            _texts("actual", actuals) if is_sets else _numbers("actual", actuals),
        )


def _texts(name: str, values: list[Any]) -> pl.Series:
    return pl.Series(name, [label_text(name, value) or None for value in values], pl.String)


def _numbers(name: str, values: list[Any]) -> pl.Series:
    """Numbers may be quoted."""
    quoted = pl.Series([value if isinstance(value, str) else None for value in values], dtype=pl.String)
    plain = pl.Series(
        name, [None if isinstance(value, str) else value for value in values], pl.Float64, strict=False
    )
    return plain.fill_null(quoted.str.strip_chars().cast(pl.Float64, strict=False))


def _finish(
    fleet: Fleet,
    rows: pl.DataFrame,
    answers: pl.DataFrame,
    first: pl.Series,
    dated: bool,
    refusals: list[EventError],
    paths: Ints | None = None,
) -> Replayed:
    scored = first & rows["actual"].is_not_null() & (answers["status"] != "late").fill_null(False)
    answers = answers.with_columns(scored=scored)
    if paths is not None and "time" in rows.columns:
        answers = answers.hstack(path_hits(rows.hstack(answers), paths, fleet.settings.level_names))
    if dated:
        zone = fleet.settings.timezone or "UTC"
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
