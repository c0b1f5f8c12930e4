from datetime import datetime

import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import Choices, load

DAY = "Time,forecast,actual\n00:00,1,2\n23:00,3,4\n00:00,5,6\n"
FUELS = "time,Fuel,actual\n1,WIND,5\n1,GAS,50\n2,WIND,6\n2,GAS,60\n"


def test_times_of_day_need_a_date(read):
    with pytest.raises(TableError, match="the date is missing; give it as in --date"):
        read(DAY)
    times = [datetime(2025, 6, 9), datetime(2025, 6, 9, 23), datetime(2025, 6, 10)]
    assert read(DAY, date="2025-06-09").frame["time"].to_list() == times
    first = read(DAY, "load_20250608.csv", date="name")
    with pytest.raises(TableError, match="has no date such as"):
        read(DAY, "load_20251341.csv", date="name")
    read(DAY, "2025-06-09.csv", date="name")
    assert load(["2025-06-09.csv"], Choices().following(first.habits)).frame["time"].to_list() == times


def test_where_keeps_one_kind_of_row_now_and_later(save):
    paths = [save("time,forecast\n1,4\n2,7\n", "f.csv"), save(FUELS, "a.csv")]
    with pytest.raises(TableError, match="keep one with --where Fuel=WIND"):
        load(paths)
    loaded = load(paths, Choices(where=("fuel=wind",)))
    assert loaded.frame.rows() == [(1, 4, 5), (2, 7, 6)]
    assert loaded.arguments[-2:] == ("--where", "fuel=wind")
    later = Choices().following(loaded.habits)
    assert load(paths[1:], later, partial=True).frame.rows() == [(1, 5), (2, 6)]
    assert load(paths[:1], later, partial=True).frame.rows() == [(1, 4), (2, 7)]


def test_where_takes_any_value_of_one_column_and_all_columns(read):
    rows = "".join(f"{zone},{run},1,{run},2\n" for zone in "abc" for run in (1, 2))
    loaded = read("series,run,time,forecast,actual\n" + rows, where=("series=a", "series=c", "run=2"))
    assert loaded.frame.rows() == [("a", 1, 2, 2), ("c", 1, 2, 2)]


@pytest.mark.parametrize(
    ("where", "cause"), [("fuel=COAL", "only 'WIND', 'GAS'"), ("kind=WIND", "no such col")]
)
def test_where_names_what_there_is(read, where, cause):
    with pytest.raises(TableError, match=cause):
        read(FUELS, where=(where,))
