"""Schema Registry's formats, written and read by Confluent's own serializers, against a stand-in registry."""

import time
from datetime import UTC, datetime
from decimal import Decimal

import orjson
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from streamcp import Engine
from streamcp_connectors.kafka import Config, Security, messages
from streamcp_connectors.kafka import registry as registry_module
from streamcp_connectors.kafka.avro_output import writers
from streamcp_connectors.kafka.registry import Registry
from tests.broker import free_ports
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.scene import get, wait_until
from tests.connectors.kafka.streams import as_json, by_series, ticks, uninterrupted

pytestmark = pytest.mark.xdist_group("kafka")
VALUE, KEY = SerializationContext("in", "value"), SerializationContext("in", "key")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
NUMBERS = [{"name": name, "type": ["null", "double"], "default": None} for name in ("forecast", "actual")]
READING = {"type": "record", "name": "Reading", "fields": [{"name": "time", "type": "long"}, *NUMBERS]}
PLACE_PROTO = """name: "place.proto" package: "grid" syntax: "proto3"
message_type { name: "Place" field { name: "meter" number: 1 type: TYPE_INT64 } }"""
LOAD_PROTO = """name: "load.proto" package: "grid" syntax: "proto3"
dependency: ["place.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Other" }
message_type { name: "Load" nested_type { name: "Forecast"
  field { name: "place" number: 1 type_name: ".grid.Place" type: TYPE_MESSAGE }
  field { name: "valid_time" number: 2 type_name: ".google.protobuf.Timestamp" type: TYPE_MESSAGE }
  field { name: "load_mw" number: 3 type: TYPE_DOUBLE } } }"""


def client_of(registry):
    login = {"basic.auth.user.info": registry.login} if registry.login else {}
    return SchemaRegistryClient({"url": registry.url} | login)


def avro(registry, schema):
    return AvroSerializer(client_of(registry), orjson.dumps(schema).decode(), conf=BY_TOPIC)


def as_avro(registry, events, schema=READING):
    key, value = avro(registry, "string"), avro(registry, schema)
    return [(key(event["series"], KEY), value(event, VALUE)) for event in events]


def rig_on(registry, **settings):
    return Rig(options={"schema_registry": registry.url}, **settings)


def test_avro_keys_and_values_restore_without_the_registry(registry):
    rig = rig_on(registry)
    rig.send(as_avro(registry, ticks(0, 50)))
    assert rig.partition.engine.counts.missing == 0
    rig.options = {}
    rig.restart()
    rig.feed(ticks(50, 60))
    assert rig.records == uninterrupted(ticks(0, 60))


def test_avro_logical_types_and_references(registry):
    client = client_of(registry)
    place = {"type": "record", "name": "grid.Place", "fields": [{"name": "meter", "type": "string"}]}
    client.register_schema("place", Schema(orjson.dumps(place).decode(), "AVRO"))
    fields = {
        "place": "grid.Place",
        "time": {"type": "long", "logicalType": "timestamp-millis"},
        "forecast": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "blob": "bytes",
    }
    record = {
        "type": "record",
        "name": "Load",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }
    schema = Schema(orjson.dumps(record).decode(), "AVRO", [SchemaReference("grid.Place", "place", 1)])
    sent = {"place": {"meter": "fr"}, "time": datetime(2024, 3, 1, tzinfo=UTC), "forecast": Decimal("12.50")}
    rig = rig_on(registry, names={"series": "place.meter"})
    rig.send([(None, AvroSerializer(client, schema, conf=BY_TOPIC)(sent | {"blob": b"\xff"}, VALUE))])
    assert list(rig.records[0].values())[:3] == ["fr", "2024-03-01T00:00:00Z", 12.5]


def test_protobuf_with_an_import_a_nested_message_and_a_forecast_of_zero(registry):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (PLACE_PROTO, LOAD_PROTO):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    place, forecast = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"grid.{name}"))
        for name in ("Place", "Load.Forecast")
    )
    key, value = (ProtobufSerializer(kind, client_of(registry), BY_TOPIC) for kind in (place, forecast))
    sent = forecast(place={"meter": 7}, valid_time={"seconds": 1_709_251_200}, load_mw=0)
    rig = rig_on(registry, names={"forecast": "load_mw"})
    rig.send([(key(place(meter=2**40), KEY), value(sent, VALUE))])
    assert list(rig.records[0].values())[:3] == [2**40, "2024-03-01T00:00:00Z", 0]


def test_json_schema_beside_plain_json(registry):
    framed = JSONSerializer('{"title": "Event", "type": "object"}', client_of(registry), conf=BY_TOPIC)
    rig = rig_on(registry)
    rig.send(
        [(None, framed(event, VALUE) if event["time"] % 2 else orjson.dumps(event)) for event in ticks(0, 20)]
    )
    assert rig.records == uninterrupted(ticks(0, 20))


def test_a_message_that_is_at_fault_gets_a_dead_letter(registry):
    ((_, good),) = as_avro(registry, ticks(0, 1, series=1))
    rig, without = rig_on(registry), Rig()
    rig.send([(None, b"\0\0\0\0\x63abc"), (None, b"\0\xff\0\0\0abc"), (None, good[:-3]), (None, good)])
    without.send([(None, good)])
    assert [cause.split(":")[0] for cause in rig.causes] == [
        "the registry has no schema 99",
        "the registry has no schema 4278190080",
        "the message does not fit schema 2",
    ]
    assert len(rig.records) == 1
    assert "give --schema-registry" in without.causes[0]


@pytest.mark.parametrize("fault", ["down", "login", "path", "closed"])
def test_a_registry_that_is_at_fault_is_waited_for(registry, fault, monkeypatch, caplog):
    monkeypatch.setattr(registry_module, "RETRY_SECONDS", 0)
    sent = as_avro(registry, ticks(0, 10))
    url = {"path": f"{registry.url}/wrong", "closed": f"http://127.0.0.1:{free_ports(1)[0]}"}.get(
        fault, registry.url
    )
    rig = Rig(options={"schema_registry": url})
    registry.is_down, registry.login = fault == "down", "me:other" if fault == "login" else None
    rig.send(sent)
    rig.run()
    assert (rig.records, rig.causes, len(rig.inbox)) == ([], [], len(sent))
    assert caplog.text.count("waiting for the schema registry") == 1
    if url == registry.url:
        registry.is_down, registry.login = False, None
        rig.run()
        assert rig.records == uninterrupted(ticks(0, 10))


def without_nulls(record):
    return {name.replace(".", "_"): value for name, value in record.items() if value is not None}


def test_avro_output_has_every_field_of_every_kind_of_record(registry):
    engine = Engine(levels=(80, 97.5), quantiles=(2.5, 50), paths=True, monitor=True)
    events = [
        event | {"id": 3, "issued": event["time"] - 2, "threshold": 0} for event in ticks(0, 80, series=1)
    ]
    events += [
        {"series": "c", "probabilities": {"a": 0.9, "b": 0.1}, "group": "g"},
        {"series": "c", "actual": "a"},
    ]
    batch = engine.feed([*events, {"series": "meter-0", "issued": 79, "time": [80, 81], "forecast": [1, 2]}])
    config = Config("broker:9092", "in", "out", "g", monitor_topic="monitor", security=Security())
    made = writers(Registry(registry.url, config.security), config, engine.settings)
    *single, path = batch.records
    rows = [
        {name: value[step] if type(value) is list else value for name, value in path.items()}
        for step in (0, 1)
    ]
    read = AvroDeserializer(client_of(registry))
    for topic, records, expected in (
        ("out", batch.records, single + rows),
        ("monitor", *[batch.settlements] * 2),
    ):
        written = made[topic].encode(messages.keyed_by_series(records))
        assert [without_nulls(read(value)) for _, value, _ in written] == list(
            map(without_nulls, as_json(expected))
        )
    assert set(registry.subjects) == {"out-value", "monitor-value"}


def test_the_command_reads_and_writes_avro_and_waits_for_the_registry(scene, registry):
    registry.login = "me:registry-secret"
    scene.send_raw(as_avro(registry, ticks(0, 30)))
    (port,), properties = free_ports(1), scene.folder / "client.properties"
    properties.write_text(f"schema.registry.url={registry.url}\nbasic.auth.user.info={registry.login}\n")
    registry.is_down = True
    flags = [
        "--client-config",
        properties,
        "--output-format",
        "avro",
        "--metrics-port",
        str(port),
        "--verbose",
    ]
    worker = scene.launch(scene.command(*flags))
    worker.wait_for("waiting for the schema registry")
    wait_until(lambda: get(port, "health") == (503, "waiting for the schema registry"), "the health")
    registry.is_down = False
    scene.catch_up()

    sent = as_avro(registry, ticks(30, 40), READING | {"name": "NewerReading"})
    registry.is_down = True
    scene.send_raw(sent)
    wait_until(lambda: get(port, "health") == (503, "waiting for the schema registry"), "the health")
    time.sleep(0.5)
    assert scene.lag() == len(sent)
    registry.is_down = False
    scene.catch_up()
    expected, read = uninterrupted(ticks(0, 40)), AvroDeserializer(client_of(registry))
    wait_until(lambda: len(scene.read(scene.output)) >= len(expected), "the output")
    records = [without_nulls(read(message.value())) for message in scene.read(scene.output)]
    assert by_series(records) == by_series(map(without_nulls, expected))
    assert (scene.read(scene.dead_letters), get(port, "health")) == ([], (200, "running"))
    assert "registry-secret" not in worker.log
