"""Streams whose labels come in awkward ways, around a model for which a wrong match shows in the coverage."""

import copy

import numpy as np
from river import base


class LastValue(base.Regressor):
    """It learns as fast as a model can, so its error on a random walk grows with the delay.

    It is told each label's `signal`, so that any other label is far from its prediction.
    """

    def __init__(self):
        self.last = 0.0

    def learn_one(self, x, y, signal=0.0):
        self.last = y - signal

    def predict_one(self, x, signal=0.0):
        return self.last + signal


FEATURES = {
    "unique": lambda rng, t, y: {"a": rng.normal(), "b": rng.exponential(), "c": rng.uniform(50, 60)},
    "single": lambda rng, t, y: {"a": rng.normal()},
    "walk": lambda rng, t, y: {"level": y + rng.normal()},
    "trend": lambda rng, t, y: {"t": t},
    "hour": lambda rng, t, y: {"hour": t % 24},
    "few": lambda rng, t, y: {"kind": int(rng.integers(4))},
    "none": lambda rng, t, y: {},
}

# The step before which the label of step t arrives, or None if it never does.
ARRIVALS = {
    "prompt": lambda rng, t: t + 1,
    "late": lambda rng, t: t + 24,
    "daily": lambda rng, t: (t // 24 + 2) * 24,
    "shuffled": lambda rng, t: t + int(rng.integers(1, 48)),
    "lossy": lambda rng, t: t + 24 if t < 1 or rng.random() < 0.7 else None,
    "sampled": lambda rng, t: t + 1 if t < 1 or rng.random() < 0.5 else None,
}


def play(
    model, features, arrivals, *, steps=1500, seed=0, ids=False, signal=0, ask=None, asked=1.0, skip=300
):
    """The coverage and the mean width of the intervals, labelled or not, after the first `skip` steps."""
    rng, due, hits, widths = np.random.default_rng(seed), {}, [], []
    for t, level in enumerate(rng.normal(size=steps).cumsum().tolist()):
        for x_old, y_old, extra in due.pop(t, ()):
            model.learn_one(x_old, y_old, **extra)
        x, extra = FEATURES[features](rng, t, level), {"id": t} if ids else {}
        if signal:
            extra["signal"] = signal * rng.normal()
        y = level + extra.get("signal", 0.0)
        due.setdefault(ARRIVALS.get(arrivals, arrivals)(rng, t), []).append((x, y, extra))
        if rng.random() >= asked:
            continue
        if ask:
            ask(model, copy.copy(x), **extra)
        interval = model.predict_one(copy.copy(x), with_interval=True, **extra)
        if t >= skip:
            hits.append(y in interval)
            widths.append(interval.width)
    return float(np.mean(hits)), float(np.mean(widths))
