import json
import shlex
import subprocess
import sys

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import streamcp
from streamcp import Settings
from streamcp_connectors.cli.main import app
from streamcp_connectors.cli.options import EngineFlags, with_flag_groups
from streamcp_connectors.files import Choices, load
from streamcp_connectors.files.backtesting import backtest_loaded
from streamcp_connectors.report.deploy import commands
from tests.connectors.report.samples import Page, hourly, noise


def settings_from(words):
    found, parser = [], typer.Typer()

    def command(flags: EngineFlags) -> None:
        found.append(Settings.of(**flags.keywords()))

    parser.command()(with_flag_groups(command))
    CliRunner().invoke(parser, words, catch_exceptions=False)
    return found[0]


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"method": "aci", "levels": (80, 97.5), "step": 0.01, "signed": True, "finite": True, "window": 50},
        {"method": "split", "limits": (-5, 1e30), "delay": "90min", "timezone": "Etc/GMT+3", "by": "lead"},
        {
            "method": "split",
            "limits": (0, None),
            "delay": 3,
            "retire_after": 1000,
            "memory": 7,
            "max_open": 9,
        },
        {"method": "split", "score": "aps", "per_class": True, "time_unit": "s", "anomaly_rate": 0.05},
        {"paths": True, "timezone": "Europe/Paris", "utc": True, "quantiles": range(1, 100)},
        {"quantiles": (2.5, 50, 97.5), "missing": (-999, 0), "holidays": "GB-ENG"},
        {"holidays": ("2024-12-25", "2025-01-01")},
        {"method": "retrieval", "k": 30, "temperature": 1.0},
    ],
)
def test_each_command_gives_the_settings_that_were_tested(keywords):
    settings = Settings.of(**keywords)
    written = commands(settings)
    assert settings_from(shlex.split(written["shell"])[5:-3]) == settings
    assert settings_from(shlex.split(written["update"])[3:-4]) == settings
    assert settings_from(shlex.split(written["kafka"])[2:-8]) == settings
    python = written["python"].removeprefix("import streamcp\nengine = streamcp.Engine")
    assert eval(f"of{python}", {"of": Settings.of}) == settings


@pytest.mark.parametrize(
    "name", ["a b'; touch one; '$(touch two)`touch three`", "é\x15touch one\r\n\x1b[201~'"]
)
def test_a_shell_takes_each_name_as_one_word(tmp_path, name):
    settings = Settings(method="split", options={"signed": False, "model": name})
    lines = commands(settings, [name, "--forecast", "other"], name)["shell"]
    assert [line.isprintable() for line in lines.split("\n")] == [True] * 3
    script = f"streamcp() {{ printf '%s\\0' \"$@\"; }}; {lines}"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, check=True)
    words = done.stdout.decode().split("\0")
    assert words[:4] == ["backtest", name, "--forecast", name]
    assert words[words.index("--model") + 1] == name
    assert [file.name for file in tmp_path.iterdir()] == ["events.jsonl"]


def test_a_files_report_deploys_the_chosen_column_calibrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good, bad = "Day-ahead forecast 'B'", "Day-ahead forecast A"
    frame = hourly(noise(500)).with_columns((pl.col("forecast") + 9).alias(bad)).rename({"forecast": good})
    frame.write_csv("my load.csv")
    result = backtest_loaded(load(["my load.csv"], Choices(forecast=(bad, good))), ["split"])
    _, calibrate, serve = map(shlex.split, Page(result).exact("deploy").splitlines())
    assert CliRunner().invoke(app, calibrate[1:-1], catch_exceptions=False).exit_code == 0
    live = streamcp.Engine.load(serve[serve.index("--state") + 1])
    (tested,) = (trial.engine for trial in result.trials if trial.model == good)
    interval = live.predict(100, time="2024-03-24T20:00")
    assert (interval.status, interval.upper) == ("ok", tested.predict(100, time="2024-03-24T20:00").upper)


def test_the_morning_job_carries_on_from_the_reports_backtest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pl.concat([hourly(noise(504, seed), name) for seed, name in enumerate("ab")]).sort("time")
    frame[:1000].write_csv("load.csv")
    frame[1000:].with_columns(actual=None).write_csv("today.csv")
    first = ["backtest", "load.csv", "--method", "split", "--sum", "all=*", "--report", "report.html"]
    assert CliRunner().invoke(app, first, catch_exceptions=False).exit_code == 0
    page = Page(raw=(tmp_path / "report.html").read_bytes())
    for line in (page.exact("deploy").splitlines()[1].removesuffix("&&"), page.exact("deploy-update")):
        assert CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).exit_code == 0
    today = pl.read_csv("intervals.csv")
    assert today.group_by("series", "status").len().sort("series").rows() == [
        (name, "ok", 4) for name in ("a", "all", "b")
    ]


def test_the_command_carries_capacities_marks_and_weights(tmp_path, monkeypatch):
    def run(words):
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0

    monkeypatch.chdir(tmp_path)
    frame = pl.concat([hourly(noise(300, seed), name) for seed, name in enumerate("ab")])
    frame = frame.with_columns(frame["actual"].scatter([40, 41], -999), available=pl.col("forecast") + 9)
    frame.write_csv("load.csv")
    flags = shlex.split(
        "load.csv --method split --capacity available --missing=-999 --sum 'both=0.4*a,1.2*b'"
    )
    run(["backtest", *flags, "--report", "report.html", "--state", "tested.state"])
    page = Page(raw=(tmp_path / "report.html").read_bytes())
    _, *calibrate, state, _ = shlex.split(page.exact("deploy").splitlines()[1])
    run([*calibrate, state])
    live, tested = streamcp.Engine.load(state), streamcp.Engine.load("tested.state")
    assert (live.settings, live.bookmark, live.counts) == (tested.settings, tested.bookmark, tested.counts)
    assert live.counts.missing == 4
    sample = json.loads(page.exact("events").splitlines()[0]) | {"time": "2024-03-16T12:00"}
    assert sample["available"] > sample["forecast"]
    assert (
        live.feed([sample | {"available": sample["forecast"]}]).records[0]["upper_90"] == sample["forecast"]
    )


def test_the_commands_run_as_pasted_and_can_be_pasted_again(tmp_path, monkeypatch):
    def paste():
        script = f'streamcp() {{ "{sys.executable}" -m streamcp_connectors "$@"; }}; {page.exact("deploy")}'
        return subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout

    def page_of_history(errors):
        hourly(errors).write_csv("load.csv")
        return Page(backtest_loaded(load(["load.csv"], Choices()), ["split"]))

    monkeypatch.chdir(tmp_path)
    page = page_of_history(noise(300))
    assert "Winkler" in paste()
    (tmp_path / "events.jsonl").write_text('{"time": "2024-03-16T12:00", "forecast": 100}\n')
    assert json.loads(paste())["n"] == 300
    names = {}
    exec(page.exact("deploy-python"), names)
    assert names["engine"].counts.learned == 300
    (state,) = tmp_path.glob("*.state")
    assert state.name not in page_of_history(noise(300, seed=1)).exact("deploy")


def test_the_pages_command_serves_the_pages_sample_events():
    frame = hourly(noise(50), "north").with_columns(issued=pl.col("time") - pl.duration(hours=3))
    page = Page(streamcp.backtest(frame, "split", (80, 90), timezone="Asia/Kolkata", delay="1h"))
    engine = streamcp.Engine.from_settings(settings_from(shlex.split(page.exact("deploy"))[5:-3]))
    (record,) = engine.run(map(json.loads, page.exact("events").splitlines()))
    assert record["series"] == "north"
    assert (record["time"], record["issued"]) == ("2024-03-06T01:00:00+05:30", "2024-03-05T22:00:00+05:30")
    assert {"lower_80", "upper_90"} <= set(record)


@pytest.mark.parametrize(("name", "kind"), [("run", "shell"), ("update", "update"), ("kafka", "kafka")])
def test_the_program_has_every_flag_that_a_command_uses(name, kind):
    offered = {flag for option in typer.main.get_command(app).commands[name].params for flag in option.opts}
    for arguments in ((), ("load.csv",)):
        words = commands(Settings.of(), arguments)[kind].splitlines()[-1].split()
        assert {word for word in words if word.startswith("--")} <= offered
