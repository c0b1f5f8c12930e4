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


def messy_events(seed, length=60):
    """Forecasts and outcomes of two series: shuffled, repeated, revised, null, and with gaps."""
    draw, timed = random.Random(seed), []
    disorder, with_issued = draw.choice([0, 2, 15]), draw.choice([0, 0.5, 1])
    for series in "ab":
        for time in range(length):
            actual = None if draw.random() < 0.1 else float(draw.randint(-3, 6))
            for _ in range(draw.choice([0, 1, 1, 1, 2, 3])):
                event = {"series": series, "time": time, "forecast": float(draw.randint(0, 2))}
                if draw.random() < with_issued:
                    event["issued"] = time - draw.randint(-1, 5)
                if draw.random() < 0.2:
                    event[draw.choice(["horizon", "group"])] = draw.choice([1, "peak"])
                if draw.random() < 0.3:
                    event["actual"] = actual
                timed += [(event.get("issued", time - 1), event)] * draw.choice([1, 1, 1, 2])
            for value in draw.choice(
                [[], [actual], [actual], [actual, actual], [actual, draw.uniform(-3, 6)]]
            ):
                timed.append(
                    (time + draw.choice([0, 0, 5]), {"series": series, "time": time, "actual": value})
                )
    return [event for _, event in sorted(timed, key=lambda pair: pair[0] + disorder * draw.random())]


@settings(max_examples=150)
@given(configurations, st.integers(0, 10**6))
def test_records_and_counts_match_the_reference(configuration, seed):
    events, reference, engine = (
        messy_events(seed),
        Reference(**configuration),
        streamcp.Engine(**configuration),
    )
    assert list(engine.run(events)) == list(reference.run(events))
    assert reference.totals().items() <= dict(engine.counts).items()


@settings(max_examples=6)
@given(configurations, st.integers(0, 10**6))
def test_forgetting_old_times_changes_nothing_for_recent_events(configuration, seed):
    events, reference = messy_events(seed, length=400), Reference(**configuration)
    engine = streamcp.Engine(**configuration, memory=40)
    assert engine.feed(events).records == list(reference.run(events))
    assert reference.totals().items() <= dict(engine.counts).items()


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
