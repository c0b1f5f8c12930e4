"""The feed behind the files in day_ahead_v1, and the script that made them.

It was run once with release 0.1.0 on the path, and must not be run with any other:

    python tests/state/day_ahead.py tests/state/day_ahead_v1
"""

import json
import lzma
import math
import pickle
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

import streamcp

START = datetime(2024, 3, 4, tzinfo=UTC)
SAVED_AT, END = 20 * 24 + 15, 27 * 24  # In hours. At 15:00, 33 forecasts are open.
CASES = {
    "auto": {"method": "auto", "levels": (80, 90, 95), "monitor": True, "timezone": "Europe/Paris"},
    "retrieval": {"method": "retrieval", "limits": (0, None)},
    "plain": {"method": "retrieval", "plain": True, "k": 50},
    "rarecp": {"method": "rarecp"},
    "split": {"method": "split", "levels": (80, 90), "signed": True, "max_open": 500},
    "aci": {"method": "aci", "levels": (80, 90), "monitor": True, "window": 300},
    "dtaci": {"method": "dtaci"},
    "pid": {"method": "pid", "delay": "2h"},
    "weighted": {"method": "weighted", "window": 300},
    "normalized": {"method": "normalized"},
    "cqr": {"method": "cqr", "signed": True},
    "sets": {"method": "aci", "levels": (80, 90), "monitor": True, "per_class": True, "score": "aps"},
}


def _at(hour):
    return (START + timedelta(hours=hour)).isoformat()


def _values(hour):
    """The forecast, a covariate and the actual. The forecast is 40 too low, and worse by day."""
    draw, wave = random.Random(hour), math.sin(2 * math.pi * hour / 24)
    forecast, wind = round(1000 + 200 * wave + 40 * draw.random()), round(draw.random(), 2)
    noise = sum(draw.random() - 0.5 for _ in range(3)) * 2 * (15 + 8 * wave)
    return forecast, wind, round(forecast + 25 + 30 * wind + noise, 1)


def _forecast(name, series, hour, issued):
    forecast, wind, _ = _values(hour)
    event = {"series": series, "time": _at(hour), "issued": _at(issued)}
    if name == "sets":
        high = round(0.1 + 0.8 * wind, 3)
        return event | {"probabilities": {"high": high, "low": round(1 - high, 3)}}
    if name == "cqr":
        return event | {"forecast": forecast, "lower": forecast + 20, "upper": forecast + 60}
    return event | {"forecast": forecast, "x": {"wind": wind, "one": 1}}


def _outcome(name, series, hour, error=0):
    forecast, _, actual = _values(hour)
    label = "high" if actual + error > forecast + 40 else "low"
    return {"series": series, "time": _at(hour), "actual": label if name == "sets" else actual + error}


def events(name, start, stop):
    """`load` is forecast each morning for tomorrow. `young` starts late, and has two horizons and a group."""
    for hour in range(start, stop):
        if hour % 24 == 9:
            yield from (_forecast(name, "load", later, hour) for later in range(hour + 15, hour + 39))
        if hour > 24:
            yield _outcome(name, "load", hour - 1) | ({"actual": None} if hour % 101 == 0 else {})
        if hour in (300, 470):
            yield _outcome(name, "load", hour - 5, error=3)
        if hour >= SAVED_AT - 50:
            for lead in (1, 2):
                yield _forecast(name, "young", hour + lead, hour) | {"horizon": lead, "group": "north"}
            yield _outcome(name, "young", hour + 1)


def _train(path):
    rows = [
        {"series": "load", "time": START + timedelta(hours=hour), "issued": START + timedelta(hours=issued)}
        | dict(zip(("forecast", "x_wind", "actual"), _values(hour), strict=True))
        for hour in range(-60 * 24, 0)
        for issued in [hour - hour % 24 - 15]
    ]
    sizes = {"experts": 2, "hidden": 4, "neighbours": 100, "teacher_steps": 20, "network_steps": 20}
    streamcp.fit(pl.DataFrame(rows), path, levels=90, **sizes)


def _make(folder, name):
    model = {"model": folder / "model.rarecp"} if name == "rarecp" else {}
    engine = streamcp.Engine(**CASES[name], **model)
    sent = engine.feed([*events(name, 0, SAVED_AT), {"forecast": "bad"}]).records
    engine.bookmark["line"] = 7
    engine.settings.options.update(dict.fromkeys(model, "model.rarecp"))  # Not this machine's path.
    (folder / f"{name}.xz").write_bytes(lzma.compress(engine.snapshot()))
    if name == "split":
        (folder / "split.pickle.xz").write_bytes(lzma.compress(pickle.dumps(engine)))
    counts = dict(engine.counts)
    later = engine.feed(list(events(name, SAVED_AT, END)))
    return {
        "counts": counts,
        "sent": [record for record in sent if record["series"] == "load"][-72:],
        "later": [record for record in later.records if record["series"] == "load"],
        "p_values": [record["p_value"] for record in later.settlements if record["series"] == "load"][:33],
    }


if __name__ == "__main__":
    assert streamcp.Engine("split").snapshot()[8] == 1, "this release does not write version 1"
    out = Path(sys.argv[1])
    _train(out / "model.rarecp")
    expected = {name: _make(out, name) for name in CASES}
    (out / "expected.json.xz").write_bytes(lzma.compress(json.dumps(expected).encode()))
