"""A throwaway Apache Kafka broker (KRaft) on loopback, or a cluster of three.

`python tests/broker.py` prints `127.0.0.1:PORT` once the broker is ready and stops it on SIGTERM or Ctrl-C.
With `--nodes 3` it prints three addresses with commas between them, and then their process ids.
It needs Java 17 and, the first time, Maven. The jars are cached in the user's cache folder.
"""

import argparse
import base64
import fcntl
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

KAFKA_VERSION = "4.4.0"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-core", "2.25.3"),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.3"),
]
LIGHT_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
USER, PASSWORD = "tester", "right-horse-battery"
RESTRICTED_USER = "restricted"  # The only one that ACLs bind. It has the same password.

PROPERTIES = """
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
auto.create.topics.enable=false
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.dedupe.buffer.size=16777216
log.cleaner.backoff.ms=500
"""
ALONE = """
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
"""


def missing_tools():
    return [tool for tool in ("java", "mvn") if shutil.which(tool) is None]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")


def jars():
    """The folder of Kafka's jars, resolved by Maven on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamcp"
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / f"kafka-{KAFKA_VERSION}"
    with (cache / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as work:
                dependencies = "".join(
                    f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
                    f"<version>{version}</version></dependency>"
                    for group, name, version in ARTIFACTS
                )
                Path(work, "pom.xml").write_text(
                    "<project><modelVersion>4.0.0</modelVersion><groupId>streamcp</groupId>"
                    "<artifactId>test-broker</artifactId><version>1</version>"
                    f"<dependencies>{dependencies}</dependencies></project>"
                )
                goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
                run("mvn", "-B", "-q", *goal, cwd=work)
                Path(work, "libs").rename(folder)
    return folder


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Broker:
    """A context manager. With `secure`, it has ACLs, and listens for SASL, SASL over TLS and mutual TLS."""

    def __init__(self, secure=False, jvm=LIGHT_JVM, node_id=1):
        self.secure, self.node_id = secure, node_id
        self.java = ["java", "-Xmx768m", *jvm, "-Dlog4j2.level=WARN", "-cp", f"{jars()}/*"]
        names = ["PLAINTEXT", "CONTROLLER", *(["SASL_PLAINTEXT", "SASL_SSL", "SSL"] if secure else [])]
        ports = free_ports(len(names))
        self.listeners = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
        self.address = self.listeners["PLAINTEXT"]
        self.process = self.folder = None

    def __enter__(self):
        try:
            self.format([self])
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        if self.folder:
            shutil.rmtree(self.folder)

    def start(self):
        """Start the broker on the data that it has, and wait until it commits a transaction."""
        self.launch()
        self.wait_until_ready()

    def launch(self):
        with (self.folder / "broker.log").open("ab") as output:
            self.process = subprocess.Popen(
                [*self.java, "kafka.Kafka", self.config], stdout=output, stderr=output, cwd=self.folder
            )

    def wait_until_ready(self, replicas=1):
        deadline, failure = time.monotonic() + 300, None
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return self._probe(replicas)
            except Exception as error:
                failure = error
                time.sleep(0.3)
        raise RuntimeError(f"the broker did not become ready ({failure!r}):\n{self.log[-8000:]}")

    @property
    def log(self):
        return (self.folder / "broker.log").read_text()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def format(self, nodes):
        self.folder = Path(tempfile.mkdtemp(prefix="streamcp-broker-"))
        self.certificate = self.folder / "certificate.pem"
        self.key_store = self.folder / "broker.p12"
        self.config = self.folder / "server.properties"
        listeners = ",".join(f"{name}://{address}" for name, address in self.listeners.items())
        protocols = ",".join(f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.listeners)
        voters = ",".join(f"{node.node_id}@{node.listeners['CONTROLLER']}" for node in nodes)
        lines = [
            PROPERTIES,
            ALONE if len(nodes) == 1 else "",
            f"node.id={self.node_id}",
            f"listeners={listeners}",
            f"advertised.listeners={listeners}",
            f"listener.security.protocol.map={protocols}",
            f"controller.quorum.voters={voters}",
            f"log.dirs={self.folder / 'data'}",
            *(self._security() if self.secure else []),
        ]
        self.config.write_text("\n".join(lines))
        cluster = base64.urlsafe_b64encode(b"streamcp-testing").decode().rstrip("=")
        scram = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"] if self.secure else []
        run(*self.java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", self.config, *scram)

    def _security(self):
        keytool = ["keytool", "-keystore", self.key_store, "-storepass", PASSWORD, "-alias", "broker"]
        run(*keytool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1")
        run(*keytool, "-exportcert", "-rfc", "-file", self.certificate)
        yield "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER"
        yield "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        yield f"super.users=User:ANONYMOUS;User:{USER};User:CN=broker"
        yield f"ssl.keystore.location={self.key_store}"
        yield f"ssl.keystore.password={PASSWORD}"
        # A client proves itself with the broker's own certificate.
        yield "listener.name.ssl.ssl.client.auth=required"
        yield "listener.name.ssl.ssl.truststore.type=PEM"
        yield f"listener.name.ssl.ssl.truststore.location={self.certificate}"
        modules = "org.apache.kafka.common.security"
        for listener in ("listener.name.sasl_plaintext", "listener.name.sasl_ssl"):
            users = f'user_{USER}="{PASSWORD}" user_{RESTRICTED_USER}="{PASSWORD}"'
            yield f"{listener}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required {users};"
            yield f"{listener}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;"
            # Kafka's default validator takes unsigned tokens, and checks their subject and lifetime.
            oauth = 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
            yield f"{listener}.oauthbearer.sasl.jaas.config={modules}.{oauth};"

    def _probe(self, replicas):
        """An open port is not readiness: both coordinators must answer too."""
        from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
        from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata

        host, port = self.address.split(":")
        socket.create_connection((host, int(port)), timeout=1).close()
        name = f"ready-{uuid.uuid4().hex}"
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            admin.create_topics({name: {"num_partitions": 1, "replication_factor": replicas}})
        with KafkaProducer(bootstrap_servers=self.address, transactional_id=name) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            producer.send(name, b"ready").get(30)
            offsets = {TopicPartition(name, 0): OffsetAndMetadata(1)}
            producer.send_offsets_to_transaction(offsets, ConsumerGroupMetadata(name))
            producer.commit_transaction()


class Cluster:
    """Three nodes, each a broker and a controller, with Kafka's own timeouts and one replica by default."""

    def __init__(self):
        self.nodes = {number: Broker(node_id=number) for number in (1, 2, 3)}
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self):
        with ExitStack() as stack:
            for node in self.nodes.values():
                stack.push(node)
                node.format(list(self.nodes.values()))
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        """Start or wake every node that is not running, and wait until all take a replica."""
        for node in self.nodes.values():
            if node.process is None or node.process.poll() is not None:
                node.launch()
            node.process.send_signal(signal.SIGCONT)
        for node in self.nodes.values():
            node.wait_until_ready(replicas=len(self.nodes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=1)
    is_alone = parser.parse_args().nodes == 1
    if missing := missing_tools():
        sys.exit(f"The test broker needs {' and '.join(missing)} on PATH.")
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with Broker() if is_alone else Cluster() as running:
        nodes = [running] if is_alone else running.nodes.values()
        print(running.address, flush=True)
        if not is_alone:
            print(*(node.process.pid for node in nodes), flush=True)
        for node in nodes:
            node.process.wait()
        sys.exit(f"The broker stopped:\n{node.log[-4000:]}")


if __name__ == "__main__":
    main()
