"""A grown series' memory at three levels, beside an earlier release's.

git worktree add ../release 179d509 && python benchmarks/memory.py ../release

Numbers are made up and at full precision, which is the worst case for sealed blocks. A series holds a second
base for part of the time, so each is measured at twelve moments, spread over a history's length.
"""

import argparse
import gc
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
from against_release import HERE, environment
from common import print_table

MOMENTS = 12
SHAPES = {
    "Hourly, day-ahead": (60, 0, False),
    "15 minutes": (15, 1, False),
    "5 minutes, 12 leads": (5, 12, False),
    "The same with two `x`": (5, 12, True),
    "Hourly, day-ahead, with paths": (60, 0, False, True),
}


def history(minutes, leads, has_x, count):
    draw, steps = np.random.default_rng(0), np.arange(count)
    errors = np.convolve(draw.normal(0, 6, count), 0.9 ** np.arange(80))[:count] + draw.normal(0, 8, count)
    level = 1000 + 200 * np.sin(steps * minutes * np.pi / 720)
    start, step = np.datetime64("2020-01-01", "us"), np.timedelta64(minutes, "m")
    x = {"x_wind": draw.random(count), "x_heat": draw.normal(size=count)} if has_x else {}
    issues = [steps - lead for lead in range(1, leads + 1)] or [steps - steps % 24 - 14]
    return pl.concat(
        pl.DataFrame(
            {"time": start + steps * step, "issued": start + issued * step, "actual": level + errors, **x}
        ).with_columns(forecast=pl.Series(level + draw.normal(0, 3, count)))
        for issued in issues
    ).sort("issued", "time")


def sizes(method, minutes, leads, has_x, paths=False):
    """Bytes in memory and saved, at each moment."""
    import streamcp

    remembered = min(62 * 24 * 60 // minutes, 4400)
    table = history(minutes, leads, has_x, 6000 + remembered)
    ends = table["issued"].gather(np.linspace(6000 * max(leads, 1), table.height - 1, MOMENTS).astype(int))
    engine, found, done = streamcp.Engine(method, levels=(80, 90, 95), paths=paths), [], 0
    for end in ends:
        stop = table["issued"].search_sorted(end, "right")
        engine.process(table[done:stop], threads=1)
        done, saved = stop, engine.snapshot()
        found.append((held_bytes(saved), len(saved)))
    return found


def held_bytes(saved):
    """What is given back when the series is dropped from a copy, whose nodes have the same sizes."""
    import streamcp

    streamcp.Engine.from_snapshot(saved)  # So that no compiling is traced.
    tracemalloc.start()
    copy = streamcp.Engine.from_snapshot(saved)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    copy.drop([""])
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held


def measured(tree):
    command = [sys.executable, __file__, "--serve"]
    return json.loads(subprocess.run(command, env=environment(tree), capture_output=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = [
        (method, name)
        for method in ("auto", "aci")
        for name in SHAPES
        if method == "auto" or "`x`" not in name
    ]
    if arguments.serve:
        return print(json.dumps([sizes(method, *SHAPES[name]) for method, name in cases]))
    old, new = (np.array(measured(tree)) / 1e3 for tree in (arguments.release.resolve(), HERE))
    rows = [
        (
            f"`{method}`",
            name,
            *(f"{kb:,.0f}" for kb in (before, *now.mean(axis=0))),
            f"{now[:, 0].mean() / before:.3f}",
            f"{now[:, 0].max() / before:.3f}",
        )
        for (method, name), before, now in zip(cases, old[:, :, 0].mean(axis=1), new, strict=True)
    ]
    return print_table(
        ("Method", "Series", "Release, KB", "This tree, KB", "Saved, KB", "Ratio", "At its largest"), rows
    )


if __name__ == "__main__":
    main()
