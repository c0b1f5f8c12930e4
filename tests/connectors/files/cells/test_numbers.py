import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcp.errors import TableError
from streamcp_connectors.files.cells.numbers import parse_numbers


def table(forecasts, separator=";", extra="1"):
    rows = [[str(time), f'"{text}"', "1", extra] for time, text in enumerate(forecasts)]
    return "\n".join(separator.join(row) for row in [["time", "forecast", "actual", "other"], *rows])


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["56.012,00", "1.200", "0,5"], [56012, 1200, 0.5]),
        (["56,012.5", "1,200", "3"], [56012.5, 1200, 3]),
        (["1.234", "0.125"], [1.234, 0.125]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1,234", "1234,567"], [1.234, 1234.567]),
        (["1 234,5", "1\xa0234", "1\u202f000"], [1234.5, 1234, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["\u22125.5", "(5.5)", "5.5-", "+5.5", "-$5.5"], [-5.5, -5.5, -5.5, 5.5, -5.5]),
        (["1,5E+3", "2e-1", ",5"], [1500, 0.2, 0.5]),
        (["12,5 €", "7 %", "\uff11\uff12"], [12.5, 7, 12]),
        (["1", "N/A", "-", "NaN", "n/e", "#N/A", "null"], [1, *[None] * 6]),
    ],
)
def test_the_whole_column_decides(read, texts, values):
    loaded = read(table(texts))
    assert loaded.frame["forecast"].to_list() == values
    assert loaded.bad_rows == []


def test_two_readings_are_refused_until_the_user_chooses(read):
    content = table(["56.012", "1.200"])
    with pytest.raises(
        TableError, match=r"'56.012' could be 56012 \(--decimal ','\) or 56.012 \(--decimal '.'\)"
    ):
        read(content)
    assert read(content, decimal=",").frame["forecast"].to_list() == [56012, 1200]
    assert read(content, decimal=".").frame["forecast"].to_list() == [56.012, 1.2]
    with pytest.raises(TableError, match=r"'56,012' could be 56012 \(--decimal '.'\)"):
        read(table(["56,012"], ","))


def test_another_column_can_settle_it(read):
    assert read(table(["56.012"], extra="0,5")).frame["forecast"][0] == 56012
    assert read(table(["56.012"], extra="0.5")).frame["forecast"][0] == 56.012
    with pytest.raises(TableError, match="could be"):
        read(table(["56.012"], extra="01.02.2024"))


def test_three_decimals_are_ordinary_between_commas(read):
    assert read(table(["56.012", "1.200"], ",")).frame["forecast"].to_list() == [56.012, 1.2]


def test_bare_hundreds_among_grouped_thousands_settle_it(read):
    values = list(range(990, 1100))
    assert read(table([f"{value:,}" for value in values], ",")).frame["forecast"].to_list() == values


def test_a_mix_of_marks_is_refused(read):
    with pytest.raises(TableError, match=r"decimal point \('1.5'\) and some a decimal comma \('2,5'\)"):
        read(table(["1.5", "2,5"]))


@pytest.mark.parametrize("odd", ["2.5", "1,2,3", "12 34", "approx 5", "#DIV/0!", "1e999", "5 MW", "<5"])
def test_one_odd_cell_is_refused_and_not_bent(read, odd):
    loaded = read(table(["1,5"] * 20 + [odd]))
    assert loaded.frame["forecast"].to_list() == [1.5] * 20
    assert [row.where for row in loaded.bad_rows] == ["data.csv line 22"]


def test_a_column_of_words_is_one_error(read):
    with pytest.raises(TableError, match="'low' is not a finite number, nor are most others"):
        read(table(["low", "high", "low"]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_grouped_number_reads_back(values, marks):
    texts = [f"{value:,.4f}".translate(str.maketrans(",.", marks)) for value in values]
    parsed, unread = parse_numbers(pl.Series(texts), marks[1])
    assert parsed.to_list() == [float(f"{value:.4f}") for value in values]
    assert not unread.any()


def test_a_decimal_flag_that_makes_numbers_unreadable_is_named(read):
    with pytest.raises(TableError, match=r"'64600\.0' is not a finite number under --decimal ','"):
        read("time,forecast,actual\n" + "".join(f"{time},64600.0,1\n" for time in range(3)), decimal=",")
