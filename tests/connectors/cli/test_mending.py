"""Checking a morning, and taking it back."""

import json
import os
import subprocess
import sys
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from streamcp import Engine
from streamcp.state.files import Draft
from tests.connectors.cli.test_update import HISTORY, folder, table

GOOD, BAD = ("time,forecast,actual\n10,0,4\n11,0,\n", "time,forecast,actual\n10,0,40\n")


@pytest.fixture
def update(command):
    update = partial(command, "update", "--state", "s")
    assert update("a.csv", "--method", "split", a_csv=HISTORY)[0] == 0
    return update


def whole():
    return Engine.load("s").snapshot()


def upper(update):
    return table(update("n.csv", "--dry-run", n_csv="time,forecast\n12,0\n")[1])["upper_90"].item()


def test_a_good_file_overrules_a_bad_one_only_when_told_to(update):
    update("good.csv", good_csv=GOOD)
    update("bad.csv", bad_csv=BAD)
    before = folder()
    status, _, err = update("good.csv")
    assert (status, folder(), upper(update)) == (1, before, 40)
    assert "other values for 1 actual" in err
    assert "--again" in err
    assert (update("good.csv", "--again")[0], upper(update)) == (0, 9)
    assert (update("good.csv")[0], update("bad.csv")[0]) == (0, 1)


def test_a_log_that_revises_itself_does_not_contradict_itself(update):
    events = [{"time": 10, "forecast": 0}, {"time": 10, "actual": 1}, {"time": 10, "actual": 2}]
    assert update("b.jsonl", b_jsonl="\n".join(map(json.dumps, events)))[0] == 0
    status, _, err = update("b.jsonl")
    assert (status, "taken before" in err) == (0, True)


def test_a_log_of_several_series_keeps_its_order(update):
    events = [{"series": name, "time": time, "forecast": time} for time in (1, 2) for name in "ba"]
    events[2]["forecast"] = "soon"
    _, out, err = update("b.jsonl", b_jsonl="\n".join(map(json.dumps, events)))
    assert table(out).select("series", "time").rows() == [("b", 1), ("a", 1), ("a", 2)]
    assert "line 3" in err


def test_a_dry_run_gives_the_same_table_and_notes_and_saves_nothing(update, command):
    Path("b.csv").write_text(GOOD)
    before = folder()
    _, out, err = update("b.csv", "--dry-run", "--min", "0")
    command("update", "b.csv", "--state", "new", "--method", "split", "--dry-run")
    assert folder() == before
    assert update("b.csv", "--min", "0") == (0, out, err.removesuffix(err.splitlines(True)[-1]))


@pytest.mark.parametrize(
    "words",
    [("update", "b.csv", "--max", "3"), ("update", "c.csv"), ("drop", ""), ("retract", "", "--from", "3")],
    ids=["update", "new series", "drop", "retract"],
)
def test_undo_takes_back_the_last_change_once(command, update, words):
    update("g.csv", g_csv=GOOD, b_csv=BAD, c_csv="series,time,forecast\nnew,1,0\n")
    before = whole()
    assert command(*words, "--state", "s")[0] == 0
    after = whole()
    if words[0] == "update":
        update("a.csv")  # A repeat is no change.
    status, _, err = command("undo", "--state", "s")
    assert (status, whole()) == (0, before) != (0, after)
    assert f"took back the {words[0]}" in err
    assert command("undo", "--state", "s")[0] == 2
    command(*words, "--state", "s")
    assert whole() == after


def test_retracted_actuals_teach_nothing_and_stay_void(command, update):
    update("b.csv", b_csv="time,forecast,actual\n10,0,40\n11,0,50\n")
    status, _, err = command("retract", "", "--from", "10", "--to", "11", "--state", "s")
    assert (status, upper(update)) == (0, 9)
    assert "retracted 2 actuals" in err
    assert update("b.csv")[0] == 0
    update("c.csv", c_csv="time,actual\n10,40\n")
    assert upper(update) == 9
    update("d.csv", d_csv="time,actual\n10,41\n")
    assert upper(update) == 41


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("x", "--from", "1"), 2, "no series 'x'"),
        (("", "--from", "5", "--to", "1"), 2, "before its start"),
        (("", "--from", "2024-03-01"), 2, "date"),
        (("", "--from", "50"), 0, "remembers no actual"),
    ],
)
def test_a_retraction_that_voids_nothing_changes_nothing(command, update, words, status, message):
    before = folder()
    code, _, err = command("retract", *words, "--state", "s")
    assert (code, folder()) == (status, before)
    assert message in err


def test_a_retraction_reaches_the_sums_of_its_series(command):
    flags = ("--state", "s", "--method", "split", "--timezone", "Asia/Tokyo")
    command("update", "a.csv", *flags, "--sum", "ab=a,b", "--sum", "bc=b,c", a_csv=days(0, 3, "abc"))
    err = command("retract", "a", "--from", "2024-01-02", "--to", "2024-01-02 05:00", "--state", "s")[2]
    assert "retracted 12 actuals of 'a', 'ab'" in err
    err = command("retract", "c", "--from", "2024-01-02", "--to", "2024-01-02", "--state", "s")[2]
    assert "retracted 48 actuals of 'c', 'bc'" in err  # A date as the end is its whole day.


def test_a_new_series_starts_like_another_and_the_flag_may_stay(command):
    command("update", "a.csv", "--state", "s", a_csv=days(0, 20, "a"))
    for day in (20, 21):
        status, out, _ = command("update", "a.csv", "--state", "s", "--like", "b=a", a_csv=days(day, day + 1))
        assert (status, set(table(out)["status"])) == (0, {"ok"})
    assert command("update", "a.csv", "--state", "s", "--like", "c=nobody")[0] == 2


def test_undoing_the_first_morning_removes_the_state(command, update):
    assert command("undo", "--state", "s")[0] == 0
    assert os.listdir() == ["a.csv"]


def test_undo_never_reaches_past_another_writer(command, update):
    update("g.csv", g_csv=GOOD)
    with Engine.open("s") as engine:
        engine.observe(1, time=11)
    assert "nothing to take back" in command("undo", "--state", "s")[2]


def test_what_undo_keeps_does_not_pile_up(update):
    def size_after(days):
        for day in days:
            rows = (
                f"{name},{time},0,{np.sin(time)}\n"
                for name in "abcd"
                for time in range(300 * day, 300 * day + 300)
            )
            update("b.csv", "--memory", "200", b_csv="series,time,forecast,actual\n" + "".join(rows))
        return Path("s").stat().st_size

    assert size_after(range(7)) * 1.2 > size_after(range(7, 16))


def test_the_last_morning_is_taken_anew_under_a_new_flag(update):
    assert table(update("b.csv", "--max", "5", b_csv=GOOD)[1])["lower_90"].to_list() == [-9, -9]
    status, out, _ = update("b.csv", "--min", "0")
    assert (status, table(out).select("lower_90", "upper_90").rows()) == (0, [(0, 5)] * 2)
    engine = Engine.load("s")
    assert (engine.settings.limits, engine.counts.learned, engine.counts.repeated) == ((0, 5), 10, 0)
    assert update("b.csv", "--min", "0")[1] == out


def test_the_first_morning_is_taken_anew_under_a_new_flag(update):
    assert table(update("a.csv", "--min", "0")[1])["lower_90"].to_list() == [0] * 9
    assert Engine.load("s").counts.learned == 9


def test_an_earlier_morning_saves_a_new_flag_and_none_of_its_data(update):
    update("b.csv", b_csv="time,actual\n9,50\n")
    assert "the new flags hold only for later runs" in update("a.csv", "--min", "0")[2]
    interval = Engine.load("s").predict(0, time=10)
    assert (interval.lower[90], interval.upper[90]) == (0, 50)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_the_exit_status_tells_whether_it_saved_when_a_stream_is_full(update):
    Path("b.csv").write_text(GOOD)
    words = [sys.executable, "-m", "streamcp_connectors", "update", "b.csv", "--state", "s"]
    for stream, status, learned in (("stdout", 2, 9), ("stderr", 0, 10)):
        with open("/dev/full", "wb") as full:
            done = subprocess.run(words, check=False, **{"stdout": -1, "stderr": -1, stream: full})
        assert (done.returncode, Engine.load("s").counts.learned) == (status, learned)


def test_a_table_that_fails_after_the_save_does_not_say_that_nothing_changed(update, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Draft, "install", fail)
    status, _, err = update("b.csv", "--out", "out.csv", b_csv=GOOD)
    assert (status, Engine.load("s").counts.learned) == (1, 10)
    assert "s is saved, but out.csv could not be written" in err


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give files away")
def test_root_leaves_the_files_with_their_owner(update):
    Path("out.csv").touch()
    Path("s").write_bytes(whole())  # A snapshot, which the first morning replaces with a database.
    for name in ("s", "out.csv"):
        os.chown(name, 1234, 1235)
    for content in (GOOD, BAD):
        update("b.csv", "--out", "out.csv", b_csv=content)
        assert {(os.stat(name).st_uid, os.stat(name).st_gid) for name in ("s", "out.csv")} == {(1234, 1235)}


def days(first, last, names="ab", shift=0.0):
    """Day-ahead rows whose errors are standard normal."""
    lines = ["series,time,issued,forecast,actual\n"]
    for name in names:
        for day in range(first, last):
            start, errors = datetime(2024, 1, 1) + timedelta(day), np.random.default_rng(day).normal(size=24)
            lines += [
                f"{name},{start + timedelta(hours=hour)},{start},100,{100 + shift + error:.2f}\n"
                for hour, error in enumerate(errors)
            ]
    return "".join(lines)


@pytest.fixture
def fleet(command):
    def morning(content):
        return command("update", "m.csv", "--state", "s", "--method", "split", m_csv=content)[2]

    morning(days(0, 80))
    return morning


def statuses(command):
    code, out, _ = command("status", "--state", "s", "--json")
    return code, {row["series"]: row["status"] for row in json.loads(out)}


def test_an_export_of_the_whole_history_needs_no_attention_but_a_late_forecast_does(fleet):
    assert "attention" not in fleet(days(0, 81))
    fleet(days(83, 85))
    assert "48 intervals late" in fleet(days(81, 82))


def test_a_series_that_vanishes_is_stale(command, fleet):
    assert "attention" not in fleet(days(80, 81, "a"))
    assert "so stale: 'b'" in fleet(days(81, 86, "a"))
    assert statuses(command) == (1, {"a": "ok", "b": "stale"})


def test_one_series_with_a_wrong_clock_makes_no_other_stale(command, fleet):
    fleet(days(400, 402, "a"))
    assert statuses(command)[1]["b"] == "ok"


def test_coverage_that_is_too_low_to_be_chance_is_not_ok(command, fleet):
    fleet(days(80, 81, "a", shift=3) + days(80, 81, "b").partition("\n")[2])
    assert statuses(command) == (0, {"a": "ok", "b": "ok"})
    content = days(81, 89, "b") + "".join(
        days(day, day + 1, "a", 2 * day - 157).partition("\n")[2] for day in range(81, 89)
    )
    assert "coverage too low to be chance for 'a'" in fleet(content)
    assert statuses(command) == (1, {"a": "low_coverage", "b": "ok"})


def test_a_reading_far_out_of_the_ordinary_is_named_on_its_morning(fleet):
    fleet(days(80, 81))
    err = fleet("series,time,actual\nb,2024-03-21 07:00,0\n")
    assert "far out of the ordinary, lastly 0 at 2024-03-21 07:00 in 'b'" in err
    assert "ordinary" not in fleet(days(81, 82))
