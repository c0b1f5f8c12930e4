"""The feed behind the files in state_v3, which release 0.3.0 wrote with this script. They never change.

python -m tests.state.version_3
"""

import json
import lzma
import pickle
import tempfile
from contextlib import closing
from pathlib import Path

import streamcp
from streamcp.engine import open_state
from tests.state import day_ahead
from tests.state.day_ahead import SAVED_AT
from tests.state.freeze import RELEASED
from tests.state.version_2 import MODEL, events, model_of

FOLDER = Path(__file__).with_name("state_v3")
CASES = {
    name: settings | {"memory": 300} for name, settings in day_ahead.CASES.items()
}  # So there is a base.
CASES["auto"] |= {"paths": True}
_LAST_ACTION = SAVED_AT - 24


def later_events(name):
    """The retraction needs the base and the sealed blocks."""
    retraction = {"action": "retract", "series": "load", "time": "2024-03-23T12:00:00+00:00"}
    return [retraction, *events(name, SAVED_AT, SAVED_AT + 48)]


def _make(name, path):
    with streamcp.Engine.open(path, **CASES[name], **model_of(name)) as engine:
        engine.feed(list(events(name, 0, _LAST_ACTION)))
        engine.settings.options.update(dict.fromkeys(model_of(name), MODEL.name))  # Not this machine's path.
        earlier = dict(engine.counts)
    with closing(open_state(path, model_of(name), action="a morning")) as engine:
        engine.feed([*events(name, _LAST_ACTION, SAVED_AT), {"forecast": "bad"}])
        engine.bookmark["line"] = 7
        engine.settings.options.update(dict.fromkeys(model_of(name), MODEL.name))
        engine.commit()
        (FOLDER / f"{name}.state.xz").write_bytes(lzma.compress(path.read_bytes()))
        (FOLDER / f"{name}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(engine)))
        counts = dict(engine.counts)
        return {"earlier": earlier, "counts": counts, "later": engine.feed(later_events(name)).records}


if __name__ == "__main__":
    assert RELEASED < 3, "version 3 is in users' files, so its stored files never change"
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        expected = {name: _make(name, Path(folder, name)) for name in CASES}
    (FOLDER / "expected.json.xz").write_bytes(lzma.compress(json.dumps(expected).encode()))
