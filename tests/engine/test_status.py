import warnings
from datetime import UTC, datetime, timedelta

import pytest

import streamcp
from tests.made_events import pairs

START = datetime(2024, 1, 1, tzinfo=UTC)


def hour(count, seconds=0):
    return START + timedelta(hours=count, seconds=seconds)


def feed(series, hours, outcomes=None, outcome_series=None, seconds=0):
    for count in range(hours):
        yield {"series": series, "time": hour(count), "forecast": 0}
        if outcomes is None or count < outcomes:
            yield {"series": outcome_series or series, "time": hour(count, seconds), "actual": count % 5}


def warned(events, **settings):
    engine = streamcp.Engine("split", **settings)
    with warnings.catch_warnings(record=True, action="always", category=streamcp.FeedWarning) as caught:
        engine.feed(list(events))
    return engine, [str(warning.message) for warning in caught if warning.category is streamcp.FeedWarning]


def test_status_lists_the_worst_first():
    revision = {"series": "fine", "time": hour(298), "actual": 9}
    engine, _ = warned([*feed("fine", 300), revision, *feed("young", 3), *feed("cut off", 300, 250)])
    table = engine.status()
    assert table["series", "status"].rows() == [("cut off", "stale"), ("young", "warming_up"), ("fine", "ok")]
    assert table["last_forecast", "last_actual", "open", "learned"].row(0) == (hour(299), hour(249), 50, 250)
    assert table["recent_coverage_90", "recent_width_90", "recent_revisions"].row(2) == (0.995, 8, 1)


def test_status_as_of_now():
    engine, _ = warned(feed("a", 300))
    assert [engine.status(now)["status"].item() for now in (hour(301), "2024-06-01")] == ["ok", "stale"]
    with pytest.raises(streamcp.SettingsError, match="now must be a date"):
        engine.status(5)


def test_status_shows_times_as_the_series_have_them():
    engine = streamcp.Engine("split")
    assert engine.status().height == 0
    engine.feed([*pairs([1, 2], series="ticks"), {"series": "timeless", "forecast": 1}])
    assert engine.status().sort("series")["last_forecast"].to_list() == [2, None]
    engine.feed(list(feed("dates", 1)))
    assert engine.status().sort("series")["last_forecast"].to_list() == ["2024-01-01T00:00:00Z", "2", None]


@pytest.mark.parametrize(
    ("events", "shown"),
    [
        (feed("fr", 300, seconds=2), ":00:02Z in series 'fr' has no forecast"),
        (feed("FR", 300, outcome_series="fr"), ":00:00Z in series 'fr' has no forecast"),
        (feed("FR", 300, outcome_series="France"), "in series 'France' has no forecast"),
        (feed("fr", 300, 250), "no outcome had come"),
    ],
)
def test_a_stale_series_is_warned_of_once_with_an_outcome_that_missed_it(events, shown):
    (message,) = warned(events)[1]
    assert "went stale at its forecast for 2024-01-" in message
    assert shown in message


def test_many_stale_series_make_one_warning():
    (message,) = warned(event for name in "abc" for event in feed(name, 300, 250))[1]
    assert message.startswith("series 'a'")
    assert "2 more series" in message


def test_a_revision_that_comes_too_late_is_warned_of():
    engine, messages = warned([*pairs(range(20_000)), {"time": 1, "actual": 5}])
    assert (engine.counts.late, len(messages)) == (1, 1)
    assert "had forgotten 1 " in messages[0]


def test_a_clean_feed_gives_no_warning():
    assert warned(feed("a", 500))[1] == []
