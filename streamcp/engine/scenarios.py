"""Possible paths for one path's rows, drawn from a copy of their series."""

import math
import warnings
from dataclasses import replace

import numpy as np
import polars as pl

from streamcp.errors import EventError, FeedWarning, SettingsError, TableError
from streamcp.events.fields import no_distribution
from streamcp.fleet.fleet import Fleet
from streamcp.paths import MAX_STEPS
from streamcp.tables.columns import Floats
from streamcp.tables.process import process_table
from streamcp.tables.rows import Rows, read_rows


def draw_scenarios(fleet: Fleet, table: pl.DataFrame, n: int, seed: int) -> Floats:
    settings = fleet.settings
    if settings.sets_only or not fleet.methods.plan.quantiles:
        raise SettingsError(no_distribution(settings, "scenarios"))
    if not fleet.paths:
        raise SettingsError("scenarios rest on past paths, which an engine keeps only with paths=True")
    table = table.drop("actual", "threshold", strict=False)
    rows = read_rows(fleet, table)
    issued, name = _issue_time(rows), rows.names[0]

    def quantiles_at(probabilities: Floats) -> Floats:
        percents = tuple((100 * probabilities).tolist())
        copy = Fleet(replace(settings, quantiles=percents, paths=False, monitor=False), fleet.methods.plan)
        if fleet.methods.has_ensembles:
            copy.methods.bind_ensembles()
        if name in fleet.store.indices:
            copy.store.load(name, fleet.store.dump(name))
        with warnings.catch_warnings(action="ignore", category=FeedWarning):
            return process_table(copy, table).columns.select(copy.settings.quantile_names).to_numpy()

    return fleet.paths.scenarios(
        fleet.store.indices.get(name), issued, rows.fields["time"], quantiles_at, n, seed
    )


def _issue_time(rows: Rows) -> float:
    """NaN if the rows have none. Raises unless they are one path."""
    for row in sorted(rows.refusals):
        raise EventError(rows.refusals[row], row + 1, unit="row")
    if not rows.count or rows.absent is not None or not {"time", "forecast"} <= rows.fields.keys():
        raise TableError("scenarios need the rows of one path, each with a time and a forecast")
    issued = np.unique(rows.fields.get("issued", math.nan))
    if len(rows.names) > 1 or len(issued) > 1:
        raise TableError(
            f"scenarios need the rows of one path, but these have {len(rows.names):,} series "
            f"and {len(issued):,} issue times; pass those of one series and one issue"
        )
    if rows.count > MAX_STEPS:
        raise TableError(f"a path holds up to {MAX_STEPS:,} rows, not {rows.count:,}")
    return float(issued[0])
