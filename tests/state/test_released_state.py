"""State that release 0.1.0 saved. The stored files never change: a new format needs a migration."""

import json
import lzma
from pathlib import Path

import pytest

import streamcp
from tests.rarecp_model import untrained_model

FOLDER = Path(__file__).with_name("state_v1")
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_released_state_opens_whole(name, tmp_path):
    case, model = CASES[name], {"model": untrained_model(tmp_path)} if name == "rarecp" else {}
    engine = streamcp.Engine.from_snapshot(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()), **model)
    assert (engine.counts.learned, engine.counts.hits[90]) == (case["learned"], case["hits"])
    # A repeat of an open forecast, its outcome, and a new forecast.
    batch = engine.feed(case["events"])
    # The methods built on auto carry their calibration on, but not the next interval's digits.
    then = case["records"][-1]
    slack = 0.15 * (then["upper_90"] - then["lower_90"]) if name in ("auto", "retrieval", "rarecp") else 0
    assert batch.records == [
        {
            key: pytest.approx(value, rel=1e-4, abs=allowed) if type(value) is float else value
            for key, value in record.items()
        }
        for record, allowed in zip(case["records"], (0, slack), strict=True)
    ]
    assert [record["p_value"] for record in batch.settlements] == pytest.approx([case["p_value"]])
