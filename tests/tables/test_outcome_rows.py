"""Outcomes that stand in other rows than their forecasts."""

import polars as pl
import pytest

import streamcp
from streamcp.errors import SettingsError
from tests.histories import ZONE, fleet, local, with_issued

VERDICTS = ["hit_90", "p_value", "anomaly", "drift"]


@pytest.mark.parametrize("more", [{}, {"forecast": pl.lit(None, pl.Float64)}])
def test_a_row_with_a_null_actual_closes_its_forecast(more):
    engine = streamcp.Engine("split", max_open=2)
    engine.process(pl.DataFrame({"time": [1, 2], "forecast": 0.0}))
    engine.process(
        pl.DataFrame({"time": [1, 2, 2, None], "actual": [None, 5.0, None, None]}).with_columns(**more)
    )
    engine.process(pl.DataFrame({"time": [3, 4], "forecast": 0.0}))
    counts = engine.counts
    assert (counts.missing, counts.learned, counts.expired, counts.refused) == (2, 1, 0, 0)


@pytest.mark.parametrize("pairs", [fleet(2, 60), with_issued(fleet(2, 60))])
def test_verdicts_stand_beside_their_forecasts(pairs):
    outcomes = pairs.drop_nulls("actual").select("series", "time", "actual")
    pairs = pairs.drop("actual").join(outcomes, on=["series", "time"], maintain_order="left")
    apart = pl.concat([pairs.drop("actual"), outcomes], how="diagonal")
    expected, found = (streamcp.Engine("split", monitor=True).process(rows) for rows in (pairs, apart))
    assert found[: pairs.height]["hit_90"].equals(expected["hit_90"])
    assert expected["hit_90"].equals(
        expected.select(pl.col("actual").is_between("lower_90", "upper_90")).to_series()
    )
    assert found[pairs.height :][VERDICTS].count().row(0) == (0, 0, 0, 0)


def test_the_latest_run_s_actual_is_shared_in_any_row_order():
    rows = pl.DataFrame({"time": 9, "issued": [1, 2, 3], "forecast": 0.0, "actual": [None, 8.0, 7.0]})
    for ordered in (rows, rows.reverse()):
        shared = streamcp.backtest(ordered, "split").trials[0].rows.sort("issued")["actual"]
        assert shared.to_list() == [7.0, 8.0, 7.0]


def test_no_series_decides_how_another_s_repeated_hour_is_read():
    forwards, backwards = fleet(2, 100).partition_by("series")
    both = pl.concat([forwards, backwards.reverse()])
    placed = streamcp.backtest(local(both), "split", timezone=ZONE).trials[0].rows["time"]
    assert placed.dt.epoch().equals(both["time"].dt.epoch())


def test_a_log_s_quoted_actuals_are_scored():
    events = [
        {"time": 1, "forecast": 0},
        {"time": 1, "actual": " 12.5"},
        {"time": 2, "forecast": 0, "actual": 3},
    ]
    assert streamcp.backtest(events, "split").trials[0].rows["actual"].to_list() == [12.5, 3.0]


def test_a_log_refuses_to_monitor():
    with pytest.raises(SettingsError, match="streamcp run"):
        streamcp.backtest([{"forecast": 0, "actual": 1}], "split", monitor=True)


def test_an_empty_actual_after_the_series_last_one_is_still_to_come():
    engine = streamcp.Engine("split")
    engine.process(
        pl.DataFrame(
            {"series": list("aaab"), "time": [1, 2, 3, 1], "forecast": 0, "actual": [None, 5, None, None]}
        )
    )
    assert engine.counts.missing == 1
