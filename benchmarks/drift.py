"""How often the monitor raises a flag on real streams, and how soon it notices a change.

python benchmarks/drift.py STREAMS_DIR... [--method NAME] [--threshold C] [--by lead]

Exits with 1 if the alarm misses a target.
"""

import argparse
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import streamcp

WIND, WIND_CHANGE = "wind_spain_dayahead", datetime(2018, 2, 13)
AROUND = 500  # Outcomes on each side of an alarm's cause, to say how the errors changed.
LEAD_UP = 100
SOON = 200
LEAST_CAUGHT_SOON = {2: 0.4, 3: 0.8}
MOST_ALARMS_A_YEAR = 0.5
CHANGES_AT, PATIENCE, FACTORS = (3000, 5500, 8000), 1000, (1 / 3, 2, 3, 10)


def monitored(frame: pl.DataFrame, **settings) -> pl.DataFrame:
    return streamcp.Engine(monitor=True, **settings).process(frame).drop_nulls("actual")


def alarm_rows(series: pl.DataFrame) -> np.ndarray:
    return np.flatnonzero(series["drift"].to_numpy())


def error_ratios(series: pl.DataFrame) -> list[float]:
    """For each alarm: the mean error of the outcomes that led up to it, over that of earlier ones."""
    sizes = (series["actual"] - series["forecast"]).abs().to_numpy()
    return [
        sizes[max(row - LEAD_UP, 0) : row].mean()
        / sizes[max(row - 3 * AROUND, 0) : max(row - AROUND, 1)].mean()
        for row in alarm_rows(series)
    ]


def print_real(streams: dict[str, pl.DataFrame], **settings) -> bool:
    print("| Stream | Outcomes | Series-years | Anomalies | Drift alarms | Error ratio at each alarm |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    totals, notes = np.zeros(4), []
    for name, frame in streams.items():
        result = monitored(frame, **settings)
        parts = result.partition_by("series")
        years = sum((part["time"].max() - part["time"].min()).total_seconds() for part in parts) / 31_557_600
        counts = np.array([result.height, years, result["anomaly"].sum(), result["drift"].sum()])
        totals += counts
        print_counts(
            name, counts, ", ".join(f"{ratio:.2g}" for part in parts for ratio in error_ratios(part))
        )
        if name == WIND:
            after = result.filter(pl.col("time") >= WIND_CHANGE)
            notes = [
                f"The wind change of {WIND_CHANGE:%d %B %Y} raised the alarm at {after['time'][int(row)]}, "
                f"after {row + 1} outcomes."
                for row in alarm_rows(after)[:1]
            ] or ["The wind change raised no alarm."]
    print_counts("All", totals, "")
    print("", *notes, sep="\n")
    return totals[3] / totals[1] <= MOST_ALARMS_A_YEAR


def print_counts(name: str, counts: np.ndarray, ratios: str) -> None:
    outcomes, years, anomalies, alarms = counts
    print(
        f"| {name} | {outcomes:,.0f} | {years:.1f} | {anomalies / outcomes:.1%} | {alarms:.0f} | {ratios} |"
    )


def delay_after_change(series: pl.DataFrame, start: int, factor: float, **settings) -> float:
    """Outcomes until the alarm, once every error from `start` on is multiplied."""
    scale = np.where(np.arange(start + PATIENCE) < start, 1.0, factor)
    changed = series.head(start + PATIENCE).with_columns(
        actual=pl.col("forecast") + (pl.col("actual") - pl.col("forecast")) * pl.Series(scale)
    )
    rows = alarm_rows(monitored(changed, **settings)[start:])
    return rows[0] + 1 if len(rows) else np.nan


def print_injected(streams: dict[str, pl.DataFrame], **settings) -> bool:
    parts = [part for frame in streams.values() for part in frame.drop_nulls("actual").partition_by("series")]
    long = [part for part in parts if part.height >= max(CHANGES_AT) + PATIENCE]
    print(f"\n| Errors multiplied by | Alarm within {SOON} outcomes | Within {PATIENCE:,} | Median delay |")
    print("| ---: | ---: | ---: | ---: |")
    met = True
    for factor in FACTORS:
        delays = [
            delay_after_change(part, start, factor, **settings) for part in long for start in CHANGES_AT
        ]
        caught = [delay for delay in delays if not np.isnan(delay)]
        median = f"{np.median(caught):.0f}" if caught else ""
        soon = sum(delay <= SOON for delay in caught)
        print(f"| {factor:.2g} | {soon} of {len(delays)} | {len(caught)} | {median} |")
        met &= soon >= LEAST_CAUGHT_SOON.get(factor, 0) * len(delays)
    return met


def print_calm(series_count: int = 200, length: int = 5000, **settings) -> None:
    noise = np.random.default_rng(0).standard_normal((length, series_count))
    print(f"\n| Stationary errors | Alarms in {noise.size:,} outcomes |\n| --- | ---: |")
    for correlation in (0.0, 0.9, 0.98):
        errors = noise.copy()
        for step in range(1, length):
            errors[step] = correlation * errors[step - 1] + np.sqrt(1 - correlation**2) * noise[step]
        frame = pl.DataFrame(
            {"series": np.tile(np.arange(series_count), length), "forecast": 0.0, "actual": errors.ravel()}
        )
        print(f"| AR({correlation:g}) | {monitored(frame, **settings)['drift'].sum()} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--method", default="split")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--by", choices=["lead"])
    arguments = parser.parse_args()
    settings = {"method": arguments.method, "drift_threshold": arguments.threshold, "by": arguments.by}
    streams = {
        path.stem: pl.read_parquet(path).select(pl.col("^(series|time|issued|forecast|actual)$"))
        for folder in arguments.streams
        for path in sorted(folder.glob("*.parquet"))
    }
    if not streams:
        parser.error(f"no Parquet files in {arguments.streams[0]}")
    met = [print_real(streams, **settings), print_injected(streams, **settings)]
    print_calm(**settings)
    if not all(met):
        raise SystemExit("The alarm missed a target.")


if __name__ == "__main__":
    main()
