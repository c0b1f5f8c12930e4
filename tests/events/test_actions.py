import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp import Engine, EventError, FeedWarning


def pairs(times, series="a"):
    return [{"series": series, "time": time, "forecast": 0, "actual": time % 7} for time in times]


@pytest.mark.parametrize("count", [5, 100])
def test_a_drop_takes_effect_in_its_place_and_gets_no_record(count):
    events = [*pairs(range(count)), {"action": "drop", "series": "a"}, *pairs(range(count))]
    engine = Engine("split")
    batch = engine.feed([*events, *pairs([0], "b"), {"action": "drop", "series": "b", "actual": None}])
    assert [record["n"] for record in batch.records] == [*range(count), *range(count), 0]
    assert count not in batch.sources
    assert (batch.dropped, batch.refusals, engine.series) == (["a", "b"], [], ["a"])
    assert list(Engine("split").run(events)) == batch.records[:-1]


def test_actions_go_by_the_users_names():
    engine = Engine("split", names={"series": "meter", "time": "at"})
    events = [{"meter": 7, "at": 1, "forecast": 0}, {"meter": 7, "at": 1, "action": "retract"}]
    assert engine.feed([*events, {"meter": 7, "action": "drop"}]).refusals == []
    assert engine.series == []


def test_a_feeds_own_action_field_means_nothing():
    engine = Engine("split")
    batch = engine.feed(
        [
            {"action": "drop", "series": "a", "time": 1, "forecast": 0},
            {"action": "retract", "series": "a", "time": 1, "actual": 0},
            {"action": "update", "series": "a", "time": 2, "actual": None},
            {"action": "drop", "time": 2, "actual": None},
        ]
    )
    assert (batch.refusals, engine.counts.learned, engine.counts.missing) == ([], 1, 2)
    by_action = Engine("split", names={"group": "action"})
    by_action.feed([*pairs([1]), {"action": "drop", "series": "a", "time": 2, "actual": None}])
    assert by_action.series == ["a"]


def test_an_action_creates_no_series():
    engine = Engine("split")
    batch = engine.feed([{"action": action, "series": "x", "time": 1} for action in ("retract", "drop")])
    with pytest.warns(FeedWarning, match="no series 'x'"):
        engine.retract(1, 2, series="x")
    assert (batch.refusals, batch.dropped, engine.series) == ([], [], [])


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"action": "drop"}, "must name its series"),
        ({"action": "delete", "series": "a"}, '"retract" or "drop"'),
        ({"action": "drop", "series": ["a"]}, "series must be text"),
        ({"action": "retract", "series": "a"}, "needs the time"),
        ({"action": "retract", "series": "a", "time": []}, "from 1 to"),
        ({"action": "retract", "series": "a", "time": [1, "soon"]}, "not ISO 8601"),
        ({"action": "retract", "series": "a", "time": [1, "2024-01-01"]}, "all be dates"),
        ({"action": "retract", "series": "a", "time": "2024-01-01"}, "mixes dates"),
    ],
)
def test_a_bad_action_is_refused_with_its_position_and_changes_nothing(event, cause):
    engine, clean = Engine("split"), Engine("split")
    clean.feed(pairs(range(6)))
    ((place, error),) = engine.feed([*pairs(range(5)), event, *pairs([5])]).refusals
    assert place == 5
    assert cause in error.cause
    assert engine.snapshot(["a"]) == clean.snapshot(["a"])


def test_a_retraction_cannot_end_before_it_starts():
    with pytest.raises(EventError, match="before its start"):
        Engine("split").retract(5, 4)


def test_drop_takes_one_name_whole():
    engine = Engine("split")
    engine.feed(pairs([1], "ab") + pairs([1], "a"))
    engine.drop("ab")
    assert engine.series == ["a"]


def test_a_logs_backtest_scores_neither_void_actuals_nor_those_of_a_later_series():
    retraction = {"action": "retract", "series": "a", "time": [1, 2, 3]}
    later = [{"series": "a", "time": 2, "actual": 2}, {"series": "a", "time": 3, "actual": 30}]
    anew = [{"action": "drop", "series": "a"}, {"series": "b", "time": 0, "forecast": 0, "actual": 50}]
    result = streamcp.backtest([*pairs(range(5)), retraction, *later, *anew], "split")
    assert result.trials[0].rows["actual"].to_list() == [0, None, None, 30, 4, 50]


def test_retracted_days_no_longer_teach_paths():
    time = np.arange(4 * 200)
    table = pl.DataFrame({"time": time, "issued": time // 4 * 4 - 1, "forecast": 0.0, "actual": np.sin(time)})
    engine = Engine("split", paths=True, memory=20)
    before = engine.process(table[:-4])["path_n"][-1]
    engine.retract(400, 439)
    assert engine.process(table[-4:])["path_n"][-1] == before + 1 - 10
