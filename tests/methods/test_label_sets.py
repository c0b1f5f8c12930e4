import math

import numba
import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp.jit.pointers import words
from streamcp.methods.base.interface import CONTEXT_WORDS, Call
from streamcp.methods.sets.scores import score_complement, score_cumulative

WEATHER = {"rain": 0.5, "sun": 0.3, "snow": 0.2}
OPTIONS = [
    {},
    {"score": "aps"},
    {"score": "margin"},
    {"per_class": True},
    {"score": "aps", "per_class": True, "never_empty": True},
]


@numba.njit
def fill_scores(call, labels, share):
    if share < 0:
        score_complement(Call(words(call)), words(labels))
    else:
        score_cumulative(Call(words(call)), words(labels), share)


def scores_of(probabilities, share=-1.0):
    context, call = np.zeros(CONTEXT_WORDS + 2 * len(probabilities)), np.zeros(1, Call.DTYPE)
    context[CONTEXT_WORDS - 1], context[CONTEXT_WORDS + 1 :: 2] = len(probabilities), probabilities
    call["context"], labels = context.ctypes.data, np.zeros((len(probabilities), 3))
    fill_scores(call.ctypes.data, labels.ctypes.data, share)
    return labels[:, 1]


def examples(count, shares=(2, 1, 0.3), seed=0):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(shares, count)
    truths = (random.random((count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return [
        {"time": time, "probabilities": dict(zip("abc", row, strict=True)), "actual": "abc"[truth]}
        for time, (row, truth) in enumerate(zip(probabilities.tolist(), truths, strict=True))
    ]


def hits(events, **settings):
    records = streamcp.Engine(**settings).feed(events).records
    return np.array(
        [event["actual"] in record["set_90"] for event, record in zip(events, records, strict=True)]
    )


def with_threshold(score, **settings):
    engine = streamcp.Engine("split", 80, **settings)
    engine.feed([{"probabilities": {"rain": 1 - score}, "actual": "rain"}] * 9)
    return engine


def test_the_two_scores():
    assert scores_of([0.5, 0.3, 0.2]) == pytest.approx([0.5, 0.7, 0.8])
    assert scores_of([0.5, 0.3, 0.2], 0.5) == pytest.approx([0.25, 0.65, 0.9])


@pytest.mark.parametrize("count", [1, 2, 15, 300])
def test_aps_ranks_by_probability_and_then_by_label(count):
    probabilities = np.random.default_rng(count).integers(1, 9, count) / (8 * count)
    order = np.argsort(-probabilities, kind="stable")
    assert scores_of(probabilities, 1.0)[order] == pytest.approx(probabilities[order].cumsum())


def test_the_margin_set_holds_the_labels_that_are_close_to_the_likeliest():
    engine = streamcp.Engine("split", 80, score="margin")
    engine.feed([{"probabilities": {"rain": 0.375, "sun": 0.625}, "actual": "rain"}] * 9)
    assert engine.predict(probabilities=WEATHER).sets == {80: ["rain", "sun"]}
    assert engine.predict(probabilities={"rain": 0.4, "sun": 0.3, "snow": 0.2, "fog": 0.1}).sets == {
        80: ["rain", "sun", "snow"]
    }
    assert engine.predict(probabilities={"rain": 0.02, "sun": 0.01}).sets == {80: ["rain", "sun"]}


def test_the_set_holds_the_labels_up_to_the_threshold():
    assert with_threshold(0.75).predict(probabilities=WEATHER).sets == {80: ["rain", "sun"]}


def test_an_empty_set_is_reported_as_empty_and_misses():
    engine = with_threshold(0.4)
    before, answer = engine.counts.hits[80], engine.predict(probabilities=WEATHER)
    engine.observe("rain")
    assert (answer.sets, answer.status, engine.counts.hits[80]) == ({80: []}, "empty", before)


def test_never_empty_adds_the_likeliest_label():
    answer = with_threshold(0.4, never_empty=True).predict(probabilities=WEATHER)
    assert (answer.sets, answer.status) == ({80: ["rain"]}, "ok")


def test_a_cold_set_holds_every_label():
    answer = streamcp.Engine("split").predict(probabilities=WEATHER)
    assert (answer.sets, answer.status) == ({90: ["rain", "sun", "snow"]}, "warming_up")


@pytest.mark.parametrize("method", ["split", "aci"])
@pytest.mark.parametrize("options", OPTIONS[:3])
def test_sets_cover_exchangeable_examples(method, options):
    assert hits(examples(4000), method=method, **options).mean() == pytest.approx(0.9, abs=0.015)


def test_per_class_covers_the_rare_class_too():
    events = examples(6000)
    is_rare = np.array([event["actual"] == "c" for event in events])
    assert hits(events, method="split")[is_rare].mean() < 0.7
    assert hits(events, method="split", per_class=True)[is_rare].mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("per_class", [False, True])
def test_aci_holds_coverage_while_the_classifier_decays(per_class):
    random, events = np.random.default_rng(0), []
    for time in range(4000):
        right, truth = 0.95 - time / 5000 - 0.1 * random.random(), time % 2
        events.append({"probabilities": {truth: right, 1 - truth: 1 - right}, "actual": truth})
    assert hits(events, method="split", per_class=per_class).mean() < 0.6
    assert hits(events, method="aci", per_class=per_class).mean() == pytest.approx(0.9, abs=0.02)


def test_padding_does_not_wind_the_controller_up():
    sure = [
        {"probabilities": {"a": p, "b": 1 - p}, "actual": "a"}
        for p in np.linspace(0.9, 0.6, 3000) % 0.01 + 0.9
    ]
    covered = hits(
        [*sure, *({**event, "time": None} for event in examples(300))], method="aci", never_empty=True
    )
    assert covered[-300:].mean() > 0.8


@pytest.mark.parametrize("per_class", [False, True])
def test_a_label_may_first_appear_mid_stream(per_class):
    engine = streamcp.Engine("split", per_class=per_class)
    engine.feed(examples(500))
    before = engine.counts.hits[90]
    engine.feed([{"time": 500, "probabilities": {"a": 0.6, "b": 0.4}, "actual": "new"}])
    assert (engine.counts.learned, engine.counts.hits[90]) == (501, before)
    answer = engine.predict(probabilities={"a": 0.01, "new": 0.99}, time=501)
    assert (answer.sets[90], answer.status) == (["new"], "warming_up" if per_class else "ok")


def test_labels_that_are_never_listed_make_the_set_unbounded():
    engine = streamcp.Engine("split")
    engine.feed([{"probabilities": WEATHER, "actual": "hail"}] * 30)
    answer = engine.predict(probabilities={**WEATHER, "fog": 0})
    assert (answer.sets[90], answer.status) == (["rain", "sun", "snow", "fog"], "unbounded")


@pytest.mark.parametrize("per_class", [False, True])
def test_a_revised_label_gives_the_sets_of_the_right_one(per_class):
    events = examples(300)
    wrong = [{**event, "actual": "c"} if 150 <= event["time"] < 190 else event for event in events[:200]]
    right, revised, stale = (streamcp.Engine("split", (50, 90), per_class=per_class) for _ in range(3))
    right.feed(events[:200])
    stale.feed(wrong)
    revised.feed([*wrong, *({"time": event["time"], "actual": event["actual"]} for event in events[150:190])])
    assert (
        revised.feed(events[200:]).records
        == right.feed(events[200:]).records
        != stale.feed(events[200:]).records
    )


@pytest.mark.parametrize("options", OPTIONS)
def test_tables_single_events_and_resumed_runs_agree(options):
    events, settings = examples(400), {"method": "aci", "levels": (60, 90), "window": 50, **options}
    engine, records = streamcp.Engine(**settings), []
    for start in range(0, 400, 57):
        records += engine.run(events[start : start + 57])
        engine = streamcp.Engine.from_snapshot(engine.snapshot())
    table = streamcp.Engine(**settings).process(pl.DataFrame(events))
    assert table.select(records[0].keys()).to_dicts() == records
    assert all(set(record["set_60"]) <= set(record["set_90"]) for record in records)


def test_a_backtest_reports_coverage_and_set_size():
    events = examples(400)
    result = streamcp.backtest(pl.DataFrame(events), "split")
    summary, sizes = result.summary.row(0, named=True), result.intervals["set_90"].list.len()
    assert summary["coverage"] == hits(events, method="split").mean()
    assert math.isclose(summary["width"], sizes[9:].mean())


def test_an_unknown_score_is_refused():
    with pytest.raises(ValueError, match="score must be one of lac, aps"):
        streamcp.Engine("split", score="raps")
