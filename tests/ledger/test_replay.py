"""After a replay, a method sends bit for bit what it would have had the edited facts come all along."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcp
from tests.accidents import DAY, moment
from tests.wild import KINDS, settings_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WEEK = 7 * DAY
SCHEDULES = ("one step", "day-ahead", "rolling")


@dataclass
class Life:
    """Events by the hour in which they arrive. Within an hour, the outcome comes first."""

    hours: list
    actual: np.ndarray

    @classmethod
    def drawn(cls, schedule, length, seed=0):
        draw = np.random.default_rng(seed)
        base = 500 + 100 * np.sin(np.arange(length + 2 * DAY) * np.pi / 12)
        actual = base + 5 * np.convolve(draw.normal(size=len(base)), 0.8 ** np.arange(30))[: len(base)]
        hours, has_x = [], seed % 2
        for hour in range(length):
            leads = {
                "one step": [1],
                "rolling": [1, 2, 3],
                "day-ahead": range(14, 38) if hour % DAY == 10 else [],
            }
            issued = {} if schedule == "one step" else {"issued": moment(hour)}
            hours.append([{"time": moment(hour), "actual": actual[hour]}])
            for lead in leads[schedule]:
                x = {"x": {"wind": draw.random()}} if has_x else {}
                forecast = base[hour + lead] + draw.normal()
                hours[-1].append({"time": moment(hour + lead), **issued, "forecast": forecast, **x})
        return cls(hours, actual)

    def copy(self):
        return Life([list(events) for events in self.hours], self.actual)

    def reading(self, hour, value):
        self.hours[hour][0] = {"time": moment(hour), "actual": value}

    def events(self, start=0, stop=None):
        return [event for events in self.hours[start:stop] for event in events]

    def play(self, start, **settings):
        """The records from an hour on."""
        engine = streamcp.Engine(**settings)
        engine.feed(self.events(0, start))
        return streamcp.Engine.from_snapshot(engine.snapshot()).feed(self.events(start)).records


def retraction(hours):
    return {"action": "retract", "series": "", "time": [moment(hour) for hour in hours]}


def edit(kind, hours, now, clean, edited):
    """Make both lives end with the same facts, which the edited one gets only `now`."""
    for hour in hours:
        if kind == "retraction":
            clean.reading(hour, None)
            edited.reading(hour, 7 * clean.actual[hour])
            continue
        edited.reading(hour, {"correction": clean.actual[hour] + 40, "null": None}[kind])
        edited.hours[now].append(clean.hours[hour][0])
    if kind == "retraction":
        edited.hours[now].append(retraction(hours))


@settings(max_examples=40)
@given(
    st.sampled_from(SCHEDULES),
    st.integers(20, 130),
    st.lists(
        st.tuples(st.sampled_from(["correction", "retraction", "null"]), st.integers(0, 10**6)), max_size=5
    ),
    st.integers(0, 10**6),
)
def test_random_edits_of_a_random_feed(schedule, days, edits, seed):
    clean = Life.drawn(schedule, (days + 9) * DAY, seed)
    edited = clean.copy()
    for place, (kind, edit_seed) in enumerate(edits):
        draw = np.random.default_rng(edit_seed)
        first = (days - 15) * DAY + 36 * place + int(draw.integers(12))
        hours = range(first, first + int(draw.choice([1, 1, 5, 20])))
        # A value that follows a null before the next is learned is only late, which is no edit.
        now = int(draw.integers(hours.stop + 2 * DAY, first + WEEK - DAY))
        edit(kind, hours, now, clean, edited)
    start = (days + 6) * DAY
    assert edited.play(start, levels=(80, 95)) == clean.play(start, levels=(80, 95))


@pytest.mark.parametrize("kind", ["auto", "retrieval", "rarecp"])
@pytest.mark.parametrize("change", ["correction", "retraction"])
def test_a_lone_edit_takes_effect_by_the_next_forecast(kind, change, tmp_path):
    clean, now = Life.drawn("rolling", 72 * DAY, 1), 70 * DAY
    edited, chosen = clean.copy(), settings_of(kind, tmp_path) | {"quantiles": (5, 50)}
    edit(change, range(now - 6 * DAY, now - 5 * DAY), now, clean, edited)
    assert edited.play(now + 1, **chosen) == clean.play(now + 1, **chosen)
    assert edited.play(now - 1, **chosen)[0] != clean.play(now - 1, **chosen)[0]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("first", "last"), [(0, 20), (25, 30)], ids=["history", "gap"])
def test_a_backfill(schedule, first, last):
    clean = Life.drawn(schedule, 45 * DAY)
    edited, gap = clean.copy(), slice(first * DAY, last * DAY)
    edited.hours[gap] = [[] for _ in edited.hours[gap]]
    edited.hours[35 * DAY] += clean.events(gap.start, gap.stop)
    assert edited.play(43 * DAY) == clean.play(43 * DAY)


@pytest.mark.parametrize("schedule", ["day-ahead", "rolling"])
def test_a_backfill_gets_the_intervals_that_it_would_have_got_in_its_time(schedule):
    life, engine = Life.drawn(schedule, 100 * DAY), streamcp.Engine()
    engine.feed(life.events(0, 90 * DAY) + life.events(93 * DAY, 96 * DAY))
    records = engine.feed(life.events(90 * DAY, 93 * DAY)).records
    assert records == life.play(90 * DAY)[: len(records)]
    assert {record["status"] for record in records} == {"ok"}


def test_no_interval_that_says_ok_rests_on_later_outcomes_however_old_the_gap():
    life, runs = Life.drawn("day-ahead", 130 * DAY), []
    for shift in (0, 50):
        engine, later = streamcp.Engine(), life.copy()
        for hour in range(71 * DAY, 120 * DAY):
            later.reading(hour, life.actual[hour] + shift)
        engine.feed(life.events(0, 40 * DAY) + later.events(70 * DAY, 120 * DAY))
        runs.append(engine.feed(life.events(40 * DAY, 70 * DAY)).records)
    usable = [(one, other) for one, other in zip(*runs, strict=True) if one["status"] != "late"]
    assert len(usable) > 400
    assert all(one == other for one, other in usable)


def test_repeats_cause_no_replay():
    life = Life.drawn("day-ahead", 80 * DAY)
    again = life.copy()
    again.hours[75 * DAY] += [event for event in life.events(0, 75 * DAY) if "forecast" in event]
    assert again.play(75 * DAY + 1) == life.play(75 * DAY + 1)


def test_a_restatement_of_most_of_the_history_restarts_from_it():
    clean = Life.drawn("one step", 125 * DAY)
    edited, hours = clean.copy(), range(60 * DAY, 118 * DAY)
    edit("correction", hours, 120 * DAY, clean, edited)
    centers = [
        [one["lower_90"] + one["upper_90"] for one in life.play(121 * DAY)] for life in (clean, edited)
    ]
    assert np.abs(np.subtract(*centers)).mean() < 3


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("auto", "retrieval", "rarecp")])
@pytest.mark.parametrize("length", [300, 5000])
def test_a_retraction_undoes_what_a_textbook_method_learned(kind, length, tmp_path):
    draw, engines = (
        np.random.default_rng(0),
        [streamcp.Engine(**settings_of(kind, tmp_path)) for _ in range(2)],
    )

    def forecast(time):
        if kind == "sets":
            return {"time": time, "probabilities": {"a": (time % 7 + 1) / 9, "b": 1 - (time % 7 + 1) / 9}}
        return {"time": time, "forecast": 0, "lower": -1, "upper": 1, "x": {"odd": time % 2, "one": 1}}

    values = draw.choice(["a", "b"], length).tolist() if kind == "sets" else draw.normal(size=length).tolist()
    void = range(length - 40, length)
    for engine, value in zip(engines, (None, "b" if kind == "sets" else 99.0), strict=True):
        engine.feed([forecast(time) | {"actual": values[time]} for time in range(void.start)])
        engine.feed(
            [*map(forecast, void), *({"time": time, "actual": value} for time in void), forecast(length)]
        )
    engines[1].retract(void.start, void.stop)
    later = [forecast(time) | {"actual": values[time - length]} for time in range(length + 1, length + 50)]
    assert engines[1].feed(later).records == engines[0].feed(later).records
    assert engines[1].counts == engines[0].counts


def test_a_retracted_value_stays_void_and_a_new_one_counts():
    engine = streamcp.Engine("split", 50)
    engine.feed([{"time": time, "forecast": 0, "actual": 1 if time < 2 else 99} for time in range(5)])
    engine.retract(2, 4)
    engine.feed([{"time": time, "actual": 99} for time in range(2, 5)])
    assert (engine.predict(0, time=5).n, engine.counts.learned, engine.counts.missing) == (2, 2, 3)
    engine.observe(3, time=3)
    assert (engine.predict(0, time=6).n, engine.counts.learned) == (3, 3)


@pytest.mark.parametrize("age", [50, 100], ids=["older than the base", "forgotten"])
def test_an_old_retraction_restarts_the_series_without_it(age):
    engine, length = streamcp.Engine("split", 99, window=5000), 120 * DAY
    void = range(length - age * DAY, length - age * DAY + 100)
    engine.feed(
        [{"time": moment(hour), "forecast": 0, "actual": 99 if hour in void else 1} for hour in range(length)]
    )
    assert engine.predict(0, time=moment(length)).upper[99] == 99
    engine.retract(moment(void[0]), moment(void[-1]))
    interval = engine.predict(0, time=moment(length + 1))
    assert (interval.upper[99], interval.n >= 62 * DAY - 100) == (1, True)
