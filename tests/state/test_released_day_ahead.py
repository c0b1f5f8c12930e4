"""Day-ahead series that release 0.1.0 saved, and what it went on to send. The stored files never change."""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

import streamcp
from tests.state.day_ahead import CASES, END, SAVED_AT, events

FOLDER = Path(__file__).with_name("day_ahead_v1")
EXPECTED = json.loads(lzma.decompress((FOLDER / "expected.json.xz").read_bytes()))
BUILT_ON_AUTO = ("auto", "retrieval", "rarecp")


def stored(name):
    return lzma.decompress((FOLDER / f"{name}.xz").read_bytes())


def opened(name, **changes):
    model = {"model": FOLDER / "model.rarecp"} if name == "rarecp" else {}
    return streamcp.Engine.from_snapshot(stored(name), **model, **changes)


def of_load(records):
    return [record for record in records if record["series"] == "load"]


def assert_counts(engine, name):
    counts = json.loads(json.dumps(dict(engine.counts)))
    assert {key: counts[key] for key in EXPECTED[name]["counts"]} == EXPECTED[name]["counts"]


@pytest.mark.parametrize("name", CASES)
def test_counts_and_intervals_already_sent_are_kept_exactly(name):
    engine = opened(name)
    assert_counts(engine, name)
    assert (engine.series, engine.bookmark) == (["load", "young"], {"line": 7})
    forecasts = [event for event in of_load(events(name, 0, SAVED_AT)) if "issued" in event]
    assert engine.feed(forecasts[-72:]).records == EXPECTED[name]["sent"]


@pytest.mark.parametrize("name", CASES)
def test_outcomes_sent_again_are_not_learned_twice_even_if_their_times_were_forgotten(name):
    engine = opened(name)
    engine.feed(of_load(events(name, 0, SAVED_AT)))
    assert engine.counts.learned == EXPECTED[name]["counts"]["learned"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in BUILT_ON_AUTO])
def test_the_textbook_methods_go_on_as_they_would_have(name):
    batch = opened(name).feed(list(events(name, SAVED_AT, END)))
    assert of_load(batch.records) == [
        {
            key: pytest.approx(value, rel=1e-9) if type(value) is float else value
            for key, value in record.items()
        }
        for record in EXPECTED[name]["later"]
    ]
    assert [record["p_value"] for record in of_load(batch.settlements)][:33] == EXPECTED[name]["p_values"]


@pytest.mark.parametrize("name", BUILT_ON_AUTO)
def test_calibration_carries_on(name):
    engine = opened(name)
    before = engine.counts
    records = of_load(engine.feed(list(events(name, SAVED_AT, END))).records)
    assert {record["status"] for record in records} == {"ok"}
    now, then = (
        np.array([(record["lower_90"], record["upper_90"]) for record in sent])
        for sent in (records, EXPECTED[name]["later"])
    )
    width = np.diff(then).mean()
    assert np.diff(now[:24]).mean() == pytest.approx(np.diff(then[:24]).mean(), rel=0.25)
    assert np.abs(now - then).mean() < 0.15 * width  # The bias alone, which it had learned, is 0.7 widths.
    assert (engine.counts.hits[90] - before.hits[90]) / (engine.counts.learned - before.learned) > 0.8


@pytest.mark.parametrize("name", CASES)
def test_migrated_state_saves_and_opens_again(name):
    engine, later = opened(name), list(events(name, SAVED_AT, END))
    assert pickle.loads(pickle.dumps(engine)).feed(later).records == engine.feed(later).records


def test_a_pickle_opens():
    assert_counts(pickle.loads(stored("split.pickle")), "split")


def test_a_value_that_was_the_default_takes_todays_default():
    today = streamcp.Settings.of()
    assert today.max_open > 50_000
    assert (opened("aci").settings.max_open, opened("aci").settings.memory) == (today.max_open, today.memory)
    assert opened("split").settings.max_open == 500
