"""Reads a whole table into the fields of events."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events.columns import Columns
from streamcp.events.contexts import add_calendar, add_labels, add_series_keys, void_marks
from streamcp.events.fields import (
    ANY_NUMBER,
    MAX_PROBABILITY_SUM,
    MIXED_CLOCKS,
    clock_objection,
    needs_objection,
    no_distribution,
    sum_objection,
)
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import class_key, label_text
from streamcp.ledger.layout import DATED, HAS_CONTEXT, HAS_FORECAST, HAS_OUTCOME, PROBABILITIES, TABLE_ROW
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
from streamcp.tables.entries import columns_of, flattened, medians, read_entries
from streamcp.tables.issue_times import TimeGrid, counts_steps, distinct_times, earlier_times, leads_of
from streamcp.tables.moments import OFFSET, localise, read_moments
from streamcp.tables.whole import Whole

TIMES = ("time", "issued")


@dataclass
class Rows(Columns):
    """A table's batch."""

    absent: Mask | None = None  # Rows without a forecast, if there are any.
    blank: Mask | None = None  # Rows that say nothing, which are passed over.
    marked: Mask | None = None  # Rows whose actual was one of the marks for a missing reading.
    is_one_issue: bool = False  # Forecasts without issue times or actuals, taken as made together.
    refusals: Refusals = field(default_factory=Refusals)

    def cell_keys(self) -> list[Ints | Floats]:
        return [self.series_codes(), *([self.fields["labels"]] if "labels" in self.fields else [])]


def read_rows(
    fleet: Fleet, table: pl.DataFrame, count_steps: bool = True, whole: Whole | None = None
) -> Rows:
    rows = Rows(table.height, flags=TABLE_ROW)
    table = flattened(table)
    if "series" in table.columns:
        _read_series(rows, table["series"])
    has_numbers = "forecast" in table.columns or bool(columns_of(table, "quantiles"))
    if not has_numbers and columns_of(table, "probabilities"):
        _read_probabilities(fleet, rows, table)
    else:
        _read_numbers(fleet, rows, table)
    rows.marked = void_marks(fleet.encoder, rows)
    kinds = _read_times(fleet, rows, table, whole)
    if whole and whole.grid:
        rows.fields["issued"] = whole.grid.issue_times(rows.series_codes(), rows.fields)
    elif (
        count_steps
        and {"time", "horizon"} <= rows.fields.keys()
        and counts_steps(rows.fields["horizon"]).any()
    ):
        codes = rows.series_codes()
        earlier = earlier_times(fleet.store, rows.names, codes, rows.fields)
        grid = TimeGrid([distinct_times(codes, rows.fields["time"]), *earlier])
        rows.fields["issued"] = grid.issue_times(codes, rows.fields)
    if rows.absent is not None:
        _find_blanks(rows, rows.absent, outcomes_only=not (has_numbers or rows.items))
    _set_flags(rows, kinds, whole.last_actual if whole else None)
    if fleet.paths and not (rows.flags & PROBABILITIES or {"issued", "horizon"} & set(table.columns)):
        rows.is_one_issue = bool(np.isnan(rows.fields.get("actual", math.nan)).all())
        if not (rows.is_one_issue or (rows.absent is not None and rows.absent.all())):
            raise TableError(
                "a path is the forecasts that were issued together, so paths need an issued column, "
                'or a rule such as --issued-at "10:00 day before"'
            )
    return rows


def _set_flags(rows: Rows, kinds: Ints | int, last_actual: float | None) -> None:
    shared = rows.flags | HAS_CONTEXT | HAS_FORECAST | (HAS_OUTCOME if "actual" in rows.fields else 0)
    flags = shared | kinds
    if rows.absent is not None:
        flags = np.where(rows.absent, flags & ~(HAS_FORECAST | PROBABILITIES), flags)
    if {"time", "actual"} <= rows.fields.keys() and (empty := np.isnan(rows.fields["actual"])).any():
        # An empty cell beside a forecast, after its series' last actual, is not missing. It is still to come.
        time, codes, last = rows.fields["time"], rows.series_codes(), np.full(len(rows.names), -math.inf)
        np.fmax.at(last, codes[~empty], time[~empty])
        awaited = time > (last[codes] if last_actual is None else last_actual)
        awaited &= True if rows.marked is None else ~rows.marked
        flags = np.where(awaited & (flags & HAS_FORECAST > 0), flags & ~HAS_OUTCOME, flags)
    rows.flags = shared | int(np.bitwise_or.reduce(flags, axis=None))
    if isinstance(flags, np.ndarray):
        rows.fields["flags"] = flags.astype(np.float64)


def _find_blanks(rows: Rows, absent: Mask, outcomes_only: bool) -> None:
    """A row without a forecast or an actual is a missing outcome, if it says which. Others are padding."""
    blank = absent & np.isnan(rows.fields.get("actual", math.nan))
    blank &= True if rows.marked is None else ~rows.marked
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
    for _, name, allowed in fleet.encoder.context_numbers:
        if name in table.columns:
            fields[name] = floats(table[name])
            refuse_outside(name, fields[name], rows.refusals, allowed)
        elif name in plan.needs:
            raise TableError(f"method {fleet.settings.method} needs a column {name!r}")
    if not plan.quantiles and not np.isnan(fields.pop("threshold", math.nan)).all():
        raise TableError(no_distribution(fleet.settings, "a threshold"))
    for name in fleet.encoder.entry_fields:
        read_entries(name, table, rows)
    if any(key < 1 for key, _ in rows.items.values()):
        fleet.methods.bind_ensembles()
    fields["forecast"] = _read_forecasts(rows, table, from_sides="lower" in plan.needs)
    if not refuse_outside("forecast", fields["forecast"], rows.refusals):
        rows.absent = np.isnan(fields["forecast"])
    for name in plan.needs:
        lacking = np.isnan(fields[name]) & ~np.isnan(fields["forecast"])
        rows.refusals.add(lacking, needs_objection(fleet.settings, name))
    if "actual" in table.columns:
        actual = fields["actual"] = floats(table["actual"])
        if rows.count and not (actual.min() >= ANY_NUMBER.lowest and actual.max() <= ANY_NUMBER.highest):
            fields["actual"] = np.where(np.isinf(actual), math.nan, actual)
            refuse_outside("actual", fields["actual"], rows.refusals)
    add_series_keys(fleet.encoder, rows)


def _read_forecasts(rows: Rows, table: pl.DataFrame, from_sides: bool) -> Floats:
    """The forecasts, or what stands in for them. NaN where there is neither."""
    has_quantiles = bool(columns_of(table, "quantiles"))
    if "forecast" in table.columns:
        forecasts = floats(table["forecast"])
    elif from_sides and not has_quantiles:
        return (rows.fields["lower"] + rows.fields["upper"]) / 2
    elif has_quantiles or "actual" in table.columns:
        forecasts = np.full(rows.count, math.nan)
    else:
        raise TableError("the table needs a column named forecast, or actual, or both")
    if has_quantiles and (lacking := np.isnan(forecasts)).any():
        forecasts, own = forecasts.copy(), Columns(int(lacking.sum()))
        read_entries("quantiles", table.filter(lacking), own)
        forecasts[lacking] = medians(sorted(own.items.values(), key=lambda item: item[0]), own.refusals)
        places = np.flatnonzero(lacking)
        rows.refusals.update({int(places[row]): cause for row, cause in own.refusals.items()})
    return forecasts


def _read_probabilities(fleet: Fleet, rows: Rows, table: pl.DataFrame) -> None:
    try:
        fleet.encoder.require_sets()
    except EventError as error:
        raise TableError(error.cause) from None
    rows.flags |= PROBABILITIES
    read_entries("probabilities", table, rows)
    total, absent = np.zeros(rows.count), np.ones(rows.count, np.bool_)
    for _, values in rows.items.values():
        total += np.nan_to_num(values)
        absent &= np.isnan(values)
    rows.refusals.add(total > MAX_PROBABILITY_SUM, lambda row: sum_objection(total[row]))
    rows.absent = absent if absent.any() else None
    if "actual" in table.columns:
        codes, labels = distinct(table["actual"])
        texts = convert(codes, labels, lambda value: label_text("actual", value), "", rows.refusals)
        rows.fields["actual"] = np.array([class_key(text) if text else math.nan for text in texts])[codes]


def _read_labels(fleet: Fleet, rows: Rows, table: pl.DataFrame) -> None:
    horizon, group = (
        distinct(table[name]) if name in table.columns else None for name in ("horizon", "group")
    )
    add_labels(fleet.encoder, rows, horizon, group)


def _read_times(fleet: Fleet, rows: Rows, table: pl.DataFrame, whole: Whole | None) -> Ints | int:
    """Returns the flags that say what kind of times each row has."""
    settings, fields = fleet.settings, rows.fields
    _read_labels(fleet, rows, table)
    present = [name for name in TIMES if name in table and table[name].count()]
    if whole and rows.count and "time" in table and "time" not in present:
        present.insert(0, "time")  # These rows lack their times, unlike those of a table that has none.
    if "time" not in present:
        if rows.count and (settings.delay or present):
            raise TableError(
                "a delay or an issued column needs a time column, to tell when outcomes are known"
            )
        return 0
    moments = {name: read_moments(table[name], settings, rows.refusals) for name in present}
    dated = moments["time"].dated
    if any(column.dated != dated for column in moments.values()):
        raise TableError(MIXED_CLOCKS)
    if dated in clock_objection(settings):
        raise TableError(clock_objection(settings)[dated])
    rows.flags |= DATED if dated else 0
    if OFFSET in table.columns:
        moments["time"].has_offset = (table[OFFSET].to_physical() != 0).fill_null(False).to_numpy()
    kinds = moments["time"].kinds(fleet.encoder.clock)
    if "issued" in moments:
        of_issue = moments["issued"].kinds(fleet.encoder.clock)
        kinds = kinds | (of_issue if rows.absent is None else np.where(rows.absent, 0, of_issue))
    for name, column in moments.items():
        fields[name] = column.values
        if settings.timezone and np.any(column.naive):
            other = next((moments[other].values for other in moments if other != name), None)
            fields[name] = localise(name, column, settings.timezone, rows.cell_keys(), other, rows.refusals)
    if whole:
        whole.place(table, fields)
    if math.isnan(fields["time"].min()):
        rows.refusals.add(np.isnan(fields["time"]), "the row has no time")
    if dated and "horizon" in table.columns and (leads := leads_of(table["horizon"])) is not None:
        given = fields.get("issued", math.nan)
        fields["issued"] = np.where(np.isnan(given), fields["time"] - leads, given)
    add_calendar(fleet.encoder, rows, dated)
    if "lead" in fields:
        _read_labels(fleet, rows, table)
    return kinds
