import math
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import streamcp
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.streams import ticks, uninterrupted
from tests.made_events import bounds
from tests.rarecp_model import untrained_model


def noise(count, **columns):
    random = np.random.default_rng(0)
    forecast = random.normal(0, 5, count)
    actual = forecast + random.gamma(2, size=count)
    return pl.DataFrame({"time": range(count), "forecast": forecast, "actual": actual}).with_columns(
        **columns
    )


def expected_bounds(neighbors, alpha):
    if alpha <= 0:
        return -math.inf, math.inf
    if alpha >= 1:
        return 0.0, 0.0
    residuals, weights = np.transpose(sorted((row.residual, row.weight) for row in neighbors))
    assert weights.sum() == pytest.approx(1)
    return tuple(residuals[np.searchsorted(np.cumsum(weights), [alpha / 2 - 1e-11, 1 - alpha / 2 - 1e-11])])


@pytest.mark.parametrize("even_share", [0.0, 0.5])
def test_bounds_are_quantiles_of_the_neighbours_at_the_level_that_aci_steers(tmp_path, even_share):
    model, step = untrained_model(tmp_path, standardised=False, even_share=even_share), 0.23
    engine = streamcp.Engine("rarecp", 60, model=model, window=70, step=step)
    # Errors that grow are all missed, and those that alternate towards zero are all covered.
    errors = [*np.random.default_rng(0).normal(size=100), *1.1 ** np.arange(20, 50), *(-0.5) ** np.arange(60)]
    alpha, statuses, misses = 0.4, set(), []
    for time, error in enumerate(errors):
        interval = engine.predict(0.0, time=time, explain=True)
        engine.observe(error, time=time)
        assert bool(interval.neighbors) == (time >= 25)  # k is raised from 20 to 10/α.
        if interval.neighbors:
            lower, upper = expected_bounds(interval.neighbors, alpha)
            assert bounds(interval) == (lower, upper)
            assert {row.time for row in interval.neighbors} <= set(range(time - 70, time))
            misses.append(alpha >= 1 or not lower <= error <= upper)
            alpha += step * (0.4 - misses[-1])
            statuses.add(interval.status)
    assert statuses >= {"ok", "unbounded"}
    assert abs(np.mean(misses) - 0.4) <= (0.6 + step) / (step * len(misses))


def test_several_levels_each_get_their_own_quantiles(tmp_path):
    engine = streamcp.Engine(
        "rarecp", (30, 60, 90), model=untrained_model(tmp_path, standardised=False), step=0.0
    )
    for time, error in enumerate(np.random.default_rng(0).normal(0, 4, 200).round()):  # With many ties.
        interval = engine.predict(0.0, time=time, explain=True)
        engine.observe(error, time=time)
        for level in (30, 60, 90) if time >= 100 else ():
            expected = expected_bounds(interval.neighbors, 1 - level / 100)
            assert (interval.lower[level], interval.upper[level]) == expected


def test_a_level_past_one_gives_the_empty_set(tmp_path):
    engine = streamcp.Engine("rarecp", 40, model=untrained_model(tmp_path, standardised=False), step=0.9)
    assert "empty" in engine.process(noise(200))["status"].to_list()


def test_a_revision_replaces_the_residual_and_takes_back_the_miss(tmp_path):
    model = untrained_model(tmp_path, standardised=False, even_share=1.0)
    right, revised = (streamcp.Engine("rarecp", 80, model=model, step=0.1) for _ in range(2))
    events = [*noise(100).to_dicts(), {"time": 100, "forecast": 0, "actual": 1.7}]
    right.feed(events)
    revised.feed([*events[:-1], {**events[-1], "actual": 500}, {"time": 100, "actual": 1.7}])
    assert revised.counts.revised == 1
    assert bounds(revised.predict(0.0, time=101)) == bounds(right.predict(0.0, time=101))


def test_auto_answers_until_the_memory_holds_k_rows(tmp_path):
    ours = streamcp.Engine("rarecp", 95, model=untrained_model(tmp_path, neighbours=200)).process(noise(300))
    auto = streamcp.Engine("auto", 95).process(noise(300))
    assert ours[:200].equals(auto[:200])
    assert ours["upper_95"][-1] != auto["upper_95"][-1]


def test_only_a_series_that_training_saw_has_an_identity(tmp_path):
    model = untrained_model(tmp_path)
    known, new, other = (
        streamcp.Engine("rarecp", model=model).process(noise(400, series=pl.lit(name)))["upper_90"]
        for name in ("known", "new", "other")
    )
    assert new.equals(other)
    assert not new.equals(known)
    assert new[100:].is_finite().all()


def test_groups_keep_their_own_memories(tmp_path):
    rows = noise(600, group=pl.col("time") % 2)
    engine = streamcp.Engine("rarecp", model=untrained_model(tmp_path))
    engine.process(rows)
    neighbors = engine.predict(0.0, time=601, group=1, explain=True).neighbors
    assert {row.time % 2 for row in neighbors} == {1}


def test_many_leads_share_a_memory_that_spans_many_times_and_each_is_covered(tmp_path):
    walk, leads = np.random.default_rng(0).normal(size=3020).cumsum(), np.tile(np.arange(1, 13), 3000)
    time = np.repeat(np.arange(20, 3020), 12)
    rows = pl.DataFrame(
        {"time": time, "horizon": leads, "forecast": walk[time - leads], "actual": walk[time]}
    )
    engine = streamcp.Engine("rarecp", model=untrained_model(tmp_path), window=1000)
    later = engine.process(rows)[2400:].with_columns(hit=pl.col("actual").is_between("lower_90", "upper_90"))
    assert later.group_by("horizon").agg(pl.mean("hit"))["hit"].to_list() == pytest.approx(
        [0.9] * 12, abs=0.04
    )
    neighbors = engine.predict(0.0, time=3020, horizon=1, explain=True).neighbors
    assert 3020 - min(row.time for row in neighbors) == pytest.approx(500, abs=20)


def test_solar_output_is_exact_at_night_and_covered_by_day(tmp_path):
    hours, random = np.arange(150 * 24), np.random.default_rng(0)
    sun = np.maximum(np.sin(2 * np.pi * (hours - 6) / 24), 0).round(9) * 100
    actual = sun * random.uniform(0.5, 1.2, len(hours))
    rows = pl.DataFrame({"time": hours.astype("datetime64[h]").astype("datetime64[ms]"), "forecast": sun})
    result = streamcp.Engine("rarecp", model=untrained_model(tmp_path)).process(
        rows.with_columns(actual=actual)
    )
    day, night = result[1000:].filter(pl.col("forecast") > 0), result[1000:].filter(forecast=0)
    assert result["lower_90"][1000:].min() == 0
    assert night["upper_90"].median() == 0
    assert day["actual"].is_between(day["lower_90"], day["upper_90"]).mean() == pytest.approx(0.9, abs=0.025)


def test_serving_needs_no_jax(tmp_path):
    model, rows = untrained_model(tmp_path), noise(200)
    expected = streamcp.Engine("rarecp", model=model).process(rows)["upper_90"]
    program = "import sys; sys.modules['jax'] = None; from streamcp_connectors.cli.main import main; main()"
    command = [sys.executable, "-c", program, "run", "--method", "rarecp", "--model", str(model)]
    done = subprocess.run(command, input=rows.write_ndjson().encode(), capture_output=True, check=True)
    assert pl.read_ndjson(done.stdout)["upper_90"].fill_null(math.inf).equals(expected)


def test_a_kafka_partition_serves_it_across_restarts(tmp_path):
    settings, events = (
        {"method": "rarecp", "model": untrained_model(tmp_path), "window": 150},
        ticks(0, 300, 2),
    )
    rig = Rig(**settings)
    for start in range(0, len(events), 250):
        rig.feed(events[start : start + 250])
        rig.restart()
    assert rig.records == uninterrupted(events, **settings)
    assert rig.records != uninterrupted(events, method="auto", window=150)
