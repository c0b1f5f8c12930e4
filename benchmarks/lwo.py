"""Leave-a-Window-Out against split conformal and the jackknife, and its fast paths against refitting.

python benchmarks/lwo.py STREAMS_DIR [--only speed|coverage] [--scale N]
"""

import argparse
import math
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

from streamcp.lwo import LeaveWindowOut, lag_features
from streamcp.lwo.refit import refit_residuals
from streamcp.lwo.window import Window

DOMAINS = {
    "traffic": ("traffic_i94_volume", "traffic_la_speed_panel"),
    "solar": ("solar_luxembourg", "solar_spain_dayahead"),
}
# Each with its number of histories: those that need refits get fewer.
REGRESSORS = {
    "ridge": (Ridge(), 400),
    "neighbours": (KNeighborsRegressor(5), 400),
    "tree": (DecisionTreeRegressor(max_depth=5, random_state=0), 40),
    "kernel": (KernelRidge(kernel="rbf", alpha=0.1, gamma=0.05), 40),
    "MLP": (MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", max_iter=20, random_state=0), 16),
}
ROWS, TESTED, LAGS, HORIZONS, LEVEL = 100, 24, 8, (1, 6), 90


def standardised_series(path: Path) -> list[np.ndarray]:
    actuals = (part["actual"].to_numpy() for part in pl.read_parquet(path).partition_by("series"))
    return [(values - np.nanmean(values)) / np.nanstd(values) for values in actuals]


def history(series: list[np.ndarray], steps: int, rng: np.random.Generator) -> np.ndarray:
    while True:
        values = series[rng.integers(len(series))]
        start = rng.integers(len(values) - steps)
        if np.isfinite(values[start : start + steps]).all():
            return values[start : start + steps]


def trial(regressor, values: np.ndarray, horizon: int) -> list[tuple[float, float]]:
    """Coverage and radius of split, jackknife and LWO on the forecasts made once the history is known."""
    X, y = lag_features(values, LAGS, horizon)
    half = ROWS // 2
    errors = np.abs(y - clone(regressor).fit(X[:half], y[:half]).predict(X))
    radius = np.sort(errors[half:ROWS])[math.ceil((half + 1) * LEVEL / 100) - 1]
    results = [(np.mean(errors[-TESTED:] <= radius), radius)]
    for gap in (0, LAGS + horizon):
        model = LeaveWindowOut(regressor, gap, n_jobs=1).fit(X[:ROWS], y[:ROWS])
        radius = model.radius(LEVEL)
        results.append((np.mean(np.abs(y[-TESTED:] - model.predict(X[-TESTED:])) <= radius), radius))
    return results


def coverage_table(streams: Path, scale: float) -> None:
    print("| Data | Steps ahead | Regressor | Histories | Split | Jackknife | LWO | Standard error |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for domain, names in DOMAINS.items():
        sources = [standardised_series(streams / f"{name}.parquet") for name in names]
        for horizon in HORIZONS:
            steps = LAGS + ROWS + 2 * (horizon - 1) + TESTED
            for name, (regressor, histories) in REGRESSORS.items():
                rng, count = np.random.default_rng(0), max(2, round(histories * scale))
                results = np.array(
                    [trial(regressor, history(sources[i % 2], steps, rng), horizon) for i in range(count)]
                )
                cells = " | ".join(f"{cover:.1%} / {radius:.2f}" for cover, radius in results.mean(axis=0))
                error = results[:, 2, 0].std(ddof=1) / math.sqrt(count)
                print(
                    f"| {domain} | {horizon} | {name} | {count} | {cells} | {100 * error:.1f} |", flush=True
                )


def speed_table(streams: Path) -> None:
    print("| Data, 2,000 rows of 24 lags | Regressor | Fast path | Refitting | Ratio |")
    print("| --- | --- | ---: | ---: | ---: |")
    for stream in ("traffic_i94_volume", "solar_luxembourg"):
        X, y = (
            part[:2000] for part in lag_features(standardised_series(streams / f"{stream}.parquet")[0], 24)
        )
        for name in ("ridge", "neighbours"):
            regressor, seconds = REGRESSORS[name][0], []
            for _ in range(3):
                started = time.process_time()
                gap = LeaveWindowOut(regressor).fit(X, y).gap_
                seconds.append(time.process_time() - started)
            started = time.process_time()
            refit_residuals(
                regressor, X, y, np.arange(len(y)), Window(0, gap), n_jobs=1, verbose=0, progress=None
            )
            fast, slow = min(seconds), time.process_time() - started
            print(
                f"| {stream} | {name} | {1000 * fast:.0f} ms | {1000 * slow:,.0f} ms | {slow / fast:.0f}× |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("--only", choices=("speed", "coverage"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of histories")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if arguments.only != "coverage":
        speed_table(arguments.streams)
        print()
    if arguments.only != "speed":
        coverage_table(arguments.streams, arguments.scale)
