"""`auto` after things have gone wrong, and after a very long time."""

import numpy as np
import pytest

from tests.methods.simulated import NORMAL_WIDTH, daily_wave, day_ahead, noise, persistent_noise, run, table

END = 2000
COUNT = END + 400
STRETCH = slice(END - 1200, END)

# Each puts a value in some forecasts and some actuals.
FAULTS = {
    "absurd actual": (1e12, [], END),
    "absurd negative actual": (-1e99, [], END),
    "absurd forecast": (1e12, END, []),
    "absurd pair": (1e12, END, END),
    "absurd actual that the next forecast repeats": (1e9, END, END - 1),
    "error code": (99999, [], slice(END - 5, END)),
    "meter at zero": (0, [], STRETCH),
    "meter stuck": (100, [], STRETCH),
    "plant shut": (0, STRETCH, STRETCH),
    "plant not yet built": (0, slice(END), slice(END)),
    "meter not yet connected": (0, [], slice(END)),
    "no actuals": (np.nan, [], STRETCH),
}


def measured(runs, part):
    return np.mean([(sent.coverage(part), sent.width(part) / NORMAL_WIDTH) for sent in runs], axis=0)


def spoiled(errors, value, forecasts, actuals):
    forecast = daily_wave(len(errors))
    actual = forecast + errors
    forecast[forecasts], actual[actuals] = value, value
    return table(errors, forecast, actual=actual)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("setting", ["persistent errors", "day-ahead", "retrieval"])
def test_it_recovers_within_a_hundred_steps(fault, setting):
    runs = []
    for seed in range(3):
        errors = persistent_noise(COUNT, 0.5, seed) if setting == "persistent errors" else noise(COUNT, seed)
        rows = spoiled(errors, *FAULTS[fault])
        method = "retrieval" if setting == "retrieval" else "auto"
        runs.append(run(day_ahead(rows) if setting == "day-ahead" else rows, method))
    coverage, width = measured(runs, slice(END + 100, END + 250))
    assert coverage > 0.85
    assert width < 1.3


@pytest.mark.parametrize("at", [0, 5, 30, 40, 60])
def test_an_absurd_reading_during_warm_up_is_forgotten(at):
    runs = [run(spoiled(noise(400, seed), 1e12, [], at)) for seed in range(3)]
    coverage, width = measured(runs, slice(at + 100, at + 250))
    assert coverage > 0.85
    assert width < 1.2


@pytest.mark.parametrize("method", ["auto", "retrieval"])
@pytest.mark.parametrize("factor", [10, 0.1])
def test_it_follows_a_tenfold_change_in_noise(method, factor):
    spread = np.where(np.arange(COUNT) < END, 1, factor)
    runs = [run(table(noise(COUNT, seed) * spread), method) for seed in range(3)]
    coverage, width = measured(runs, slice(END + 100, END + 250))
    assert coverage > 0.86
    assert width / factor < 1.35


def slow_rows(errors, days_apart):
    times = np.datetime64("2000-01-03", "us") + np.arange(len(errors)) * np.timedelta64(days_apart, "D")
    return table(errors).with_columns(time=times)


@pytest.mark.parametrize("days_apart", [1, 7])
def test_a_slow_series_follows_a_wild_rise_before_the_plain_interval_does(days_apart):
    spread = np.where(np.arange(COUNT) < END, 1, 100)
    runs = [run(slow_rows(noise(COUNT, seed) * spread, days_apart)) for seed in range(3)]
    coverage, width = measured(runs, slice(END + 20, END + 100))
    assert coverage > 0.8
    assert width / 100 < 1.35


def test_ten_wild_days_of_a_daily_series_leave_no_mark():
    spread = np.where((np.arange(COUNT) - END) // 10 == 0, 1000, 1)
    runs = [run(slow_rows(noise(COUNT, seed) * spread, 1)) for seed in range(3)]
    assert measured(runs, slice(END, END + 10))[1] < 2.5
    assert measured(runs, slice(END + 15, END + 100))[1] < 1.2


def test_an_absurd_pair_does_not_spoil_what_was_learned():
    steps = np.arange(4000)
    errors, later = 15 * np.cos(steps * 2 * np.pi / 168) ** 9 + noise(4000), slice(END + 200, None)
    assert run(spoiled(errors, 1e12, END, END)).winkler(later) < 1.03 * run(table(errors)).winkler(later)


def test_constant_and_collinear_inputs_do_not_wear_the_regressions_down():
    count = 400_000
    heat = noise(count, seed=1)
    inputs = {"x_heat": heat, "x_twice": 2 * heat, "x_constant": np.ones(count)}
    sent = run(table(50 + heat + noise(count), np.full(count, 100.0), **inputs))
    assert sent.coverage(slice(-20_000, None)) == pytest.approx(0.9, abs=0.005)
    assert sent.width(slice(-20_000, None)) < 1.08 * NORMAL_WIDTH


@pytest.mark.parametrize("method", ["auto", "retrieval"])
def test_bounds_stay_finite_whatever_the_values(method):
    random = np.random.default_rng(0)
    for _ in range(12):
        sizes = np.repeat(10.0 ** random.choice([-300, -99, -9, 0, 0, 9, 99], (3, 30)), 50, axis=1)
        values = (
            sizes * random.uniform(-1, 1, (3, 1500)) * np.repeat(random.random((3, 50)) < 0.8, 30, axis=1)
        )
        rows = table(values[0], values[1], actual=values[0], x_any=values[2])
        sent = run(day_ahead(rows) if random.random() < 0.5 else rows, method)
        assert np.isfinite(sent.upper[80:] - sent.lower[80:]).all()


@pytest.mark.parametrize("factor", [10, 0.1])
def test_it_follows_a_tenfold_change_of_unit(factor):
    errors, forecast, later = 5 * persistent_noise(3000), 10 * daily_wave(3000), slice(END + 7 * 24, None)
    unit = np.where(np.arange(3000) < END, 1, factor)
    changed, always = (run(day_ahead(table(errors * by, forecast * by))) for by in (unit, factor))
    assert changed.winkler(later) < 1.4 * always.winkler(later)
