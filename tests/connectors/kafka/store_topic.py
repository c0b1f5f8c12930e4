"""Stores a state topic in today's format, with what comes of it: python -m tests.connectors.kafka.store_topic

Release 0.3.0 wrote the file of version 3, which never changes. test_upgrades.py goes on from it.
"""

import base64
import lzma
from pathlib import Path

import orjson

from streamcp_connectors.kafka import journal, state_format
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.streams import ticks

SETTINGS = {
    "method": "auto",
    "window": None,
    "step": None,
    "paths": True,
    "monitor": True,
    "retire_after": 20,
}
COUNTS = ("learned", "missing", "repeated", "revised", "late", "expired", "replaced")


def events(start, stop):
    """A series of single forecasts, and one of paths."""
    for time in range(start, stop, 4):
        yield from ticks(time, time + 4, series=1)
        times, noise = list(range(time, time + 4)), ticks(time, time + 1, series=4)
        yield {"series": "path", "time": times, "issued": time - 1, "forecast": [0] * 4}
        yield {
            "series": "path",
            "time": times,
            "actual": [each["forecast"] for each in noise if "forecast" in each],
        }


def encoded(topic):
    return [(key.decode(), value and base64.b64encode(value).decode()) for key, value in topic]


def counts(rig):
    return {name: rig.partition.engine.counts[name] for name in COUNTS}


def content():
    journal.SNAPSHOT_BYTES, state_format.PART_BYTES = 20_000, 4000
    rig = Rig(**SETTINGS)
    rig.feed([{"series": "retired", "time": -120, "forecast": 0}])
    for start in range(-120, 200, 20):
        rig.feed(list(events(start, start + 20)))
    rig.stop()
    rig.feed([{"series": "dropped", "time": 200, "forecast": 0}, *events(200, 240)])
    rig.restart(quantiles=(50,))
    rig.feed(
        [{"series": "dropped", "action": "drop"}, {"series": "meter-0", "action": "retract", "time": 230}]
    )
    rig.feed(list(events(240, 248)))
    rig.feed(repeats := [each for each in ticks(248, 249, series=1) if "forecast" in each])
    # As Kafka leaves it after compacting: each key's last message, tombstones included.
    rig.topic = list(dict(rig.topic).items())
    made = {
        "settings": rig.keywords,
        "offset": rig.offset,
        "topic": encoded(rig.topic),
        "counts": counts(rig),
    }
    made |= {"series": sorted(rig.partition.engine.series), "repeats": repeats, "open": rig.records[-1:]}
    rig.stop()
    made["stop"] = encoded(rig.topic[len(made["topic"]) :])
    rig.records.clear()
    rig.feed(later := list(events(252, 280)))
    return made | {"next": later, "records": rig.records, "later_counts": counts(rig)}


if __name__ == "__main__":
    path = Path(__file__).with_name(f"state_topic_v{state_format.VERSION}.json.xz")
    path.write_bytes(lzma.compress(orjson.dumps(content())))
