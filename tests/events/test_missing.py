import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp import Engine, Settings, SettingsError

MARKS = (0, -999.9)
ACTUALS = [[0, -999.9][time % 2] if time % 5 == 4 else 1.0 + time % 7 for time in range(100)]
EVENTS = [{"time": time, "forecast": 0, "actual": actual} for time, actual in enumerate(ACTUALS)]


def by_calls(engine):
    for event in EVENTS:
        engine.predict(0, time=event["time"])
        engine.observe(event["actual"], time=event["time"])


ROUTES = {
    "calls": by_calls,
    "feed": lambda engine: engine.feed(EVENTS),
    "run": lambda engine: list(engine.run({**event, "actual": str(event["actual"])} for event in EVENTS)),
    "lists": lambda engine: engine.feed(
        [{"time": list(range(100)), "forecast": [0] * 100, "actual": ACTUALS}]
    ),
    "table": lambda engine: engine.process(pl.DataFrame(EVENTS)),
    "float32": lambda engine: engine.process(pl.DataFrame(EVENTS).cast({"actual": pl.Float32})),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_mark_is_a_missing_actual_on_every_route(route):
    engine = Engine("split", missing=MARKS)
    ROUTES[route](engine)
    assert (engine.counts.learned, engine.counts.missing) == (80, 20)
    assert engine.predict(0, time=100).upper[90] == 7


def test_a_backtest_neither_scores_a_mark_nor_adds_it_to_a_sum():
    table = pl.concat(pl.DataFrame(EVENTS).with_columns(series=pl.lit(name)) for name in "ab")
    rows = streamcp.backtest(table, "split", missing=-999.9, sums={"both": "*"}).trials[0].rows
    assert dict(rows.group_by("series").agg(pl.col("scored").sum()).rows()) == {"a": 90, "b": 90, "both": 90}


def test_marks_are_saved_and_may_change_on_resuming():
    saved = Engine("split", missing="0, -999").snapshot()
    assert Engine.from_snapshot(saved).settings.missing == (-999, 0)
    assert Engine.from_snapshot(saved, missing=np.float32(9.9)).settings.missing == (9.9,)
    assert Engine.from_snapshot(saved, missing="none").settings.missing == ()


@pytest.mark.parametrize("marks", ["n/a", [True], ["0"], range(101)])
def test_marks_are_a_few_numbers(marks):
    with pytest.raises(SettingsError, match="missing"):
        Settings.of(missing=marks)
