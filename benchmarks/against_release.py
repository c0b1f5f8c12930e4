"""This checkout's time over an earlier release's, on clean feeds and for a first run on an empty cache.

git worktree add ../release 179d509 && python benchmarks/against_release.py ../release

Each tree runs in a process of its own, and they take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import hourly_table, print_table

HERE = Path(__file__).resolve().parents[1]
ROWS, ROUNDS = 200_000, 9
CASES = (
    "`aci` in a table",
    "`auto` in a table, three levels",
    "the same, day-ahead",
    "`auto` through `feed`",
)


def serve():
    import streamcp

    prompt, day_ahead = hourly_table(ROWS), hourly_table(ROWS, day_ahead=True)
    events = prompt.with_columns(prompt["time"].dt.strftime("%FT%TZ")).head(ROWS // 4).to_dicts()
    jobs = (
        lambda: streamcp.Engine("aci").process(prompt, threads=1),
        lambda: streamcp.Engine(levels=(80, 90, 95)).process(prompt, threads=1),
        lambda: streamcp.Engine(levels=(80, 90, 95)).process(day_ahead, threads=1),
        lambda: streamcp.Engine().feed(events),
    )
    print(json.dumps(CASES), flush=True)
    for name in sys.stdin:
        started = time.process_time()
        jobs[CASES.index(name.strip())]()
        print(time.process_time() - started, flush=True)


def environment(tree, **more):
    paths = [tree, tree / "connectors", os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **more}


def in_turns(script, trees, round_count):
    """Each case with its least time in each tree. `script --serve` lists the cases, and times any named."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, script, "--serve"], env=environment(tree), **pipes)
        for tree in trees
    ]

    def timed(worker, case):
        print(case, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    for name in [json.loads(worker.stdout.readline()) for worker in workers][-1]:
        rounds = [[timed(worker, name) for worker in workers] for _ in range(round_count)]
        yield name, *map(min, zip(*rounds, strict=True))
    for worker in workers:
        worker.communicate()


def first_backtest(tree):
    with tempfile.TemporaryDirectory() as folder:
        hourly_table(2000).write_csv(Path(folder, "history.csv"))
        command, started = (
            [sys.executable, "-m", "streamcp_connectors", "backtest", "history.csv"],
            time.perf_counter(),
        )
        subprocess.run(
            command,
            cwd=folder,
            env=environment(tree, NUMBA_CACHE_DIR=folder),
            capture_output=True,
            check=True,
        )
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--warm-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()
    trees = arguments.release.resolve(), HERE
    rows = list(in_turns(__file__, trees, ROUNDS))
    if not arguments.warm_only:
        rows.append(("The first backtest on an empty cache", *map(first_backtest, trees)))
    rows = [(name, f"{old:.3g}", f"{new:.3g}", f"{new / old:.2f}") for name, old, new in rows]
    return print_table(("", "Release, s", "This tree, s", "Ratio"), rows)


if __name__ == "__main__":
    main()
