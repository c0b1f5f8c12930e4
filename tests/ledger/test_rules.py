import math
from datetime import UTC, datetime, timedelta

import pytest

import streamcp
from tests.made_events import after, bounds, pairs
from tests.sizes import held_bytes

UNBOUNDED = (-math.inf, math.inf)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = datetime(2024, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_a_new_series_or_group_borrows_no_interval():
    engine = streamcp.Engine("split")
    engine.feed(pairs(range(1, 20), series="a"))
    for other in ({"series": "b"}, {"series": "a", "group": "peak"}, {}):
        interval = engine.predict(0, time=20, **other)
        assert (bounds(interval), interval.status) == (UNBOUNDED, "warming_up")


@pytest.mark.parametrize("null", [None, math.nan, math.inf])
def test_a_missing_actual_teaches_nothing_and_a_value_after_it_counts(null):
    engine = after([*range(1, 10), null], levels=80)
    interval = engine.predict(0, time=11)
    assert (bounds(interval), interval.n, engine.counts.missing) == ((-8, 8), 9, 1)
    engine.observe(50, time=10)
    assert engine.predict(0, time=12).n == 10


def test_a_value_counts_long_after_its_forecast_came_with_a_null_actual():
    engine = streamcp.Engine("split")
    for time in range(2000):
        engine.feed([{"time": time + 600, "forecast": 0, "actual": None}])
        if time >= 600:
            engine.observe(1, time=time)
    assert (engine.counts.learned, engine.counts.late) == (1400, 0)


def test_a_null_does_not_erase_a_value():
    engine = after(range(1, 10))
    engine.observe(None, time=9)
    assert bounds(engine.predict(0, time=10)) == (-9, 9)


def test_a_late_outcome_is_judged_against_the_interval_that_was_sent():
    engine = after(range(1, 10), levels=80, method="aci", step=0)
    assert bounds(engine.predict(0, time=10)) == (-8, 8)
    engine.feed(pairs([50] * 30, start=11))
    assert bounds(engine.predict(0, time=41)) == (-50, 50)
    before = engine.counts
    engine.observe(20, time=10)
    assert (engine.counts.learned, engine.counts.hits) == (before.learned + 1, before.hits)


def test_an_outcome_from_after_the_issue_time_is_not_used():
    engine = after(range(1, 10))
    engine.feed([{"time": 20, "issued": 9, "forecast": 0, "actual": 1000}])
    interval = engine.predict(0, time=21, issued=10)
    assert (bounds(interval), interval.status) == ((-9, 9), "ok")


def test_delay_holds_outcomes_back_with_or_without_issued():
    engine = after(range(1, 20), delay=3)
    assert engine.predict(0, time=20).n == 17
    assert engine.predict(0, time=30, issued=21).n == 18


def test_a_forecast_issued_before_what_was_learned_is_late_but_still_teaches():
    engine = after(range(1, 11))
    assert engine.predict(0, time=12, issued=5).status == "late"
    engine.observe(1, time=12)
    assert engine.predict(0, time=13).n == 11


@pytest.mark.parametrize("time", [5, 9])
def test_a_forecast_restated_after_its_outcome_is_late_and_not_learned_again(time):
    engine = after(range(1, 10))
    interval = engine.predict(0.5, time=time)
    assert (interval.status, bounds(interval)) == ("late", (-8.5, 9.5))
    assert engine.predict(0, time=10).n == 9


def test_an_outcome_that_comes_first_waits_for_its_forecast():
    engine = after(range(1, 9))
    engine.observe(1000, time=9)
    first = engine.predict(0, time=9)
    assert (bounds(first), first.status) == (UNBOUNDED, "warming_up")
    assert bounds(engine.predict(0, time=10)) == (-1000, 1000)


def test_redelivery_changes_nothing():
    engine = streamcp.Engine("split", 80)
    records = engine.feed([event for event in pairs(range(1, 10)) for _ in range(2)]).records
    assert records[::2] == records[1::2]
    interval = engine.predict(0, time=10)
    assert (bounds(interval), interval.n) == ((-8, 8), 9)


@pytest.mark.parametrize("already_used", [False, True])
def test_a_revision_takes_the_old_scores_place(already_used):
    engine = after(range(1, 10))
    if already_used:
        assert bounds(engine.predict(0, time=10)) == (-9, 9)
    engine.observe(0.5, time=9)
    interval = engine.predict(0, time=11)
    assert (bounds(interval), interval.n, engine.counts.revised) == ((-8, 8), 9, 1)


@pytest.mark.parametrize("as_pairs", [False, True])
def test_one_outcome_settles_every_horizon(as_pairs):
    engine = streamcp.Engine("split")
    for time in range(1, 10):
        outcome = {"time": time, "actual": 0}
        forecasts = [
            {"time": time, "horizon": 1, "forecast": 1},
            {"time": time, "horizon": 24, "forecast": 10},
        ]
        engine.feed([event | outcome for event in forecasts] if as_pairs else [*forecasts, outcome])
    assert bounds(engine.predict(0, time=10, horizon=1)) == (-1, 1)
    assert bounds(engine.predict(0, time=10, horizon="24")) == (-10, 10)
    assert (engine.counts.late, engine.counts.repeated) == (0, 0)


def test_by_lead_keeps_a_window_for_each_lead():
    engine = streamcp.Engine("split", by="lead")
    for now in range(20):
        engine.observe(0, time=now)
        near, far = (engine.predict(lead, time=now + lead, issued=now) for lead in (1, 5))
    assert (bounds(near), bounds(far)) == ((0, 2), (0, 10))


def test_slow_meters_are_all_learned():
    engine, quarter = streamcp.Engine("aci"), timedelta(minutes=15)
    for day in range(33):
        now = START + timedelta(days=day)
        for step in range(96):
            if day < 30:
                engine.predict(0, time=now + (96 + step) * quarter, issued=now)
            if day >= 3:
                engine.observe(step, time=now + (step - 192) * quarter)
    assert (engine.counts.learned, engine.counts.expired, engine.counts.late) == (30 * 96, 0, 0)


def test_two_spellings_of_one_instant_match():
    engine = streamcp.Engine("split")
    engine.predict(0, time="2024-03-01T13:00:00+01:00")
    engine.observe(1, time="2024-03-01T12:00:00Z")
    assert engine.counts.learned == 1


@pytest.mark.parametrize("wrong", [{5}, {0}, {300}, set(range(300, 324)), set(range(0, 1300, 40))])
@pytest.mark.parametrize("with_issued", [False, True])
def test_times_in_the_wrong_year_stall_nothing(wrong, with_issued):
    times = [(START + n * HOUR).replace(year=2204 if n in wrong else 2024) for n in range(2300)]
    events = [
        {"time": time, "issued": time - HOUR if with_issued else None, "forecast": 0, "actual": 1}
        for time in times
    ]
    engine = streamcp.Engine("split", window=5000)
    last = engine.feed(events).records[-1]
    assert engine.counts.learned == 2300
    assert last["n"] >= 2299 - len(wrong)
    assert last["status"] == "ok"


@pytest.mark.parametrize(
    ("step", "settings", "remembered"),
    [(HOUR, {}, 62 * 24), (HOUR / 12, {}, 4400), (24 * HOUR, {}, 200), (HOUR, {"memory": 300}, 300)],
)
def test_recent_times_are_remembered_and_older_events_are_late(step, settings, remembered):
    engine = streamcp.Engine("aci", window=10_000, **settings)
    events = [{"time": START + n * step, "forecast": 0, "actual": n % 17} for n in range(7000)]
    first = engine.feed(events).records
    again = engine.feed(events).records
    assert again[-remembered:] == first[-remembered:]
    assert {record["status"] for record in again[: -remembered * 5 // 4 - 32]} == {"late"}
    assert engine.counts.learned == engine.predict(0, time=START + 7000 * step).n == 7000


def test_a_revision_past_the_history_makes_the_series_remember_longer():
    engine, late = streamcp.Engine("split"), []
    for day in range(1500):
        engine.feed([{"time": START + day * 24 * HOUR, "forecast": 0, "actual": 1}])
        if day >= 400:
            engine.observe(1.01, time=START + (day - 400) * 24 * HOUR)
        late.append(engine.counts.late)
    assert 0 < late[700] == late[-1] <= 200
    assert engine.counts.revised == 1100 - late[-1]


@pytest.mark.parametrize(
    ("strays", "is_larger_at_first"), [([10], False), ([10, 10], False), ([10, 11], True)]
)
def test_a_stray_old_actual_takes_no_memory_and_a_few_take_it_only_for_a_while(strays, is_larger_at_first):
    steady, troubled, sizes = streamcp.Engine("aci"), streamcp.Engine("aci"), []
    for first, last in ((0, 400), (400, 800), (800, 1700)):
        events = [
            {"time": START + n * HOUR, "forecast": 0, "actual": n * n % 101}
            for n in range(24 * first, 24 * last)
        ]
        steady.feed(events)
        troubled.feed(events + [{"time": START + n * HOUR, "actual": 1} for n in strays if not first])
        sizes.append(held_bytes(troubled) / held_bytes(steady))
    assert (sizes[1] > 1.5, sizes[2] > 1.5) == (is_larger_at_first, False)


def test_times_that_were_never_seen_are_learned_however_old_and_only_once():
    engine = streamcp.Engine("split", window=10_000, memory=50)
    old, gap, rest = pairs([1] * 300), pairs([1] * 20, start=1001), pairs([1] * 700, start=301)
    engine.feed(rest + pairs([1] * 1000, start=1021))
    for _ in range(2):
        engine.feed(old + gap + pairs([1] * 500, start=2021))
    assert engine.counts.learned == engine.predict(0, time=2521).n == 2520


def test_a_backfill_that_knows_the_future_stays_marked_late():
    engine = streamcp.Engine("split")
    events = [{"time": time, "issued": time - 1, "forecast": 0, "actual": 1} for time in range(6100)]
    engine.feed(events[6000:])
    assert {record["status"] for record in engine.feed(events[:6000]).records} == {"late"}


def test_a_second_value_replaces_an_open_forecast_unless_an_outcome_came_between():
    engine = after(range(1, 10))
    drafts = [{"time": 10, "forecast": 1000}, {"time": 10, "forecast": 0}]
    first, again = engine.feed(drafts).records, engine.feed(drafts).records
    engine.feed([{"time": 11, "forecast": 1}, {"time": 10, "actual": 2}, {"time": 11, "forecast": 0}])
    engine.observe(3, time=11)
    interval = engine.predict(0, time=12)
    assert first == again
    assert (bounds(interval), interval.n, engine.counts.replaced) == ((-9, 9), 12, 1)


def test_an_open_forecast_outlives_the_memory_and_can_then_be_revised():
    engine = streamcp.Engine("split", 99.9, window=5000, memory=200)
    engine.predict(0, time=0)
    engine.feed(pairs([1] * 1000))
    engine.observe(7, time=0)
    assert bounds(engine.predict(0, time=1001)) == (-7, 7)
    engine.feed(pairs([1] * 150, start=1002))
    engine.observe(9, time=0)
    assert bounds(engine.predict(0, time=2000)) == (-9, 9)
    assert (engine.counts.learned, engine.counts.revised, engine.counts.late) == (1151, 1, 0)


@pytest.mark.parametrize(
    "event", [{"forecast": 0}, {"actual": 0}, {"forecast": 0, "actual": 0, "issued": -1}]
)
def test_past_the_limit_the_oldest_expire_with_a_warning(event):
    engine = streamcp.Engine("split")
    engine.feed([{"time": time, **event} for time in range(200_000)])
    assert engine.counts.expired == 0
    with pytest.warns(streamcp.ExpiryWarning, match="200,000"):
        engine.feed([{"time": time, **event} for time in range(200_000, 200_010)])
    assert engine.counts.expired == 10


@pytest.mark.filterwarnings("ignore::streamcp.ExpiryWarning")
def test_the_newest_forecasts_survive_expiry():
    engine = streamcp.Engine("split", 50, max_open=3)
    engine.feed([{"time": time, "forecast": 10 * time} for time in range(1, 6)])
    engine.feed([{"time": time, "actual": 10 * time + 1} for time in range(1, 6)])
    assert engine.counts.learned == 3
    assert bounds(engine.predict(0, time=6)) == (-1, 1)


@pytest.mark.filterwarnings("ignore::streamcp.ExpiryWarning")
def test_overdue_forecasts_expire_first_and_then_those_furthest_ahead():
    engine = streamcp.Engine("split", 50, max_open=3)
    engine.predict(0, time=1, issued=0)
    engine.feed([{"time": time, "issued": 10, "forecast": 0} for time in range(11, 16)])
    engine.feed([{"time": time, "actual": time} for time in (11, 12, 13)])
    assert (engine.counts.expired, engine.counts.learned) == (3, 3)


@pytest.mark.filterwarnings("ignore::streamcp.ExpiryWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"time": n, "forecast": 0, "actual": n % 7},
        lambda n: {"time": -n, "forecast": 0, "actual": n % 7},
        lambda n: {"time": n, "forecast": 0, "actual": None},
        lambda n: {"time": n, "forecast": 0},
        lambda n: {"time": n, "actual": 0},
        lambda n: {"time": n, "actual": None},
        lambda n: {"forecast": 0, "actual": n % 7},
        lambda n: {"forecast": 0},
    ],
)
def test_memory_levels_off(make):
    engine = streamcp.Engine("aci", max_open=500, memory=200)
    engine.feed([make(n) for n in range(20_000)])
    size = held_bytes(engine)
    engine.feed([make(n) for n in range(20_000, 60_000)])
    assert held_bytes(engine) <= 1.01 * size


def test_without_times_an_outcome_settles_the_oldest_open_forecast():
    engine = streamcp.Engine("split", 50)
    engine.observe(99)
    for forecast in (10, 20, 30):
        engine.predict(forecast)
    engine.feed([{"forecast": 40, "actual": 41}, {"forecast": 40, "actual": 41}])
    for actual in (11, None, 31):
        engine.observe(actual)
    interval = engine.predict(0)
    assert (bounds(interval), interval.n) == ((-1, 1), 4)
    assert (engine.counts.late, engine.counts.repeated) == (1, 0)


def test_limits_clip_bounds_and_outcomes_beyond_them_do_not_widen_the_rest():
    engine = streamcp.Engine("aci", limits=(0, 100))
    assert bounds(engine.predict(5, time=-1)) == (0, 100)
    events = [
        {"time": t, "forecast": 50 * (t % 2), "actual": 50 + t % 5 if t % 2 else -1} for t in range(3000)
    ]
    last = engine.feed(events).records[-1]
    assert last["status"] == "ok"
    assert last["upper_90"] <= 54
    assert engine.counts.hits[90] <= 1500


def test_too_many_labels_or_forecasts_for_one_time_are_refused():
    engine = streamcp.Engine("split")
    batch = engine.feed([{"time": n, "group": n, "forecast": 0} for n in range(10_001)])
    assert [(place, "10,000 pairs" in error.cause) for place, error in batch.refusals] == [(10_000, True)]
    batch = engine.feed([{"series": "b", "time": 1, "forecast": n} for n in range(10_001)])
    assert [(place, "for this time" in error.cause) for place, error in batch.refusals] == [(10_000, True)]
    batch = engine.feed([{"series": "c", "time": 20_000, "issued": n, "forecast": 0} for n in range(10_001)])
    assert [(place, "for this time" in error.cause) for place, error in batch.refusals] == [(10_000, True)]


@pytest.mark.parametrize("method", ["aci", "auto"])
def test_a_series_gives_back_the_room_that_a_run_of_nulls_took(method):
    steady, troubled, unforgetting = (streamcp.Engine(method, memory=memory) for memory in (200, 200, 10_000))
    errors = [time * time % 101 for time in range(6000)]
    events = pairs(errors[:100] + [None] * 1500 + errors[1600:])
    # Two forecasts for each time, with outcomes five steps late, so that open ones are moved too.
    events = [
        each
        for event, earlier in zip(events[5:], events, strict=False)
        for each in (
            {"time": event["time"], "forecast": 0, "issued": event["time"] - 5},
            {"time": event["time"], "forecast": 1, "issued": event["time"] - 4},
            {"time": earlier["time"], "actual": earlier["actual"]},
        )
    ]
    assert troubled.feed(events).records == unforgetting.feed(events).records
    steady.feed([event | {"actual": 1} if event.get("actual", 0) is None else event for event in events])
    assert held_bytes(troubled) < 1.15 * held_bytes(steady)
