import pickle

import numpy as np
import pytest

import streamcp
from streamcp.fleet.earned import earned_weights
from streamcp.methods.base.keys import text_key
from tests.methods.ensemble.twins import RivalsTwin

COUNT = 24 * 120
HOURS = np.datetime64("2024-01-01T00") + np.arange(COUNT)
DAYS = np.arange(COUNT) // 24
ACTUALS = 1000 + 200 * np.sin(np.arange(COUNT) / 3.8) + 50 * np.random.default_rng(0).normal(size=COUNT)
LATER = DAYS >= 40


def erring(size, seed):
    return ACTUALS + size * np.random.default_rng(seed).normal(size=COUNT)


def events(forecasts, actuals=ACTUALS, day_ahead=True, **rivals):
    return [
        {"time": str(HOURS[row]), "forecast": forecasts[row], "actual": actuals[row]}
        | ({"issued": str(HOURS[0] + 24 * DAYS[row] - 12)} if day_ahead else {})
        | ({"rivals": {name: values[row] for name, values in rivals.items()}} if rivals else {})
        for row in range(len(forecasts))
    ]


def bounds(events, engine=None):
    batch = (engine or streamcp.Engine()).feed(events)
    assert not batch.refusals
    return np.array([(record["lower_90"], record["upper_90"]) for record in batch.records])


def outside(sent):
    return np.abs(ACTUALS - ACTUALS.clip(*sent.T))


def score(sent, rows=LATER):
    return np.mean((sent[:, 1] - sent[:, 0] + 20 * outside(sent))[rows])


def test_auto_gets_the_twins_combination():
    count, twin = 700, RivalsTwin()
    forecasts = erring(30, 1)[:count] + 20 * np.sin(np.arange(count) / 9)
    rivals = {"a": erring(15, 2) + 15, "b": erring(22, 3), "c": erring(150, 4)}
    rivals["a"][count - 1] = rivals["b"][:100] = rivals["c"][500::7] = np.nan
    steps = []
    for row in range(count):
        present = [name for name in sorted(rivals, key=text_key) if not np.isnan(rivals[name][row])]
        inputs = {"": forecasts[row]} | {name: rivals[name][row] for name in present}
        steps.append(twin.step(inputs, ACTUALS[row], row % 24))
    combined, spreads = np.array(steps).T
    assert (spreads[:-1] == 1).all()
    assert spreads[-1] > 1.2
    expected, sent = (
        bounds(events(combined, day_ahead=False)),
        bounds(events(forecasts, day_ahead=False, **rivals)),
    )
    np.testing.assert_allclose(sent[:-1], expected[:-1], atol=0.05)
    assert np.diff(sent[-1]) == pytest.approx(np.diff(expected[-1]) * spreads[-1] ** 1.3, rel=0.001)


def test_a_good_rival_rescues_a_weak_forecast_and_earns_its_weight():
    engine, good = streamcp.Engine(), erring(10, 2)
    sent = bounds(events(erring(80, 1), good=good, useless=erring(300, 3)), engine)
    assert score(sent) < 1.05 * score(bounds(events(good)))
    weights = earned_weights(engine._fleet, "", ["good", "useless", "unseen"])
    assert weights == pytest.approx(
        {"forecast": 0, "rival_good": 1, "rival_useless": 0, "rival_unseen": 0}, abs=0.04
    )


def test_equal_rivals_are_averaged():
    models = [erring(20, seed) for seed in range(1, 5)]
    sent = bounds(events(models[0], a=models[1], b=models[2], c=models[3]))
    assert score(sent) < 1.02 * score(bounds(events(np.mean(models, axis=0))))


@pytest.mark.parametrize("hourly_bias", [0, 100])
def test_a_useless_rival_costs_little_even_beside_a_biased_forecast(hourly_bias):
    forecasts = erring(10, 1) + hourly_bias * np.sin(np.arange(COUNT) * np.pi / 12)
    alone = score(bounds(events(forecasts)))
    for rival in (forecasts + 10 * np.random.default_rng(2).normal(size=COUNT), erring(70, 3)):
        assert score(bounds(events(forecasts, other=rival))) < (1.015 if hourly_bias else 1.01) * alone


@pytest.mark.parametrize("factor", [1000, 4, 0.001])
@pytest.mark.parametrize("day", [0, 60])
def test_a_rival_in_the_wrong_unit_counts_as_missing(factor, day):
    forecasts, good = erring(20, 1), erring(10, 2)
    wrong, missing = (
        bounds(events(forecasts, good=np.where(day == DAYS, good * value, good)))
        for value in (factor, np.nan)
    )
    assert score(wrong, day + 2 < DAYS) == pytest.approx(score(missing, day + 2 < DAYS), rel=0.01)
    if day:
        np.testing.assert_array_equal(wrong, missing)


def test_intervals_cover_while_a_good_rival_is_away_and_narrow_when_it_returns():
    away, good = LATER & (DAYS % 20 < 3), erring(10, 2)
    sent = bounds(events(erring(50, 1), good=np.where(away, np.nan, good)))
    assert np.mean(outside(sent)[away] == 0) > 0.88
    assert score(sent, LATER & ~away) < 1.15 * score(bounds(events(good)), LATER & ~away)


def test_new_rivals_take_the_places_of_those_that_have_gone():
    engine, stream = streamcp.Engine(), events(erring(50, 1), good=erring(10, 2))
    for row, event in enumerate(stream):
        event["rivals"] |= {
            f"{row // 100}-{run}": ACTUALS[row] + 90 * np.sin(row * row + run) for run in range(15)
        }
    assert score(bounds(stream, engine)) < 1.1 * score(bounds(events(erring(10, 2))))
    assert earned_weights(engine._fleet, "", ["good"])["rival_good"] > 0.85


def test_a_resumed_engine_goes_on_the_same_and_other_series_are_untouched():
    stream, plain = events(erring(50, 1), good=erring(10, 2))[:900], events(erring(50, 1))[:300]
    engine = streamcp.Engine()
    first = bounds(stream[:500], engine)
    engine = pickle.loads(pickle.dumps(engine))
    np.testing.assert_array_equal(bounds([event | {"series": "b"} for event in plain], engine), bounds(plain))
    np.testing.assert_array_equal(np.r_[first, bounds(stream[500:], engine)], bounds(stream))
    assert earned_weights(engine._fleet, "b", ["good"]) == {}


def test_rivals_and_quantiles_are_relearned_after_a_large_correction():
    stream = events(erring(50, 1), good=erring(10, 2))
    for event, value in zip(stream, erring(10, 2), strict=True):
        event["quantiles"] = {"10": value - 130, "90": value + 130}
    spoiled = [event | {"actual": event["forecast"] * 3} for event in stream[1200:1320]]
    corrections = [{"time": event["time"], "actual": event["actual"]} for event in stream[1200:1320]]
    sent = bounds([*stream[:1200], *spoiled, *stream[1320:1400], *corrections, *stream[1400:]])
    rows = (DAYS > 60) & (DAYS < 70)
    assert score(sent, rows) == pytest.approx(score(bounds(stream), rows), rel=0.02)
