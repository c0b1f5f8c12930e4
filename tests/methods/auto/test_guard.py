"""Whatever happens to a feed, what is sent is never far worse than the plain interval."""

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from tests.methods.simulated import NORMAL_WIDTH, daily_wave, day_ahead, noise, persistent_noise, run, table
from tests.rarecp_model import untrained_model

DAY, DAYS, FIRST_SCORED = 24, 110, 45
HOURS = np.arange(DAYS * DAY)
ONSET = 60 * DAY


def during(length):
    return (HOURS >= ONSET) & (ONSET + length * DAY > HOURS)


def random_life(seed):
    """A forecast, the true actuals and the readings, after two happenings."""
    random = np.random.default_rng(seed)
    shape = random.choice([daily_wave(len(HOURS)), 3 * np.maximum(daily_wave(len(HOURS)) - 90, 1)])
    forecast = 10 * shape * np.exp(0.02 * persistent_noise(len(HOURS), 0.97, seed))
    errors = persistent_noise(len(HOURS), random.choice([0.3, 0.9]), seed + 1000)
    truth, spoiled = forecast * (1 + random.choice([0.02, 0.08]) * errors / errors.std()), []
    for kind in random.integers(6, size=2):
        start, length = (
            random.integers(50 * DAY, 90 * DAY),
            random.choice([1, 2] if kind > 3 else [3, 10, 60]),
        )
        hours = (start <= HOURS) & (start + length * DAY > HOURS)
        if kind == 0:
            truth = truth + hours * random.choice([-4, 4]) * np.median(abs(truth - forecast))
        elif kind == 1:
            truth = forecast + (truth - forecast) * np.where(hours, random.choice([0.2, 10]), 1)
        elif kind < 4:
            size = np.where(hours, random.choice([0, 0.02, 0.3] if kind == 2 else [0.001, 4, 1000]), 1)
            forecast, truth = forecast * size, truth * size
        else:
            wrong = random.choice([0.001, 10, 1000]) * truth, random.choice([0, -999, truth[start]])
            spoiled.append((hours, wrong[kind - 4]))
    readings = truth
    for hours, values in spoiled:
        readings = np.where(hours, values, readings)
    return forecast, truth, readings


def daily_scores(lower, upper, truth):
    scores = upper - lower + 20 * np.maximum(np.maximum(lower - truth, truth - upper), 0)
    return scores.reshape(DAYS, DAY).mean(axis=1)[FIRST_SCORED:]


def worst_ratios(seed):
    """Of a day and of a week, to the plain interval's. Its quiet stretches count as its median one."""
    forecast, truth, readings = random_life(seed)
    rows, known = table(readings - forecast, forecast, actual=readings), HOURS - 1
    if seed % 2:
        rows, known = day_ahead(rows), HOURS // DAY * DAY - 12
    sent = run(rows)
    radius = pl.Series(abs(readings - forecast)).rolling_quantile(0.9, "higher", 1000).to_numpy()[known]
    scores = (
        daily_scores(sent.lower, sent.upper, truth),
        daily_scores(forecast - radius, forecast + radius, truth),
    )
    spans = ([np.convolve(each, np.ones(days), "valid") for each in scores] for days in (1, 7))
    return [np.max(ours / np.maximum(plain, np.median(plain))) for ours, plain in spans]


def test_random_lives_have_no_day_or_week_far_worse_than_the_plain_interval():
    days, weeks = np.transpose([worst_ratios(seed) for seed in range(100)])
    assert np.sum((days > 5) | (weeks > 2.5)) <= 3
    assert days.max() < 10


@pytest.mark.parametrize("method", ["auto", "retrieval", "rarecp"])
def test_a_day_in_the_wrong_unit_moves_no_quantile_far_and_leaves_no_mark(method, tmp_path):
    rows, model = (
        day_ahead(table(noise(len(HOURS)))),
        {"model": untrained_model(tmp_path)} if method == "rarecp" else {},
    )
    rows = rows.with_columns(threshold=pl.col("forecast") + 40)
    spoiled = rows.with_columns(pl.col("actual") * np.where(during(1), 1000, 1))
    clean, sent = (
        Engine(method, 90, quantiles=(1, 50, 99), **model).process(each) for each in (rows, spoiled)
    )
    offsets = sent.select(pl.col("^(quantile|lower|upper)_.*$") - pl.col("forecast")).to_numpy()[ONSET:]
    assert abs(offsets).max() < 8 * NORMAL_WIDTH
    assert abs(sent["quantile_50"] - sent["forecast"])[ONSET:].max() < 1
    assert sent["probability_above"][ONSET:].max() < 0.01
    assert set(sent["status"][ONSET + DAY : ONSET + 2 * DAY]) == {"fallback"}
    assert set(sent["status"][ONSET + 3 * DAY :]) == {"ok"}
    later = ONSET + 4 * DAY
    assert (sent["quantile_99"] - clean["quantile_99"])[later:].abs().mean() < 0.1 * NORMAL_WIDTH


def test_while_the_model_loses_the_plain_interval_is_sent():
    errors, end = noise(len(HOURS)) + 10 * during(20), ONSET + 20 * DAY
    sent = run(table(errors).with_columns(issued=pl.col("time") - pl.duration(hours=DAY)))
    plain = pl.Series(abs(errors)).rolling_quantile(0.9, "higher", 1000).to_numpy()
    fallen = np.flatnonzero(sent.rows["status"] == "fallback")
    assert DAY <= fallen[0] - end < DAY + 12
    np.testing.assert_allclose((sent.upper - sent.lower)[fallen], 2 * plain[fallen - DAY], rtol=0.03)
    assert sent.rows["status"][-1] == "ok"


@pytest.mark.parametrize("share", [0, 0.02])
@pytest.mark.parametrize("length", [4, 10])
def test_a_plant_is_covered_from_the_hour_that_it_restarts(share, length):
    output, after = (
        np.where(during(length), share, 1),
        slice(ONSET + length * DAY, ONSET + (length + 4) * DAY),
    )
    errors, forecast = 10 * persistent_noise(len(HOURS)), 10 * daily_wave(len(HOURS))
    clean, sent = (run(day_ahead(table(errors * by, forecast * by))) for by in (1, output))
    assert sent.winkler(after) < 1.6 * clean.winkler(after)
    if length == 10:
        assert sent.width(slice(ONSET + 6 * DAY, after.start)) <= 2 * share * clean.width(after)


def test_a_stuck_meter_is_not_believed():
    rows = table(noise(len(HOURS)))
    sent = run(rows.with_columns(actual=pl.when(during(3)).then(100.0).otherwise("actual")))
    sent.actual = rows["actual"].to_numpy()
    assert sent.coverage(during(3)) > 0.85


def test_a_bound_that_an_hour_has_earned_stands_where_the_plain_width_is_zero():
    actual = np.where(HOURS % DAY == 8, np.random.default_rng(0).poisson(20, len(HOURS)), 0.0)
    sent = run(table(actual, np.zeros(len(HOURS))))
    assert sent.coverage((HOURS % DAY == 8) & (HOURS > ONSET)) > 0.8


def test_a_rare_group_keeps_its_history_when_the_others_errors_change_size():
    is_rare = HOURS // DAY % 10 == 5
    errors = np.where(is_rare, 5 * noise(len(HOURS)), noise(len(HOURS)) * np.where(HOURS < ONSET, 1, 0.01))
    sent, last = run(table(errors, group=is_rare.astype(str))), is_rare & (HOURS > 80 * DAY)
    assert sent.rows["n"].filter(last).to_list() == list(range(8 * DAY, 11 * DAY))
    assert sent.coverage(last) > 0.8
