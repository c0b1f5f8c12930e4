import math
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import streamcp

ANSWERS = ["lower_80", "upper_80", "n", "status"]


def process(frame, **settings):
    return streamcp.Engine("aci", 80, **settings).process(frame)


def panel(series=3, steps=300, leads=(1, 7)):
    random = np.random.default_rng(0)
    actuals = np.where(random.random((series, steps)) < 0.05, np.nan, random.normal(size=(series, steps)))
    return pl.DataFrame(
        {
            "series": f"s{name}",
            "time": time,
            "issued": time - lead,
            "forecast": random.normal(),
            "actual": actuals[name, time],
        }
        for time in range(steps)
        for name in range(series)
        for lead in leads
    )


@pytest.mark.parametrize("settings", [{}, {"delay": 3}, {"by": "lead"}])
def test_a_table_gives_what_the_same_history_gives_live(settings):
    table, delay = panel().sample(fraction=1, shuffle=True, seed=1), settings.get("delay", 0)
    rows = table.to_dicts()
    timed = [
        ((row["issued"], 1, row["time"]), {k: v for k, v in row.items() if k != "actual"}) for row in rows
    ]
    timed += [
        ((row["time"] + delay, 0, 0), {k: row[k] for k in ("series", "time", "actual")}) for row in rows
    ]
    live = streamcp.Engine("aci", 80, **settings).run(
        event for _, event in sorted(timed, key=lambda pair: pair[0])
    )
    by_key = {(record["series"], record["time"], record["issued"]): record for record in live}
    result = process(table, **settings)
    assert_frame_equal(result.select(table.columns), table)
    expected = [
        tuple(by_key[row["series"], row["time"], row["issued"]][name] for name in ANSWERS) for row in rows
    ]
    assert result.select(ANSWERS).rows() == expected


def test_threads_and_chunks_change_nothing():
    table, engine, done = panel(series=40, steps=250, leads=(2,)), streamcp.Engine("aci", 80), []
    whole = streamcp.Engine("aci", 80).process(table, threads=1)
    assert_frame_equal(streamcp.Engine("aci", 80).process(table, threads=7, progress=done.append), whole)
    assert sum(done) == table.height
    assert_frame_equal(pl.concat([engine.process(chunk) for chunk in table.iter_slices(777)]), whole)


def test_the_callers_kind_of_frame_comes_back():
    table = panel(steps=30)
    expected = process(table)["upper_80"].to_list()
    indexed = (
        table.to_pandas()
        .set_index(pd.Index(range(table.height, 0, -1)))
        .assign(other=[{"a": 1}] * table.height)
    )
    from_pandas, from_arrow = process(indexed), process(table.to_arrow())
    assert from_pandas.index.equals(indexed.index)
    assert "upper_80" not in indexed
    assert isinstance(from_arrow, pa.Table)
    assert from_pandas["upper_80"].tolist() == from_arrow["upper_80"].to_pylist() == expected
    assert process(table.lazy())["upper_80"].to_list() == expected


@pytest.mark.parametrize(
    "columns", [["forecast", "actual"], ["series", "time", "issued", "forecast", "actual"]]
)
def test_an_empty_table_gives_an_empty_table(columns):
    assert process(panel(steps=2).select(columns).clear()).columns == columns + ANSWERS


def test_without_times_rows_are_taken_as_they_lie():
    assert process(pl.DataFrame({"forecast": [0] * 10, "actual": range(1, 11)}))["n"].to_list() == list(
        range(10)
    )


def test_no_row_sees_its_own_time_or_a_later_one():
    table = pl.DataFrame(
        {
            "time": [1, 2, 2, 3, 9],
            "issued": [None, None, 2, None, 0],
            "forecast": [0, 0, 1, 0, 0],
            "actual": 1,
        }
    )
    table = table.with_columns(horizon=pl.Series(["a", "a", "b", "a", "a"]))
    result = process(table)
    assert result["n"].to_list() == [0, 1, 0, 2, 0]
    assert "late" not in result["status"]


@pytest.mark.parametrize(
    "times",
    [
        list(range(40)),
        [date(2000 + n // 12, 1 + n % 12, 1) for n in range(40)],
        [day for n in range(56) if (day := date(2024, 1, 1) + timedelta(n)).weekday() < 5],
    ],
)
def test_a_whole_number_horizon_is_that_many_steps_ahead(times):
    result = process(pl.DataFrame({"time": times, "horizon": 6, "forecast": 0, "actual": 1}))
    assert result["n"].to_list() == [max(0, place - 5) for place in range(40)]


def test_rows_that_differ_only_in_values_are_named_and_equal_rows_are_repeats():
    table = pl.DataFrame({"time": [1, 2, 3, 2], "forecast": 0, "actual": [1, 2, 3, 2]})
    assert process(table)["n"].to_list() == [0, 1, 2, 1]
    with pytest.raises(streamcp.TableError, match=r"rows 2 and 4 are both for 2 .* name the series"):
        process(table.with_columns(actual=pl.Series([1, 2, 3, 4])))


def clock_change(minutes=60, **columns):
    instants = pl.datetime_range(
        datetime(2023, 10, 28, 21), datetime(2023, 10, 29, 5), f"{minutes}m", time_zone="UTC", eager=True
    )
    return pl.DataFrame({"time": instants}).with_columns(forecast=0, actual=pl.int_range(pl.len()), **columns)


def as_local(table):
    return table.with_columns(
        pl.col(pl.Datetime).dt.convert_time_zone("Europe/Paris").dt.replace_time_zone(None)
    )


@pytest.mark.parametrize(
    "table",
    [
        clock_change(),
        clock_change(15),
        clock_change(15).reverse(),
        clock_change(15).filter(pl.col("actual") != 13),
        clock_change(issued=pl.col("time") - timedelta(hours=1)),
        pl.concat([clock_change(series=pl.lit(name)) for name in "ab"]).sort("time", "series"),
        pl.concat([clock_change(issued=pl.col("time").min() - timedelta(days=days)) for days in (1, 2)]),
    ],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_row_order_settles_a_local_time_that_occurs_twice(table, as_text):
    local = as_local(table).with_columns(pl.col(pl.Datetime).cast(pl.String)) if as_text else as_local(table)
    result = streamcp.backtest(local, "aci", timezone="Europe/Paris").trials[0].rows
    assert result["time"].dt.epoch().to_list() == table["time"].dt.epoch().to_list()


def test_without_a_time_zone_the_repeated_hour_is_an_error_that_suggests_one():
    with pytest.raises(streamcp.TableError, match="set the time zone"):
        process(as_local(clock_change()))


def test_bad_rows_raise_before_anything_is_applied_or_get_null_bounds():
    times = ["2024-01-01", "soon", "2024-01-03", None, "2024-01-05", None, "2024-01-07"]
    table = pl.DataFrame(
        {"time": times, "forecast": [0, 0, math.inf, 0, None, None, 0.0], "actual": [1, 1, 1, 1, 1, None, 1]},
        strict=False,
    )
    engine, errors = streamcp.Engine("aci", 80), []
    with pytest.raises(streamcp.EventError, match="row 2: time 'soon' is not ISO 8601"):
        engine.process(table)
    assert engine.series == []
    assert engine.process(table, on_error=errors.append)["n"].to_list() == [
        0,
        None,
        None,
        None,
        None,
        None,
        1,
    ]
    assert [error.position for error in errors] == [2, 3, 4]


def test_forecasts_and_outcomes_can_come_in_separate_tables():
    engine, table = streamcp.Engine("aci", 80), panel(series=1, steps=20, leads=(1,)).drop_nans()
    engine.process(table.drop("actual"))
    engine.process(table.select("series", "time", "actual"))
    assert engine.predict(0, series="s0", time=20).n == table.height


@pytest.mark.parametrize(
    ("table", "settings", "cause"),
    [
        ({"value": [1]}, {}, "needs a forecast column; it has value"),
        ({"forecast": ["1"]}, {}, "must hold numbers"),
        ({"forecast": [1], "time": [True]}, {}, "must hold dates"),
        ({"forecast": [1]}, {"delay": 2}, "needs a time column"),
        ({"forecast": [1], "time": [1], "issued": [date(2024, 1, 1)]}, {}, "both be dates"),
        ({"forecast": [1], "time": [1]}, {"delay": "2h"}, "set the time unit"),
        ({"forecast": [1, 1], "series": ["a", "b"]}, {"max_series": 1}, "raise max_series"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(table, settings, cause):
    with pytest.raises(streamcp.TableError, match=cause):
        process(pl.DataFrame(table), **settings)


def hourly_pandas():
    times = pd.date_range("2024-01-01", periods=200, freq="h", tz="Europe/Paris")
    return pd.DataFrame(
        {"series": "a", "time": times, "forecast": 0.0, "actual": [n * n % 31 for n in range(200)]}
    )


@pytest.mark.parametrize("index", [["time"], ["series", "time"]])
@pytest.mark.parametrize("name", ["time", None])
def test_a_pandas_index_stands_in_for_columns(index, name):
    frame = hourly_pandas()[::-1]
    indexed = frame.set_index(index).rename_axis([*index[:-1], name])
    plain, found = (streamcp.Engine("aci", delay="3h").process(each) for each in (frame, indexed))
    assert found["upper_90"].tolist() == plain["upper_90"].tolist()
    assert found.index.equals(indexed.index)


@pytest.mark.parametrize("horizon", ["24", 24.0, pd.Timedelta("24h"), "24h", "P1D", "1 days 00:00:00"])
def test_a_horizon_says_when_a_row_was_issued(horizon):
    frame = hourly_pandas().assign(horizon=horizon)
    assert streamcp.Engine("aci").process(frame)["n"].tolist() == [0] * 23 + list(range(177))


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2000-01", periods=40, freq="M"),
        pd.Index([date(2024, 1, 1) + timedelta(day) for day in range(40)]),
        pd.date_range("2024-01-01", periods=40, tz="+05:30"),
        pd.date_range("2024-01-01", periods=40, tz="dateutil/Europe/Paris"),
        pd.Index(
            [
                pd.Timestamp(2024, 1, 1, hour % 24, hour, tz=f"+0{5 - hour // 24}:30")
                + pd.Timedelta(days=hour // 24)
                for hour in range(40)
            ]
        ),
    ],
)
@pytest.mark.parametrize("name", ["time", None])
def test_any_index_of_dates_puts_shuffled_rows_in_order(index, name):
    frame = pd.DataFrame({"forecast": 0.0, "actual": range(40)}, index=index.rename(name))
    assert process(frame.sample(frac=1, random_state=0)).sort_values("actual")["n"].tolist() == list(
        range(40)
    )
