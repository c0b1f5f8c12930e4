"""--state-dir. Whatever the folder holds, the output is that of one uninterrupted engine."""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from streamcp import Engine
from streamcp.engine import fleet_of
from streamcp.errors import StateError
from streamcp.state.reading import read_header
from streamcp_connectors.kafka import Security, ServiceError, export, journal
from streamcp_connectors.kafka.cache import Cache
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.scene import PARTITIONS, PATIENCE, either_client, load, metric
from tests.connectors.kafka.streams import SETTINGS, as_json, ticks, uninterrupted
from tests.connectors.kafka.test_operations import serve
from tests.connectors.kafka.test_partition import with_actions

pytestmark = [pytest.mark.xdist_group("kafka"), pytest.mark.filterwarnings("ignore::streamcp.FeedWarning")]
slow = pytest.mark.faults


@pytest.fixture
def cached(tmp_path):
    """Makes rigs, whose budget holds only a few series."""
    caches = []

    def make(folder="cache", **settings):
        caches.append(Cache(tmp_path / folder, "state", 40_000, {}))
        return Rig(cache=caches[-1], **settings)

    yield make
    for cache in caches:
        cache.keep_only(())


@pytest.mark.parametrize("settings", [{"retire_after": 10}, {"method": "auto", "step": None}], ids=str)
def test_a_restart_goes_on_from_any_checkpoint(cached, settings, monkeypatch, caplog):
    monkeypatch.setattr(journal, "SNAPSHOT_BYTES", 8000)
    draw = random.Random(0)
    events, rig, used = with_actions(draw)[:1500], cached(**settings), []
    while rig.offset < len(events):
        rig.feed(events[rig.offset : rig.offset + draw.choice([1, 20, 200])])
        if draw.random() < 0.4:
            rig.save()
        live, floor = rig.state(), rig.partition.journal.floor.sequence
        rig.restart()
        assert (rig.state(), rig.partition.journal.floor.sequence) == (live, floor)
        used.append(rig.used_cache)
    assert rig.records == uninterrupted(events, **settings)
    assert any(used)
    assert "other intervals" not in caplog.text


def test_a_restart_needs_nothing_from_before_its_checkpoint(cached):
    rig = cached()
    rig.feed(ticks(0, 50))
    rig.save()
    rig.topic[:-1] = [(key if key == b"head" else b"unreadable", b"") for key, _ in rig.topic[:-1]]
    rig.feed(ticks(50, 55))
    rig.restart()
    rig.feed(ticks(55, 60))
    assert rig.records == uninterrupted(ticks(0, 60))


def test_a_restored_partition_gives_its_memory_back_before_the_next_is_read(tmp_path):
    rig = Rig(cache=Cache(tmp_path, "state", 10**8, {}))
    rig.feed(ticks(0, 10))
    rig.restart()
    assert not fleet_of(rig.partition.engine).away
    rig.cache.limit(0, 10**8)
    assert len(fleet_of(rig.partition.engine).away) == 12
    rig.cache.keep_only(())


def test_settings_change_over_a_cache_and_behind_its_back(cached):
    auto = {"method": "auto", "step": None}
    rig, engine, expected, used = cached(**auto), Engine(**SETTINGS | auto), [], []
    own, none = rig.cache, Cache(None, "state", 0, {})
    changes = [(own, {}), (own, {"levels": (50, 95)}), (own, {}), (none, {"limits": (-2, None)}), (own, {})]
    for period, (rig.cache, change) in enumerate(changes):
        engine = Engine.from_snapshot(engine.snapshot(), **change)
        rig.restart(**change)
        used.append(rig.used_cache)
        rig.feed(events := ticks(40 * period, 40 * period + 40, series=3))
        rig.save()
        expected += engine.feed(events).records
    assert (rig.records, used) == (as_json(expected), [False, True, True, False, False])


@pytest.mark.parametrize("kind", ["foreign", "ahead", "diverged", "noise", "cut short", "a user's state"])
def test_a_file_that_is_not_this_journal_s_past_is_replaced(cached, tmp_path, kind):
    rig, path = cached(), tmp_path / "cache" / "state-0.cache"
    rig.feed(ticks(0, 30))
    other = cached("other")
    if kind != "foreign":
        other.topic, other.offset = rig.topic.copy(), rig.offset
        other.restart()
    other.feed([each | {"series": "x"} for each in ticks(0, 30, series=1)])
    other.save()
    if kind == "diverged":
        rig.feed(ticks(30, 32))
    for each in (rig, other):
        each.cache.keep_only(())
    sound = (tmp_path / "other" / path.name).read_bytes()
    path.write_bytes({"noise": os.urandom(5000), "cut short": sound[:20_000]}.get(kind, sound))
    if kind == "a user's state":
        Engine(**SETTINGS).save(path)
    rig.restart()
    rig.feed(ticks(32 if kind == "diverged" else 30, 40))
    assert (rig.used_cache, "x" in rig.partition.engine.names) == (False, False)
    assert rig.records == uninterrupted(ticks(0, 40))


def damage_series(path):
    """Nothing shows until one is loaded."""
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute("UPDATE parts SET bytes = zeroblob(length(bytes))").rowcount


def test_a_file_that_fails_is_made_again_and_then_done_without(cached, tmp_path):
    rig, path = cached(), tmp_path / "cache" / "state-0.cache"
    for start, is_on_disk in ((0, True), (20, False)):
        rig.feed(ticks(start, start + 20))
        rig.save()
        rig.cache.keep_only(())
        damage_series(path)
        rig.restart()
        with pytest.raises(StateError) as failure:
            rig.state()
        others = StateError(f"series {str(path)!r} is at fault"), StateError("damaged", f"{path}2")
        assert list(map(rig.cache.blame, (*others, failure.value))) == [None, None, 0]
        rig.restart()
        assert path.exists() == is_on_disk
    rig.feed(ticks(40, 50))
    assert rig.records == uninterrupted(ticks(0, 50))


def test_a_folder_that_is_in_use_or_cannot_be_made_costs_nothing(cached, tmp_path, caplog):
    (tmp_path / "file").touch()
    for rig in (cached(), cached(), cached("file/cache")):
        rig.feed(ticks(0, 5))
        assert rig.records == uninterrupted(ticks(0, 5))
    assert caplog.text.count("held in memory alone") == 2


def test_only_long_unused_files_of_other_partitions_are_removed(tmp_path):
    names = ["state-0.cache", "state-1.cache", "state-2.cache", "state-b-1.cache", "notes.txt"]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, None if name == names[2] else (0, 0))
    Cache(tmp_path, "state", 0, {}).prune([0])
    assert {path.name for path in tmp_path.iterdir()} == set(names) - {names[1]}


@either_client
def test_a_worker_reads_back_only_what_its_folder_lacks(scene, caplog):
    options = {"state_dir": scene.folder / "cache", "budget": 0.1}
    serve(scene, ticks(0, 100), **options)
    cached = metric(serve(scene, ticks(100, 105), **options), "restored_bytes_total")
    whole = metric(serve(scene, ticks(105, 107), stop_timeout=0), "restored_bytes_total")
    behind = metric(serve(scene, ticks(107, 110), **options), "restored_bytes_total")
    assert cached < behind < whole / 10
    for path in options["state_dir"].glob("*.cache"):
        damage_series(path)
    serve(scene, ticks(110, 115), **options)
    assert caplog.text.count("has failed") == PARTITIONS
    scene.assert_output(uninterrupted(scene.events))


@either_client
def test_a_restore_reads_nothing_from_below_the_floor(scene, caplog):
    caplog.set_level("INFO", "streamcp_connectors")
    written = [metric(serve(scene, ticks(at, at + 5)), "state_bytes_total") for at in (0, 5, 10)]
    read = metric(serve(scene, ticks(15, 20)), "restored_bytes_total")
    assert read < written[-1]
    assert "read again" not in caplog.text
    scene.assert_output(uninterrupted(scene.events))


@slow
@pytest.mark.parametrize("point", ["processed", "offsets", "committed"])
def test_a_static_worker_with_a_folder_is_killed_and_returns(scene, point):
    options = {"state_dir": str(scene.folder / "cache"), "budget": 0.05, "instance_id": "a"}
    victim = scene.spawn({"at": point, "do": "kill", "skip": 15, "save_seconds": 0}, **options)
    victim.wait_for("is ready", PARTITIONS)
    with load(scene, pause=0.2):
        assert victim.wait(PATIENCE) == -signal.SIGKILL
        saved = [read_header(path, {}).bookmark for path in (scene.folder / "cache").glob("*.cache")]
        heir = scene.spawn(**options)
        heir.wait_for("committed", 5)
    scene.assert_identical()
    assert [checkpoint["end"] > 0 for checkpoint in saved] == [True] * PARTITIONS
    assert not re.search("of no use|read again", heir.log)


@slow
def test_workers_with_folders_roll_under_load(scene):
    def start(name):
        return scene.spawn({"save_seconds": 0}, state_dir=str(scene.folder / name), budget=0.05)

    workers = {name: start(name) for name in "ab"}
    with load(scene, pause=0.2):
        for name in "abab":
            for worker in workers.values():
                worker.wait_for("committed", worker.log.count("committed") + 5)
            assert workers[name].stop() == 0
            workers[name] = start(name)
    scene.assert_identical()


@slow
def test_the_folder_of_a_state_topic_that_was_made_again_is_not_used(scene):
    options = {"state_dir": scene.folder / "cache"}
    serve(scene, ticks(0, 5), **options)
    shutil.copytree(options["state_dir"], scene.folder / "old")
    scene.delete(scene.state)
    serve(scene, ticks(5, 30), start="committed", **options)
    serve(scene, ticks(30, 40), state_dir=scene.folder / "old")
    scene.assert_output(uninterrupted(ticks(0, 5)) + uninterrupted(ticks(5, 40)))


@either_client
def test_chosen_series_are_exported(scene):
    serve(scene, ticks(0, 30), stop_timeout=0)
    flags = ["--bootstrap-servers", scene.broker.address, "--group", scene.group, "--client", scene.client]
    flags += ["--series", "meter-1, meter-7", "--state", path := scene.folder / "out" / "two.state"]
    path.parent.mkdir()
    subprocess.run([sys.executable, "-m", "streamcp_connectors", "export", *flags], check=True)
    saved, whole = Engine.load(path), Engine(**SETTINGS)
    whole.feed(scene.events)
    later = [each for each in ticks(30, 35) if each["series"] in ("meter-1", "meter-7")]
    assert (sorted(saved.series), os.listdir(path.parent)) == (["meter-1", "meter-7"], [path.name])
    assert saved.feed(later).records == whole.feed(later).records
    with pytest.raises(ServiceError, match="has no series 'absent'"):
        export(scene.broker.address, scene.group, client=scene.client, security=Security(), series=["absent"])
