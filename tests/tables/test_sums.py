import math

import polars as pl
import pytest

import streamcp
from streamcp.tables import with_sums
from tests.histories import ZONE, fleet, in_runs, local, shuffled

SETTINGS = streamcp.Settings.of(method="split")


def sums_of(*rows):
    table = pl.DataFrame(rows, ["series", "time", "issued", "forecast", "actual"], orient="row")
    return with_sums(table, {"s": ["a", "b"]}, SETTINGS)[len(rows) :].drop("series").rows()


def test_a_sum_has_a_value_only_where_every_member_has_one():
    assert sums_of(
        *[("a", 1, 0, 1, 10), ("b", 1, 0, 2, 20), ("c", 1, 0, 4, 40)],
        *[("a", 2, 1, 1, 10), ("b", 2, 1, 2, None)],
        *[("a", 3, 2, 1, 10), ("b", 3, 2, None, 20)],
        *[("a", 4, 3, 1, 10), ("a", 4, 3, 1, 10)],
    ) == [(1, 0, 3, 30), (2, 1, 3, None), (3, 2, None, 30)]


def test_runs_are_paired_from_the_newest_and_a_sum_is_issued_with_its_last_member():
    assert sums_of(
        *[("a", 9, 1, 1, None), ("a", 9, 3, 2, None), ("a", 9, 5, 4, 10)],
        *[("b", 9, 4, 8, None), ("b", 9, 2, 16, None), ("b", 9, None, None, 20)],
    ) == [(9, 3, 18, 30), (9, 5, 12, 30)]


@pytest.mark.parametrize("kind", [shuffled, local, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_a_sum_is_backtested_as_a_series_of_its_own(kind):
    rows = in_runs(fleet(3, 100))
    whole = pl.when(pl.col("actual").count() == 3).then(pl.col("actual").sum())
    summed = rows.group_by("time", "issued", maintain_order=True).agg(pl.sum("forecast"), whole)
    frame = kind(
        rows.with_columns(pl.col("series").str.slice(1).cast(int), note=1).rename({"series": "unique_id"})
    )
    result = streamcp.backtest(frame, "split", sums={"all": "*", "first": [0]}, timezone=ZONE)
    found = pl.DataFrame(result.intervals)
    assert found["note"].count() == rows.height
    expected = streamcp.backtest(summed, "split").intervals["upper_90"].to_list()
    assert found.filter(series="all")["upper_90"].to_list() == pytest.approx(expected)
    assert found.filter(series="first")["upper_90"].sort().equals(found.filter(series="0")["upper_90"].sort())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"sums": {"s": ["m0", "M1"]}}, "names 'M1', but there is no such series"),
        ({"sums": {"m0": "*"}}, "has the name of a series"),
        ({"sums": {"s": {"m0": "heavy"}}}, "a weight in the sum 's' must be a number"),
        ({"sums": {"s": {"m0": 0}}}, "leave that member out"),
    ],
)
def test_a_sum_that_cannot_be_right_is_refused(keywords, cause):
    with pytest.raises(streamcp.StreamcpError, match=cause):
        streamcp.backtest(fleet(2, 10), "split", **keywords)


def two_series(count=12):
    rows = [(name, time, 2.0, time % 4 + 1.0) for name in "ab" for time in range(count)]
    return pl.DataFrame(rows, ["series", "time", "forecast", "actual"], orient="row")


def test_weights_apply_to_forecasts_rivals_and_actuals():
    table = two_series(2).with_columns(rival_r=1.0)
    found = with_sums(table, {"s": {"b": 10, "a": -0.5}}, SETTINGS)[4:]
    assert found.select("forecast", "actual", "rival_r").rows() == [(19, 9.5, 9.5), (19, 19, 9.5)]


@pytest.mark.parametrize(
    ("limits", "members", "expected"),
    [((1, 5), "*", (2, 10)), ((0, 5), {"a": 2, "b": -1}, (-5, 10)), ((0, None), {"a": -1}, (-math.inf, 0))],
)
def test_a_sums_limits_follow_from_its_members_and_are_saved(limits, members, expected):
    (trial,) = streamcp.backtest(two_series(3), "split", sums={"s": members}, limits=limits).trials
    bounds = dict(zip(trial.rows["series"], trial.rows["lower_90", "upper_90"].rows(), strict=True))
    assert (bounds["s"], bounds["a"]) == (expected, (limits[0], limits[1] or math.inf))
    engine = streamcp.Engine.from_snapshot(trial.engine.snapshot())
    for name in "sas":
        assert engine.predict(0, series=name, time=9).bounds == bounds[name]


def test_a_sums_paths_keep_to_its_own_limits():
    table = two_series().with_columns(issued=pl.col("time") // 3 * 3 - 1)
    rows = streamcp.backtest(table, "split", sums={"s": "*"}, limits=(0, 5), paths=True).intervals
    assert dict(rows.group_by("series").agg(pl.max("total_upper_90")).rows()) == {"a": 15, "b": 15, "s": 30}
