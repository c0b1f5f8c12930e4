import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcp
from streamcp_connectors.report.fan import fan_lanes
from streamcp_connectors.report.history import History
from streamcp_connectors.report.stretches import worst_stretches
from tests.connectors.report.samples import hourly, noise


def history_of(frame, levels=(90,)):
    return History(streamcp.backtest(frame, "split", levels).trials[0])


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), budget=st.integers(200, 3000))
def test_thinning_keeps_real_rows_the_count_of_misses_and_the_furthest_ones(seed, budget):
    rng = np.random.default_rng(seed)
    parts = [hourly(rng.standard_t(3, rng.integers(1, 3000)), name) for name in "abc"]
    history = history_of(pl.concat(parts), (80, 95))
    lanes = fan_lanes(history, (80, 95), [], budget)
    assert sum(len(lane["skips"]) for lane in lanes) <= budget + len(lanes)
    for lane in lanes:
        rows = history.trial.rows.filter(series=lane["name"])
        kept, actual = np.cumsum(lane["skips"]) - 1, rows["actual"].to_numpy()
        assert lane["actual"] == pytest.approx(actual[kept], abs=1e-3)
        assert np.cumsum(lane["gaps"]).tolist() == rows["time"].dt.epoch("ms").gather(kept).to_list()
        assert {0, len(rows) - 1, actual.argmax(), actual.argmin()} <= set(kept)
        for level, drawn in zip((80, 95), lane["levels"], strict=True):
            above, below = (
                actual - rows[f"upper_{level}"].to_numpy(),
                rows[f"lower_{level}"].to_numpy() - actual,
            )
            missed = (above > 0) | (below > 0)
            assert drawn["misses"].sum() == missed.sum()
            assert ((drawn["misses"] > 0) == missed[kept]).all()
            assert {side.argmax() for side in (above, below) if side.max() > 0} <= set(kept)


def test_a_lone_miss_among_many_hits_survives_thinning():
    errors = np.zeros(50_000)
    errors[12_345] = 0.5
    (lane,) = fan_lanes(history_of(hourly(errors)), (90,), [], 100)
    assert (np.cumsum(lane["skips"]) - 1)[lane["levels"][0]["misses"] > 0].tolist() == [12_345]


def test_the_thickest_and_the_furthest_misses_are_found_and_drawn_whole():
    errors = np.tile([1.0, -1.0], 5000)
    errors[7000:7030], errors[2000:2004], errors[500] = -9, 5, 50
    errors[7010] = 0
    history = history_of(hourly(errors))
    stretches = worst_stretches(history, 90)
    assert [(one.rows, one.above, one.below) for one in stretches[:3]] == [
        (range(7000, 7030), 0, 29),
        (range(500, 501), 1, 0),
        (range(2000, 2004), 4, 0),
    ]
    assert stretches[0].furthest == pytest.approx(8)
    (lane,) = fan_lanes(history, (90,), stretches, 100)
    assert set(range(6990, 7040)) <= set(np.cumsum(lane["skips"]) - 1)


def test_a_stretch_does_not_run_from_one_series_into_the_next():
    ending = np.concatenate([np.ones(50), [7, 8, 9]])
    history = history_of(pl.concat([hourly(ending, "a"), hourly(np.arange(1, 9), "b")]), (50,))
    found = {history.series_of(one.lane): one.rows for one in worst_stretches(history, 50)}
    assert found["a"].stop == 53
    assert found["b"] == range(54, 61)


def test_when_lanes_do_not_fit_the_least_covered_stay():
    calm = [hourly(np.zeros(40), f"calm {number}") for number in range(30)]
    lanes = fan_lanes(history_of(pl.concat([*calm, hourly(np.arange(40), "wild")])), (90,), [], 300)
    assert len(lanes) == 15
    assert lanes[0]["name"] == "wild"


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ([{"horizon": pl.lit(24)}, {"horizon": pl.lit(3)}], ["horizon 3", "horizon 24"]),
        ([{"group": pl.lit("b")}, {"group": pl.lit("a")}], ["a", "b"]),
        (
            [{"issued": pl.col("time") - pl.duration(hours=hours)} for hours in (6, 1)],
            ["1 h ahead", "6 h ahead"],
        ),
        (
            [{"issued": pl.col("time").dt.truncate("1d") - pl.duration(days=days)} for days in (1, 2)],
            ["latest forecast", "1 before the latest forecast"],
        ),
    ],
)
def test_several_forecasts_for_one_time_are_drawn_apart(columns, names):
    history = history_of(pl.concat([hourly(noise(100)).with_columns(**more) for more in columns]))
    assert [history.lane_name(lane) for lane in range(len(history.starts))] == names
    assert (np.diff(history.at.reshape(2, 100)) > 0).all()


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-9), (0, 1e-60), (0, 1e60)])
def test_rounding_keeps_the_shape_of_an_interval_in_any_unit(offset, scale):
    frame = hourly(noise(100)).with_columns(pl.col("forecast", "actual") * scale + offset)
    history = history_of(frame)
    drawn = fan_lanes(history, (90,), [], 1000)[0]["levels"][0]
    outcomes = history.outcomes[90]
    assert (drawn["upper"] - drawn["lower"])[20:] == pytest.approx(outcomes.width[20:], rel=2e-3, abs=0)
