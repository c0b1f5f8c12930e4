"""Portfolios: the sum of several series as a series of its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamcp.errors import EventError, SettingsError, TableError
from streamcp.events.fields import ANY_NUMBER, ENTRIES, MAX_VALUE, missing_marks, read_number
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import label_text
from streamcp.ledger.outcomes import known_outcomes, known_times
from streamcp.settings.settings import Settings
from streamcp.tables.columns import floats, texts
from streamcp.tables.moments import OFFSET
from streamcp.tables.rows import read_rows

Sums = Mapping[str, Mapping[Any, float] | Iterable[object] | str]
"""Each sum's name and its members, with or without their weights, or "*" for every series."""
Members = dict[str, dict[str, float]]
SUM_ORDER = ["\n sum", "\n issued at", "\n time at", "\n labels"]
_QUANTILES = (ENTRIES["quantiles"].prefix, "quantiles")
_LABELS = ("series", "time", "issued", "horizon", "group", OFFSET)
_ROW, _CELL, _RUN = "\n row", "\n cell", "\n run"
_SLOT, _VALUES = ["series", "time"], ("forecast", "actual")


def members_of(sums: Sums, series: Collection[str], must_exist: bool = True) -> Members:
    """The members' weights, by name and in one order, for a table that has these series."""
    found = {}
    for name, given in sums.items():
        listed = [given] if isinstance(given, str) else list(given)
        if isinstance(given, Mapping):
            members = {label_text("series", member): _weight(name, given[member]) for member in given}
        else:
            members = dict.fromkeys(
                series if listed == ["*"] else (label_text("series", m) for m in listed), 1.0
            )
        if name in series:
            raise TableError(f"the sum {name!r} has the name of a series; choose another")
        if not listed:
            raise SettingsError(f"the sum {name!r} has no members")
        if must_exist and (unknown := [member for member in members if member not in series]):
            raise TableError(f"the sum {name!r} names {unknown[0]!r}, but there is no such series")
        found[name] = dict(sorted(members.items()))
    return found


def _weight(name: str, given: object) -> float:
    try:
        weight = read_number(f"a weight in the sum {name!r}", given)
    except EventError as error:
        raise SettingsError(error.cause) from None
    if not weight:
        raise SettingsError(f"a weight in the sum {name!r} is 0; leave that member out")
    return weight


def with_sum_limits(settings: Settings, members: Members) -> Settings:
    """Each sum lies between the least and the most that its members' limits allow."""
    found = {}
    for name, weights in members.items():
        ends = [sorted(weight * limit for limit in settings.limits_of()) for weight in weights.values()]
        lowest, highest = (sum(end[side] for end in ends) for side in (0, 1))
        if (lowest, highest) != settings.limits_of() and ends:
            found[name] = tuple(
                None if abs(limit) > MAX_VALUE else limit + 0.0 for limit in (lowest, highest)
            )
    chosen = settings.chosen | {"sum_limits"} if found else settings.chosen - {"sum_limits"}
    return replace(settings, sum_limits=found or None, chosen=chosen)  # type: ignore[arg-type]


def with_sums(
    table: pl.DataFrame, sums: Sums, settings: Settings, forecasts: Sequence[str] = ("forecast",)
) -> pl.DataFrame:
    """A table in the engine's names, followed by the rows of its sums."""
    table = summable(table, settings, forecasts)
    members = members_of(sums, set(table["series"].fill_null("").unique()), must_exist=False)
    return pl.concat([table, sum_rows(table, members, settings, forecasts).sort(SUM_ORDER).drop(SUM_ORDER)])


def sum_notes(members: Members, rows: pl.DataFrame) -> list[str]:
    return [
        f"{name} is the {'sum' if set(own.values()) <= {1} else 'weighted sum'} of {len(own):,} series, "
        f"in the {(rows['series'] == name).sum():,} rows for which all of them have a value."
        for name, own in members.items()
    ]


def summable(table: pl.DataFrame, settings: Settings, forecasts: Sequence[str]) -> pl.DataFrame:
    """The table in types that can also hold its sums."""
    if not {"series", "time"} <= set(table.columns):
        raise TableError("a sum of series needs a series column and a time column")
    if needs := settings.plan().needs:
        raise SettingsError(
            f"method {settings.method} needs {needs[0]} with each forecast, which a sum lacks"
        )
    if "forecast" not in table.columns and any(name.startswith(_QUANTILES) for name in table.columns):
        table = table.with_columns(forecast=pl.lit(None, pl.Float64))
    numbers = (pl.Series(name, floats(table[name]), nan_to_null=True) for name in _summed(table, forecasts))
    return table.with_columns(texts(table["series"]), *numbers)


def _summed(table: pl.DataFrame, forecasts: Sequence[str]) -> list[str]:
    own = ("actual", "capacity", *forecasts)
    return [name for name in table.columns if name in own or name.startswith(ENTRIES["rivals"].prefix)]


def sum_rows(
    table: pl.DataFrame, members: Members, settings: Settings, forecasts: Sequence[str]
) -> pl.DataFrame:
    """The sums of a `summable` table's rows, in its columns and `SUM_ORDER`. Each time is summed alone."""
    return _sums(table, _as_numbers(table, settings, forecasts), members, forecasts)


def continue_sums(
    fleet: Fleet, table: pl.DataFrame, members: Members, pending: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`with_sums` for an engine that has taken earlier tables, and `pending` for the next call.

    The members' earlier actuals come from the ledger. Their earlier forecasts are in `pending`, until the sum
    is settled or the ledger forgets their time.
    """
    store, forecasts = fleet.store, ["forecast"]
    table, wanted = summable(table, fleet.settings, forecasts), set().union(*members.values())
    rows = _as_numbers(table, fleet.settings, forecasts).filter(pl.col("series").is_in(wanted))
    known, remembered = [rows.clear()], [rows.clear()[_SLOT]]
    # Only these times can change a sum, and all that a large fleet remembers would not fit in memory.
    needed = np.union1d(rows["time"].unique(), pending["time"].unique() if pending.height else [])
    for name in fleet.each(sorted(wanted & fleet.held)):
        outcomes = known_outcomes(store.root, store.indices[name])
        times, actuals = outcomes[:, np.isin(outcomes[0], needed)]
        known.append(pl.DataFrame({"series": name, "time": times, "actual": actuals}))
        times = known_times(store.root, store.indices[name])
        remembered.append(pl.DataFrame({"series": name, "time": times[np.isin(times, needed)]}))
    if pending.height:
        known.append(pending.join(pl.concat(remembered), on=_SLOT, how="semi", maintain_order="left"))
    rows = pl.concat([*known, rows], how="diagonal")
    sums = _sums(table, rows, members, forecasts).sort(SUM_ORDER)[table.columns]

    if "forecast" in rows.columns:
        awaited = [rows.clear()[_SLOT]]
        for own in members.values():
            found = rows.filter(pl.col("series").is_in(list(own)))
            counts = (pl.col("series").filter(pl.col(name).is_not_null()).n_unique() for name in _VALUES)
            awaited.append(found.filter(pl.min_horizontal(counts).over("time") < len(own))[_SLOT])
        pending = rows.drop_nulls("forecast").join(pl.concat(awaited), _SLOT, "semi", maintain_order="left")
        pending = pending.unique([*_SLOT, "issued", _CELL], keep="last", maintain_order=True)
    return pl.concat([table, sums]), pending.drop(_ROW, "actual", strict=False)


def _as_numbers(table: pl.DataFrame, settings: Settings, forecasts: Sequence[str]) -> pl.DataFrame:
    """The rows that have a time, as the engine would read them."""
    clock = Settings.of(
        method="split", timezone=settings.timezone, time_unit=settings.time_unit, utc=settings.utc
    )
    read = [name for name in table.columns if name in _LABELS or name.startswith(_QUANTILES)]
    table_of_times = table[read].with_columns(
        forecast=table["forecast"] if "forecast" in table.columns else 0.0
    )
    fields = read_rows(Fleet(clock), table_of_times, count_steps=False).fields
    time = fields.get("time", np.full(table.height, np.nan))
    values = {
        name: fields["forecast"] if name == "forecast" else floats(table[name])
        for name in _summed(table, forecasts)
    }
    if "actual" in values:
        is_mark = np.isin(values["actual"], list(missing_marks(settings)))
        values["actual"] = np.where(is_mark, np.nan, values["actual"])
    if "capacity" in values:
        values["capacity"] = np.fmin(
            np.where(values["capacity"] < 0, np.nan, values["capacity"]), settings.limits[1] or np.nan
        )
    issued = fields.get("issued", time)
    numbers = {
        "time": time,
        "issued": np.where(np.isnan(issued), time, issued),
        _CELL: fields.get("labels", np.zeros(table.height)),
        **{name: np.where(ANY_NUMBER.excludes(column), np.nan, column) for name, column in values.items()},
    }
    rows = pl.DataFrame(numbers, nan_to_null=True).with_columns(table["series"].fill_null(""))
    return rows.with_row_index(_ROW).drop_nulls("time")


def _sums(
    table: pl.DataFrame, rows: pl.DataFrame, members: Members, forecasts: Sequence[str]
) -> pl.DataFrame:
    """`rows` are the table's as numbers, and any from earlier calls. A sum needs one of the table's."""
    labels, parts = table[[name for name in _LABELS[1:] if name in table.columns]], [table.clear()]
    for place, (name, own) in enumerate(members.items()):
        found = _one_sum(rows.filter(pl.col("series").is_in(list(own))), own, forecasts)
        keys = dict(zip(("issued", "time", _CELL), SUM_ORDER[1:], strict=True))
        found = labels[found[_ROW]].hstack(found.drop(_ROW).rename(keys))
        parts.append(found.with_columns(pl.lit(place).alias(SUM_ORDER[0]), series=pl.lit(name)))
    return pl.concat(parts, how="diagonal")


def _one_sum(rows: pl.DataFrame, weights: Mapping[str, float], forecasts: Sequence[str]) -> pl.DataFrame:
    count, factors = len(weights), np.array([weights[name] for name in sorted(weights)])
    if "capacity" in rows.columns and (factors < 0).any():  # A difference is no share of anything.
        rows = rows.with_columns(capacity=pl.lit(None, pl.Float64))

    def added(found: pl.DataFrame, keys: list[str], names: Iterable[str]) -> pl.DataFrame:
        """A row for each key that every member has: that of the table's member who was issued last."""
        found = found.unique(["series", *keys], keep="last", maintain_order=True)
        is_whole = (pl.len() == count) & pl.col(_ROW).is_not_null().any()
        found = found.filter(is_whole.over(keys)).sort(*keys, "series")
        issued = np.where(found[_ROW].is_null(), -np.inf, floats(found["issued"])).reshape(-1, max(count, 1))
        sums = (
            pl.Series(
                name, (floats(found[name]).reshape(issued.shape) * factors).sum(axis=1), nan_to_null=True
            )
            for name in names
        )
        chosen: pl.DataFrame = found[np.arange(len(issued)) * count + issued.argmax(axis=1)]
        return chosen.select(_ROW, "time", "issued", _CELL).hstack(list(sums))

    # Each member's newest forecast for a time goes with the others' newest, the one before with theirs.
    run = pl.col("issued").rank("dense", descending=True).over("series", "time", _CELL).alias(_RUN)
    given = (pl.col(name).is_not_null() for name in forecasts if name in rows.columns)
    others = [name for name in _summed(rows, forecasts) if name != "actual"]
    found = added(
        rows.filter(pl.any_horizontal(False, *given)).with_columns(run), ["time", _CELL, _RUN], others
    )
    if "actual" not in rows.columns:
        return found
    outcomes = added(rows.drop_nulls("actual").sort("issued", "actual"), ["time"], ["actual"])
    alone = outcomes.join(found, on="time", how="anti")
    return pl.concat([found.join(outcomes["time", "actual"], on="time", how="left"), alone], how="diagonal")
