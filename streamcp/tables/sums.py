"""Portfolios: the sum of several series as a series of its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from streamcp.errors import SettingsError, TableError
from streamcp.events.fields import ANY_NUMBER, ENTRIES
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.labels import label_text
from streamcp.settings.settings import Settings
from streamcp.tables.columns import Floats, floats, texts
from streamcp.tables.rows import read_rows

Sums = Mapping[str, Iterable[object] | str]
"""Each sum's name and its members, or "*" for every series."""
SUM_ORDER = ["\n sum", "\n issued at", "\n time at", "\n labels"]
_QUANTILES = (ENTRIES["quantiles"].prefix, "quantiles")
_LABELS = ("series", "time", "issued", "horizon", "group")


def members_of(sums: Sums, series: Collection[str], must_exist: bool = True) -> dict[str, list[str]]:
    """The members by name and in one order, for a table that has these series."""
    found = {}
    for name, given in sums.items():
        listed = [given] if isinstance(given, str) else list(given)
        members = sorted(series if listed == ["*"] else {label_text("series", member) for member in listed})
        if name in series:
            raise TableError(f"the sum {name!r} has the name of a series; choose another")
        if not listed:
            raise SettingsError(f"the sum {name!r} has no members")
        if must_exist and (unknown := [member for member in members if member not in series]):
            raise TableError(f"the sum {name!r} names {unknown[0]!r}, but there is no such series")
        found[name] = members
    return found


def with_sums(
    table: pl.DataFrame, sums: Sums, settings: Settings, forecasts: Sequence[str] = ("forecast",)
) -> pl.DataFrame:
    """A table in the engine's names, followed by the rows of its sums."""
    table = summable(table, settings, forecasts)
    members = members_of(sums, set(table["series"].fill_null("").unique()), must_exist=False)
    return pl.concat([table, sum_rows(table, members, settings, forecasts).sort(SUM_ORDER).drop(SUM_ORDER)])


def sum_notes(members: Mapping[str, Sequence[str]], rows: pl.DataFrame) -> list[str]:
    return [
        f"{name} is the sum of {len(own):,} series, in the {(rows['series'] == name).sum():,} rows "
        "for which all of them have a value."
        for name, own in members.items()
    ]


def summable(table: pl.DataFrame, settings: Settings, forecasts: Sequence[str]) -> pl.DataFrame:
    """The table in types that can also hold its sums."""
    if not {"series", "time"} <= set(table.columns):
        raise TableError("a sum of series needs a series column and a time column")
    lowest, highest = settings.limits
    if (lowest or 0) < 0 or (highest or 0) > 0:
        raise SettingsError(
            "a sum may pass the limits of its members; give it a backtest of its own, or no limits"
        )
    if needs := settings.plan().needs:
        raise SettingsError(
            f"method {settings.method} needs {needs[0]} with each forecast, which a sum lacks"
        )
    if "forecast" not in table.columns and any(name.startswith(_QUANTILES) for name in table.columns):
        table = table.with_columns(forecast=pl.lit(None, pl.Float64))
    numbers = (pl.Series(name, floats(table[name]), nan_to_null=True) for name in _summed(table, forecasts))
    return table.with_columns(texts(table["series"]), *numbers)


def _summed(table: pl.DataFrame, forecasts: Sequence[str]) -> list[str]:
    own = ("actual", *forecasts)
    return [name for name in table.columns if name in own or name.startswith(ENTRIES["rivals"].prefix)]


def sum_rows(
    table: pl.DataFrame, members: Mapping[str, Sequence[str]], settings: Settings, forecasts: Sequence[str]
) -> pl.DataFrame:
    """The sums of a `summable` table's rows, in its columns and `SUM_ORDER`. No time needs another."""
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
    values = {name: np.where(ANY_NUMBER.excludes(column), np.nan, column) for name, column in values.items()}
    issued = fields.get("issued", time)
    rows = pl.DataFrame(
        {
            "series": table["series"].fill_null(""),
            "time": time,
            "issued": np.where(np.isnan(issued), time, issued),
            "labels": fields.get("labels", np.zeros(table.height)),
        }
    ).with_row_index("row")
    parts = [
        _one_sum(
            table, rows.drop_nans("time").filter(pl.col("series").is_in(own)), values, len(own), forecasts
        ).with_columns(pl.lit(place).alias(SUM_ORDER[0]), series=pl.lit(name))
        for place, (name, own) in enumerate(members.items())
    ]
    return pl.concat([table.clear(), *parts], how="diagonal")


def _one_sum(
    table: pl.DataFrame, rows: pl.DataFrame, values: dict[str, Floats], count: int, forecasts: Sequence[str]
) -> pl.DataFrame:
    def having(names: Iterable[str]) -> pl.DataFrame:
        given = np.zeros(table.height, np.bool_)
        for name in values.keys() & names:
            given |= ~np.isnan(values[name])
        return rows.filter(given[rows["row"].to_numpy()])

    def added(found: pl.DataFrame, keys: list[str], names: Iterable[str]) -> pl.DataFrame:
        """A row for each key that every member has: that of the member who was issued last."""
        found = found.unique(["series", *keys], keep="last", maintain_order=True)
        found = found.filter(pl.len().over(keys) == count).sort(*keys, "series")
        places = found["row"].to_numpy().reshape(-1, max(count, 1))
        last = found["issued"].to_numpy().reshape(places.shape).argmax(axis=1)
        sums = (pl.Series(name, values[name][places].sum(axis=1), nan_to_null=True) for name in names)
        chosen: pl.DataFrame = found[np.arange(len(places)) * count + last]
        return chosen.select("row", "time", "issued", "labels").hstack(list(sums))

    # Each member's newest forecast for a time goes with the others' newest, the one before with theirs.
    run = pl.col("issued").rank("dense", descending=True).over("series", "time", "labels")
    others = [name for name in values if name != "actual"]
    found = added(having(forecasts).with_columns(run=run), ["time", "labels", "run"], others)
    if "actual" in values:
        given = having(["actual"])
        given = given.sort("issued", pl.lit(pl.Series(values["actual"][given["row"].to_numpy()])))
        outcomes = added(given, ["time"], ["actual"])
        alone = outcomes.join(found, on="time", how="anti")
        found = pl.concat(
            [found.join(outcomes["time", "actual"], on="time", how="left"), alone], how="diagonal"
        )
    labels = table[[name for name in _LABELS[1:] if name in table.columns]][found["row"]]
    return labels.hstack(
        found.drop("row").rename(dict(zip(("issued", "time", "labels"), SUM_ORDER[1:], strict=True)))
    )
