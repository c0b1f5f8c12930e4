import json
from datetime import datetime, timedelta

import pytest

import streamcp
from streamcp.state import lock_state

pytestmark = pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")
START = datetime(2024, 3, 1)


def events(series, hours, with_actuals):
    for hour in range(hours):
        event = {"series": series, "time": START + timedelta(hours=hour), "forecast": 0}
        yield event | ({"actual": 1} if hour < with_actuals else {})


@pytest.fixture
def status(command):
    def run(*arguments, **series):
        engine = streamcp.Engine("split")
        for name, (hours, with_actuals) in series.items():
            engine.feed(list(events(name, hours, with_actuals)))
        engine.save("s")
        with lock_state("s"):
            return command("status", "--state", "s", *arguments)[:2]

    return run


def test_the_worst_series_come_first_and_a_stale_one_sets_the_exit_status(status):
    code, out = status(a=(300, 299), b=(3, 3), c=(900, 300))
    rows = [line.split() for line in out.splitlines()]
    assert [row[:2] for row in rows[3:6]] == [["c", "stale"], ["b", "warming_up"], ["a", "ok"]]
    assert rows[5][2:10] == ["2024-03-13", "11:00", "2024-03-13", "10:00", "1", "299", "100%", "2.000"]
    assert "3 series: 1 stale, 1 warming up, 1 ok." in out
    assert code == 1
    assert status("a", a=(300, 299), c=(900, 300))[0] == 0


def test_json_has_an_object_for_each_series(status):
    code, out = status("--json", "--top", "1", a=(300, 299), b=(300, 300))
    first, second = json.loads(out)
    assert (code, first["open"], second["learned"], first["recent_coverage_90"]) == (0, 1, 300, 1)
    assert first["last_actual"] == "2024-03-13T10:00:00+00:00"


@pytest.mark.parametrize(
    ("now", "code"), [("2024-03-13T13:00Z", 0), ("2024-05-01", 1), ("now", 1), ("7", 2), ("soon", 2)]
)
def test_a_feed_that_has_stopped_altogether_is_stale_as_of_now(status, now, code):
    assert status("--now", now, a=(300, 300))[0] == code


def test_a_fleet_is_told_in_a_screenful(status):
    _, out = status(**{f"meter{n}": (1, 1) for n in range(2000)})
    assert len(out.splitlines()) < 40
    assert "2,000 series: 2,000 warming up." in out
