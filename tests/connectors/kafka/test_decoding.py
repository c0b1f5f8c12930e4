"""Keys, field names, envelopes and headers, as other people's producers write them."""

import struct

import orjson
import pytest

from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.streams import ticks, uninterrupted

FORECAST = b'{"forecast": 1}'
CONNECT_KEY = b'{"schema": {"type": "struct"}, "payload": {"meter_id": "fr"}}'


@pytest.mark.parametrize(
    ("key", "series"),
    [
        (b'"fr"', "fr"),
        (b'{"meter_id": 7}', 7),
        (CONNECT_KEY, "fr"),
        (b'{"schema": {"type": "string"}, "payload": "fr"}', "fr"),
        (b"{north}-1", "{north}-1"),
        (b"007", "007"),
    ],
)
def test_a_key_is_read_for_the_name_in_it(key, series):
    rig = Rig()
    rig.send([(key, FORECAST)])
    assert [record["series"] for record in rig.records] == [series]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (struct.pack(">q", 7), "the key is binary.*--key-format integer"),
        (b"\xff", "the key is binary"),
        (b'{"site": "a", "meter": 1}', r"--series one or more of @key\.site, @key\.meter"),
    ],
)
def test_a_key_without_one_name_is_refused_unless_the_value_has_the_series(key, cause):
    rig = Rig()
    rig.send([(key, FORECAST), (key, b'{"series": "fr", "forecast": 1}')])
    with pytest.raises(ValueError, match=cause):
        raise ValueError(*rig.causes)
    assert rig.partition.engine.series == ["fr"]


def test_integer_keys_on_request():
    rig = Rig(options={"key_format": "integer"})
    rig.send([(struct.pack(">q", 7), FORECAST), (struct.pack(">i", -7), FORECAST), (b"seven", FORECAST)])
    assert rig.partition.engine.series == ["7", "-7"]
    assert rig.causes == ["the key has 5 bytes, and an integer has 2, 4 or 8"]


def test_the_key_and_the_timestamp_can_be_fields():
    rig = Rig(names={"series": ["@key.site", "@key.meter"], "issued": "@timestamp", "time": "for"})
    rig.send(
        [(b'{"site": "a", "meter": 1}', b'{"for": "2024-03-02T00:00Z", "forecast": 1}')], 1_709_251_200_500
    )
    assert (rig.records[0]["series"], rig.records[0]["issued"]) == ("a/1", "2024-03-01T00:00:00.500000Z")


def test_series_none_leaves_the_key_unread():
    rig = Rig(names={"series": "none"})
    rig.send([(b"request-1", FORECAST), (b"request-2", FORECAST)])
    assert rig.partition.engine.series == [""]


def debezium(event):
    row = {"meter": event["series"], "slot": event["time"]}
    row |= {"mw": event["actual"]} if "actual" in event else {"expected_mw": event["forecast"]}
    payload = {"before": None, "after": row, "source": {"ts_ms": 1_709_251_200_000}, "op": "c"}
    return {"schema": {"type": "struct", "fields": []}, "payload": payload}


DEBEZIUM_NAMES = {
    field: f"payload.after.{name}"
    for field, name in {"series": "meter", "time": "slot", "forecast": "expected_mw", "actual": "mw"}.items()
}


def test_a_restore_does_not_depend_on_today_s_names():
    rig = Rig(names=DEBEZIUM_NAMES)
    rig.feed([debezium(event) for event in ticks(0, 50)])
    rig.restart(names={"forecast": "time", "time": "at"})
    rig.restart(names=None)
    rig.feed(ticks(50, 60))
    assert rig.records == uninterrupted(ticks(0, 60))


def test_a_refused_message_shows_its_fields_and_not_their_values():
    rig = Rig()
    rig.feed([debezium(ticks(0, 1)[0]) | {"line\nbreak": "secret"}])
    assert rig.works[0].refused_fields == [
        "payload.before",
        *("payload.after.meter", "payload.after.slot", "payload.after.expected_mw"),
        *("payload.source.ts_ms", "payload.op", "line\\nbreak"),
    ]


def test_the_id_and_tracing_headers_are_carried():
    tracing = [("traceparent", b"00-ab-cd-01"), ("X-B3-TraceId", b"ab"), ("id", b"41")]
    rig = Rig()
    headers = [*tracing, ("authorization", b"Bearer x"), ("__TypeId__", b"com.acme.Forecast"), ("b3", None)]
    rig.send([(b"fr", b'{"id": "q-1", "forecast": 1}'), (b"fr", b"{}")], headers=headers)
    ((_, record, on_record),), ((_, _, on_letter),) = rig.works[0].outputs, rig.works[0].dead_letters
    assert (orjson.loads(record)["id"], on_record, on_letter) == ("q-1", tracing, tracing)
