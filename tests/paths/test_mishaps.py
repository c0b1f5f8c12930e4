"""Whatever happens to a feed, a path that is `ok` is neither absurdly wide nor far short of its level."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl
import pytest

from streamcp import Engine
from tests.accidents import DAY, ONSET, Feed, days
from tests.methods.auto.test_guard import FIRST_SCORED, random_life
from tests.methods.simulated import day_ahead, table

pytestmark = pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")
FEED = Feed.clean(day_ahead=True, length=160)
HOURS = np.arange(len(FEED.actual))


def judged(sent, truth):
    """For each `ok` day: whether band, total and peak held, and their widths over the widest interval's."""
    ok, truth, hits, widths = (
        np.reshape(sent["path_status"], (-1, DAY))[:, 0] == "ok",
        truth.reshape(-1, DAY),
        [],
        [],
    )
    facts = {"": truth, "band_": truth, "total_": truth.sum(1)[:, None], "peak_": truth.max(1)[:, None]}
    for name, fact in facts.items():
        lower, upper = (np.reshape(sent[f"{name}{side}_90"], (-1, DAY))[ok] for side in ("lower", "upper"))
        hits.append(((lower <= fact[ok]) & (fact[ok] <= upper)).all(1))
        widths.append((upper - lower).max(1) / (DAY if name == "total_" else 1))
    usual = max(np.median(widths[0]), 1e-6)  # During a stop the intervals are points.
    return np.transpose(hits[1:]), np.transpose(widths[1:] / np.maximum(widths[0], usual))


def test_in_random_lives_paths_cover_and_stay_near_their_intervals():
    coverages, widest, first = [], [], FIRST_SCORED * DAY
    for seed in range(40):
        forecast, truth, readings = random_life(seed)
        sent = Engine(paths=True).process(day_ahead(table(readings - forecast, forecast, actual=readings)))
        hits, widths = judged({column.name: column.to_numpy() for column in sent[first:]}, truth[first:])
        coverages.append(hits.mean(0))
        widest.append(widths.max())
    assert max(widest) < 10
    assert np.mean(coverages, axis=0).min() > 0.87
    assert np.min(coverages) > 0.7


def as_paths(events):
    for issued, run in groupby(events, lambda event: event.get("issued")):
        steps = list(run)
        lists = {
            name: [step[name] for step in steps] for name in ("time", "forecast" if issued else "actual")
        }
        yield lists | ({"issued": issued} if issued else {})


def wrong(factor, length):
    return 0, FEED.scaled(days(0, length), factor)


ACCIDENTS = {
    "placeholders": FEED.read((0, 0 * FEED.actual), (3 * DAY, FEED.actual)),
    "settlement": FEED.read((0, 0.95 * FEED.actual), (30 * DAY, FEED.actual)),
    "wrong unit": FEED.read(wrong(1000, 6)),
    "wrong unit, corrected": FEED.read(wrong(1000, 10), (2 * DAY, FEED.only(days(0, 10)))),
    "zeros": FEED.read(wrong(0, 4)),
    "outage": FEED.read(wrong(np.nan, 30)),
    "new unit": FEED.mapped(lambda values: values * np.where(HOURS < ONSET, 1, 0.001)),
    "wrong clock": replace(FEED, clock_error=365 * DAY * np.isin(HOURS, days(0, 13))),
}


@pytest.mark.parametrize("feed", ACCIDENTS.values(), ids=ACCIDENTS)
def test_paths_outlast_an_accident(feed):
    records = Engine(paths=True).feed(list(as_paths(feed.events()))).records[ONSET // DAY :]
    names = [name for name in records[0] if name.endswith(("_90", "path_status"))]
    sent = {name: np.array([np.broadcast_to(record[name], DAY) for record in records]) for name in names}
    hits, widths = judged(sent, feed.actual[ONSET:])
    assert [record["path_status"] for record in records[-20:]] == ["ok"] * 20
    assert widths.max() < 7
    assert hits.mean(0).min() > 0.75


def test_sealing_changes_nothing_that_paths_make_of_provisional_readings():
    events, apart = list(as_paths(ACCIDENTS["settlement"].events()))[:200], Engine(paths=True)
    records = [record for event in events for record in apart.feed([event]).records]
    assert records == Engine(paths=True).feed(events).records
    errors = [
        (record["total_lower_90"] + record["total_upper_90"]) / 2 / sum(record["forecast"]) - 1
        for record in records[60:]
    ]
    assert abs(np.mean(errors)) < 0.01


@pytest.mark.parametrize("method", ["auto", "split"])
def test_two_wild_days_move_no_young_bound_far(method):
    rows = day_ahead(table(FEED.actual - FEED.forecast, FEED.forecast))[: 50 * DAY]
    spoiled = rows.with_columns(pl.col("actual") * np.where(HOURS[: 50 * DAY] // DAY // 2 == 15, 1000, 1))
    clean, sent = (Engine(method, paths=True).process(each)[36 * DAY :] for each in (rows, spoiled))
    for name in ("band", "total", "peak"):
        width = (pl.col(f"{name}_upper_90") - pl.col(f"{name}_lower_90")).max()
        assert sent.select(width).item() < 5 * clean.select(width).item()
