"""Time and memory at ten times the usual size of a path, rivals, quantiles, revisions and a backlog.

python benchmarks/scaling.py
"""

import gc
import tracemalloc
import warnings

import polars as pl
from common import best_seconds, hourly_table, print_table

import streamcp

ROWS = 50_000


def table_job(table, **settings):
    def job():
        engine = streamcp.Engine(**settings)
        engine.process(table, threads=1)
        return engine

    return job


def paths(length):
    """200 paths, so the job grows with their length."""
    row = pl.int_range(pl.len())
    return table_job(
        hourly_table(200 * length).with_columns(time=row, issued=row - row % length - 1), paths=True
    )


def rivals(count):
    noise = (pl.col("actual") - pl.col("forecast")).shuffle
    others = {f"rival_{seed}": pl.col("forecast") + noise(seed) for seed in range(count)}
    return table_job(hourly_table(ROWS, day_ahead=True).with_columns(**others))


def quantiles(count):
    percents = [100 * place / (count + 1) for place in range(1, count + 1)]
    return table_job(hourly_table(ROWS, day_ahead=True), quantiles=percents)


def revisions(count):
    """Each actual starts 5% low, and closes in on its final value over so many hours."""
    table, events = hourly_table(ROWS // 5), []
    forecasts, actuals = table["forecast"].to_list(), table["actual"].to_list()
    for time, forecast in enumerate(forecasts):
        events.append({"time": time, "forecast": forecast})
        events += [
            {"time": time - age, "actual": actuals[time - age] * (0.95 + 0.05 * age / count)}
            for age in range(min(count, time) + 1)
        ]

    def job():
        engine = streamcp.Engine()
        for start in range(0, len(events), 200):
            engine.feed(events[start : start + 200])
        return engine

    return job


def newest_first(count):
    events = [{"time": time, "actual": time % 7} for time in range(count, 0, -1)]

    def job():
        engine = streamcp.Engine()
        engine.feed(events)
        return engine

    return job


def held_kilobytes(job):
    """What the engine holds once the job is done."""
    tracemalloc.start()
    engine = job()
    held = tracemalloc.get_traced_memory()[0]
    del engine
    gc.collect()
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / 1e3


def main():
    warnings.simplefilter("ignore")
    cases = {"Steps in a path": (paths, 96), "Rivals": (rivals, 1), "Quantiles": (quantiles, 99)}
    cases["Revisions of each actual"] = revisions, 2
    cases["Actuals, newest first"] = newest_first, 20_000
    rows = []
    for name, (make, usual) in cases.items():
        jobs = {size: make(size) for size in (usual, 10 * usual)}
        (short, long), (small, large) = (
            best_seconds(jobs, rounds=3).values(),
            map(held_kilobytes, jobs.values()),
        )
        rows.append(
            (name, f"{usual} and {10 * usual}", f"{long / short:.1f}", f"{small:,.0f} and {large:,.0f}")
        )
    print_table(("", "Sizes", "Ratio of times", "KB held"), rows)


if __name__ == "__main__":
    main()
