import re
import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamcp

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert b"streamcp backtest" in (tmp_path / f"{name}-output/report.html").read_bytes()
        return capsys.readouterr().out, tmp_path / f"{name}-output"

    return run_example


@pytest.fixture
def export(tmp_path):
    """Three weeks as an operator exports them, up to just after the clocks go back."""
    times = pl.datetime_range(
        pl.datetime(2023, 10, 10),
        pl.datetime(2023, 10, 30, 23),
        "1h",
        time_zone="Europe/Brussels",
        eager=True,
    )
    actual = 5000 + 100 * np.random.default_rng(0).standard_normal(len(times))
    columns = {
        "Time (CET)": times.dt.strftime("%d.%m.%Y %H:%M"),
        "Day-ahead Total Load Forecast [MW]": 5000,
        "Actual Total Load [MW]": actual.round(),
    }
    pl.DataFrame(columns).write_csv(tmp_path / "load.csv", separator=";")
    return "load.csv"


def test_energy_goes_live_calibrated(run):
    printed, folder = run("energy")
    live = pl.read_csv(folder / "intervals.csv")
    assert "Live with auto: 168 forecasts." in printed
    assert set(live["status"]) == {"ok"}
    assert live["actual"].is_between(live["lower_95"], live["upper_95"]).mean() > 0.85
    assert live["n"][0] > 1000
    counts = streamcp.Engine.load(folder / "energy.state").counts
    assert (counts.late, counts.refused) == (0, 0)
    assert counts.learned > 24 * 179


def test_energy_takes_an_export_across_a_clock_change(run, export):
    _, folder = run("energy", export)
    assert pl.read_csv(folder / "intervals.csv")["status"].to_list() == ["ok"] * (7 * 24 + 1)


def test_traffic_covers_flags_the_crash_and_agrees_with_its_backtest(run):
    printed, folder = run("traffic")
    learned, hits = (
        int(count.replace(",", "")) for count in re.match(r"Of (\S+) readings, (\S+)", printed).groups()
    )
    assert hits / learned == pytest.approx(0.9, abs=0.02)
    assert re.search(rf"{learned:,} \S+ +{hits / learned:.1%}", printed)
    assert pl.read_ndjson(folder / "intervals.jsonl", infer_schema_length=None).height == 6 * 2880
    alerts = pl.read_ndjson(folder / "alerts.jsonl")
    assert alerts.filter(series="A7 km 30", time="2024-05-15T12:00:00+00:00").height == 1
    first, last = map(float, re.search(r"are (\S+) wide one step ahead, and (\S+) at 12", printed).groups())
    assert 0 < first < last < 50
    assert alerts.height < 0.01 * learned


def test_traffic_takes_an_export_across_a_clock_change(run, export):
    _, folder = run("traffic", export)
    assert pl.read_ndjson(folder / "intervals.jsonl", infer_schema_length=None).height == 21 * 24 + 1


@pytest.mark.parametrize("name", ["energy", "traffic"])
def test_a_file_that_does_not_suit_gets_a_message(run, tmp_path, name):
    (tmp_path / "pairs.csv").write_text("forecast,actual\n1,2\n3,4\n")
    with pytest.raises(SystemExit, match="needs a column of"):
        run(name, "pairs.csv")
    with pytest.raises(SystemExit, match="absent"):
        run(name, "absent.csv")
