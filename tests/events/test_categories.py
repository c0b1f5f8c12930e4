import numpy as np
import polars as pl
import pytest

from streamcp import Engine

DRAW = np.random.default_rng(0)
KINDS = DRAW.integers(0, 5, 3000)
TABLE = pl.DataFrame(
    {
        "time": np.arange(3000),
        "x_day": pl.Series(["work", "school", "strike", "2.5", None]).gather(KINDS),
        "forecast": 0.0,
        "actual": np.array([0, 4, -4, 0, 0])[KINDS] + DRAW.normal(size=3000),
    }
)


def test_each_category_gets_its_own_correction():
    rows = Engine().process(TABLE).tail(1000)
    centers = dict(rows.group_by("x_day").agg((pl.col("lower_90") + pl.col("upper_90")).mean() / 2).rows())
    assert [centers[kind] for kind in ("work", "school", "strike")] == pytest.approx([0, 4, -4], abs=0.8)
    assert rows["actual"].is_between(rows["lower_90"], rows["upper_90"]).mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_text_means_the_same_in_tables_batches_and_single_events():
    table = TABLE.head(300)
    expected = Engine().process(table)["upper_90"].to_list()
    assert Engine().process(table.cast({"x_day": pl.Categorical}))["upper_90"].to_list() == expected
    for records in (Engine().feed(table.to_dicts()).records, Engine().run(table.to_dicts())):
        assert [record["upper_90"] for record in records] == expected
