"""State that release 0.2.0 saved, and what it went on to send. The stored files never change."""

import json
import lzma

import numpy as np
import pytest

import streamcp
from tests.state.day_ahead import END, SAVED_AT
from tests.state.version_2 import CASES, FOLDER, events, model_of

EXPECTED = json.loads(lzma.decompress((FOLDER / "expected.json.xz").read_bytes()))


def near(value):
    """Bounds are now rounded, and a band is a multiple of them."""
    is_numeric = type(value[0] if type(value) is list and value else value) is float
    return pytest.approx(value, rel=1e-3, abs=0.5) if is_numeric else value


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_goes_on_as_it_would_have(name):
    stored = lzma.decompress((FOLDER / f"{name}.xz").read_bytes())
    engine = streamcp.Engine.from_snapshot(stored, **model_of(name))
    assert json.loads(json.dumps(dict(engine.counts))) == EXPECTED[name]["counts"]
    records = engine.feed(list(events(name, SAVED_AT, END))).records
    expected = EXPECTED[name]["later"]
    if name not in ("auto", "retrieval", "rarecp"):
        assert records == [{key: near(value) for key, value in record.items()} for record in expected]
        return
    # These have gained features and a guard, so they carry their calibration on but not its digits.
    assert [(one["status"], one["n"]) for one in records] == [(one["status"], one["n"]) for one in expected]
    for key in expected[-1].keys() - {"status", "n"}:
        if key.startswith(("lower", "upper")):
            now, then, lower, upper = (
                np.hstack([one[field] for one in each if one["series"] == "load"])
                for each, field in (
                    (records, key),
                    (expected, key),
                    (expected, "lower_90"),
                    (expected, "upper_90"),
                )
            )
            assert np.abs(now - then).mean() < 0.05 * (upper - lower).mean()
