"""RareCP's Winkler ratio and coverage on each stream, trained on its first fifth, beside `auto`.

python benchmarks/rarecp.py STREAMS_DIR [--raw] [--seed N]
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from statistics import geometric_mean

import polars as pl
from common import print_table
from scoring import LEVELS, Scorer

import streamcp


def first_fifth(stream):
    return stream.filter(pl.int_range(pl.len()).over("series") < pl.len().over("series") // 5)


def main(streams, model, **options):
    warnings.filterwarnings("ignore", category=streamcp.FeedWarning)  # Some streams have long gaps.
    rows, ratios = [], []
    for path in sorted(streams.glob("*.parquet")):
        stream = pl.read_parquet(path)
        scorer, fitted = Scorer(stream), streamcp.fit(first_fifth(stream), model, **options)
        ours = scorer(streamcp.Engine("rarecp", LEVELS, model=fitted).process(stream))
        ratios.append((ours["ratio"], scorer(streamcp.Engine("auto", LEVELS).process(stream))["ratio"]))
        shares = [*(ours[f"cover_{level}"] for level in LEVELS), ours["worst_hour"], ours["unbounded"]]
        cells = [*(f"{ratio:.3f}" for ratio in ratios[-1]), *(f"{share:.1%}" for share in shares)]
        rows.append([path.stem, *cells, f"{fitted.even_share:g}"])
    means = [f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)]
    header = ["Stream", "RareCP", "`auto`", *(f"Cover {level}" for level in LEVELS)]
    print_table(
        [*header, "Worst hour", "Unbounded", "Even share"], [*rows, ["Geometric mean", *means, *[""] * 6]]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("--raw", action="store_true", help="retrieve raw residuals")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.streams, Path(folder, "model"), standardised=not arguments.raw, seed=arguments.seed)
