from datetime import datetime, timedelta

import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import Choices, load

DAY = [datetime(2024, 5, 1) + timedelta(hours=hour) for hour in range(24)]


def cells(values):
    return ",".join(map(str, values))


@pytest.mark.parametrize(
    "headers",
    [
        [f"HE{hour}" for hour in range(1, 25)],
        [f"Hour {hour:02}" for hour in range(24)],
        list(range(1, 25)),
        [f"{hour:02}:00" for hour in range(24)],
        [f"{hour:02}-{hour + 1:02}" for hour in range(24)],
        [f"{hour % 12 or 12} {'AP'[hour // 12]}M" for hour in range(24)],
        [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)],
    ],
)
def test_a_column_for_each_hour(read, headers):
    loaded = read(
        f"Load report\nDate,Type,{cells(headers)}\n2024-05-01,Forecast,{cells(range(100, 124))}\n"
        f"2024-05-01,Actual,{cells(range(200, 224))}\n"
    )
    assert loaded.frame.rows() == list(zip(DAY, range(100, 124), range(200, 224), strict=True))
    assert loaded.where(23) == "data.csv line 3"


def test_without_a_kind_the_files_names_say_what_they_hold(save):
    header = f"Date,{cells(f'H{hour}' for hour in range(1, 26))}\n2024-05-01,"
    paths = [
        save(f"{header}{cells([n] * 24)},\n", name) for n, name in enumerate(["actuals.csv", "forecast.csv"])
    ]
    assert load(paths).frame.rows() == [(time, 1, 0) for time in DAY]


def test_a_column_of_kinds_and_one_of_values(read):
    loaded = read(
        "time,kind,MW\n1,Load forecast,10\n1,Actual load,11\n2,ACTUAL LOAD,21\n2,Load forecast,20\n"
    )
    assert loaded.frame.rows() == [(1, 10, 11), (2, 20, 21)]


def test_a_code_for_the_kind_does_not_keep_rows_apart(read):
    loaded = read("time,code,kind,value\n1,DF,Demand forecast,10\n1,D,Demand,11\n")
    assert loaded.frame.rows() == [(1, 10, 11)]


def test_a_row_for_each_quantile(save):
    rows = [("quantile", 0.025, 1), ("quantile", 0.5, 2), ("pmf", "increase", 0.3), ("quantile", 0.975, 3)]
    hub = "location,reference_date,target_end_date,target,output_type,output_type_id,value\n" + "".join(
        f"01,2022-12-31,2023-01-07,cases,{cells(row)}\n" for row in rows
    )
    truth = save("target_end_date,target,location,observation\n2023-01-07,cases,01,5\n", "truth.csv")
    (row,) = load([save(hub), truth]).frame.to_dicts()
    values = {"forecast": 2, "actual": 5, "forecast_p2.5": 1, "forecast_p50": 2, "forecast_p97.5": 3}
    assert row == {"series": "01", "time": datetime(2023, 1, 7), "issued": datetime(2022, 12, 31), **values}


@pytest.fixture
def zones(save):
    def paths(value):
        long = f"time,Name,Code,{value}\n1,NORTH,7,11\n1,HUD VL,8,21\n"
        return [save("time,North,Hud Vl,Total\n1,10,20,30\n", "a.csv"), save(long, "b.csv")]

    return paths


def test_a_column_for_each_series_meets_a_row_for_each(zones):
    assert load(zones("Load")).frame.rows() == [("NORTH", 1, 10, 11), ("HUD VL", 1, 20, 21)]
    assert load(zones("Prediction")).frame.rows() == [("NORTH", 1, 11, 10), ("HUD VL", 1, 21, 20)]


def test_if_nothing_says_which_is_which_the_message_leads_on(zones):
    with pytest.raises(TableError, match=r"has a column for each series .* with --actual MW"):
        load(zones("MW"))
    assert load(zones("MW"), Choices(actual="MW")).frame.row(0) == ("NORTH", 1, 10, 11)


def test_of_several_columns_that_tell_the_kind_the_plainest_is_read(read):
    header = (
        "INTERVALSTARTTIME_GMT,INTERVALENDTIME_GMT,MARKET_RUN_ID,AREA_NAME,LABEL,DATA_ITEM,LOAD_TYPE,MW\n"
    )
    kinds = [("DAM", "Demand Forecast", "FCST_MW"), ("ACTUAL", "Actual Demand", "ACT_MW")]
    rows = [
        f"2024-03-01T0{hour}:00Z,2024-03-01T0{hour + 1}:00Z,{run},{area},{label},{item},7,{hour + value}\n"
        for value, (run, label, item) in enumerate(kinds)
        for area in ("N", "S")
        for hour in (1, 2)
    ]
    frame = read(header + "".join(rows)).frame
    assert frame["series", "forecast", "actual"].rows() == [
        ("N", 1, 2),
        ("N", 2, 3),
        ("S", 1, 2),
        ("S", 2, 3),
    ]
    assert frame["time"].dt.hour().to_list() == [1, 2, 1, 2]


def test_true_and_false_are_no_kinds_of_value(read):
    with pytest.raises(TableError, match="Its columns of numbers are 'mw'"):
        read("time,mw,is_verified\n1,5,True\n2,6,False\n")


@pytest.mark.parametrize(
    ("header", "first", "second"), [("Date", "2024-05-01", ""), ("year,month,day", "2024,5,1", "2024,5,1")]
)
def test_hours_in_columns_take_their_day_from_its_parts_or_the_row_above(read, header, first, second):
    loaded = read(
        f"{header},Type,{cells(f'h{hour}' for hour in range(1, 25))}\n"
        f"{first},Forecast,{cells(range(100, 124))}\n{second},Actual,{cells(range(200, 224))}\n"
    )
    assert loaded.frame.rows() == list(zip(DAY, range(100, 124), range(200, 224), strict=True))
