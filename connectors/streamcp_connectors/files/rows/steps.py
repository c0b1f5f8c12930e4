"""Forecasts and actuals at different steps, such as hours and quarter hours."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.columns.roles import IDENTITY
from streamcp_connectors.files.rows.canonical import Part, is_in_forecasts_unit
from streamcp_connectors.files.rows.times import is_zoned

HOUR, DAY = 3_600, 86_400
MONTH = 31 * DAY  # as which a gap of 28 to 31 days counts
MOST_SERIES, MOST_ROWS = 20, 20_000  # that are looked at
FEWEST_GAPS = 3
_AMOUNTS = ("actual", "threshold", "capacity")


def step_of(rows: pl.DataFrame) -> float | None:
    """The seconds between most of a series' times, if nearly all series agree on them."""
    if rows.schema.get("time") not in (pl.Date, pl.Datetime):
        return None
    rows = rows.select("time", series="series" if "series" in rows.columns else pl.lit(0))
    some = rows["series"].head(MOST_ROWS).unique().sort().head(MOST_SERIES)
    rows = rows.filter(pl.col("series").is_in(some.implode(), nulls_equal=True))
    rows = rows.head(MOST_ROWS).unique().sort("time")
    gap = pl.col("time").diff().dt.total_microseconds().drop_nulls() / 1e6
    gap = pl.when(gap.is_between(28 * DAY - HOUR, MONTH + HOUR)).then(MONTH).otherwise(gap)
    usual = gap.mode().min()
    steps = rows.group_by("series").agg(step=usual, regular=(gap == usual).sum(), gaps=gap.len())
    steps = steps.filter(pl.col("gaps") >= FEWEST_GAPS)
    if steps.is_empty():
        return None
    step = steps["step"].mode().sort()[0]
    agrees = steps.select(((pl.col("step") == step) & (2 * pl.col("regular") > pl.col("gaps"))).mean())
    return float(step) if agrees.item() >= 0.9 else None


def spoken(seconds: float) -> str:
    units = {"month": MONTH, "day": DAY, "hour": HOUR, "minute": 60}
    unit = next((unit for unit, size in units.items() if seconds % size == 0), "second")
    count = seconds / units.get(unit, 1)
    return unit if count == 1 else f"{count:g} {unit}s"


@dataclass(frozen=True)
class Steps:
    """In seconds, or 0 if unknown."""

    forecast: float = 0
    actual: float = 0
    phase: float = 0  # how long after a round time the coarser side's times lie

    @classmethod
    def of(cls, sides: dict[str, pl.DataFrame], known: dict[str, float], zone: str | None) -> "Steps":
        """Missing rows only make a step look longer, so a shorter one that is `known` from before wins."""
        if len(sides) == 2 and all({"series", "time"} <= {*rows.columns} for rows in sides.values()):
            forecast, actual = sides["forecast"], sides["actual"]
            is_shared = actual["series"].is_in(forecast["series"].unique().implode(), nulls_equal=True)
            sides = sides | {"actual": actual["series", "time"].filter(is_shared)}
        found = {role: step for role, rows in sides.items() if (step := step_of(rows))}
        steps = cls(**known | {role: min(step, known.get(role) or step) for role, step in found.items()})
        if steps.coarser not in found:
            return steps
        times = steps._on_clock(sides[steps.coarser]["time"].head(10_000), zone)
        phase = (times - times.dt.truncate(steps._every)).mode().sort()[0]
        return replace(steps, phase=phase.total_seconds())

    @property
    def differ(self) -> bool:
        return bool(self.forecast and self.actual) and self.forecast != self.actual

    @property
    def coarser(self) -> str:
        return "forecast" if self.forecast >= self.actual else "actual"

    @property
    def finer(self) -> str:
        return "actual" if self.coarser == "forecast" else "forecast"

    @property
    def longest(self) -> float:
        return max(self.forecast, self.actual)

    def __str__(self) -> str:
        return f"there is a forecast every {spoken(self.forecast)} and an actual every {spoken(self.actual)}"

    @property
    def _every(self) -> str:
        if self.longest % DAY:
            return f"{round(self.longest * 1e6)}us"
        return "1mo" if self.longest == MONTH else f"{self.longest // DAY:.0f}d"

    def _on_clock(self, times: pl.Series, zone: str | None) -> pl.Series:
        """Days are local, and shorter steps run on through a change of the clocks."""
        if not is_zoned(times):
            return times.cast(pl.Datetime("us"))
        return times.dt.convert_time_zone(zone if zone and self.longest >= DAY else "UTC")

    def coarsened(self, part: Part, how: str, by_ends: bool, missing: Collection[float]) -> Part:
        """The finer side's sums or means. A range that lacks one of its values has none."""
        frame, fine = part.frame, timedelta(seconds=min(self.forecast, self.actual))
        if self.longest == MONTH and self.phase >= DAY:
            raise TableError("--aggregate needs months that are named by their first day")
        phase = timedelta(seconds=self.phase)
        starts = self._on_clock(frame["time"], part.zone) - (fine if by_ends else timedelta(0))
        first = (starts - phase).dt.truncate(self._every)
        last = first.dt.offset_by(self._every)
        times = (last if by_ends else first) + phase
        keys = [name for name in IDENTITY if name in frame.columns]
        is_first = frame.select(pl.struct(keys).is_first_distinct()).to_series()
        rows = frame.with_columns(time=times.cast(frame["time"].dtype)).filter(is_first)
        needed = ((last - first).dt.total_microseconds() / (fine / timedelta.resolution)).round()

        def if_complete(name: str) -> pl.Expr:
            is_there = ~pl.col(name).is_in(list(map(float, missing)) * (name == "actual"))
            return pl.when(is_there.sum().over(keys) == needed.filter(is_first)).then(pl.col(name))

        def combined(name: str) -> pl.Expr:
            values = pl.col(name)
            if name not in numbers:
                return values.first()
            is_amount = name in _AMOUNTS or is_in_forecasts_unit(name, part.forecasts)
            return pl.when(values.count() > 0).then(
                values.sum() if how == "sum" and is_amount else values.mean()
            )

        others = frame.drop(keys).schema
        numbers = [name for name, kind in others.items() if kind == pl.Float64]
        rows = rows.with_columns(map(if_complete, numbers))
        rows = rows.group_by(keys, maintain_order=True).agg(map(combined, others))
        reach = f"the {spoken(self.longest)} {'up to' if by_ends else 'from'} each {self.coarser}'s time"
        note = f"Took the {how} of the {self.finer}s in {reach}."
        if short := rows.select(pl.all_horizontal(pl.col(pl.Float64).is_null()).sum()).item():
            note += f" {short:,} such ranges lack a value, and so have none."
        span = None if by_ends else timedelta(seconds=self.longest)
        return replace(part, frame=rows[frame.columns], span=span, notes=[*part.notes, note])
