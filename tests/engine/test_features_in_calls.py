"""`predict` packs plain features by a quicker way than `feed`, and must give the same answers."""

import math
from decimal import Decimal

import numpy as np
import pytest

from streamcp import Engine, EventError


def test_features_of_any_kind_and_order_give_what_events_give():
    rng, called, fed = np.random.default_rng(0), Engine(), Engine()
    odd = [3, True, np.float64(0.5), np.float32(2), None, math.nan, "1.5", Decimal(2), 9e99]
    for time in range(400):
        values = rng.normal(size=40).tolist()
        x = {f"f{place}": values[place] for place in rng.permutation(40 if time % 50 == 49 else 3)}
        x = {} if time % 70 == 69 else x | {"odd": odd[time % len(odd)]}
        interval = called.predict(1.0, time=time, x=x)
        [record] = fed.feed([{"time": time, "forecast": 1.0, "x": x}]).records
        assert interval.bounds == (record["lower_90"], record["upper_90"])
        for engine in (called, fed):
            engine.observe(5 * values[0] + values[-1], time=time)
    assert called.snapshot() == fed.snapshot()


@pytest.mark.parametrize(
    "x", [{"a": math.inf}, {"a": 1e101}, {"a": 10**400}, {"a": ["b"]}, {1: 1.0, "1": 2.0}]
)
def test_bad_features_of_a_known_series_are_refused_and_counted(x):
    engine = Engine()
    engine.predict(1.0)
    with pytest.raises(EventError):
        engine.predict(1.0, x=x)
    assert engine.counts.refused == 1
