"""The CPU time of each way into the engine, here and in an earlier release.

git worktree add ../release 179d509 && python benchmarks/routes.py ../release
"""

import argparse
import gc
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from against_release import HERE, in_turns
from common import print_table

ROUNDS, SENSORS, LEADS, STEPS = 5, 100, 12, 100
START, STEP = np.datetime64("2024-05-06", "us"), np.timedelta64(5, "m")
NAMES = np.array([f"sensor-{number}" for number in range(SENSORS)])


def stamp(step):
    return str((START + step * STEP).astype("M8[s]"))


def live_events(series, steps):
    """Each step's forecasts for a quarter of an hour ahead, and its outcomes."""
    draw = np.random.default_rng(0)
    for step in range(steps):
        now, then = stamp(step), stamp(step + 3)
        for name, values in zip(
            NAMES.tolist(), draw.normal(100, 9, (series, 4)).round(1).tolist(), strict=False
        ):
            x = {"rain": values[2], "flow": values[3]}
            yield {"series": name, "time": now, "actual": values[0]}
            yield {"series": name, "time": then, "issued": now, "forecast": values[1], "x": x}


def list_events(length, count):
    draw = np.random.default_rng(0)
    for start in range(0, length * count, length):
        times = [stamp(start + step) for step in range(length)]
        for name in NAMES[:10].tolist():
            forecasts, actuals = draw.normal(100, 9, (2, length)).tolist()
            yield {"series": name, "time": times, "issued": stamp(start - 1), "forecast": forecasts}
            yield {"series": name, "time": times, "actual": actuals}


def cases():
    """Each case's job, and how many events or steps it takes."""
    from streamcp import Engine
    from streamcp_connectors.pipe import Pipe

    def lines(events, **settings):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.write(b"\n".join(map(orjson.dumps, events)))

        def job():
            file.seek(0)
            Pipe(Engine(timezone="Europe/Paris", **settings), file.fileno(), io.BytesIO(), print).run()

        return job, len(events)

    live, days = list(live_events(20, 1500)), list(list_events(24, 100))
    own = [{"meter": event["series"], "at": event["time"], **event} for event in live]
    for event in own:
        event |= {f"x_{name}": value for name, value in event.pop("x", {}).items()}
        del event["series"], event["time"]
    return {
        "Lines with series, `issued`, `x` and a time zone": lines(live),
        "The same, of one series": lines(list(live_events(1, 30_000))),
        "The same, under the user's own names": lines(own, names={"series": "meter", "time": "at"}),
        "`feed`, paths of 24 steps under `aci`": (lambda: Engine("aci").feed(days), 24 * len(days)),
        "`run`, the same": (lambda: list(Engine("aci").run(days[:500])), 24 * 500),
        "`run`, single events": (lambda: list(Engine().run(live[:5000])), 5000),
    }


def seconds(job):
    started = time.process_time()
    job()
    return time.process_time() - started


def arrays_over_table():
    from streamcp import Engine

    draw, leads = np.random.default_rng(0), np.arange(1, LEADS + 1)
    forecasts, actuals = (
        draw.normal(100, 9, (STEPS, SENSORS, LEADS)),
        draw.normal(100, 9, (STEPS + LEADS, SENSORS)),
    )
    step, sensor, lead = np.indices(forecasts.shape).reshape(3, -1)
    columns = {
        "series": NAMES[sensor],
        "time": START + (step + lead + 1) * STEP,
        "issued": START + step * STEP,
    }
    table = pl.DataFrame(columns | {"forecast": forecasts.ravel(), "actual": actuals[step + lead, sensor]})

    def arrays():
        engine = Engine()
        for step, now in enumerate(START + np.arange(STEPS) * STEP):
            engine.predict_many(forecasts[step], series=NAMES[:, None], time=now + leads * STEP, issued=now)
            engine.observe_many(actuals[step], series=NAMES, time=now + STEP)

    rounds = [(seconds(arrays), seconds(lambda: Engine().process(table, threads=1))) for _ in range(ROUNDS)]
    return [1e6 * min(each) / table.height for each in zip(*rounds, strict=True)]


def serve(jobs):
    gc.freeze()
    print(orjson.dumps(list(jobs)).decode(), flush=True)
    for name in sys.stdin:
        job, count = jobs[name.strip()]
        print(1e6 * seconds(job) / count, flush=True)


def beside_release(script, description, cases, round_count):
    """Each case with its µs in the release and here. The script runs again in each tree, only to serve."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(cases())
        sys.exit()
    return in_turns(script, (arguments.release.resolve(), HERE), round_count)


def main():
    times = beside_release(__file__, __doc__, cases, ROUNDS)
    rows = [(name, f"{old:.2f}", f"{new:.2f}", f"{old / new:.2f}") for name, old, new in times]
    print_table(("", "Release, µs", "This tree, µs", "Rate over the release's"), rows)
    arrays, table = arrays_over_table()
    print(f"Arrays take {arrays:.2f} µs a forecast, {arrays / table:.2f} times one table's {table:.2f}.")


if __name__ == "__main__":
    main()
