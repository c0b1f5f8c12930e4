"""What `auto` learns about a series. `retrieval` builds on it, and must keep the promises that name it."""

import math

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from streamcp.errors import SettingsError
from tests.methods.simulated import (
    HOUR,
    LEVELS,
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
from tests.sizes import held_bytes

both_methods = pytest.mark.parametrize("method", ["auto", "retrieval"])
COUNT = 6000
STEPS = np.arange(COUNT)
LATER = STEPS >= COUNT // 2


def busy_spread(hour):
    return np.where((hour >= 8) & (hour < 14), 5.0, 1.0)


def assert_follows(sent, spread, later=LATER, slack=0.15):
    """Wherever the noise has one size, the intervals cover and are about as wide as that noise."""
    for size in np.unique(spread):
        part = later & (spread == size)
        assert sent.coverage(part) == pytest.approx(0.9, abs=0.035)
        assert sent.width(part) == pytest.approx(NORMAL_WIDTH * size, rel=slack)


def test_it_is_the_default():
    assert Engine().settings.method == "auto"


@both_methods
def test_errors_without_a_pattern_cost_little_more_than_split(method):
    rows = table(noise(COUNT))
    assert run(rows, method).winkler(LATER) < 1.03 * run(rows, "split").winkler(LATER)


def test_bias_and_persistence_are_taken_out():
    assert_follows(run(table(20 + persistent_noise(COUNT))), np.ones(COUNT))


def test_a_skew_that_comes_and_goes_bends_each_side():
    forecast = daily_wave(COUNT)
    high, spikes = forecast > 100, np.random.default_rng(0).exponential(size=COUNT) - 1
    sent = run(table(np.where(high, spikes, -spikes), forecast))
    above, below = sent.upper - forecast, forecast - sent.lower
    assert above[LATER & high].mean() > 1.3 * below[LATER & high].mean()
    assert below[LATER & ~high].mean() > 1.3 * above[LATER & ~high].mean()


@pytest.mark.parametrize("minutes", [15, 60, 180])
def test_the_day_is_found_at_any_step(minutes):
    spread = busy_spread(STEPS * minutes // 60 % 24)
    time = START + STEPS * np.timedelta64(minutes, "m")
    assert_follows(run(table(noise(COUNT) * spread, np.full(COUNT, 100.0), time=time)), spread)


def test_the_week_is_found():
    saturday_morning = (STEPS % 168 >= 128) & (STEPS % 168 < 132)
    sent = run(table(noise(COUNT) + 20 * saturday_morning))
    assert sent.coverage(LATER & saturday_morning) > 0.8
    assert sent.width(LATER & saturday_morning) < 2 * NORMAL_WIDTH


def test_cycles_follow_the_local_clock_through_its_changes():
    time = pl.Series(hours(8000)).dt.replace_time_zone("UTC")
    rush = time.dt.convert_time_zone("Europe/Paris").dt.hour().to_numpy() == 8
    rows = table(noise(8000) + 30 * rush, np.full(8000, 100.0), time=time)
    autumn_change = slice(7200, 7400)
    assert run(rows, timezone="Europe/Paris").winkler(autumn_change) < 0.5 * run(rows).winkler(autumn_change)


def test_irregular_times_keep_the_time_of_day():
    elapsed = np.cumsum(np.random.default_rng(1).exponential(size=COUNT))
    spread, time = busy_spread(elapsed % 24), START + (elapsed * 3.6e9).astype("m8[us]")
    assert_follows(run(table(noise(COUNT) * spread, np.full(COUNT, 100.0), time=time)), spread)


@pytest.mark.parametrize("time", [STEPS, 0.25 * STEPS + 1e6, None], ids=["ticks", "fractions", "none"])
@pytest.mark.parametrize("day", [24, 48, 96])
def test_without_dates_the_day_is_found_from_the_values(time, day):
    spread, forecast = busy_spread(STEPS % day * 24 // day), 100 + 30 * np.cos(STEPS * 2 * np.pi / day)
    assert_follows(run(table(noise(COUNT) * spread, forecast, time=time)), spread)


@pytest.mark.parametrize("time", [STEPS**1.5, None], ids=["uneven ticks", "none"])
def test_without_any_cycle_persistence_is_still_learned(time):
    assert_follows(run(table(persistent_noise(COUNT), np.full(COUNT, 100.0), time=time)), np.ones(COUNT))


def test_x_sets_the_scale():
    rain = np.random.default_rng(1).random(COUNT) < 0.3
    assert_follows(run(table(noise(COUNT) * (1 + 4 * rain), x_rain=rain * 1.0)), 1 + 4 * rain)


@pytest.mark.parametrize("effect", [1, 5, 30])
def test_x_sets_the_location_in_any_unit_and_at_any_strength(effect):
    heat = noise(COUNT, seed=1)
    sent = run(table(noise(COUNT) + effect * heat, daily_wave(COUNT) + 1000, x_heat=1e6 + 1e3 * heat))
    assert sent.coverage(LATER) > 0.88
    assert sent.width(LATER) < (1.1 + effect / 30) * NORMAL_WIDTH


def test_useless_constant_and_repeated_x_do_no_harm():
    useless = {f"x_{seed}": noise(COUNT, seed) for seed in range(1, 20)}
    rows = table(noise(COUNT), **useless, x_again=useless["x_1"], x_constant=np.ones(COUNT))
    assert_follows(run(rows), np.ones(COUNT), slack=0.06)


@both_methods
def test_each_group_is_covered_at_its_own_scale(method):
    group = np.random.default_rng(1).choice(3, COUNT, p=[0.5, 0.25, 0.25])
    spread = np.array([1, 10, 0.1])[group]
    assert_follows(run(table((noise(COUNT) + 2 * group) * spread, group=group.astype(str)), method), spread)


def forecasts_at_leads(named_by, leads, walks):
    origins, lead = np.repeat(np.arange(1500), leads), np.tile(np.arange(1, leads + 1), 1500)
    actual, time = 1000 + np.cumsum(noise(1500 + leads)), hours(1500 + leads)
    # Each new forecast for a time drops a part of the last one's error, so the earlier ones add nothing.
    missed = noise((1500 + leads) * leads, seed=1).reshape(-1, leads).cumsum(axis=1)[origins + lead, lead - 1]
    forecast = actual[origins] if walks else actual[origins + lead] + 0.1 * missed
    label = {"issued": time[origins]} if named_by == "issued" else {"horizon": lead}
    rows = pl.DataFrame(
        {"time": time[origins + lead], "forecast": forecast, "actual": actual[origins + lead], **label}
    )
    return rows, lead, origins >= 500


@pytest.mark.parametrize(
    ("method", "named_by"), [("auto", "issued"), ("auto", "horizon"), ("retrieval", "issued")]
)
def test_each_lead_is_covered_at_its_own_scale(method, named_by):
    rows, lead, later = forecasts_at_leads(named_by, 12, walks=False)
    assert_follows(run(rows, method), 0.1 * np.sqrt(lead), later)


def test_a_forecast_that_has_moved_far_gets_a_wider_interval():
    is_news = np.random.default_rng(1).random(COUNT) < 0.2
    rows = table(noise(COUNT) * (1 + 4 * is_news))
    earlier = rows.with_columns(pl.col("forecast") + 20 * is_news * np.sign(noise(COUNT, 2)))
    issues = (
        each.with_columns(issued=pl.col("time") - pl.duration(hours=lead))
        for each, lead in ((rows, 1), (earlier, 2))
    )
    sent = run(pl.concat(issues))
    assert sent.coverage(np.flatnonzero(LATER & is_news)) > 0.85
    assert sent.width(np.flatnonzero(LATER & ~is_news)) < 1.5 * NORMAL_WIDTH


def test_leads_whose_errors_overlap_are_not_overfitted():
    rows, lead, later = forecasts_at_leads("issued", 24, walks=True)
    sent = run(rows)
    assert min(sent.coverage(later & (lead == steps)) for steps in range(1, 25)) > 0.86
    assert sent.winkler(later) < 1.1 * run(rows, "split", by="lead").winkler(later)


@both_methods
def test_bounds_are_finite_after_a_short_warm_up_and_nested(method):
    rows = run(table(np.random.default_rng(0).standard_t(2, 1500)), method).rows
    bounds = rows.select("lower_95", "lower_90", "lower_80", "upper_80", "upper_90", "upper_95").to_numpy()
    assert (bounds[:, :-1] <= bounds[:, 1:]).all()
    assert np.isfinite(bounds[:, 4]).tolist() == [False] * 19 + [True] * 1481
    assert rows["status"].to_list() == ["warming_up"] * 39 + ["ok"] * 1461


@both_methods
def test_bounds_are_negative_only_once_the_series_has_been(method):
    actual = np.random.default_rng(0).exponential(size=2000) ** 3
    actual[1000] = -0.01
    sent = run(table(actual - 1, np.ones(2000)), method)
    assert sent.rows["lower_95"][39:1001].min() == 0
    assert sent.rows["lower_95"][1001:].min() < 0


@both_methods
@pytest.mark.parametrize("unit", [1e-60, 3.7, 1e60])
def test_units_do_not_matter(method, unit):
    errors, heat = persistent_noise(1500), noise(1500, seed=1)
    plain = run(table(errors, x_heat=heat), method)
    scaled = run(table(errors * unit, daily_wave(1500) * unit, x_heat=heat / unit), method)
    rounding = 2e-3 * (plain.rows["upper_80"] - plain.rows["lower_80"])[19:].max()
    np.testing.assert_allclose(scaled.lower / unit, plain.lower, atol=rounding)
    np.testing.assert_allclose(scaled.upper / unit, plain.upper, atol=rounding)


@both_methods
@pytest.mark.parametrize("late", [False, True])
def test_solar_output_is_narrow_at_night_and_covered_by_day(method, late):
    forecast = np.maximum(100 * np.sin((STEPS % 24 - 5.5) * np.pi / 12), 0)
    rows = table(forecast * np.maximum(0.3 * noise(COUNT), -1), forecast)
    sent, night = run(day_ahead(rows) if late else rows, method), forecast == 0
    assert sent.lower[100:].min() == 0
    assert sent.width(LATER & night) < 0.01 * sent.width(LATER & ~night)
    assert sent.coverage(LATER & night) > 0.99
    assert sent.coverage(LATER & ~night) == pytest.approx(0.9, abs=0.02)


@both_methods
def test_a_perfect_forecast_gets_an_interval_of_no_width(method):
    sent = run(table(np.zeros(500)), method)
    assert (sent.width(slice(50, None)), sent.coverage(slice(None))) == (0, 1)


@both_methods
def test_no_forecast_sees_an_outcome_from_after_it_was_issued(method):
    rows = day_ahead(table(persistent_noise(1000)))
    moment = rows["issued"][800]
    changed = rows.with_columns(actual=pl.when(pl.col("time") > moment).then(0.0).otherwise("actual"))
    same = run(rows, method).upper == run(changed, method).upper
    assert same[(rows["issued"] <= moment).to_numpy()].all()
    assert not same[-100:].any()


@both_methods
@pytest.mark.parametrize("shape", ["day-ahead", "no times"])
def test_a_run_that_stops_and_resumes_sends_the_same_records(method, shape, tmp_path):
    rows = table(persistent_noise(700), x_heat=noise(700, 1), group=(np.arange(700) % 3).astype(str))
    rows = day_ahead(rows) if shape == "day-ahead" else rows.drop("time")
    engine, parts = Engine(method, LEVELS), []
    for part in rows.iter_slices(23):
        parts.append(engine.process(part))
        engine.save(tmp_path / "state")
        engine = Engine.load(tmp_path / "state")
    assert pl.concat(parts).equals(run(rows, method).rows)


@both_methods
def test_repeats_and_early_outcomes_change_nothing(method):
    rows, events = table(persistent_noise(400), x_heat=noise(400, 1)), []
    for time, forecast, actual, heat in rows.iter_rows():
        events += [
            {"time": time, "actual": actual},
            {"time": time, "forecast": forecast, "x": {"heat": heat}},
        ] * 2
    uppers = [record["upper_90"] for record in Engine(method, LEVELS).feed(events).records]
    assert uppers[38::2] == uppers[39::2] == run(rows, method).upper[19:].tolist()


def after_revisions(method, first, revised):
    """The next interval, after 60 of 300 outcomes came as `first` and were put right or not."""
    engine, errors = Engine(method, 80), noise(300)
    for time, error in enumerate(errors):
        engine.predict(100.0, time=time)
        engine.observe(100 + (first if time >= 120 and time % 3 == 0 else error), time=time)
    for time in range(300, 310):
        engine.predict(100.0, time=time)
        engine.observe(100 + errors[time - 300], time=time)
    for time in range(120, 300, 3) if revised else ():
        engine.observe(100 + errors[time], time=time)
    return engine.predict(100.0, time=310)


@both_methods
def test_a_revision_replaces_its_score(method):
    wrong, revised = after_revisions(method, 6.0, False), after_revisions(method, 6.0, True)
    assert revised.n == wrong.n == 310
    assert revised.upper[80] < wrong.upper[80] - 0.5


def test_a_revision_of_the_latest_outcome_moves_the_next_interval():
    def next_upper(revision):
        engine, rows = Engine("auto"), table(persistent_noise(2000), time=np.arange(2000))
        engine.process(rows)
        engine.predict(100.0, time=2000)
        engine.observe(rows["actual"][-1] + revision, time=1999)
        return engine.predict(100.5, time=2000).upper[90]

    assert next_upper(3.0) - next_upper(0.0) > 0.8


def test_the_monitor_gets_standardised_scores():
    spread, engine = busy_spread(STEPS % 24), Engine("auto", monitor=True, anomaly_rate=0.05)
    rows = day_ahead(table(noise(COUNT) * spread))
    flagged = np.array([record["anomaly"] for record in engine.feed(rows.to_dicts()).settlements])
    for size in (1, 5):
        assert flagged[(STEPS > 500) & (spread == size)].mean() == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("shape", ["day-ahead", "x"])
def test_a_young_series_is_small(shape):
    rows, engine = table(noise(20)), Engine("auto", LEVELS)
    engine.process(day_ahead(rows) if shape == "day-ahead" else rows.with_columns(x_heat=noise(20, 1)))
    assert held_bytes(engine) < 22_000


def test_outages_do_not_grow_the_state():
    def size(time):
        engine = Engine("auto", LEVELS)
        engine.process(table(noise(COUNT), time=time))
        return held_bytes(engine)

    outages = np.cumsum(np.where(STEPS % 40 == 39, STEPS // 40, 0)) * HOUR
    assert size(hours(COUNT) + outages) < 1.05 * size(hours(COUNT))  # Uneven times seal less tightly.


def test_a_wrong_year_changes_nothing_for_long():
    time = hours(COUNT)
    time[2800] = np.datetime64("2204-01-01")
    spread, engine = busy_spread(STEPS % 24), Engine("auto")
    records = engine.feed(table(noise(COUNT) * spread, time=time).to_dicts()).records
    widths = np.array([record["upper_90"] - record["lower_90"] for record in records[3000:]])
    assert np.mean(widths / spread[3000:]) == pytest.approx(NORMAL_WIDTH, rel=0.1)
    assert math.isfinite(widths.max())


def test_a_window_too_small_for_the_level_is_refused():
    with pytest.raises(SettingsError, match="too small"):
        Engine("auto", window=10)
