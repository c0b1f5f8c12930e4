import io
import json
import resource
from pathlib import Path

import polars as pl
import pytest

import streamcp
from streamcp_connectors.cli import large
from streamcp_connectors.files import Choices
from streamcp_connectors.large import backtest, replaying
from streamcp_connectors.large.replaying import Replay
from streamcp_connectors.large.workers import Threads
from tests.histories import (
    ZONE,
    classes,
    fleet,
    in_runs,
    local,
    shuffled,
    with_horizons,
    with_issued,
    with_more_inputs,
    with_outage,
)
from tests.rarecp_model import untrained_model

IN_ZONE = ("--timezone", ZONE)
ONE = fleet(1, 400).drop("series")
TWO = fleet(2, 150)

# Each with the rows that a thread may hold. Below a series' length, it is replayed in slices.
CASES = {
    "by time": (fleet(), 700, "--method", "auto,aci", "--levels", "80,97.5"),
    "by series": (fleet().sort("series", "time"), 700),
    "shuffled": (shuffled(fleet(40, 40)), 400),
    "numbered series": (fleet().with_columns(pl.col("series").str.slice(1).cast(pl.Int32)), 700),
    "categories": (fleet().cast({"series": pl.Categorical}), 700),
    "unnamed and look-alike": (
        fleet()
        .with_columns(pl.col("series").replace({"m1": None, "m2": "", "m3": "M4"}))
        .filter(
            pl.col("series").ne_missing("") | (pl.col("time").dt.day() == 26),
            pl.col("series").is_not_null() | (pl.col("time").dt.day() != 26),
        ),
        700,
    ),
    "a weakly named series column": (
        fleet(70, 5).rename({"series": "station"}),
        700,
        "--method",
        "aci",
        "--levels",
        "50",
    ),
    "several forecasts": (fleet().with_columns(other_forecast=0.0), 700),
    "context": (fleet().with_columns(x_size=pl.col("forecast").abs(), unused=1), 700),
    "actuals that end early": (
        fleet().with_columns(pl.when(pl.int_range(pl.len()) < 900).then("actual")),
        300,
    ),
    "times as text": (fleet().with_columns(pl.col("time").dt.to_string("%d/%m/%Y %H:%M")), 200),
    "day-ahead": (local(fleet()).rename({"forecast": "day-ahead forecast"}), 500, *IN_ZONE),
    "a rule over the clock change": (local(fleet()), 500, *IN_ZONE, "--issued-at", "3h before"),
    "classes": (classes(fleet()), 700),
    "monitored": (fleet(), 700, "--option", "monitor=true"),
    "long": (shuffled(ONE), 90, "--delay", "5h"),
    "long, with repeats": (pl.concat([ONE, ONE[::3]]), 90),
    "long, without times": (TWO.drop("time"), 70),
    "long, in local time": (local(TWO), 37, *IN_ZONE),
    "long, newest first": (local(TWO).reverse(), 37, *IN_ZONE),
    "long, with horizons": (shuffled(with_horizons(TWO)), 100),
    "long, with local horizons": (local(with_horizons(TWO)), 100, *IN_ZONE),
    "long, with issue times": (local(with_issued(TWO)), 100, *IN_ZONE, "--by", "lead"),
    "long, with some issue times": (
        with_horizons(TWO).with_columns(
            issued=pl.when(pl.col("time").dt.day() == 28).then(pl.col("time") - pl.duration(hours=2))
        ),
        100,
    ),
    "long, with paths": (in_runs(TWO), 50, "--method", "split", "--levels", "50", "--option", "paths=true"),
    "long, with an outage": (with_outage(in_runs(ONE)), 90),
    "rivals and distributions": (
        with_more_inputs(fleet(3, 130)),
        200,
        "--method",
        "aci,auto",
        "--quantiles",
        "5,50",
    ),
    "long, with rivals": (with_more_inputs(ONE), 90),
    "long classes": (classes(ONE.with_columns(series=1)), 90),
}


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_in_memory(case, same_as_in_memory):
    rows, most_rows, *flags = CASES[case]
    rows.write_parquet("in.parquet", row_group_size=130)
    same_as_in_memory("in.parquet", *flags, most_rows=most_rows)


@pytest.mark.parametrize("rows", [shuffled(with_horizons(fleet(3, 100))), local(in_runs(fleet(3, 100)))])
def test_sums_are_those_in_memory(rows, tmp_path):
    rows.write_parquet(tmp_path / "in.parquet")
    source = large.large_source([tmp_path / "in.parquet"], Choices(), on_spark=True, timezone=ZONE)
    keywords = {"sums": {"pair": {"m2": 2, "m0": -1}, "all": "*"}, "timezone": ZONE, "limits": (0, 1e4)}
    out = backtest.Destinations(["split"], tmp_path / "out.parquet")
    found = backtest.backtest_large(source, Threads(2, 120), ["split"], out, **keywords)
    expected = streamcp.backtest(source.loaded.frame, "split", **keywords)
    assert found.summary_table.equals(expected.summary)
    assert pl.read_parquet(out.out).equals(expected.intervals)
    assert expected.notes[-1] in found.notes


def test_no_table_is_larger_than_a_thread_may_hold(command, monkeypatch):
    heights, replay = [], Replay._replay
    monkeypatch.setattr(
        Replay,
        "_replay",
        lambda self, table, *more: heights.append(table.height) or replay(self, table, *more),
    )
    rows = pl.concat(
        [
            fleet(30, 20),
            with_horizons(fleet(1, 300))
            .drop("horizon")
            .unique("time", keep="first")
            .with_columns(series=pl.lit("long")),
        ]
    )
    rows.write_parquet("in.parquet")
    assert command("in.parquet", most_rows=100)[0] == 0
    assert sum(heights) == rows.height
    assert max(heights) <= 100


@pytest.mark.parametrize("key", ["series", "day"])
def test_a_partitioned_dataset(key, same_as_in_memory):
    rows = fleet().with_columns(
        pl.col("series").replace({"m1": "007", "m2": "a/b c"}), day=pl.col("time").dt.date()
    )
    for (value,), part in rows.group_by(key):
        folder = Path("in", f"{key}={str(value).replace('/', '%2F')}")
        folder.mkdir(parents=True)
        part.drop(key).write_parquet(folder / "0.parquet")
        part.drop(key).clear().write_parquet(folder / "1.parquet")
    Path("in/_SUCCESS").touch()
    same_as_in_memory("in", most_rows=150)


def test_bad_rows_are_named_by_their_own_files(same_as_in_memory):
    rows = (
        fleet()
        .with_row_index()
        .with_columns(
            pl.when(pl.col("index") != 7).then("time"),
            pl.col("index")
            .replace_strict({1000: float("inf"), 1500: 1e200}, default=pl.col("forecast"))
            .alias("forecast"),
        )
    )
    rows = rows.drop("index").with_columns(pl.col("forecast").cast(pl.Float64))
    rows[:900].write_parquet("a.parquet")
    rows[900:].write_parquet("b.parquet")
    found = same_as_in_memory("a.parquet", "b.parquet", most_rows=400, status=1)
    places = [refusal.split(":")[0] for refusal in found["refusals"]]
    assert places == ["a.parquet row 8", "b.parquet row 101", "b.parquet row 601"]


def test_refusals_past_the_listed_ones_are_counted(command, monkeypatch):
    monkeypatch.setattr(replaying, "MOST_LISTED", 25)
    huge = pl.when(pl.int_range(pl.len()) % 10 == 3).then(1e200).otherwise("forecast")
    fleet().with_columns(forecast=huge).write_parquet("in.parquet")
    status, out, err = command("in.parquet", "--json", most_rows=400)
    assert (status, json.loads(out)["refused"]) == (1, 180)
    assert [int(text.split()[2][:-1]) for text in json.loads(out)["refusals"]] == list(range(4, 254, 10))
    assert "and 160 more refused rows" in err


def test_files_without_a_series_column_still_become_series(same_as_in_memory):
    for name, part in TWO.partition_by("series", include_key=False, as_dict=True).items():
        part.write_parquet(f"{name[0]}.parquet")
    same_as_in_memory("m0.parquet", "m1.parquet", most_rows=100)


def test_a_clash_names_its_rows_and_writes_nothing(command):
    pl.concat([fleet(), fleet()[500].with_columns(forecast=9.0)]).write_parquet("in.parquet")
    status, _, err = command("in.parquet", "--out", "out.csv", most_rows=400)
    assert status == 2
    assert "in.parquet row 501 and in.parquet row 1801 are both for" in err
    assert not Path("out.csv").exists()


def test_a_damaged_part_is_named_as_the_cause(command):
    Path("in").mkdir()
    fleet().write_parquet("in/0.parquet")
    Path("in/1.parquet").write_bytes(Path("in/0.parquet").read_bytes()[:-20])
    status, _, err = command("in", most_rows=400)
    assert status == 2
    assert "in cannot be read as Parquet" in err


@pytest.mark.parametrize("out", ["-", "out.jsonl.gz"])
def test_text_output_is_that_in_memory(out, command):
    fleet().write_parquet("in.parquet")
    tables = []
    for most_rows in (None, 400):
        text = command("in.parquet", "--out", out, most_rows=most_rows)[1]
        tables.append(
            pl.read_csv(io.StringIO(text)) if out == "-" else pl.read_ndjson(out, infer_schema_length=None)
        )
    assert tables[0].height == 1800
    assert tables[1].equals(tables[0])


def test_the_saved_state_is_that_in_memory(command):
    with_horizons(fleet(6, 80)).write_parquet("in.parquet")
    command("in.parquet", "--state", "whole")
    command("in.parquet", "--state", "spilled", most_rows=200)
    whole, spilled = map(streamcp.Engine.load, ("whole", "spilled"))
    assert sorted(spilled.series) == sorted(whole.series)
    assert spilled.counts == whole.counts
    later = with_horizons(fleet(6, 120)).filter(pl.col("time") > fleet(1, 80)["time"].max())
    assert spilled.process(later).equals(whole.process(later))


@pytest.mark.parametrize(
    ("series", "described"),
    [(40, "600 of 2,400 rows, from 10 series"), (2, "600 of 2,400 rows, from 2 series")],
)
def test_the_report_says_what_it_is_drawn_from(series, described, command, monkeypatch):
    monkeypatch.setattr(backtest, "REPORT_ROWS", 600)
    fleet(series, 2400 // series).write_parquet("in.parquet")
    status, out, _ = command("in.parquet", "--json", "--report", "r.html", most_rows=900)
    auto, *baselines = json.loads(out)["summary"]
    page = Path("r.html").read_text(encoding="utf-8")
    assert (status, [row["method"] for row in baselines]) == (0, ["aci", "split"])
    assert described in page
    assert f"auto at 90% covered {auto['coverage']:.1%} of {auto['scored']:,} actuals" in page


def test_a_file_that_cannot_grow_gives_a_message_and_leaves_nothing(command):
    fleet().write_parquet("in.parquet")
    command("in.parquet", "--method", "aci", "--out", "out.parquet", most_rows=100)
    size, before = Path("out.parquet").stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    Path("out.parquet").unlink()
    for limit, message in ((size - 100, "cannot write out.parquet"), (2000, "cannot write temporary files")):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        try:
            status, _, err = command("in.parquet", "--method", "aci", "--out", "out.parquet", most_rows=100)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert (status, message in err) == (2, True)
    assert {path.name for path in Path().iterdir()} == {"in.parquet", "scratch"}


def test_many_series_make_a_dataset_large(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "MOST_SERIES", 20)
    for series, is_large in ((10, False), (40, True)):
        fleet(series, 400 // series).write_parquet(tmp_path / "in.parquet")
        assert bool(large.large_source([tmp_path / "in.parquet"], Choices(), on_spark=False)) == is_large


@pytest.mark.parametrize(("trained", "scored"), [({"m0": (0, 49)}, 250), ({"": (0, 49)}, 200)])
def test_no_method_is_scored_on_rows_that_one_was_trained_on(trained, scored, same_as_in_memory, tmp_path):
    TWO.with_columns(pl.col("actual").fill_null(0), time=pl.int_range(300) // 2).write_parquet("in.parquet")
    model = str(untrained_model(tmp_path, trained=trained, covariates=()))
    found = same_as_in_memory("in.parquet", "--method", "aci,rarecp", "--model", model, most_rows=200)
    assert [row["scored"] for row in found["summary"]] == [scored, scored]


def test_forecasts_of_different_leads_are_not_replayed_as_one(command):
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 1, 20), eager=True).alias("date")
    columns = {"Day-ahead forecast": 1.0, "Week-ahead forecast": 2.0, "actual": 3.0}
    days.to_frame().with_columns(**columns).write_parquet("in.parquet")
    status, _, err = command("in.parquet", "--method", "split", most_rows=400)
    assert (status, "state different leads" in err) == (2, True)
    assert command("in.parquet", "--method", "split", "--forecast", "Week-ahead", most_rows=400)[0] == 0
