"""The feeds behind the files in grown_v2, and the script that made them with release 0.2.0.

Each series has begun to forget, and is saved in the middle of something. Run with that release on the path:

    python -P tests/state/grown.py
"""

import json
import lzma
import math
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import streamcp

FOLDER = Path(__file__).with_name("grown_v2")
START, SAVED_AT, END = datetime(2024, 1, 1, tzinfo=UTC), 75 * 24 + 15, 80 * 24
CASES = {
    "held": {"method": "auto", "levels": (80, 90)},
    "held_aci": {"method": "aci", "levels": (80, 90)},
    "burst": {"method": "auto", "timezone": "Europe/Paris"},
    "timeless": {"method": "auto"},
    "wrong_clock": {"method": "split"},
    "gaps": {"method": "normalized", "monitor": True},
}


def at(hour):
    return (START + timedelta(hours=hour)).isoformat()


def values(hour):
    """The forecast and the actual, which is 20 higher, give or take 10."""
    forecast = round(500 + 100 * math.sin(hour * math.pi / 12))
    return forecast, round(forecast + 20 + 10 * random.Random(hour).gauss(0, 1), 1)


def _outcomes(name, hour):
    actual = values(hour)[1]
    if name.startswith("held"):  # Each comes as 0, and is put right three hours later.
        return [{"time": at(hour), "actual": 0}, {"time": at(hour - 3), "actual": values(hour - 3)[1]}]
    if name == "gaps" and hour % 50 < 2:
        return [{"time": at(hour), "actual": None}] * (hour % 50)
    return [{"time": at(hour), "actual": actual * (1000 if name == "burst" and 1700 <= hour < 1712 else 1)}]


def events(name, start, stop):
    for hour in range(start, stop):
        forecast, actual = values(hour)
        if name == "timeless":
            yield from ({"forecast": forecast}, {"actual": actual})
        elif name == "wrong_clock":
            time = hour + 365 * 24 * (SAVED_AT - 60 <= hour < SAVED_AT - 10)
            yield {"time": at(time), "issued": at(time - 1), "forecast": forecast, "actual": actual}
        else:
            if hour % 24 == 9:
                for later in range(hour + 15, hour + 39):
                    x = {"x": {"odd": later % 2}} if name == "burst" else {}
                    yield {"time": at(later), "issued": at(hour), "forecast": values(later)[0], **x}
            if hour >= 27:
                yield from _outcomes(name, hour)


def morning(members, hours, settled):
    """A file for `streamcp update`."""
    rows = []
    for name, shift in members.items():
        for hour in hours:
            forecast, actual = values(hour + shift)
            rows.append(f"{name},{at(hour)},{forecast},{actual if settled else ''}")
    return "\n".join(["series,time,forecast,actual", *rows, ""])


def _make(name):
    engine = streamcp.Engine(**CASES[name])
    sent = engine.feed(list(events(name, 0, SAVED_AT))).records
    (FOLDER / f"{name}.xz").write_bytes(lzma.compress(engine.snapshot()))
    counts, later = dict(engine.counts), engine.feed(list(events(name, SAVED_AT, END))).records
    return {"counts": counts, "sent": sent[-1400::7], "later": later}


def _make_sums():
    """`a` has had tomorrow's forecasts, so their sum waits for `b`'s."""
    with tempfile.TemporaryDirectory() as folder:
        table, state = Path(folder, "today.csv"), Path(folder, "engine.state")
        command = [Path(sys.executable).with_name("streamcp"), "update", table.name, "--state", state.name]
        for text in morning({"a": 0, "b": 999}, range(96), True), morning({"a": 0}, range(96, 120), False):
            table.write_text(text)
            flags = ["--method", "split", "--sum", "both=a,b", "--out", "out.csv"]
            subprocess.run([*command, *flags], cwd=folder, check=True)
        (FOLDER / "sums.xz").write_bytes(lzma.compress(state.read_bytes()))


if __name__ == "__main__":
    assert streamcp.Engine("split").snapshot()[8] == 2, "this release does not write version 2"
    FOLDER.mkdir(exist_ok=True)
    expected = {name: _make(name) for name in CASES}
    (FOLDER / "expected.json.xz").write_bytes(lzma.compress(json.dumps(expected).encode()))
    _make_sums()
