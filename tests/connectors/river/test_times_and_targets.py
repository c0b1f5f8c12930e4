import math
import pickle
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from river import dummy, linear_model, multioutput, preprocessing

import streamcp
from streamcp import EventError
from streamcp_connectors.river import ConformalClassifier, ConformalRegressor, Coverage, progressive_val_score
from tests.connectors.river.scenarios import LastValue

HOURS = [datetime(2024, 3, 4) + timedelta(hours=hour) for hour in range(24 * 40)]
LABELS = (
    np.random.default_rng(0).normal(size=len(HOURS)) * [1 + 9 * (at.hour >= 18) for at in HOURS]
).tolist()


class Zero(LastValue):
    def learn_one(self, x, y):
        pass


@pytest.mark.parametrize("label_has", ["time", "id", "neither"])
def test_with_times_the_intervals_are_the_engines_own(label_has):
    model, engine = ConformalRegressor(Zero(), timezone="Asia/Tokyo"), streamcp.Engine(timezone="Asia/Tokyo")
    waiting = []
    for number, (time, y) in enumerate(zip(HOURS, LABELS, strict=True)):
        x, issued, id = (
            {"name": f"#{number}"},
            time - timedelta(hours=3),
            number if label_has == "id" else None,
        )
        interval = model.predict_one(x, with_interval=True, id=id, time=time, issued=issued)
        assert (interval.lower, interval.upper) == engine.predict(
            0.0, time=time, issued=issued, x={"'name'": None}
        ).bounds
        waiting.append((x, y, id, time))
        if len(waiting) == 3:
            x, y, id, time = waiting.pop(0)
            model.learn_one(x, y, id=id, time=time if label_has == "time" else None)
            engine.observe(y, time=time)
    assert model.pairing.exact == len(HOURS) - 2


def test_training_with_times_learns_the_daily_cycle_one_row_or_many_at_a_time():
    one, many = (ConformalRegressor(linear_model.LinearRegression(intercept_lr=0)) for _ in range(2))
    for time, y in zip(HOURS, LABELS, strict=True):
        one.learn_one({"a": 0.0}, y, time=time)
    many.learn_many(pd.DataFrame({"a": [0.0] * len(HOURS)}), pd.Series(LABELS), time=HOURS)
    one, times = pickle.loads(pickle.dumps(one)), [HOURS[-1] + timedelta(hours=hours) for hours in (9, 21)]
    morning, evening = (
        one.predict_one({"a": 0.0}, True, time=time, issued=HOURS[-1]).width for time in times
    )
    assert evening > 3 * morning
    bounds = many.predict_many(pd.DataFrame({"a": [0.0, 0.0]}), True, time=times, issued=HOURS[-1])
    assert (bounds["upper"] - bounds["lower"]).tolist() == [morning, evening]
    assert one.predict_dist_one({"a": 0.0}, time=times[1], issued=HOURS[-1]).quantile(0.95) > morning


def test_each_forecast_of_one_time_is_scored():
    model = ConformalRegressor(Zero(), method="split", by="lead")
    for lead in (2, 1):
        model.predict_one({}, time=5, issued=5 - lead)
    model.learn_one({}, 1.0, time=5)
    assert model.engine.counts.learned == 2


def test_a_classifier_takes_times():
    model = ConformalClassifier(dummy.PriorClassifier(), 0.8)
    for number, time in enumerate(HOURS[:100]):
        labels = model.predict_one({}, with_set=True, time=time)
        model.learn_one({}, "rain" if number % 20 == 7 else "sun", time=time)
    assert labels == {"sun"}
    assert str(HOURS[99]) in str(model.engine.status().row(0, named=True)["last_actual"])


def test_times_are_never_passed_over_in_silence():
    model = ConformalRegressor(Zero(), method="split")
    for y in LABELS[:50]:
        model.learn_one({}, y)
    model.predict_one({"a": 1})
    assert model.predict_one({"a": 2}, with_interval=True, time=HOURS[0]).width == math.inf
    model.learn_one({"a": 1}, 1.0)
    for keywords in ({}, {"issued": HOURS[0]}):
        with pytest.raises(EventError, match="give time= with every prediction"):
            model.predict_one({}, **keywords)
    model.learn_one({"a": 2}, 1.0, time=HOURS[0])
    model.learn_one({"a": 2}, 2.0, time=HOURS[0])
    assert (model.engine.counts.learned, model.engine.counts.revised) == (1, 1)
    with pytest.raises(EventError, match="two events have the time"):
        model.learn_one({"a": 3}, 9.0, time=HOURS[0])


@pytest.mark.parametrize("delay", [None, 5])
def test_a_multi_output_regressor_gets_an_interval_for_each_target(delay):
    random = np.random.default_rng(0)
    rows = [
        ({"a": a}, {"small": a + random.normal(), "large": 100 * random.normal()})
        for a in random.normal(size=1500).tolist()
    ]
    rows[700][1]["large"] = None
    chain = multioutput.RegressorChain(preprocessing.StandardScaler() | linear_model.LinearRegression())
    model = ConformalRegressor(chain, method="split")
    assert model.predict_one({"a": 0.5}, with_interval=True) == {}
    assert progressive_val_score(rows, model, Coverage(), delay=delay).get() == pytest.approx(0.9, abs=0.02)
    intervals, points = model.predict_one({"a": 1.0}, with_interval=True), model.predict_one({"a": 1.0})
    assert points == chain.predict_one({"a": 1.0})
    assert [intervals[name].width for name in ("small", "large")] == pytest.approx([3.29, 329], rel=0.12)
    assert sorted(model.engine.series) == ["large", "small"]
