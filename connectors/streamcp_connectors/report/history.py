"""One trial's forecasts as arrays, in lanes: runs of rows that can be drawn as one line in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from streamcp.backtesting import Scored, Trial
from streamcp.tables import Floats, Ints, Mask
from streamcp_connectors.report.words import duration, shown


@dataclass(frozen=True)
class Outcomes:
    """What became of the intervals at one level. A label set stands as the interval from 0 to its size."""

    lower: Floats
    upper: Floats
    beyond: Floats
    """How far the actual lay above the interval, negative if below, and 0 for a hit or without an actual."""
    bounded: Mask
    alpha: float

    @cached_property
    def missed(self) -> Mask:
        missed: Mask = self.beyond != 0
        return missed

    @property
    def width(self) -> Floats:
        """0 where unbounded."""
        return np.where(self.bounded, self.upper - self.lower, 0.0)


class History:
    """The forecasts that were scored or still wait for an actual, by lane and then by time.

    A series is one lane, unless it has several forecasts for one time. Then the latest forecasts make one
    lane, those before them the next, and so on.
    """

    def __init__(self, trial: Scored) -> None:
        self.trial, self.is_sets = trial, trial.is_sets
        self.levels, self.engine = trial.levels, trial.engine if isinstance(trial, Trial) else None
        rows = trial.rows.with_row_index("row")
        self.timed = "time" in rows.columns
        self.dated = self.timed and rows["time"].dtype.is_temporal()
        rows = rows.filter(pl.col("status").is_not_null() & (pl.col("scored") | pl.col("actual").is_null()))
        self.rows = _in_lanes(self._placed(rows))
        self.lane: Ints = self.rows["lane"].to_numpy()
        self.starts: Ints = np.flatnonzero(np.diff(self.lane, prepend=-1))
        self.at = self.floats("at")
        self.scored: Mask = self.rows["scored"].to_numpy()
        self.count = int(self.scored.sum())
        self.outcomes = {level: self._outcomes(level) for level in self.levels}

    def _placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `instant`, which orders rows, `at`, which is on the local clock, and `lead`."""
        counted = pl.col("row").cum_count().over("series").cast(pl.Float64)
        if not self.timed:
            return rows.with_columns(instant=counted, at=counted)

        def number(time: pl.Expr) -> pl.Expr:
            return time.dt.epoch("us") / 1000 if self.dated else time

        # In a log, events without a time may stand among others. They take the time of the one before.
        time = pl.col("time")
        if rows["time"].has_nulls():
            time = time.forward_fill().backward_fill()
        local = time.dt.replace_time_zone(None) if self.dated else time
        rows = rows.with_columns(instant=number(time), at=number(local), local=local)
        if "issued" in rows.columns:
            rows = rows.with_columns(lead=number(pl.col("time")) - number(pl.col("issued")))
        return rows

    @property
    def capacity_name(self) -> str:
        """The engine reads a capacity only under the name that it was given."""
        return str(((self.engine and self.engine.settings.names) or {}).get("capacity", "capacity"))

    @property
    def zone(self) -> str | None:
        return getattr(self.rows.schema.get("time"), "time_zone", None)

    def floats(self, name: str) -> Floats:
        return self.rows[name].cast(pl.Float64).to_numpy()

    def _outcomes(self, level: float) -> Outcomes:
        alpha = 1 - level / 100
        if self.is_sets:
            missed = self.scored & ~self.rows[f"hit_{level}"].fill_null(True).to_numpy()
            bounded = ~self.rows["status"].is_in(["warming_up", "unbounded"]).to_numpy()
            size = self.floats(f"size_{level}")
            return Outcomes(np.zeros(len(size)), size, missed.astype(np.float64), bounded, alpha)
        lower, upper, actual = (self.floats(name) for name in (f"lower_{level}", f"upper_{level}", "actual"))
        beyond = np.where(self.scored, actual - np.clip(actual, lower, upper), 0.0)
        return Outcomes(lower, upper, beyond, upper - lower < np.inf, alpha)

    @cached_property
    def step(self) -> Ints:
        """For each scored row, the rank of its time among the distinct times of all series."""
        times = self.rows["instant"].filter(self.scored)
        ranks: Ints = np.searchsorted(times.unique().sort().to_numpy(), times.to_numpy())
        return ranks

    @cached_property
    def series_count(self) -> int:
        return self.rows["series"].gather(self.starts).n_unique()

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts, append=len(self.lane))

    def series_of(self, lane: int) -> str:
        return str(self.rows["series"][int(self.starts[lane])])

    def lane_name(self, lane: int) -> str:
        start = int(self.starts[lane])
        end = int(self.starts[lane + 1]) if lane + 1 < len(self.starts) else len(self.lane)
        parts = [self.series_of(lane) or ("(no name)" if self.series_count > 1 else "")]
        if "lane_group" in self.rows.columns:
            parts.append(self.rows["lane_group"][start] or "no group")
        if "age" in self.rows.columns:
            parts.append(self._age_name(self.rows[start:end]))
        return " · ".join(shown(part) for part in parts if part)

    def _age_name(self, lane: pl.DataFrame) -> str:
        for name in ("horizon", "lead"):
            if name in lane.columns and lane[name].n_unique() == 1 and (value := lane[name][0]) is not None:
                return f"horizon {value}" if name == "horizon" else f"{duration(value, self.dated)} ahead"
        age = lane["age"][0]
        return f"{age} before the latest forecast" if age else "latest forecast"


def _in_lanes(rows: pl.DataFrame) -> pl.DataFrame:
    def repeats(keys: list[str]) -> pl.Expr:
        return pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in (*keys, "instant"))

    keys = ["series"]
    rows = rows.sort(*keys, "instant", maintain_order=True)
    shares_time = repeats(keys)
    if "group" in rows.columns:
        rows = rows.with_columns(pl.col("group").cast(pl.String))
        if rows.select((shares_time & pl.col("group").ne_missing(pl.col("group").shift())).any()).item():
            rows, keys = rows.with_columns(lane_group="group"), [*keys, "lane_group"]
            rows = rows.sort(*keys, "instant", maintain_order=True)
    if rows.select(repeats(keys).any()).item():
        nearest = [pl.col("lead")] if "lead" in rows.columns else []
        if "horizon" in rows.columns:
            label = pl.col("horizon").cast(pl.String)
            nearest += [label.cast(pl.Float64, strict=False), label]
        rows = rows.sort(*keys, "instant", *nearest, -pl.col("row").cast(pl.Int64))
        place = pl.int_range(pl.len())
        rows = rows.with_columns(age=place - pl.when(~repeats(keys)).then(place).forward_fill())
        keys = [*keys, "age"]
        rows = rows.sort(*keys, "instant")
    return rows.with_columns(lane=pl.struct(keys).rle_id().cast(pl.Int64))
