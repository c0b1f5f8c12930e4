import math
import pickle

import numpy as np
import pytest

import streamcp
from streamcp.ledger.outcomes import path_words

TARGETS = ("band", "total", "peak")


def correlated(count, seed=0, carried=0.9):
    errors = np.random.default_rng(seed).normal(size=count) * math.sqrt(1 - carried**2)
    for step in range(1, count):
        errors[step] += carried * errors[step - 1]
    return errors


def path(start, length, issued, actuals=None, forecast=0.0, **fields):
    event = {"issued": issued, "time": list(range(start, start + length)), "forecast": [forecast] * length}
    return event | fields | ({} if actuals is None else {"actual": actuals[start : start + length].tolist()})


def days(actuals, length=6, **fields):
    return [path(at, length, at - 1, actuals, **fields) for at in range(0, len(actuals), length)]


def outcomes(event):
    return {"time": event["time"], "actual": event["actual"]}


def without_actual(event):
    return {name: value for name, value in event.items() if name != "actual"}


def new_engine(levels=90, **settings):
    return streamcp.Engine("split", levels, paths=True, **settings)


def fed(engine, events):
    batch = engine.feed(events)
    assert not batch.refusals
    return batch.records


def hits(record, actuals, level=90):
    values = actuals[record["time"]]
    facts = zip(TARGETS, (values, values.sum(), values.max()), strict=True)
    return [
        np.all((record[f"{name}_lower_{level}"] <= fact) & (fact <= record[f"{name}_upper_{level}"]))
        for name, fact in facts
    ]


def path_fields(record):
    return {name: value for name, value in record.items() if name.startswith((*TARGETS, "path_"))}


def kept_bytes(engine):
    return path_words(engine._fleet.store.root, 0).nbytes


def test_band_total_and_peak_cover_at_each_level():
    actuals = correlated(6 * 900)
    records = fed(new_engine((70, 90)), days(actuals))[50:]
    for level in (70, 90):
        coverage = np.mean([hits(record, actuals, level) for record in records], axis=0)
        assert coverage == pytest.approx([level / 100] * 3, abs=0.025)
    for record in records:
        assert record["path_status"] == "ok"
        assert np.all(
            np.array(record["band_lower_90"]) <= np.minimum(record["lower_90"], record["band_lower_70"])
        )
        assert record["total_lower_90"] <= record["total_lower_70"] < record["total_upper_70"]
    summed = np.mean([sum(record["upper_90"]) for record in records])
    assert 0.75 * summed < np.mean([record["total_upper_90"] for record in records]) < summed


def test_the_first_bounds_are_the_extremes_of_past_paths_laid_on_the_new_one():
    actuals = correlated(6 * 40)
    records = fed(new_engine(), days(actuals))
    past = [record for record in records if math.isfinite(record["upper_90"][0])]
    errors = np.array([actuals[record["time"]] / record["upper_90"] for record in past])
    assert [record["path_n"] for record in past] == list(range(len(past)))

    assert past[8]["band_upper_90"] == [math.inf] * 6
    assert past[9]["band_upper_90"] == pytest.approx(np.abs(errors[:9]).max() * np.array(past[9]["upper_90"]))
    assert (past[18]["total_upper_90"], past[18]["path_status"]) == (math.inf, "warming_up")
    laid = errors[:19] * past[19]["upper_90"]
    assert [
        past[19][f"{name}_{side}_90"] for name in TARGETS[1:] for side in ("lower", "upper")
    ] == pytest.approx([laid.sum(1).min(), laid.sum(1).max(), laid.max(1).min(), laid.max(1).max()])
    assert past[19]["path_status"] == "ok"


def test_the_intervals_are_those_without_paths():
    events = days(correlated(6 * 30))
    for record, plain in zip(fed(new_engine(), events), fed(streamcp.Engine("split"), events), strict=True):
        assert record == plain | path_fields(record)


def test_overlapping_paths_cover_from_when_they_are_ok():
    young, grown = [], []
    for seed in range(10):
        count = 2000 if seed == 0 else 240
        actuals = correlated(count + 12, seed)
        records = fed(new_engine(), [path(at, 12, at - 1, actuals) for at in range(count)])
        covered = [hits(record, actuals) for record in records if record["path_status"] == "ok"]
        young += covered[:100]
        grown += covered[300:]
    assert len(young) > 900
    assert np.mean(young, axis=0).min() > 0.85
    assert np.mean(grown, axis=0) == pytest.approx([0.9] * 3, abs=0.03)


def test_a_day_of_23_or_25_hours_shares_the_calibration_and_a_week_does_not():
    engine, actuals, at = new_engine(), correlated(24 * 40), 0
    for length in [24] * 10 + [23] + [24] * 10 + [25] + [24] * 10:
        (record,) = fed(engine, [path(at, length, at - 1, actuals)])
        at += length
    short, long, week = fed(engine, [path(at, length, at - 1) for length in (23, 25, 168)])
    assert short["path_n"] == long["path_n"] == record["path_n"] + 1 == 31
    assert (len(short["band_upper_90"]), len(long["band_upper_90"])) == (23, 25)
    assert short["total_upper_90"] < long["total_upper_90"] < math.inf
    assert (week["path_n"], week["path_status"]) == (0, "warming_up")
    (morning,) = fed(engine, [path(at, 8, at - 1)])
    assert (morning["path_n"], morning["path_status"]) == (31, "ok")
    assert morning["total_upper_90"] < 0.6 * short["total_upper_90"]


@pytest.mark.parametrize("delay", [0, 7])
def test_outcomes_after_the_cutoff_change_nothing_however_early_they_come(delay):
    events = days(correlated(6 * 60))
    early = [*map(outcomes, events), *map(without_actual, events)]
    prompt = [part for event in events for part in (without_actual(event), outcomes(event))]
    expected = fed(new_engine(delay=delay), prompt)
    assert fed(new_engine(delay=delay), early) == expected
    assert expected[-1]["path_n"] == (57 if delay == 0 else 54)


def test_missing_actuals_stall_nothing_and_count_once_they_come():
    actuals = correlated(6 * 50)
    events, engine = days(actuals), new_engine()
    lost = outcomes(events[30])
    events[30] = without_actual(events[30])
    events[31]["actual"][2] = None
    assert fed(engine, events[:-1])[-1]["path_n"] == 45
    assert fed(engine, [lost, events[-1]])[-1]["path_n"] == 47


def test_a_revision_replaces_the_first_reading():
    actuals = correlated(6 * 26)
    events = days(actuals)
    wrong = [*events[:-3], events[-3] | {"actual": [50.0] * 6}, events[-2]]
    unrevised, revised = (
        fed(new_engine(), [*wrong, *fix, events[-1]])[-1] for fix in ([], [outcomes(events[-3])])
    )
    assert unrevised["total_upper_90"] > 2 * revised["total_upper_90"]
    assert revised["total_upper_90"] == pytest.approx(
        fed(new_engine(), events)[-1]["total_upper_90"], rel=0.15
    )


def test_a_repeat_gets_its_first_answer_and_teaches_nothing():
    events = days(correlated(6 * 50))
    expected = fed(new_engine(), events)
    records = fed(new_engine(), [*events[:45], events[30], events[44], *events[45:]])
    assert records == [*expected[:45], expected[30], expected[44], *expected[45:]]


def test_a_restated_path_is_late_and_teaches_nothing():
    events = days(correlated(6 * 50))
    expected = fed(new_engine(), events)
    restated = events[30] | {"forecast": [1.0] * 6}
    records = fed(new_engine(), [*events[:45], restated, events[30], *events[45:]])
    assert records[45]["path_status"] == "late"
    assert records[46:] == [expected[30], *expected[45:]]


def test_a_replaced_path_is_judged_by_its_new_values():
    events = days(correlated(6 * 26))
    mistaken = without_actual(events[20]) | {"forecast": [500.0] * 6}
    last = fed(new_engine(), [*events[:20], mistaken, *events[20:]])[-1]
    assert last["path_n"] == 23
    assert last["total_lower_90"] > -50


def test_saving_snapshots_and_batches_change_nothing():
    both = zip(days(correlated(6 * 45), series="a"), days(correlated(6 * 45, 1), series="b"), strict=True)
    events = [event for pair in both for event in pair]
    expected, engine, records = fed(new_engine(), events), new_engine(), []
    for start in range(0, len(events), 7):
        records += fed(engine, events[start : start + 7])
        snapshots, engine = (
            [pickle.loads(pickle.dumps(engine)).snapshot([name]) for name in "ab"],
            new_engine(),
        )
        for snapshot in snapshots:
            engine.restore(snapshot)
    assert records == expected
    engine.drop(["a"])
    assert fed(engine, events[:1])[0]["path_n"] == 0


def test_limits_hold_and_a_young_series_gets_them():
    actuals = (1 + correlated(6 * 60)).clip(0, 2)
    records = fed(new_engine(limits=(0, 2)), days(actuals, forecast=1.0))
    assert list(path_fields(records[0]).values()) == [[0] * 6, [2] * 6, 0, 12, 0, 2, 0, "warming_up"]
    for record in records:
        assert 0 <= min(record["band_lower_90"]) <= max(record["band_upper_90"]) <= 2
        assert 0 <= record["total_lower_90"] <= record["total_upper_90"] <= 12


def test_a_series_without_errors_gets_points():
    last = fed(new_engine(), days(np.full(6 * 30, 5.0), forecast=5.0))[-1]
    assert list(path_fields(last).values()) == [[5] * 6, [5] * 6, 30, 30, 5, 5, 27, "ok"]


@pytest.mark.filterwarnings("ignore:.*went stale")
def test_memory_is_bounded_and_an_outage_keeps_what_was_learned():
    engine, sizes = new_engine(), []
    events = days(correlated(2 * 1300), length=2)
    for part in (events[:400], map(without_actual, events[400:850]), map(without_actual, events[850:])):
        last = fed(engine, list(part))[-1]
        sizes.append(kept_bytes(engine))
    assert sizes[0] < sizes[1] == sizes[2]
    assert last["path_n"] == 365


def test_a_retraction_voids_the_steps_of_an_open_path_and_all_of_a_closed_one():
    events, engine = days(correlated(6 * 80)), new_engine(memory=100)
    count = fed(engine, events[:-2])[-1]["path_n"]
    engine.retract(6 * 75, 6 * 75)  # Five steps of six still teach.
    assert fed(engine, events[-2:-1])[0]["path_n"] == count + 1
    engine.retract(6 * 20, 6 * 20)
    engine.retract(6 * 74, 6 * 74 + 1)
    assert fed(engine, events[-1:])[0]["path_n"] == count


def test_paths_that_the_ledger_has_forgotten_take_less_room_and_teach_the_same():
    events, engines = days(correlated(6 * 200)), [new_engine(memory=memory) for memory in (30, 2000)]
    assert fed(engines[0], events) == fed(engines[1], events)
    assert kept_bytes(engines[0]) < 0.6 * kept_bytes(engines[1])


def test_a_path_that_is_longer_than_the_ledgers_memory_is_read_bit_by_bit():
    actuals, last = np.maximum(correlated(60 * 25), 0), []
    for memory in (20, 2000):
        engine, records = new_engine(memory=memory), []
        for at in range(0, len(actuals), 10):  # Short paths in between make the ledger forget.
            events = [path(at, 60, at - 1)] * (at % 60 == 0) + [path(at, 10, at - 0.5, actuals)]
            records += fed(engine, events)
        found = records[-7]
        last.append([found[name] for name in ("path_n", "total_lower_90", "total_upper_90")])
    assert last[0] == pytest.approx(last[1])
    assert last[0][0] == 23


def test_other_levels_on_a_saved_state_keep_the_calibration():
    events, old, fresh = (
        days(correlated(6 * 300)),
        *(streamcp.Engine(levels=level, paths=True) for level in (50, 90)),
    )
    fed(old, events[:-1])
    (resumed,) = fed(streamcp.Engine.from_snapshot(old.snapshot(), levels=90), events[-1:])
    expected = fed(fresh, events)[-1]
    assert resumed["path_status"] == "ok"
    for name in TARGETS:
        widths = [
            np.subtract(each[f"{name}_upper_90"], each[f"{name}_lower_90"]) for each in (resumed, expected)
        ]
        assert widths[0] == pytest.approx(widths[1], rel=0.2)


@pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", ["auto", "aci"])
def test_wild_paths_get_ordered_bounds_and_resume(method):
    random, events = np.random.default_rng(0), []

    def values(count):
        wild = random.choice([0, 1e100, -1e100, 1e-300], count)
        return np.where(random.random(count) < 0.02, wild, random.normal(size=count)).tolist()

    for day in range(250):
        count = random.choice([1, 4, 4, 4, 5])
        start = 4 * day + random.choice([0, -40, 10**9], p=[0.94, 0.03, 0.03])
        event = {"time": (start + random.integers(5, size=count)).tolist(), "issued": int(start) - 1}
        event |= {name: values(count) for name in ("forecast", "actual")}
        events.append(
            event | {"rivals": {"a": values(count)}, "quantiles": {"10": values(count), "90": values(count)}}
        )
    whole, first = (streamcp.Engine(method, (50, 80), paths=True) for _ in range(2))
    records = fed(whole, events)
    assert fed(first, events[:120]) + fed(pickle.loads(pickle.dumps(first)), events[120:]) == records
    assert sum(record["path_status"] == "ok" for record in records) > 20
    for record, name in ((record, name) for record in records for name in TARGETS):
        bounds = np.array(
            [record[f"{name}_{side}"] for side in ("lower_80", "lower_50", "upper_50", "upper_80")]
        )
        assert (bounds[:-1] <= bounds[1:]).all(), record


def test_a_total_learns_a_bias_that_grows_with_the_forecast():
    forecasts = np.repeat(np.random.default_rng(1).uniform(50, 100, 200), 6)
    actuals = 0.9 * forecasts + correlated(len(forecasts))
    records = fed(
        new_engine(), [path(at, 6, at - 1, actuals, forecasts[at]) for at in range(0, len(actuals), 6)]
    )
    unhedged = np.diff(np.percentile((actuals - forecasts).reshape(-1, 6).sum(1), [5, 95]))
    assert (
        np.mean([record["total_upper_90"] - record["total_lower_90"] for record in records[60:]])
        < 0.85 * unhedged
    )
    assert np.mean([hits(record, actuals)[1] for record in records[60:]]) > 0.86


def test_a_later_negative_actual_changes_no_earlier_bound():
    actuals, answers = np.abs(3 + correlated(6 * 60)), []
    for value in (1.0, -1.0):
        actuals[6 * 50] = value
        events = days(actuals, forecast=3.0)
        records = fed(new_engine(), [*map(outcomes, events), *map(without_actual, events)])
        answers.append(list(map(path_fields, records[:51])))
    assert answers[0] == answers[1]
    assert min(answers[0][-1]["band_lower_90"]) >= 0


def test_the_day_after_a_stop_does_not_widen_later_totals():
    actuals, widths = 10 + correlated(6 * 150), []
    for is_on in (np.arange(150) % 30 < 22, np.ones(150, bool)):
        output = actuals * np.repeat(is_on, 6)
        events = [path(6 * day, 6, 6 * day - 1, output, 10.0 * is_on[day]) for day in range(150)]
        records = fed(new_engine(window=30), events)[40:]
        widths.append(max(record["total_upper_90"] - record["total_lower_90"] for record in records))
    assert widths[0] < 2 * widths[1]


def test_placeholders_that_the_method_may_not_learn_teach_no_path():
    actuals, engine = 10 + correlated(6 * 80), new_engine()
    for day, event in enumerate(events := days(actuals, forecast=10.0)):
        finals = [outcomes(events[day - 2])] if day >= 2 else []
        (record,) = fed(engine, [event | {"actual": [0.0] * 6}, *finals])
    assert record["path_n"] < 77
    assert record["total_lower_90"] > 45


def test_mornings_on_a_stored_state_give_what_one_engine_gives(tmp_path):
    events, file, whole = days(correlated(6 * 120)), tmp_path / "engine.state", new_engine()
    fed(whole, events[:-3])
    whole.save(file)
    mornings = [[events[-3], outcomes(events[40]) | {"actual": [9.0] * 6}], events[-2:-1], events[-1:]]
    for number, morning in enumerate(mornings):
        with streamcp.Engine.open(file) as opened:
            assert fed(opened, morning) == fed(whole, morning)
            for engine in (opened, whole):
                engine.retract(60 * number + 60, 60 * number + 70)
