import random
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcp
from tests.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
configurations = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["split", "aci"]),
        "levels": st.sampled_from([(50,), (20, 60, 80), (75,)]),
        "window": st.sampled_from([9, 30, 1000]),
        "step": st.sampled_from([None, 0.05, 0.6]),
        "signed": st.booleans(),
        "delay": st.sampled_from([0, 0, 2]),
        "limits": st.sampled_from([(None, None), (0, None), (-1, 4)]),
    }
)


with_auto = st.fixed_dictionaries(
    {
        "method": st.just("auto"),
        "levels": st.sampled_from([(50,), (20, 60, 80)]),
        "window": st.sampled_from([30, 1000]),
        "delay": st.sampled_from([0, 0, 2]),
        "limits": st.sampled_from([(None, None), (-1, 4)]),
    }
)


def messy_events(seed, length=60, has_labels=True, retracted=0.03, names="ab"):
    """Forecasts and outcomes: shuffled, repeated, revised, retracted, null, and with gaps."""
    draw, timed = random.Random(seed), []
    disorder, with_issued = draw.choice([0, 2, 15]), draw.choice([0, 0.5, 1])
    for series in names:
        for time in range(length):
            actual = None if draw.random() < 0.1 else float(draw.randint(-3, 6))
            for _ in range(draw.choice([0, 1, 1, 1, 2, 3])):
                event = {"series": series, "time": time, "forecast": float(draw.randint(0, 2))}
                if draw.random() < with_issued:
                    event["issued"] = time - draw.randint(-1, 5)
                if has_labels and draw.random() < 0.2:
                    event[draw.choice(["horizon", "group"])] = draw.choice([1, "peak"])
                if draw.random() < 0.3:
                    event["actual"] = actual
                timed += [(event.get("issued", time - 1), event)] * draw.choice([1, 1, 1, 2])
            values = [[], [actual], [actual], [actual, actual], [actual, draw.uniform(-3, 6)]]
            for value in draw.choice(values):
                outcome = {"series": series, "time": time, "actual": value}
                timed.append((time + draw.choice([0, 0, 5]), outcome))
            if draw.random() < retracted:
                timed.append(
                    (time + draw.randint(0, 9), {"action": "retract", "series": series, "time": time})
                )
    return [event for _, event in sorted(timed, key=lambda pair: pair[0] + disorder * draw.random())]


def provisional_events(seed, first_reading, length=260):
    """First readings are revised some steps later, until that stops."""
    draw, events = random.Random(seed), []
    actuals, wait = [100 + draw.gauss(0, 3) for _ in range(length)], draw.choice([2, 9])
    for time, actual in enumerate(actuals):
        first = first_reading(actual, draw) if time < length - 70 else actual
        events += [{"time": time + 1, "forecast": 100.0}, {"time": time, "actual": first}]
        events += [{"time": time - wait, "actual": actuals[time - wait]}] * (time >= wait)
    return [event | {"series": "a"} for event in events]


def assert_matches(events, **configuration):
    reference, engine = Reference(**configuration), streamcp.Engine(**configuration)
    assert engine.feed(events).records == list(reference.run(events))
    assert reference.totals().items() <= dict(engine.counts).items()
    return reference


@settings(max_examples=100)
@given(configurations, st.integers(0, 10**6))
def test_records_and_counts_match_the_reference(configuration, seed):
    assert_matches(messy_events(seed), **configuration)


@settings(max_examples=15)
@given(with_auto, st.integers(0, 10**6))
def test_auto_is_replayed_as_the_reference_replays_it(configuration, seed):
    assert_matches(messy_events(seed, 90, has_labels=False, names="a"), **configuration)


@settings(max_examples=6)
@given(configurations, st.integers(0, 10**6))
def test_forgetting_makes_old_events_late_and_changes_nothing_for_recent_ones(configuration, seed):
    events = messy_events(seed, 500, retracted=0, names="a")
    settled = {event["time"] for event in events if "forecast" in event and event.get("actual") is not None}
    old = [
        event for event in events if "forecast" in event and event["time"] in settled and event["time"] < 60
    ]
    assert assert_matches(events + old, **configuration, memory=80).counts["late"] >= len(old) > 0


@settings(max_examples=3)
@given(with_auto, st.integers(0, 10**6))
def test_a_replay_from_the_base_is_one_from_the_start(configuration, seed):
    draw = random.Random(seed)
    events = [
        {"series": "a", "time": time, "forecast": 1.0, "actual": draw.gauss(0, 2)} for time in range(330)
    ]
    for time in range(300, 100, -70):
        change = draw.choice([{"actual": 9.0}, {"action": "retract"}, {"forecast": 0.0, "issued": time - 30}])
        events.insert(time, {"series": "a", "time": time - draw.randint(2, 25), **change})
    assert_matches(events, **configuration, memory=80)


@pytest.mark.parametrize("method", ["aci", "auto"])
@pytest.mark.parametrize(
    ("first_reading", "is_held"),
    [(lambda actual, draw: 0.0, True), (lambda actual, draw: 0.96 * actual + draw.gauss(0, 1), False)],
    ids=["placeholders", "low"],
)
def test_first_readings_are_held_or_corrected_as_in_the_reference(method, first_reading, is_held):
    configuration = {"method": method, "levels": (80,), "window": 100, "delay": 0}
    configuration |= {"step": None, "signed": False} if method == "aci" else {}
    events = provisional_events(1, first_reading)
    revisions = assert_matches(events[:400], **configuration).series["a"].readings.versions[0]
    assert (revisions.is_holding, revisions.corrected(100) > 103) == (is_held, not is_held)
    assert assert_matches(events, **configuration).series["a"].readings.versions[0].judged_until is None


@settings(max_examples=40)
@given(configurations, st.integers(0, 10**6), st.integers(1, 200))
def test_calls_batches_and_resuming_give_the_same_records(configuration, seed, size):
    events, tight = messy_events(seed), {**configuration, "memory": 5, "max_open": 12}
    whole, resumed, called = (streamcp.Engine(**tight) for _ in range(3))
    with warnings.catch_warnings(action="ignore", category=streamcp.ExpiryWarning):
        expected, records, intervals = whole.feed(events).records, [], []
        for start in range(0, len(events), size):
            records += resumed.feed(events[start : start + size]).records
            resumed = streamcp.Engine.from_snapshot(resumed.snapshot())
        for event in events:
            if "action" in event:
                called.retract(event["time"], series=event["series"])
            if "forecast" in event:
                intervals.append(called.predict(**{k: v for k, v in event.items() if k != "actual"}))
            if "actual" in event:
                called.observe(event["actual"], series=event["series"], time=event["time"])
    assert records == expected
    assert resumed.snapshot() == whole.snapshot()
    top = configuration["levels"][-1]
    assert [(one.lower[top], one.upper[top], one.n, one.status) for one in intervals] == [
        (one[f"lower_{top}"], one[f"upper_{top}"], one["n"], one["status"]) for one in expected
    ]
