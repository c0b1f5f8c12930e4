"""River's own checks, and pickles that carry on where they stopped."""

import copy
import lzma
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from river import checks, datasets, preprocessing

import streamcp_connectors.river as ours
from streamcp import StateError
from streamcp_connectors.river import stored
from tests.connectors.river import version_2
from tests.connectors.river.scenarios import LastValue

KINDS = [getattr(ours, name) for name in ours.__all__ if name.startswith("Conformal")]
MODELS = [kind(**params) for kind in KINDS for params in kind._unit_test_params()]


def frauds(count):
    rng = np.random.default_rng(0)
    labels = (rng.random(count // 4) < 0.05).tolist()
    return [
        (dict(zip("abcde", (rng.normal(size=5) * (1 + 3 * y) - 2 * y).tolist(), strict=True)), y)
        for y in labels
    ]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_rivers_checks_pass(model, monkeypatch):
    # River would download this data set.
    monkeypatch.setattr(datasets, "CreditCard", lambda: SimpleNamespace(take=frauds))
    # River waives this one for linear models, whose batch is one gradient step, and wrappers inherit that.
    waived = {"check_learn_many_matches_learn_one"} & model._wrapped_model._unit_test_skips()
    assert model._unit_test_skips() <= waived
    checks.check_estimator(model)


def answers(model, start, stop):
    """Drive any kind of wrapper, with labels 5 steps late where it has labels."""
    rng = np.random.default_rng(0)
    rows = [({"a": a, "b": b}, a + noise) for a, b, noise in rng.normal(size=(stop, 3)).tolist()]
    for step in range(start, stop):
        (x, y), (old_x, old_y) = rows[step], rows[step - 5]
        if isinstance(model, ours.ConformalForecaster):
            yield model.forecast(2, with_interval=True)
            model.learn_one(y)
        elif isinstance(model, ours.ConformalAnomalyDetector):
            model.learn_one(old_x)
            yield model.score_one(x)
        else:
            yield model.predict_one(x, True)
            model.learn_one(old_x, old_y > 0 if isinstance(model, ours.ConformalClassifier) else old_y)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_copies_carry_on_and_clones_start_afresh(model):
    model = model.clone()
    first = list(answers(model, 5, 150))
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    rest = list(answers(model, 150, 250))
    assert [list(answers(other, 150, 250)) for other in copies] == [rest, rest]
    assert list(answers(model.clone(), 5, 150)) == first


RESUME = """
import pickle, sys
model = pickle.load(sys.stdin.buffer)
for word, y in (("c", 30), ("a", 1)):
    model.learn_one({"word": word}, y)
print(model.predict_one({}, with_interval=True).width)
"""


def test_open_predictions_are_found_in_another_process():
    model = ours.ConformalRegressor(LastValue(), 0.6, "split")
    for word, last in (("a", 0), ("b", 100), ("c", 28)):
        model.regressor.last = last
        model.predict_one({"word": word})
    done = subprocess.run(
        [sys.executable, "-c", RESUME],
        input=pickle.dumps(model),
        capture_output=True,
        check=True,
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONHASHSEED": "1"},
    )
    assert float(done.stdout) == 4


def test_a_pickle_from_a_newer_release_is_refused(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(stored, "FORMAT", stored.FORMAT + 1)
        pickled = pickle.dumps(preprocessing.StandardScaler() | ours.ConformalRegressor(LastValue()))
    with pytest.raises(StateError, match="newer streamcp"):
        pickle.loads(pickled)


@pytest.mark.parametrize("case", version_2.CASES)
def test_a_wrapper_pickled_by_the_second_release_goes_on_as_it_would_have(case):
    pickled, expected = pickle.loads(lzma.decompress(version_2.PATH.read_bytes()))[case]
    assert version_2.play(pickle.loads(pickled), case, version_2.SAVED_AT, version_2.END) == expected


@pytest.fixture(scope="module")
def released():
    """Wrappers that 0.1.0 pickled after 300 rows, with the last five labels still to come."""
    return pickle.loads(lzma.decompress(Path(__file__).with_name("pickles_v1.xz").read_bytes()))


@pytest.mark.oldest_river
@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("features", (-1.504875, 1.975092)),
        ("ids", (-1.504875, 1.975092)),
        ("trained", (-1.319056, 1.789272)),
        ("scaled", (-1.482538, 1.938224)),
        ("sets", None),
    ],
)
def test_a_wrapper_pickled_by_the_first_release_takes_its_late_labels(released, name, bounds):
    model = pickle.loads(pickle.dumps(released[name]))
    wrapper = model[-1] if name == "scaled" else model
    learned = wrapper.engine.counts.learned
    for row, (a, noise) in enumerate(np.random.default_rng(0).normal(size=(300, 2)).tolist()[295:], 295):
        model.learn_one({"a": a}, a + noise if bounds else a + noise > 0, id=row if name == "ids" else None)
    assert (wrapper.engine.counts.learned, wrapper.pairing.unmatched) == (learned + 5, 0)
    if bounds:
        interval = model.predict_one({"a": 0.3}, with_interval=True)
        assert (interval.lower, interval.upper) == pytest.approx(bounds, abs=1e-5)
    else:
        assert model.predict_one({"a": 0.3}, with_set=True) == {True}


@pytest.mark.oldest_river
def test_the_first_releases_detector_and_forecaster_carry_on(released):
    assert released["anomaly"].score_one({}, 2.0, with_p_value=True) == 44 / 301
    (interval,) = released["forecaster"].forecast(1, with_interval=True)
    assert (interval.lower, interval.upper) == pytest.approx((-4.288601, 1.347278))
