import json
import lzma
import os
import pickle
import random
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streamcp
from streamcp import Engine, StateError
from streamcp.engine import fleet_of, open_state, read_state
from streamcp.state import database, take_back
from streamcp.state.loading import Keeper
from tests.wild import settings_of, wild_events

pytestmark = pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")
NAMES = [f"s{number}" for number in range(12)]
VERSION_2 = Path(__file__).parents[1] / "state" / "state_v2"


def rows(start, stop, names=NAMES):
    times, draw = np.repeat(np.arange(start, stop), len(names)), np.random.default_rng(start)
    columns = {"series": names * (stop - start), "time": times, "forecast": 0.0}
    return pl.DataFrame(columns | {"actual": draw.normal(size=len(times))})


@pytest.fixture
def path(tmp_path):
    engine = Engine("aci")
    engine.process(rows(0, 60))
    engine.save(tmp_path / "state")
    return tmp_path / "state"


def assert_same(engine, twin):
    assert (engine.series, engine.counts, engine.bookmark) == (twin.series, twin.counts, twin.bookmark)
    assert_frame_equal(engine.status(), twin.status())
    more = rows(5000, 5003, twin.series)
    assert_frame_equal(*(pickle.loads(pickle.dumps(each)).process(more) for each in (engine, twin)))


@pytest.mark.parametrize("budget", [0, 3_000_000, 2**30])
@pytest.mark.parametrize("settings", [{}, {"retire_after": 30, "monitor": True}])
def test_any_budget_gives_what_an_engine_in_memory_gives(tmp_path, budget, settings):
    twin, draw, time = Engine("aci", **settings), random.Random(budget), 0
    for session in range(3):
        with Engine.open(tmp_path / "state", budget=budget, method="aci", **settings) as engine:
            for _ in range(6):
                names = draw.sample(NAMES[3 * session :], draw.randint(2, 6))
                table = rows(time, time := time + 20, names).with_columns(group=pl.lit(draw.choice("xy")))
                if draw.random() < 0.5:
                    assert_frame_equal(engine.process(table), twin.process(table))
                else:
                    events = [*table.to_dicts(), {"series": "bad", "forecast": "?"}]
                    ours, theirs = engine.feed(events), twin.feed(events)
                    assert (ours.records, ours.sources) == (theirs.records, theirs.sources)
                    assert [place for place, _ in ours.refusals] == [len(events) - 1]
                one, other = draw.sample(NAMES, 2)
                assert engine.predict(0, series=one, time=time) == twin.predict(0, series=one, time=time)
                for each in (engine, twin):
                    each.drop([other])
                    each.bookmark["time"] = time
                assert engine.retire() == twin.retire()
            assert_same(engine, twin)
        assert_same(Engine.load(tmp_path / "state"), twin)
    assert os.listdir(tmp_path) == ["state"]


def test_a_series_on_disk_retires_when_one_in_memory_would(tmp_path):
    twin = Engine("split", retire_after=50)
    with Engine.open(tmp_path / "state", budget=0, method="split", retire_after=50) as engine:
        retired = []
        for start in range(0, 200, 10):
            for each in (engine, twin):
                each.process(rows(start, start + 10, NAMES[start // 40 :]))
                each.p_value(0, series="s0")
            retired += (names := twin.retire())
            assert engine.retire() == names
        assert retired == ["s0", "s1", "s2"]


def test_memory_stays_within_the_budget(tmp_path):
    def peak(engine):
        tracemalloc.start()
        for start in range(0, 600, 200):
            engine.feed(rows(start, start + 1, names).to_dicts())
            engine.process(tables[start])
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held

    names = [str(number) for number in range(150)]
    tables = {start: rows(start + 1, start + 200, names) for start in range(0, 600, 200)}
    Engine("aci").process(rows(0, 9))
    assert peak(Engine("aci")) > 3_000_000
    with Engine.open(tmp_path / "state", budget=1_000_000, method="aci") as engine:
        assert peak(engine) < 1_500_000


def test_an_exception_commits_nothing_and_frees_the_lock(path):
    before = path.read_bytes()
    for name in (path, path.with_name("new")):
        with pytest.raises(KeyError), Engine.open(name, budget=0, method="aci") as engine:  # noqa: PT012
            engine.process(rows(60, 70))
            engine.drop(["s1"])
            with pytest.raises(StateError, match="in use"):
                Engine.open(name)
            raise KeyError
    assert (os.listdir(path.parent), path.read_bytes()) == (["state"], before)
    with pytest.raises(StateError, match="has been closed"):
        engine.predict(0, series="s2", time=99)


@pytest.mark.parametrize("is_first_change", [True, False])
def test_a_bad_row_raises_before_any_group_of_series_is_applied(path, is_first_change):
    twin, good = Engine.load(path), rows(61, 70, [*NAMES, "new"])
    bad = good.with_columns(
        pl.when(pl.int_range(pl.len()).is_in([37, 39])).then(1e300).otherwise("actual").alias("actual")
    )
    with Engine.open(path, budget=0) as engine:
        for each in (engine, twin):
            if not is_first_change:
                each.process(rows(60, 61))
            with pytest.raises(streamcp.EventError, match="row 38"):
                each.process(bad)
            with pytest.raises(streamcp.TableError, match="rows 12 and 118"):
                each.process(pl.concat([good, good[11].with_columns(forecast=1.0)]))
        assert_same(engine, twin)
        errors = []
        assert_frame_equal(engine.process(bad, on_error=errors.append), twin.process(bad, on_error=id))
        assert [error.position for error in errors] == [38, 40]
    assert_same(Engine.load(path), twin)


def test_arrays_go_through_in_slices(path):
    twin, names = Engine.load(path, monitor=True), np.array([*NAMES, "new"])
    given = {"series": names[:, None], "time": [60, 61, 62], "x": {"load": np.arange(3.0)}}
    good = np.arange(39.0).reshape(13, 3)
    bad, errors = np.where(good == 22, 1e300, good), []
    with Engine.open(path, budget=1_500_000, monitor=True) as engine:
        with pytest.raises(streamcp.EventError, match=r"value 23: [^(]* \(at \[7, 1\]\)"):
            engine.predict_many(bad, **given)
        ours, theirs = (each.predict_many(bad, on_error=errors.append, **given) for each in (engine, twin))
        np.testing.assert_array_equal(ours.upper[90], theirs.upper[90])
        assert (ours.status == theirs.status).all()
        assert str(errors[0]) == str(errors[1])
        engine.budget = 0
        ours, theirs = (each.observe_many(good[:, 0], series=names, time=60) for each in (engine, twin))
        assert (ours, len(fleet_of(engine).away)) == (theirs, 13)
        assert engine.counts.learned == twin.counts.learned == 12 * 60 + 13


def test_a_log_that_has_to_stay_is_told_of(path, monkeypatch):
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 0)
    with read_state(path), pytest.warns(RuntimeWarning, match="state-wal"), Engine.open(path) as engine:
        engine.process(rows(60, 70))
    assert Engine.load(path).counts.learned == 12 * 70


def test_groups_of_series_give_one_warning(path):
    with Engine.open(path, budget=0) as engine, pytest.warns(streamcp.FeedWarning) as caught:
        engine.process(rows(60, 200).drop("actual"))
    assert ["and so for 11 more series" in str(each.message) for each in caught] == [True]


def test_readers_see_the_last_commit_while_a_writer_works(path):
    with Engine.open(path, budget=0) as engine:
        engine.process(rows(60, 70))
        engine.commit()
        copy = shutil.copy(path, path.with_name("copy"))
        engine.process(rows(70, 80))
        with read_state(path) as reader:
            assert reader.counts.learned == Engine.load(path).counts.learned == 12 * 70
            engine.commit()
            assert Engine.from_snapshot(reader.snapshot(["s3"])).counts.learned == 70
            with pytest.raises(StateError, match="readonly"):
                reader.drop(["s3"])
    assert Engine.from_snapshot(path.read_bytes()).counts.learned == 12 * 80
    assert Engine.load(copy).counts.learned == 12 * 70


def part_ids(path):
    """By series and key."""
    with closing(sqlite3.connect(path)) as connection:
        listed = connection.execute("SELECT name, contents FROM series").fetchall()
    return {name: {key: each for key, each, _ in json.loads(contents[:-4])} for name, contents in listed}


def spoil(path, ids):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("UPDATE parts SET bytes = zeroblob(length(bytes)) WHERE id = ?", zip(ids))


def test_only_series_that_changed_are_written(path):
    before = part_ids(path)
    with Engine.open(path) as engine:
        engine.p_value(0, series="s1")
        engine.predict(0, series="s2", time=60)
        assert len(fleet_of(engine).away) == 10
    assert [name for name, ids in part_ids(path).items() if ids != before[name]] == ["s2"]


@pytest.mark.parametrize("part", ["base", "block"])
def test_old_history_stays_unread_until_it_is_needed(tmp_path, part):
    twin, path = Engine("aci", memory=1000), tmp_path / "state"
    twin.process(rows(0, 1500, ["a"]))
    twin.save(path)
    before = part_ids(path)["a"]
    key = (
        max(each for each in before if each < -1)
        if part == "base"
        else sorted(each for each in before if each > 0)[3]
    )
    spoil(path, [before[key]])
    with Engine.open(path) as engine:
        assert_frame_equal(engine.process(rows(1500, 1503, ["a"])), twin.process(rows(1500, 1503, ["a"])))
    assert part_ids(path)["a"][key] == before[key]

    saved, engine = path.read_bytes(), Engine.open(path)
    with pytest.raises(StateError, match=r"state: the state of series 'a' is damaged.*drop it"):  # noqa: PT012
        engine.retract(1490, series="a")
        engine.predict(0, series="a", time=1503)
    with pytest.raises(StateError, match="has been closed"), engine:
        pass
    assert path.read_bytes() == saved
    with pytest.raises(StateError, match="series 'a' is damaged"):
        Engine.load(path)


def test_threads_may_ask_for_history_and_ctrl_c_meanwhile_commits_nothing(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with Engine.open(path, memory=400) as engine:
        engine.process(rows(60, 600))
    twin, table = Engine.load(path), rows(600, 1400)
    with Engine.open(path) as engine:
        assert_frame_equal(engine.process(table, threads=4), twin.process(table))
    saved, engine = path.read_bytes(), Engine.open(path)
    monkeypatch.setattr(Keeper, "supply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        engine.observe(9, series="s1", time=1200)
    with pytest.raises(StateError, match="has been closed"), engine:
        pass
    assert path.read_bytes() == saved


@pytest.mark.parametrize("kind", ["aci", "auto"])
def test_wild_events_find_the_history_that_they_need(tmp_path, kind):
    events, settings = wild_events(2, kind, 1500), settings_of(kind, tmp_path) | {"memory": 400}
    twin, path = Engine(**settings), tmp_path / "state"
    for start in range(0, len(events), 60):
        batch = events[start : start + 60]
        if times := [event["time"] for event in events[max(start - 300, 0) : start] if event.get("time")]:
            batch += [{"action": "retract", "series": "", "time": times[0]}] * (start % 7 == 0)
        with closing(open_state(path, settings, action="morning")) as engine:
            assert engine.feed(batch).records == twin.feed(batch).records
            engine.commit()
    assert len(part_ids(path)[""]) > 3
    assert_frame_equal(Engine.load(path).status(), twin.status())
    take_back(path)
    with closing(sqlite3.connect(path)) as connection:
        assert {row[0] for row in connection.execute("SELECT id FROM parts")} == {
            *part_ids(path)[""].values()
        }


def test_new_levels_reach_series_that_are_not_used(path):
    path.unlink()
    with Engine.open(path) as engine:
        engine.process(rows(0, 60))
    twin = Engine.load(path, levels=(80, 90))
    with read_state(path, {"levels": (80, 90)}) as reader:
        assert_frame_equal(reader.status(), twin.status())
    with Engine.open(path, budget=60_000, levels=(80, 90)) as engine:
        assert engine.counts == twin.counts
    assert_same(Engine.load(path), twin)
    with pytest.raises(StateError, match="state: the state was made with other settings"):
        Engine.open(path, window=700)


@pytest.mark.parametrize("name", ["aci", "sets"])
def test_an_old_file_is_converted_when_it_is_first_written(tmp_path, name):
    (path := tmp_path / "state").write_bytes(old := lzma.decompress((VERSION_2 / f"{name}.xz").read_bytes()))
    twin = Engine.load(path)
    Engine.open(path, budget=0).close()
    with read_state(path) as reader:
        assert reader.counts == twin.counts
    assert (os.listdir(tmp_path), path.read_bytes()) == (["state"], old)
    with Engine.open(path, budget=0):
        pass
    assert path.read_bytes().startswith(b"SQLite")
    assert Engine.load(path).snapshot() == twin.snapshot()


def test_damage_is_refused_or_lies_in_unused_space(path):
    good, draw, twin, refused = path.read_bytes(), random.Random(0), Engine.load(path), 0
    used, expected = np.flatnonzero(np.frombuffer(good, np.uint8)).tolist(), (twin.counts, twin.snapshot())
    near_page_starts = [place for place in used if place % 16_384 < 120]
    damaged = [good[:cut] for cut in (0, 50, 100, 16_384, len(good) - 16_384)]
    for place in draw.sample(used, 100) + draw.sample(near_page_starts, 100):
        damaged.append(good[:place] + bytes([good[place] ^ draw.randrange(1, 256)]) + good[place + 1 :])
    for data in damaged:
        path.write_bytes(data)
        try:
            with read_state(path) as reader:
                assert (reader.counts, reader.snapshot()) == expected
        except StateError as error:
            refused += str(error).startswith(str(path))
        assert path.read_bytes() == data
    assert refused > len(damaged) / 2


def test_a_damaged_series_costs_only_itself(path):
    spoil(path, part_ids(path)["s1"].values())
    with Engine.open(path) as engine:
        for _ in range(2):
            with pytest.raises(StateError, match="state: the state of series 's1' is damaged"):
                engine.predict(0, series="s1", time=60)
        assert engine.predict(0, series="s2", time=60).n == 60
        engine.drop(["s1"])
    assert Engine.load(path).counts.learned == 11 * 60


def test_a_file_with_a_trigger_is_refused(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TRIGGER t AFTER UPDATE ON series BEGIN DELETE FROM parts; END")
    with pytest.raises(StateError, match="not streamcp's"):
        Engine.open(path)


def test_after_a_full_disk_nothing_can_be_committed(path):
    before = path.read_bytes()
    with pytest.raises(StateError, match="has been closed"), Engine.open(path, budget=0) as engine:  # noqa: PT012
        fleet_of(engine).database._connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StateError, match="disk is full"):
            engine.process(rows(60, 900))
    assert (os.listdir(path.parent), path.read_bytes()) == (["state"], before)


KILLED = """
import os, sys, numpy as np, polars as pl, streamcp
def rows(start, stop):
    times = np.repeat(np.arange(start, stop), 12)
    names = [f"s{number}" for number in range(12)] * (stop - start)
    return pl.DataFrame({"series": names, "time": times, "forecast": 0.0, "actual": np.sin(times)})
engine = streamcp.Engine.open(sys.argv[1], budget=0)
streamcp.engine.fleet_of(engine).database._connection.execute("PRAGMA cache_size = 1")
engine.process(rows(60, 70))
engine.commit()
engine.process(rows(70, 900))
os.kill(os.getpid(), 9)
"""


def test_a_kill_leaves_the_last_commit(path):
    assert subprocess.run([sys.executable, "-c", KILLED, path], check=False).returncode == -9
    assert path.with_name("state-wal").stat().st_size > 0
    assert Engine.load(path).counts.learned == 12 * 70
    with Engine.open(path) as engine:
        assert engine.counts.learned == 12 * 70
    assert os.listdir(path.parent) == ["state"]
