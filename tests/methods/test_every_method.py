"""What every registered method must do. A new line in the registry enrols a method here."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp.methods.registry import METHOD_NAMES
from tests.rarecp_model import untrained_model

LEVELS = (80, 95)


@pytest.fixture(scope="module", params=METHOD_NAMES)
def new_engine(request, tmp_path_factory):
    options = {}
    if request.param == "rarecp":
        options["model"] = untrained_model(tmp_path_factory.mktemp("model"))
    return partial(streamcp.Engine, request.param, LEVELS, **options)


def table(count, lead=1, names=("a",), unit=1.0):
    """Independent rows with skewed errors, and every field that some method reads."""
    random, size = np.random.default_rng(0), count * len(names)
    forecast, spread = random.normal(0, 10, size), random.uniform(0.5, 2, size)
    time = np.repeat(np.arange(count), len(names))
    values = {
        "forecast": forecast,
        "actual": forecast + spread * (random.gamma(3, size=size) - 2),
        "scale": spread,
        "lower": forecast - spread,
        "upper": forecast + 2 * spread,
    }
    keys = {
        "series": list(names) * count,
        "time": time,
        "issued": time - lead,
        "x": pl.DataFrame({"spread": spread}).to_struct(),
    }
    return pl.DataFrame({**keys, **{name: unit * column for name, column in values.items()}})


def unruly_events():
    """Two series whose outcomes come late, early, twice, revised, null or never."""
    random, timed = np.random.default_rng(1), []
    for row in table(350, names=("a", "b")).drop("issued").to_dicts():
        outcome = {"series": row["series"], "time": row["time"], "actual": row.pop("actual")}
        if row["series"] == "b":
            row = {**row, "scale": None, "group": row["time"] % 2, "weight": random.uniform(0.5, 2)}
        revised, missing = {**outcome, "actual": outcome["actual"] + 3}, {**outcome, "actual": None}
        fates = [[outcome], [outcome, outcome, row], [outcome, revised], [missing], []]
        timed.append((row["time"], row))
        for event in fates[random.choice(5, p=[0.7, 0.1, 0.1, 0.05, 0.05])]:
            timed.append((row["time"] + random.uniform(-1, 12), event))
    return [event for _, event in sorted(timed, key=lambda item: item[0])]


EVENTS = unruly_events()


def bounds_of(frame):
    return frame.select("lower_95", "lower_80", "upper_80", "upper_95").to_numpy()


@pytest.mark.parametrize("lead", [1, 24])
def test_it_covers_exchangeable_data(new_engine, lead):
    result = new_engine(monitor=True).process(table(9000, lead))[1000:]
    for level in LEVELS:
        covered = result["actual"].is_between(result[f"lower_{level}"], result[f"upper_{level}"])
        assert -0.012 < covered.mean() - level / 100 < 0.02
    assert (result["status"] == "ok").mean() > 0.95
    assert (np.sort(bounds_of(result)) == bounds_of(result)).all()
    assert 0.003 < result["anomaly"].mean() < 0.015
    assert not result["drift"].any()


def test_it_starts_unbounded(new_engine):
    result = new_engine().process(table(4))
    assert set(result["status"]) == {"warming_up"}
    assert np.isinf(bounds_of(result)).all()


def test_batch_sizes_change_nothing(new_engine):
    whole, single = new_engine(monitor=True), new_engine(monitor=True)
    batch, settled = whole.feed(EVENTS), []
    assert not batch.refusals
    assert list(single.run(EVENTS, on_settled=settled.append)) == batch.records
    assert settled == batch.settlements
    assert single.counts == whole.counts
    assert min(whole.counts.revised, whole.counts.repeated, whole.counts.missing) > 0


def test_a_table_gives_what_its_events_give(new_engine):
    rows = table(300, lead=5, names=("a", "b"))
    records = new_engine().feed(rows.to_dicts()).records
    assert new_engine().process(rows).select(records[0].keys()).to_dicts() == records


def test_a_resumed_run_matches_an_unbroken_one(new_engine):
    engine, records, settled = new_engine(window=150, monitor=True), [], []
    for start in range(0, len(EVENTS), 97):
        batch = engine.feed(EVENTS[start : start + 97])
        records, settled = records + batch.records, settled + batch.settlements
        engine = streamcp.Engine.from_snapshot(engine.snapshot())
    unbroken = new_engine(window=150, monitor=True).feed(EVENTS)
    assert (records, settled) == (unbroken.records, unbroken.settlements)


def test_series_and_monitoring_leave_a_series_alone(new_engine):
    alone = new_engine().feed([event for event in EVENTS if event["series"] == "b"]).records
    among = new_engine(monitor=True).feed(EVENTS).records
    assert alone == [record for record in among if record["series"] == "b"]


def test_no_forecast_sees_a_later_outcome(new_engine):
    rows = table(400, lead=5)
    changed = rows.with_columns(pl.col("actual") + 50 * (pl.col("time") >= 300))
    before, after = (bounds_of(new_engine().process(frame)) for frame in (rows, changed))
    np.testing.assert_array_equal(before[:305], after[:305])
    assert (before[305:] != after[305:]).any()


def test_the_unit_does_not_matter(new_engine):
    plain, scaled = (bounds_of(new_engine().process(table(400, 5, unit=unit))) for unit in (1.0, 2.0**20))
    # Three methods round by up to a thousandth of the 80% interval, which is about 10 wide here.
    rounding = 0.01 * (new_engine.args[0] in ("auto", "retrieval", "rarecp"))
    np.testing.assert_allclose(scaled / 2.0**20, plain, rtol=1e-3, atol=1e-3 + rounding)


def test_a_revision_takes_the_place_of_a_wrong_outcome(new_engine):
    events = table(61).to_dicts()
    wrong = [{**event, "actual": 1e4} if event["time"] in (50, 53, 56) else event for event in events[:60]]
    corrections = [{"series": "a", "time": time, "actual": events[time]["actual"]} for time in (50, 53, 56)]
    right, stale, revised = (
        new_engine().feed([*history, events[60]]).records[-1]
        for history in (events[:60], wrong, wrong + corrections)
    )
    widths = [record["upper_95"] - record["lower_95"] for record in (right, stale, revised)]
    assert revised["n"] == right["n"]
    assert abs(widths[2] - widths[0]) < 0.05 * (widths[1] - widths[0])


def test_repeats_change_nothing(new_engine):
    events = table(200).to_dicts()
    doubled = new_engine().feed([event for event in events for _ in range(2)]).records
    assert doubled[::2] == doubled[1::2] == new_engine().feed(events).records


@pytest.mark.parametrize("errors", [[0.0], [0.0, 0.0, 0.0, 1e-300], [1.0, -1e99, 1e-9, 3.0]])
def test_extreme_errors_give_ordered_bounds(new_engine, errors):
    rows = table(400).with_columns(forecast=0.0, actual=pl.Series(np.resize(errors, 400)))
    found = bounds_of(new_engine().process(rows))
    assert (found[:, :-1] <= found[:, 1:]).all()


def test_the_first_forecasts_do_not_mask_anomalies(new_engine):
    rows = table(400, lead=24).with_columns(pl.col("actual") + 1000 * (pl.col("time") == 399))
    assert new_engine(monitor=True).process(rows)["anomaly"][-1]
