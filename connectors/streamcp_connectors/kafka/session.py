"""One membership of the group, from joining to the first failure: poll, process, commit."""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby
from operator import itemgetter

from streamcp_connectors.kafka.intake import Intake
from streamcp_connectors.kafka.partition import Partition, Sources
from streamcp_connectors.kafka.port import (
    CONNECT_SECONDS,
    POLL_MESSAGES,
    REQUEST_SECONDS,
    Admin,
    Assignment,
    Client,
    ClientError,
    Producer,
    RebalancedError,
    ServiceError,
)
from streamcp_connectors.kafka.reporting import Reporter
from streamcp_connectors.kafka.restore import SLICE_SECONDS, group_commits, restore
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.work import Allowance, Work
from streamcp_connectors.kafka.worker import Worker

log = logging.getLogger(__name__)

# Input gathers for this long between transactions, unless there is a backlog.
GATHER_SECONDS = 0.02
# In a backlog, a fast worker takes several polls into one transaction, and so waits for fewer commits.
BACKLOG_TRANSACTION_SECONDS = 0.4
MOST_MESSAGES = 8 * POLL_MESSAGES
# Only the engine and compression run without the GIL, which keeps no more threads than these busy.
THREADS = 2
JOIN_POLL_SECONDS = 0.5
CHECK_SECONDS = 2.0
# Where series must be loaded from disk, a transaction's work stops after this long.
WORK_SECONDS = 2.0
# After a crash, a cached partition replays the events of about this long.
SAVE_SECONDS = 60.0

# A partition whose memory is ahead of Kafka, and the work that would bring Kafka up to it.
Ahead = tuple[Partition, Work]


class Session:
    def __init__(self, worker: Worker, client: Client, admin: Admin, layout: Layout) -> None:
        self._worker, self._client, self._admin, self._layout = worker, client, admin, layout
        self._config, self._partitions, self._metrics = worker.config, worker.partitions, worker.metrics
        self._reporter = Reporter(worker, admin, layout)
        self._brokers = admin.brokers()
        self._member = client.member()
        self._assignment: Assignment | None = None
        self._outdated: Assignment | None = None  # One that the broker refused, though the client has it yet.
        self._connections = ExitStack()
        self._producer: Producer | None = None
        self._restoring: Iterator[Partition | None] | None = None
        self._ready: list[int] = []  # The partitions that take input, in the order of their turns.
        self._assigned: frozenset[int] = frozenset()  # Set once the group is known to read the same topics.
        self._overtaken: list[Ahead] = []
        """A transaction that a rebalance aborted."""
        self._intake: Intake | None = None
        self._routing: Intake | None = None
        self._backlog = self._is_stopping = False
        self._quota = POLL_MESSAGES  # The messages for the next transaction.
        self._polled_at = self._checked_at = 0.0
        self._unassigned_at = time.monotonic()
        self._threads = ThreadPoolExecutor(THREADS, "streamcp-partition")
        self.commits = 0

    def close(self) -> None:
        with closing(self._member):
            self._threads.shutdown(cancel_futures=True)
            self._follow(None)

    @property
    def status(self) -> str:
        return "joining" if self._assignment is None else "restoring" if self._restoring else "running"

    def step(self) -> None:
        self._fetch()
        while self._backlog and 0 < self._waiting() < self._quota:
            self._fetch()
        # As late as can be, so that a rebalance seldom overtakes the transaction.
        self._poll_group()
        self._process()
        self._restore_slice()
        if time.monotonic() - self._checked_at >= CHECK_SECONDS:
            self._check_cluster()
            self.save_cache(SAVE_SECONDS, time.monotonic() + WORK_SECONDS / 4)
        self._reporter.survey()

    def snapshot_everything(self, deadline: float) -> bool:
        """Leave nothing to replay, so that whichever release comes next starts from the intervals as sent.

        From here on, the session takes no new input or partitions, and polls the group only to rejoin it.
        """
        while (
            (self._partitions or self._restoring or self._overtaken)
            and self.status != "running"
            and time.monotonic() < deadline
        ):
            self.step()
        if self._assignment is None:
            return not (self._partitions or self._overtaken)
        was_whole, due = not self._restoring, [self._partitions[number] for number in self._ready]
        self._is_stopping, self._intake, self._routing, self._restoring = True, None, None, None
        for partition in due:
            partition.journal.snapshot_everything()

        def is_done(partition: Partition) -> bool:
            return self._partitions.get(partition.number) is partition and not partition.has_work

        while not all(map(is_done, due)) and time.monotonic() < deadline:
            if self.status != "running":
                self._poll_group()
                self._restore_slice()
            elif not self._process():
                break  # The rest have gone to other workers.
        return was_whole and all(map(is_done, due))

    def save_cache(self, every: float = 0.0, deadline: float = math.inf) -> None:
        for number in self._ready:
            self._partitions[number].save(every)
            if time.monotonic() >= deadline:
                return

    def _fetch(self) -> None:
        if self._assignment is None:
            return  # kafka-python discards a join that completes between polls, so it does little else.
        if self._backlog or self._restoring:
            timeout = 0.001
        else:
            timeout = GATHER_SECONDS / 2  # A poll that finds less than it may take lasts this long.
            time.sleep(max(0.0, self._polled_at + GATHER_SECONDS - timeout - time.monotonic()))
        counts = [intake.poll(timeout) for intake in self._intakes()]
        self._polled_at = time.monotonic()
        self._backlog = max(counts, default=0) >= POLL_MESSAGES

    def _poll_group(self) -> None:
        self._member.poll(JOIN_POLL_SECONDS if self._assignment is None else 0)
        latest = self._member.assignment
        if (latest := None if latest is self._outdated else latest) is not self._assignment:
            self._follow(latest)

    def _follow(self, assignment: Assignment | None) -> None:
        """What was fetched is dropped: each partition starts again at its offset."""
        self._assignment, self._unassigned_at, self._ready = assignment, time.monotonic(), []
        self._restoring = self._intake = self._routing = self._producer = None
        self._connections.close()
        if assignment is None:
            return
        log.info("assigned partitions %s", sorted(assignment.numbers))
        self._worker.keep_only(assignment.numbers)
        self._worker.cache.prune(assignment.numbers)
        self._overtaken = [each for each in self._overtaken if each[0].number in assignment.numbers]
        self._layout.check(self._admin, assignment.numbers)
        self._metrics.show_partitions(len(assignment.numbers), 0)
        self._assigned &= assignment.numbers
        if assignment.numbers:
            self._restoring = self._resume(assignment.numbers)

    def _resume(self, numbers: frozenset[int]) -> Iterator[Partition | None]:
        """All that comes between an assignment and its input, in the steps that `restore` describes."""
        while numbers - self._assigned:
            if (topics := self._admin.assigned_topics(self._config.group)) is None:
                time.sleep(GATHER_SECONDS)
                yield None
            elif topics - {self._config.shared_topic}:
                # Two workers would then write one partition's journal. It is the newcomer that must go.
                kind = ClientError if self._partitions else ServiceError
                raise kind("the group reads other topics: give all its workers the same input topics")
            else:
                self._assigned = numbers
        self._producer = self._connections.enter_context(closing(self._take_over(numbers)))
        if self._overtaken:
            held = [work.number for _, work in self._overtaken]
            commits = yield from group_commits(self._member, self._layout, held)
            again = [each for each in self._overtaken if each[1].follows == commits[each[1].number]]
            self._overtaken = []
            if again and not self._commit(again):
                return
        wanted = self._partitions.keys() if self._is_stopping else numbers
        commits = yield from group_commits(self._member, self._layout, list(wanted))
        yield from restore(self._worker, self._client, self._admin, self._layout, commits)

    def _take_over(self, numbers: frozenset[int]) -> Producer:
        """A worker's transactional id names its lowest partition: unique and stable, with nothing to set.

        Claiming the ids of all gained partitions aborts a dead owner's transaction at once. Readers would
        otherwise wait for it to time out. Safety does not rest on this, but on the group's generation.
        """

        def claim(number: int) -> Producer:
            return self._client.producer(f"{self._config.group}-streamcp-{number}")

        kept = {min(numbers), *self._partitions, *(work.number for _, work in self._overtaken)}
        if (gained := numbers - kept) and self._has_open_transaction():
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda number: claim(number).close(), gained))
        return claim(min(numbers))

    def _has_open_transaction(self) -> bool:
        """Every transaction writes to the state topic. Asking there is cheaper than claiming ids in vain."""
        topic = self._config.state_topic
        leaderless = Layout.read(self._admin, self._config).topics[topic].leaderless
        state = [(topic, number) for number in range(self._layout.count) if number not in leaderless]
        return self._admin.offsets(state, "stable") != self._admin.offsets(state, "high")

    def _restore_slice(self) -> None:
        deadline = time.monotonic() + SLICE_SECONDS
        while self._restoring and time.monotonic() < deadline:
            try:
                if partition := next(self._restoring):
                    self._start(partition)
            except StopIteration:
                self._restoring = None

    def _start(self, partition: Partition) -> None:
        number, offsets = partition.number, partition.journal.offsets
        self._reporter.find_splits({number: partition.engine.names}, self._ready)
        self._ready.append(number)
        self._worker.cache.limit(number, len(self._assigned))
        if self._is_stopping:
            return
        self._intake = self._intake or self._new_intake()
        self._intake.start(number, {source: offsets[source] for source in self._layout.own(number)})
        if routed := {source: offsets[source] for source in self._layout.routed(number)}:
            self._routing = self._new_intake()
            self._routing.start(number, routed)
        self._metrics.show_partitions(len(self._assigned), len(self._ready))
        log.info("partition %d is ready, with %d series", number, len(partition.engine.names))

    def _new_intake(self) -> Intake:
        return Intake(self._connections.enter_context(closing(self._client.reader())), self._admin)

    def _process(self) -> bool:
        """One transaction, if there is anything to commit."""
        started, total = time.monotonic(), self._waiting()
        busy = [
            number
            for number in self._ready
            if self._partitions[number].has_work or any(each.inboxes.get(number) for each in self._intakes())
        ]
        drained = {source for intake in self._intakes() for source in intake.drained()}
        allowance = Allowance(self._worker.transaction_bytes, WORK_SECONDS)
        # Until the commit succeeds, these partitions are ahead of Kafka. Any failure leaves them dropped.
        partitions = [self._partitions.pop(number) for number in busy]
        jobs = [self._threads.submit(self._advance, each, allowance, drained, total) for each in partitions]
        if jobs:
            # What was read may be from a topic just made again, or from a series that growth has moved.
            self._layout.check(self._admin, self._assigned)
        ahead = []
        for partition, work in zip(partitions, [job.result() for job in jobs], strict=True):
            if work:
                ahead.append((partition, work))
            else:
                self._partitions[partition.number] = partition
        # Those that the allowance did not reach go first in the next transaction.
        self._ready.sort(key={work.number for _, work in ahead}.__contains__)
        if ahead and self._commit(ahead):
            rate = sum(work.taken for _, work in ahead) / (time.monotonic() - started)
            polls = int(rate * BACKLOG_TRANSACTION_SECONDS) // POLL_MESSAGES
            self._quota = min(max(1, polls) * POLL_MESSAGES, MOST_MESSAGES)
            self._backlog |= allowance.is_spent
            self._reporter.find_splits({work.number: work.created for _, work in ahead}, self._ready)
        for intake in self._intakes():
            intake.limit_fetching()
        return bool(ahead)

    def _advance(
        self, partition: Partition, allowance: Allowance, drained: Sources, total: int
    ) -> Work | None:
        """Take the partition's share of the `total` that waits. Runs beside others, so it calls no client."""
        if allowance.is_spent:
            return None
        work = Work(partition.number, allowance)
        for intake in self._intakes():
            if inbox := intake.inboxes.get(partition.number):
                before = len(inbox)
                share = max(1, self._quota * before // total)
                take = partition.process if intake is self._intake else partition.route
                take(work, inbox, drained, share)
                taken = before - len(inbox)
                if 0 < taken < before and (taken == share or len(inbox.sources) == 1):
                    self._backlog = True
        return work if partition.finish(work) else None

    def _commit(self, ahead: list[Ahead]) -> bool:
        """False if a rebalance overtook it. It is sent again for the partitions that stay as they were."""
        producer, assignment, works = self._producer, self._assignment, [work for _, work in ahead]
        assert producer is not None
        assert assignment is not None
        started = time.monotonic()
        try:
            producer.begin()
            for work in works:
                self._send(producer, work)
            producer.flush()
            producer.send_offsets(
                {source: each for work in works for source, each in work.commits.items()}, assignment
            )
            producer.commit()
        except RebalancedError:
            self._overtaken, self._outdated = ahead, assignment
            self._follow(None)
            return False
        except ClientError:
            self._worker.pace(math.inf)
            raise
        self._partitions.update((partition.number, partition) for partition, _ in ahead)
        self.commits += 1
        self._worker.pace(seconds := time.monotonic() - started)
        self._metrics.count_transaction(works, seconds)
        self._worker.notices.committed(works)
        return True

    def _send(self, producer: Producer, work: Work) -> None:
        config, encode = self._config, self._worker.encode
        producer.send(config.state_topic, work.state, work.number)
        producer.send(config.repartition_topic, work.routed)
        if work.timestamps:
            for timestamp, run in groupby(zip(work.timestamps, work.outputs, strict=True), itemgetter(0)):
                producer.send(
                    config.output, encode(config.output, [each for _, each in run]), None, timestamp
                )
        else:
            producer.send(config.output, encode(config.output, work.outputs))
        if config.monitor_topic:
            producer.send(config.monitor_topic, encode(config.monitor_topic, work.settlements))
        producer.send(config.dead_letter_topic, work.dead_letters)

    def _check_cluster(self) -> None:
        """Also how an idle worker learns that the brokers are gone."""
        self._layout.check(self._admin, self._partitions.keys())
        waited, brokers = time.monotonic() - self._unassigned_at, self._admin.brokers()
        if self._assignment is not None:
            self._brokers |= brokers
        elif waited > CONNECT_SECONDS and (lost := self._brokers - brokers):
            # A join waits on a frozen coordinator for a minute or more, even once that has been replaced.
            raise ClientError(f"broker {min(lost)} left the cluster while this worker was joining")
        elif waited > self._config.poll_interval + REQUEST_SECONDS:
            raise ClientError(f"could not join group {self._config.group!r} in {waited:.0f} s")
        # Without partitions to read, the last figures stand: a worker that is cut off has not caught up.
        if self._ready or self.status == "running":
            self._reporter.show_lag(self._intakes())
        self._checked_at = time.monotonic()

    def _intakes(self) -> list[Intake]:
        return [intake for intake in (self._intake, self._routing) if intake]

    def _waiting(self) -> int:
        return sum(len(inbox) for intake in self._intakes() for inbox in intake.inboxes.values())
