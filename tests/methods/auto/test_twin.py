import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from streamcp.methods.auto.features import LocationFeatures
from streamcp.methods.auto.grid import PROBABILITIES
from tests.methods.auto.twin import History, location_features, quantiles_of
from tests.methods.simulated import daily_wave, day_ahead, noise, persistent_noise, table

COUNT = 1100
KNOTS = {"lower_95": 0.025, "lower_80": 0.1, "lower_30": 0.35, "upper_80": 0.9, "upper_95": 0.975}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("growth", [1, 0.2])
def test_the_compiled_method_sends_what_its_twin_does(late, growth):
    forecast = 1000 + daily_wave(COUNT) + 5 * noise(COUNT, 1)
    errors = (1 + persistent_noise(COUNT, 0.7)) * (forecast - 1040) / 30
    rows = table(errors * np.where(np.arange(COUNT) < 760, 1, growth), forecast)
    rows = day_ahead(rows) if late else rows.with_columns(issued=pl.col("time") - pl.duration(hours=1))
    sent = Engine("auto", (30, 80, 95), step=0.001).process(rows).select(*KNOTS).to_numpy()[100:]
    places = [np.argmin(abs(PROBABILITIES - probability)) for probability in KNOTS.values()]
    apart = abs(sent - quantiles_of(rows, step=0.001)[100:, places]) / (sent[:, -1:] - sent[:, :1])
    # Rounding may put one outcome on the other side of a knot, which leaves a small trace.
    assert np.median(apart) < 2e-4
    assert np.quantile(apart, 0.999) < 0.02


def test_the_twin_has_the_same_features():
    history = History()
    history.learn(0, 1.0, 2.0, 1.0, 0.0)
    assert tuple(location_features(history, 1, 1.0, 1.0, 0.0)) == LocationFeatures.DTYPE.names
