import math

import pytest

import streamcp
from tests.made_events import after, bounds, pairs


@pytest.mark.parametrize(
    ("errors", "level", "forecast", "expected"),
    [
        ([1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 8, 9, 10, 11, 12, 15], 90, 100, (88, 112)),
        (range(1, 10), 80, 0, (-8, 8)),
        (range(1, 10), 0.8, 0, (-8, 8)),
        (range(1, 10), 30, 0, (-3, 3)),
        (range(1, 40), 97.5, 0, (-39, 39)),
        (range(1, 9), 90, 0, (-math.inf, math.inf)),
    ],
)
def test_textbook_intervals(errors, level, forecast, expected):
    assert bounds(after(errors, level).predict(forecast, time=99)) == expected


def test_the_rank_is_exact_at_every_level_and_size():
    levels = range(2, 100, 2)
    for n, record in enumerate(streamcp.Engine("split", levels).run(pairs(range(1, 200)))):
        for level in levels:
            rank = -(-(n + 1) * level // 100)
            assert record[f"upper_{level}"] == (rank if rank <= n else math.inf)


def test_a_fractional_level_keeps_its_name():
    record = after(range(1, 40), 97.5).feed([{"time": 40, "forecast": 0}]).records[0]
    assert record == {"time": 40, "forecast": 0, "lower_97.5": -39, "upper_97.5": 39, "n": 39, "status": "ok"}


def test_signed_errors_give_each_tail_half():
    interval = after([-4, -2, -1, 0, 1, 2, 3, 5, 9], (60, 80, 90), signed=True).predict(100, time=10)
    assert interval.lower == {60: 98, 80: 96, 90: -math.inf}
    assert interval.upper == {60: 105, 80: 109, 90: math.inf}
    assert interval.status == "warming_up"


def test_the_oldest_score_leaves_a_full_window():
    assert bounds(after([100, *range(1, 10)], window=9).predict(0, time=11)) == (-9, 9)


def test_groups_are_calibrated_apart():
    engine = streamcp.Engine("split", 80)
    engine.feed(pairs([1, 2, 3, 4], group="low") + pairs([10, 20, 30, 40], start=5, group="high"))
    assert [engine.predict(0, time=9, group=group).upper[80] for group in ("low", "high")] == [4, 40]


def test_a_window_that_can_never_bound_the_level_is_refused():
    with pytest.raises(streamcp.SettingsError, match="too small for level 95: it needs 39"):
        streamcp.Engine("split", 95, window=38, signed=True)
