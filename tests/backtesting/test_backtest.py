import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamcp
from tests.histories import fleet, in_runs
from tests.made_events import pairs

TEXTBOOK = [1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 8, 9, 10, 11, 12, 15]


def history(count=400):
    actual = np.random.default_rng(0).normal(size=count)
    return pl.DataFrame({"time": range(count), "forecast": 0.0, "better": actual / 2, "actual": actual})


@pytest.mark.parametrize(("actual", "winkler"), [(112, 24), (115, 84)])
def test_the_winkler_score(actual, winkler):
    rows = pl.DataFrame([*pairs(TEXTBOOK), {"time": 20, "forecast": 100, "actual": actual}])
    before, now = (streamcp.backtest(part, "split").trials[0].totals() for part in (rows.head(19), rows))
    assert now[90].winkler - before[90].winkler == pytest.approx(winkler)


def test_the_summary_describes_the_intervals():
    result = streamcp.backtest(history(), methods=("split", "aci"), levels=(80, 90))
    assert result.summary.select("method", "level").rows() == [
        ("split", 80),
        ("split", 90),
        ("aci", 80),
        ("aci", 90),
    ]
    rows = result.intervals.filter(method="aci")
    actual, lower, upper = (rows[name].to_numpy() for name in ("actual", "lower_90", "upper_90"))
    bounded = np.isfinite(upper)
    assert result.summary.row(3, named=True) == pytest.approx(
        {
            "method": "aci",
            "level": 90,
            "scored": 400,
            "coverage": np.mean((lower <= actual) & (actual <= upper)),
            "width": np.mean((upper - lower)[bounded]),
            "winkler": np.mean(
                (upper - lower + 20 * np.abs(actual - np.clip(actual, lower, upper)))[bounded]
            ),
            "unbounded": np.mean(~bounded),
        }
    )
    assert "Assumed delay: none" in repr(result)


def test_forecast_columns_are_compared_in_the_callers_kind_of_frame():
    result = streamcp.backtest(history().to_pandas(), "split", forecasts=("forecast", "better"))
    assert isinstance(result.summary, pd.DataFrame)
    assert result.summary["width"][1] == pytest.approx(result.summary["width"][0] / 2)
    assert result.intervals["model"].tolist() == ["forecast"] * 400 + ["better"] * 400


def test_a_log_is_replayed_in_its_own_order_and_scored_once_on_the_last_value():
    log = [
        *pairs(range(1, 10)),
        {"time": 10, "forecast": 0},
        {"time": 10, "forecast": 0},
        {"forecast": "soon"},
    ]
    log += [
        {"time": 10, "actual": 50},
        {"time": 10, "actual": 5},
        {"time": 10, "actual": None},
        {"time": 11, "forecast": 0},
    ]
    result = streamcp.backtest(log, "split")
    assert result.intervals["upper_90"].to_list() == [
        r["upper_90"] for r in streamcp.Engine("split").feed(log).records
    ]
    assert result.summary.select("scored", "coverage").row(0) == (10, 1.0)
    assert [error.position for error in result.refusals] == [12]


def test_a_log_without_times_pairs_outcomes_with_the_oldest_forecast():
    log = [{"forecast": 1}, {"forecast": 2}, {"forecast": 3, "actual": 30}, {"actual": 10}, {"actual": 20}]
    assert streamcp.backtest(log, "split").intervals["actual"].to_list() == [10, 20, 30]


def test_repeated_rows_and_missing_actuals_are_not_scored():
    table = pl.concat([history(50), history(50).tail(5)]).with_columns(
        actual=pl.when(pl.col("time") != 3).then("actual")
    )
    assert streamcp.backtest(table, "split").summary["scored"].item() == 49


def test_an_option_goes_to_the_methods_that_have_it():
    result = streamcp.backtest(history(), methods=("split", "aci"), finite=True)
    assert [trial.engine.settings.options.get("finite") for trial in result.trials] == [None, True]
    with pytest.raises(streamcp.SettingsError, match="'finite' is not a setting"):
        streamcp.backtest(history(), methods="split", finite=True)


def test_the_engine_carries_on_from_the_backtest():
    engine = streamcp.backtest(history(), "aci").trials[0].engine
    assert engine.predict(0, time=400).n == 400


def test_a_backtest_that_refuses_nearly_every_row_raises():
    def spoiled(count):
        return history(100).with_columns(forecast=pl.when(pl.col("time") < count).then(1e200).otherwise(0.0))

    assert streamcp.backtest(spoiled(50), "split").refused == 50
    with pytest.raises(streamcp.TableError, match="95 of 100 rows were refused: row 1: forecast must lie"):
        streamcp.backtest(spoiled(95), "split")


def test_sure_hits_are_told_apart_where_they_are_many():
    rows = history().with_columns(actual=pl.when(pl.col("time") % 2 == 0).then(0.0).otherwise("actual"))
    result = streamcp.backtest(rows, "split")
    by_day = result.intervals.filter(pl.col("time") % 2 == 1)
    rest = by_day.select(pl.col("actual").is_between("lower_90", "upper_90").mean()).item()
    assert result.summary["sure_hits", "coverage_of_rest"].row(0) == (0.5, rest)
    assert f"{rest:.1%}" in repr(result)


def test_a_log_scores_no_forecast_that_was_replaced():
    log = [{"ds": 1, "yhat": value} for value in (1, 2, 1, 3)] + [{"ds": 1, "y": 5}, {"ds": 1, "y": 6}]
    result = streamcp.backtest(log, "split")
    assert result.intervals["actual", "scored"].rows() == [(6, False)] * 3 + [(6, True)]
    assert result.trials[0].engine.counts.learned == 1


def test_a_log_without_times_is_paired_as_the_ledger_pairs_it_after_a_lost_outcome():
    values = (100 * np.random.default_rng(0).normal(size=400)).tolist()
    log = [
        event
        for place, value in enumerate(values)
        for event in ({"forecast": value}, {"actual": value + np.sin(place)})[: 1 + (place != 200)]
    ]
    result = streamcp.backtest(log, "split")
    assert result.intervals["actual"][-1] == log[-1]["actual"]
    assert result.trials[0].totals()[90].hits == result.trials[0].engine.counts.hits[90]


def test_a_log_of_paths_gives_what_its_table_gives():
    rows = in_runs(fleet(1, 200))
    log = [
        {"series": "m0", "issued": issued, **path["time", "forecast", "actual"].to_dict(as_series=False)}
        for (issued,), path in rows.group_by("issued", maintain_order=True)
    ]
    found, expected = (streamcp.backtest(history, "split", 60, paths=True) for history in (log, rows))
    assert found.summary.equals(expected.summary)
    assert found.trials[0].rows.equals(expected.trials[0].rows)


def test_a_log_of_classes_keeps_its_labels():
    log = [
        {"probabilities": {"cat": 0.9, "7": 0.1}},
        {"actual": "cat"},
        {"probabilities": {"7": 1}, "actual": 7},
    ]
    assert streamcp.backtest(log, "split").intervals["actual"].to_list() == ["cat", "7"]
