"""Schema Registry's formats, written and read by Confluent's own serializers, against a stand-in registry."""

import base64
import io
import json
import ssl
import subprocess
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import orjson
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2
from typer.testing import CliRunner

from streamcp import Engine
from streamcp_connectors.cli.main import app
from streamcp_connectors.kafka import Config, Security, ServiceError, messages
from streamcp_connectors.kafka import registry as registry_module
from streamcp_connectors.kafka.avro_output import writers
from streamcp_connectors.kafka.port import RegistryUnavailableError
from streamcp_connectors.kafka.registry import Registry
from tests.broker import free_ports
from tests.connectors.kafka.rig import Rig
from tests.connectors.kafka.scene import either_client, get, scrape, wait_until
from tests.connectors.kafka.stand_ins import RegistryStandIn, TokenStandIn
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
        wait_until(lambda: rig.run() or not rig.inbox, "the schema")
        assert rig.records == uninterrupted(ticks(0, 10))


def framed(number, schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return b"\0" + number.to_bytes(4) + stream.getvalue()


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": fields[key]} for key in fields]}


def add(registry, subject, schema, *references):
    named = [{"name": name, "subject": name, "version": 1} for name in references]
    return registry.add(subject, {"schema": orjson.dumps(schema).decode(), "references": named})


def test_an_avro_default_that_does_not_fit_its_type_is_no_obstacle(registry):
    schema = record_of("Load", series="string", forecast="double")
    careless = schema | {"fields": [each | {"default": None} for each in schema["fields"]]}
    rig = rig_on(registry)
    rig.send([(None, framed(add(registry, "in-value", careless), schema, {"series": "fr", "forecast": 2}))])
    assert list(rig.records[0].values())[:2] == ["fr", 2]


def test_a_union_of_references_mixes_events_in_a_topic(registry):
    place = record_of("acme.Place", meter="string")
    kinds = {
        f"acme.{field.title()}": record_of(f"acme.{field.title()}", at="acme.Place", **{field: "double"})
        for field in ("forecast", "actual")
    }
    add(registry, "acme.Place", place)
    for name, schema in kinds.items():
        add(registry, name, schema, "acme.Place")
    number = add(registry, "in-value", list(kinds), *kinds)
    whole = [record_of("acme.Forecast", at=place, forecast="double"), kinds["acme.Actual"]]
    rig = rig_on(registry, names={"series": "at.meter"})
    events = [{"at": {"meter": "fr"}, field: 1} for field in ("forecast", "actual", "forecast")]
    rig.send([(None, framed(number, whole, each)) for each in events])
    assert (rig.causes, [each["n"] for each in rig.records]) == ([], [0, 1])


def test_proto3_optional_without_its_synthetic_oneof(registry):
    fields = (
        f'field {{ name: "{name}" number: {number} type: TYPE_DOUBLE proto3_optional: true }}'
        for number, name in enumerate(("forecast", "actual"), 1)
    )
    text = f'syntax: "proto3" message_type {{ name: "Load" {" ".join(fields)} }}'
    descriptor = text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString()
    registry.add("in-value", {"schemaType": "PROTOBUF", "schema": base64.b64encode(descriptor).decode()})
    forecast, actual = (b"\0\0\0\0\1\0" + tag + bytes(8) for tag in (b"\x09", b"\x11"))
    rig = rig_on(registry)
    rig.send([(b"fr", forecast), (b"fr", actual), (b"fr", forecast)])
    assert (rig.causes, [(each["forecast"], each["n"]) for each in rig.records]) == ([], [(0, 0), (0, 1)])


@pytest.mark.parametrize(
    "schema",
    [
        {"schema": '{"type": "nonsense"}'},
        {"schema": "{"},
        {"schema": '"a.B"', "references": [{"name": "a.B", "subject": "absent", "version": 1}]},
        {"schema": '"a.B"', "references": [{"name": "a.B", "subject": "in-value", "version": 1}]},
        {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'},
        {"schemaType": "XML", "schema": "<a/>"},
    ],
)
def test_a_schema_that_cannot_be_read_gives_dead_letters_and_stalls_nothing(registry, schema):
    number = registry.add("in-value", schema)
    rig = rig_on(registry)
    rig.send([(None, b"\0" + number.to_bytes(4) + b"\0abc")] * 2 + as_avro(registry, ticks(0, 5)))
    assert [cause.split(":")[0] for cause in rig.causes] == ["schema 1 cannot be read"] * 2
    assert rig.records == uninterrupted(ticks(0, 5))


def test_a_schema_that_hangs_or_fails_holds_up_no_other(registry, monkeypatch):
    monkeypatch.setattr(registry_module, "CONNECT_SECONDS", 0.2)
    schema, released = record_of("Load", forecast="double"), threading.Event()
    sent = [
        framed(add(registry, "in-value", schema | {"doc": doc}), schema, {"forecast": 1}) for doc in "abc"
    ]
    registry.refuse = lambda path, _: {"1": lambda: 500, "2": released.wait}.get(path[-1], int)()
    reader = Registry(registry.url, Security())

    def read(value):
        with suppress(RegistryUnavailableError):
            return reader.json_of(value, "in-value")

    try:
        assert wait_until(lambda: [read(each) for each in sent][2], "the third") == b'{"forecast":1.0}'
        assert (read(sent[0]), read(sent[1]), reader.is_awaited) == (None, None, True)
    finally:
        released.set()


def test_an_id_is_read_in_the_context_of_its_subject(registry):
    """Both the schema's id and its reference's subject mean something else in the default context."""
    for context, subject, order in (
        ("", "other-value", ("actual", "forecast")),
        (":.grid:", "in-value", ("forecast", "actual")),
    ):
        pair = record_of("Pair", **dict.fromkeys(order, "double"))
        add(registry, f"{context}Pair", pair)
        assert add(registry, context + subject, record_of("Load", pair="Pair"), "Pair") == 2
    sent = framed(2, record_of("Load", pair=pair), {"pair": {"forecast": 1, "actual": 2}})
    reader = Registry(registry.url, Security())
    assert orjson.loads(reader.json_of(sent, "other-value")) == {"pair": {"actual": 1, "forecast": 2}}
    assert orjson.loads(reader.json_of(sent, "in-value")) == {"pair": {"forecast": 1, "actual": 2}}


def test_schema_ids_in_headers(registry):
    conf = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
    key, value = (
        AvroSerializer(client_of(registry), json.dumps(each), conf=conf) for each in ("string", READING)
    )
    stamp = ProtobufSerializer(timestamp_pb2.Timestamp, client_of(registry), conf)
    rig = rig_on(registry)
    for event in ticks(0, 5):
        headers = []
        key_context, value_context = (SerializationContext("in", part, headers) for part in ("key", "value"))
        rig.send([(key(event["series"], key_context), value(event, value_context))], headers=headers)
    assert rig.records == uninterrupted(ticks(0, 5))
    context = SerializationContext("in", "key", headers := [])
    rig.send([(stamp(timestamp_pb2.Timestamp(seconds=60), context), b'{"forecast": 1}')], headers=headers)
    assert rig.records[-1]["series"] == "1970-01-01T00:01:00Z"


def output_of(registry, security=None):
    config = Config("broker:9092", "in", "out", "g", security=security or Security())
    return writers(Registry(registry.url, config.security), config, Engine().settings)["out"]


@pytest.mark.parametrize("status", [408, 429, 500])
def test_a_busy_registry_is_waited_for_when_registering(registry, status):
    registry.refuse = lambda path, _: path.endswith("/versions") and status
    with pytest.raises(RegistryUnavailableError):
        output_of(registry)


@pytest.mark.parametrize("extra", [{}, {"doc": "Owned by the desk"}])
def test_an_output_schema_may_be_registered_beforehand(registry, extra):
    registry.refuse = lambda path, body: body and path.endswith("/versions") and 403
    for security in (Security(), Security(registry={"auto.register.schemas": "false"})):
        with pytest.raises(ServiceError, match="--print-schemas"):
            output_of(registry, security)
    flags = "--bootstrap-servers broker:9092 --input in --output out --group g --output-format avro"
    printed = CliRunner().invoke(
        app, ["kafka", *flags.split(), "--schema-registry", registry.url, "--print-schemas"]
    )
    add(registry, "other-value", "string")
    for subject, schema in json.loads(printed.stdout).items():
        registry.add(subject, Schema(orjson.dumps(schema | extra).decode(), "AVRO").to_dict())
    ((_, value, _),) = output_of(registry).encode([(b"fr", b'{"forecast": 1}', None)])
    assert without_nulls(AvroDeserializer(client_of(registry))(value)) == {"series": "fr", "forecast": 1}


@pytest.mark.parametrize("source", ["OAUTHBEARER", "SASL_OAUTHBEARER_INHERIT", "STATIC_TOKEN"])
def test_a_token_for_the_registry(registry, source, tmp_path):
    with closing(TokenStandIn("me", "hush")) as endpoint:
        lines = {
            "OAUTHBEARER": "bearer.auth.issuer.endpoint.url=URL bearer.auth.client.id=me "
            "bearer.auth.client.secret=hush bearer.auth.scope=kafka",
            "SASL_OAUTHBEARER_INHERIT": "security.protocol=SASL_SSL sasl.mechanism=OAUTHBEARER "
            "sasl.oauthbearer.token.endpoint.url=URL sasl.oauthbearer.client.id=me "
            "sasl.oauthbearer.client.secret=hush sasl.oauthbearer.scope=kafka",
            "STATIC_TOKEN": "bearer.auth.token=hush",
        }[source] + f" bearer.auth.credentials.source={source} bearer.auth.logical.cluster=lsrc-1"
        (path := tmp_path / "client.properties").write_text(
            lines.replace("URL", endpoint.url).replace(" ", "\n")
        )
        security = Security.load(path, {})
        registry.bearers = ["hush"] if source == "STATIC_TOKEN" else endpoint.tokens
        with pytest.raises(ServiceError, match="401"):
            output_of(registry)
        output_of(registry, security)
    assert (list(registry.subjects), registry.headers["target-sr-cluster"]) == (["out-value"], "lsrc-1")
    assert "hush" not in repr(security) + security.mask("hush")


def test_a_client_certificate_for_the_registry(tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey ed25519 -subj /CN=test -passout pass:hush"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key, "hush")
    tls.verify_mode = ssl.CERT_REQUIRED
    trusting = Security(https_ca_file=certificate)
    keys = {"schema.registry.ssl.certificate.location": certificate, "schema.registry.ssl.key.location": key}
    with closing(RegistryStandIn(tls)) as registry:
        with pytest.raises(RegistryUnavailableError):
            output_of(registry, trusting)
        with pytest.raises(ServiceError, match="PEM files"):
            output_of(registry, replace(trusting, registry=keys))
        output_of(registry, replace(trusting, registry=keys | {"schema.registry.ssl.key.password": "hush"}))
        assert list(registry.subjects) == ["out-value"]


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


@pytest.mark.faults
def test_ids_in_headers_and_an_unreadable_schema_through_a_restart(scene, registry):
    conf = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
    value = AvroSerializer(client_of(registry), json.dumps(READING), conf=conf)
    unreadable = b"\0" + registry.add(f"{scene.input}-value", {"schema": "{"}).to_bytes(4) + b"abc"
    for start in (0, 5):
        scene.send_raw([(None, unreadable)], partition=0)
        for event in ticks(start, start + 5):
            sent = value(event, SerializationContext(scene.input, "value", headers := []))
            scene.producer.produce(scene.input, sent, event["series"], headers=headers)
        scene.send_raw([])
        with scene.serving(schema_registry=registry.url, stop_timeout=0):
            scene.catch_up()
    scene.assert_output(uninterrupted(ticks(0, 10)))
    assert ["cannot be read" in letter["cause"] for letter in scene.values(scene.dead_letters)] == [True] * 2


@either_client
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
    wait_until(
        lambda: scrape(port).get(("streamcp_lag_seconds", "0", scene.input), 0) > 0.5, "the lag in seconds"
    )
    registry.is_down = False
    scene.catch_up()
    expected, read = uninterrupted(ticks(0, 40)), AvroDeserializer(client_of(registry))
    wait_until(lambda: len(scene.read(scene.output)) >= len(expected), "the output")
    records = [without_nulls(read(message.value())) for message in scene.read(scene.output)]
    assert by_series(records) == by_series(map(without_nulls, expected))
    assert (scene.read(scene.dead_letters), get(port, "health")) == ([], (200, "running"))
    assert "registry-secret" not in worker.log
