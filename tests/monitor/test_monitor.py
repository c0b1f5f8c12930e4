import lzma

import numpy as np
import polars as pl
import pytest

import streamcp
from tests.made_events import pairs
from tests.state import grown

HOUR = np.timedelta64(3_600_000, "ms")


def settlements(events, **settings):
    return streamcp.Engine("split", monitor=True, **settings).feed(events).settlements


def alarms(errors, forecast=0.0, method="split", columns=(), **settings):
    frame = pl.DataFrame({"actual": forecast + errors, "forecast": forecast, **dict(columns)})
    drift = streamcp.Engine(method, monitor=True, **settings).process(frame)["drift"]
    return np.flatnonzero(drift.to_numpy()).tolist()


def noise(count, correlation=0.0):
    errors = np.random.default_rng(0).normal(size=count)
    for step in range(1, count if correlation else 0):
        errors[step] = correlation * errors[step - 1] + np.sqrt(1 - correlation**2) * errors[step]
    return errors


def test_a_record_has_the_verdict_and_the_plain_p_value():
    assert settlements(pairs([1, 2, 2, 3, 2], series="fr"), levels=(20, 80))[-1] == {
        "series": "fr",
        "time": 5,
        "forecast": 0,
        "actual": 2,
        "hit_20": False,
        "hit_80": True,
        "p_value": 4 / 5,
        "anomaly": False,
        "drift": False,
    }


@pytest.mark.parametrize("window", [20, 1000])
def test_nothing_is_flagged_until_a_p_value_can_be_small_enough(window):
    flags = [record["anomaly"] for record in settlements(pairs(range(101)), window=window)]
    assert flags == [False] * 99 + [True] * 2


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_exchangeable_errors_are_flagged_at_the_anomaly_rate(rate):
    flags = [record["anomaly"] for record in settlements(pairs(noise(10_000).tolist()), anomaly_rate=rate)]
    assert np.mean(flags) == pytest.approx(rate, rel=0.2)


@pytest.mark.parametrize("method", ["split", "auto"])
@pytest.mark.parametrize(("rate", "wild"), [(1e-4, 100), (1e-6, 1e4), (1e-9, 1e7)])
def test_a_rate_too_small_for_the_window_still_flags_a_wild_reading(method, rate, wild):
    engine = streamcp.Engine(method, monitor=True, anomaly_rate=rate)
    records = engine.feed(pairs([*noise(1500).tolist(), wild])).settlements
    assert [record["anomaly"] for record in records] == [False] * 1500 + [True]


def test_a_rate_that_could_never_fire_is_refused():
    with pytest.raises(streamcp.SettingsError, match="anomaly_rate must be a number from 1e-09 to 1"):
        streamcp.Engine(anomaly_rate=0)


def test_a_state_that_was_saved_with_a_rate_of_zero_opens():
    saved = streamcp.Engine.from_settings(streamcp.Settings(anomaly_rate=0.0, chosen={"anomaly_rate"}))
    assert streamcp.Engine.from_snapshot(saved.snapshot()).settings.anomaly_rate == 1e-9


def test_a_monitor_from_version_2_takes_its_maximum_from_its_window():
    engine = streamcp.Engine.from_snapshot(
        lzma.decompress((grown.FOLDER / "gaps.xz").read_bytes()), anomaly_rate=1e-5
    )
    [record] = engine.observe(1e4, time=grown.at(grown.SAVED_AT))
    assert record["anomaly"]


def test_small_p_values_rank_a_score_among_the_last_two_runs():
    scores, run = np.abs(noise(9000)) * np.exp(np.sin(np.arange(9000) / 400)), 2000
    engine = streamcp.Engine("split", monitor=True, anomaly_rate=1 / run)
    found = [record["p_value"] for record in engine.feed(pairs(scores.tolist())).settlements]
    expected = [1.0]
    for count, score in enumerate(scores[1:], 1):
        window, past = scores[:count][-1000:], scores[max((count - 1) // run - 1, 0) * run : count]
        rank = (1 + (window >= score).sum()) / (len(window) + 1)
        expected.append(past.max() / score / (len(past) + 1) if score > past.max() else rank)
    assert found == pytest.approx(expected)
    assert min(found[run:]) < 1 / run


@pytest.mark.parametrize("tail", ["standard_normal", "standard_cauchy"])
def test_a_small_rate_is_about_kept_and_takes_no_more_memory(tail):
    frame = pl.DataFrame({"forecast": 0.0, "actual": getattr(np.random.default_rng(0), tail)(400_000)})
    usual, rare = (streamcp.Engine("split", monitor=True, anomaly_rate=rate) for rate in (0.01, 2e-4))
    usual.process(frame)
    assert 40 <= rare.process(frame)["anomaly"].sum() <= 80
    assert len(rare.snapshot()) == pytest.approx(len(usual.snapshot()), rel=0.02)


def test_equal_errors_are_neither_anomalies_nor_drift():
    assert not any(record["anomaly"] or record["drift"] for record in settlements(pairs([3] * 3000)))


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_stationary_errors_raise_no_alarm(correlation):
    assert alarms(noise(50_000, correlation)) == []


@pytest.mark.parametrize("method", ["split", "normalized", "auto"])
@pytest.mark.parametrize("factor", [5, 0.1])
def test_a_lasting_change_raises_one_alarm_even_if_the_method_adapts(method, factor):
    [alarm] = alarms(noise(6000, 0.8) * np.repeat([1, factor], 3000), method=method)
    assert 3050 < alarm < 3500


def test_a_long_calm_does_not_dull_the_alarm():
    errors = noise(100_500) * np.repeat([1, 5], [100_000, 500])
    assert alarms(errors)[0] - 100_000 == pytest.approx(alarms(errors[-2500:])[0] - 2000, abs=24)


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("factor", [2, 3])
def test_errors_that_double_are_noticed_within_200_outcomes(factor, correlation):
    [alarm] = alarms(noise(5000, correlation) * np.repeat([1, factor], [3000, 2000]))
    assert 3000 < alarm <= 3200


def test_a_lasting_bias_raises_the_alarm_though_the_errors_are_as_rough_as_before():
    [alarm] = alarms(noise(4000, 0.8) + np.repeat([0, 4], [3000, 1000]))
    assert 3000 < alarm < 3350


def test_two_wild_days_raise_no_alarm():
    assert alarms(noise(4000) * np.repeat([1, 100, 1], [2000, 48, 1952])) == []


def test_a_higher_threshold_waits_longer():
    errors = noise(3000) * np.repeat([1, 5], [2000, 1000])
    assert alarms(errors, drift_threshold=10) < alarms(errors) < alarms(errors, drift_threshold=1000)


def test_errors_that_follow_the_forecasts_size_are_not_drift():
    forecast = np.concatenate([np.tile(np.repeat([10.0, 100], 50), 10), np.repeat([10.0, 100, 10], 1000)])
    assert alarms(forecast * noise(4000) / 10, forecast) == []
    assert alarms(forecast * noise(4000) / 10, 50.0) != []


def test_nights_of_zeros_do_not_hide_a_change():
    forecast = np.tile(np.repeat([0.0, 100], [16, 8]), 200)
    [alarm] = alarms(noise(4800) * (forecast > 0) * np.repeat([1, 5], [3600, 1200]), forecast)
    assert 3600 < alarm < 4300


@pytest.mark.parametrize("broken", [0.0, 100_000.0])
def test_a_forecast_that_breaks_raises_the_alarm(broken):
    forecast = np.repeat([100.0, broken], [2000, 300])
    assert len(alarms(100 + noise(2300) - forecast, forecast)) == 1


def test_forecasts_that_share_an_outcome_count_once():
    errors, time = noise(2500) * np.repeat([1, 5], [2000, 500]), np.repeat(np.arange(2500), 6)
    reissued = alarms(
        np.repeat(errors, 6), columns={"time": time, "issued": time - np.tile(np.arange(6, 0, -1), 2500)}
    )
    assert [row // 6 for row in reissued] == alarms(errors) != []


def test_a_daily_series_needs_fewer_outcomes_than_an_hourly_one():
    errors, steps = noise(1500) * np.repeat([1, 5], [1000, 500]), np.arange(1500) * HOUR
    [hourly], [daily] = (
        alarms(errors, columns={"time": np.datetime64("2020-01-01") + k * steps}) for k in (1, 24)
    )
    assert 0 < daily - 1000 < (hourly - 1000) / 2


@pytest.mark.parametrize("minutes", [1, 5])
def test_a_fast_series_is_judged_by_days_and_not_by_one_morning(minutes):
    hours = np.arange(0, 14 * 24 * 60, minutes) / 60
    columns = {"time": np.datetime64("2020-01-01") + (hours * 60).round().astype(int) * HOUR // 60}
    odd_morning = np.where((hours > 7 * 24) & (hours < 7 * 24 + 12), 5, 1)
    assert alarms(noise(len(hours)) * odd_morning, columns=columns) == []
    [alarm] = alarms(noise(len(hours)) * np.where(hours > 7 * 24, 3, 1), columns=columns)
    assert 18 < hours[alarm] - 7 * 24 < 36


def test_a_classifier_that_goes_wrong_raises_the_alarm():
    random = np.random.default_rng(0)
    chance = random.beta(0.2, 0.2, 12_000)
    flipped = (np.arange(12_000) >= 10_000) & (random.random(12_000) < 0.3)
    frame = pl.DataFrame(
        {"p_0": 1 - chance, "p_1": chance, "actual": (random.random(12_000) < chance) ^ flipped}
    )
    [alarm] = np.flatnonzero(streamcp.Engine("aci", monitor=True).process(frame)["drift"].to_numpy())
    assert 10_000 < alarm < 11_000


def test_a_resumed_monitor_repeats_the_tables_columns():
    events = pairs((noise(1500) * np.repeat([1, 8], [1000, 500])).tolist())
    engine, records = streamcp.Engine("split", monitor=True), []
    for start in range(0, 1500, 37):
        records += engine.feed(events[start : start + 37]).settlements
        engine = streamcp.Engine.from_snapshot(engine.snapshot())
    table = streamcp.Engine("split", monitor=True).process(pl.DataFrame(events))
    assert table.select(records[0].keys()).to_dicts() == records
    assert table["drift"].sum() == 1
