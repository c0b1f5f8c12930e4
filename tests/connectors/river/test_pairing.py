"""Labels find their predictions. A wrong pairing shows as lost coverage or as extra width."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from river import (
    compose,
    dummy,
    feature_extraction,
    linear_model,
    metrics,
    model_selection,
    preprocessing,
    stats,
)

from streamcp import EventError, ExpiryWarning
from streamcp_connectors.river import (
    ConformalRegressor,
    Coverage,
    PairingWarning,
    Width,
    progressive_val_score,
)
from tests.connectors.river.scenarios import ARRIVALS, FEATURES, LastValue, play

SCALERS = {
    "standard": preprocessing.StandardScaler,
    "min-max": preprocessing.MinMaxScaler,
    "adaptive": preprocessing.AdaptiveStandardScaler,
}
pytestmark = pytest.mark.filterwarnings(
    "ignore::streamcp_connectors.river.PairingWarning", "error::streamcp.errors.FeedWarning"
)


def wrapper(**settings):
    return ConformalRegressor(LastValue(), **{"method": "split", **settings})


@cache
def with_ids(features, arrivals, signal=0):
    return play(wrapper(), features, arrivals, ids=True, signal=signal)


def assert_as_good_as_ids(model, features, arrivals, *, signal=0, slack=0.02, wider=1.1, **more):
    coverage, width = play(model, features, arrivals, signal=signal, **more)
    best_coverage, best_width = with_ids(features, arrivals, signal)
    assert coverage > best_coverage - slack
    assert width < wider * best_width


@pytest.mark.parametrize("arrivals", ARRIVALS)
def test_ids_pair_labels_whatever_the_features_and_order(arrivals):
    coverage, width = play(wrapper(), "none", arrivals, ids=True, signal=100, steps=4000)
    assert coverage == pytest.approx(0.9, abs=0.04)
    assert width < 25  # A wrong pair would be off by about 100.


@pytest.mark.parametrize("arrivals", ARRIVALS)
def test_copies_of_distinct_features_pair_exactly_as_ids_do(arrivals):
    assert play(wrapper(), "unique", arrivals, signal=100) == with_ids("unique", arrivals, 100)


@pytest.mark.parametrize("arrivals", ["late", "shuffled"])
def test_a_scaler_inside_the_wrapper_changes_nothing(arrivals):
    model = ConformalRegressor(preprocessing.StandardScaler() | LastValue(), method="split")
    assert play(model, "unique", arrivals) == with_ids("unique", arrivals)


@pytest.mark.parametrize("arrivals", ["prompt", "late", "daily"])
@pytest.mark.parametrize("features", ["hour", "few", "none"])
def test_recurring_features_pair_by_order(features, arrivals):
    assert_as_good_as_ids(wrapper(), features, arrivals, wider=1.15)


@pytest.mark.parametrize("arrivals", ["late", "daily", "lossy"])
@pytest.mark.parametrize("features", ["unique", "walk", "trend", "hour"])
@pytest.mark.parametrize("scaler", SCALERS)
def test_labels_in_order_pair_behind_a_scaler(scaler, features, arrivals):
    assert_as_good_as_ids(
        SCALERS[scaler]() | wrapper(), features, arrivals, wider=2 if scaler == "min-max" else 1.25
    )


@pytest.mark.parametrize("arrivals", ["prompt", "late", "daily", "lossy", "sampled"])
@pytest.mark.parametrize("scaler", ["standard", "min-max"])
def test_a_few_scaled_features_find_the_very_prediction(scaler, arrivals):
    assert_as_good_as_ids(SCALERS[scaler]() | wrapper(), "unique", arrivals, signal=10, wider=1.25)


@pytest.mark.parametrize("features", ["few", "none"])
def test_shuffled_labels_that_cannot_be_told_apart_still_cover(features):
    assert_as_good_as_ids(wrapper(), features, "shuffled", slack=0.03, wider=1.25)


@pytest.mark.parametrize("features", ["unique", "trend"])
def test_shuffled_labels_behind_a_scaler_never_run_out_of_predictions(features):
    model = wrapper()
    coverage, width = play(preprocessing.StandardScaler() | model, features, "shuffled", steps=6000)
    assert coverage > 0.88
    assert width < 22
    assert model.pairing.unmatched == 0


@pytest.mark.parametrize("arrivals", ["prompt", "late"])
@pytest.mark.parametrize(
    ("features", "with_interval"), [("unique", False), ("unique", True), ("none", False)]
)
def test_asking_twice_is_one_event(features, arrivals, with_interval):
    model = wrapper()
    assert_as_good_as_ids(model, features, arrivals, ask=lambda m, x: m.predict_one(x, with_interval))
    assert 0.9 * 1500 < model.engine.counts.learned <= 1500


def scaled_if(scaled, model):
    return preprocessing.StandardScaler() | model if scaled else model


def trained(model, steps, predicts=False):
    rng = np.random.default_rng(1)
    history = rng.normal(size=steps).cumsum()
    for y in history - history[-1]:
        x = FEATURES["unique"](rng, 0, y)
        if predicts:
            model.predict_one(x)
        model.learn_one(x, y)
    return model


class AsksAgain:
    def learn_one(self, x, y, **kwargs):
        self.predict_one(x, **kwargs)
        super().learn_one(x, y, **kwargs)


class Logged(AsksAgain, ConformalRegressor):
    pass


class LoggedPipeline(AsksAgain, compose.Pipeline):
    pass


@pytest.mark.parametrize("prompt_pairs", [1, 300])
@pytest.mark.parametrize(("ids", "scaled"), [(True, False), (False, False), (False, True)])
def test_asking_again_just_before_the_label_does_not_hide_the_delay(ids, scaled, prompt_pairs):
    model = trained(scaled_if(scaled, Logged(LastValue(), method="split")), prompt_pairs, predicts=True)
    coverage, width = play(model, "unique", "late", ids=ids, steps=2500)
    assert coverage > 0.87
    assert width < (60 if scaled else 18)


def after(steps):
    return lambda rng, t: t + steps


@pytest.mark.parametrize(
    ("features", "delay", "prompt_pairs"),
    [("unique", 3, 1), ("few", 3, 1), ("walk", 5, 1), ("trend", 5, 1), ("trend", 12, 300)],
)
@pytest.mark.parametrize("inside", [False, True])
def test_asking_again_behind_a_scaler_does_not_hide_a_short_delay(inside, features, delay, prompt_pairs):
    scaler = preprocessing.StandardScaler()
    model = scaler | Logged(LastValue(), method="split") if inside else LoggedPipeline(scaler, wrapper())

    def arrivals(rng, t):
        return t + (1 if t < prompt_pairs else delay)

    assert play(model, features, arrivals, skip=prompt_pairs + 100)[0] > 0.87


def test_always_asking_again_does_not_pass_prompt_labels_off_as_late():
    model = trained(Logged(LastValue(), method="split"), 800, predicts=True)
    assert play(model, "unique", "late", steps=1000, skip=150)[0] > 0.86


@pytest.mark.parametrize("scaler", ["standard", "min-max"])
def test_a_short_delay_that_follows_prompt_labels_is_found_by_order(scaler):
    def arrivals(rng, t):
        return t + (1 if t < 500 else 4)

    coverage, width = play(SCALERS[scaler]() | wrapper(), "trend", arrivals, skip=600)
    assert coverage > 0.87
    assert width < 10


@pytest.mark.parametrize(
    ("features", "scaled", "delay", "asked"),
    [("none", False, 24, 0.9), ("hour", True, 24, 0.9), ("few", False, 50, 0.5), ("trend", True, 50, 0.5)],
)
def test_labels_that_outnumber_alike_predictions_err_wide(features, scaled, delay, asked):
    coverage, _ = play(scaled_if(scaled, wrapper()), features, after(delay), asked=asked, seed=1)
    assert coverage > 0.87


def test_a_model_selector_serves_intervals_that_cover():
    models = [wrapper(), wrapper(window_size=500)]
    selector = model_selection.SuccessiveHalvingRegressor(models, metrics.MAE(), budget=400)

    class Served:
        learn_one = selector.learn_one

        def predict_one(self, x, with_interval):
            return selector.best_model.predict_one(x, with_interval)

    trained(selector, 50)
    assert_as_good_as_ids(Served(), "unique", "late")


def daily_load(steps=1500):
    level = np.random.default_rng(0).normal(size=steps).cumsum()
    return [({"hour": t % 24}, 50 * np.sin(t * np.pi / 12) + level[t]) for t in range(steps)]


class Offset(LastValue):
    """Its one feature, plus its latest error."""

    def learn_one(self, x, y):
        self.last = y - sum(x.values())

    def predict_one(self, x):
        return self.last + sum(x.values())


@pytest.mark.parametrize("method", ["auto", "split"])
@pytest.mark.parametrize("how", [stats.Mean(), stats.EWMean(0.7)], ids=["mean", "recent"])
def test_features_learned_from_the_labels_pair_by_order(how, method):
    def scores(rows):
        steps = feature_extraction.TargetAgg(by="hour", how=how.clone()) | preprocessing.StandardScaler()
        model = steps | ConformalRegressor(linear_model.LinearRegression(intercept_lr=0.1), method=method)
        return progressive_val_score(rows, model, Coverage() + Width(), delay=49).get()

    coverage, width = scores(daily_load())
    best_coverage, best_width = scores([(x, y, {"id": t}) for t, (x, y) in enumerate(daily_load())])
    assert coverage > max(best_coverage - 0.02, 0.85)
    assert width < 1.6 * best_width


def test_features_that_equal_those_of_a_later_prediction_are_refused():
    model = feature_extraction.TargetAgg(by="hour", how=stats.Mean()) | ConformalRegressor(Offset())
    with pytest.raises(EventError, match="same id="):
        progressive_val_score(daily_load(200), model, Coverage(), delay=49)


@pytest.mark.parametrize("features", ["hour", "few", "none"])
def test_lost_labels_among_recurring_features_cost_a_bounded_width_and_a_warning(features):
    with pytest.warns(PairingWarning, match="lost their labels"):
        assert_as_good_as_ids(wrapper(), features, "lossy", wider=2)


def test_an_id_of_another_type_is_refused():
    model = wrapper()
    model.predict_one({}, id=7)
    with pytest.raises(EventError, match="no prediction has id '7', but one has 7"):
        model.learn_one({}, 1.0, id="7")


def test_ids_that_never_match_err_wide_and_warn():
    class Renamed(ConformalRegressor):
        def learn_one(self, x, y, id):
            super().learn_one(x, y, id=f"row {id}")

    model = Renamed(LastValue(), method="split")
    with pytest.warns(PairingWarning, match="same id="):
        coverage, _ = play(model, "unique", "late", ids=True, skip=0)
    assert coverage > 0.88
    assert (model.pairing.exact, model.pairing.guessed, model.pairing.unmatched) == (0, 0, 1476)


@pytest.mark.parametrize(
    ("features", "scaled", "arrivals", "asked"),
    [
        ("few", False, "shuffled", 1),
        ("single", True, "shuffled", 1),
        ("trend", True, "late", 0.3),
        ("unique", True, "late", 0.3),
        ("none", False, "late", 0.3),
        ("hour", False, "late", 0.3),
        ("few", False, "late", 0.8),
        ("trend", True, "late", 0.8),
        ("none", False, "lossy", 1),
    ],
)
@pytest.mark.parametrize("method", ["auto", "split"])
def test_what_features_and_order_cannot_settle_errs_wide(method, features, scaled, arrivals, asked):
    model = scaled_if(scaled, wrapper(method=method))
    assert play(model, features, arrivals, asked=asked, steps=2000, signal=3)[0] > 0.87


@pytest.mark.parametrize(("features", "scaled"), [("unique", False), ("unique", True), ("few", False)])
def test_calls_that_take_turns_need_not_be_about_one_event(features, scaled):
    model, rng = scaled_if(scaled, wrapper()), np.random.default_rng(0)
    rows = [(FEATURES[features](rng, 0, y), y) for y in rng.normal(size=1500).cumsum()]
    for row in rows[:200] if features == "few" else ():
        model.learn_one(*row)
    intervals = []
    for (x, _), earlier in zip(rows[24:], rows, strict=False):
        intervals.append(model.predict_one(x, with_interval=True))
        model.learn_one(*earlier)
    assert np.mean([y in interval for (_, y), interval in zip(rows[24:], intervals, strict=True)]) > 0.87
    assert scaled or features == "few" or intervals[-1].width < 20


@pytest.mark.parametrize(
    ("features", "scaled", "counts"), [("unique", False, (476, 0, 0)), ("unique", True, (1, 475, 0))]
)
def test_labels_are_counted_by_how_they_were_paired(features, scaled, counts):
    model = wrapper()
    play(scaled_if(scaled, model), features, "late", steps=500)
    assert (model.pairing.exact, model.pairing.guessed, model.pairing.unmatched) == counts


@pytest.mark.parametrize("ids", [False, True])
def test_labels_without_predictions_do_not_hide_the_delay(ids):
    coverage, _ = play(wrapper(), "unique", "late", ids=ids, asked=0.3, steps=5000, skip=600)
    assert coverage == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("method", ["auto", "split"])
@pytest.mark.parametrize("scaled", [False, True])
def test_training_on_history_does_not_hide_a_later_delay(method, scaled):
    model = trained(scaled_if(scaled, wrapper(method=method)), 1000)
    coverage, width = play(model, "unique", "late", steps=1000, skip=150)
    assert coverage > 0.86
    assert width < 30


@pytest.mark.parametrize("predicts", [False, True])
def test_the_first_intervals_after_training_cover_before_any_late_label_has_come(predicts):
    runs = [
        play(trained(wrapper(), 200 + seed, predicts), "unique", "late", steps=50, skip=0, seed=seed)
        for seed in range(20)
    ]
    coverage, width = np.mean(runs, axis=0)
    assert coverage > 0.86
    assert width < 60


@pytest.mark.parametrize("feature_count", [1, 3])
def test_predicting_a_holdout_now_and_then_leaves_the_calibration_alone(feature_count):
    rng, model = np.random.default_rng(0), ConformalRegressor(linear_model.LinearRegression(), method="split")
    for step in range(2000):
        x = dict(enumerate(rng.normal(size=feature_count)))
        model.learn_one(x, 5 * sum(x.values()) + rng.normal())
        for _ in range(100 if step % 200 == 199 else 0):
            interval = model.predict_one(dict(enumerate(rng.normal(size=feature_count))), with_interval=True)
    assert 0.9 < interval.width / (2 * 1.645) < 1.25


def test_a_holdout_is_no_broken_feed_even_after_pickling():
    model = trained(wrapper(), 100)
    for served in (model, pickle.loads(pickle.dumps(model))):
        with warnings.catch_warnings(action="error"):
            for row in range(500):
                served.predict_one({"a": row})


@pytest.mark.parametrize("ids", [False, True])
def test_memory_is_bounded_when_half_the_labels_never_come(ids):
    model, rng, sizes = wrapper(max_open=200, memory=20, window_size=100), np.random.default_rng(0), []
    with pytest.warns(ExpiryWarning):  # noqa: PT031
        for step in range(4000):
            x, extra = {"a": rng.normal()}, {"id": step} if ids else {}
            model.predict_one(x, **extra)
            if step % 2:
                model.learn_one(x, rng.normal(), **extra)
            if step % 1000 == 999:
                sizes.append(len(pickle.dumps(model)))
    assert sizes[-1] < 1.1 * sizes[1]
    assert model.engine.counts.learned == 2000


def test_polling_one_point_for_ever_is_bounded():
    model = wrapper(max_open=100, memory=20, window_size=100)
    sizes = []
    with warnings.catch_warnings(action="ignore", category=ExpiryWarning):
        for step in range(4000):
            model.predict_one({"a": -1})
            model.learn_one({"a": step}, step % 7)
            if step % 1000 == 999:
                sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.2 * sizes[1]


@pytest.mark.parametrize("odd", [pd.NA, np.zeros(2), 2.0])
def test_a_label_is_paired_by_its_own_features_and_not_by_what_became_of_the_callers_dict(odd):
    model, x = ConformalRegressor(dummy.StatisticRegressor(stats.Mean())), {"a": 1.0}
    model.predict_one(x)
    x["a"] = odd
    model.predict_one(x)
    model.predict_one({"a": 3.0})
    model.learn_one(x, 0.0)
    waiting = model._calibration.of(None).pairing.waiting.by_number
    assert (model.pairing.exact, list(waiting)) == (1, [0, 2])
