from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streamcp
from streamcp.tables import find_bounds
from tests.connectors.report.samples import HOSTILE, hourly, noise

SMALL = pl.DataFrame({"time": [1, 2, 3, 4], "actual": [10.0, 13, 7, None], "lower_80": 8.0, "upper_80": 12.0})


def figures(result):
    return result.summary_table.select("level", "scored", "coverage", "width", "winkler").rows()


def day_ahead(count, series="a"):
    frame = hourly(noise(count, len(series)), series)
    return frame.with_columns(issued=pl.col("time").dt.truncate("1d") - pl.duration(hours=14))


def nixtla(count=200):
    frame = hourly(noise(count), "a").rename(
        {"series": "unique_id", "time": "ds", "actual": "y", "forecast": "ETS"}
    )
    return frame.with_columns(cutoff=pl.col("ds") - pl.duration(hours=1), Naive=pl.col("ETS") + 5)


def around(frame, column, reach, lower, upper):
    return frame.with_columns(**{lower: pl.col(column) - reach, upper: pl.col(column) + reach})


@pytest.mark.parametrize(
    ("headers", "stem", "level"),
    [
        (("lower_97.5", "upper_97.5"), "", 97.5),
        (("AutoETS-lo-90", "AutoETS-hi-90"), "AutoETS", 90),
        (("Lo 95", "Hi 95"), "", 95),
        (("load_lower_0.9", "load_upper_0.9"), "load", 90),
        (("P10", "P90"), "", 80),
        (("Day-ahead P05 [MW]", "Day-ahead P95 [MW]"), "Day-ahead", 90),
        (("p10_wind", "p90_wind"), "wind", 80),
        (("forecast_p2.5", "forecast_p97.5"), "forecast", 95),
        (("dayaheadconfidence10", "dayaheadconfidence90"), "dayahead", 80),
        (("0.1", "0.9"), "", 80),
        (("q0.05", "q0.95"), "", 90),
        (("10%", "90%"), "", 80),
        (("Lower Bound", "Upper Bound"), "", None),
        (("P0.5", "P99.5"), "", 99),
        (("yhat_0,1", "yhat_0,9"), "yhat", 80),
    ],
)
def test_bounds_are_known_by_their_headers(headers, stem, level):
    (found,) = find_bounds(["time", *reversed(headers), "actual"])
    assert (found.stem, found.sides) == (stem, {level: headers})


@pytest.mark.parametrize(
    "headers",
    [
        ("lower_90", "upper_80"),
        ("low", "high"),
        ("x_p10", "x_p90"),
        ("10", "90"),
        ("temp10", "temp90"),
        ("SES_0.1", "SES_0.9"),
        (1, 2),
    ],
)
def test_other_headers_are_no_bounds(headers):
    assert find_bounds(headers) == []


def test_the_figures_are_those_of_the_bounds_as_they_stand():
    assert figures(streamcp.score(SMALL)) == [
        (80, 3, pytest.approx(1 / 3), 4, pytest.approx((4 + 14 + 14) / 3))
    ]
    assert streamcp.score(SMALL.to_pandas()).summary.loc[0, "scored"] == 3
    assert streamcp.score(SMALL.lazy()).intervals["scored"].to_list() == [True, True, True, False]


def test_a_backtests_own_intervals_score_as_it_said():
    frame = pl.concat([day_ahead(24 * 30, name) for name in ("a", "bb")]).with_columns(
        other=pl.col("forecast") + 1
    )
    settings = {"quantiles": (10, 50, 90), "paths": True, "timezone": "Asia/Tokyo"}
    result = streamcp.backtest(
        frame, ("auto", "split"), (80, 90), forecasts=("forecast", "other"), **settings
    )
    assert_frame_equal(streamcp.score(result.intervals, timezone="Asia/Tokyo").summary, result.summary)


def test_saved_intervals_meet_later_actuals_and_a_repeat_counts_once():
    sent, actuals = SMALL.drop("actual"), SMALL.select("time", "actual")
    expected = figures(streamcp.score(SMALL))
    assert figures(streamcp.score(pl.concat([sent, sent[1:]]), actuals.reverse())) == expected
    assert "Without an actual: 1 of 4 intervals." in streamcp.score(pl.concat([SMALL, SMALL[1:]])).notes
    assert figures(streamcp.score(pl.concat([sent, actuals], how="diagonal"))) == expected
    assert figures(streamcp.score(SMALL.with_columns(actual=0.0).head(3), actuals)) == expected
    assert figures(streamcp.score(SMALL.fill_null(-999), missing=(-999,))) == expected


def test_an_empty_side_is_unbounded_only_where_the_status_says_so():
    frame = SMALL.head(3).with_columns(
        upper_80=pl.Series([12.0, None, None]), status=pl.Series(["late", "warming_up", "ok"])
    )
    assert streamcp.score(frame).summary.select("scored", "coverage", "unbounded").rows() == [(1, 1, 1)]


def test_models_that_are_stacked_in_a_column_are_scored_apart():
    frame = SMALL.rename({"lower_80": "P10", "upper_80": "P90"})
    stacked = pl.concat(
        [frame.with_columns(model=pl.lit("a")), frame.with_columns(model=pl.lit("b"), P90=14.0)]
    )
    assert streamcp.score(stacked).summary["model", "width"].rows() == [("a", 4), ("b", 6)]


def test_a_period_includes_both_ends_and_the_whole_of_a_date():
    frame = around(hourly(noise(24 * 5)), "forecast", 2, "lower_90", "upper_90")
    for end, count in (
        ("2024-03-06", 48),
        (date(2024, 3, 6), 48),
        ("2024-03-06T00:00", 25),
        (datetime(2024, 3, 5), 1),
    ):
        assert (
            streamcp.score(frame, start="2024-03-05", end=end, timezone="Asia/Tokyo").summary["scored"][0]
            == count
        )
    assert streamcp.score(SMALL, start=2).summary["scored"][0] == 2
    with pytest.raises(streamcp.TableError, match="of the same kind"):
        streamcp.score(SMALL, start="2024-03-05")
    with pytest.raises(streamcp.TableError, match="no row has bounds in that period"):
        streamcp.score(frame, start="2025-01-01")


def test_prophets_bounds_are_80_percent_unless_a_level_is_given():
    frame = SMALL.rename({"time": "ds", "actual": "y", "lower_80": "yhat_lower", "upper_80": "yhat_upper"})
    frame = frame.with_columns(yhat=10.5, trend_lower=0.0, trend_upper=1.0)
    assert figures(streamcp.score(frame)) == figures(streamcp.score(SMALL))
    assert "Prophet's default" in streamcp.score(frame).notes[-1]
    assert streamcp.score(frame, levels=95).summary["level"].to_list() == [95]
    with pytest.raises(streamcp.TableError, match="'y_lower' and 'y_upper' state no level"):
        streamcp.score(frame.select("ds", "y", y_lower="yhat_lower", y_upper="yhat_upper"))


@pytest.mark.parametrize(
    ("frame", "keywords", "message"),
    [
        (SMALL.drop("lower_80"), {}, "there are no bounds to score"),
        (SMALL, {"levels": 90}, "have the levels 80 only"),
        (SMALL, {"window": 5}, "not a setting of score"),
        (SMALL, {"start": "soon"}, "the start or end of the period"),
        (SMALL.with_columns(lower_80=pl.lit("low")), {}, "must hold numbers"),
        (SMALL.drop("time"), {"actuals": SMALL}, "need a time column"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_its_cause(frame, keywords, message):
    with pytest.raises(streamcp.StreamcpError, match=message):
        streamcp.score(frame, **keywords)


def test_a_backtest_compares_each_models_own_bounds():
    frame = around(
        around(nixtla(), "ETS", 1, "ETS-lo-90", "ETS-hi-90"), "Naive", 9, "Naive-lo-90", "Naive-hi-90"
    )
    summary = streamcp.backtest(frame, "split").summary
    assert summary["model", "method"].rows() == [
        ("ETS", "split"),
        ("Naive", "split"),
        ("ETS", "ETS bounds"),
        ("Naive", "Naive bounds"),
    ]
    assert_frame_equal(summary[2:].drop("model"), streamcp.score(frame).summary)
    assert summary["coverage"][2] == (np.abs(noise(200)) <= 1).mean()
    assert streamcp.backtest(frame, "split", forecasts="Naive").summary["method"].to_list() == [
        "split",
        "Naive bounds",
    ]


def test_a_nixtla_frame_gets_its_bounds_under_nixtlas_names():
    one = streamcp.Engine("split", (80, 90)).process(nixtla().drop("Naive").to_pandas())
    assert isinstance(one, pd.DataFrame)
    assert one["ETS-lo-80"].equals(one["lower_80"])
    assert one["ETS-hi-90"].equals(one["upper_90"])
    assert streamcp.score(one).summary["level"].tolist() == [80, 90]
    assert streamcp.score(one).intervals["forecast"].equals(one["ETS"])
    both = streamcp.backtest(nixtla(), "split").intervals
    for model in ("ETS", "Naive"):
        assert both[f"{model}-hi-90"].to_list() == 2 * both.filter(model=model)["upper_90"].to_list()
    assert streamcp.score(both).summary["model", "method"].rows() == [("ETS", "split"), ("Naive", "split")]
    assert "forecast-lo-90" not in streamcp.Engine("split").process(hourly(noise(5))).columns


def test_a_plot_shows_one_series_intervals_and_misses():
    frame = pl.concat([hourly(noise(100, seed), name) for seed, name in enumerate(("a", HOSTILE[2]))])
    result = streamcp.backtest(frame, ("split", "aci"), (80, 90))
    rows = result.intervals.filter(series=HOSTILE[2], method="aci")
    for figure in (
        result.plot(HOSTILE[2], 80, method="aci"),
        streamcp.plot(result.intervals, HOSTILE[2], 80, method="aci"),
    ):
        traces = {trace.name: trace for trace in figure.data}
        assert traces["80% interval"].y[10:].tolist() == rows["upper_80"][10:].to_list()
        assert traces["80% interval"].y[0] > figure.layout.yaxis.range[1]
        misses = rows.filter(~pl.col("actual").is_between("lower_80", "upper_80"))
        assert traces["miss"].x.tolist() == misses["time"].to_list() != []
        assert "<" not in figure.layout.title.text
    assert result.plot().layout.title.text.startswith("a · split")
    assert streamcp.plot(SMALL.drop("actual")).layout.title.text == "given bounds · no actuals yet"
    for keywords in ({"series": "b"}, {"level": 50}, {"method": "auto"}):
        with pytest.raises(streamcp.SettingsError):
            result.plot(**keywords)
