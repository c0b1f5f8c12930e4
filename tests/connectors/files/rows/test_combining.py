from datetime import UTC, datetime

import polars as pl
import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import Choices, load

HEADER = "time,forecast,actual\n"


def test_consecutive_exports_continue_one_series_and_share_a_date_format(save):
    paths = [save(HEADER + "01/02/2024,1,2\n", "a.csv"), save(HEADER + "\n13/02/2024,3,4\n", "b.csv")]
    loaded = load(paths)
    assert loaded.frame.rows() == [(datetime(2024, 2, 1), 1, 2), (datetime(2024, 2, 13), 3, 4)]
    assert loaded.where(1) == f"{paths[1]} line 3"


def test_files_for_the_same_times_are_series_of_their_own(save):
    paths = [save(HEADER + "1,1,2\n2,1,2\n", "north.csv"), save(HEADER + "1,5,6\n2,5,6\n", "south.csv")]
    assert load(paths).frame["series"].to_list() == ["north", "north", "south", "south"]


def test_overlapping_exports_of_one_series_stay_one(save):
    paths = [save(HEADER + "1,1,2\n2,3,4\n", "a.csv"), save(HEADER + "2,3,4\n3,5,6\n", "b.csv")]
    assert "series" not in load(paths).frame.columns


def test_files_about_different_things_are_series_of_their_own(save):
    es = save("time,Forecast ES,Actual ES\n1,1,2\n", "es.csv")
    ch = save("time,Forecast CH,Actual CH\n2,1,2\n", "ch.csv")
    assert load([es, ch]).frame["series"].to_list() == ["es", "ch"]


def test_formats_and_clocks_can_differ(save, tmp_path):
    row = {"ds": [datetime(2024, 3, 1, 5, tzinfo=UTC)], "yhat": [1], "y": [2]}
    pl.DataFrame(row).write_parquet(tmp_path / "a.parquet")
    local = save("Time (CET);forecast;actual\n01.03.2024 07:00;1,5;2\n")
    frame = load([tmp_path / "a.parquet", local]).frame
    assert frame.rows() == [(row["ds"][0], 1, 2), (datetime(2024, 3, 1, 6, tzinfo=UTC), 1.5, 2)]
    with pytest.raises(TableError, match="only some of the files have dates"):
        load([local, save(HEADER + "1,2,3\n", "ticks.csv")])


def test_a_partitioned_folder(tmp_path):
    frame = pl.DataFrame({"series": ["a", "b"], "time": [1, 1], "forecast": [1.0, 2.0], "actual": [3.0, 4.0]})
    for (name,), part in frame.group_by("series"):
        (tmp_path / f"series={name}").mkdir()
        part.drop("series").write_parquet(tmp_path / f"series={name}" / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert load([tmp_path]).frame.equals(frame)


def test_forecasts_find_their_actuals_in_another_file(save):
    times = ["29.10.2023 02:00", "29.10.2023 02:00", "29.10.2023 03:00"]
    forecasts = save(
        "Time (CET),forecast\n" + "".join(f"{time},{n}\n" for n, time in enumerate(times)), "f.csv"
    )
    actuals = save("time,actual\n2023-10-29T01:00Z,11\n2023-10-29T00:00Z,10\n", "a.csv")
    frame = load([actuals, forecasts]).frame
    assert frame.select("forecast", "actual").rows() == [(0, 10), (1, 11), (2, None)]


def test_one_name_for_both_takes_the_forecasts_from_the_first_file(save):
    paths = [save("time,Wind\n1,10\n2,20\n", "f.csv"), save("time,Wind\n2,21\n1,11\n", "a.csv")]
    assert load(paths, Choices(forecast=("wind",), actual="wind")).frame.rows() == [(1, 10, 11), (2, 20, 21)]


def test_rival_actuals_are_named(save):
    paths = [save("time,forecast\n1,1\n", "f.csv"), save("time,actual\n1,2\n1,3\n", "a.csv")]
    with pytest.raises(TableError, match=r"a\.csv line 2 and .*a\.csv line 3 give different actuals"):
        load(paths)


def test_files_that_all_lack_actuals_are_told_so(save):
    with pytest.raises(TableError, match="no actuals"):
        load([save("time,forecast\n1,1\n", "f.csv"), save("ds,yhat\n2,1\n", "g.csv")])


def test_files_that_never_meet_show_a_time_from_each(save):
    paths = [save("ds,yhat\n2020-01-31,1\n", "f.csv"), save("ds,y\n2020-01-01,1\n", "a.csv")]
    with pytest.raises(
        TableError, match=r"f\.csv line 2 is for 2020-01-31 .*a\.csv line 2 is for 2020-01-01"
    ):
        load(paths)


def test_a_flag_may_name_a_column_of_only_one_file(save):
    paths = [save("Name,time,made,forecast\na,2,1,5\n", "f.csv"), save("series,ds,y\na,2,6\n", "a.csv")]
    assert load(paths, Choices(series=("Name",), issued="made")).frame.rows() == [("a", 2, 1, 5, 6)]


def test_a_hubs_two_dates_are_the_issue_and_the_target(save):
    hub = save("reference_date,horizon,target_end_date,value\n2022-12-31,1,2023-01-07,150\n", "f.csv")
    truth = save("target_end_date,observation\n2022-12-31,100\n2023-01-07,151\n", "a.csv")
    assert load([hub, truth]).frame.rows() == [(datetime(2023, 1, 7), datetime(2022, 12, 31), 1, 150, 151)]


def test_a_flag_that_names_one_files_column_is_no_part_of_anothers(save):
    paths = [save("time,SystemTotal\n1,5\n", "a.csv"), save("time,TOTAL\n1,6\n", "b.csv")]
    assert load(paths, Choices(forecast=("SystemTotal",), actual="TOTAL")).frame.rows() == [(1, 5, 6)]


def test_a_forecasts_hour_is_told_from_when_it_was_evaluated_in_two_zones(read):
    header = "evaluated_at_datetime_utc,evaluated_at_ept,forecast_datetime_beginning_utc,forecast_area"
    frame = read(header + ",MTLF,actual\n2024-03-01 14:45,2024-03-01 09:45,2024-03-02 05:00,AEP,1,2\n").frame
    assert frame.rows() == [
        ("AEP", datetime(2024, 3, 2, 5, tzinfo=UTC), datetime(2024, 3, 1, 14, 45, tzinfo=UTC), 1, 2)
    ]


def test_the_order_of_columns_does_not_depend_on_the_files(save):
    paths = [save("time,forecast\n1,5\n", "a.csv"), save("time,actual,forecast,series\n2,3,4,x\n", "b.csv")]
    for order in (paths, paths[::-1]):
        assert load(order, partial=True).frame.columns == ["series", "time", "forecast", "actual"]


@pytest.mark.parametrize(
    ("actuals", "remedy"),
    [
        ("zone,time,actual\nb,1,2\n", "name each file's own column with --series"),
        (
            "zone,time,actual,as_of\n" + "".join(f"a,{n // 2},{n},2024-01-0{n % 2 + 1}\n" for n in range(8)),
            "latest 'as_of'",
        ),
    ],
)
def test_actuals_that_cannot_be_joined_get_a_remedy_that_applies(save, actuals, remedy):
    with pytest.raises(TableError, match=remedy):
        load([save("zone,time,forecast\na,1,2\n", "f.csv"), save(actuals, "a.csv")], Choices(time=("time",)))


def test_a_repeated_hour_meets_its_own_actual_in_a_file_that_runs_backwards(save):
    rows = [f"2024-10-27 0{hour}:00,{n}\n" for n, hour in enumerate("012234")]
    paths = save("time,forecast\n" + "".join(rows), "f.csv"), save("time,actual\n" + "".join(rows[::-1]))
    assert load(paths, timezone="Europe/Berlin").frame["actual"].to_list() == list(range(6))
