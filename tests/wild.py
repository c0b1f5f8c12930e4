"""Feeds with everything wrong that is still accepted, and the settings of each kind of state."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np

from streamcp.methods.registry import METHOD_NAMES
from tests.accidents import DAY, Feed
from tests.rarecp_model import untrained_model

KINDS = (*METHOD_NAMES, "plain", "sets")
_START = datetime(2024, 3, 20, tzinfo=UTC)


def settings_of(kind, folder):
    special = {
        "plain": {"method": "retrieval", "plain": True, "k": 10},
        "retrieval": {"method": "retrieval", "k": 10},
        "sets": {"method": "aci", "per_class": True},
    }
    if kind == "rarecp":
        return {"method": kind, "model": untrained_model(folder)}
    return special.get(kind, {"method": kind})


def _forecast(draw, kind, wildness):
    if kind == "sets":
        labels = draw.sample("abcdefgh", draw.randint(1, 4))
        return {"probabilities": {label: draw.random() / 4 for label in labels}}
    value = draw.choice([0.0, -1e99, 1e99, 1e-300]) if draw.random() < wildness else draw.gauss(50, 5)
    event = {"forecast": value, "lower": value - 1, "upper": value + 1}
    if draw.random() < 0.7:
        event["x"] = {
            name: draw.gauss(0, 1) for name in draw.sample(["spread", "b", "c"], draw.randint(0, 3))
        }
    if draw.random() < wildness:
        event["x"] = {f"name{draw.randrange(300)}": draw.choice([0, 1e99, -1]) for _ in range(20)}
    if draw.random() < wildness:
        event[draw.choice(["horizon", "group"])] = draw.choice([0, 1, 70, 1e12, -3, "peak"])
    if draw.random() < wildness:
        event["capacity"] = draw.choice([0, 60, 1e-99, 1e99])
    if draw.random() < wildness:
        event |= {"scale": draw.choice([1e-99, 1e99]), "weight": draw.choice([1e-30, 1e30])}
    if kind == "auto" and draw.random() < 0.3:
        event |= {"rivals": {draw.choice("pqr"): value + 1}, "quantiles": {"10": value - 3, "90": value + 2}}
    return event


def wild_events(seed, kind, length=300):
    """One series whose step, unit and delays change. Times are wrong or missing, singly and in runs."""
    draw, timed, dated, clock = random.Random(seed), [], seed % 2, 0.0
    wildness, timeless = draw.choice([0.01, 0.05, 0.3]), draw.choice([0, 0, 0.05, 1])
    step, lead, lag, unit, shift, is_stuck = 1, 1, 0, 1.0, 0, False

    def stamp(hours):
        if draw.random() < timeless:
            return None
        hours += draw.choice([-1e6, 1e6, 0.001, -40]) if draw.random() < wildness / 2 else shift
        return (
            _START + timedelta(hours=hours) if dated else round(hours * 60) * draw.choice([1] * 200 + [10**7])
        )

    for place in range(length):
        if draw.random() < 0.01:
            step, lead = draw.choice([1, 1, 1 / 60, 0.25, 24, 168]), draw.choice([1, 3, 30])
            lag, unit = draw.choice([0, 0, 5, 60]), draw.choice([1, 1, 1e3, 1e-3])
            shift, is_stuck = draw.choice([0, 0, 0, 9e4, -9e4]), draw.random() < 0.2
        clock += step
        time, actual = stamp(clock), 7.0 if is_stuck else unit * draw.gauss(52, 5)
        for _ in range(draw.choice([0, 1, 1, 1, 1, 2])):
            event = {"time": time, **_forecast(draw, kind, wildness)}
            if time is not None and draw.random() < 0.6:
                event["issued"] = stamp(clock - step * draw.randint(0, lead))
            timed += [(place - draw.randint(1, lead), event)] * draw.choice([1] * 9 + [2])
        values = [draw.choice([None, 0.0, -9999.0, 1e99]), actual]
        for late, value in enumerate(values if draw.random() < 0.15 else values[1:] * (draw.random() < 0.95)):
            label = draw.choice("abcz") if kind == "sets" and value is not None else value
            timed.append((place + lag + late * draw.randint(0, 80), {"time": time, "actual": label}))
        if time is not None and draw.random() < wildness / 5:
            timed.append((place + draw.randint(0, 150), {"action": "retract", "series": "", "time": time}))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def accident_events(seed, day_ahead):
    """Forty days with a stretch in the wrong unit, late corrections, a wrong year and provisional zeros."""
    feed, hours = Feed.clean(day_ahead, 40, seed), np.arange(40 * DAY)
    starts = np.random.default_rng(seed).permutation([8, 16, 24, 32]) * DAY
    absurd, corrected, misdated, provisional = (hours[start : start + 3 * DAY] for start in starts)
    first = np.where(np.isin(hours, provisional), 0.0, feed.scaled([*absurd, *corrected], 1000))
    feed.clock_error[misdated] = 365 * DAY
    return feed.read((0, first), (3, feed.only(provisional)), (100, feed.only(corrected))).events()
