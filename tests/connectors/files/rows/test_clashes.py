import shlex

import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import load

HEADER = "time,forecast,actual\n"


def test_a_few_clashing_rows_are_refused_and_the_rest_used(read):
    loaded = read(HEADER + "".join(f"{7 if time == 6 else time},{time},0\n" for time in range(30)))
    assert [row.position for row in loaded.bad_rows] == [8, 9]
    assert loaded.frame["time"].to_list() == [*range(6), *range(8, 30)]


def test_a_repeated_local_hour_stops_for_its_zone(read):
    content = HEADER + "".join(
        f"2023-10-29 {hour:02}:00,{n},0\n" for n, hour in enumerate([0, 1, 2, *range(2, 24)])
    )
    with pytest.raises(TableError, match=r"line 4 and data.csv line 5 .* give --timezone"):
        read(content)
    assert read(content, timezone="Europe/Paris").frame.height == 25


@pytest.mark.parametrize(
    ("header", "labels", "flag"),
    [("Name", ["a", "b"], "series"), ("stamp", ["2024-02-01", "2024-02-02"], "issued")],
)
def test_many_clashes_name_the_column_that_settles_them(read, header, labels, flag):
    rows = [
        f"{n},{time},{label},{n},0\n"
        for n, (time, label) in enumerate((t, x) for t in ("2024-03-01", "2024-03-02") for x in labels)
    ]
    content = f"nr,time,{header},forecast,actual\n" + "".join(rows)
    with pytest.raises(TableError, match="give --") as error:
        read(content)
    assert shlex.split(str(error.value).split("give ")[1]) == [f"--{flag}", header]
    assert read(content, **{flag: (header,) if flag == "series" else header}).frame.height == 4


def test_a_later_export_fills_and_revises_the_actuals_of_an_earlier(save):
    loaded = load([save(HEADER + "1,5,6\n2,7,\n", "a.csv"), save(HEADER + "1,5,9\n2,7,8\n3,1,\n", "b.csv")])
    assert loaded.frame["actual"].to_list() == [9, 8, 9, 8, None]
    assert "Actuals that a later file revises: 1." in loaded.notes


def test_one_message_names_every_flag_that_is_needed(read):
    content = "Tag;Erzeugung ü;B\n01/02/2024;1.234;2.345\n".encode("cp1252")
    with pytest.raises(TableError, match=r"(?s)4 things.*--encoding.*--forecast.*--decimal.*--day-first"):
        read(content)
