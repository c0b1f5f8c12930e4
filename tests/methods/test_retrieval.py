"""What is particular to `retrieval`. The promises that it shares with `auto` are tested there."""

import math

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from streamcp.errors import SettingsError
from tests.methods.simulated import LEVELS, daily_wave, noise, run, table


def learn(engine, contexts, residuals):
    for time, (x, residual) in enumerate(zip(contexts, residuals, strict=True)):
        engine.predict(0.0, time=time, x=x)
        engine.observe(residual, time=time)


def test_plain_weights_the_nearest_by_a_softmax_of_their_cosines():
    engine = Engine("retrieval", 60, plain=True, k=2, temperature=0.4, step=0.0)
    learn(engine, [{"a": a, "b": b} for a, b in [(1, 0), (3, 4), (0, 1), (-1, 0)]], [2, -1, 5, 9])
    interval = engine.predict(0.0, time=4, x={"a": 1, "b": 0}, explain=True)
    assert (interval.lower[60], interval.upper[60]) == (-1, 2)
    assert [(near.time, near.residual) for near in interval.neighbors] == [(0, 2), (1, -1)]
    assert [near.weight for near in interval.neighbors] == pytest.approx([0.731059, 0.268941], abs=1e-6)


def test_plain_matches_a_full_sort_with_aci_as_its_memory_wraps():
    count, window, k, step = 600, 200, 30, 0.01
    contexts = noise(5 * count).reshape(count, 5)
    residuals = noise(count, seed=1) * np.exp(contexts[:, 0])
    keys = contexts / np.linalg.norm(contexts, axis=1, keepdims=True)
    engine, alpha = Engine("retrieval", 80, plain=True, k=k, window=window, step=step), 0.2
    for time in range(count):
        interval = engine.predict(0.0, time=time, x=dict(zip("abcde", contexts[time], strict=True)))
        engine.observe(residuals[time], time=time)
        if time >= k:
            rows = np.arange(max(time - window, 0), time)
            rows = rows[np.argsort(keys[rows] @ keys[time])[-k:]]
            weights = np.exp(keys[rows] @ keys[time] / 0.2)
            expected = np.quantile(
                residuals[rows], [alpha / 2, 1 - alpha / 2], weights=weights, method="inverted_cdf"
            )
            assert [interval.lower[80], interval.upper[80]] == expected.tolist()
        if time >= 9:
            alpha += step * (0.2 - (not interval.lower[80] <= residuals[time] <= interval.upper[80]))


def test_plain_takes_names_in_any_order_and_new_ones_at_any_time():
    engine = Engine("retrieval", 50, plain=True, k=1, step=0.0)
    learn(engine, [{"a": 1}] * 40 + [{"b": 1, "a": 1}, {"c": 2}, {"b": -1}], range(43))
    for time, (x, nearest) in enumerate([({"a": 5}, 39), ({"a": 1, "b": 1}, 40), ({"c": 1}, 41)], start=50):
        assert engine.predict(0.0, time=time, x=x).upper[50] == nearest


def test_plain_without_a_context_uses_the_latest_residuals():
    engine = Engine("retrieval", 80, plain=True, k=20, step=0.0)
    learn(engine, [None] * 100, range(100))
    interval = engine.predict(0.0, time=100)
    assert (interval.lower[80], interval.upper[80]) == (81, 97)


def test_plain_keeps_long_run_coverage_as_the_errors_grow():
    rows = table(noise(5000) * np.exp(np.arange(5000) / 500), x_a=noise(5000, 1), x_b=noise(5000, 2))
    assert run(rows, "retrieval", plain=True).coverage(slice(100, None)) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("plain", [True, False])
def test_a_revision_reaches_the_neighbours(plain):
    engine = Engine("retrieval", plain=plain, k=150, window=150)
    learn(engine, [{"a": 1}] * 300, noise(300))
    engine.observe(2.5, time=280)
    neighbors = engine.predict(0.0, time=300, x={"a": 1}, explain=True).neighbors
    assert {near.time: near.residual for near in neighbors}[280] == 2.5


def test_revising_a_forecast_that_was_never_stored_leaves_the_memory_alone():
    """It takes over the place of a forgotten forecast, whose ticket must not come with it."""
    engine = Engine("retrieval")
    learn(engine, [None] * 6000, noise(6000))
    engine.predict(0.0, time=6000, group="new")
    engine.observe(1.0, time=6000)
    engine.predict(0.0, time=6001, group="new")
    engine.observe(1.1, time=6000)
    assert engine.predict(0.0, time=6002, group="new").n == 1


def test_neighbours_are_past_times_like_this_one_and_asking_changes_nothing():
    rows, asked, unasked = (
        table(noise(3000) * (daily_wave(3000) - 65)),
        Engine("retrieval"),
        Engine("retrieval"),
    )
    asked.process(rows[:2982])
    unasked.process(rows[:2982])
    peak = rows.row(2982, named=True)
    interval = asked.predict(peak["forecast"], time=peak["time"], explain=True)
    assert interval.upper == unasked.predict(peak["forecast"], time=peak["time"]).upper
    assert asked.snapshot() == unasked.snapshot()

    residuals = dict(rows.select("time", pl.col("actual") - pl.col("forecast"))[:2982].iter_rows())
    assert len(interval.neighbors) == 200
    assert math.fsum(near.weight for near in interval.neighbors) == pytest.approx(1)
    assert all(residuals[near.time.replace(tzinfo=None)] == near.residual for near in interval.neighbors)
    assert sum(near.weight for near in interval.neighbors if abs(near.time.hour - 6) <= 2) > 0.9


def test_it_is_sharper_than_auto_where_the_errors_change_shape():
    random = np.random.default_rng(0)
    level, skewed = random.integers(0, 4, 8000), random.exponential(size=8000) - 1
    rows = table(np.where(level % 2, skewed, -skewed), 1000.0 + 100 * level)
    later = slice(3000, None)
    assert run(rows, "retrieval").winkler(later) < 0.985 * run(rows).winkler(later)


def test_it_is_auto_until_there_are_k_situations():
    rows = table(noise(400))
    same = run(rows, "retrieval", k=200).upper == run(rows).upper
    assert same[:200].all()
    assert same[260:].mean() < 0.5


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 2.5}, {"k": 10**6}, {"k": True}, {"temperature": 0}, {"temperature": "hot"}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(SettingsError, match=f"{next(iter(options))} must"):
        Engine("retrieval", LEVELS, **options)
