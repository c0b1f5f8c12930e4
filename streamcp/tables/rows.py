"""Reads a whole table into the fields of events."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.fields import CONTEXT_NUMBERS, ENTRIES, MAX_PROBABILITY_SUM, MAX_VALUE, clock_objection
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import CellKeys, class_key, label_text
from streamcp.ledger.layout import DATED, HAS_CONTEXT, HAS_FORECAST, HAS_OUTCOME, PROBABILITIES, TABLE_ROW
from streamcp.methods.base.keys import text_key
from streamcp.tables.columns import (
    Floats,
    Ints,
    Mask,
    Refusals,
    convert,
    distinct,
    floats,
    refuse_outside,
)
from streamcp.tables.issue_times import TimeGrid, counts_steps, distinct_times, leads_of
from streamcp.tables.moments import localise, read_moments, utc_offsets

# A table may be one slice of a series that is too long for memory. These columns then hold what depends on
# the other slices: the instants of local times, and the issue times that horizons imply.
PLACED = {"time": "\n time", "issued": "\n issued"}
IMPLIED = "\n implied"


@dataclass
class Rows:
    """A table's events. A field is an array, or one number for all rows."""

    count: int
    names: list[str] = field(default_factory=lambda: [""])
    codes: Ints | None = None  # Each row's place in `names`, if there are several.
    fields: dict[str, Floats] = field(default_factory=dict)
    flags: int = TABLE_ROW
    items: dict[str, tuple[float, Floats]] = field(default_factory=dict)  # Key and values, by name.
    absent: Mask | None = None  # Rows without a forecast, if there are any.
    blank: Mask | None = None  # Rows that say nothing, which are passed over.
    refusals: Refusals = field(default_factory=Refusals)

    def series_codes(self) -> Ints:
        return np.zeros(self.count, np.int64) if self.codes is None else self.codes

    def cell_keys(self) -> list[Ints | Floats]:
        return [self.series_codes(), *([self.fields["labels"]] if "labels" in self.fields else [])]


def read_rows(fleet: Fleet, table: pl.DataFrame, count_steps: bool = True) -> Rows:
    rows = Rows(table.height)
    for struct, prefix in (("x", "x_"), ("probabilities", "p_")):
        if isinstance(table.schema.get(struct), pl.Struct):
            table = table.with_columns(pl.col(struct).name.prefix_fields(prefix)).unnest(struct)
    if "series" in table.columns:
        _read_series(rows, table["series"])
    if "forecast" not in table.columns and any(name.startswith("p_") for name in table.columns):
        _read_probabilities(fleet, rows, table)
    else:
        _read_numbers(fleet, rows, table)
    _read_times(fleet, rows, table)
    if IMPLIED in table.columns:
        rows.fields["issued"] = floats(table[IMPLIED])
    elif (
        count_steps
        and {"time", "horizon"} <= rows.fields.keys()
        and counts_steps(rows.fields["horizon"]).any()
    ):
        grid = TimeGrid([distinct_times(rows.series_codes(), rows.fields["time"])])
        rows.fields["issued"] = grid.issue_times(rows.series_codes(), rows.fields)
    if rows.absent is not None:
        _find_blanks(rows, rows.absent, outcomes_only="forecast" not in table.columns and not rows.items)
    rows.flags |= HAS_CONTEXT | HAS_FORECAST | (HAS_OUTCOME if "actual" in rows.fields else 0)
    return rows


def _find_blanks(rows: Rows, absent: Mask, outcomes_only: bool) -> None:
    """A row without a forecast or an actual is a missing outcome, if it says which. Others are padding."""
    blank = absent & np.isnan(rows.fields.get("actual", math.nan))
    passed_over = [row for row in rows.refusals if blank[row]]
    for row in passed_over:
        del rows.refusals[row]
    if "actual" in rows.fields and ("time" in rows.fields or outcomes_only):
        blank[:] = False
        blank[passed_over] = True
    rows.blank = blank if blank.any() else None


def _read_series(rows: Rows, column: pl.Series) -> None:
    codes, values = distinct(column)
    texts = convert(codes, values, lambda value: label_text("series", value), "", rows.refusals)
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    rows.names = list(places)
    if len(places) > 1:
        rows.codes = codes if len(places) == len(texts) else np.array([places[text] for text in texts])[codes]


def _read_numbers(fleet: Fleet, rows: Rows, table: pl.DataFrame) -> None:
    plan, fields = fleet.methods.plan, rows.fields
    for name in CONTEXT_NUMBERS:
        if name in table.columns and name in plan.needs + plan.reads:
            fields[name] = floats(table[name])
            refuse_outside(name, fields[name], rows.refusals, CONTEXT_NUMBERS[name].lowest)
        elif name in plan.needs:
            raise TableError(f"method {fleet.settings.method} needs a column {name!r}")
    if "forecast" in table.columns:
        fields["forecast"] = floats(table["forecast"])
    elif "lower" in plan.needs:
        fields["forecast"] = (fields["lower"] + fields["upper"]) / 2
    elif "actual" in table.columns:
        fields["forecast"] = np.full(rows.count, math.nan)
    else:
        raise TableError("the table needs a column named forecast, or actual, or both")
    if not refuse_outside("forecast", fields["forecast"], rows.refusals):
        rows.absent = np.isnan(fields["forecast"])
    for name in plan.needs:
        lacking = np.isnan(fields[name]) & ~np.isnan(fields["forecast"])
        rows.refusals.add(lacking, f"method {fleet.settings.method} needs {name} with each forecast")
    if "actual" in table.columns:
        actual = fields["actual"] = floats(table["actual"])
        if rows.count and not (actual.min() >= -MAX_VALUE and actual.max() <= MAX_VALUE):
            fields["actual"] = np.where(np.isinf(actual), math.nan, actual)
            refuse_outside("actual", fields["actual"], rows.refusals)
    if "series_key" in plan.reads:
        fields["series_key"] = np.array([text_key(name) for name in rows.names])[rows.series_codes()]
    if "x" in plan.reads:
        for name, values in _prefixed(table, "x_").items():
            refuse_outside(f"x_{name}", values, rows.refusals)
            rows.items[name] = text_key(name), values


def _prefixed(table: pl.DataFrame, prefix: str) -> dict[str, Floats]:
    names = sorted(name for name in table.columns if name.startswith(prefix))
    if len(names) > ENTRIES["x"].most:
        raise TableError(f"the table has more than {ENTRIES['x'].most:,} {prefix}* columns")
    return {name.removeprefix(prefix): floats(table[name]) for name in names}


def _read_probabilities(fleet: Fleet, rows: Rows, table: pl.DataFrame) -> None:
    try:
        fleet.encoder.require_sets()
    except EventError as error:
        raise TableError(error.cause) from None
    rows.flags |= PROBABILITIES
    total, absent = np.zeros(rows.count), np.ones(rows.count, np.bool_)
    for label, values in _prefixed(table.drop("p_value", strict=False), "p_").items():
        refuse_outside(f"the probability of {label!r}", values, rows.refusals, 0.0, MAX_PROBABILITY_SUM)
        rows.items[label] = class_key(label), values
        total += np.nan_to_num(values)
        absent &= np.isnan(values)
    if len({key for key, _ in rows.items.values()}) < len(rows.items):
        raise TableError("the probability columns name one label twice")
    rows.refusals.add(
        total > MAX_PROBABILITY_SUM, lambda row: f"the probabilities add up to {total[row]:g}, not 1"
    )
    rows.absent = absent if absent.any() else None
    if "actual" in table.columns:
        codes, labels = distinct(table["actual"])
        texts = convert(codes, labels, lambda value: label_text("actual", value), "", rows.refusals)
        rows.fields["actual"] = np.array([class_key(text) if text else math.nan for text in texts])[codes]


def _read_labels(fleet: Fleet, rows: Rows, table: pl.DataFrame, without_horizon: Mask | None = None) -> None:
    if "horizon" not in table.columns and "group" not in table.columns:
        return
    nothing = np.zeros(rows.count, np.int64), [None]
    horizon_codes, horizons = distinct(table["horizon"]) if "horizon" in table.columns else nothing
    group_codes, groups = distinct(table["group"]) if "group" in table.columns else nothing
    if without_horizon is not None:
        horizon_codes, horizons = np.where(without_horizon, len(horizons), horizon_codes), [*horizons, None]
    codes, pairs = distinct(pl.Series(horizon_codes * len(groups) + group_codes))

    def read(pair: int) -> CellKeys:
        return fleet.store.labels.keys(horizons[pair // len(groups)], groups[pair % len(groups)])

    keys = np.array(convert(codes, pairs, read, CellKeys(0.0, 0.0, math.nan), rows.refusals)).reshape(-1, 3)
    rows.fields.update({name: keys[codes, place] for place, name in enumerate(CellKeys._fields)})


def _read_times(fleet: Fleet, rows: Rows, table: pl.DataFrame) -> None:
    settings, fields = fleet.settings, rows.fields
    _read_labels(fleet, rows, table)
    present = [
        name
        for name in PLACED
        if PLACED[name] in table.columns or (name in table.columns and table[name].count())
    ]
    if "time" not in present:
        if rows.count and (settings.delay or present):
            raise TableError(
                "a delay or an issued column needs a time column, to tell when outcomes are known"
            )
        return
    moments = {name: read_moments(table[name], settings, rows.refusals) for name in present if name in table}
    dated = moments["time"].dated
    if any(column.dated != dated for column in moments.values()):
        raise TableError("time and issued must both be dates or both be plain numbers")
    if dated in clock_objection(settings):
        raise TableError(clock_objection(settings)[dated])
    rows.flags |= DATED if dated else 0
    for name, column in moments.items():
        fields[name] = column.values
        if settings.timezone and np.any(column.naive):
            other = next((moments[other].values for other in moments if other != name), None)
            fields[name] = localise(name, column, settings.timezone, rows.cell_keys(), other, rows.refusals)
    fields.update({name: floats(table[PLACED[name]]) for name in PLACED if PLACED[name] in table.columns})
    if math.isnan(fields["time"].min()):
        rows.refusals.add(np.isnan(fields["time"]), "the row has no time")
    if dated and "horizon" in table.columns and (leads := leads_of(table["horizon"])) is not None:
        given = fields.get("issued", math.nan)
        fields["issued"] = np.where(np.isnan(given), fields["time"] - leads, given)
    if dated and settings.timezone and "utc_offset" in fleet.methods.plan.reads:
        fields["utc_offset"] = utc_offsets(fields["time"], settings.timezone)
    if settings.by and "issued" in fields:
        lead = fields["time"] - fields["issued"]
        fields["lead"] = np.where(np.isnan(lead), -math.inf, lead)
        _read_labels(fleet, rows, table, without_horizon=~np.isnan(lead))
