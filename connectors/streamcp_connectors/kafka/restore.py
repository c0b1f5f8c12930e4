"""Bringing an assignment's partitions back from the state topic, in slices short enough to keep polling."""

import logging
import time
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing

from streamcp_connectors.kafka.partition import Partition
from streamcp_connectors.kafka.port import Admin, Client, Commit, Consumer, Member, TopicPartition
from streamcp_connectors.kafka.state_format import Checkpoint, start_in
from streamcp_connectors.kafka.stored_log import StoredLog, naming_topic, read_log
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.worker import Worker

log = logging.getLogger(__name__)

SLICE_SECONDS = 0.2

Commits = Mapping[TopicPartition, Commit]


def group_commits(
    member: Member, layout: Layout, numbers: Collection[int]
) -> Generator[None, None, dict[int, Commits]]:
    """By partition. This waits for the last owner's open transaction."""
    sources = [source for number in numbers for source in layout.sources(number)]
    while (committed := member.committed(sources) if sources else {}) is None:
        yield None
    return {n: {each: committed[each] for each in layout.sources(n) if each in committed} for n in numbers}


def shortest_log(number: int, commits: Commits, checkpoint: Checkpoint | None) -> StoredLog:
    """One that begins at the cache's checkpoint, or at the journal's floor if that has passed it."""
    start = min((start_in(each.metadata) for each in commits.values()), default=0)
    return StoredLog(number, start, checkpoint if checkpoint and checkpoint.offset >= start else None)


def restore(
    worker: Worker, client: Client, admin: Admin, layout: Layout, commits: Mapping[int, Commits]
) -> Iterator[Partition | None]:
    """Fills `worker.partitions`, and keeps those in it that no other worker has moved on.

    `commits` must have been taken first. After every slice of work, this yields a partition if that one is
    now ready for input, or else None. Only one partition's log is in memory at a time.
    """
    topic, partitions = layout.config.state_topic, worker.partitions

    def resume(partition: Partition) -> Iterator[Partition | None]:
        own = layout.sources(partition.number)
        partition.committed = commits[partition.number]
        while not partition.restored:
            with naming_topic(topic, partition.number):
                partition.replay(time.monotonic() + SLICE_SECONDS)
            yield None
        state = (topic, partition.number)
        first, high = admin.offsets(own, "first"), admin.offsets([*own, state], "high")
        partition.journal.next_offset = high[state]
        partition.settle(
            layout, {each: range(first[each], high[each]) for each in own}, commits[partition.number]
        )
        yield partition

    def read(stored: StoredLog, reader: Consumer) -> Iterator[None]:
        for size in read_log(reader, admin, topic, stored):
            worker.metrics.restored_bytes.inc(size)
            yield None

    for number in [number for number, kept in partitions.items() if kept.committed != commits.get(number)]:
        del partitions[number]
    for partition in sorted(partitions.values(), key=lambda kept: not kept.restored):
        yield from resume(partition)

    if not (missing := sorted(commits.keys() - partitions.keys())):
        return
    with closing(client.reader()) as reader:
        for number in missing:
            home = worker.cache.home(number)
            yield from read(stored := shortest_log(number, commits[number], home.checkpoint), reader)
            if stored.start and not stored.is_whole:
                log.info("partition %d is read again, from its beginning", number)
                with closing(client.reader()) as again:
                    yield from read(stored := StoredLog(number), again)
            with naming_topic(topic, number):
                partitions[number] = worker.new_partition(stored, layout, home)
            yield from resume(partitions[number])
