"""Where outcomes can lie: below a ceiling, above zero, or on whole numbers."""

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from tests.methods.simulated import daily_wave, day_ahead, noise, persistent_noise, run, table

COUNT = 6000
LATER = np.arange(COUNT) >= COUNT // 2


def test_a_ceiling_that_outcomes_keep_to_is_learned():
    wind = 50 + 12 * persistent_noise(COUNT, 0.95)
    forecast, actual = (
        np.clip(wind, 1, 95),
        np.clip(wind + 15 * noise(COUNT, 1), 0, 100 + 0.5 * noise(COUNT, 2)),
    )
    rows = table(actual - forecast, forecast, actual=actual, threshold=np.full(COUNT, 103.0))
    sent = run(day_ahead(rows))
    assert sent.upper[LATER].max() < 104
    assert sent.rows["probability_above"].filter(LATER).mean() < 0.003
    assert sent.coverage(LATER) > 0.88


def test_a_series_that_grows_is_not_held_to_its_past():
    forecast = daily_wave(COUNT) + 0.05 * np.arange(COUNT)
    sent, is_peak = run(day_ahead(table(3 * noise(COUNT), forecast))), np.arange(COUNT) % 24 == 6
    assert np.mean((sent.actual > sent.upper)[LATER & is_peak]) < 0.1


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_random_walk_pays_little_for_the_ceilings_that_it_breaks(seed):
    walk, times = np.random.default_rng(seed).normal(size=10_000).cumsum(), np.arange(48, 10_000)
    issued = (times // 24 - 1) * 24 - 1
    rows = pl.DataFrame({"time": times, "issued": issued, "forecast": walk[issued], "actual": walk[times]})
    ours, split = run(rows), run(rows, "split")
    assert ours.winkler(times > 2000) < 1.1 * split.winkler(times > 2000)


@pytest.mark.parametrize("method", ["auto", "retrieval"])
def test_counts_get_whole_bounds_and_a_tie_does_not_pass_a_threshold(method):
    counts = np.random.default_rng(0).poisson(3, COUNT).astype(float)
    counts[2900] = 2.5
    rows = table(counts - 3.1, np.full(COUNT, 3.1), actual=counts, threshold=np.full(COUNT, 5.0))
    sent = Engine(method, 90).process(rows).filter(LATER)
    assert (sent.select("lower_90", "upper_90").to_numpy() % 1 == 0).all()
    assert sent["probability_above"].mean() == pytest.approx(0.084, abs=0.02)
    assert sent.select(pl.col("actual").is_between("lower_90", "upper_90").mean()).item() > 0.9


def test_values_that_are_sometimes_whole_get_exact_bounds():
    actual = np.round(2 * (100 + 3 * noise(COUNT))) / 2
    assert np.mean(run(table(actual - 100, np.full(COUNT, 100.0))).upper[100:] % 1 == 0) < 0.02


def test_one_negative_outcome_leaves_no_lasting_mark():
    actual = np.random.default_rng(0).exponential(size=3000) ** 3
    actual[1000] = -0.01
    lower = run(table(actual - 1, np.ones(3000), actual=actual)).rows["lower_95"]
    assert lower[1001:2000].min() < 0 == lower[2002:].min()
