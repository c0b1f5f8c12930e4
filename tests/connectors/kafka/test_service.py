"""The service as its users meet it, on a real broker."""

import gc
import logging
import re
import socket
from dataclasses import replace

import confluent_kafka as ck
import orjson
import pytest

from streamcp import Engine
from streamcp.errors import StateError
from streamcp_connectors.kafka import Config, Security, Service, ServiceError, export, inbox, session
from streamcp_connectors.kafka.config import CLIENTS
from tests.broker import PASSWORD, USER, free_ports, run
from tests.connectors.kafka.scene import PATIENCE, either_client, get, metric, scrape, wait_until
from tests.connectors.kafka.streams import SETTINGS, as_json, by_series, ticks, uninterrupted

pytestmark = pytest.mark.xdist_group("kafka")
slow = pytest.mark.faults


def test_command_serves_over_tls_and_scram_with_metrics_and_monitoring(scene):
    properties = scene.folder / "client.properties"
    properties.write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n"
        f"sasl.username={USER}\nssl.ca.location={scene.broker.certificate}\n"
    )
    (port,), monitor = free_ports(1), scene.create(f"{scene.group}-monitor")
    flags = [
        "--client-config",
        properties,
        "--metrics-port",
        str(port),
        "--monitor-topic",
        monitor,
        "--verbose",
    ]
    command = scene.command(*flags, servers=scene.broker.listeners["SASL_SSL"])
    worker = scene.launch(command, {"STREAMCP_KAFKA_SASL_PASSWORD": PASSWORD})
    scene.send(ticks(0, 150))
    scene.assert_identical()
    engine = Engine(**SETTINGS, monitor=True)
    batch = engine.feed(scene.events)
    wait_until(lambda: len(scene.read(monitor)) >= len(batch.settlements), "the monitoring records")
    assert by_series(scene.values(monitor)) == by_series(as_json(batch.settlements))
    assert {message.key().decode() for message in scene.read(scene.output)} == set(engine.series)

    counts = engine.counts
    wait_until(lambda: scrape(port)["streamcp_ledger_total", "learned"] == counts.learned, "the counts")
    wait_until(lambda: scrape(port).get(("streamcp_lag", "0", scene.input)) == 0, "the lag")
    metrics = scrape(port)
    assert metrics["streamcp_input_messages_total",] == len(scene.events)
    assert metrics["streamcp_output_records_total",] == len(batch.records)
    assert metrics["streamcp_series",] == 12
    assert metrics["streamcp_lag", "0", scene.input] == metrics["streamcp_lag_seconds", "0", scene.input] == 0
    assert (metrics["streamcp_partitions",], metrics["streamcp_restoring_partitions",]) == (3, 0)
    assert f"connected with the {scene.client} client" in worker.log
    assert metrics["streamcp_recent_coverage", "90"] == counts.hits[90] / counts.learned
    assert 0 < metrics["streamcp_recent_width", "80"] < metrics["streamcp_recent_width", "90"]
    assert get(port, "health") == (200, "running")
    assert f"on 127.0.0.1:{port}" in worker.log

    assert worker.stop() == 0
    assert scene.members() == []
    assert PASSWORD not in worker.log


def test_wrong_password_gives_one_clear_message_and_no_secret(scene):
    login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_MECHANISM": "PLAIN", "SASL_USERNAME": USER}
    login = {
        f"STREAMCP_KAFKA_{name}": value for name, value in (login | {"SASL_PASSWORD": "wrong-horse"}).items()
    }
    servers = scene.broker.listeners["SASL_PLAINTEXT"]
    quiet, verbose = (
        scene.launch(scene.command(*flags, servers=servers), login) for flags in ([], ["--verbose"])
    )
    assert (quiet.wait(PATIENCE), verbose.wait(PATIENCE)) == (2, 2)
    (line,) = quiet.log.splitlines()
    assert re.search("user ?name (and|or) password", line)
    assert "wrong-horse" not in quiet.log + verbose.log


def test_debug_logging_in_the_host_program_prints_no_password(scene, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "kafka.net.connection")
    security = Security("SASL_PLAINTEXT", "PLAIN", USER, PASSWORD)
    scene.send(ticks(0, 5))
    with scene.serving(security=security, bootstrap_servers=scene.broker.listeners["SASL_PLAINTEXT"]):
        scene.assert_identical()
    assert "is ready" in caplog.text
    assert PASSWORD not in caplog.text


@slow
def test_plain_connection_to_a_secured_port_is_refused(scene):
    with pytest.raises(ServiceError, match="cannot connect to Kafka") as failure:
        scene.service(bootstrap_servers=scene.broker.listeners["SASL_SSL"]).run()
    assert "security.protocol" in str(failure.value)


@slow
def test_unreachable_broker_is_named(scene):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ServiceError, match=f"cannot connect to Kafka at {address}"):
            scene.service(bootstrap_servers=address).run()


@slow
@pytest.mark.parametrize("trusted", [False, True], ids=["unknown issuer", "other host name"])
def test_certificates_are_verified(scene, trusted):
    address = scene.broker.listeners["SASL_SSL"].replace("127.0.0.1", "localhost" if trusted else "127.0.0.1")
    security = Security(
        "SASL_SSL", "PLAIN", USER, PASSWORD, str(scene.broker.certificate) if trusted else None
    )
    with pytest.raises(ServiceError, match="cannot connect to Kafka") as failure:
        scene.service(bootstrap_servers=address, security=security).run()
    assert trusted or "certificate verify failed" in str(failure.value)


@slow
def test_client_certificate_with_an_encrypted_key(scene):
    key, certificate = str(scene.folder / "key.pem"), str(scene.broker.certificate)
    passwords = ["-passin", f"pass:{PASSWORD}", "-passout", "pass:key-secret"]
    run("openssl", "pkcs12", "-in", scene.broker.key_store, "-nocerts", "-out", key, *passwords)
    servers, anonymous = scene.broker.listeners["SSL"], Security("SSL", ca_file=certificate)
    known = replace(anonymous, certificate_file=certificate, key_file=key, key_password="key-secret")
    with pytest.raises(ServiceError, match="cannot connect to Kafka"):
        scene.service(bootstrap_servers=servers, security=anonymous).run()
    with pytest.raises(ServiceError, match=r"ssl\.key\.") as failure:
        scene.service(bootstrap_servers=servers, security=replace(known, key_password="wrong-secret")).run()
    assert "wrong-secret" not in str(failure.value)
    scene.send(ticks(0, 30))
    with scene.serving(bootstrap_servers=servers, security=known):
        scene.assert_identical()


@either_client
def test_unfit_topics_are_refused(scene):
    narrow = scene.create(f"{scene.group}-narrow", partitions=1)
    deleting = scene.create(f"{scene.group}-deleting", config={"cleanup.policy": "compact,delete"})
    for change, cause in [
        ({"inputs": ["absent"]}, "topic 'absent' does not exist"),
        ({"output": "absent"}, "topic 'absent' does not exist"),
        ({"inputs": [scene.input, narrow]}, "same partition count"),
        ({"state_topic": deleting}, "compact alone"),
    ]:
        with pytest.raises(ServiceError, match=cause):
            scene.service(**change).run()


@either_client
def test_backlog_of_two_topics_is_merged_by_timestamp(scene, monkeypatch):
    monkeypatch.setattr(inbox, "FULL_MESSAGES", 500)
    outcomes = scene.create(f"{scene.group}-outcomes")
    topics = [scene.input, outcomes]

    def send(start, stop):
        for tick in range(start, stop):
            for event in ticks(tick, tick + 1):
                # Padding makes the outcomes take many more fetches than the forecasts.
                topic, padding = (outcomes, "." * 500) if "actual" in event else (scene.input, "")
                scene.events.append(event)
                value = orjson.dumps(event | {"note": padding})
                scene.producer.produce(
                    topic, value, event["series"], timestamp=scene.origin + len(scene.events)
                )
        assert scene.producer.flush(PATIENCE) == 0

    for start in (0, 800):
        send(start, start + 800)
        with scene.serving(inputs=topics):
            scene.catch_up(topics)
    with scene.serving(inputs=topics):
        scene.send([{"series": "alone", "time": 1, "forecast": 0}])
        scene.assert_identical(topics)


@either_client
def test_backlog_goes_through_in_transactions_of_several_polls(scene, monkeypatch):
    monkeypatch.setattr("streamcp_connectors.kafka.port.POLL_MESSAGES", 100)
    monkeypatch.setattr(session, "POLL_MESSAGES", 100)
    monkeypatch.setattr(session, "MOST_MESSAGES", 400)
    monkeypatch.setattr(session, "BACKLOG_TRANSACTION_SECONDS", PATIENCE)
    scene.send(ticks(0, 250), partition=0)
    with scene.serving() as service:
        scene.assert_identical()
    transactions = metric(service, "transaction_seconds_count")
    assert len(scene.events) / 400 <= transactions < len(scene.events) / 150


@either_client
def test_warm_start_calibrates_the_first_interval(scene):
    past, path = Engine(**SETTINGS), scene.folder / "backtest.state"
    past.feed(ticks(0, 100, series=13))
    past.save(path)
    for start in (100, 120):
        scene.send(ticks(start, start + 20))
        with scene.serving(warm_start=path):
            scene.catch_up()
    with scene.serving():
        scene.assert_identical(expected=as_json(past.feed(scene.events).records))
    assert scene.values(scene.output)[0]["n"] == SETTINGS["window"]
    saved = export(
        scene.broker.address, scene.group, client=scene.client, security=Security(), warm_start=path
    )
    later = ticks(140, 145, series=13)  # The last of these series has had no message.
    assert saved.feed(later).records == past.feed(later).records


@either_client
def test_retirement_survives_a_restart(scene):
    settings = {"retire_after": 10}
    for events in (ticks(0, 20), ticks(20, 300, series=3), ticks(300, 320)):
        scene.send(events, partition=0)
        with scene.serving(settings):
            scene.catch_up()
    expected = uninterrupted(scene.events, **settings)
    assert expected != uninterrupted(scene.events)
    with scene.serving(settings):
        scene.assert_identical(expected=expected)


@pytest.mark.parametrize("repartition", [None, pytest.param(2, marks=slow)])
def test_records_can_carry_their_input_s_timestamp(scene, repartition):
    for tick in range(4):
        scene.send(ticks(tick, tick + 1), timestamp=scene.origin + tick)
    with scene.serving(output_timestamp="input", repartition=repartition):
        scene.assert_identical()
    assert all(
        each.timestamp()[1] == scene.origin + orjson.loads(each.value())["time"]
        for each in scene.read(scene.output)
    )


@either_client
def test_series_in_two_partitions_is_reported(scene, caplog):
    with scene.serving() as service:
        for number in (0, 2):
            scene.send(ticks(0, 3, series=1), partition=number)
        scene.catch_up()
    assert caplog.text.count("series 'meter-0' is in partitions 0 and 2") == 1
    assert metric(service, "split_series_total") == 1


@pytest.mark.parametrize("threshold", [700, 0, 10**6])
def test_the_collector_runs_seldom_only_while_the_service_runs(threshold, monkeypatch):
    def connect(*_):
        raise ServiceError(f"at {gc.get_threshold()[0]}")

    monkeypatch.setattr("streamcp_connectors.kafka.service.connect", connect)
    before = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        with pytest.raises(ServiceError, match=f"at {threshold and max(threshold, 100_000)}$"):
            Service(Config("127.0.0.1:1", "in", "out", "g", security=Security())).run()
        assert gc.get_threshold()[0] == threshold
    finally:
        gc.set_threshold(*before)


@slow
def test_the_two_clients_share_a_group(scene):
    (other,) = set(CLIENTS) - {scene.client}
    scene.send(ticks(0, 30))
    with scene.serving():
        scene.catch_up()
        with scene.serving(client=other):
            scene.settle(2)
            scene.send(ticks(30, 60))
            scene.catch_up()
        scene.send(ticks(60, 90))
        scene.assert_identical()


@slow
def test_a_worker_with_other_inputs_does_not_share_a_journal(scene):
    extra = scene.create(f"{scene.group}-extra")
    scene.send(ticks(0, 30))
    with scene.serving():
        scene.catch_up()
        with pytest.raises(ServiceError, match="the same input topics"):
            scene.service(inputs=[scene.input, extra]).run()
        scene.send(ticks(30, 60))
        scene.assert_identical()
    with pytest.raises(StateError, match="other input topics"):
        scene.service(inputs=[extra]).run()


@slow
def test_lost_group_offsets_are_taken_from_the_state(scene):
    scene.send(ticks(0, 30))
    with scene.serving():
        scene.catch_up()
    scene.admin.delete_consumer_groups([scene.group])[scene.group].result()
    scene.send(ticks(30, 60))
    with scene.serving():
        scene.assert_identical()


@slow
def test_offsets_moved_by_an_operator_are_honoured(scene, caplog):
    scene.send(ticks(0, 30), partition=0)
    with scene.serving():
        scene.catch_up()
    scene.send_raw([(b"meter-0", b'{"time": 30, "forecast": 9}')], partition=0)
    with scene.consumer() as consumer:
        consumer.commit(
            offsets=[ck.TopicPartition(scene.input, 0, len(scene.events) + 1)], asynchronous=False
        )
    scene.send(ticks(30, 60), partition=0)
    with scene.serving():
        scene.assert_identical()
    assert re.search(r"resumes at the group's offset \d+, but the state ends at", caplog.text)
