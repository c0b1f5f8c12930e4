"""What the benchmarks share: timing, memory, River's wrapper as the yardstick, and Markdown tables."""

import time
from pathlib import Path

import numpy as np
import polars as pl
from river import base, conf


class Echo(base.Regressor):
    """A model that only returns the forecast, so that a wrapper's own cost is what gets timed."""

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x["forecast"]


def river_job(forecasts, actuals):
    """A job that sends these pairs through River's wrapper, with a window of 1,000 and one level."""
    rows = [({"forecast": float(f)}, float(y)) for f, y in zip(forecasts, actuals, strict=True)]

    def job():
        model = conf.RegressionJackknife(Echo(), confidence_level=0.9, window_size=1000)
        for x, y in rows:
            model.predict_one(x, with_interval=True)
            model.learn_one(x, y)

    return job


def hourly_table(count, day_ahead=False):
    """A daily cycle, with errors that drift slowly."""
    draw, hours = np.random.default_rng(0), np.arange(count)
    forecast = 1000 + 200 * np.sin(hours * np.pi / 12) + draw.normal(0, 30, count)
    errors = np.convolve(draw.normal(0, 6, count), 0.9 ** np.arange(80))[:count] + draw.normal(0, 8, count)
    start, hour = np.datetime64("2000-01-01", "us"), np.timedelta64(1, "h")
    issued = {"issued": start + (hours - hours % 24 - 14) * hour} if day_ahead else {}
    return pl.DataFrame(
        {"time": start + hours * hour, **issued, "forecast": forecast, "actual": forecast + errors}
    )


def best_seconds(jobs, rounds=5):
    """Each named job's fastest run. Jobs take turns, so that a busy spell hits them all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def resident_bytes():
    """This process's resident memory now. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmRSS:")[2].split()[0])


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
