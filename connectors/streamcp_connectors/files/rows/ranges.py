"""Actuals that are stamped at the other end of their hour or period than the forecasts."""

import math
from dataclasses import replace
from datetime import timedelta

import polars as pl

from streamcp_connectors.files import names
from streamcp_connectors.files.cells.slots import DAY
from streamcp_connectors.files.rows.canonical import Part
from streamcp_connectors.files.rows.steps import step_of
from streamcp_connectors.files.rows.times import as_instants


def aligned(parts: list[Part], earlier: float | None) -> tuple[list[Part], float | None]:
    """The parts, with actuals stamped at the same end of a range as the forecasts; and `Habits.reach`."""
    reaches = (_reach(part) for part in parts if not part.columns.has_only_actuals)
    reach = earlier or next(filter(None, reaches), None)
    return [
        _moved(part, reach) if reach and part.columns.has_only_actuals and _side(part) * reach < 0 else part
        for part in parts
    ], reach


def are_ends(parts: list[Part], reach: float | None) -> bool:
    """Whether the times of parts that are `aligned` are the ends of their ranges."""
    return reach < 0 if reach else any(_side(part) < 0 for part in parts)


def _side(part: Part) -> int:
    """1 if the times are starts, -1 if they are ends, and 0 if nothing says."""
    if part.frame.schema.get("time") != pl.Datetime:
        return 0
    header = part.columns["time"][-1]
    return 1 if part.span else names.is_start(header) - names.is_end(header)


def _reach(part: Part) -> float | None:
    if not (side := _side(part)):
        return None
    length = part.span or part.frame["time"].unique().sort().diff().mode().min()
    return side * length.total_seconds() if isinstance(length, timedelta) and length < DAY else None


def _moved(part: Part, reach: float) -> Part:
    frame = as_instants(part.frame, "time", part.zone) if part.zone else part.frame
    own, wanted = ("end", "start") if reach > 0 else ("start", "end")
    length = part.span.total_seconds() if part.span else step_of(frame)
    reach = math.copysign(length, reach) if length and length < DAY.total_seconds() else reach
    return replace(
        part,
        frame=frame.with_columns(pl.col("time") - timedelta(seconds=reach)),
        span=timedelta(seconds=reach) if reach > 0 else None,
        notes=[*part.notes, f"The actuals' times were moved from each range's {own} to its {wanted}."],
    )
