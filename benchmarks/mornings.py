"""The morning job on a fleet of grown hourly series, over an earlier release's.

git worktree add ../release 179d509 && python benchmarks/mornings.py ../release --larger 40000

A few series are grown for 400 days, and their saved form is copied under other names. A morning brings each
series 24 day-ahead forecasts and 24 actuals, as CSV. Times are CPU seconds of the whole command.
Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import polars as pl
from against_release import HERE, environment
from common import hourly_table, print_table

DAYS, KINDS, BLOCK = 400, 8, 2000
ROUNDS = 3  # Of the short commands.


def history(kind):
    table = hourly_table(24 * (DAYS + 10), day_ahead=True)
    errors = np.roll(table["actual"] - table["forecast"], 1000 * kind)
    return table.with_columns(actual=pl.col("forecast") + errors).with_columns(pl.selectors.float().round(1))


def names(start, stop):
    return [f"meter-{number}" for number in range(start, stop)]


def grow(count):
    """In the tree that is measured, so that each has a file of its own format."""
    import streamcp
    from streamcp.state import decode_state, encode_state, replace_file

    engine = streamcp.Engine(levels=(80, 90, 95))
    for kind in range(KINDS):
        known = pl.when(pl.int_range(pl.len()) < 24 * DAYS - 38).then("actual")
        engine.process(history(kind).head(24 * DAYS).with_columns(known, series=pl.lit(str(kind))))
    if not hasattr(streamcp.Engine, "open"):
        header, series = decode_state(engine.snapshot())
        replace_file(
            "state", encode_state(header | {"series": names(0, count)}, islice(cycle(series), count))
        )
        return
    from streamcp.state.database import Database

    engine.save("kinds")
    with closing(Database.open("kinds")) as kinds, closing(Database.create("state")) as copies:
        rows = cycle([(kinds.record(name), kinds.parts(name)) for name in kinds.places])
        for name, row in zip(names(0, count), rows, strict=False):
            copies.write(name, *row)
        for key in ("header", "bookmark"):
            copies.set_note(key, kinds.note(key))
        copies.commit()


def write_morning(count, day):
    start, kinds = 24 * (DAYS + day), [history(kind) for kind in range(KINDS)]
    rows = [
        pl.concat(
            [
                table[start - 38 : start - 14].drop("forecast", "issued"),
                table[start : start + 24].drop("actual"),
            ],
            how="diagonal",
        )
        for table in kinds
    ]
    with open("morning.csv", "wb") as file:
        for first in range(0, count, BLOCK):
            part = names(first, min(first + BLOCK, count))
            block = pl.concat(list(islice(cycle(rows), len(part))))
            block = block.select(
                pl.Series("series", np.repeat(part, 48)), "time", "issued", "forecast", "actual"
            )
            block.write_csv(file, include_header=not first, datetime_format="%F %R")


def measured(tree, folder, *words):
    """CPU seconds, peak megabytes and seconds."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=environment(tree), stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read().decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, time.perf_counter() - started


def fleet(tree, count, folder):
    """Each command's figures, and the file's bytes for each series after the morning."""

    def command(*words):
        return measured(tree, folder, "-m", "streamcp_connectors", *words, "--state", "state")

    def morning(series, day):
        measured(tree, folder, __file__, "--morning", str(series), str(day))
        return command("update", "morning.csv", "--out", "out.parquet")

    measured(tree, folder, __file__, "--grow", str(count))
    morning(1, 0)  # Compiles.
    figures = {"A morning for all": morning(count, 0)}
    size = Path(folder, "state").stat().st_size / count
    figures["`status`"] = min(command("status") for _ in range(ROUNDS))
    figures["A morning for one"] = min(morning(1, 1 + day) for day in range(ROUNDS))
    return figures, size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--series", type=int, default=4000)
    parser.add_argument(
        "--larger", type=int, nargs="*", default=(), help="Further fleets, for this tree alone."
    )
    parser.add_argument("--grow", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--morning", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.grow:
        return grow(arguments.grow)
    if arguments.morning:
        return write_morning(*arguments.morning)
    runs = [("Release", arguments.release.resolve(), arguments.series)] if arguments.release else []
    runs += [("This tree", HERE, count) for count in (arguments.series, *arguments.larger)]
    earlier = None
    for label, tree, count in runs:
        with tempfile.TemporaryDirectory() as folder:
            figures, size = fleet(tree, count, folder)
        print(f"{label}, {count:,} series, {size / 1000:.0f} KB each on disk:\n")
        rows = [
            (
                name,
                f"{cpu:.3g}",
                f"{peak:,.0f}",
                f"{wall:.3g}",
                f"{cpu / earlier[name][0]:.2f}" if earlier else "",
            )
            for name, (cpu, peak, wall) in figures.items()
        ]
        print_table(("", "CPU, s", "Peak, MB", "Elapsed, s", "CPU over the table above"), rows)
        earlier = figures
    return None


if __name__ == "__main__":
    main()
