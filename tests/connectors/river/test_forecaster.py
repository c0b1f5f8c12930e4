import math

import numpy as np
import pytest
from river import compose, conf, datasets, time_series

from streamcp import SettingsError, TableError
from streamcp_connectors.river import ConformalForecaster, Coverage, Width, forecast_val_score


def naive():
    return time_series.HoltWinters(alpha=1)


def walk(steps):
    return [(None, y) for y in np.random.default_rng(0).normal(size=steps).cumsum().tolist()]


@pytest.mark.parametrize("method", ["auto", "split"])
def test_each_horizon_covers_with_its_own_width(method):
    model = ConformalForecaster(naive(), method=method)
    coverage, width = zip(*forecast_val_score(walk(3000), model, Coverage() + Width(), 4).get(), strict=True)
    assert coverage == pytest.approx([0.9] * 4, abs=0.02)
    assert width == pytest.approx([2 * 1.645 * math.sqrt(lead) for lead in (1, 2, 3, 4)], rel=0.15)


def test_the_evaluation_compares_each_forecast_with_its_own_step():
    model = ConformalForecaster(naive(), method="split")
    line = [({}, float(y)) for y in range(100)]
    assert forecast_val_score(line, model, Coverage() + Width(), 3).get() == [[1, 2], [1, 4], [1, 6]]


def test_the_evaluation_waits_for_a_seasonal_forecasters_first_season():
    model = ConformalForecaster(
        time_series.HoltWinters(0.3, 0.1, 0.6, 12, multiplicative=True), method="split"
    )
    with pytest.raises(TableError, match="ended before"):
        forecast_val_score(datasets.AirlinePassengers().take(10), model.clone(), Coverage(), 3)
    assert min(forecast_val_score(datasets.AirlinePassengers(), model, Coverage(), 3).get()) > 0.75
    assert model.engine.counts.learned == 132 + 131 + 130


def test_with_a_horizon_training_alone_calibrates_as_asking_would():
    seasonal = time_series.HoltWinters(0.5, 0.1, 0.1, seasonality=7)
    trained, asked = ConformalForecaster(seasonal.clone(), horizon=3), ConformalForecaster(seasonal)
    for step, (_, y) in enumerate(walk(200)):
        if step >= 7:
            asked.forecast(3)
            asked.forecast(2, with_interval=True)
        trained.learn_one(y)
        asked.learn_one(y)
    intervals = trained.forecast(3, with_interval=True)
    assert intervals == asked.forecast(3, with_interval=True)
    assert all(math.isfinite(interval.width) for interval in intervals)
    assert trained.forecast(3) == seasonal.forecast(3)


def test_steps_that_nobody_forecast_leave_nothing_waiting():
    model = ConformalForecaster(naive(), method="split", max_open=10)
    for _, y in walk(100):
        model.learn_one(y)
    assert model.forecast(1, with_interval=True) == [conf.Interval(-math.inf, math.inf)]
    assert model.engine.counts.expired == 0


def test_it_wraps_a_pipeline_with_features():
    rng = np.random.default_rng(0)
    rows = [({"heat": heat, "day": "x"}, 10 * heat + rng.normal()) for heat in rng.normal(size=1500).tolist()]
    model = ConformalForecaster(compose.Select("heat") | time_series.SNARIMAX(1, 0, 0))
    for coverage, width in forecast_val_score(rows, model, Coverage() + Width(), 2, grace_period=300).get():
        assert coverage == pytest.approx(0.9, abs=0.03)
        assert width < 5


def test_it_calibrates_as_a_pipelines_last_step():
    model = compose.Select("heat") | ConformalForecaster(time_series.SNARIMAX(1, 0, 0))
    for _, y in walk(100):
        model.forecast(1, [{"heat": 1.0}])
        model.learn_one({"heat": 1.0}, y)
    assert model[-1].engine.counts.learned == 100


def test_what_cannot_be_calibrated_is_refused():
    with pytest.raises(SettingsError, match="call forecast with xs"):
        ConformalForecaster(naive(), horizon=2).learn_one(1.0, {"heat": 3})
    with pytest.raises(SettingsError, match="whole number"):
        ConformalForecaster(naive(), horizon=0)


def seasonal():
    return time_series.HoltWinters(0.5, 0.01, 0.5, seasonality=4)


@pytest.mark.parametrize("gap", [None, math.nan])
def test_a_missing_reading_keeps_the_season_in_step_and_scores_nothing(gap):
    model, filled = ConformalForecaster(seasonal(), method="split", horizon=1), seasonal()
    for step in range(101):
        y, is_gap = [10.0, 20.0, 40.0, 15.0][step % 4], step in (50, 51, 77)
        model.learn_one(gap if is_gap else y)
        filled.learn_one(filled.forecast(1)[0] if is_gap else y)
    assert model.forecast(3) == filled.forecast(3)
    assert (model.engine.counts.missing, model.engine.counts.learned) == (3, 101 - 4 - 3)


def test_before_the_first_forecast_the_last_reading_stands_in():
    model, filled = ConformalForecaster(seasonal(), horizon=1), seasonal()
    for y in (None, 1.0, None, 3.0, 4.0):
        model.learn_one(y)
    for y in (1.0, 1.0, 3.0, 4.0):
        filled.learn_one(y)
    assert model.forecast(3) == filled.forecast(3)
