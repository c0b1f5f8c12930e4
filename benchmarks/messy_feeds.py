"""What replays cost on a feed in which every actual is revised.

python benchmarks/messy_feeds.py
"""

import warnings

import numpy as np
import polars as pl
from common import best_seconds, hourly_table, print_table

import streamcp


def revised_events(table, wait, first_readings):
    times, forecasts, actuals = (table[name].to_list() for name in ("time", "forecast", "actual"))
    events = []
    for row, time in enumerate(times):
        events += [{"time": time, "forecast": forecasts[row]}, {"time": time, "actual": first_readings[row]}]
        if wait and row >= wait:
            events.append({"time": times[row - wait], "actual": actuals[row - wait]})
    return events


def revisions(count):
    table, draw = hourly_table(count).with_columns(pl.col("time").dt.epoch("s")), np.random.default_rng(0)
    actual = table["actual"].to_numpy()
    feeds = {
        "clean": (0, actual),
        "0 at first, corrected in 3 hours": (3, 0 * actual),
        "5% low, corrected in 30 days": (720, 0.95 * actual),
        "slightly off, corrected in 2 days": (48, actual + draw.normal(0, 2, count)),
        "the same, and one in 50 far off": (
            48,
            actual + draw.normal(0, 2, count) + 500 * (draw.random(count) < 0.02),
        ),
    }
    events = {name: revised_events(table, wait, first.tolist()) for name, (wait, first) in feeds.items()}
    jobs = {
        name: lambda feed=feed: streamcp.Engine(time_unit="s").feed(feed) for name, feed in events.items()
    }
    seconds = best_seconds(jobs, rounds=3)
    return {name: f"{took / seconds['clean']:.1f}" for name, took in seconds.items()}


def main():
    warnings.simplefilter("ignore")
    counts = (2000, 20_000)
    ratios = [revisions(count) for count in counts]
    header = ("Time ÷ the clean feed's, after so many hours", *(f"{count:,}" for count in counts))
    print_table(header, [(name, *(column[name] for column in ratios)) for name in ratios[0]])


if __name__ == "__main__":
    main()
