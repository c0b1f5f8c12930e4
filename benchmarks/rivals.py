"""What `auto` makes of rival forecasts and of a model's own quantiles: mean Winkler scores at 80, 90 and 95.

python benchmarks/rivals.py [--ensembles FILE...] [--quantiles FILE...] [--streams FILE...]

An ensemble has `rival_*` columns, and a file of quantiles has `forecast_p2.5` to `forecast_p97.5`. The plain
streams get made-up rivals.
"""

import argparse
import warnings
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl
from common import print_table

import streamcp

LEVELS = (80, 90, 95)
PLAIN = "^(series|time|issued|forecast|actual)$"
FORECAST = pl.col("forecast")


def judged(rows: pl.DataFrame, skipped: int, scored: np.ndarray | bool = True) -> tuple[float, float]:
    """The score and the coverage at 90."""
    rows, actual = rows.filter(scored & (np.arange(rows.height) >= skipped)), pl.col("actual")
    score = 0.0
    for level in LEVELS:
        lower, upper = pl.col(f"lower_{level}"), pl.col(f"upper_{level}")
        outside = (actual - actual.clip(lower, upper)).abs()
        score += rows.select((upper - lower + 200 / (100 - level) * outside).mean()).item()
    return score, rows.select(actual.is_between("lower_90", "upper_90").mean()).item()


def auto(table: pl.DataFrame) -> pl.DataFrame:
    return streamcp.Engine(levels=LEVELS).process(table)


def as_given(table: pl.DataFrame) -> pl.DataFrame:
    signs = (("lower", -1), ("upper", 1))
    names = {
        f"forecast_p{50 + sign * level / 2:g}": f"{side}_{level}" for level in LEVELS for side, sign in signs
    }
    return table.rename(names)


def ensemble_row(path: Path, skipped: int = 2160) -> list[str]:
    table = pl.read_parquet(path)
    mean = table.with_columns(forecast=pl.mean_horizontal("forecast", "^rival_.*$"))
    reference = judged(auto(mean.select(PLAIN)), skipped)[0]
    alone, (score, coverage) = judged(auto(table.select(PLAIN)), skipped)[0], judged(auto(table), skipped)
    return [path.stem, f"{alone / reference:.3f}", f"{score / reference:.3f}", f"{coverage:.1%}"]


def stream_row(path: Path, skipped: int = 2160) -> list[str]:
    table, random = pl.read_parquet(path).select(PLAIN), np.random.default_rng(0)
    noise = (table["actual"] - table["forecast"]).std() * random.normal(size=table.height)
    week_ago = pl.col("actual").shift(168).fill_null(FORECAST)
    weak = table.with_columns(rival_good=FORECAST, forecast=week_ago)
    cases = [
        weak,
        *(table.with_columns(rival_useless=rival) for rival in (FORECAST + noise, FORECAST.shuffle(0))),
    ]
    reference, away = judged(auto(table), skipped)[0], np.arange(table.height) // 24 % 30 < 2
    gaps = auto(weak.with_columns(pl.when(pl.Series(~away)).then("rival_good")))
    ratios = [f"{judged(auto(case), skipped)[0] / reference:.3f}" for case in cases]
    return [path.stem, *ratios, f"{judged(gaps, skipped, away)[1]:.1%}"]


def quantiles_row(name: str, table: pl.DataFrame, skipped: int = 720) -> list[str]:
    (given, given_coverage), (alone, _), (score, coverage) = (
        judged(rows, skipped) for rows in (as_given(table), auto(table.select(PLAIN)), auto(table))
    )
    return [name, f"{given_coverage:.1%}", f"{alone / given:.3f}", f"{score / given:.3f}", f"{coverage:.1%}"]


def known_scales(count: int = 8000) -> pl.DataFrame:
    """Normal errors whose scales only the quantiles know, so that those are the best possible."""
    random = np.random.default_rng(0)
    scales = np.exp(0.8 * random.normal(size=count))
    quantiles = {
        f"forecast_p{percent:g}": 100 + scales * NormalDist().inv_cdf(percent / 100)
        for percent in (2.5, 5, 10, 90, 95, 97.5)
    }
    actuals = 100 + scales * random.normal(size=count)
    return pl.DataFrame({"time": np.arange(count), "forecast": 100.0, "actual": actuals} | quantiles)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--ensembles", "--quantiles", "--streams"):
        parser.add_argument(flag, nargs="+", type=Path, default=[])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", streamcp.FeedWarning)
    header = ["Ensemble", "Forecast alone ÷ mean", "With rivals ÷ mean", "Coverage"]
    print_table(header, map(ensemble_row, arguments.ensembles))
    header = ["Stream", "Weak, with a good rival", "A noisy rival", "A shuffled rival", "Coverage while away"]
    print_table(header, map(stream_row, arguments.streams))
    tables = {path.stem: pl.read_parquet(path) for path in arguments.quantiles} | {
        "simulated": known_scales()
    }
    header = ["Quantiles", "Their coverage", "`auto` without ÷ theirs", "`auto` with ÷ theirs", "Coverage"]
    print_table(header, [quantiles_row(name, table) for name, table in tables.items()])
