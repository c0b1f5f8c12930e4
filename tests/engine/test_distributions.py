import json
import lzma
import math
import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamcp
from tests.made_events import pairs

ROOT = Path(__file__).parents[2]
ERRORS = np.random.default_rng(0).normal(0, 10, 1500).tolist()


def grown(**settings):
    engine = streamcp.Engine(**settings)
    engine.feed(pairs(ERRORS))
    return engine


@pytest.mark.parametrize(
    ("given", "percents"),
    [
        ((95, 5.0, 50), (5, 50, 95)),
        (np.float32([0.1, 0.975]), (10, 97.5)),
        ("0.5, 2..4, 99.5%", (0.5, 2, 3, 4, 99.5)),
        ("1..99", tuple(range(1, 100))),
        (50, (50,)),
    ],
)
def test_spellings_of_quantiles(given, percents):
    assert streamcp.Settings.of(quantiles=given).quantiles == percents


@pytest.mark.parametrize(
    "given", [(0, 50), (100,), "5;95", "1..100", (math.nan,), (True,), ("5",), np.arange(1, 2000) / 20]
)
def test_bad_quantiles_are_refused_by_name(given):
    with pytest.raises(streamcp.SettingsError, match="quantiles"):
        streamcp.Engine(quantiles=given)


def test_a_method_without_a_distribution_refuses():
    with pytest.raises(streamcp.SettingsError, match="for quantiles, use auto"):
        streamcp.Engine("aci", quantiles=50)
    with pytest.raises(streamcp.SettingsError, match="for a preview, use auto"):
        streamcp.Engine("aci").preview(0)
    with pytest.raises(streamcp.EventError, match="for a threshold, use auto"):
        streamcp.Engine("aci").predict(0, threshold=1)


def test_every_way_in_gives_the_same_quantiles_and_chance():
    event = {"time": 1501, "forecast": 0, "threshold": 10}
    engines = [grown(quantiles=(5, 50, 95)) for _ in range(4)]
    interval = engines[0].predict(**event)
    record, without = engines[1].feed([event, {"time": 1502, "forecast": 0}]).records
    (path,) = engines[2].run([{"time": [1501], "forecast": [0], "threshold": 10}])
    row = engines[3].process(pl.DataFrame([event])).row(0, named=True)
    wanted = {f"quantile_{percent}": value for percent, value in interval.quantiles.items()}
    for name, value in {**wanted, "probability_above": interval.probability_above}.items():
        assert record[name] == path[name][0] == row[name] == value
    assert (interval.quantiles[5], interval.quantiles[95]) == (interval.lower[90], interval.upper[90])
    assert interval.probability_above == pytest.approx(0.16, abs=0.06)
    assert "probability_above" not in without


@pytest.mark.parametrize("threshold", ["high", math.inf, True, [1]])
def test_a_bad_threshold_is_refused_by_name(threshold):
    with pytest.raises(streamcp.EventError, match="threshold must"):
        streamcp.Engine().predict(0, threshold=threshold)


def test_a_preview_is_what_predict_gives_and_changes_nothing():
    engine = grown(levels=(80, 97.77), quantiles=(1, 33.333, 50), limits=(-15, None))
    before = engine.snapshot()
    distribution = pickle.loads(pickle.dumps(engine.preview(0, time=1501, x_promo=1)))
    assert engine.preview(0, series="new", group="a").status == "warming_up"
    with pytest.raises(streamcp.EventError, match="mixes dates"):
        engine.preview(0, time="2024-01-01")
    assert (engine.snapshot(), engine.series) == (before, [""])

    interval = engine.predict(0, time=1501, x={"promo": 1}, threshold=7)
    assert {percent: distribution.quantile(percent) for percent in interval.quantiles} == interval.quantiles
    for level in engine.settings.levels:
        assert distribution.interval(level) == pytest.approx((interval.lower[level], interval.upper[level]))
    assert 1 - distribution.cdf(7) == pytest.approx(interval.probability_above, abs=5e-4)
    assert distribution.cdf(distribution.quantile(61.234)) == pytest.approx(0.61234)
    assert (distribution.cdf(-15.01), distribution.cdf(math.inf)) == (0, 1)
    assert 0.03 < distribution.cdf(-15) < 0.12
    with pytest.raises(streamcp.SettingsError, match="percentage"):
        distribution.quantile(100)


def test_a_later_preview_sees_what_the_engine_has_learned_since():
    engine = grown()
    early = engine.preview(0, time=1501)
    bounds = early.interval(90)
    for time in range(1501, 1600):
        for series in (None, time):
            engine.predict(0, series=series, time=time)
            engine.observe(60 + time % 7, series=series, time=time)
    late, fresh = (each.preview(0, time=1600) for each in (engine, pickle.loads(pickle.dumps(engine))))
    assert late.interval(90) == fresh.interval(90) != bounds == early.interval(90)


def test_a_saved_state_is_seen_at_other_levels():
    engine, twin = grown(), grown(levels=(50, 90), quantiles=99, limits=(None, 1000))
    resumed = streamcp.Engine.from_snapshot(
        engine.snapshot(), levels=(50, 90), quantiles=99, limits=(None, 1000)
    )
    assert (resumed.counts.hits, resumed.counts.judged) == (
        {50: 0, 90: engine.counts.hits[90]},
        {50: 0, 90: 1500},
    )
    more = pairs(ERRORS[:100], start=1501)
    assert resumed.feed(more).records == twin.feed(more).records
    assert resumed.counts.judged == {50: 100, 90: 1600}


def test_the_first_releases_state_is_seen_at_other_levels():
    folder = ROOT / "tests/state/state_v1"
    saved, events = (
        lzma.decompress((folder / "auto.xz").read_bytes()),
        json.loads((folder / "cases.json").read_text())["auto"]["events"],
    )
    same = streamcp.Engine.from_snapshot(saved).feed(events).records
    other = streamcp.Engine.from_snapshot(saved, levels=(50, 90), quantiles="5,25").feed(events).records
    for old, new in zip(same, other, strict=True):
        assert old["lower_90"] == new["lower_90"] == new["quantile_5"]
        assert new["lower_90"] < new["quantile_25"] == new["lower_50"] < new["upper_50"] < new["upper_90"]


def test_a_method_of_levels_keeps_its_levels():
    with pytest.raises(streamcp.StateError, match="levels"):
        streamcp.Engine.from_snapshot(grown(method="aci").snapshot(), levels=80)


@pytest.mark.parametrize("page", ["names.md", "distributions.md"])
def test_the_pages_examples_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))
    assert "assert" in code
    exec(code, {})


def test_retired_series_are_not_judged_at_a_new_level():
    engine = streamcp.Engine(retire_after=10)
    engine.feed([*pairs(ERRORS[:50], series="gone"), *pairs(ERRORS)])
    assert engine.series == [""]
    resumed = streamcp.Engine.from_snapshot(engine.snapshot(), levels=(80, 90))
    resumed = streamcp.Engine.from_snapshot(resumed.snapshot())
    assert (resumed.counts.judged, resumed.counts.hits[90]) == ({80: 0, 90: 1550}, engine.counts.hits[90])


def test_scenarios_follow_the_rows_and_change_nothing():
    engine, draw = streamcp.Engine(paths=True), np.random.default_rng(0)
    for day in range(60):
        times = list(range(8 * day, 8 * day + 8))
        actuals = (5 * draw.normal() + draw.normal(size=8)).tolist()
        engine.feed(
            [{"time": times, "issued": 8 * day - 1, "forecast": [0] * 8}, {"time": times, "actual": actuals}]
        )
    rows = pl.DataFrame({"ds": range(487, 479, -1), "cutoff": 479, "yhat": [0.0] * 8})
    before = engine.snapshot()
    drawn = engine.scenarios(rows, n=2000, seed=1)
    assert engine.snapshot() == before
    assert (drawn == engine.scenarios(rows.to_pandas(), n=2000, seed=1)).all()
    assert np.corrcoef(drawn.T).min() > 0.7
    assert np.quantile(drawn, 0.95, axis=0) == pytest.approx(
        engine.process(rows)["upper_90"].to_numpy(), rel=0.02
    )
    with pytest.raises(streamcp.TableError, match="8 issue times"):
        engine.scenarios(rows.with_columns(cutoff=pl.col("ds") - 1))
    with pytest.raises(streamcp.SettingsError, match="paths=True"):
        streamcp.Engine().scenarios(rows)
