"""State files and pickles of version 3, and what they went on to send."""

import json
import lzma
import pickle
from contextlib import nullcontext

import pytest

import streamcp
from streamcp.state import take_back
from tests.state.test_released_version_2 import near
from tests.state.version_2 import MODEL
from tests.state.version_3 import CASES, FOLDER, later_events

EXPECTED = json.loads(lzma.decompress((FOLDER / "expected.json.xz").read_bytes()))


@pytest.fixture
def path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(MODEL.parent)
    (tmp_path / "state").write_bytes(lzma.decompress((FOLDER / f"{name}.state.xz").read_bytes()))
    return tmp_path / "state"


def counts_of(engine):
    return json.loads(json.dumps(dict(engine.counts)))


@pytest.mark.parametrize("name", CASES)
def test_a_file_and_a_pickle_open_whole_and_go_on_as_they_would_have(name, path):
    pickled = pickle.loads(lzma.decompress((FOLDER / f"{name}.pickle.xz").read_bytes()))
    expected = [{key: near(value) for key, value in record.items()} for record in EXPECTED[name]["later"]]
    for opened in (streamcp.Engine.open(path), nullcontext(pickled)):
        with opened as engine:
            assert (engine.series, engine.bookmark) == (["load", "young"], {"line": 7})
            assert counts_of(engine) == EXPECTED[name]["counts"]
            assert engine.feed(later_events(name)).records == expected


@pytest.mark.parametrize("name", ["auto", "aci"])
def test_a_files_last_action_can_be_taken_back(name, path):
    assert take_back(path) == "a morning"
    assert counts_of(streamcp.Engine.load(path)) == EXPECTED[name]["earlier"]
