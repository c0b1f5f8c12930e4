import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp.engine import OpenEngine
from streamcp.state import lock_state
from streamcp_connectors.files import load
from streamcp_connectors.files.memory import Memory, unpacked

HEADER = '"Time (CET/CEST)","Day-ahead Total Load Forecast [MW] - BZN|XX","Actual Total Load [MW] - BZN|XX"\n'
# Errors 1 to 9, after which the 90% interval is the forecast ± 9.
HISTORY = "time,forecast,actual\n" + "".join(f"{time},0,{time}\n" for time in range(1, 10))


@pytest.fixture
def update(command):
    return partial(command, "update", "--state", "s")


@pytest.fixture
def started(update):
    assert update("a.csv", "--method", "split", a_csv=HISTORY)[0] == 0
    return update


def table(out):
    return pl.read_csv(out.encode())


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def load_rows(days):
    """Local hours from 1 October, over the night when the clocks go back."""
    draw = np.random.default_rng(0)
    for hour in range(24 * days + 1):
        start = (datetime(2023, 9, 30, 22, tzinfo=UTC) + timedelta(hours=hour)).astimezone(
            ZoneInfo("Europe/Zurich")
        )
        forecast = round(5000 + 900 * np.sin(hour / 4))
        yield start.replace(tzinfo=None), forecast, round(forecast + draw.normal(0, 100))


def export(rows, known_until=datetime.max):
    return HEADER + "".join(
        f'"{start:%d.%m.%Y %H:%M} - {start + timedelta(hours=1):%d.%m.%Y %H:%M}","{forecast}",'
        f'"{actual if start < known_until else "-"}"\n'
        for start, forecast, actual in rows
    )


@pytest.mark.parametrize(("days", "backtested", "flags"), [(60, 0, ()), (34, 26, ("--method", "aci"))])
def test_mornings_give_what_one_backtest_gives(command, update, days, backtested, flags):
    rows, mornings = list(load_rows(days)), []
    command("backtest", "all.csv", "--out", "all.parquet", *flags, all_csv=export(rows))
    for day in range(backtested, days):
        tomorrow = datetime(2023, 10, 1) + timedelta(days=day)
        since = datetime.min if day == backtested else tomorrow - timedelta(days=2)
        window = [row for row in rows if since <= row[0] < tomorrow + timedelta(days=1)]
        content = export(window, known_until=tomorrow - timedelta(hours=14))
        if day == backtested > 0:
            command("backtest", "a.csv", "--state", "s", *flags, a_csv=content)
        assert update("a.csv", "--out", "b.parquet", a_csv=content)[0] == 0
        mornings.append(pl.read_parquet("b.parquet").filter(pl.col("time") >= tomorrow))
    same = ["time", "forecast", "lower_90", "upper_90", "n", "status"]
    expected = pl.read_parquet("all.parquet")[24 * backtested :]
    assert pl.concat(mornings)[same].equals(expected[same])
    assert expected["status"][-1] == "ok"


def test_forecasts_and_actuals_may_come_apart_or_together(started):
    _, out, err = started("b.csv", b_csv="time,forecast\n10,100\n")
    assert table(out).select("actual", "lower_90", "upper_90").row(0) == (None, 91, 109)
    assert "new state" not in err
    _, out, err = started("c.csv", c_csv="time,actual\n10,120\n")
    assert table(out).is_empty()
    assert "1 actual settled 1 forecast, 0 inside the 90% interval" in err
    _, out, err = started("d.csv", "e.csv", d_csv="time,forecast\n11,100\n", e_csv="time,actual\n10,130\n")
    assert table(out)["upper_90"].to_list() == [130]
    assert "revised 1 earlier actual" in err


def test_a_new_state_is_said_aloud_and_so_are_young_intervals(update):
    _, _, err = update("a.csv", "--method", "split", a_csv=HISTORY)
    assert "started a new state, since s did not exist" in err
    assert "9 intervals still warming up" in err


def test_running_any_morning_again_changes_nothing(started):
    started("b.csv", "--out", "out.csv", b_csv="time,forecast,actual\n9,0,50\n10,0,\n", c_csv=HISTORY + "\n")
    before = folder()
    assert "taken before" in started("c.csv")[2]  # It would undo the revision to 50.
    Path("out.csv").unlink()
    started("b.csv", "--out", "out.csv")
    assert folder() == before


def test_the_latest_morning_gives_its_table_again_even_where_the_ledger_has_forgotten(update):
    content = "time,forecast,actual\n" + "".join(f"{time},0,{time * 7 % 23}\n" for time in range(5000))
    assert update("a.csv", "--method", "split", a_csv=content)[1] == update("a.csv")[1]


@pytest.mark.parametrize(
    ("first", "flags", "later", "time", "forecast"),
    [
        ("date,forecast,actual\n28/02/2024,1,2\n", (), "date,forecast\n01/03/2024,5\n", "2024-03-01T00", 5),
        ("date,forecast,actual\n02/28/2024,1,2\n", (), "date,forecast\n03/01/2024,5\n", "2024-03-01T00", 5),
        (
            "date;forecast;actual\n2024-02-28;1,5;2\n",
            (),
            "date;forecast\n2024-03-01;1.234\n",
            "2024-03-01T00",
            1234,
        ),
        (
            "d~A~B\n2024-02-28~1~2\n",
            ("--separator", "~", "--forecast", "B", "--actual", "A"),
            "d~A~B\n2024-03-01~~5\n",
            "2024-03-01T00",
            5,
        ),
        (
            "date,hour,forecast,actual\n2024-02-28,24,1,2\n",
            (),
            "date,hour,forecast\n2024-03-01,9,5\n",
            "2024-03-01T08",
            5,
        ),
        (
            "date,period,forecast\n2024-02-28,1,1\n2024-02-28,48,1\n",
            (),
            "date,period,forecast\n2024-03-01,7,5\n",
            "2024-03-01T03",
            5,
        ),
    ],
    ids=["day first", "month first", "decimal comma", "flags", "hours from one", "half hours"],
)
def test_the_first_runs_formats_settle_what_a_short_file_leaves_open(
    update, first, flags, later, time, forecast
):
    update("a.csv", "--method", "split", *flags, a_csv=first)
    assert table(update("b.csv", b_csv=later)[1]).select("time", "forecast").rows() == [
        (f"{time}:00:00", forecast)
    ]


def test_a_backtests_state_remembers_series_zone_and_issue_rule(command, update):
    history = "meter,ts,kw_model,kw\n" + "".join(
        f"{m},2024-02-2{day},1,2\n" for day in range(8) for m in "ab"
    )
    flags = (
        "--forecast",
        "kw_model",
        "--actual",
        "kw",
        "--timezone",
        "Asia/Tokyo",
        "--issued-at",
        "6:00 day before",
    )
    command("backtest", "a.csv", "--method", "split", "--state", "s", *flags, a_csv=history)
    out = update("b.csv", b_csv="meter,ts,kw_model\na,2024-02-28,1\nb,2024-02-28,1\n")[1]
    assert table(out).select("series", "issued", "n").rows() == [
        (name, "2024-02-27T06:00:00", 8) for name in "ab"
    ]
    (record,) = streamcp.Engine.load("s").feed([{"meter": "a", "ts": "2024-02-29", "kw_model": 1}]).records
    assert (record["series"], record["n"]) == ("a", 8)


def test_series_that_are_named_after_their_files_are_found_again(update):
    update(
        "north.csv",
        "south.csv",
        "--method",
        "split",
        north_csv=HISTORY,
        south_csv=HISTORY.replace(",0,", ",1,"),
    )
    out = update("south0301.csv", south0301_csv="time,forecast\n10,0\n")[1]
    assert table(out).select("series", "upper_90").rows() == [("south", 8)]


def test_a_column_for_each_series_is_remembered(update):
    long = "time,Name,Load\n1,NORTH,3\n1,SOUTH,4\n"
    update("a.csv", "b.csv", "--method", "split", a_csv="time,North,South\n1,1,2\n", b_csv=long)
    out = update("c.csv", c_csv="time,North,South\n2,5,6\n")[1]
    assert table(out).select("series", "forecast", "n").rows() == [("NORTH", 5, 1), ("SOUTH", 6, 1)]


def test_another_zones_export_does_not_continue_the_series(update):
    content = export(load_rows(1))
    update("a.csv", "--method", "split", a_csv=content)
    status, _, err = update("b.csv", b_csv=content.replace("XX", "YY"))
    assert status == 2
    assert "is about something else" in err


def test_a_file_without_names_joins_the_only_series_but_none_of_several(update):
    update("a.csv", "--method", "split", a_csv="series,time,forecast,actual\nfr,1,0,1\n")
    assert table(update("b.csv", b_csv="time,forecast\n2,0\n")[1]).select("series", "n").row(0) == ("fr", 1)
    assert "new series 'de'" in update("c.csv", c_csv="series,time,forecast\nde,2,0\n")[2]
    assert "names none" in update("d.csv", d_csv="time,forecast\n3,0\n")[2]


def test_a_log_is_taken_in_its_own_order(started):
    events = [{"ds": 10, "after": {"f": 0}}, {"ds": 10, "y": 30}, {"ds": 11, "after": {"f": 0}}]
    _, out, _ = started("b.jsonl", "--forecast", "after.f", b_jsonl="\n".join(map(json.dumps, events)))
    assert table(out)["upper_90"].to_list() == [9, 30]


def test_a_bad_row_costs_only_itself(started):
    status, out, err = started("b.csv", b_csv="time,forecast\n10,0\n11,soon\n12,0\n")
    assert (status, table(out)["time"].to_list()) == (1, [10, 12])
    assert "b.csv line 3" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("b.csv", "absent.csv"), "cannot read absent.csv"),
        (("b.csv", "--out", "s"), "different files"),
        (("b.csv", "--out", "other.csv"), "would overwrite a saved state"),
        (("b.csv", "--method", "aci"), "method was 'split'"),
        (("two.csv",), "choose with --forecast"),
    ],
)
def test_a_morning_that_cannot_run_leaves_everything(started, arguments, message):
    Path("b.csv").write_text("time,forecast\n10,0\n")
    Path("two.csv").write_text("time,arima,ets\n10,0,1\n")
    Path("out.csv").write_text("yesterday's")
    Path("other.csv").write_bytes(Path("s").read_bytes())
    before = folder()
    status, _, err = started("--out", "out.csv", *arguments)
    assert (status, folder()) == (2, before)
    assert message in err


def test_a_save_that_fails_leaves_the_old_table(started, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    Path("b.csv").write_text("time,forecast\n10,0\n")
    Path("out.csv").write_text("yesterday's")
    before = folder()
    monkeypatch.setattr(OpenEngine, "commit", fail)
    assert (started("b.csv", "--out", "out.csv")[0], folder()) == (2, before)


@pytest.mark.parametrize(
    "words", [("update", "a.csv"), ("run", "a.jsonl"), ("drop", ""), ("undo",), ("backtest", "a.csv")]
)
def test_a_state_that_is_in_use_is_refused(command, words):
    streamcp.Engine("split").save("s")
    with lock_state("s"):
        status, _, err = command(*words, "--state", "s", a_csv=HISTORY, a_jsonl="")
    assert status == 2
    assert "in use by another process" in err


def test_a_dropped_series_can_learn_from_its_files_again(command, started):
    assert "no series 'x'" in command("drop", "x", "", "--state", "s")[2]
    assert command("drop", "", "--state", "s")[0] == 0
    assert streamcp.Engine.load("s").series == []
    started("a.csv")
    assert streamcp.Engine.load("s").counts.learned == 9


@pytest.mark.parametrize("name", ["backtest", "update"])
def test_a_reader_that_leaves_early_is_no_error(tmp_path, name):
    (tmp_path / "a.csv").write_text("forecast,actual\n" + "1,2\n" * 20_000)
    words = [sys.executable, "-m", "streamcp_connectors", name, "a.csv", "--method", "split", "--state", "s"]
    with subprocess.Popen([*words, "--out", "-"], cwd=tmp_path, stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        process.stdout.close()
        assert "pipe" not in process.stderr.read().lower()
    assert process.returncode == 0
    assert streamcp.Engine.load(tmp_path / "s").counts.learned == 20_000


def test_a_sum_keeps_its_members_from_the_backtest_on(command, update):
    rows = "".join(f"a,{time},0,{time}\nb,{time},0,{2 * time}\n" for time in range(1, 10))
    header = "series,time,forecast,actual\n"
    flags = ("--method", "split", "--sum", "all=*", "--state", "s", "--out", "-")
    assert table(command("backtest", "a.csv", *flags, a_csv=header + rows)[1])["actual"][-1] == 27
    out = update("b.csv", "--sum", "all=*", b_csv=header + "a,10,1,\nb,10,2,\nc,10,4,\n")[1]
    assert table(out).select("series", "forecast", "upper_90").row(-1) == ("all", 3, 30)
    _, out, err = update("c.csv", c_csv=header + "a,11,1,\n")
    assert table(out)["series"].to_list() == ["a"]
    assert "a member has yet to come for some times of the sum 'all'" in err
    assert "is of 'a', 'b'" in update("c.csv", "--sum", "all=a,c")[2]


def test_times_with_and_without_an_offset_do_not_mix_unasked(update):
    update("a.csv", "--method", "split", a_csv="time,forecast\n2024-03-01T12:00+01:00,0\n")
    status, _, err = update("b.csv", b_csv="time,actual\n2024-03-01 12:00,1\n")
    assert status == 2
    assert "with --timezone" in err
    assert "settled 1 forecast" in update("b.csv", "--timezone", "Europe/Paris")[2]


def test_a_limit_may_be_added_on_resuming_and_keeps_the_other(started):
    started("b.csv", "--max", "5", b_csv="time,forecast\n10,0\n")
    out = started("c.csv", "--min", "0", c_csv="time,forecast\n11,0\n")[1]
    assert table(out).select("lower_90", "upper_90").row(0) == (0, 5)


def test_a_monitoring_state_tells_of_drift_on_the_morning_that_it_shows(update):
    def errors(times, size):
        return "time,forecast,actual\n" + "".join(f"{time},0,{size * (time * 7 % 23)}\n" for time in times)

    assert "drift" not in update("a.csv", "--method", "split", "--monitor", a_csv=errors(range(900), 1))[2]
    assert "a drift alarm for ''" in update("b.csv", b_csv=errors(range(900, 1200), 10))[2]


def desk(days, known_days):
    """Day-ahead rows with a limit, a rival and the model's own quantiles."""
    draw, lines = np.random.default_rng(1), []
    for hour in range(24 * max(days) + 24):
        time, actual = datetime(2024, 1, 1) + timedelta(hours=hour), round(draw.normal(100, 10), 1)
        rival = round(actual + draw.normal(0, 2), 1)
        if hour // 24 in days:
            lines.append(f"{time},100,85,115,{rival},110,{actual if hour < 24 * known_days else ''}\n")
    return "time,Day-ahead forecast,forecast_p10,forecast_p90,rival_b,threshold,actual\n" + "".join(lines)


def test_quantiles_paths_and_rivals_reach_the_summary_and_the_mornings(command, update):
    flags = ("--quantiles", "5,50,95", "--paths", "--state", "s")
    out = command("backtest", "a.csv", *flags, a_csv=desk(range(40), 40))[1]
    assert ["method", "level", "pinball", "paths", "band", "total", "peak"] in map(
        str.split, out.splitlines()
    )
    assert "weight" in out.lower()

    out = update("b.csv", "--levels", "80,90", b_csv=desk([39, 40, 41], 41))[1]
    assert update("b.csv")[1] == out
    rows = table(out).tail(24)
    assert rows["quantile_95"].equals(rows["upper_90"])
    assert (rows["upper_80"] < rows["upper_90"]).all()
    assert rows["total_upper_90"].n_unique() == 1
    assert rows.select(pl.corr("probability_above", "rival_b", method="spearman")).item() > 0.8


def test_a_sums_members_may_come_in_separate_runs_and_revise_alone(update):
    def morning(*rows):
        content = "series,time,forecast,actual\n" + "\n".join(rows)
        status, out, _ = update("a.csv", "--method", "split", "--sum", "all=*", a_csv=content)
        assert status == 0
        return table(out).filter(series="all").select("time", "forecast", "upper_90", "n").rows()

    morning(*(f"{name},{time},0,{time}" for name in "ab" for time in range(1, 10)))
    assert morning("a,10,1,") == []
    assert morning("b,10,2,") == [(10, 3, 21, 9)]
    assert morning("a,10,5,") == [(10, 7, 25, 9)]
    morning("a,10,,40")
    morning("b,10,,7")
    assert morning("a,11,0,", "b,11,0,") == [(11, 0, 40, 10)]
    morning("a,10,,30")
    assert morning("a,12,0,", "b,12,0,") == [(12, 0, 30, 10)]
    pending = unpacked(Memory.of(streamcp.Engine.load("s")).pending)
    assert pending["time"].to_list() == [11, 11, 12, 12]


@pytest.mark.parametrize(("first", "second"), [("+01:00", ""), ("", "+01:00")])
def test_files_and_events_do_not_mix_times_with_and_without_an_offset(command, first, second):
    def rows(offset):
        return "time,forecast,actual\n" + "".join(f"2024-03-0{day}T12:00{offset},0,1\n" for day in (1, 2))

    def event(offset):
        return {"time": f"2024-03-04T12:00{offset}", "forecast": 0}

    Path("a.csv").write_text(rows(first))
    assert load(["a.csv"]).frame.columns == ["time", "forecast", "actual"]
    for name in ("backtest", "update"):
        out = command(name, "a.csv", "--method", "split", "--state", name, "--out", "-")[1]
        assert table(out).columns[:4] == ["time", "forecast", "actual", "lower_90"]
        batch = streamcp.Engine.load(name).feed([event(second), event(first)])
        assert [place for place, error in batch.refusals if "zone" in error.cause] == [0]
    engine = streamcp.Engine("split")
    engine.feed([event(first)])
    engine.save("s")
    status, _, err = command("update", "b.csv", "--state", "s", b_csv=rows(second))
    assert (status, "zone" in err) == (2, True)


def test_a_time_unit_may_be_given_on_resuming(update):
    update("a.csv", "--method", "split", a_csv="time,forecast\n2024-02-29,0\n2024-03-01,0\n")
    assert update("b.csv", b_csv="time,actual\n1709251200,1\n")[0] == 2
    assert "1 actual settled 1 forecast" in update("b.csv", "--time-unit", "s")[2]
    assert table(update("c.csv", c_csv="time,forecast\n1709254800,0\n")[1])["n"].to_list() == [1]


@pytest.mark.parametrize("forecasts_by_start", [True, False])
def test_hours_by_their_start_meet_hours_by_their_end_together_or_apart(command, update, forecasts_by_start):
    starts = "Date,Hour Ending,{}\n" + "".join(f"2024-01-15,{hour},{hour}\n" for hour in range(1, 25))
    ends = "Interval End,{}\n" + "".join(f"2024-01-15 {hour:02}:00,{hour}\n" for hour in range(1, 25))
    forecasts, actuals = (starts, ends) if forecasts_by_start else (ends, starts)
    files = {"f_csv": forecasts.format("Forecast"), "a_csv": actuals.format("Actual")}
    rows = table(command("backtest", "f.csv", "a.csv", "--method", "split", "--out", "-", **files)[1])
    assert rows["actual"].to_list() == rows["forecast"].to_list() == list(range(1, 25))
    update("f.csv", "--method", "split")
    assert "24 actuals settled 24 forecasts" in update("a.csv")[2]


def test_one_header_may_hold_forecasts_one_morning_and_actuals_the_next(update):
    update("f.csv", "--method", "split", "--forecast", "Wind", f_csv="time,Wind\n1,5\n")
    assert "settled 1 forecast" in update("a.csv", "--actual", "Wind", a_csv="time,Wind\n1,6\n")[2]
    assert "say which these are" in update("f.csv", f_csv="time,Wind\n2,5\n")[2]
    assert table(update("f.csv", "--forecast", "Wind")[1])["n"].to_list() == [1]
    assert "settled 1 forecast" in update("a.csv", "--actual", "Wind", a_csv="time,Wind\n2,6\n")[2]


def test_a_day_ahead_morning_on_a_state_without_issue_times_names_the_remedy(started):
    err = started("b.csv", b_csv="time,forecast\n" + "".join(f"{time},0\n" for time in range(10, 34)))[2]
    assert "backtest again with --issued-at" in err


def test_an_outage_needs_attention_only_while_it_lasts(update):
    rows = list(load_rows(14))

    def morning(day, known_day):
        window = [row for row in rows if row[0] < datetime(2023, 10, day + 2)]
        return update("a.csv", "--method", "split", a_csv=export(window, datetime(2023, 10, known_day, 10)))

    morning(10, 10)
    assert "24 intervals stale" in morning(11, 10)[2]
    _, out, err = morning(12, 12)
    assert table(out)["status"].to_list()[-48:] == ["stale"] * 24 + ["ok"] * 24
    assert "stale" not in err


def test_weights_limits_and_capacities_of_a_sum_last_from_the_backtest_on(command, update):
    header = "series,time,forecast,actual,Available MW\n"
    flags = ("--method", "split", "--max", "5", "--min", "0", "--capacity", "Available MW", "--state", "s")
    history = header + "a,1,1,1,4\nb,1,1,2,3\n"
    out = command("backtest", "a.csv", *flags, "--sum", "mix=2*a,b", "--out", "-", a_csv=history)[1]
    assert table(out).select("actual", "upper_90").rows() == [(1, 4), (2, 3), (4, 11)]
    out = update("b.csv", "--sum", "net=a,-1*b", b_csv=header + "a,2,1,,2\nb,2,3,,\n")[1]
    found = table(out).select("series", "forecast", "lower_90", "upper_90").rows()
    assert found == [("a", 1, 0, 2), ("b", 3, 0, 5), ("mix", 5, 0, 9), ("net", -2, -5, 5)]
    assert "is of '2.0*a', 'b'" in update("b.csv", "--sum", "mix=a,b")[2]
    event = '{"series": "a", "time": 3, "forecast": 1, "Available MW": 1.5}'
    assert '"upper_90":1.5' in command("run", "c.jsonl", "--state", "s", c_jsonl=event)[1]


def test_a_column_of_words_is_context(update):
    content = "time,forecast,kind,x_sky\n1,0,work,wet\n2,0, school ,\n3,0,n/a,dry\n"
    rows = table(update("a.csv", "--context", "kind", a_csv=content)[1])
    assert rows.select("x_kind", "x_sky").rows() == [("work", "wet"), ("school", None), (None, "dry")]
