import numpy as np
import pytest

import streamcp
from streamcp.methods.base.keys import text_key


@pytest.mark.parametrize(
    ("quantiles", "median"),
    [
        ({"10": 1, "50": 2, "90": 9}, 2),
        ({"10": 9, "50": 1, "90": 2}, 2),
        ({0.1: 1, 0.5: 2, 0.9: None}, 2),
        ({"10": 1, "90": "9"}, 5),
    ],
)
def test_without_a_forecast_the_median_is_the_forecast(quantiles, median):
    engine = streamcp.Engine("split", 50)
    records = engine.feed([{"quantiles": quantiles, "actual": 10}] * 3).records
    assert (records[-1]["forecast"], records[-1]["upper_50"]) == (median, 10)


def test_rivals_and_quantiles_reach_the_method_as_items():
    event = {"forecast": 1, "x_a": 2, "rivals": {"lear": 3, "dnn": None}, "quantiles": {"10": 4, "97.5": 5}}
    packed = streamcp.Engine()._fleet.encoder.encode_event(streamcp.events.Renamer().rename(event))
    assert np.frombuffer(packed)[-9:].tolist() == [
        4,
        text_key("a"),
        2,
        -text_key("lear"),
        3,
        0.1,
        4,
        0.975,
        5,
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rivals": {str(n): 1 for n in range(17)}}, "rivals has more than 16"),
        ({"rivals": {"lear": "soon"}}, "rivals.lear must be a number"),
        ({"rivals": [1, 2]}, "rivals must be an object"),
        ({"quantiles": {str(n / 2): 1 for n in range(1, 101)}}, "quantiles has more than 99"),
        ({"quantiles": {"100": 1}}, "a name in quantiles must lie between"),
        ({"quantiles": {"low": 1}}, "a name in quantiles must be a number"),
        ({"quantiles": {"10": 1, "10.0": 2}}, "twice"),
        ({"quantiles": {"10": 1e200}}, "quantiles.10 must lie between"),
        ({"quantiles": {"10": 1, "20": 2}, "forecast": None}, "must include the median"),
    ],
)
def test_bad_entries_are_refused_and_change_nothing(change, cause):
    engine = streamcp.Engine()
    batch = engine.feed([{"forecast": 1, **change}])
    assert cause in batch.refusals[0][1].cause
    assert engine.series == []
