import json
import os
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streamcp
from streamcp.errors import TableError
from streamcp_connectors.files import load
from streamcp_connectors.files.backtesting import backtest_loaded
from tests.histories import ZONE, fleet

ROWS = fleet(2, 100)
EARLY, LATE = ROWS[:100], ROWS[100:]


def bounds(path, **options):
    return backtest_loaded(load([path], **options), ["split"]).intervals["upper_90"]


def expected(rows=ROWS):
    return streamcp.backtest(rows, "split").intervals["upper_90"]


def write(folder, parts):
    for name, rows in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        rows.write_parquet(folder / name)
    return folder


def test_int96_times_are_instants(tmp_path):
    pq.write_table(ROWS.to_arrow(), tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert load([tmp_path / "a"], timezone=ZONE).frame["time"].equals(ROWS["time"])


@pytest.mark.parametrize("options", [{"use_deprecated_int96_timestamps": True}, {"store_schema": False}])
def test_clock_readings_in_nanoseconds_stay_so(tmp_path, options):
    rows = ROWS.with_columns(pl.col("time").dt.replace_time_zone(None).dt.cast_time_unit("ns"))
    pq.write_table(rows.to_arrow(), tmp_path / "a", **options)
    assert load([tmp_path / "a"], timezone=ZONE).frame["time"].dtype.time_zone is None


def test_a_zone_that_is_only_an_offset(tmp_path):
    table = ROWS.to_arrow()
    pq.write_table(
        table.set_column(0, "time", table["time"].cast(pa.timestamp("us", "+05:30"))), tmp_path / "a"
    )
    assert load([tmp_path / "a"]).frame["time"].dt.epoch().equals(ROWS["time"].dt.epoch())


def test_a_part_may_have_any_name_and_other_files_are_named(tmp_path):
    write(
        tmp_path,
        {"0.parquet": EARLY, "000001_0": LATE, "_temporary/2.parquet": LATE.with_columns(actual=9.0)},
    )
    (tmp_path / "more.csv").write_text("time,forecast\n")
    assert bounds(tmp_path).equals(expected())
    assert "Not Parquet, so not read: 'more.csv'." in load([tmp_path]).notes


def test_partition_values_keep_their_spelling(tmp_path):
    first, second = ROWS.partition_by("series", include_key=False)
    write(tmp_path, {"series=007/horizon=1/a.parquet": first, "series=7/horizon=1/a.parquet": second})
    assert load([tmp_path]).frame["series", "horizon"].unique().sort("series").rows() == [
        ("007", 1),
        ("7", 1),
    ]


@pytest.mark.parametrize(
    "change",
    [
        pl.col("time").dt.cast_time_unit("ns"),
        pl.col("time").dt.cast_time_unit("ms").dt.convert_time_zone(ZONE),
        pl.col("forecast").cast(pl.Int32),
        pl.col("forecast").cast(pl.Decimal(9, 2)),
        pl.col("series").cast(pl.Categorical),
        pl.lit("a").alias("remark"),
    ],
)
def test_parts_may_differ_in_their_types_and_columns(tmp_path, change):
    early, late = EARLY.with_columns(pl.col("forecast").round()), LATE.select(reversed(LATE.columns))
    write(tmp_path, {"0.parquet": early.with_columns(change), "1.parquet": late})
    assert bounds(tmp_path).equals(expected(pl.concat([early, LATE])))


def test_parts_that_disagree_on_what_a_time_is_are_named(tmp_path):
    write(
        tmp_path,
        {"0.parquet": EARLY, "1.parquet": LATE.with_columns(pl.col("time").dt.replace_time_zone(None))},
    )
    with pytest.raises(
        TableError, match=r"with a zone in .*0\.parquet, but times without a zone in .*1\.parq"
    ):
        load([tmp_path])


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (pa.array([Decimal("7.00"), Decimal("7.50")]), ["7", "7.5"]),
        (
            pa.array([UUID(int=1).bytes, UUID(int=255).bytes], pa.uuid()),
            [str(UUID(int=1)), str(UUID(int=255))],
        ),
        (pa.array([b"north", b"\xff\x00"]), ["north", "ff00"]),
    ],
)
def test_ids_of_other_types_name_the_same_series_by_every_route(tmp_path, ids, names):
    table = ROWS.to_arrow().set_column(1, "series", ids.take([0, 1] * 100))
    pq.write_table(table, tmp_path / "a")
    from_file = backtest_loaded(load([tmp_path / "a"]), ["split"])
    for result in (
        from_file,
        streamcp.backtest(table, "split"),
        streamcp.backtest(table.to_pandas(), "split"),
    ):
        assert result.trials[0].engine.series == names
        assert result.trials[0].rows["upper_90"].equals(expected())


def commit(table, version, *actions):
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / "_delta_log" / f"{version:020}.json").write_text(
        "".join(json.dumps(one) + "\n" for one in actions)
    )


def add(path, **more):
    facts = {"partitionValues": {"series": "a"}, "size": 1, "modificationTime": 1, "dataChange": True}
    return {"add": {"path": path, **facts, **more}}


def described(**configuration):
    kinds = {"series": "string", "time": "timestamp", "forecast": "double", "actual": "double"}
    mapped = [
        {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": name} if configuration else {}
        for number, name in enumerate(kinds, 1)
    ]
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": metadata}
        for (name, kind), metadata in zip(kinds.items(), mapped, strict=True)
    ]
    facts = {"id": "1", "format": {"provider": "parquet", "options": {}}, "partitionColumns": ["series"]}
    schema = json.dumps({"type": "struct", "fields": fields})
    return {"metaData": {**facts, "schemaString": schema, "configuration": configuration}}


@pytest.fixture
def delta(tmp_path):
    early, late = (rows.filter(series="m0").drop("series") for rows in (EARLY, LATE))
    stale = late.with_columns(actual=9.0)
    write(
        tmp_path,
        {"x y/0.parquet": early, "1.parquet": stale, "2.parquet": late, "uncommitted.parquet": stale},
    )
    commit(
        tmp_path,
        0,
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        described(),
        add("x%20y/0.parquet", modificationTime=0),
        add("1.parquet"),
    )
    commit(tmp_path, 1, add("2.parquet"), {"remove": {"path": "1.parquet", "dataChange": True}})
    return tmp_path


def test_a_delta_table_is_read_as_its_log_says(delta):
    assert bounds(delta).equals(expected(ROWS.filter(series="m0")))
    assert load([delta]).frame["series"].unique().to_list() == ["a"]


def test_a_delta_log_may_start_at_a_checkpoint(delta):
    DeltaTable(delta).create_checkpoint()
    (delta / "_delta_log" / f"{0:020}.json").unlink()
    assert bounds(delta).equals(expected(ROWS.filter(series="m0")))


@pytest.mark.parametrize("spell", [str, Path.as_uri])
def test_a_delta_table_may_hold_a_file_that_lies_elsewhere(delta, tmp_path_factory, spell):
    elsewhere = (delta / "2.parquet").rename(tmp_path_factory.mktemp("clone") / "2.parquet")
    commit(delta, 2, add(spell(elsewhere)), {"remove": {"path": "2.parquet", "dataChange": True}})
    assert bounds(delta).equals(expected(ROWS.filter(series="m0")))


def test_a_delta_table_as_its_own_library_writes_it(tmp_path):
    write_deltalake(tmp_path, ROWS.with_columns(actual=9.0), partition_by="series")
    write_deltalake(tmp_path, ROWS, mode="overwrite")
    assert bounds(tmp_path).sort().equals(expected().sort())
    assert bounds(tmp_path / "series=m1").equals(expected(ROWS.filter(series="m1")))


def reading(feature):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": {**versions, "readerFeatures": [feature], "writerFeatures": [feature]}}


# Row 0 alone, as the protocol writes it inline: a magic number and a 64-bit roaring bitmap, in Z85.
VECTOR = {
    "storageType": "i",
    "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000",
    "sizeInBytes": 34,
}
DELETED = {"deletionVector": VECTOR | {"cardinality": 1}, "stats": '{"numRecords": 50}'}


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([reading("deletionVectors"), add("1.parquet", **DELETED)], "uses deletion vec"),
        (
            [reading("columnMapping"), described(**{"delta.columnMapping.mode": "name"})],
            "uses column mapping",
        ),
        ([reading("fromTheFuture")], "fromTheFuture"),
    ],
)
def test_a_delta_table_that_plain_files_do_not_describe_is_refused(delta, actions, cause):
    commit(delta, 2, *actions)
    with pytest.raises(TableError, match=cause):
        load([delta])


def test_a_delta_table_without_its_extra(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(TableError, match="install streamcp's `delta` extra"):
        load([delta])


def test_links_in_a_folder_are_followed_once(tmp_path):
    first, second = ROWS.partition_by("series", include_key=False)
    folder = write(tmp_path, {"all/series=m0/a.parquet": first, "moved/a.parquet": second}) / "all"
    for name, target in {"series=m1": "../moved", "latest": "series=m0", "series=m0/up": ".."}.items():
        (folder / name).symlink_to(target)
    assert load([folder]).frame["series"].to_list() == ["m0"] * 100 + ["m1"] * 100
    (tmp_path / "moved").rename(tmp_path / "gone")
    with pytest.raises(TableError, match=r"series=m1 links to \.\./moved, which is not there"):
        load([folder])


@pytest.mark.parametrize("save", [pl.DataFrame.write_parquet, pl.DataFrame.write_csv])
def test_a_file_that_is_named_has_its_paths_series(tmp_path, save):
    for day, rows in enumerate((EARLY, LATE)):
        for (name,), part in rows.partition_by("series", include_key=False, as_dict=True).items():
            (tmp_path / f"series={name}").mkdir(exist_ok=True)
            save(part, tmp_path / f"series={name}" / str(day))
    loaded = load(tmp_path.glob("*/*"))
    assert sorted(loaded.frame["series", "forecast"].rows()) == sorted(ROWS["series", "forecast"].rows())


def test_decimals_that_are_wider_than_polars_holds(tmp_path):
    wide = pa.array(map(Decimal, ["1.25", "0", "100"]), pa.decimal256(76, 38))
    columns = {"time": [1, 2, 3], "unused": wide, "forecast": wide, "actual": [4.0, 5, 6]}
    pq.write_table(pa.table(columns), tmp_path / "a")
    assert load([tmp_path / "a"]).frame.rows() == [(1, 1.25, 4), (2, 0, 5), (3, 100, 6)]


@pytest.mark.parametrize("save", [pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream])
def test_feather_and_arrow_streams(tmp_path, save):
    save(ROWS, tmp_path / "a", compression="zstd")
    assert bounds(tmp_path / "a").equals(expected())
    os.truncate(tmp_path / "a", 300)
    with pytest.raises(TableError, match="cannot be read as Feather"):
        load([tmp_path / "a"])


def test_a_file_of_which_nearly_all_is_refused_names_its_first_bad_row(tmp_path):
    ROWS.with_columns(
        forecast=pl.when(pl.col("time") > datetime(2023, 10, 26, 1, tzinfo=UTC)).then(1e200).otherwise(0.0)
    ).write_parquet(tmp_path / "a")
    with pytest.raises(TableError, match=r"196 of 200 rows were refused: .*a row 5: forecast must lie"):
        bounds(tmp_path / "a")


@pytest.mark.parametrize("frequency", ["M", "Q-MAR", "W", "h"])
def test_the_periods_of_a_pandas_index_are_times(tmp_path, frequency):
    periods = pd.period_range("2024-01-01", periods=3, freq=frequency)[[2, 0, 1]]
    pd.DataFrame({"forecast": 1.0, "actual": 2.0}, periods).to_parquet(tmp_path / "a.parquet")
    assert load([tmp_path / "a.parquet"]).frame["time"].to_list() == list(periods.start_time)
