import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import conf, datasets, evaluate, feature_extraction, linear_model, metrics, preprocessing, tree

from streamcp import Engine, EventError, SettingsError
from streamcp_connectors.river import ConformalRegressor, Coverage, Width, progressive_val_score
from tests.connectors.river.scenarios import LastValue


def walk(steps, seed=0):
    rng = np.random.default_rng(seed)
    return [({"noise": rng.normal()}, y) for y in rng.normal(size=steps).cumsum().tolist()]


def linear():
    return preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)


@pytest.mark.parametrize("method", ["auto", "split", "aci"])
def test_labels_24_steps_late_are_covered_at_95(method):
    model = ConformalRegressor(LastValue(), 0.95, method)
    coverage = progressive_val_score(walk(6000), model, Coverage(), delay=24)
    assert coverage.get() == pytest.approx(0.95, abs=0.015)


def test_the_jackknife_fails_on_the_same_stream():
    model = conf.RegressionJackknife(LastValue(), 0.95)
    assert progressive_val_score(walk(6000), model, Coverage(), delay=24).get() < 0.35


@pytest.mark.parametrize("method", ["auto", "split", "aci", "dtaci", "pid", "weighted", "normalized"])
def test_intervals_are_the_engines_own(method):
    model, engine, rows = ConformalRegressor(LastValue(), method=method), Engine(method), walk(300)
    for time, (x, _) in enumerate(rows, start=1):
        expected = engine.predict(model.regressor.last, time=time, x={"'noise'": x["noise"]})
        assert model.predict_one(x, True) == conf.Interval(expected.lower[90], expected.upper[90])
        if time > 5:
            model.learn_one(*rows[time - 6])
            engine.observe(rows[time - 6][1], time=time - 5)
    assert expected.status == "ok"


def test_rivers_own_evaluation_calibrates_it_and_sees_the_same_points():
    model = ConformalRegressor(LastValue(), method="split")
    error = evaluate.progressive_val_score(walk(2000), model, metrics.MAE(), delay=24)
    assert (
        error.get() == evaluate.progressive_val_score(walk(2000), LastValue(), metrics.MAE(), delay=24).get()
    )
    assert model.predict_one({}, with_interval=True).width == pytest.approx(2 * 1.645 * 24**0.5, rel=0.2)


def test_it_takes_the_jackknifes_keywords():
    model = ConformalRegressor(regressor=linear(), confidence_level=0.9, window_size=200)
    assert progressive_val_score(datasets.TrumpApproval(), model, Coverage()).get() == pytest.approx(
        0.9, abs=0.03
    )


def test_auto_reads_the_features():
    rng = np.random.default_rng(0)
    model = ConformalRegressor(linear_model.LinearRegression())
    for storm in rng.integers(2, size=3000).tolist():
        model.learn_one({"storm": storm}, rng.normal() * (1 + 4 * storm))
    calm, stormy = (model.predict_one({"storm": storm}, with_interval=True).width for storm in (0, 1))
    assert stormy > 2.5 * calm


@pytest.mark.parametrize("inside", [False, True])
def test_ids_and_weights_pass_through_pipelines(inside):
    rows = [(x, y, {"id": f"row {i}", "w": 0.5}) for i, (x, y) in enumerate(datasets.TrumpApproval())]
    plain = evaluate.progressive_val_score(
        [(x, y, {"w": 0.5}) for x, y, _ in rows], linear(), metrics.MAE(), delay=7
    )
    scaler, regressor = linear().steps.values()
    model = scaler | ConformalRegressor(regressor) if inside else ConformalRegressor(scaler | regressor)
    error, coverage = progressive_val_score(rows, model, metrics.MAE() + Coverage(), delay=7)
    assert error.get() == plain.get()
    assert coverage.get() > 0.86


def test_an_interval_is_unbounded_until_there_are_enough_errors():
    model = ConformalRegressor(LastValue(), method="split")
    widths = []
    for y in range(10):
        widths.append(model.predict_one({}, with_interval=True).width)
        model.learn_one({}, y)
    assert widths == [math.inf] * 9 + [2]


def test_a_second_label_for_an_id_replaces_the_first():
    model = ConformalRegressor(LastValue(), 0.5, "split")
    model.predict_one({}, id="a")
    for y in (100, 100, 3):
        model.learn_one({}, y, id="a")
    assert model.predict_one({}, with_interval=True, id="b") == conf.Interval(0, 6)
    assert (model.engine.counts.learned, model.engine.counts.revised) == (1, 1)


@pytest.mark.parametrize("missing", [None, math.nan, np.float32("nan"), math.inf, pd.NA])
def test_a_missing_label_closes_its_prediction_and_spares_the_model(missing):
    model = ConformalRegressor(LastValue())
    model.predict_one({"a": 1})
    model.learn_one({"a": 1}, missing)
    assert (model.regressor.last, model.engine.counts.missing, model.engine.counts.learned) == (0, 1, 0)


@pytest.mark.parametrize("prediction", [None, math.nan, 1e200])
def test_a_model_without_a_usable_answer_gets_an_unbounded_interval(prediction):
    model = ConformalRegressor(LastValue())
    model.regressor.predict_one = lambda x: prediction
    assert model.predict_one({}) is prediction
    assert model.predict_one({}, with_interval=True) == conf.Interval(-math.inf, math.inf)
    model.learn_one({}, 1.0)
    assert model.engine.counts.learned == 0


@pytest.mark.parametrize(
    "features",
    [
        lambda i: {"list": [i], "nan": math.nan, ("a", 1): None, 3: True, "huge": 10**400, "\ud800": "é"},
        lambda i: {f"word {i + j}": 1 for j in range(300)},
        lambda i: {"array": np.arange(3) + i, "single": np.float32(i)},
    ],
)
def test_any_features_will_do(features):
    rows = [(features(i), y) for i, (_, y) in enumerate(walk(100))]
    expected = progressive_val_score(
        walk(100), ConformalRegressor(LastValue(), method="split"), Width(), delay=5
    )
    width = progressive_val_score(rows, ConformalRegressor(LastValue(), method="split"), Width(), delay=5)
    assert width.get() == expected.get()
    assert progressive_val_score(rows, ConformalRegressor(LastValue()), Width(), delay=5).get() < math.inf


def test_a_text_pipeline_takes_plain_strings():
    model = ConformalRegressor(feature_extraction.BagOfWords() | linear_model.LinearRegression())
    rows = [(f"order of {i % 5} crates", i % 5) for i in range(200)]
    assert progressive_val_score(rows, model, Coverage(), delay=3).get() > 0.85


def test_limits_reach_the_engine():
    model = ConformalRegressor(LastValue(), limits=(0, 5))
    assert model.clone().predict_one({}, with_interval=True) == conf.Interval(0, 5)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((90,), {}, "fraction such as 0.9"),
        ((0.9, 100), {}, "write window_size=100"),
        ((), {"window": 10}, "called window_size"),
        ((), {"delay": 24}, "when the label arrives"),
        ((), {"method": "cqr"}, "needs lower and upper"),
        ((), {"window_size": 5}, "too small"),
    ],
)
def test_bad_settings_name_their_remedy(arguments, keywords, message):
    with pytest.raises(SettingsError, match=message):
        ConformalRegressor(LastValue(), *arguments, **keywords)


def test_a_refused_label_leaves_its_prediction_open():
    model = ConformalRegressor(LastValue())
    model.predict_one({}, id=1)
    with pytest.raises(EventError, match="y must lie between"):
        model.learn_one({}, 1e200, id=1)
    model.learn_one({}, 2, id=1)
    assert (model.engine.counts.learned, model.engine.counts.revised) == (1, 0)


@pytest.mark.parametrize("inside", [False, True])
def test_each_series_is_calibrated_apart_behind_one_model(inside):
    rng, sizes = np.random.default_rng(0), {"calm": 1, 7: 10}
    rows = [
        ({"a": rng.normal()}, size * rng.normal(), {"series": name}) for name, size in [*sizes.items()] * 900
    ]
    scaler, regressor = preprocessing.StandardScaler(), linear_model.LinearRegression()
    wrapper = ConformalRegressor(scaler | regressor if inside else regressor, method="split")
    model, hits = wrapper if inside else scaler | wrapper, {name: [] for name in sizes}
    for step, (x, y, extra) in enumerate(rows):
        hits[extra["series"]].append(y in model.predict_one(x, with_interval=True, **extra))
        if step >= 6:
            model.learn_one(*rows[step - 6][:2], **rows[step - 6][2])
    assert [np.mean(own) for own in hits.values()] == pytest.approx([0.9, 0.9], abs=0.025)
    assert wrapper.engine.series == ["calm", "7"]


def batches(library, count=40, size=50):
    rng = np.random.default_rng(0)
    for _ in range(count):
        a = rng.normal(size=size)
        yield library.DataFrame({"a": a}), library.Series(3 * a + rng.normal(size=size))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("outside", [False, True])
def test_batches_are_calibrated(library, outside):
    wrapper = ConformalRegressor(linear_model.LinearRegression(), method="split")
    scaler, hits = preprocessing.StandardScaler(), []
    for X, y in batches(library):
        bounds = wrapper.predict_many(scaler.transform_many(X) if outside and hits else X, with_interval=True)
        assert type(bounds) is library.DataFrame
        hits += list((bounds["lower"] <= y) & (y <= bounds["upper"]))
        (scaler | wrapper if outside else wrapper).learn_many(X, y)
    assert 0.88 < np.mean(hits) < 0.99
    assert bounds["upper"][0] - bounds["lower"][0] < 10
    assert wrapper.pairing.exact + wrapper.pairing.guessed == 2000


def test_training_on_batches_calibrates_and_spares_the_model_missing_labels():
    model, bare = (
        ConformalRegressor(linear_model.LinearRegression(), method="split"),
        linear_model.LinearRegression(),
    )
    for X, y in batches(pd, 3, 20):
        model.learn_many(X, y.mask(y.index == 4), series="north")
        bare.learn_many(X.drop(4), y.drop(4))
    X.index += 100
    assert model.predict_many(X, series="north").equals(bare.predict_many(X))
    bounds = model.predict_many(X, with_interval=True, series=["north"] * 19 + ["south"], id=X.index)
    assert bounds.index.equals(X.index)
    assert np.isfinite(bounds["upper"]).tolist() == [True] * 19 + [False]
    with pytest.raises(EventError, match="X has 20 rows, but id has 2"):
        model.predict_many(X, id=[1, 2])


def test_a_model_without_batches_gives_a_wrapper_without_them():
    assert not hasattr(ConformalRegressor(tree.HoeffdingTreeRegressor()), "learn_many")


def test_a_step_that_loses_with_interval_is_named():
    model = preprocessing.StandardScaler() | preprocessing.TargetStandardScaler(
        ConformalRegressor(LastValue())
    )
    assert model.predict_one({"a": 1.0}) == 0
    with pytest.raises(SettingsError, match="TargetStandardScaler does not pass with_interval on"):
        model.predict_one({"a": 1.0}, with_interval=True)


@pytest.mark.parametrize("features", [lambda x: x, lambda x: {}], ids=["exact", "guessed"])
def test_the_distribution_is_calibrated_and_holds_the_interval(features):
    model, rows, chances = ConformalRegressor(LastValue()), walk(1500), []
    for step, (x, y) in enumerate(rows):
        distribution = model.predict_dist_one(features(x))
        interval = model.predict_one(features(x), with_interval=True)
        bounds = (distribution.quantile(0.05), distribution.quantile(0.95))
        assert bounds == pytest.approx((interval.lower, interval.upper))
        chances.append(distribution.cdf(y))
        if step:
            model.learn_one(features(rows[step - 1][0]), rows[step - 1][1])
    for share in (0.1, 0.5, 0.9):
        assert np.mean(np.array(chances[200:]) <= share) == pytest.approx(share, abs=0.04)
    assert model.engine.counts.learned == 1499
    assert np.std([distribution.sample() for _ in range(500)]) == pytest.approx(2**0.5, rel=0.35)
    assert distribution.mode in interval
    assert distribution(distribution.quantile(0.5)) > 2 * distribution(distribution.quantile(0.98)) > 0


def test_a_method_without_quantiles_refuses_a_distribution():
    with pytest.raises(SettingsError, match="split"):
        ConformalRegressor(LastValue(), method="split").predict_dist_one({})
