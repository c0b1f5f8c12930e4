"""OAuth, ACLs and tuning, on a real broker."""

import logging
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AclBinding

from streamcp_connectors.kafka import Security, ServiceError, export
from streamcp_connectors.kafka.oauth import TokenSource
from tests.broker import PASSWORD, RESTRICTED_USER, USER
from tests.connectors.kafka.scene import wait_until
from tests.connectors.kafka.stand_ins import TokenStandIn
from tests.connectors.kafka.streams import ticks

pytestmark = pytest.mark.xdist_group("kafka")


def oauth(endpoint, secret):
    return Security(
        "SASL_PLAINTEXT",
        "OAUTHBEARER",
        token_url=endpoint.url,
        client_id=USER,
        client_secret=secret,
        scope="kafka",
    )


def test_oauth_with_client_credentials_logs_neither_secret_nor_token(scene, caplog):
    caplog.set_level(logging.DEBUG)
    servers = scene.broker.listeners["SASL_PLAINTEXT"]
    scene.send(ticks(0, 10))
    with closing(TokenStandIn(USER, "right-secret")) as endpoint:
        with pytest.raises(ServiceError, match="token endpoint answered 401") as refusal:
            scene.service(bootstrap_servers=servers, security=oauth(endpoint, "wrong-secret")).run()
        with scene.serving(bootstrap_servers=servers, security=oauth(endpoint, "right-secret")):
            scene.assert_identical()
    assert not [each for each in ("-secret", *endpoint.tokens) if each in caplog.text + str(refusal.value)]


def test_a_token_is_kept_until_it_is_about_to_expire(monkeypatch):
    with closing(TokenStandIn(USER, "secret", seconds=1000)) as endpoint:
        source, start, fetched = TokenSource(oauth(endpoint, "secret").grant), time.monotonic(), []
        for seconds in (0, 700, 800):
            monkeypatch.setattr(
                "streamcp_connectors.kafka.oauth.time.monotonic", lambda now=start + seconds: now
            )
            source.token()
            fetched.append(len(endpoint.tokens))
    assert fetched == [1, 1, 2]


@pytest.mark.faults
def test_every_tuning_property_is_taken_by_the_client(scene):
    numbers = ["connections.max.idle.ms", "metadata.max.age.ms", "max.partition.fetch.bytes", "batch.size"]
    tuning = dict.fromkeys(numbers, "100000") | {"fetch.max.bytes": "2000000", "fetch.min.bytes": "2"}
    tuning |= {"client.id": "mine", "client.rack": "a", "compression.type": "zstd"}
    scene.send(ticks(0, 10))
    with scene.serving(security=Security(tuning=tuning)):
        scene.assert_identical()
        (member,) = scene.admin.describe_consumer_groups([scene.group])[scene.group].result().members
    assert member.client_id == "mine"


def documented_acls(scene):
    """The table in docs/kafka.md, for a service with a monitor topic and --repartition."""
    monitor, routed = f"{scene.group}-monitor", f"{scene.group}-repartition"
    own = [scene.state, scene.dead_letters, routed]
    return [
        *(("READ", "TOPIC", topic) for topic in (scene.input, scene.state, routed)),
        ("READ", "GROUP", scene.group),
        *(("WRITE", "TOPIC", topic) for topic in (scene.output, monitor, *own)),
        ("WRITE", "TRANSACTIONAL_ID", f"{scene.group}-streamcp-"),
        ("DESCRIBE_CONFIGS", "TOPIC", scene.state),
        *(("CREATE", "TOPIC", topic) for topic in own),
    ]


def restricted(scene, acls):
    bindings = [
        AclBinding(
            kind,
            name,
            "PREFIXED" if name.endswith("-") else "LITERAL",
            f"User:{RESTRICTED_USER}",
            "*",
            action,
            "ALLOW",
        )
        for action, kind, name in acls
    ]
    for creation in scene.admin.create_acls(bindings).values():
        creation.result()
    # The broker applies metadata in order, so once it knows this topic, it knows the ACLs.
    monitor = scene.create(f"{scene.group}-monitor")
    return {
        "bootstrap_servers": scene.broker.listeners["SASL_PLAINTEXT"],
        "security": Security("SASL_PLAINTEXT", "PLAIN", RESTRICTED_USER, PASSWORD),
        "monitor_topic": monitor,
        "repartition": 2,
    }


def test_the_documented_acls_are_enough(scene):
    options = restricted(scene, documented_acls(scene))
    scene.send_raw([(b"k", b"not json")])
    for start in (0, 10):
        scene.send(ticks(start, start + 10))
        with scene.serving(**options):
            scene.assert_identical()
    wait_until(
        lambda: scene.read(scene.dead_letters) and scene.read(options["monitor_topic"]), "the other topics"
    )
    saved = export(
        options["bootstrap_servers"], scene.group, client=scene.client, security=options["security"]
    )
    assert len(saved.series) == 12


@pytest.mark.faults
@pytest.mark.parametrize(
    ("action", "ending"),
    [
        ("READ", "-in"),
        ("WRITE", "-out"),
        ("WRITE", "-state"),
        ("WRITE", "-streamcp-"),
        ("CREATE", "-state"),
        ("DESCRIBE_CONFIGS", "-state"),
        ("READ", ""),
    ],
)
def test_a_missing_acl_stops_the_worker_and_is_named(scene, action, ending):
    acls = [acl for acl in documented_acls(scene) if (acl[0], acl[2]) != (action, scene.group + ending)]
    scene.send(ticks(0, 10))
    with pytest.raises(ServiceError, match=scene.group + ending) as refusal:
        scene.service(**restricted(scene, acls)).run()
    assert "giving up" not in str(refusal.value)
