import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp.tables import process
from tests.histories import fleet, in_runs, mornings, shuffled

ROWS = in_runs(fleet(2, 240))
FIELDS = [
    "upper_60",
    "band_lower_60",
    "band_upper_60",
    "total_lower_60",
    "peak_upper_60",
    "path_n",
    "path_status",
]


def engine():
    return streamcp.Engine("split", 60, paths=True)


def as_events(rows):
    for (series, issued), path in rows.group_by("series", "issued", maintain_order=True):
        yield {
            "series": series,
            "issued": issued,
            **path["time", "forecast", "actual"].to_dict(as_series=False),
        }


@pytest.mark.parametrize("threads", [1, 2])
def test_a_table_gives_what_its_paths_give_as_events(threads, monkeypatch):
    monkeypatch.setattr(process, "_SLICE", 16)
    records = pl.DataFrame(engine().feed(list(as_events(ROWS))).records, infer_schema_length=None)
    expected = records.explode(pl.selectors.list()).sort("time", "series")[FIELDS]
    found = engine().process(shuffled(ROWS), threads=threads).sort("time", "series")[FIELDS]
    assert found["path_status"][-1] == "ok"
    assert found.rows() == expected.rows()


def test_mornings_of_tables_give_what_one_backtest_gives():
    assert pl.concat(mornings(ROWS, engine()))[FIELDS].equals(
        streamcp.backtest(ROWS, "split", 60, paths=True).intervals[FIELDS]
    )


def test_forecasts_alone_are_one_path_and_history_needs_issue_times():
    path = ROWS.filter(series="m0").head(6).drop("issued")
    assert engine().process(path.drop("actual"))["path_status"].null_count() == 0
    with pytest.raises(streamcp.TableError, match="paths need an issued column"):
        engine().process(path)


def test_a_path_that_is_too_long_changes_nothing():
    live = engine()
    with pytest.raises(streamcp.TableError, match="a path holds up to 10,000"):
        live.process(pl.DataFrame({"time": range(1, 10_002), "issued": 0, "forecast": 0}))
    assert live.series == []


def test_the_summary_judges_the_paths_that_have_every_actual():
    result = streamcp.backtest(pl.concat([ROWS, ROWS.tail(30)]), "split", 60, paths=True)
    paths = [
        path
        for path in result.intervals[: ROWS.height].partition_by("series", "issued")
        if not path["actual"].has_nulls()
    ]

    def coverage(name, outcome):
        return np.mean(
            [
                path.select(outcome.is_between(f"{name}_lower_60", f"{name}_upper_60").all()).item()
                for path in paths
            ]
        )

    actual, summary = pl.col("actual"), result.summary.row(0, named=True)
    assert 40 < summary["paths"] == len(paths) < 80
    for name, outcome in (("band", actual), ("total", actual.sum()), ("peak", actual.max())):
        assert 0.4 < summary[f"{name}_coverage"] == coverage(name, outcome) < 0.9
