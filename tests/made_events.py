"""Small streams that many tests start from."""

import streamcp


def pairs(errors, start=1, **fields):
    """One pair for each error, at consecutive times, with a forecast of 0."""
    return [
        {"time": time, "forecast": 0, "actual": error, **fields} for time, error in enumerate(errors, start)
    ]


def after(errors, levels=90, method="split", **settings):
    engine = streamcp.Engine(method, levels, **settings)
    assert not engine.feed(pairs(errors)).refusals
    return engine


def bounds(interval):
    """The bounds of an interval's highest level."""
    level = max(interval.lower)
    return interval.lower[level], interval.upper[level]
