import bz2
import gzip
import io
import lzma
import zipfile
from datetime import datetime
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from xopen import xopen

from streamcp.errors import SettingsError, TableError
from streamcp_connectors.files import Choices, load, sheet
from streamcp_connectors.files.formats import delimited, sources

HEADER = "series,time,forecast,actual\n"
ROWS = "Zürich 1,2024-03-01 00:00,1200.5,1190\nZürich 1,2024-03-01 01:00,980.25,\nNA,2024-03-13 02:00,-5,7\n"
CLEAN = HEADER + ROWS
EXPECTED = [
    ("Zürich 1", datetime(2024, 3, 1, 0), 1200.5, 1190.0),
    ("Zürich 1", datetime(2024, 3, 1, 1), 980.25, None),
    ("NA", datetime(2024, 3, 13, 2), -5.0, 7.0),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200").replace("1190", "1.190")


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return data.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "german": GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "padded": CLEAN.replace(",", " , "),
    "quoted and padded": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "title": "Load forecast, north; draft\n\nExported,2024-04-01\n" + CLEAN,
    "group names above": "Details,,Values,\n" + CLEAN,
    "units": HEADER + ",UTC,MW,m3\n" + ROWS,
    "total": CLEAN + "Total,,2175.75,1197\n",
    "footnotes": CLEAN + "Total,,2175.75,1197\n\nSource: the operator\nAll values in MW,,,\n",
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows only": HEADER + ROWS.replace("\n", ",\n"),
    "header repeated": CLEAN.replace("NA,", HEADER + "NA,"),
    "wrapped header": 'series,time,"Forecast\n[MW]","Actual\n[MW]"\n' + ROWS,
    "separators in names": 'series,time,"forecast; A|B",actual A|B\n' + ROWS,
    "n/a": CLEAN.replace("25,", "25,N/A"),
    "dash": CLEAN.replace("25,", "25,-"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "no-break space": CLEAN.replace("h 1", "h\xa01", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(a_csv=CLEAN, README_txt="Hello"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, form):
    loaded = read(SAVED_AS[form])
    assert loaded.frame.rows() == EXPECTED
    assert loaded.bad_rows == []


def test_zstandard(tmp_path):
    with xopen(tmp_path / "a.csv.zst", "w", threads=0) as stream:
        stream.write(CLEAN)
    assert load([tmp_path / "a.csv.zst"]).frame.rows() == EXPECTED


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    loaded = load(["-"])
    assert loaded.frame.rows() == EXPECTED
    assert loaded.where(0) == "standard input line 2"


def test_bad_rows_are_named_by_their_line_and_cost_nothing_else(read):
    lines = [
        "A title",
        "",
        "series,time,forecast,actual",
        '"two\nlines",1,10,11',
        "a,2,soon,11",
        "a,3,1,200.5,11",
        '"a,4,10,11',
        '5" pipe,5,10,11',
        "a,6,10",
        "a,,10,11",
        "a,8,10,inf",
        "a,9,10,12",
    ]
    loaded = read("\n".join(lines))
    assert loaded.frame["time"].to_list() == [1, 5, 9]
    assert [loaded.where(row) for row in range(3)] == [f"data.csv line {n}" for n in (4, 9, 13)]
    causes = {int(row.where.split()[-1]): row.cause for row in loaded.bad_rows}
    assert list(causes) == [6, 7, 8, 10, 11, 12]
    assert causes[6] == "'soon' in 'forecast' is not a finite number"
    assert causes[7] == "the header has 4 cells and this row has 5"
    assert "quote" in causes[8]
    assert causes[11] == "the time is missing"


def test_lines_are_counted_across_batches(read):
    rows = [f"{time},1,2" if time != 2500 else f'"{time},1,2' for time in range(2, 4000)]
    loaded = read("time,forecast,actual\n" + "\n".join(rows))
    assert [row.where for row in loaded.bad_rows] == ["data.csv line 2500"]
    assert loaded.frame.height == 3997
    assert loaded.where(3996) == "data.csv line 3999"


def test_a_series_called_total_is_kept(read):
    assert read(CLEAN + "Total,2024-03-13 02:00,1,2\n").frame["series"][-1] == "Total"


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_asked_for_and_not_guessed(read, encoding, line):
    with pytest.raises(TableError, match=rf"line {line} is not utf-8 text.*--encoding {encoding}"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).frame.rows() == EXPECTED
    with pytest.raises(SettingsError, match="not a known text encoding"):
        read(CLEAN, encoding="klingon")


def test_another_separator_can_be_named(read):
    with pytest.raises(TableError, match="--separator"):
        read(CLEAN.replace(",", "~"))
    assert read(CLEAN.replace(",", "~"), separator="~").frame.rows() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has a header but no rows"),
        ("2024-03-01,1,2\n2024-03-02,3,4\n", "has no header"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged compressed file"),
        (zipped(a_csv=CLEAN)[:-30], "cannot be unzipped"),
        (zipped(a_png="x"), "holds no CSV"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        (",".join(f"c{n}" for n in range(2001)) + "\n", "2,001 columns; the limit is 2,000"),
        (CLEAN + "x" * (2**20 + 1) + "\n", "line 5 is longer than the limit"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_unusable_files_name_their_cause(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped(a_csv=data)])
def test_the_size_limit_counts_decompressed_bytes(read, monkeypatch, pack):
    monkeypatch.setattr(sources, "MAX_BYTES", 5000)
    with pytest.raises(TableError, match="larger than the limit of 5,000 bytes"):
        read(pack((CLEAN + "\n" * 5000).encode()))


def test_a_missing_file(tmp_path):
    with pytest.raises(TableError, match=r"cannot read .*nothing\.csv: No such file"):
        load([tmp_path / "nothing.csv"])


def test_quantiles_as_headers(read):
    loaded = read("item_id,timestamp,0.1,0.3,0.5,0.7,0.9,target\na,1,1,2,3,4,5,6\n", forecast=("0.5",))
    assert loaded.frame.rows() == [("a", 1, 3, 6, 1, 2, 3, 4, 5)]
    assert loaded.frame.columns[4:] == [f"forecast_p{level}" for level in (10, 30, 50, 70, 90)]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("time,forecast,actual\n" + "1,2,3\n" * 9, "x\n"),
        ("time,forecast,actual\n" + "1,2,3\n" * 9, "1,x,3\n"),
        ('{"forecast": 1, "actual": 2}\n' * 10, "x\n"),
    ],
    ids=["cells", "number", "json"],
)
def test_the_limit_on_bad_rows(read, monkeypatch, good, bad):
    monkeypatch.setattr(sheet, "MAX_BAD_ROWS", 3)
    assert len(read(good + bad * 3).bad_rows) == 3
    with pytest.raises(TableError, match=r"limit of 3 rows cannot be read, first data\.csv line 11"):
        read(good + bad * 4)


@pytest.mark.parametrize("cut", ["North Ea", "North East", "North East,2024-03-0"])
def test_a_last_row_that_was_cut_off_is_no_footnote(read, cut):
    loaded = read(CLEAN.replace("NA", "North East") + cut)
    assert [row.position for row in loaded.bad_rows] == [5]


def test_commas_in_dates_and_numbers_do_not_hide_a_header_between_semicolons(read):
    rows = "".join(f"Oct {day}, 2024 1:00 AM;1,000,001.5;1,000,002.5\n" for day in (1, 2, 3))
    assert read("Start date;forecast;actual\n" + rows).frame["actual"].to_list() == [1_000_002.5] * 3


OTHER_TABLES = {
    "narrower": "\nDATE,TIME,Reading\n2024/3/1,0:00,827\n2024/3/1,0:05,828\n",
    "as wide": "Date,Time,Solar,Wind\n2024/3/1,0:00,827,1\n",
    "padded": "\nFive minute data,,,\nTime,Reading,,\n2024-03-01 00:05,827,,\n",
    "without times": "\nRegion,Peak\nnorth,5\nsouth,7\n",
}


@pytest.mark.parametrize("other", OTHER_TABLES.values(), ids=OTHER_TABLES)
def test_another_table_is_passed_over_until_the_header_returns(read, other):
    loaded = read(CLEAN + other)
    assert (loaded.frame.rows(), loaded.bad_rows) == (EXPECTED, [])
    assert any(
        note.startswith("Skipped another table, which starts at data.csv line") for note in loaded.notes
    )
    assert read(CLEAN + other + "\ufeff" + HEADER.upper() + "b,2024-03-01 00:00,1,2\n").frame.height == 4


@pytest.mark.parametrize(
    "remark", ["Time change,see below,,", "Holiday,no data", "closed,closed,closed,closed"]
)
def test_a_remark_among_the_rows_costs_only_itself(read, remark):
    loaded = read(CLEAN.replace("NA,", f"\n{remark}\nNA,"))
    assert (loaded.frame.rows(), len(loaded.bad_rows)) == (EXPECTED, 1)


@pytest.mark.parametrize(
    "closing",
    ['C,"END OF REPORT",75', "C,END OF REPORT,75,", "FTR,3", "<EOF>", "(3 rows)", "Exported:,2024-04-01"],
)
def test_a_closing_line_is_no_row(read, closing):
    loaded = read(f"{CLEAN}{closing}\n")
    assert (loaded.frame.rows(), loaded.bad_rows) == (EXPECTED, [])


@pytest.mark.parametrize(
    "header",
    [
        ",Solar,Solar,Wind,Wind\n,Forecast,Actual,Forecast,Actual",
        ",Solar,,Wind,\ntime,Forecast,Actual,Forecast,Actual",
        "time,Solar,,Wind,\n,Forecast,Actual,Forecast,Actual",
        "fuel,Solar,Solar,Wind,Wind\nkind,Forecast,Actual,Forecast,Actual\ntime,,,,",
    ],
)
def test_two_rows_may_name_a_column(read, header):
    loaded = read(f"{header}\n2024-03-01 00:00,1,2,3,4\n", actual="Wind Actual")
    assert (loaded.frame.rows(), loaded.bad_rows) == ([(datetime(2024, 3, 1), 3, 4)], [])


def test_an_address_is_not_taken_for_a_missing_file():
    with pytest.raises(TableError, match="only local files are read, not s3://") as error:
        load([Path("s3://key:secret@bucket/a.csv")])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "other", ["", "I,LINKS,2,SETTLEMENTDATE,LINK,FLOW,LIMIT\nD,LINKS,2,{day} 00:00,A,1,2\n"]
)
def test_reports_that_start_each_line_with_its_kind(read, other):
    report = (
        "C,MARKET,PUBLIC,{day},00:00:00\nI,FORECAST,4,SETTLEMENTDATE,REGIONID,TOTALDEMAND,DEMANDFORECAST\n"
        "D,FORECAST,4,{day} 00:00,N1,1,2\nD,FORECAST,4,{day} 00:00,S1,3,4\n"
        f'{other}C,"END OF REPORT",5\n'
    )
    loaded = read("".join(report.format(day=f"2024/03/0{day}") for day in (1, 2)))
    assert loaded.bad_rows == []
    assert loaded.frame.drop("time").rows() == [("N1", 2, 1), ("S1", 4, 3)] * 2


@pytest.mark.parametrize("row", ["{}, {},{}\n", '{}, "{}",{}\n'])
def test_a_table_of_several_blocks(read, monkeypatch, row):
    monkeypatch.setattr(delimited, "BLOCK_CELLS", 1_000)
    loaded = read("time,forecast,actual\n" + "".join(row.format(n, n + 1, n + 2) for n in range(1_200)))
    assert loaded.frame.rows() == [(n, n + 1, n + 2) for n in range(1_200)]
    assert loaded.where(1_199) == "data.csv line 1201"


PIECES = ["1", "x^", "é", '"', '""', '"a,b"', '"a""b"', ",", ",", ",", " ", "\n", "1,2,3\n", '"1",,"3"\n']


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
@example('"opens\n1,2,3\ncloses",2,3\n1,2,3,,\n')
def test_polars_reads_its_lines_as_the_standard_library_would(rows):
    def read():
        found = delimited.read_delimited(
            "a", f"time,forecast,actual\n{rows}".encode(), Choices(separator=",")
        )
        return found.cells.rows(), found.positions.to_list(), found.bad_rows

    found = read()
    with mock.patch.object(delimited, "_is_well_formed", return_value=pl.lit(False)):
        assert found == read()


def test_the_widest_table(read):
    others = range(1_997)
    loaded = read(
        "".join(
            ",".join([row, *(f'"c{n}"' for n in others)]) + "\n" for row in ("time,forecast,actual", "1,2,3")
        )
    )
    assert loaded.frame.rows() == [(1, 2, 3)]


@pytest.mark.parametrize("separator", ["§", "  ", "^"])
def test_an_unusual_separator(read, separator):
    text = "time,forecast,actual\n1,2,3\n".replace(",", separator)
    assert read(text, separator=separator[0]).frame.rows() == [(1, 2, 3)]
