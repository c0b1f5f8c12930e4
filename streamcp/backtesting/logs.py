"""A log of events, replayed in its own order. The ledger says which forecasts each outcome settles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamcp.backtesting.replay import Replayed, scored_replay
from streamcp.errors import EventError, SettingsError, TableError
from streamcp.events.lists import is_list
from streamcp.events.records import ECHOED, Record
from streamcp.events.renaming import Renamer
from streamcp.fleet.feeder import DROPPED, RETRACTED, Feeder
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import class_key, label_text
from streamcp.ledger.layout import DATED, LANDING_FIELDS, OUTCOME_ONLY, REPEAT, REPLACES, TIMELESS_END
from streamcp.tables.answers import STATUS
from streamcp.tables.process import Progress

_BATCH = 10_000


def replay_log(fleet: Fleet, events: Sequence[Any], progress: Progress = None) -> Replayed:
    """One row for each forecast, with the last value of its outcome."""
    if fleet.settings.monitor:
        raise SettingsError("a log's backtest cannot monitor; use a table, or `streamcp run --monitor`")
    feeder, records, refusals = Feeder(fleet), list[Record](), list[EventError]()
    feeder.list_landings()
    for start in range(0, len(events), _BATCH):
        batch = feeder.many(part := events[start : start + _BATCH])
        refusals += [
            EventError(error.cause, start + place + 1, part[place]) for place, error in batch.refusals
        ]
        records += _steps(batch.records, len(records))
        if progress:
            progress(len(part))
    forecasts = _forecasts(pl.DataFrame(feeder.take_landings(), LANDING_FIELDS, orient="row").fill_nan(None))
    if forecasts.height != len(records):
        raise TableError(f"a path was refused after some of its forecasts were taken; see {refusals[0]}")

    is_sets = any(name.startswith("set_") for record in records[:1] for name in record)
    rows = forecasts.select(
        _texts("series", records).fill_null(""),
        pl.when(pl.col("time") > TIMELESS_END).then("time"),
        "issued",
        *(_texts(name, records) for name in ("horizon", "group")),
        pl.Series("forecast", [record.get("forecast") for record in records], pl.Float64),
        _labels(fleet, events, refusals) if is_sets else "actual",
    )
    rows = rows.drop(name for name in ECHOED[1:] if not rows[name].count())
    times = ((name, record.get(name)) for record in records for name in ("time", "issued"))
    dated = next(
        (fleet.encoder.clock.read(*time)[1] & DATED > 0 for time in times if time[1] is not None), False
    )
    answers = pl.DataFrame(records, _schema(fleet, records, is_sets), strict=False)
    paths = (
        np.array([record.get("path", -1) for record in records], np.int64) if "path_n" in answers else None
    )
    return scored_replay(fleet.settings, rows, answers, forecasts["counts"], dated, refusals, paths)


def _steps(records: list[Record], count: int) -> Iterator[Record]:
    """A record for each forecast. Those of a path share a number."""
    for number, record in enumerate(records, count):
        if type(record["status"]) is not list:
            yield record
            continue
        lists = [name for name, value in record.items() if type(value) is list and name != "id"]
        for values in zip(*(record[name] for name in lists), strict=True):
            yield record | dict(zip(lists, values, strict=True), path=number)


def _forecasts(landings: pl.DataFrame) -> pl.DataFrame:
    """Each with its outcome, and whether it `counts`: repeats and replaced forecasts do not."""
    fate = pl.col("fate")
    landings = landings.with_columns(life=(fate == DROPPED).cum_sum().over("series"))
    slot = "series", "life", "time"
    landings = landings.with_columns(pl.col("actual").forward_fill().over(slot))
    last, void = pl.col("actual").last(), pl.col("actual").filter(fate == RETRACTED).last()
    landings = landings.with_columns(pl.when(last.ne_missing(void)).then(last).over(slot))
    successor = pl.when(fate != REPEAT).then(fate).backward_fill().shift(-1)
    is_replaced = successor.over(*slot, "issued", "labels").eq_missing(REPLACES)
    return landings.filter(fate > OUTCOME_ONLY).with_columns(counts=(fate != REPEAT) & ~is_replaced)


def _texts(name: str, records: list[Record]) -> pl.Series:
    return pl.Series(name, [label_text(name, record.get(name)) or None for record in records], pl.String)


def _labels(fleet: Fleet, events: Sequence[Any], refusals: list[EventError]) -> pl.Expr:
    """The ledger holds a class as a number, which this spells as the log does."""
    renamer, refused, spellings = Renamer(fleet.settings.names), {error.position for error in refusals}, {}
    for position, event in enumerate(events, start=1):
        actual: Any = None if position in refused else renamer.rename(event).get("actual")
        for text in (label_text("actual", label) for label in (actual if is_list(actual) else [actual])):
            spellings[class_key(text)] = text
    return pl.col("actual").replace_strict(spellings, default=None, return_dtype=pl.String)


def _schema(fleet: Fleet, records: list[Record], is_sets: bool) -> dict[str, Any]:
    """The columns that a table's rows would gain."""
    schema: dict[str, Any] = {"n": pl.Int64, "status": STATUS}
    if is_sets:
        return {f"set_{level}": pl.List(pl.String) for level in fleet.settings.level_names} | schema
    if book := fleet.paths:
        schema |= dict.fromkeys([*book.band_names, *book.total_names, *book.peak_names], pl.Float64)
        schema |= {"path_n": pl.Int64, "path_status": STATUS}
    chance = ["probability_above"] * any("probability_above" in record for record in records)
    return dict.fromkeys([*fleet.decoder.value_names, *chance], pl.Float64) | schema
