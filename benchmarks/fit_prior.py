"""Coordinate search for `auto`'s prior, or for any fractional constants in streamcp/methods/auto/tuning.py.

python benchmarks/fit_prior.py STREAMS_DIR... [--constants NAME,...] [--leave-out STREAM,...]

Each constant moves by a factor while that lowers the loss. A trial compiles a copy of the package with its
values, which takes about half a minute. The result is printed, to be rounded into tuning.py.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from ages import against_split

import streamcp
from streamcp.methods.auto import tuning

PRIOR = [name for name in vars(tuning) if name.startswith(("START_", "FIRST_", "YOUNG_"))]
FACTOR, LEAST_GAIN = 1.5, 4e-4
AGE_WEIGHTS, WORST_RATIOS = np.array([1, 1.5, 2]), np.array([1.02, 1.02, 1])


def loss(paths):
    """The mean log ratios to split conformal at each age, with penalties for losing or under-covering."""
    warnings.filterwarnings("ignore", category=streamcp.FeedWarning)  # Some streams have long gaps.
    figures = np.array([against_split(pl.read_parquet(path), "auto") for path in paths])
    ratios, coverage = figures[..., 0], figures[..., 1]
    penalty = (
        0.4 * np.nansum(np.maximum(ratios - WORST_RATIOS, 0)) + np.maximum(0.875 - coverage[:, 2], 0).sum()
    )
    penalty += 3 * max(0.897 - np.nanmean(coverage[:, 0]), 0)
    return AGE_WEIGHTS @ np.nanmean(np.log(ratios), axis=0) + penalty


def trial(values, paths):
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(Path(streamcp.__file__).parent, Path(folder, "streamcp"))
        table = package / "methods/auto/tuning.py"
        text = table.read_text(encoding="utf-8")
        for name, value in values.items():
            text = re.sub(rf"^{name} = \S+", f"{name} = {value!r}", text, flags=re.M)
        table.write_text(text, encoding="utf-8")
        search_path = os.pathsep.join([folder, str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        code = f"import fit_prior; print(fit_prior.loss({json.dumps(paths)}))"
        environment = os.environ | {"PYTHONPATH": search_path}
        return float(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--constants", default=",".join(PRIOR))
    parser.add_argument("--leave-out", default="")
    arguments = parser.parse_args()
    files = (path for folder in arguments.folders for path in sorted(folder.glob("*.parquet")))
    paths = [str(path) for path in files if path.stem not in arguments.leave_out.split(",")]
    best = {name: getattr(tuning, name, None) for name in arguments.constants.split(",")}
    if unfit := [name for name, value in best.items() if not isinstance(value, float)]:
        parser.error(f"not among the fractional constants of tuning.py: {', '.join(unfit)}")
    if not paths:
        parser.error("the folders hold no Parquet streams")
    least = loss(paths)
    print(f"as shipped: {least:.4f}", flush=True)
    for name, start in list(best.items()):
        for factor in (FACTOR, 1 / FACTOR):
            while best[name] == start or (best[name] / start > 1) == (factor > 1):
                tried = best | {name: best[name] * factor}
                print(f"{name} = {tried[name]:.3g}: {(found := trial(tried, paths)):.4f}", flush=True)
                if found > least - LEAST_GAIN:
                    break
                best, least = tried, found
    print(*(f"{name} = {value:.3g}" for name, value in best.items()), sep="\n")


if __name__ == "__main__":
    main()
