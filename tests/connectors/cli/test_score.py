import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamcp
from tests.connectors.report.samples import Page, hourly, noise

FIGURES = ("level", "scored", "coverage", "width", "winkler", "unbounded")


def summary(command, *arguments, **files):
    status, out, err = command(*arguments, "--json", **files)
    assert status == 0, err
    return json.loads(out)["summary"]


def figures(rows):
    return [[pytest.approx(row[name]) for name in FIGURES] for row in rows]


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "xlsx"])
def test_a_backtests_output_scores_as_the_backtest_did(command, kind):
    hourly(noise(100)).with_columns(other_forecast=pl.col("forecast") + 1).write_csv("a.csv")
    flags = "--method", "split,aci", "--levels", "80,95", "--out", f"out.{kind}"
    expected = summary(command, "backtest", "a.csv", *flags)
    found = summary(command, "score", f"out.{kind}")
    assert figures(found) == figures(expected)
    assert [(row["model"], row["method"]) for row in found] == [
        (row["model"], row["method"]) for row in expected
    ]


def test_the_mornings_intervals_meet_the_actuals_that_came_later(command):
    frame = pl.concat([hourly(noise(24 * 6, seed), name) for seed, name in enumerate("ab")]).sort("time")
    days = list(frame.iter_slices(48))
    for number, day in enumerate(days):
        pl.concat([*days[number - 1 : number], day.drop("actual")], how="diagonal").write_csv("today.csv")
        assert (
            command("update", "today.csv", "--state", "s", "--method", "split", "--out", f"out{number}.csv")[
                0
            ]
            == 0
        )
    mornings = [f"out{number}.csv" for number in range(6)]
    sent = pl.concat(map(pl.read_csv, mornings[1:]), how="vertical_relaxed").unique(
        ["series", "time"], keep="first"
    )
    sent = (
        sent.with_columns(pl.col("time").str.to_datetime()).drop("actual").join(frame, on=["series", "time"])
    )
    sent = sent.filter(pl.col("time").dt.day().is_between(7, 9))
    hits = sent["actual"].is_between(sent["lower_90"], sent["upper_90"])
    frame.write_csv("history.csv")
    frame.drop("forecast").write_parquet("actuals.parquet")
    for actuals in ("history.csv", "actuals.parquet"):
        (row,) = summary(command, "score", *mornings, actuals, "--from", "2024-03-07", "--to", "2024-03-09")
        assert (row["scored"], row["coverage"]) == (144, hits.mean())
    assert summary(command, "score", *mornings)[0]["scored"] == 48 * 5


def test_the_records_of_a_run_meet_the_outcomes_in_its_log(command):
    events = [
        event
        for time, error in enumerate(noise(60).tolist())
        for event in ({"time": time, "forecast": 0}, {"time": time, "actual": error})
    ]
    records = streamcp.Engine("split").feed(events).records
    files = {
        "in_jsonl": "\n".join(map(json.dumps, events)),
        "out_jsonl": "\n".join(map(json.dumps, records))
        .replace("-Infinity", "null")
        .replace("Infinity", "null"),
    }
    found = summary(command, "score", "out.jsonl", "in.jsonl", **files)
    assert figures(found) == figures(streamcp.backtest(events, "split").summary.to_dicts())


OTHER_TOOLS = {
    "Nixtla": ("ds,y,ETS,ETS-lo-80,ETS-hi-80", ",", "ETS bounds"),
    "Prophet": ("ds,y,yhat,yhat_lower,yhat_upper", ",", "yhat bounds"),
    "an operator": ("Datum;Measured;Day-ahead forecast;Day-ahead P10;Day-ahead P90", ";", "Day-ahead bounds"),
    "bare quantiles": ("time,actual,P50,P10,P90", ",", "given bounds"),
}


@pytest.mark.parametrize("tool", OTHER_TOOLS)
def test_other_tools_bounds_are_scored_and_compared(command, tool):
    header, separator, name = OTHER_TOOLS[tool]
    frame = hourly(noise(200)).select(
        "time", "actual", "forecast", lower=pl.col("forecast") - 1, upper=pl.col("forecast") + 1
    )
    rows = frame.write_csv(include_header=False, separator=separator, decimal_comma=separator == ";")
    Path("a.csv").write_text(f"{header}\n{rows}")
    (alone,) = summary(command, "score", "a.csv", "--report", "a.html")
    assert (alone["method"], alone["level"], alone["width"]) == (name, 80, pytest.approx(2))
    assert alone["coverage"] == (np.abs(noise(200)) <= 1).mean()
    assert "streamcp score · a.csv" in Page(raw=Path("a.html").read_bytes())["verdict"]
    ours, theirs = summary(command, "backtest", "a.csv", "--method", "split", "--levels", "80")
    assert (ours["method"], theirs) == ("split", alone)


def test_a_file_without_bounds_or_without_actuals_says_what_it_lacks(command):
    status, _, err = command("score", "a.csv", a_csv="time,forecast,actual\n1,2,3\n")
    assert (status, "there are no bounds to score" in err) == (2, True)
    status, _, err = command("score", "a.csv", a_csv="time,forecast,lower_90,upper_90\n1,2,1,3\n")
    assert (status, "it has no actuals" in err) == (2, True)


@pytest.mark.parametrize("growth", [0, 1])
def test_a_reports_baselines_go_by_lead_where_that_serves_them(command, growth):
    lead = np.tile([1, 2, 3], 300)
    time = np.repeat(np.arange(300), 3)
    actual = noise(300)[time] * 0.01
    forecast = actual + noise(900, seed=1) * lead ** (2 * growth) * (1 if growth else np.exp(-time / 100))
    pl.DataFrame({"time": time, "issued": time - lead, "forecast": forecast, "actual": actual}).write_csv(
        "a.csv"
    )
    window = "--window", "100"
    _, *found = summary(command, "backtest", "a.csv", *window, "--report", "a.html")
    by = ("--by", "lead") * growth
    assert found == summary(command, "backtest", "a.csv", *window, "--method", "aci,split", *by)
    assert ("Compared by lead" in Page(raw=Path("a.html").read_bytes())["notes"]) == bool(growth)
