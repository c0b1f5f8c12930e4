"""What a backtest's rows suggest that the user could tell the engine."""

import math
import re
from collections.abc import Collection, Iterable

import polars as pl

from streamcp.events.fields import ENTRIES
from streamcp.events.names import how_to_name
from streamcp.settings.settings import Settings

_FEWEST_TIMES = 30  # For each lead, or a calibration of its own would mostly be warming up.
_MOST_LEADS = 1000
_DEVIATIONS = 4  # Of a day's count of misses, were they independent.
# A day's mean distance from its intervals, in usual widths. The second needs no count, as in a daily series.
_FAR, _VERY_FAR = 0.15, 1.0
_NAMED_DAYS = 5
_READ_BY = {"scale": "normalized", "weight": "weighted", "lower": "cqr", "upper": "cqr"}
_READ_BY |= dict.fromkeys(("x", "rivals", "quantiles"), "auto")
_CAPACITY = re.compile(
    r"capacit[yeé](?!.?factor)|kapazit|nameplate|\binstalled|\b(rated|avail(able)?).?(power|[kmg]w)|^p.?max$",
    re.I,
)


def input_notes(given: Collection[str], unread: Iterable[str], methods: Collection[Settings]) -> list[str]:
    """On `given` columns, by the engine's names, that no method uses, and `unread` ones that could help."""
    used = {field for settings in methods for field in (*settings.plan().needs, *settings.plan().reads)}
    who, notes = " and ".join(dict.fromkeys(settings.method for settings in methods)), []
    for field, reader in _READ_BY.items():
        prefix = ENTRIES[field].prefix if field in ENTRIES else None
        columns = [name for name in given if name == field or (prefix and name.startswith(prefix))]
        if columns and field not in used:
            more = f" and {len(columns) - 1} more like it" if columns[1:] else ""
            ceiling = " If it is a ceiling, give it as --capacity." if field == "scale" else ""
            notes.append(f"{columns[0]!r}{more} had no effect under {who}; {reader} uses it.{ceiling}")
    if "holiday" not in used and any(settings.holidays for settings in methods):
        notes.append(f"--holidays had no effect under {who}; auto uses it.")
    found = next((name for name in unread if _CAPACITY.search(name[:200].replace("_", " "))), None)
    if found and "capacity" not in given:
        notes.append(
            f"If {found!r} is each forecast's ceiling, {how_to_name('capacity', found)}."
            " Errors are then learned as shares of it, and no bound passes it."
        )
    return notes


def has_leads_to_calibrate(rows: pl.DataFrame) -> bool:
    """Whether several leads recur, and no `horizon` keeps them apart already."""
    if "horizon" in rows.columns or not {"time", "issued"} <= set(rows.columns):
        return False
    time, issued = rows["time"], rows["issued"]
    if time.dtype.is_temporal() and issued.dtype.is_temporal():
        time, issued = time.dt.epoch("us"), issued.dt.epoch("us")
    elif not (time.dtype.is_numeric() and issued.dtype.is_numeric()):
        return False
    leads = pl.DataFrame({"lead": time - issued, "time": time}).drop_nulls().group_by("lead").n_unique()
    usual = leads.filter(pl.col("time") >= _FEWEST_TIMES)["time"]
    return (
        len(usual) > 1
        and leads.height <= _MOST_LEADS
        and float(usual.sum()) >= 0.9 * float(leads["time"].sum())
    )


def worst_days_note(rows: pl.DataFrame, level: float) -> str | None:
    """Names the days on which more actuals missed than chance explains, and by far, as on holidays."""
    if rows.schema.get("time") != pl.Datetime or f"lower_{level}" not in rows.columns:
        return None
    lower, upper, actual = pl.col(f"lower_{level}"), pl.col(f"upper_{level}"), pl.col("actual")
    beyond = pl.max_horizontal(lower - actual, actual - upper, 0.0)
    days = (
        rows.lazy()
        .filter("scored", upper - lower < math.inf)
        .select(
            day=pl.col("time").dt.date(), beyond=(beyond / (upper - lower).mean().over("series")).fill_nan(0)
        )
        .group_by("day")
        .agg(pl.col("beyond").mean(), count=pl.len(), misses=(pl.col("beyond") > 0).sum())
        .collect()
    )
    alpha, misses, count = 1 - level / 100, pl.col("misses"), pl.col("count")
    are_many = misses > alpha * count + _DEVIATIONS * (alpha * (1 - alpha) * count).sqrt()
    worst = days.filter((are_many & (pl.col("beyond") > _FAR)) | (pl.col("beyond") > _VERY_FAR))
    if worst.height < 2:
        return None
    dates = worst.sort("beyond", "day", descending=True)["day"].head(_NAMED_DAYS).sort()
    return (
        f"The worst days were far worse than chance: {', '.join(map(str, dates))}."
        " If they are public holidays, name the country with --holidays."
    )
