import contextlib
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import streamcp
from streamcp_connectors.files import Choices, load

# Errors 1 to 9, then one of 20: only the last row has a bounded 90% interval, [-9, 9], and it misses by 11.
TEXTBOOK = "time,forecast,actual\n" + "".join(f"{time},0,{time}\n" for time in range(1, 10)) + "10,0,20\n"


@pytest.fixture
def backtest(command):
    return partial(command, "backtest")


def operator_export(days=12):
    """Hourly rows in local time over the night when the clocks go back. The error is the hour's number."""
    lines = [
        '"Time (CET/CEST)","Day-ahead Total Load Forecast [MW] - BZN|XX","Actual Total Load [MW] - BZN|XX"'
    ]
    for hour in range(24 * days):
        instant = datetime(2023, 10, 21, 22, tzinfo=UTC) + timedelta(hours=hour)
        start = instant.astimezone(ZoneInfo("Europe/Zurich")).replace(tzinfo=None)
        end = start + timedelta(hours=1)
        lines.append(f'"{start:%d.%m.%Y %H:%M} - {end:%d.%m.%Y %H:%M}","5000","{5000 + hour}"')
    return "\n".join(lines)


def test_the_summary_has_the_textbook_figures(backtest):
    status, out, err = backtest("a.csv", "--method", "split", a_csv=TEXTBOOK)
    assert status == 0
    table = [line.split() for line in out.splitlines()]
    assert ["method", "level", "scored", "coverage", "width", "Winkler", "unbounded"] in table
    assert ["split", "90%", "10", "90.0%", "18.00", "238.00", "90.0%"] in table
    assert "Assumed delay: none" in out
    assert "actual    'actual'" in err


def test_json_is_alone_on_standard_output(backtest):
    status, out, _ = backtest("a.csv", "--method", "split,aci", "--levels", "80,90", "--json", a_csv=TEXTBOOK)
    result = json.loads(out)
    assert status == 0
    assert [(row["method"], row["level"]) for row in result["summary"]] == [
        ("split", 80),
        ("split", 90),
        ("aci", 80),
        ("aci", 90),
    ]
    assert result["summary"][1]["winkler"] == 238
    assert result["columns"] == {"a.csv": {"time": ["time"], "forecast": ["forecast"], "actual": ["actual"]}}


def test_intervals_are_alone_on_standard_output(backtest):
    _, out, err = backtest("a.csv", "--method", "split", "--out", "-", a_csv=TEXTBOOK)
    assert pl.read_csv(out.encode()).select("time", "lower_90", "upper_90").row(-1) == (10, -9, 9)
    assert "Winkler" in err


def test_an_operator_export_needs_no_flags_and_keeps_both_repeated_hours(backtest):
    status, out, _ = backtest("a.csv", "--out", "b.parquet", a_csv=operator_export())
    intervals = pl.read_parquet("b.parquet")
    assert status == 0
    assert intervals["actual"].to_list() == list(range(5000, 5288))
    assert intervals["scored"].all()
    assert (intervals["time"] == datetime(2023, 10, 29, 2)).sum() == 2
    assert "issued 10:00 day before" in out


@pytest.mark.parametrize(
    ("flags", "known"),
    [
        ((), 24 + 10),  # the hour from 10:00 has not ended when the forecast is made
        (("--issued-at", "18:00 day before"), 24 + 18),
        (("--delay", "24h"), 24 + 13),
        (("--issued-at", "none"), 48 + 12),
    ],
)
def test_what_a_day_ahead_forecast_for_noon_on_the_third_day_knows(backtest, flags, known):
    backtest("a.csv", "--method", "split", "--out", "b.parquet", *flags, a_csv=operator_export())
    assert pl.read_parquet("b.parquet")["n"][48 + 12] == known


def test_a_results_arguments_repeat_it_even_beside_a_delay(backtest):
    content = operator_export().replace('","', '"\t"').replace("Actual Total", "It's the")
    backtest("a.csv", "--method", "split", "--actual", "it's", "--out", "first.csv", a_csv=content)
    choices = Choices(actual="it's", separator="\t", day_first=True, time=("Time",))
    backtest(*load(["a.csv"], choices).arguments, "--method", "split", "--delay", "1h", "--out", "again.csv")
    assert Path("again.csv").read_text() == Path("first.csv").read_text()


def test_the_summary_accounts_for_unscored_rows(backtest):
    content = (
        "date,Day-ahead forecast,Week-ahead forecast,load\n2024-03-01,1,,\n2024-03-02,1,2,\n2024-03-03,1,2,3"
    )
    _, out, _ = backtest("a.csv", "--method", "split", a_csv=content)
    assert "Rows: 3 read, 1 without 'Week-ahead forecast', 2 without actual." in out


def test_each_forecast_is_issued_as_far_ahead_as_its_header_says(backtest):
    rows = "".join(f"2024-03-{day:02},1,2,3\n" for day in range(1, 11))
    content = "date,Day-ahead forecast,Week-ahead forecast,load\n" + rows
    _, out, _ = backtest("a.csv", "--method", "split", "--out", "b.parquet", a_csv=content)
    last = pl.read_parquet("b.parquet").select("model", pl.col("issued").dt.day(), "n")[9::10]
    assert last.rows() == [("Day-ahead forecast", 9, 9), ("Week-ahead forecast", 3, 3)]
    assert "issued 7 days before, and 'Day-ahead forecast' 10:00 day before" in out


def test_a_run_that_refuses_most_rows_stops(backtest):
    status, out, err = backtest("a.csv", "--method", "split", a_csv=TEXTBOOK + "1,2\n" * 11)
    assert (status, out) == (2, "")
    assert "11 of 21 rows cannot be used, first a.csv line 12" in err


def test_epoch_times_get_advice_and_then_an_issue_rule(backtest):
    content = "time,forecast,actual\n" + "".join(f"{1_709_251_200 + 3600 * hour},0,1\n" for hour in range(48))
    assert "--time-unit s" in backtest("a.csv", "--method", "split", a_csv=content)[1]
    backtest(
        "a.csv", "--method", "split", "--time-unit", "s", "--issued-at", "10:00 day before", "--out", "b.csv"
    )
    assert pl.read_csv("b.csv")["n"][-1] == 11


def test_rival_forecasts_are_compared_and_their_names_stay_text(backtest):
    rows = "".join(f"a,{time},0,1,2\n" for time in range(30))
    _, out, _ = backtest("a.csv", "--method", "split", a_csv="unique_id,ds,y,[bold]near,far\x1b[2J\n" + rows)
    widths = {line.split()[0]: line.split()[5] for line in out.splitlines() if " split " in line}
    assert widths == {"[bold]near": "2.000", "far\\x1b[2J": "4.000"}


def test_bad_rows_are_named_in_order_and_change_nothing_else(backtest):
    backtest("a.csv", "--method", "split", "--out", "clean.csv", a_csv=TEXTBOOK)
    # The engine refuses the first, as too large. The reader refuses the second.
    dirty = "A title\n" + TEXTBOOK.replace("3,0,3\n", "3,0,3\n11,1e300,1\n\n12,soon,1\n")
    status, out, err = backtest("b.csv", "--method", "split", "--out", "dirty.csv", b_csv=dirty)
    assert status == 1
    assert err.index("b.csv line 6: ") < err.index("b.csv line 8: 'soon'")
    assert "Refused: 2 rows." in out
    assert pl.read_csv("dirty.csv").drop_nulls("status").equals(pl.read_csv("clean.csv"))


def test_clashing_rows_are_named_by_their_lines(backtest):
    status, _, err = backtest("a.csv", "--method", "split", a_csv="Title\n\n" + TEXTBOOK + "2,5,5\n")
    assert status == 2
    assert "a.csv line 5 and a.csv line 14 are both for 2" in err


def test_a_log_gets_the_bounds_of_the_live_engine(backtest):
    events = []
    for time in range(40):
        events += [{"time": time, "forecast": 1.0}, {"time": time - 3, "actual": time * 7 % 11}]
    log = "\n" + "".join(json.dumps(event) + "\n" for event in events) + '{"forecast": "soon"}\n'
    status, _, err = backtest("a.jsonl", "--method", "aci", "--out", "b.parquet", a_jsonl=log)
    live = [record["upper_90"] or float("inf") for record in streamcp.Engine(method="aci").run(events)]
    assert pl.read_parquet("b.parquet")["upper_90"].to_list() == live
    assert status == 1
    assert "a.jsonl line 82: " in err


def test_the_saved_state_starts_calibrated(backtest):
    backtest("a.csv", "--method", "split", "--state", "warm.state", a_csv=TEXTBOOK)
    assert streamcp.Engine.load("warm.state").predict(0.0, time=11).upper[90] == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--out", "a.csv"), "would overwrite an input"),
        (("--out", "b.doc"), "end the name in .parquet"),
        (("--report", "keep.txt"), "end the name in .html"),
        (("--state", "keep.txt"), "exists"),
        (("--state", "s", "--method", "aci,split"), "saves one engine"),
        (("--out", "-", "--json"), "cannot share"),
        (("--method", "best"), "unknown method"),
        (("--timezone", "Mars/Olympus"), "unknown time zone"),
        (("--actual", "truth"), "no such column"),
        (("--decimal", ";"), "--decimal is"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_writes_nothing(backtest, flags, message):
    status, out, err = backtest("a.csv", *flags, a_csv=TEXTBOOK, keep_txt="kept")
    assert (status, out) == (2, "")
    assert message in err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "a.csv": TEXTBOOK,
        "keep.txt": "kept",
    }


def test_a_terminal_gets_a_progress_bar_while_data_comes_down_a_pipe():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "streamcp_connectors", "backtest", "-", "--method", "split", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=terminal, env=environment
    )
    os.close(terminal)
    with done:
        done.stdin.write(TEXTBOOK.encode())
        done.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal reports its end
            while block := os.read(screen, 65536):
                shown += block
        assert json.load(done.stdout)["summary"][0]["width"] == 18
    os.close(screen)
    assert b"Replaying" in shown
    assert b"100%" in shown


def test_forecasts_that_count_as_late_are_explained(command):
    rows = "".join(f"{time},{issued},0,1\n" for time in range(1, 9) for issued in (time - 1, time + 1))
    Path("a.csv").write_text("time,issued,forecast,actual\n" + rows)
    for flags, is_late in (((), True), (("--delay", "2"), False)):
        assert ("are late" in command("backtest", "a.csv", "--method", "split", *flags)[1]) == is_late
