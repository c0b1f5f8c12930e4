from importlib import metadata
from unittest.mock import Mock

import pytest

from streamcp.errors import SettingsError
from streamcp_connectors.kafka import Config, Security, Service

SECRET = 'p=a#s s"word'
LOGIN = Security("SASL_SSL", "PLAIN", "me", SECRET)
PLAIN_FILE = f"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password={SECRET}\n"
JAAS_FILE = """security.protocol=sasl_ssl
sasl.mechanisms=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    username='me' \\
    password="p=a#s s\\"word";
"""
NOTEPAD_FILE = "\ufeff# Kafka\r\n\r\n" + PLAIN_FILE.replace("\n", " \r\n").replace("name=", "name = ")
HOSTED_FILE = (
    f"bootstrap.servers=broker:9092\n{PLAIN_FILE}ssl.endpoint.identification.algorithm=https\n"
    "client.dns.lookup=use_all_dns_ips\nsession.timeout.ms=45000\nacks=all\n"
)


def load(folder, text, **environ):
    path = folder / "client.properties"
    path.write_bytes(text.encode())
    return Security.load(path, environ)


@pytest.mark.parametrize("text", [PLAIN_FILE, JAAS_FILE, NOTEPAD_FILE, HOSTED_FILE])
def test_files_as_people_write_them(tmp_path, text):
    assert load(tmp_path, text) == LOGIN


@pytest.mark.parametrize("text", [PLAIN_FILE, JAAS_FILE])
@pytest.mark.parametrize("placeholder", ["${env:PW}", "${PW}", "${file:FOLDER/secrets:kafka}"])
def test_placeholders_are_filled_in(tmp_path, text, placeholder):
    (tmp_path / "secrets").write_text(f"other=1\nkafka={SECRET}\n")
    placeholder = placeholder.replace("FOLDER", str(tmp_path))
    text = text.replace(SECRET, placeholder).replace(SECRET.replace('"', '\\"'), placeholder)
    assert "p=a" not in text
    assert load(tmp_path, text, PW=SECRET) == LOGIN


def test_oauth_as_java_writes_it(tmp_path):
    text = (
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
        "sasl.oauthbearer.token.endpoint.url=https://login.example/token\n"
        "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n"
        "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        "clientId='me' clientSecret='hush' scope='kafka' extension_logicalCluster='lkc-1';\n"
    )
    security = load(tmp_path, text)
    assert (security.client_id, security.scope, security.extensions) == (
        "me",
        "kafka",
        "logicalCluster=lkc-1",
    )
    assert security.mask("bad secret hush") == "bad secret ***"
    assert "hush" not in repr(security)


def test_the_environment_overrides_the_file(tmp_path):
    assert load(tmp_path, PLAIN_FILE, STREAMCP_KAFKA_SASL_PASSWORD="other").password == "other"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("isolation.level=read_uncommitted", "line 1: isolation.level can only be read_committed"),
        ("enable.auto.commit=true", "line 1: enable.auto.commit"),
        ("transactional.id=mine", "line 1: transactional.id cannot be set"),
        ("ssl.truststore.password=p=a", "ssl.truststore.password is for Java's key stores"),
        ("compression.type=rar", "compression.type must be one of"),
        ("batch.size=big", "batch.size must be a whole number"),
        ("sasl.password=${env:ABSENT}", "line 1: the variable ABSENT is not set"),
        ("sasl.password=${vault:p=a}", "only .* can be filled in"),
        (
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER",
            "needs sasl.oauthbearer.token.endpoint.url",
        ),
        ("basic.auth.user.info=p=a", "USER:PASSWORD"),
        ("ssl.endpoint.identification.algorithm=none", "line 1"),
        (f"{PLAIN_FILE}{SECRET}", "line 5"),
        (f"security.protocol={SECRET}", "must be one of"),
        (f"sasl.password={SECRET}", "need security.protocol"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN", "needs sasl.username"),
        ("ssl.ca.location=ca.pem", "needs security.protocol"),
        (f"security.protocol=SSL\nssl.key.location={SECRET}", "does not name a file"),
    ],
)
def test_refusals_name_the_cause_and_no_secret(tmp_path, text, cause):
    with pytest.raises(SettingsError, match=cause) as refusal:
        load(tmp_path, text)
    assert "p=a" not in str(refusal.value).lower()


def test_secrets_are_hidden():
    assert "p=a" not in repr(Config("broker:9092", ["in"], "out", "group", security=LOGIN))
    assert LOGIN.mask(f"rejected {SECRET}!") == "rejected ***!"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"output": "in"}, "named twice"),
        ({"inputs": "in,"}, "not a topic name"),
        ({"group": "my group"}, "not a topic name"),
        ({"bootstrap_servers": "sasl://me:secret@broker"}, "HOST:PORT"),
        ({"bootstrap_servers": ""}, "HOST:PORT"),
        ({"instance_id": "a b"}, "--instance-id takes"),
        ({"client": "java"}, "kafka-python or confluent"),
        ({"session_timeout": 100}, "poll interval"),
        ({"start": "2024-03-01T00:00"}, "a time with its zone"),
        ({"repartition": 0}, "partition count"),
        ({"output_format": "avro"}, "needs --schema-registry"),
        ({"schema_registry": "https://me:secret@registry"}, "no user or password in it$"),
        ({"topic_names": {"other": {"time": "ts"}}}, "not an input"),
    ],
)
def test_bad_configuration_is_refused(change, cause):
    with pytest.raises(SettingsError, match=cause):
        Config(**{"bootstrap_servers": "broker:9092", "inputs": "in", "output": "out", "group": "g"} | change)


def test_monitoring_needs_its_topic():
    with pytest.raises(SettingsError, match="monitor topic"):
        Service(Config("broker:9092", "in", "out", "g"), monitor=True)


@pytest.mark.parametrize(
    ("release", "client"), [("2.16.0", "confluent"), ("2.3.0", "kafka-python"), (None, "kafka-python")]
)
def test_confluent_is_the_default_where_it_is_installed(monkeypatch, release, client):
    installed = Mock(return_value=release, side_effect=None if release else metadata.PackageNotFoundError)
    monkeypatch.setattr(metadata, "version", installed)
    assert Config("broker:9092", "in", "out", "g", security=Security()).client == client
