"""Local mode, in one JVM. The cluster with a lost worker is benchmarks/spark_cluster.py."""

import contextlib
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyspark.errors import PythonException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import streamcp
from streamcp.backtesting import Comparison
from streamcp.errors import EventError, SettingsError, TableError
from streamcp_connectors import spark
from streamcp_connectors.cli.main import main
from streamcp_connectors.files import load
from streamcp_connectors.files.backtesting import backtest_loaded
from streamcp_connectors.spark import cluster, partition
from tests.histories import (
    ZONE,
    classes,
    fleet,
    in_runs,
    local,
    shuffled,
    with_horizons,
    with_more_inputs,
    with_outage,
)

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.skipif(not shutil.which("java") and not os.environ.get("CI"), reason="Spark needs Java 17"),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    settings = {
        "spark.driver.memory": "600m",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "97",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    arguments = [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_SUBMIT_ARGS", shlex.join([*arguments, "pyspark-shell"]))
        with cluster.connect("local[1]"):
            yield SparkSession.builder.getOrCreate()


@pytest.fixture
def on_spark(session, tmp_path):
    def read(rows, zone="UTC"):
        session.conf.set("spark.sql.session.timeZone", zone)
        rows.with_columns(row=pl.int_range(pl.len())).write_parquet(tmp_path / "in.parquet")
        return session.read.parquet(str(tmp_path / "in.parquet"))

    return read


def collected(frame):
    names = [name for name in frame.columns if name not in ("time", "issued")]
    return pl.from_arrow(frame.select(*(f"`{name}`" for name in names)).toArrow())


def assert_same(bounds, expected):
    added = [name for name in expected.intervals.columns if name not in expected.source.columns]
    names = [name for name in ("model", "method") if name in added]
    wanted = expected.intervals.cast({"status": pl.String}).sort(names, maintain_order=True)
    assert wanted["scored"].sum() > 100
    assert collected(bounds).sort(*names, "row").select(added).equals(wanted.select(added))


def assert_same_summary(bounds, expected):
    names = [name for name in ("model", "method", "level") if name in expected.summary.columns]
    of_methods = expected.summary.filter(pl.col("method").is_in([trial.method for trial in expected.trials]))
    assert [row.asDict() for row in spark.summary(bounds).collect()] == of_methods.sort(names).to_dicts()


@pytest.mark.parametrize(("zone", "partitions"), [("UTC", 1), ("America/St_Johns", 5), ("GMT+05:45", None)])
def test_bounds_do_not_depend_on_partitions_or_the_session_zone(on_spark, zone, partitions):
    rows = shuffled(with_horizons(with_outage(fleet(4, 200)))).with_columns(
        pl.col("series").replace("m1", None)
    )
    settings = {"levels": (80, 97.5), "timezone": ZONE}
    bounds = spark.backtest(on_spark(rows, zone).repartition(3), "auto", partitions=partitions, **settings)
    assert_same(bounds, streamcp.backtest(rows, "auto", **settings))


def test_the_summary_is_the_same_to_the_last_bit(on_spark):
    size = pl.col("series").replace_strict({"m0": 1e-300, "m1": 1e9, "m2": 0.0}, default=1.0)
    rows = with_horizons(fleet(5, 100)).with_columns(pl.col("forecast", "actual") * size, other=0.0)
    settings = {"levels": (80, 97.5), "forecasts": ("forecast", "other")}
    bounds = spark.backtest(on_spark(rows), ("aci", "split"), **settings).cache()
    expected = streamcp.backtest(rows, ("aci", "split"), **settings)
    assert_same(bounds, expected)
    assert_same_summary(bounds, expected)

    tiny = streamcp.backtest(rows.filter(series="m0"), ("aci", "split"), **settings).summary
    by_series = collected(spark.summary(bounds, by="series"))
    assert by_series.filter(series="m0")["winkler"].sort().equals(tiny["winkler"].sort())


def test_nixtla_names_with_sums_and_paths(on_spark):
    rows = local(in_runs(fleet(3, 300))).rename(
        {"series": "unique_id", "time": "ds", "issued": "cutoff", "actual": "y", "forecast": "a.b"}
    )
    settings = {"levels": 60, "timezone": ZONE, "paths": True, "sums": {"all": "*"}}
    bounds = spark.backtest(on_spark(rows), "split", order_by="row", **settings).cache()
    expected = streamcp.backtest(rows, "split", **settings)
    names = ["series", "time", "upper_60", "total_upper_60", "band_hit_60", "scored_actual"]
    found = pl.from_arrow(bounds.select(names).toArrow())
    wanted = expected.intervals.with_columns(scored_actual=pl.when("scored").then("actual"))[names]
    assert found.sort(names).equals(wanted.sort(names))
    assert_same_summary(bounds, expected)


def test_distributions_and_rivals(on_spark):
    rows, settings = with_more_inputs(fleet(2, 100)), {"quantiles": (2.5, 50)}
    bounds = spark.backtest(on_spark(rows), ("aci", "auto"), **settings).cache()
    expected = streamcp.backtest(rows, ("aci", "auto"), **settings)
    assert_same(bounds, expected)
    assert_same_summary(bounds, expected)
    earned = collected(bounds).filter(method="auto")["series", "earned_rival_good"].unique().sort("series")
    assert earned.rows() == expected.weights["series", "rival_good"].rows()


def test_label_sets(on_spark):
    rows = classes(fleet(3))
    bounds, expected = spark.backtest(on_spark(rows), "aci").cache(), streamcp.backtest(rows, "aci")
    assert_same(bounds, expected)
    assert_same_summary(bounds, expected)


def test_other_columns_pass_through_and_bad_rows_say_why(on_spark):
    rows = fleet(2, 30).with_columns(pl.when(pl.col("series") == "m0").then("time"), STATUS=1)
    frame = on_spark(rows).withColumn("a.b", F.create_map(F.lit("row"), "row"))
    found = spark.backtest(frame, "aci", partitions=7).collect()
    assert all(row["a.b"] == {"row": row.row} for row in found)
    assert {(row.series, row.refusal, row.status is None) for row in found} == {
        ("m0", None, False),
        ("m1", "the row has no time", True),
    }


def test_a_summary_of_nothing_but_refusals_raises(on_spark):
    bounds = spark.backtest(on_spark(fleet(1, 30).with_columns(forecast=1e200)), "aci").cache()
    with pytest.raises(TableError, match="forecast must lie between"):
        spark.summary(bounds)


def test_what_spark_writes_is_read_as_spark_reads_it(on_spark, tmp_path):
    rows = fleet(2, 100)
    frame = on_spark(rows, "Asia/Tokyo").withColumn("series", F.unhex(F.md5("series")))
    frame.write.parquet(str(tmp_path / "out"))
    result = backtest_loaded(load([tmp_path / "out"], timezone=ZONE), ["aci"])
    assert result.source["time"].equals(rows["time"])
    assert_same(spark.backtest(frame, "aci", timezone=ZONE), result)


def test_an_order_settles_a_repeated_local_hour(on_spark):
    rows = local(fleet(3))
    frame = on_spark(rows, "Asia/Tokyo").orderBy(F.rand(0))
    bounds = spark.backtest(frame, "aci", timezone=ZONE, order_by="row")
    assert_same(bounds, streamcp.backtest(rows, "aci", timezone=ZONE))


def test_rows_without_times_need_an_order(on_spark):
    rows = fleet(3).drop("time")
    with pytest.raises(TableError, match="order_by"):
        spark.backtest(on_spark(rows))
    order = ["_metadata.file_path", F.col("_metadata.row_index")]
    bounds = spark.backtest(on_spark(rows).repartition(3), "aci", order_by=order)
    assert_same(bounds, streamcp.backtest(rows, "aci"))


def test_wrong_columns_and_settings_fail_before_any_job(on_spark):
    frame = on_spark(fleet(1, 5))
    with pytest.raises(TableError, match="named actual"):
        spark.backtest(frame.drop("actual"))
    with pytest.raises(TableError, match="must hold numbers"):
        spark.backtest(frame.withColumn("forecast", F.col("series")))
    with pytest.raises(SettingsError, match="windw"):
        spark.backtest(frame, windw=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"forecast": 9.0}, "two rows of series 'm0' are both for"), ({"x_a": 9.0}, "order_by")],
)
def test_rows_that_contradict_each_other_are_refused(change, message):
    rows = fleet(1, 5).with_columns(x_a=0.0)
    replay = partition.PartitionReplay(Comparison.of("aci", "forecast"), is_ordered=False)
    with pytest.raises(TableError, match=message):
        next(replay.added_columns(pl.concat([rows, rows[0].with_columns(**change)]).to_arrow()))


def test_calls_hold_many_series_and_cut_none(monkeypatch):
    monkeypatch.setattr(partition, "CALL_ROWS", 10)
    monkeypatch.setattr(partition, "MOST_SERIES", 4)
    keys = np.repeat(np.arange(9), [3, 3, 25, 1, 1, 1, 1, 6, 4])
    for size in (1, 3, 7, 100):
        calls = partition.whole_series(pa.table({partition.KEY: keys}).to_batches(size))
        assert [len(call) for call in calls] == [31, 4, 10]


def test_a_local_master_stays_on_loopback(session):
    assert session.sparkContext.uiWebUrl is None
    assert session.sparkContext.getConf().get("spark.driver.host") in ("127.0.0.1", "localhost")


@pytest.fixture
def command(session, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    shared = contextlib.nullcontext(cluster.Cluster(session.sparkContext, most_rows=700))
    monkeypatch.setattr(cluster, "connect", lambda master: shared)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamcp", "backtest", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.mark.parametrize("name", ["in.parquet", "in.csv"])
def test_the_command_gives_the_same_with_spark(command, name):
    wild = pl.when(pl.int_range(pl.len()) == 800).then(1e200).otherwise("forecast")
    rows = local(fleet(6)).with_columns(forecast=wild)
    rows.write_parquet(name) if name.endswith("parquet") else rows.write_csv(name)
    flags = (name, "--timezone", ZONE, "--method", "aci", "--json")
    expected = command(*flags, "--out", "a.parquet")
    found = command(*flags, "--out", "b.parquet", "--state", "state", "--spark", "local")
    assert (found[0], json.loads(found[1])) == (1, json.loads(expected[1]))
    assert pl.read_parquet("b.parquet").equals(pl.read_parquet("a.parquet"))
    assert len(streamcp.Engine.load("state").series) == 6
    assert {path.name for path in Path().iterdir()} == {name, "a.parquet", "b.parquet", "state"}


def test_the_command_reports_a_task_s_error_plainly(command):
    pl.concat([fleet(2, 50), fleet(2, 50)[5].with_columns(forecast=9.0)]).write_parquet("in.parquet")
    status, _, err = command("in.parquet", "--method", "aci", "--spark", "local")
    assert status == 2
    assert "streamcp: in.parquet row 6 and in.parquet row 101 are both for" in err


# These two come last, since they end Spark's Python workers, and new ones are slow to start.
def test_a_repeated_local_hour_needs_an_order(on_spark):
    with pytest.raises(PythonException, match=r"2023-10-29 02:00:00 occurs twice.*order_by"):
        spark.backtest(on_spark(local(fleet(3)), "Asia/Tokyo"), "aci", timezone=ZONE).collect()


def test_a_task_s_error_arrives_whole_and_ends_the_other_tasks(session, tmp_path):
    def work(number):
        (tmp_path / str(number)).touch()
        if number == 0:
            raise EventError("not a number", 7)

    with pytest.raises(EventError) as error:
        cluster.Cluster(session.sparkContext).map(work, range(500))
    assert (error.value.cause, error.value.position) == ("not a number", 7)
    assert len(list(tmp_path.iterdir())) < 500
