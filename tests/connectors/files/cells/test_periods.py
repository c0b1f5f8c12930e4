from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from streamcp_connectors.files.backtesting import backtest_loaded


def replayed(loaded):
    return backtest_loaded(loaded, ["split"]).trials[0].rows


def table(header, *rows):
    return f"{header},forecast,actual\n" + "".join(f"{row},1,2\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Year,Month", "2024,3", datetime(2024, 3, 1)),
        ("Year,Month", "2024,March", datetime(2024, 3, 1)),
        ("day,month,year", "2,3,2024", datetime(2024, 3, 2)),
        ("year,month,day,hour", "2024,3,2,7", datetime(2024, 3, 2, 7)),
        ("year,month,day,hour,minute", "2024.0,3.0,2.0,7.0,5.0", datetime(2024, 3, 2, 7, 5)),
        ("date,year,month", "2024-03-02,2024,3", datetime(2024, 3, 2)),
        ("Week", "2025-W01", datetime(2024, 12, 30)),
        ("Quarter", "2024Q4", datetime(2024, 10, 1)),
    ],
)
def test_calendar_parts(read, header, cells, expected):
    assert read(table(header, cells)).frame["time"].to_list() == [expected]


@pytest.mark.parametrize(("count", "minutes"), [(25, 60), (50, 30), (100, 15)])
def test_market_periods_run_through_the_day_when_the_clocks_go_back(read, count, minutes):
    rows = [f"2023-10-29,{period}" for period in range(1, count + 1)]
    loaded = read(table("Date,Settlement Period", *rows, "2023-10-30,1"), timezone="Europe/London")
    midnight = datetime(2023, 10, 28, 23, tzinfo=UTC)
    assert loaded.frame["time"].dt.convert_time_zone("UTC").to_list() == [
        midnight + timedelta(minutes=minutes * index) for index in range(count + 1)
    ]


@pytest.mark.parametrize("lead", ["30h", "+30 hours", "1 days 06:00:00", "P1DT6H", "1800min"])
def test_a_duration_as_the_horizon_gives_the_issue_time(read, lead):
    loaded = read(table("time,lead", f"2024-03-31 12:00,{lead}"), timezone="Europe/Paris")
    assert replayed(loaded)["issued"].to_list() == [datetime(2024, 3, 30, 4, tzinfo=UTC)]


@pytest.mark.parametrize(("lead", "label"), [(timedelta(hours=24), "1d"), (timedelta(minutes=30), "30min")])
def test_a_duration_in_parquet(read, tmp_path, lead, label):
    time = datetime(2024, 3, 2, tzinfo=UTC)
    pl.DataFrame({"time": [time], "horizon": lead, "forecast": 1, "actual": 2}).write_parquet(tmp_path / "a")
    assert replayed(read((tmp_path / "a").read_bytes()))["issued", "horizon"].row(0) == (time - lead, label)


@pytest.mark.parametrize("lead", ["short", "3M", "P3M"])
def test_other_horizons_stay_labels(read, lead):
    assert "issued" not in replayed(read(table("time,lead", f"2024-03-31 12:00,{lead}"))).columns


def test_a_horizon_in_words_does_not_hide_that_a_forecast_is_day_ahead(read):
    assert read("time,horizon,Day-ahead forecast,actual\n2024-03-02 12:00,DA,1,2\n").issued_at_is_assumed
