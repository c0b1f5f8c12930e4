"""Settings that may change on resuming, and what the saved series then do."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamcp import Engine, Settings, StateError
from streamcp.state.format import decode_state, encode_state
from tests.made_events import after
from tests.state.test_released_day_ahead import opened

PARIS, START = "Europe/Paris", datetime(2024, 3, 15, tzinfo=UTC)  # The clocks go forward on day 16.
SPELLINGS = {
    "local": lambda moment: moment.astimezone(ZoneInfo(PARIS)).replace(tzinfo=None).isoformat(),
    "offset": lambda moment: moment.astimezone(ZoneInfo(PARIS)).isoformat(),
    "naive UTC": lambda moment: moment.replace(tzinfo=None).isoformat(),
    "Z": datetime.isoformat,
    "s": lambda moment: int(moment.timestamp()),
    "ms": lambda moment: 1000 * int(moment.timestamp()),
}


def feed(spelling, first_day, last_day):
    """Day-ahead forecasts, whose errors follow the hour of the day."""

    def at(hour):
        return SPELLINGS[spelling](START + timedelta(hours=hour))

    events = []
    for hour in range(24 * first_day, 24 * last_day):
        if hour % 24 == 9:
            events += [
                {"time": at(hour + lead), "issued": at(hour), "forecast": 100} for lead in range(15, 39)
            ]
        if hour >= 24:
            events.append({"time": at(hour), "actual": 100 + hour % 24 + random.Random(hour).gauss(0, 2)})
    return events


def bounds(records):
    return np.array([(record["lower_90"], record["upper_90"]) for record in records])


@pytest.mark.parametrize("method", ["aci", "auto"])
@pytest.mark.parametrize(
    ("before", "saved", "later", "change"),
    [
        ("local", {}, "offset", {"timezone": PARIS}),
        ("offset", {}, "local", {"timezone": PARIS}),
        ("Z", {}, "local", {"timezone": PARIS}),
        ("naive UTC", {}, "naive UTC", {"timezone": PARIS, "utc": True}),
        ("naive UTC", {}, "offset", {"timezone": "UTC"}),
        ("s", {}, "Z", {"time_unit": "s"}),
        ("s", {"time_unit": "ms"}, "s", {"time_unit": "s"}),
        ("s", {"time_unit": "s"}, "ms", {"time_unit": "ms"}),
    ],
)
def test_a_new_reading_of_times_goes_on_as_if_it_had_always_held(method, before, saved, later, change):
    engine, always = Engine(method, **saved), Engine(method, **change)
    engine.feed(feed(before, 0, 20))
    always.feed(feed(later, 0, 20))
    resumed = Engine.from_snapshot(Engine.from_snapshot(engine.snapshot(), **change).snapshot())
    batch, expected = (each.feed(feed(later, 19, 24)) for each in (resumed, always))
    assert not batch.refusals
    assert {record["status"] for record in batch.records} == {"ok"}
    assert (resumed.counts.learned, resumed.counts.repeated) == (
        always.counts.learned,
        always.counts.repeated,
    )
    np.testing.assert_allclose(
        bounds(batch.records[24:]), bounds(expected.records[24:]), atol=1.5 * (method == "auto")
    )


@pytest.mark.parametrize(
    ("spelling", "saved", "change", "cause"),
    [
        ("naive UTC", {}, {"timezone": PARIS}, "2024-03-31 02:00, which the clocks skip.*--utc"),
        ("local", {"timezone": PARIS}, {"timezone": "Asia/Tokyo"}, "were read as Europe/Paris"),
        ("ms", {}, {"time_unit": "s"}, "not dates in the time unit 's'"),
        ("s", {"time_unit": "s"}, {"time_unit": None}, "cannot become ticks"),
    ],
)
def test_a_reading_that_cannot_be_right_is_refused(spelling, saved, change, cause):
    engine = Engine("split", **saved)
    engine.feed(feed(spelling, 0, 20))
    with pytest.raises(StateError, match=cause):
        Engine.from_snapshot(engine.snapshot(), **change)


def test_version_1_does_not_say_which_times_had_a_zone():
    with pytest.raises(StateError, match="also set utc"):
        opened("aci", timezone=PARIS)
    assert opened("aci", timezone=PARIS, utc=True).counts == opened("aci").counts


def test_a_delay_in_ticks_takes_the_new_unit():
    assert (
        Engine.from_snapshot(after(range(20), delay=120).snapshot(), time_unit="s").settings.delay == "2min"
    )


def test_new_limits_apply_to_new_intervals():
    engine = Engine.from_snapshot(after(range(1, 10), (80,)).snapshot(), limits=(0, None))
    interval = engine.predict(3.0, time=100)
    assert (interval.lower[80], interval.upper[80]) == (0, 11)


def test_only_a_setting_that_was_not_chosen_takes_a_later_default():
    def resumed(engine):
        header, series = decode_state(engine.snapshot())
        header["settings"] |= {"max_open": 77, "window": 500}  # As if those had been the defaults.
        return Engine.from_snapshot(Engine.from_snapshot(b"".join(encode_state(header, series))).snapshot())

    left = resumed(Engine("split")).settings
    assert (left.max_open, left.window, left.chosen) == (Settings.max_open, 500, {"method"})
    assert resumed(Engine("split", max_open=77)).settings.max_open == 77


@pytest.mark.parametrize(
    "levels", [np.float32([0.8, 0.9]), np.float32([0.8, 0.9]).tolist(), np.float16([80, 0.9])]
)
def test_narrow_floats_are_the_levels_that_were_typed(levels):
    engine = after(range(1, 10), levels)
    assert engine.settings.levels == (80, 90)
    assert engine.predict(100.0, time=100).upper == {80: 108, 90: 109}
