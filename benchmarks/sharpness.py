"""Every method that needs only a point forecast, beside River's wrapper, crepes and LightGBM.

python benchmarks/sharpness.py STREAMS_DIR... [--methods auto,crepes] [--details auto,retrieval]

Each runs with its defaults, and learns an outcome only once a forecast's `issued` has reached its `time`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from ages import print_ages
from boosting import lightgbm_bounds
from common import Echo, print_table
from crepes import ConformalRegressor
from river.conf import RegressionJackknife
from scoring import BOUNDS, LEVELS, WINDOW, Scorer, known_counts

import streamcp

OURS = ("auto", "retrieval", "normalized", "weighted", "aci", "dtaci", "pid", "split")
CREPES_WINDOW = 4000  # As `auto`, since it is split 24 ways.
CREPES_REFIT = 23  # New outcomes, so once a day on hourly data, when each hour's bin has gained one.


def river_bounds(series: pl.DataFrame) -> np.ndarray:
    inputs = [{"forecast": forecast} for forecast in series["forecast"]]
    actuals, known = series["actual"].to_list(), known_counts(series).tolist()
    bounds = np.empty((series.height, 2, len(LEVELS)))
    for place, level in enumerate(LEVELS):
        model, learned = RegressionJackknife(Echo(), level / 100, window_size=WINDOW), 0
        for row, count in enumerate(known):
            for earlier in range(learned, count):
                if actuals[earlier] is not None:
                    model.learn_one(inputs[earlier], actuals[earlier])
            learned = max(learned, count)
            interval = model.predict_one(inputs[row], with_interval=True)
            bounds[row, :, place] = interval.lower, interval.upper
    return bounds


def crepes_bounds(series: pl.DataFrame) -> np.ndarray:
    """Mondrian by hour of the day."""
    forecasts, hours = series["forecast"].to_numpy(), series["time"].dt.hour().to_numpy()
    residuals, known = series["actual"].to_numpy() - forecasts, known_counts(series)
    bounds, start = np.full((series.height, 2, len(LEVELS)), np.nan), 0
    while start < series.height:
        block = np.arange(start, np.searchsorted(known, known[start] + CREPES_REFIT))
        start = block[-1] + 1
        past = np.arange(max(known[block[0]] - CREPES_WINDOW, 0), known[block[0]])
        past = past[~np.isnan(residuals[past])]
        block = block[np.isin(hours[block], hours[past])]
        if len(block):
            model = ConformalRegressor().fit(residuals[past], bins=hours[past])
            for place, level in enumerate(LEVELS):
                bounds[block, :, place] = model.predict_int(
                    forecasts[block], bins=hours[block], confidence=level / 100
                )
    return bounds


RIVALS = {"River": river_bounds, "crepes": crepes_bounds, "LightGBM": lightgbm_bounds}


def intervals(method: str, rows: pl.DataFrame) -> pl.DataFrame:
    if method not in RIVALS:
        return streamcp.Engine(method, LEVELS).process(rows)
    bounds = np.concatenate([RIVALS[method](series) for series in rows.partition_by("series")])
    return rows.hstack(pl.DataFrame(bounds.reshape(rows.height, -1), schema=BOUNDS, orient="row"))


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def print_ratios(scores: dict[str, dict[str, dict[str, float]]], methods: list[str]) -> None:
    def across(measure, combine, form):
        return [format(combine([row[m][measure] for row in scores.values()]), form) for m in methods]

    print("Winkler score over plain ACI's, averaged over the levels:\n")
    print_table(
        ["Stream", *methods],
        [
            *([stream, *(f"{row[m]['ratio']:.3f}" for m in methods)] for stream, row in scores.items()),
            ["**Geometric mean**", *across("ratio", geometric_mean, ".3f")],
            ["Lowest coverage at 90%", *across("cover_90", min, ".1%")],
            ["Worst hour at 90%, mean", *across("worst_hour", np.nanmean, ".1%")],
            ["Unbounded, mean", *across("unbounded", np.mean, ".1%")],
        ],
    )


def print_coverage(scores: dict[str, dict[str, dict[str, float]]], method: str) -> None:
    measures = [*(f"cover_{level}" for level in LEVELS), "worst_hour", "unbounded"]
    print(f"Coverage of {method}:\n")
    print_table(
        ["Stream", *(f"At {level}%" for level in LEVELS), "Worst hour at 90%", "Unbounded"],
        [
            [stream, *(f"{row[method][name]:.1%}".replace("nan%", "") for name in measures)]
            for stream, row in scores.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "streams", type=Path, nargs="+", help="folders of Parquet files, as scoring.py describes"
    )
    parser.add_argument("--methods", default=",".join([*OURS, *RIVALS]))
    parser.add_argument("--details", default="auto", help="methods to show by level and by age")
    arguments = parser.parse_args()
    paths = [path for folder in arguments.streams for path in sorted(folder.glob("*.parquet"))]
    methods = arguments.methods.split(",")
    if not paths:
        parser.error("the folders hold no Parquet files")
    warnings.filterwarnings(
        "ignore", module="crepes"
    )  # A bin too small for its level is scored as unbounded.
    warnings.filterwarnings("ignore", category=streamcp.FeedWarning)  # Some streams have long gaps.
    scores, streams = {}, {}
    for path in paths:
        scorer = Scorer(pl.read_parquet(path).select(pl.col("^(series|time|issued|forecast|actual|x_.*)$")))
        streams[path.stem] = scorer.rows
        scores[path.stem] = {method: scorer(intervals(method, scorer.rows)) for method in methods}
    print_ratios(scores, methods)
    for method in arguments.details.split(","):
        if method in methods:
            print_coverage(scores, method)
            print_ages(streams, method)


if __name__ == "__main__":
    main()
