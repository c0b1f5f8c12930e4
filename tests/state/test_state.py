import copy
import os
import pickle
import random
import struct
import threading
import tracemalloc
import zlib

import pytest

import streamcp
from tests.made_events import after, pairs
from tests.sizes import held_bytes


def test_a_saved_engine_resumes_with_its_settings_and_counts(tmp_path):
    engine = after([n % 13 for n in range(300)], (80, 97.5), "aci", limits=(-5, None), signed=True, delay=2)
    engine.feed([{"forecast": "bad"}, {"time": 301, "forecast": 3, "group": "peak"}])
    engine.save(tmp_path / "state")
    twins = [
        streamcp.Engine.load(tmp_path / "state"),
        pickle.loads(pickle.dumps(engine)),
        copy.deepcopy(engine),
    ]
    more = pairs(range(50), start=301)
    expected = engine.feed(more).records
    for twin in twins:
        assert (twin.feed(more).records, twin.counts, twin.settings) == (
            expected,
            engine.counts,
            engine.settings,
        )


def test_single_series_move_between_engines():
    source, target = streamcp.Engine("aci"), streamcp.Engine("aci")
    source.feed(pairs(range(30), series="a") + pairs(range(40), series="b"))
    target.feed(pairs(range(5), series="c") + pairs(range(5), series="b"))
    target.restore(source.snapshot(["b", "unknown"]))
    assert target.series == ["c", "b"]
    assert target.predict(0, series="b", time=50) == source.predict(0, series="b", time=50)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"window": 500}, "window was 1000 and is now 500"),
        ({"method": "aci"}, "method was 'split'"),
        ({"signed": True}, "signed"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, change, cause):
    after(range(20)).save(tmp_path / "state")
    with pytest.raises(streamcp.StateError, match=f"state: the state was made with other settings: {cause}"):
        streamcp.Engine.load(tmp_path / "state", **change)
    assert streamcp.Engine.load(tmp_path / "state", max_open=10, levels=0.9).counts.learned == 20


def test_a_newer_format_asks_for_an_upgrade():
    body = bytearray(after(range(20)).snapshot()[:-4])
    body[8] += 1
    with pytest.raises(streamcp.StateError, match="upgrade streamcp"):
        streamcp.Engine.from_snapshot(body + struct.pack("<I", zlib.crc32(body)))


def test_fuzzed_state_raises_only_our_own_error(tmp_path):
    good, draw, path = after(range(20)).snapshot(), random.Random(0), tmp_path / "state"
    damaged = [good[:cut] for cut in range(0, len(good), 7)] + [good + b"\0", b"{}", pickle.dumps([1])]
    for _ in range(1000):
        data = bytearray(good)
        data[draw.randrange(len(data))] ^= draw.randrange(1, 256)
        damaged.append(bytes(data))
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(streamcp.StateError):
            streamcp.Engine.load(path)
        assert path.read_bytes() == data


def test_a_fuzzed_header_with_a_right_checksum_raises_only_our_own_errors():
    good, draw, refused = after(range(20)).snapshot()[:-4], random.Random(1), 0
    header_end = 16 + struct.unpack_from("<I", good, 12)[0]
    for _ in range(2000):
        body = bytearray(good)
        body[draw.randrange(8, header_end + 24)] = draw.choice(b'0123456789"[]{},:-aez \xff')
        try:
            streamcp.Engine.from_snapshot(body + struct.pack("<I", zlib.crc32(body)))
        except streamcp.StreamcpError:
            refused += 1
    assert refused > 1500


def test_a_failed_save_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    after(range(20)).save(tmp_path / "state")

    def fail(_handle):
        raise OSError("disk full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        after(range(30)).save(tmp_path / "state")
    assert os.listdir(tmp_path) == ["state"]
    assert streamcp.Engine.load(tmp_path / "state").counts.learned == 20


def test_an_engine_frees_its_memory():
    events = [event for name in range(50) for event in pairs(range(300), series=name)]
    after([1])
    tracemalloc.start()
    try:
        engine = streamcp.Engine("split")
        engine.feed(events)
        held = tracemalloc.get_traced_memory()[0]
        del engine
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held > 1_000_000
    assert left < 100_000


def test_threads_can_share_an_engine():
    engine = streamcp.Engine("aci")

    def work(name):
        for time in range(2000):
            engine.predict(0, series=f"{name}{time % 50}", time=time)
            engine.observe(1, series=f"{name}{time % 50}", time=time)

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert engine.counts.learned == 8000


def test_a_grown_series_keeps_a_time_in_a_few_bytes():
    draw, sizes = random.Random(0), []
    for count in (1200, 4000):
        engine = after([round(draw.gauss(0, 1), 2) for _ in range(count)], (80, 90, 95))
        sizes.append(held_bytes(engine))
        assert len(engine.snapshot()) < sizes[-1]
    assert (sizes[1] - sizes[0]) / 2800 < 20  # Its forecast, actual and bounds alone are 64 as they came.
