import pytest

import streamcp
from tests.made_events import bounds, pairs


def calibrated(level, lower=0, upper=10, **settings):
    engine = streamcp.Engine("cqr", level, **settings)
    engine.feed(pairs([5, 9, 11, -3], lower=lower, upper=upper))
    return engine


@pytest.mark.parametrize(("level", "expected"), [(20, (5, 5)), (40, (1, 9)), (60, (-1, 11)), (80, (-3, 13))])
def test_the_band_moves_by_the_quantile_of_its_scores(level, expected):
    assert bounds(calibrated(level).predict(lower=0, upper=10)) == expected


def test_crossed_inputs_are_swapped():
    assert bounds(calibrated(60, lower=10, upper=0).predict(lower=30, upper=20)) == (19, 31)


def test_a_band_that_shrinks_past_itself_is_empty():
    interval = calibrated(40).predict(lower=0, upper=1)
    assert (interval.status, bounds(interval)) == ("empty", (0.5, 0.5))


def test_signed_scores_move_each_side_alone():
    engine = calibrated(60, signed=True)
    assert bounds(engine.predict(lower=0, upper=10)) == (-3, 11)
    engine.observe(14, time=4)
    assert bounds(engine.predict(lower=0, upper=10)) == (5, 14)


def test_a_forecast_without_a_band_is_refused():
    with pytest.raises(ValueError, match="needs lower"):
        streamcp.Engine("cqr").predict(5.0)
