"""Both clients keep the port's promises."""

import time
from collections import defaultdict
from contextlib import closing

import confluent_kafka as ck
import pytest
from kafka.partitioner.default import murmur2

from streamcp_connectors.kafka import Config
from streamcp_connectors.kafka.config import CLIENTS
from streamcp_connectors.kafka.port import ClientError, Commit
from streamcp_connectors.kafka.service import load_client
from tests.connectors.kafka.scene import wait_until

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture
def port(scene):
    return load_client(Config(**scene.options()))


def join(member):
    return wait_until(lambda: member.poll(0.5) or member.assignment, "an assignment")


def test_offsets_from_an_earlier_generation_are_refused(scene, port):
    with closing(port.member()) as departed:
        stale = join(departed)
    with closing(port.member()) as member:
        current = join(member)
        with closing(port.producer(scene.group)) as producer:
            producer.begin()
            with pytest.raises(ClientError):
                producer.send_offsets({(scene.input, 0): Commit(5, "")}, stale)
        with closing(port.producer(scene.group)) as producer:
            producer.begin()
            producer.send_offsets({(scene.input, 1): Commit(7, "3")}, current)
            both = [(scene.input, 0), (scene.input, 1)]
            assert member.committed(both) is None
            producer.commit()
            assert wait_until(lambda: member.committed(both), "stable offsets") == {
                (scene.input, 1): (7, "3")
            }


def test_either_client_reads_the_other_s_commit(scene, port):
    (other,) = set(CLIENTS) - {scene.client}
    commits = {(scene.input, number): Commit(7, "9" * 12 * (number + 1)) for number in range(3)}
    with closing(port.member()) as member, closing(port.producer(scene.group)) as producer:
        assignment = join(member)
        while not assignment.numbers:  # kafka-python may first assign nothing, for want of metadata.
            assignment = join(member)
        producer.begin()
        producer.send_offsets(commits, assignment)
        producer.commit()
    with closing(load_client(Config(**scene.options(client=other))).member()) as member:
        for _ in range(5):
            assert wait_until(lambda: member.committed(commits), "stable offsets") == commits


def test_each_partition_starts_at_its_offset_and_stays_in_order(scene, port):
    topic, count, fetched = scene.create(f"{scene.group}-wide", partitions=30), 30, defaultdict(list)
    for number in range(count):
        scene.send_raw([(b"k", b"v")] * 20, topic, partition=number)

    def poll():
        for source, messages in reader.poll(0.02).items():
            fetched[source] += [message[2] for message in messages]
        return sum(map(len, fetched.values())) >= 10 * count

    with closing(port.reader()) as reader:
        for number in range(count):
            reader.start((topic, number), 10)
            poll()
        wait_until(poll, "the messages")
        for _ in range(50):  # Long enough for a client's pending offset lookup to land.
            poll()
    assert list(fetched.values()) == [list(range(10, 20))] * count


def test_a_topic_has_one_id_for_both_clients_until_it_is_made_again(scene):
    def ids():
        for name in CLIENTS:
            with closing(load_client(Config(**scene.options(client=name))).admin()) as admin:
                yield admin.describe([scene.input])[scene.input].id

    (before,) = set(ids())
    scene.recreate(scene.input)
    (after,) = set(ids())
    assert None is not before != after


def test_a_fenced_producer_fails_with_the_port_s_error(scene, port):
    def transact(producer):
        producer.begin()
        producer.send(scene.input, [(b"%d" % number, b"{}", None) for number in range(20)])
        time.sleep(0.5)  # The fatal error and the delivery reports are then all waiting for the flush.
        producer.flush()
        producer.commit()

    with closing(port.producer(scene.group)) as fenced:
        transact(fenced)
        port.producer(scene.group).close()
        with pytest.raises(ClientError):
            transact(fenced)


def test_keys_are_placed_as_java_places_them(scene, port):
    keys = [b"", *(b"meter-%d" % number for number in range(50))]
    with closing(port.producer(scene.group)) as producer:
        producer.begin()
        producer.send(scene.input, [(key, b"{}", None) for key in keys])
        producer.flush()
        producer.commit()
    wait_until(lambda: len(scene.read(scene.input)) == len(keys), "the messages")
    placed = {message.key(): message.partition() for message in scene.read(scene.input)}
    assert placed == {key: (murmur2(key) & 0x7FFFFFFF) % 3 for key in keys}


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_reader_skips_aborted_messages_and_passes_markers(scene, port, codec):
    source = (scene.input, 0)
    upstream = ck.Producer(scene.connection | {"transactional.id": scene.group, "compression.type": codec})
    upstream.init_transactions(30)
    for value, end in ((b"a" * 999, upstream.commit_transaction), (b"b" * 999, upstream.abort_transaction)):
        upstream.begin_transaction()
        upstream.produce(scene.input, value, partition=0)
        upstream.flush(30)
        end(30)
    values = []
    with closing(port.reader()) as reader:
        reader.start(source, 0)

        def at_end():
            values.extend(message[4] for message in reader.poll(0.05).get(source, []))
            return reader.position(source) == 4

        wait_until(at_end, "the position to pass both markers")
    assert values == [b"a" * 999]
