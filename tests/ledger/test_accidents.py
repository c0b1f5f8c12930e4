from dataclasses import replace

import numpy as np
import pytest

import streamcp
from tests.accidents import DAY, ONSET, Feed, days, moment

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module", params=[False, True], ids=["one step", "day-ahead"])
def feed(request):
    return Feed.clean(request.param)


@pytest.fixture(scope="module")
def clean(feed):
    return feed.play()


def assert_as_good(played, clean, hours, most):
    assert played.coverage(hours) >= min(0.9, clean.coverage(hours)) - 0.04
    assert played.winkler(hours) <= most * clean.winkler(hours)


@pytest.mark.parametrize("method", ["auto", "normalized"])
@pytest.mark.parametrize(("wait", "factor"), [(3, 0), (30 * DAY, 0.95)], ids=["placeholders", "settlement"])
def test_intervals_aim_at_the_final_value(feed, method, wait, factor):
    played = feed.read((0, factor * feed.actual), (wait, feed.actual)).play(method)
    assert_as_good(played, feed.read((wait, feed.actual)).play(method), days(20, 120), 1.15)
    assert played.engine.counts.late == 0


@pytest.mark.parametrize("method", ["auto", "split"])
@pytest.mark.parametrize("first", [0, 0.9], ids=["a placeholder", "lower still"])
def test_intervals_aim_at_the_last_of_several_revisions(feed, method, first):
    played = feed.read((0, first * feed.actual), (3, 0.95 * feed.actual), (20 * DAY, feed.actual)).play(
        method
    )
    assert_as_good(played, feed.read((3, feed.actual)).play(method), days(0, 100), 1.1)


def test_readings_are_held_back_only_while_revisions_are_routine(feed, clean):
    played = feed.read((0, feed.scaled(days(-30, 20), 0)), (5, feed.only(days(-30, 20)))).play()
    assert_as_good(played, feed.read((5, feed.actual)).play(), days(-15, 20), 1.15)
    assert_as_good(played, clean, days(30, 60), 1.1)


@pytest.mark.parametrize("method", ["auto", "split"])
def test_provisional_readings_show_a_real_change_at_once(feed, method):
    shifted = replace(feed, actual=feed.actual + 100 * (np.arange(len(feed.actual)) >= ONSET))
    first = shifted.actual + np.random.default_rng(0).normal(0, 8, len(feed.actual))
    played = shifted.read((0, first), (30 * DAY, shifted.actual)).play(method)
    assert_as_good(played, shifted.read((0, first)).play(method), days(5, 30), 1.1)


def test_one_restatement_changes_nothing_for_the_readings_after_it(feed, clean):
    low = days(-45, 0)
    restated = [(ONSET + 0.3, {"time": moment(hour), "actual": feed.actual[hour]}) for hour in low]
    played = replace(feed.read((0, feed.scaled(low, 0.97))), extra=restated).play()
    assert_as_good(played, clean, days(2, 50), 1.1)


def test_slight_revisions_hold_nothing_back(feed, clean):
    played = feed.read((0, feed.actual + 0.3), (20 * DAY, feed.actual)).play()
    assert_as_good(played, clean, days(0, 100), 1.02)


@pytest.mark.parametrize(("factor", "length"), [(1000, 1), (0.001, 3), (1.15, 1), (10, 6)])
def test_a_correction_undoes_the_damage(feed, clean, factor, length):
    wrong = days(0, length)
    played = feed.read((0, feed.scaled(wrong, factor)), (2 * DAY, feed.only(wrong))).play()
    assert_as_good(played, clean, days(4 + length, 30), 1.05)


@pytest.mark.parametrize(("factor", "length"), [(1000, 1), (0, 2), (1000, 10)])
def test_an_absurd_stretch_leaves_no_mark(feed, clean, factor, length):
    played = feed.read((0, feed.scaled(days(0, length), factor))).play()
    assert_as_good(played, clean, days(length + 3, 40), 1.1)


def test_an_absurd_stretch_does_not_make_the_next_ones_credible(feed, clean):
    wrong = np.concatenate([days(0, 2), days(11, 12), days(20, 21)])
    played = feed.read((0, feed.scaled(wrong, 1000))).play()
    assert max(played.winkler(days(day, day + 1)) for day in range(30)) < 6 * clean.winkler(days(0, 30))


def test_an_absurd_stretch_leaves_no_mark_when_it_arrives_out_of_order(feed, clean):
    wrong, last = feed.scaled(days(0, 1), 1000), np.arange(len(feed.actual)) == ONSET + DAY - 1
    early, rest = np.where(last, wrong, np.nan), np.where(last, np.nan, wrong)
    held = np.isnan(feed.only(days(0, 1)))
    played = feed.read((0, np.where(held, wrong, early)), (30, np.where(held, np.nan, rest))).play()
    assert_as_good(played, clean, days(5, 40), 1.1)


@pytest.mark.parametrize("factor", [200, 1 / 200])
def test_bursts_that_keep_coming_are_learned(factor):
    hours, engine = np.arange(8000), streamcp.Engine()
    errors = np.random.default_rng(0).normal(size=len(hours)) * np.where(hours % 400 >= 300, factor, 1)
    events = [{"time": int(hour), "forecast": 0, "actual": errors[hour]} for hour in hours]
    assert min(record["n"] for record in engine.feed(events).records[4000:]) > 300


@pytest.mark.parametrize("factor", [0.001, 1000])
def test_a_new_unit_is_learned_within_a_week(feed, factor):
    units = np.where(np.arange(len(feed.actual)) < ONSET, 1, factor)
    played = feed.mapped(lambda values: units * values).play()
    assert_as_good(played, feed.mapped(lambda values: factor * values).play(), days(7, 40), 1.4)


@pytest.mark.parametrize(("length", "error"), [(13, 365), (5, -3650), (80, 3650), (2, 20)])
def test_a_wrong_clock_passes(feed, clean, length, error):
    errors = error * DAY * np.isin(np.arange(len(feed.actual)), days(0, length))
    played, hours = replace(feed, clock_error=errors).play(), days(length + 14, 120)
    assert_as_good(played, clean, hours, 1.1)
    assert set(played.status[hours]) == {"ok"}


def test_forecasts_that_were_replaced_teach_nothing(feed, clean):
    played = replace(feed, drafts={hour: feed.forecast[hour] / 1000 for hour in days(0, 1)}).play()
    assert_as_good(played, clean, days(1, 14), 1.02)
    assert played.engine.counts.replaced == DAY


def test_history_that_comes_after_going_live_is_learned_in_order(feed, clean):
    history = [feed.forecast_event(hour)[1] | {"actual": feed.actual[hour]} for hour in range(ONSET)]
    played = replace(feed, first_hour=ONSET, extra=[(ONSET + 240.3, event) for event in history]).play()
    assert_as_good(played, clean, days(12, 40), 1.05)
    assert played.engine.counts.learned == len(feed.actual)


def test_when_actuals_stop_the_records_say_so_and_still_cover(feed):
    starts = (-50, 0, 50)
    played = feed.read((0, feed.scaled([days(start, start + 30) for start in starts], np.nan))).play()
    silent = np.concatenate([days(start + 3, start + 30) for start in starts])
    assert set(played.status[silent]) == {"stale"}
    assert set(played.status[days(33, 50)]) == {"ok"}
    assert played.coverage(silent) >= 0.8


@pytest.mark.parametrize("corrected", [[ONSET], []])
def test_a_code_for_missing_leaves_no_negative_bounds(feed, corrected):
    counts = feed.mapped(lambda values: np.maximum(values - 800, 0))
    first = np.where(np.arange(len(feed.actual)) == ONSET, -9999, counts.actual)
    played = counts.read((0, first), (2 * DAY, counts.only(corrected))).play()
    assert played.bounds[0, days(5, 100)].min() == 0


def test_saving_and_batches_change_nothing_through_every_accident(feed):
    first = feed.scaled([*days(-60, -55), *days(-20, 0)], 0) * np.where(
        np.isnan(feed.only(days(20, 21))), 1, 1000
    )
    errors = 365 * DAY * np.isin(np.arange(len(feed.actual)), days(40, 45))
    troubled = replace(feed.read((0, first), (7, feed.only(days(-20, 0)))), clock_error=errors)
    events = [event | {"x": {"odd": place % 2}} for place, event in enumerate(troubled.events())]
    whole, resumed, records = streamcp.Engine(), streamcp.Engine(), []
    for start in range(0, len(events), 173):
        records += resumed.feed(events[start : start + 173]).records
        resumed = streamcp.Engine.from_snapshot(resumed.snapshot())
    assert records == whole.feed(events).records


@pytest.mark.parametrize("has_outcome", [lambda day, hour: day % 7 < 5, lambda day, hour: 8 <= hour < 17])
def test_weekends_and_nights_without_events_are_not_stale(has_outcome):
    hours = [hour for hour in range(60 * DAY) if has_outcome(*divmod(hour, DAY))]
    events = [{"time": moment(hour), "forecast": 0, "actual": hour % 5} for hour in hours]
    assert {record["status"] for record in streamcp.Engine("split").feed(events).records[20:]} == {"ok"}


def test_outcomes_that_always_come_once_a_month_stop_being_stale():
    engine, statuses = streamcp.Engine("split"), []
    for hour in range(150 * DAY):
        statuses.append(engine.predict(0, time=moment(hour)).status)
        if hour % (30 * DAY) == 30 * DAY - 1:
            engine.feed([{"time": moment(hour - age), "actual": age % 5} for age in range(30 * DAY)])
    assert set(statuses[70 * DAY :]) == {"ok"}


@pytest.mark.parametrize("mistake", [{"series": "fr"}, {"lag": 1 / 60}])
def test_outcomes_that_never_meet_their_forecasts_make_the_records_stale(mistake):
    engine = streamcp.Engine("split")
    for hour in range(10 * DAY):
        interval = engine.predict(0, series="FR", time=moment(hour))
        engine.observe(1, series=mistake.get("series", "FR"), time=moment(hour + mistake.get("lag", 0)))
    assert interval.status == "stale"


def test_near_forecasts_are_kept_among_two_weeks_of_leads():
    engine, draw, hits = streamcp.Engine(), np.random.default_rng(1), []
    for hour in range(800):
        forecasts = [{"time": hour + lead, "issued": hour, "forecast": 0} for lead in range(1, 337)]
        nearest, actual = engine.feed(forecasts).records[0], draw.normal(0, 1 if hour < 400 else 5)
        engine.observe(actual, time=hour + 1)
        hits.append(nearest["lower_90"] <= actual <= nearest["upper_90"])
    assert np.mean(hits[600:]) >= 0.85
    assert engine.counts.expired == 0


@pytest.mark.parametrize(("batch", "lost"), [(1, [500]), (1, [500, 501, 502, 900]), (24, [500])])
def test_without_times_a_lost_outcome_is_found(batch, lost):
    feed, engine, hits = Feed.clean(False, length=110), streamcp.Engine(), []
    for hours in np.arange(len(feed.actual)).reshape(-1, batch):
        intervals = [engine.predict(feed.forecast[hour]) for hour in hours]
        hits += [
            one.lower[90] <= feed.actual[hour] <= one.upper[90]
            for one, hour in zip(intervals, hours, strict=True)
        ]
        engine.feed([{"actual": feed.actual[hour]} for hour in hours if hour not in lost])
    assert engine.counts.missing == len(lost)
    assert np.mean(hits[-1000:]) >= 0.86


def test_without_times_a_longer_delay_is_no_loss_even_if_forecasts_lag():
    engine, walk = streamcp.Engine("split"), np.random.default_rng(1).normal(size=2000).cumsum()
    for step in range(1, 1999):
        engine.predict(walk[step - 1])
        if step != 500:
            engine.observe(walk[step - (step > 500)])
    assert engine.counts.missing == 0


def test_without_times_a_longer_delay_is_no_loss_even_if_the_noise_grows_with_it():
    steps = np.random.default_rng(1).normal(size=2000) * np.where(np.arange(2000) < 500, 1, 1.5)
    engine, walk = streamcp.Engine("split"), steps.cumsum()
    for step in range(1, 1999):
        engine.predict(walk[step - 1])
        if step != 500:
            engine.observe(walk[step - (step > 500)])
    assert engine.counts.missing == 0
