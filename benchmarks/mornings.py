"""The morning job on a fleet of grown hourly series, over an earlier release's.

git worktree add ../release 179d509 && python benchmarks/mornings.py ../release --larger 40000

A few series are grown for 400 days, and their saved form is copied under other names. A morning brings each
series 24 actuals and 24 forecasts for each day ahead, as CSV. Times are CPU seconds of the whole command,
with Python's bytecode cached, as in an installed package. Linux only.
"""

import argparse
import os
import shutil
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


def history(kind, leads):
    table = hourly_table(24 * (DAYS + 20), day_ahead=True)
    errors = np.roll(table["actual"] - table["forecast"], 1000 * kind)
    table = table.with_columns(actual=pl.col("forecast") + errors)
    earlier = [
        table.with_columns(
            pl.col("issued") - pl.duration(days=lead),
            pl.col("forecast") + lead / 4 * np.roll(errors, 500 * lead),
        )
        for lead in range(leads)
    ]
    return pl.concat(earlier).with_columns(pl.selectors.float().round(1))


def names(start, stop):
    return [f"meter-{number}" for number in range(start, stop)]


def grow(count, leads=1, paths=False):
    """In the tree that is measured, so that each has a file of its own format."""
    import streamcp
    from streamcp.state import decode_state, encode_state, replace_file

    engine = streamcp.Engine(levels=(80, 90, 95), paths=paths)
    for kind in range(KINDS):
        table = history(kind, leads)
        known = pl.when(pl.col("time") < table["time"][24 * DAYS - 38]).then("actual")
        table = table.filter(pl.col("issued") < table["issued"][24 * DAYS])
        engine.process(table.with_columns(known, series=pl.lit(str(kind))))
    if not hasattr(streamcp.Engine, "open"):
        header, series = decode_state(engine.snapshot())
        replace_file(
            "state", encode_state(header | {"series": names(0, count)}, islice(cycle(series), count))
        )
        return
    from streamcp.state.database import Database

    engine.save("kinds")
    with closing(Database.open("kinds")) as kinds, closing(Database.create("state")) as copies:
        rows = cycle([(kinds.record(name), dict(kinds.parts(name))) for name in kinds.places])
        for name, row in zip(names(0, count), rows, strict=False):
            copies.write(name, *row)
        for key in ("header", "bookmark"):
            copies.set_note(key, kinds.note(key))
        copies.commit()


def write_morning(count, day, leads):
    start, kinds = 24 * (DAYS + day), [history(kind, leads) for kind in range(KINDS)]
    rows = [
        pl.concat(
            [
                table[start - 38 : start - 14].drop("forecast", "issued"),
                table.filter(issued=table["issued"][start]).drop("actual"),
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
                pl.Series("series", np.repeat(part, rows[0].height)), "time", "issued", "forecast", "actual"
            )
            block.write_csv(file, include_header=not first, datetime_format="%F %R")


def measured(tree, folder, *words):
    """CPU seconds, peak megabytes and seconds."""
    started = time.perf_counter()
    cached = environment(tree, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(Path(folder, "bytecode")))
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, *words], cwd=folder, env=cached, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read().decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, time.perf_counter() - started


def fleet(tree, count, folder, options, kept):
    """Each command's figures, and the file's bytes for each series after the mornings."""

    def command(*words):
        return measured(tree, folder, "-m", "streamcp_connectors", *words, "--state", "state")

    def make(*words):
        measured(tree, folder, __file__, *words, f"--leads={options.leads}", *["--paths"] * options.paths)

    def morning(series, day):
        make("--morning", str(series), str(day))
        return command("update", "morning.csv", "--out", "out.parquet")

    if kept and kept.exists():
        shutil.copy(kept, Path(folder, "state"))
    else:
        make("--grow", str(count))
        if kept:
            shutil.copy(Path(folder, "state"), kept)
    morning(1, 0)  # Compiles.
    figures = {"A morning for all": [morning(count, day) for day in range(options.days)][-1]}
    size = Path(folder, "state").stat().st_size / count
    figures["`status`"] = min(command("status") for _ in range(ROUNDS))
    figures["A morning for one"] = min(morning(1, options.days + day) for day in range(ROUNDS))
    return figures, size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--series", type=int, default=4000)
    parser.add_argument(
        "--larger", type=int, nargs="*", default=(), help="Further fleets, for this tree alone."
    )
    parser.add_argument(
        "--days", type=int, default=2, help="The last counts. The first has no undo to clear."
    )
    parser.add_argument("--leads", type=int, default=1, help="Days ahead that each morning forecasts.")
    parser.add_argument("--paths", action="store_true")
    parser.add_argument("--keep", type=Path, help="A folder for the grown states, which later runs reuse.")
    parser.add_argument("--grow", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--morning", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.grow:
        return grow(arguments.grow, arguments.leads, arguments.paths)
    if arguments.morning:
        return write_morning(*arguments.morning, arguments.leads)
    runs = [("Release", arguments.release.resolve(), arguments.series)] if arguments.release else []
    runs += [("This tree", HERE, count) for count in (arguments.series, *arguments.larger)]
    earlier = None
    for label, tree, count in runs:
        with tempfile.TemporaryDirectory() as folder:
            kept = arguments.keep and arguments.keep / f"{label}-{count}-{arguments.leads}-{arguments.paths}"
            figures, size = fleet(tree, count, folder, arguments, kept)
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
