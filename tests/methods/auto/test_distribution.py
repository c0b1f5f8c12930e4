"""The whole distribution, and the hedge with split conformal."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from tests.methods.simulated import (
    NORMAL_WIDTH,
    START,
    daily_wave,
    day_ahead,
    hours,
    noise,
    persistent_noise,
    run,
    table,
)

both_methods = pytest.mark.parametrize("method", ["auto", "retrieval"])
PERCENTS = range(1, 100)
SHAPES = {
    "skewed": lambda random, count: random.exponential(size=count) ** 1.5,
    "bounded": lambda random, count: random.uniform(-1, 1, count),
    "two humps": lambda random, count: random.normal(size=count) + 6 * (random.random(count) < 0.3),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("method", "late"), [("auto", False), ("auto", True), ("retrieval", True)])
def test_each_of_99_quantiles_has_its_rate_and_none_cross(method, late, shape):
    rows = table(SHAPES[shape](np.random.default_rng(0), 15_000) * daily_wave(15_000) / 100)
    sent = Engine(method, quantiles=PERCENTS).process(day_ahead(rows) if late else rows)
    quantiles = sent.select(f"quantile_{percent}" for percent in PERCENTS).to_numpy()
    assert (quantiles[:, :-1] <= quantiles[:, 1:]).all()
    assert (quantiles[:, [4, 94]] == sent.select("lower_90", "upper_90").to_numpy()).all()
    rates = (sent["actual"].to_numpy()[:, None] <= quantiles)[3000:].mean(axis=0)
    np.testing.assert_allclose(100 * rates, PERCENTS, atol=1.5)


@both_methods
def test_the_levels_that_are_asked_for_change_no_other(method):
    rows = day_ahead(table(persistent_noise(1500)))
    alone, among = (Engine(method, levels).process(rows) for levels in (90, (20, 90, 99.5)))
    assert alone.select("lower_90", "upper_90").equals(among.select("lower_90", "upper_90"))


def test_levels_beyond_the_grid_go_on_widening():
    levels = (99.9, 99.95, 99.99)
    last = Engine("auto", levels, window=20_000).process(table(noise(20_100))).row(-1, named=True)
    widths = [last[f"upper_{level}"] - last[f"lower_{level}"] for level in levels]
    assert 5.5 < widths[0] < widths[1] < widths[2] < 14


def slowly_varying(days, seed, issued):
    count = 96 * days
    time = START + np.arange(count) * np.timedelta64(15, "m")
    rows = table(
        persistent_noise(count, 0.97, seed), np.full(count, 1000.0), time=time, series=[str(seed)] * count
    )
    return (
        day_ahead(rows) if issued == "day" else rows.with_columns(issued=pl.col("time") - pl.duration(days=7))
    )


@pytest.mark.parametrize("issued", ["day", "week"])
def test_slowly_varying_errors_cost_no_more_than_split(issued):
    rows = pl.concat(slowly_varying(150, seed, issued) for seed in range(3))
    ours, split = run(rows), run(rows, "split")
    known = split.rows["n"].to_numpy() >= 40
    assert ours.winkler(known) < 1.02 * split.winkler(known)


def test_a_first_week_of_correlated_errors_is_covered():
    rows = pl.concat(slowly_varying(7, seed, "day") for seed in range(60))
    ours, split = run(rows), run(rows, "split")
    known = split.rows["n"].to_numpy() >= 40
    assert ours.coverage(known) > 0.87 > split.coverage(known)
    assert ours.winkler(known) < 1.05 * split.winkler(known)


@pytest.mark.parametrize("order", [1, -1], ids=["better", "worse"])
def test_a_swapped_model_is_followed_within_two_weeks(order):
    count, swap, scores = 24 * 170, 24 * 120, []
    for seed in range(4):
        actual = 10 * daily_wave(count) + 3 * persistent_noise(count, 0.98, seed)
        poor = actual - 4 * persistent_noise(count, 0.8, seed + 10) - 0.3 * (daily_wave(count) - 80)
        old, new = (poor, actual - persistent_noise(count, 0.8, seed + 20))[::order]
        forecasts = np.where(np.arange(count) < swap, old, new), new
        runs = (run(day_ahead(table(actual - forecast, forecast))) for forecast in forecasts)
        scores.append([sent.winkler(slice(swap + 14 * 24, None)) for sent in runs])
    swapped, backtested = np.sum(scores, axis=0)
    assert swapped < 1.15 * backtested


def test_many_leads_settle_after_the_noise_grows():
    origins, leads = np.repeat(np.arange(900), 168), np.tile(np.arange(1, 169), 900)
    actual = noise(1100) * np.where(np.arange(1100) < 400, 1, 5)
    columns = {"time": origins + leads, "issued": origins, "forecast": 0.0, "actual": actual[origins + leads]}
    sent, later = run(pl.DataFrame(columns)), origins >= 800
    assert sent.width(later) == pytest.approx(5 * NORMAL_WIDTH, rel=0.2)
    assert sent.coverage(later) > 0.86


def test_a_lead_beyond_those_seen_is_widened_and_flagged():
    engine, start = Engine(), datetime(2024, 1, 1)
    for hour, value in enumerate(500 + noise(1500).cumsum()):
        now = start + timedelta(hours=hour)
        engine.observe(value, time=now)
        for lead in (1, 6, 24):
            engine.predict(value, time=now + timedelta(hours=lead), issued=now)
    for lead, status in ((20, "ok"), (30, "ok"), (168, "warming_up")):
        interval = engine.predict(value, time=now + timedelta(hours=lead, minutes=1), issued=now)
        assert interval.status == status
        assert 0.75 < (interval.upper[90] - interval.lower[90]) / (NORMAL_WIDTH * lead**0.5) < 2


@pytest.mark.parametrize("late", [False, True])
def test_a_month_of_actuals_at_once_is_covered_and_leaves_no_mark(late):
    errors, gap = 5 * persistent_noise(4000), slice(2000, 2720)
    forecast, times = 10 * daily_wave(4000), hours(4000).tolist()

    def widths(arrivals):
        made = np.arange(4000) // 24 * 24 - 14 if late else np.arange(4000) - 0.5
        timed = [(made[hour], {"time": times[hour], "forecast": forecast[hour]}) for hour in range(4000)]
        timed += [
            (arrivals[hour], {"time": times[hour], "actual": forecast[hour] + errors[hour]})
            for hour in range(4000)
        ]
        records = Engine().feed([event for _, event in sorted(timed, key=lambda pair: pair[0])]).records
        return np.array([(record["lower_90"], record["upper_90"]) for record in records]).T - forecast

    arrivals = np.arange(4000)
    clean = widths(arrivals)
    arrivals[gap] = gap.stop
    with pytest.warns(Warning, match="stale|outcome"):
        lower, upper = widths(arrivals)
    assert np.mean(((lower <= errors) & (errors <= upper))[gap]) > 0.85
    assert np.mean((upper - lower)[2800:]) < 1.05 * np.mean(np.diff(clean, axis=0)[0, 2800:])


@both_methods
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.4])
def test_intervals_for_mostly_zero_counts_include_zero(method, late, rate):
    counts = np.random.default_rng(0).poisson(rate, 4000).astype(float)
    for forecast in (np.full(4000, rate), np.zeros(4000), np.r_[0, counts[:-1]]):
        rows = table(counts - forecast, forecast, actual=counts)
        sent = run(day_ahead(rows) if late else rows, method)
        assert np.mean(sent.lower[100:] > 0) < 0.002
        assert sent.coverage(slice(100, None)) > 0.89


def test_a_daily_burst_of_forecasts_among_single_ones_is_not_taken_for_an_outage():
    pairs = [(hour, lead) for hour in range(1200) for lead in range(1, 49 if hour % 24 == 10 else 2)]
    origins, leads = np.array(pairs).T
    actual, time = 1050 + noise(1300), hours(1300)
    columns = {"time": time[origins + leads], "issued": time[origins], "actual": actual[origins + leads]}
    sent, late = run(pl.DataFrame({**columns, "forecast": 1000.0})), (origins > 800) & (leads > 24)
    assert set(sent.rows.filter(late)["status"]) == {"ok"}
    assert sent.width(late) < 2 * NORMAL_WIDTH
