import pandas as pd
import polars as pl
import pytest

import streamcp
from tests.histories import fleet, in_runs

ROWS = in_runs(fleet(2, 100))
NIXTLA = ROWS.rename(
    {"series": "unique_id", "time": "ds", "issued": "cutoff", "actual": "y", "forecast": "ARIMA"}
)


def upper(frame, **settings):
    return list(streamcp.Engine("split", **settings).process(frame)["upper_90"])


@pytest.mark.parametrize(
    "frame",
    [
        NIXTLA.with_columns(pl.lit(0.0).alias("ARIMA-lo-90"), fold=1),
        NIXTLA.to_pandas().set_index(["unique_id", "cutoff"]),
        ROWS.rename({"time": "Time", "series": "SERIES", "issued": "issued ", "forecast": "yhat"}),
    ],
)
def test_aliases_give_what_the_engine_s_names_give(frame):
    assert upper(frame) == list(streamcp.backtest(frame, "split").intervals["upper_90"]) == upper(ROWS)


def test_a_backtest_compares_a_nixtla_frame_s_models_and_an_engine_asks_for_one():
    frame = NIXTLA.with_columns(ETS=0.0)
    assert streamcp.backtest(frame, "split").summary["model"].to_list() == ["ARIMA", "ETS"]
    with pytest.raises(streamcp.TableError, match="'ARIMA' and 'ETS' could each be the forecast"):
        upper(frame)
    assert upper(frame, names={"forecast": "ARIMA"}) == upper(ROWS)


def test_a_column_beside_outcomes_is_neither_guessed_nor_passed_over():
    with pytest.raises(streamcp.TableError, match="if 'ARIMA' is the forecast"):
        upper(NIXTLA.drop("cutoff"))


@pytest.mark.parametrize("text", [False, True])
def test_an_unread_date_is_refused_unless_there_is_said_to_be_no_time(text):
    frame = ROWS.drop("issued").rename({"time": "when"})
    frame = frame.with_columns(pl.col("when").dt.to_string("iso:strict")) if text else frame
    with pytest.raises(streamcp.TableError, match="'when' holds a date; give --time when"):
        upper(frame)
    assert upper(frame.reverse(), names={"time": "when"})[::-1] == upper(ROWS.drop("issued"))
    unordered = streamcp.Engine("split").process(frame, names={"time": "none"})
    assert unordered["upper_90"].to_list() == upper(frame.drop("when"))


def test_an_unread_series_is_refused_once_it_takes_a_second_value():
    frame = ROWS.rename({"series": "meter_id"})
    with pytest.raises(streamcp.TableError, match="'meter_id' was 'm0' and is now 'm1'"):
        upper(frame)
    assert upper(frame.filter(meter_id="m0")) == upper(ROWS.filter(series="m0"))


def test_several_columns_name_a_series_as_in_events():
    engine = streamcp.Engine("split", names={"series": ["store", "item"]})
    engine.process(pd.DataFrame({"store": [1.0, 2.0], "item": "a", "time": 1, "forecast": 0}))
    engine.feed([{"store": 1, "item": "a", "time": 1, "actual": 3}])
    assert (engine.series, engine.counts.learned) == (["1/a", "2/a"], 1)


def test_bins_that_pandas_cut_are_groups_under_their_labels():
    frame = ROWS.to_pandas()
    bins = pd.cut(frame["forecast"], 3).mask(frame.index == 5)
    labelled = frame.assign(group=[None if pd.isna(one) else str(one) for one in bins])
    assert upper(frame.assign(group=bins)) == upper(labelled) != upper(frame)
