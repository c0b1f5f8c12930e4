import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from streamcp.errors import TableError

HEADER = ["time", "forecast", "actual"]
ROWS = [[datetime(2024, 3, 1, 1), 1 / 3, 1.234], [datetime(2024, 3, 1, 2), 1.5e-12, "N/A"]]
EXPECTED = [(datetime(2024, 3, 1, 1), 1 / 3, 1.234), (datetime(2024, 3, 1, 2), 1.5e-12, None)]


def workbook(corner=(0, 0), far=None, options=None, **sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "yyyy-mm-dd hh:mm", **(options or {})}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(corner[0] + index, corner[1], row)
            if far:
                sheet.write(far, 1)
    return data.getvalue()


@pytest.mark.parametrize("options", [{}, {"date_1904": True}])
def test_numbers_keep_every_digit_beside_text(read, options):
    assert read(workbook(data=[HEADER, *ROWS], options=options)).frame.rows() == EXPECTED


def test_rows_are_named_as_the_spreadsheet_numbers_them(read):
    rows = [
        ["Load report"],
        [],
        HEADER,
        ROWS[0],
        [],
        [datetime(2024, 3, 2), "soon", 1],
        ROWS[1],
        ["Total", 1, 2],
    ]
    loaded = read(workbook(corner=(2, 1), data=rows), "a.xlsx")
    assert loaded.frame.rows() == EXPECTED
    assert [row.where for row in loaded.bad_rows] == ["a.xlsx row 8"]
    assert loaded.where(1) == "a.xlsx row 9"


def test_a_date_and_a_time_of_day(read):
    loaded = read(
        workbook(data=[["Date", "Time", "forecast", "actual"], [date(2024, 3, 1), time(13, 30), 1, 2]])
    )
    assert loaded.frame["time"].to_list() == [datetime(2024, 3, 1, 13, 30)]


def test_the_sheet_with_the_table_is_found(read):
    assert (
        read(workbook(notes=[["About this forecast"]], blank=[], data=[HEADER, *ROWS])).frame.rows()
        == EXPECTED
    )


def test_rival_sheets_are_listed(read):
    content = workbook(north=[HEADER, ROWS[0]], south=[HEADER, *ROWS])
    with pytest.raises(TableError, match="'north', 'south'; choose with --sheet"):
        read(content)
    assert read(content, sheet="South").frame.rows() == EXPECTED
    with pytest.raises(TableError, match="no sheet 'west'"):
        read(content, sheet="west")


def test_text_numbers_with_two_readings_are_refused(read):
    content = workbook(data=[HEADER, [1, "56.012", "57.300"]])
    with pytest.raises(TableError, match="--decimal"):
        read(content)
    assert read(workbook(data=[HEADER, [1, 56.012, 57.301]])).frame.rows() == [(1, 56.012, 57.301)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(data=[HEADER, *ROWS], far="XFD1048576"), "reaches to cell XFD1048576"),
        (workbook(data=[]), "is empty"),
        (b"\xd0\xcf\x11\xe0 and no more", "not a workbook"),
    ],
    ids=["far cell", "empty", "damaged"],
)
def test_unusable_workbooks(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content)


def declaring(size, content):
    data = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(data, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<dimension [^>]*>", size, old.read(name)))
    return data.getvalue()


def test_the_size_limit_counts_filled_cells_and_not_the_declared_size(read):
    with pytest.raises(TableError, match="reaches to cell XFD1048576"):
        read(declaring(b"", workbook(data=[HEADER, *ROWS], far="XFD1048576")))
    formatted = declaring(b'<dimension ref="A1:XFD1048576"/>', workbook(data=[HEADER, *ROWS]))
    assert read(formatted).frame.rows() == EXPECTED


def test_an_error_value_of_a_later_excel_is_an_empty_cell(read):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([HEADER, [1, 5], [2, 6, 7]]):
            sheet.write_row(index, 0, row)
        sheet.write_formula("C2", "=1/0", None, "#DIV/0!")
    archive = zipfile.ZipFile(data)
    with zipfile.ZipFile(spilled := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, archive.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    assert read(spilled.getvalue()).frame.rows() == [(1, 5, None), (2, 6, 7)]


@pytest.mark.parametrize(("step", "drift"), [(3600, -0.002), (60, 0.004), (0.25, 0)])
def test_times_that_a_formula_filled_down_lose_their_drift(read, step, drift):
    times = [datetime(2024, 3, 1) + timedelta(seconds=n * step) for n in range(12)]
    rows = [[moment + timedelta(seconds=n * drift), 1, 2] for n, moment in enumerate(times)]
    assert read(workbook(data=[HEADER, *rows])).frame["time"].to_list() == times


@pytest.mark.parametrize(("options", "number"), [({}, 45352), ({"date_1904": True}, 43890)])
def test_day_numbers_count_from_the_workbooks_own_first_day(read, options, number):
    loaded = read(workbook(data=[["date", "forecast", "actual"], [number, 1, 2]], options=options))
    assert loaded.frame["time"].to_list() == [datetime(2024, 3, 1)]


@pytest.mark.parametrize(("cell", "value"), [(0.49, 0.51), (49, 51), ("49%", 51)])
def test_a_percentage_in_text_takes_the_unit_of_its_column(read, cell, value):
    assert read(workbook(data=[HEADER, [1, 1, cell], [2, 1, "51%"]])).frame["actual"][1] == value
