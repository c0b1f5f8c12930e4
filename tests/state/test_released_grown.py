"""Grown series that release 0.2.0 saved. The stored files never change."""

import json
import lzma

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import streamcp
from streamcp_connectors.cli.main import app
from tests.state.grown import CASES, END, FOLDER, SAVED_AT, events, morning, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXPECTED = json.loads(lzma.decompress((FOLDER / "expected.json.xz").read_bytes()))


def stored(name):
    return lzma.decompress((FOLDER / f"{name}.xz").read_bytes())


def opened(name):
    """By way of today's format."""
    return streamcp.Engine.from_snapshot(streamcp.Engine.from_snapshot(stored(name)).snapshot())


@pytest.mark.parametrize("name", CASES)
def test_counts_are_kept(name):
    assert json.loads(json.dumps(dict(opened(name).counts))) == EXPECTED[name]["counts"]


@pytest.mark.parametrize("name", [name for name in CASES if name != "timeless"])
def test_repeats_get_exactly_what_was_sent(name):
    forecasts = [event for event in events(name, 0, SAVED_AT) if "forecast" in event]
    assert opened(name).feed(forecasts[-1400::7]).records == EXPECTED[name]["sent"]


@pytest.mark.parametrize("name", CASES)
def test_it_goes_on_as_it_would_have(name):
    records, expected = opened(name).feed(list(events(name, SAVED_AT, END))).records, EXPECTED[name]["later"]
    if CASES[name]["method"] != "auto":
        assert records == expected
    now, then = (
        np.array([(one["lower_90"], one["upper_90"]) for one in each]) for each in (records, expected)
    )
    assert np.abs(now - then).mean() < 0.15 * np.diff(then).mean()  # The bias that it had learned is 0.6.
    assert [record["status"] for record in records] == [record["status"] for record in expected]


def test_a_sum_that_was_waiting_for_a_member_is_completed(tmp_path):
    table, state, out = (tmp_path / name for name in ("today.csv", "engine.state", "out.csv"))
    state.write_bytes(stored("sums"))
    table.write_text(morning({"b": 999}, range(96, 120), False))
    result = CliRunner().invoke(app, ["update", str(table), "--state", str(state), "--out", str(out)])
    assert result.exit_code == 0, result.output
    sums = pl.read_csv(out).filter(series="both")
    assert sums["forecast"].to_list() == [values(hour)[0] + values(hour + 999)[0] for hour in range(96, 120)]
    assert sums["n"].min() >= 90


def test_the_guard_works_at_once():
    engine = opened("burst")
    later = list(events("burst", SAVED_AT, END))
    spoiled = [one | {"actual": 1e6 + place} if "actual" in one else one for place, one in enumerate(later)]
    records = engine.feed(spoiled[:120]).records
    assert max(record["upper_90"] - record["forecast"] for record in records) < 250
    assert records[-1]["status"] == "fallback"
