"""Rows for the same series and time that do not agree."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import looks_like_dates
from streamcp_connectors.files.cells.slots import slot_minutes
from streamcp_connectors.files.columns.contents import is_label
from streamcp_connectors.files.columns.roles import IDENTITY
from streamcp_connectors.files.rows.canonical import FILE, POSITION, Part
from streamcp_connectors.files.rows.times import is_zoned, to_utc
from streamcp_connectors.files.sheet import DoubtError, Sheet, quoted

FEW = 0.1  # More clashing rows than this share are no slips of the hand: a column has not been read.
ROW, TWINS = "\n row", "\n twins"
MOST_TRIED = 50


def without_clashes(part: Part, sheets: Sequence[Sheet]) -> Part:
    """An empty actual takes its twin's, and a later file revises an earlier. Other clashes are refused."""
    frame, twins = part.frame, _twins(part)
    if twins.is_empty():
        return part
    notes = list(part.notes)
    if "actual" in frame.columns:
        actual = pl.col("actual")
        last_file = pl.col(FILE).filter(actual.is_not_null()).max()
        final = pl.when(actual.is_not_null(), pl.col(FILE) == last_file).then(actual)
        settled = twins.select(final.otherwise(actual.drop_nulls().last()).over(TWINS)).to_series()
        if revised := (settled != twins["actual"]).sum():
            notes.append(f"Actuals that a later file revises: {revised:,}.")
        twins = twins.with_columns(actual=settled)
        frame = frame.with_columns(frame["actual"].clone().scatter(twins[ROW], settled))
    values = pl.struct(name for name in (*part.forecasts, "actual") if name in frame.columns)
    clashing = twins.filter(values.n_unique().over(TWINS) > 1)
    if clashing.is_empty():
        return replace(part, frame=frame, notes=notes)

    time = clashing["time"]
    lacks_zone = part.zone is None and time.dtype == pl.Datetime and not is_zoned(time)
    lacks_zone = lacks_zone and bool((time.dt.hour() < 4).any())
    zone_hint = "; if the clocks went back, give --timezone, such as Europe/Paris" if lacks_zone else ""
    on_sunday_nights = lacks_zone and ((time.dt.weekday() == 7) & (time.dt.hour() < 4)).all()
    if on_sunday_nights or clashing.height > FEW * frame.height:
        first = clashing.filter(
            pl.col(TWINS) == pl.col(TWINS).first(), values.is_first_distinct().over(TWINS)
        )
        one, other = (sheets[file].where(place) for file, place in first[FILE, POSITION].head(2).rows())
        problem = f"are both for {time[0]} but have different values"
        problem = problem if part.forecasts else f"give different actuals for {time[0]}"
        more = f", as do {clashing.height - 2:,} more rows" if clashing.height > 2 else ""
        hint, guess = (zone_hint, {}) if on_sunday_nights else _column_hint(part)
        raise DoubtError(f"{one} and {other} {problem}{more}{hint}", guess)
    for file, position, moment in clashing[FILE, POSITION, "time"].rows():
        sheets[file].refuse(position, f"another row for {moment} has different values{zone_hint}")
    kept = ~pl.int_range(pl.len()).is_in(clashing[ROW].implode())
    return replace(part, frame=frame.filter(kept), notes=notes)


def _twins(part: Part) -> pl.DataFrame:
    """The rows that share their identity with another, with their place and a number for that identity."""
    frame = part.frame
    if "time" not in frame.columns or ("actual" not in frame.columns and not part.forecasts):
        return frame.clear()
    keys = [pl.col(name) for name in IDENTITY if name in frame.columns]
    keys += [pl.col(name) for name in ("model", "method") if name in part.columns["bounds"]]
    if part.forecasts:
        keys.append(pl.any_horizontal(pl.col(name).is_null().not_() for name in part.forecasts).alias(TWINS))
    identity = frame.select(keys).hash_rows().alias(TWINS)
    if np.diff(np.sort(identity.to_numpy())).all():  # Far faster than finding which rows repeat.
        return frame.clear()
    twins = frame.with_row_index(ROW).with_columns(identity).filter(identity.is_duplicated())
    for name in ("time", "issued"):
        if part.zone and twins.schema.get(name) == pl.Datetime:
            # The engine tells the two readings of a repeated hour apart.
            twins = twins.filter(twins[name].is_null() | to_utc(twins[name], part.zone).is_not_null())
    return twins


def _column_hint(part: Part) -> tuple[str, dict[str, Any]]:
    """The flags for the unread column that tells the rows apart with the fewest values."""
    cells, columns = part.cells, part.columns
    keys = [header for role in IDENTITY for header in columns[role]]
    values = [*columns["forecast"], *columns["quantiles"], *columns["actual"]]
    spare = [c for c in cells if not columns.has(c.name) and (is_label(c) or looks_like_dates(c))][
        :MOST_TRIED
    ]
    wanted = (1 - FEW) * cells.n_unique(list(dict.fromkeys([*keys, *values])))
    for column in sorted(spare, key=pl.Series.n_unique):
        is_row_number = 2 * column.n_unique() > cells.height and not names.strength("series", column.name)
        is_slot = len(columns["time"]) == 1 and slot_minutes(column)
        if (is_slot or not is_row_number) and cells.n_unique([*keys, column.name]) >= wanted:
            if not part.forecasts and looks_like_dates(column):
                return f"; keep only the rows with the latest {quoted(column.name)}", {}
            if looks_like_dates(column):
                flag = f"--issued {shlex.quote(column.name)}"
                return f"; if they are different forecast runs, give {flag}", {"issued": column.name}
            role = "time" if is_slot and not names.strength("series", column.name) else "series"
            headers = (*columns[role], column.name)
            flags = " ".join(f"--{role} {shlex.quote(header)}" for header in headers)
            one = shlex.quote(f"{column.name}={column[0]}"[:200])
            choice = "times," if role == "time" else f"series, keep one with --where {one}, or"
            return f"; if they are for different {choice} give {flags}", {role: headers}
    return "; no column that is left tells them apart, so add one for the series or the issue time", {}
