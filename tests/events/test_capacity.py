import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp import Engine
from tests.connectors.kafka.rig import Rig

NAMES = {"capacity": "mw"}
TIMES = np.arange(60)
TABLE = pl.DataFrame({"time": TIMES, "mw": 4.0 + TIMES % 3, "forecast": 3.0, "actual": TIMES % 5})


def uppers(records):
    return [record["upper_90"] for record in records]


def by_calls(engine):
    for time, capacity, forecast, actual in TABLE.rows():
        yield engine.predict(forecast, time=time, capacity=capacity).upper[90]
        engine.observe(actual, time=time)


def by_arrays(engine):
    for time, capacity, forecast, actual in TABLE.rows():
        yield engine.predict_many([forecast], time=time, capacity=capacity).upper[90][0]
        engine.observe_many(actual, time=time)


ROUTES = {
    "calls": lambda engine: list(by_calls(engine)),
    "arrays": lambda engine: list(by_arrays(engine)),
    "feed": lambda engine: uppers(engine.feed(TABLE.to_dicts()).records),
    "run": lambda engine: uppers(engine.run(TABLE.to_dicts())),
    "lists": lambda engine: uppers(engine.run([TABLE.to_dict(as_series=False)]))[0],
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_keeps_within_the_capacity(route):
    expected = Engine("split", names=NAMES).process(TABLE)["upper_90"]
    assert (expected <= TABLE["mw"]).all()
    assert ROUTES[route](Engine.from_snapshot(Engine("split", names=NAMES).snapshot())) == expected.to_list()


def test_a_field_called_capacity_is_read_only_if_it_is_named():
    table = TABLE.rename({"mw": "capacity"})
    for names, highest in ((None, np.inf), ({"capacity": "capacity"}, 4)):
        assert Engine("split", names=names).process(table)["upper_90"][0] == highest
        assert Engine("split", names=names).feed(table.to_dicts()).records[0]["upper_90"] == highest


def test_a_negative_capacity_is_refused():
    ((_, error),) = Engine("split", names=NAMES).feed([{"forecast": 1, "mw": -1}]).refusals
    assert "capacity must lie between 0 and" in error.cause


def test_a_path_keeps_within_its_capacities():
    table = TABLE.with_columns(issued=TIMES // 3 * 3 - 1)
    rows = Engine("split", names=NAMES, paths=True).process(table)
    assert (rows["band_upper_90"] <= rows["mw"]).all()
    assert (rows["total_upper_90"].max(), rows["peak_upper_90"].max()) == (15, 6)
    records = Engine("split", names=NAMES, paths=True).run(
        table.group_by("issued", maintain_order=True).all().to_dicts()
    )
    assert [record["total_upper_90"] for record in records] == rows["total_upper_90"][::3].to_list()


def test_a_sums_capacity_is_that_of_its_members():
    table = pl.concat(TABLE.with_columns(series=pl.lit(name)) for name in "ab")
    rows = streamcp.backtest(table, "split", names=NAMES, sums={"s": {"a": 1, "b": 2}}).intervals
    assert rows.filter(series="s")["upper_90"][:3].to_list() == [12, 15, 18]


@pytest.mark.parametrize(("names", "field", "upper"), [(NAMES, "mw", 4), (None, "capacity", None)])
def test_kafka_reads_and_replays_a_capacity_only_if_it_is_named(names, field, upper):
    rig = Rig(names=names)
    rig.feed([{"series": "a", "time": 1, "forecast": 3, field: 4}])
    live = rig.state()
    rig.restart()
    assert rig.state() == live
    assert [value for name, value in rig.records[0].items() if name.startswith("upper")][-1] == upper
