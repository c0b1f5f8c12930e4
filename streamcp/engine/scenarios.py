"""Possible paths for one path's rows of each series, drawn from copies of those series."""

import math
import warnings
from dataclasses import replace

import numpy as np
import polars as pl

from streamcp.errors import EventError, SettingsError, TableError
from streamcp.events.fields import no_distribution
from streamcp.fleet.applying import Application, placed
from streamcp.fleet.fleet import Fleet
from streamcp.kernels.grouping import order_by_code
from streamcp.paths import MAX_STEPS, scenarios
from streamcp.paths.book import past_paths
from streamcp.tables.columns import Floats, Ints
from streamcp.tables.order import order_rows
from streamcp.tables.rows import Rows, read_rows


def draw_scenarios(fleet: Fleet, table: pl.DataFrame, n: int, seed: int) -> Floats:
    settings = fleet.settings
    if settings.sets_only or not fleet.methods.plan.quantiles:
        raise SettingsError(no_distribution(settings, "scenarios"))
    if not fleet.paths:
        raise SettingsError("scenarios rest on past paths, which an engine keeps only with paths=True")
    rows = read_rows(fleet, table.drop("actual", "threshold", strict=False))
    order, _ = order_rows(rows)
    _raise_first(rows.refusals)
    paths = _paths(rows)
    scenarios.check_request(n, seed, rows.count)

    percents = tuple((100 * scenarios.GRID).tolist())
    copy = Fleet(replace(settings, quantiles=percents, paths=False, monitor=False), fleet.methods.plan)
    if fleet.methods.has_ensembles:
        copy.methods.bind_ensembles()
    runner, pasts, steps, columns = copy.new_runner(), {}, list[int](), np.empty(rows.count, np.int64)
    for name in fleet.each(paths):
        if name in fleet.store.indices:
            copy.store.load(name, fleet.store.dump(name))
            copy.set_limits(runner, copy.store.indices[name])
        issued, own = paths[name]
        times, firsts, places = np.unique(rows.fields["time"][own], return_index=True, return_inverse=True)
        pasts[name] = past_paths(runner, copy.store, name, issued, times)
        columns[own] = len(steps) + places
        steps += own[firsts].tolist()
    with placed(copy, rows) as indices:
        application = Application(copy, rows, indices, order)
        application.aim(runner).apply(runner.address, 0, rows.count)
    _raise_first(application.refusals())
    quantiles = scenarios.margins(
        application.answers[2 + 2 * len(settings.levels) :][: len(percents), steps].T
    )
    name = min(pasts, key=lambda name: len(pasts[name].ages))
    if (count := len(pasts[name].ages)) < scenarios.FEWEST_PATHS:
        subject = f"series {name!r}" if name else "the series"
        warnings.warn(
            f"{subject} is warming up: {count} paths of this length have settled, and until "
            f"{scenarios.FEWEST_PATHS} have, scenarios assume how its errors move together",
            stacklevel=3,
        )
    return scenarios.draw(list(pasts.values()), quantiles, int(n), int(seed)).take(columns, axis=1)


def _raise_first(refusals: dict[int, str]) -> None:
    for row in sorted(refusals):
        raise EventError(refusals[row], row + 1, unit="row")


def _paths(rows: Rows) -> dict[str, tuple[float, Ints]]:
    """Each series' issue time, or NaN, and its rows. They are sorted, so that the rows' order has no say."""
    if not rows.count or rows.absent is not None or not {"time", "forecast"} <= rows.fields.keys():
        raise TableError(
            "scenarios need the rows of one path for each series, each with a time and a forecast"
        )
    codes, paths = rows.series_codes(), {}
    by_series = np.split(order_by_code(codes), np.bincount(codes).cumsum()[:-1])
    for name, own in zip(rows.names, by_series, strict=True):
        issued = np.unique(rows.fields["issued"][own] if "issued" in rows.fields else math.nan)
        if len(issued) > 1:
            raise TableError(
                f"scenarios need the rows of one path for each series, but {repr(name) if name else 'these'} "
                f"{'has' if name else 'have'} {len(issued):,} issue times; pass those of one issue"
            )
        if len(own) > MAX_STEPS:
            raise TableError(f"a path holds up to {MAX_STEPS:,} rows, not {len(own):,}")
        paths[name] = float(issued[0]), own
    return dict(sorted(paths.items()))
