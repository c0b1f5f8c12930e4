"""State with a right checksum and wrong words is refused, or is safe to use, as `make checked` shows."""

import random
import struct
import zlib

import numpy as np
import orjson
import pytest
import zstandard

import streamcp
from streamcp.state.format import decode_state, encode_state
from streamcp.state.packing import LIVE, pack, unpack
from streamcp.state.trees import read_tree, write_tree
from tests.made_events import after, pairs
from tests.state.day_ahead import CASES, SAVED_AT, events
from tests.state.test_released_day_ahead import FOLDER, stored
from tests.wild import KINDS, settings_of, wild_events

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRIALS = 60


def damaged(words, draw):
    """One change to one node. Most fall on counts and indices, which do the most harm."""
    nodes = [read_tree(words.copy())]
    for node in nodes:
        nodes += filter(None, node.children)
    size = draw.choice(sorted({len(node.words) for node in nodes}))
    node, way = draw.choice([node for node in nodes if len(node.words) == size]), draw.random()
    if way < 0.1 and node.children:
        node.children[draw.randrange(len(node.children))] = None
    elif way < 0.15:
        node.children = node.children[:-1]
    elif way < 0.2 or not size:
        node.words = np.resize(node.words, draw.choice([0, size // 2, max(size - 1, 0), size + 1]))
    elif way < 0.35:
        place = draw.randrange(draw.choice([size, min(size, 40)]))
        node.words[place] = draw.choice([np.nan, np.inf, -np.inf, 1e308, -1e308, 0.0, -1.0])
    else:
        ints = node.words.view(draw.choice([np.int64, np.int64, np.int32, np.int32, np.int16, np.int8]))
        small = np.flatnonzero((ints != 0) & (ints > -100) & (ints < min(100_000, np.iinfo(ints.dtype).max)))
        place = draw.choice(small) if len(small) and way < 0.8 else draw.randrange(min(len(ints), 60))
        old, limits = int(ints[place]), np.iinfo(ints.dtype)
        new = draw.choice([0, -1, old + 1, old - 1, 2 * old, 100, 10**6, limits.max, limits.min])
        ints[place] = min(max(new, limits.min), limits.max)
    return write_tree(nodes[0])


def with_damage(parts, draw):
    """In the live part, a base or a sealed block, with its checksum put right."""
    key = draw.choice([LIVE, draw.choice(list(parts))])
    if -(2**52) < key <= LIVE:
        return parts | {key: pack(damaged(unpack(parts[key]), draw))}
    block = unpack(parts[key]).copy()
    block.view(np.uint8)[draw.randrange(draw.choice([48, block.nbytes]))] ^= 1 << draw.randrange(8)
    return parts | {key: pack(block)}


def is_refused(snapshot, later, **changes):
    try:
        engine = streamcp.Engine.from_snapshot(snapshot, **changes)
    except streamcp.StateError:
        return True
    engine.feed(later)
    engine.snapshot()
    return False


@pytest.mark.parametrize("kind", KINDS)
def test_wrong_words(kind, tmp_path):
    feed, draw = wild_events(1, kind, 550), random.Random(0)
    engine = streamcp.Engine(**settings_of(kind, tmp_path), window=100, monitor=True, memory=250)
    engine.feed(feed[:-150])
    header, [series] = decode_state(engine.snapshot())
    later = feed[-150:] + [event | {"actual": 3} for event in feed[-400::5] if "actual" in event]
    later += [
        {"action": "retract", "series": "", "time": event["time"]} for event in later[-50:] if event["time"]
    ]
    later += feed[-20:]
    snapshots = (b"".join(encode_state(header, [with_damage(series, draw)])) for _ in range(TRIALS))
    assert not is_refused(engine.snapshot(), later)
    assert sum(is_refused(snapshot, later) for snapshot in snapshots) > TRIALS / 10


@pytest.mark.parametrize("name", CASES)
def test_wrong_words_in_version_1(name):
    (header, [series, _]), draw = decode_state(stored(name)), random.Random(0)
    text, refused = orjson.dumps(header | {"series": ["load"]}), 0
    later = list(events(name, SAVED_AT - 48, SAVED_AT + 24))
    model = {"model": FOLDER / "model.rarecp"} if name == "rarecp" else {}
    for _ in range(TRIALS // 3):
        words = damaged(np.frombuffer(series[LIVE]), draw)
        body = struct.pack("<8sII", b"STREAMCP", 1, len(text)) + text + struct.pack("<Q", len(words))
        body += words.tobytes()
        refused += is_refused(body + struct.pack("<I", zlib.crc32(body)), later, **model)
    assert refused


def test_a_refused_snapshot_leaves_the_engine_as_it_was():
    source, target = streamcp.Engine("split"), streamcp.Engine("split")
    source.feed([event for name in "abc" for event in pairs(range(30), series=name)])
    target.feed(pairs(range(20), series="b"))
    (header, series), before = decode_state(source.snapshot()), target.snapshot()
    root = read_tree(unpack(series[2][LIVE]).copy())
    root.words.view(np.int64)[-1] = -1
    with pytest.raises(streamcp.StateError, match="series 'c' is damaged"):
        target.restore(b"".join(encode_state(header, [*series[:2], {LIVE: pack(write_tree(root))}])))
    assert target.snapshot() == before


def test_a_small_file_cannot_claim_much_memory():
    header, _ = decode_state(after(range(20)).snapshot())
    with pytest.raises(streamcp.StateError, match="damaged, in its compressed bytes"):
        streamcp.Engine.from_snapshot(
            b"".join(encode_state(header, [{LIVE: zstandard.compress(bytes(2**24))}]))
        )
    assert len(unpack(pack(np.zeros(2**21)))) == 2**21


def test_a_later_version_of_one_component_asks_for_an_upgrade():
    header, series = decode_state(after(range(20)).snapshot())
    header["components"]["split"] += 1
    with pytest.raises(streamcp.StateError, match="upgrade streamcp"):
        streamcp.Engine.from_snapshot(b"".join(encode_state(header, series)))
