import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import base, datasets, evaluate, linear_model, metrics, naive_bayes, optim, preprocessing

from streamcp import SettingsError
from streamcp_connectors.river import ConformalClassifier, SetCoverage, SetSize, progressive_val_score


class RecentShares(base.Classifier):
    """Its probabilities follow the latest labels, so they go stale under delay."""

    def __init__(self):
        self.shares = {}

    def learn_one(self, x, y):
        self.shares = {label: 0.9 * share for label, share in self.shares.items()}
        self.shares[y] = self.shares.get(y, 0) + 0.1

    def predict_proba_one(self, x):
        return {label: share / sum(self.shares.values()) for label, share in self.shares.items()}


def spells(steps, labels=range(8)):
    rng, labels = np.random.default_rng(0), list(labels)
    places = (rng.normal(size=steps).cumsum() / 4 % len(labels)).astype(int)
    return [({"noise": rng.normal()}, labels[place]) for place in places]


@pytest.mark.parametrize(
    ("settings", "scaled"), [({}, True), ({"method": "split"}, False), ({"score": "aps"}, False)]
)
def test_late_labels_are_covered(settings, scaled):
    model = ConformalClassifier(RecentShares(), **settings)
    for label in range(8):  # No set can name a label that has yet to be seen.
        model.learn_one({}, label)
    model = preprocessing.StandardScaler() | model if scaled else model
    coverage, size = progressive_val_score(spells(3000), model, SetCoverage() + SetSize(), delay=24)
    assert coverage.get() == pytest.approx(0.9, abs=0.03)
    assert 2 < size.get() < 7.5


def test_per_class_covers_a_rare_label():
    rng = np.random.default_rng(0)
    rows = [({"a": rng.normal() + y}, y) for y in (rng.random(4000) < 0.1).tolist()]
    covered = {}
    for per_class in (False, True):
        model, hits = ConformalClassifier(naive_bayes.GaussianNB(), per_class=per_class), []
        for x, y in rows:
            hits.append(y in model.predict_one(x, with_set=True))
            model.learn_one(x, y)
        covered[per_class] = np.mean([hit for hit, (_, y) in zip(hits, rows, strict=True) if y])
    assert covered[False] < 0.4
    assert covered[True] == pytest.approx(0.9, abs=0.04)


def test_labels_keep_their_type_and_may_appear_mid_stream():
    labels = [1, "1", ("a", 2), 2.5]
    model = ConformalClassifier(RecentShares(), 0.99)
    assert model.predict_one({}, with_set=True) == set()
    for count, label in enumerate(labels, start=1):
        model.learn_one({}, label)
        assert model.predict_one({}, with_set=True) == set(labels[:count])


def test_a_label_that_the_model_leaves_out_joins_the_set_when_needed():
    model = ConformalClassifier(RecentShares())
    model.classifier.predict_proba_one = lambda x: {"a": 1.0}
    for y in "ab" * 50:
        model.learn_one({}, y)
    assert model.predict_one({}, with_set=True) == {"a", "b"}


@pytest.mark.parametrize(("never_empty", "expected"), [(False, set()), (True, {"a"})])
def test_an_unsure_prediction_of_a_sure_model_is_empty(never_empty, expected):
    model = ConformalClassifier(RecentShares(), method="split", never_empty=never_empty)
    model.classifier.predict_proba_one = lambda x: {"a": x["p"], "b": 1 - x["p"]}
    for _ in range(50):
        model.learn_one({"p": 0.99}, "a")
    assert model.predict_one({"p": 0.6}, with_set=True) == expected


def test_rivers_metrics_see_the_bare_model_and_each_label_counts_once():
    bare = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    model = ConformalClassifier(bare.clone())
    mixed = [metrics.Accuracy(), metrics.LogLoss(), SetCoverage()]
    progressive_val_score(datasets.Phishing(), model, mixed, delay=10)
    for metric in mixed[:2]:
        alone = evaluate.progressive_val_score(datasets.Phishing(), bare.clone(), metric.clone(), delay=10)
        assert metric.get() == alone.get()
    assert mixed[2].get() == pytest.approx(0.9, abs=0.03)
    assert 1200 < model.engine.counts.learned <= 1250


def test_a_method_without_sets_is_refused():
    with pytest.raises(SettingsError, match="no label sets"):
        ConformalClassifier(RecentShares(), method="pid")


def test_a_rare_label_does_not_keep_the_scores_of_training_in_use():
    model, rows = ConformalClassifier(RecentShares(), method="split", per_class=True), spells(4500)
    for x, y in [({}, "rare"), *(({}, label) for label in range(8)), *rows[:1500]]:
        model.learn_one(x, y)
    assert progressive_val_score(rows[1500:], model, SetCoverage(), delay=24).get() > 0.85


def test_sets_cover_from_the_first_late_prediction_after_training():
    rows, hits = spells(4000), []
    for start in range(0, 4000, 400):
        model = ConformalClassifier(RecentShares(), method="split")
        for x, y in [*(({}, label) for label in range(8)), *rows[start : start + 350]]:
            model.learn_one(x, y)
        hits.append(
            progressive_val_score(rows[start + 350 : start + 400], model, SetCoverage(), delay=24).get()
        )
    assert np.mean(hits) > 0.86


@pytest.mark.parametrize("library", [pd, pl])
def test_batches_get_sets_of_the_models_own_labels(library):
    rng, hits = np.random.default_rng(0), []
    model = ConformalClassifier(linear_model.LogisticRegression(optim.SGD(2)), method="split")
    for _ in range(30):
        a = rng.normal(size=50)
        X, y = library.DataFrame({"a": a}), (a + rng.normal(size=50) > 0).tolist()
        assert model.predict_many(X).to_list() == model.classifier.predict_many(X).to_list()
        hits += [
            label in labels for label, labels in zip(y, model.predict_many(X, with_set=True), strict=True)
        ]
        model.learn_many(X, library.Series(y))
    assert np.mean(hits[300:]) == pytest.approx(0.9, abs=0.03)
    assert model.pairing.exact == 1500
