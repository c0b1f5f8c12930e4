"""The state topic's bytes, read as docs/state.md describes them and with none of the service's code."""

import struct
import zlib
from importlib.metadata import version

import orjson
import zstandard

from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.test_upgrades import stored


def entries(topic, format_version):
    frame = b""
    for _, value in topic:
        if value is not None:
            assert value[0] == format_version
            frame += value[2:]
            if not value[1]:
                payload, frame = zstandard.decompress(frame), b""
                end = 4 + struct.unpack_from("<I", payload)[0]
                yield orjson.loads(payload[4:end]), payload[end:]


def test_the_stored_topic_has_every_feature_of_version_1():
    topic = stored("state_topic_v1.json")["topic"]
    assert {header["kind"] for header, _ in entries(topic, 1)} == {
        "manifest",
        "events",
        "snapshot",
        "retired",
    }
    assert any(value is None for _, value in topic)
    assert any(value[1] for _, value in topic if value)


def test_the_stored_topic_has_every_feature_of_version_3():
    topic = stored("state_topic_v3.json.xz")["topic"]
    headers = [header for header, _ in entries(topic, 3)]
    assert {(header.get("kind"), "series" in header) for header in headers} == {
        *((kind, False) for kind in (None, "manifest", "decoded")),
        *((kind, True) for kind in ("decoded", "snapshot", "retired")),
    }
    assert any(len(header.get("periods", ())) > 1 for header in headers)
    assert any(value is None for _, value in topic)
    assert any(value[1] for _, value in topic if value)


def test_what_is_written_today_follows_the_manual():
    rig = Rig()
    rig.feed([{"forecast": 1}, {"y": 2}], key=b"fr")
    assert [key for key, _ in rig.topic] == [b"manifest", b"settings", b"0", b"head"]
    (manifest, state), (settings, _), (header, body), (head, _) = entries(rig.topic, 3)
    assert manifest == {"kind": "manifest", "group": "g", "partitions": 1, "repartitioned": False}
    assert state.startswith(b"STREAMCP")
    assert [(start, keywords["levels"]) for start, keywords in settings["periods"]] == [(0, [80, 90])]
    assert header == {"kind": "decoded", "release": version("streamcp")}
    checksums = struct.pack("<3I", 2, zlib.crc32(rig.works[0].outputs[0][1]), 0)
    assert body == checksums + b'[{"forecast":1,"series":"fr"},{"actual":2,"series":"fr"}]'
    assert head == {
        "digest": rig.partition.journal.digest,
        "first": 0,
        "floor": 0,
        "end": 1,
        "commits": 1,
        "offsets": [["in", 0, 2]],
        "topic_ids": {},
        "retirement": None,
    }
    assert rig.commits == {("in", 0): (2, "1 0")}
