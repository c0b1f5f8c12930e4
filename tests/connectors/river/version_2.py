"""Wrappers with labels still to come, as release 0.2.0 pickled them. The stored file never changes.

It was written by `python -m tests.connectors.river.version_2` under that release.
"""

import lzma
import pickle
import random
from pathlib import Path

from streamcp_connectors.river import ConformalRegressor
from tests.connectors.river.scenarios import LastValue

PATH = Path(__file__).with_name("pickles_v2.xz")
CASES = ("ids", "features", "few", "changed")
SAVED_AT, END, DELAY = 150, 200, 7


def play(model, case, start, stop):
    """The intervals, and how the labels were paired."""

    def event(step):
        draw = random.Random(step)
        x = {"a": draw.randrange(3) if case == "few" else draw.random()}
        return x, step + draw.gauss(0, 1), step if case == "ids" else None

    intervals = []
    for step in range(start, stop):
        if step >= DELAY:
            x, y, id = event(step - DELAY)
            model.learn_one({"a": x["a"] + 0.001 * (case == "changed")}, y, id=id)
        x, _, id = event(step)
        intervals.append(round(model.predict_one(x, with_interval=True, id=id).upper, 6))
    return intervals, vars(model.pairing)


if __name__ == "__main__":
    stored = {}
    for case in CASES:
        model = ConformalRegressor(LastValue(), method="split")
        play(model, case, 0, SAVED_AT)
        stored[case] = pickle.dumps(model), play(model, case, SAVED_AT, END)
    PATH.write_bytes(lzma.compress(pickle.dumps(stored)))
