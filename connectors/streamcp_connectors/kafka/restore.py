"""Bringing an assignment's partitions back from the state topic, in slices short enough to keep polling."""

import time
from collections.abc import Callable, Collection, Iterator

from streamcp_connectors.kafka.partition import Partition
from streamcp_connectors.kafka.port import Admin, Client, Member
from streamcp_connectors.kafka.stored_log import StoredLog, blaming, read_logs
from streamcp_connectors.kafka.topics import Layout

SLICE_SECONDS = 0.2


def restore(
    client: Client,
    admin: Admin,
    member: Member,
    layout: Layout,
    numbers: Collection[int],
    partitions: dict[int, Partition],
    new_partition: Callable[[StoredLog, Layout], Partition],
) -> Iterator[Partition | None]:
    """Fills `partitions`, and keeps those in it that no other worker has moved on.

    Yields after every slice of work: a partition if that one is now ready for input, else None.
    """
    topic = layout.config.state_topic
    sources = [source for number in numbers for source in layout.sources(number)]
    # This waits for the last owner's open transaction, so it must come before the state topic's end.
    while (committed := member.committed(sources)) is None:
        yield None
    theirs = {n: {each: committed[each] for each in layout.sources(n) if each in committed} for n in numbers}

    def resume(partition: Partition) -> Iterator[Partition | None]:
        own = layout.sources(partition.number)
        partition.committed = theirs[partition.number]
        while not partition.restored:
            with blaming(topic, partition.number):
                partition.replay(time.monotonic() + SLICE_SECONDS)
            yield None
        first, high = admin.offsets(own, "first"), admin.offsets(own, "high")
        partition.settle(
            layout, {each: range(first[each], high[each]) for each in own}, theirs[partition.number]
        )
        yield partition

    for number in [number for number, kept in partitions.items() if kept.committed != theirs[number]]:
        del partitions[number]
    for partition in sorted(partitions.values(), key=lambda kept: not kept.restored):
        yield from resume(partition)

    if logs := [StoredLog(number) for number in sorted(set(numbers) - partitions.keys())]:
        yield from read_logs(client, admin, topic, logs)
    while logs:
        number = logs[0].number
        with blaming(topic, number):
            partitions[number] = new_partition(logs.pop(0), layout)
        yield from resume(partitions[number])
