"""Quantiles and chances out, and rivals and a model's own quantiles in."""

import numpy as np
import polars as pl
import pytest

import streamcp
from tests.histories import fleet, in_runs, with_more_inputs

ROWS = with_more_inputs(fleet(2, 150))
ANSWERS = ["lower_90", "upper_90", "quantile_5", "quantile_50", "probability_above", "n", "status"]


def test_a_table_gives_what_its_rows_give_as_events():
    rows = in_runs(ROWS)
    records = streamcp.Engine(quantiles=(5, 50)).feed(rows.to_dicts()).records
    found = streamcp.Engine(quantiles=(5, 50)).process(rows)
    assert found[ANSWERS].rows() == [tuple(map(record.get, ANSWERS)) for record in records]
    assert found["probability_above"].tail(50).is_between(0.01, 0.99).any()


def test_crossed_and_missing_quantiles_give_the_median_that_an_event_gets():
    rows = pl.DataFrame(
        {
            "forecast_p10": [1, 5, 1, 1],
            "forecast_p40": [2, None, None, None],
            "forecast_p90": [7, 2, 3, None],
            "actual": 0,
        }
    )
    result = streamcp.backtest(rows, "split")
    records = streamcp.Engine("split").feed(rows.to_dicts()).records
    assert result.trials[0].rows["forecast"].to_list() == [*(record["forecast"] for record in records), None]
    assert [(error.position, "median" in error.cause) for error in result.refusals] == [(4, True)]


def test_the_pinball_loss_beside_a_method_without_quantiles():
    result = streamcp.backtest(ROWS, ("aci", "auto"), quantiles=(5, 50))
    rows = result.intervals.filter(
        "scored", pl.col("quantile_5").is_finite(), pl.col("quantile_50").is_finite()
    )
    errors = rows["actual"].to_numpy()[:, None] - rows["quantile_5", "quantile_50"].to_numpy()
    assert set(rows["method"]) == {"auto"}
    assert result.summary["pinball"].to_list() == [
        None,
        pytest.approx(np.mean(errors * ([0.05, 0.5] - 1.0 * (errors < 0)))),
        None,  # The rows' own quantiles, as bounds.
    ]


@pytest.mark.parametrize(
    ("method", "columns", "cause"),
    [
        ("aci", {"threshold": 1.0}, "for a threshold, use auto"),
        ("auto", {"forecast_p150": 1.0}, "forecast_p"),
        ("auto", {f"rival_{place}": 1.0 for place in range(17)}, "more than 16"),
    ],
)
def test_columns_that_cannot_be_used_are_refused_by_name(method, columns, cause):
    with pytest.raises(streamcp.TableError, match=cause):
        streamcp.Engine(method).process(fleet(1, 3).with_columns(**columns))


@pytest.mark.parametrize("as_log", [False, True])
def test_a_backtest_says_what_weight_each_input_earned(as_log):
    result = streamcp.backtest(ROWS.to_dicts() if as_log else ROWS, ("auto", "aci"))
    weights = result.weights
    assert weights["method", "series"].rows() == [("auto", "m0"), ("auto", "m1")]
    assert weights["forecast", "rival_good", "rival_poor"].sum_horizontal().to_list() == pytest.approx([1, 1])
    assert weights["rival_good"].min() > 0.7
    assert f"auto, as a mean over 2 series: rival_good {weights['rival_good'].mean():.0%}" in repr(result)
    assert "own quantiles" in repr(result)
