"""The CPU time of each feature through Python's interfaces, small and large, here and in an earlier release.

git worktree add ../release 179d509 && python benchmarks/features.py ../release
"""

import pickle
from functools import cache, partial

import numpy as np
import polars as pl
from common import hourly_table, print_table
from routes import beside_release

from streamcp import Engine

ROUNDS = 3


def fleet_table(series, hours):
    names = pl.DataFrame({"series": [f"site-{number}" for number in range(series)]})
    return hourly_table(hours, day_ahead=True).join(names, how="cross")


@cache
def grown(series, hours, **settings):
    engine = Engine(**settings)
    engine.process(fleet_table(series, hours))
    return engine


def label_events(count, labels):
    draw, names = np.random.default_rng(0), [f"kind-{number}" for number in range(labels)]
    return [
        {"time": time, "probabilities": dict(zip(names, row, strict=True)), "actual": names[time % labels]}
        for time, row in enumerate(draw.dirichlet(np.ones(labels), count).tolist())
    ]


def single_calls(events, **settings):
    engine = Engine(**settings)
    for event in events:
        asked = dict(event)
        actual = asked.pop("actual")
        engine.predict(**asked)
        engine.observe(actual, time=event["time"])


def in_tables(table, rows):
    engine = Engine()
    for start in range(0, len(table), rows):
        engine.process(table[start : start + rows])


def cases():
    """Each case's job, and how many of its unit it takes."""
    table = hourly_table(24_000, day_ahead=True)
    events, few, many = table.head(6000).to_dicts(), label_events(3000, 5), label_events(300, 200)
    day = fleet_table(1, 2424).tail(24).drop("actual")
    asked = {name: day[name][0] for name in ("series", "time", "issued", "forecast")}

    def times(count, call):
        return lambda: [call() for _ in range(count)], count

    return {
        "`predict` and `observe` with dates and `issued`": (partial(single_calls, events), 6000),
        "The same, with the monitor": (partial(single_calls, events, monitor=True), 6000),
        "`feed` with the monitor, a pair": (lambda: Engine(monitor=True).feed(events), 6000),
        "`process` with the monitor, a row": (lambda: Engine(monitor=True).process(table, threads=1), 24_000),
        "Sets of 5 labels, in single calls": (partial(single_calls, few), 3000),
        "Sets of 5 labels, through `feed`": (lambda: Engine().feed(few), 3000),
        "Sets of 200 labels, through `feed`": (lambda: Engine().feed(many), 300),
        "`process`, a table of 24 rows": (partial(in_tables, table[:1200], 24), 50),
        "The same, from pandas": (partial(in_tables, table[:1200].to_pandas(), 24), 50),
        "`preview`, after 100 hours": times(100, lambda: grown(1, 96).preview(**asked)),
        "`preview`, after 2,400 hours": times(100, lambda: grown(1, 2400).preview(**asked)),
        "1,000 `scenarios` of a day": times(20, lambda: grown(1, 2400, paths=True).scenarios(day)),
        "`status` of one series": times(20, lambda: grown(1, 2400).status()),
        "`status` of 300, a series": (lambda: grown(300, 720).status(), 300),
        "Pickling 300 and back, a series": (lambda: pickle.loads(pickle.dumps(grown(300, 720))), 300),
        "A new engine": times(50, Engine),
    }


def main():
    times = beside_release(__file__, __doc__, cases, ROUNDS)
    rows = [(name, f"{old:,.1f}", f"{new:,.1f}", f"{new / old:.2f}") for name, old, new in times]
    print_table(("", "Release, µs", "This tree, µs", "Ratio"), rows)


if __name__ == "__main__":
    main()
