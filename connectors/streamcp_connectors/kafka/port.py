"""What the service needs from a Kafka client. Each supported client implements this and nothing more."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

from streamcp.errors import StreamcpError

T = TypeVar("T")

TopicPartition = tuple[str, int]
Headers = list[tuple[str, bytes]]
# Timestamp, source, offset, key, value and headers. A plain tuple, since one is built for every message.
Message = tuple[int, TopicPartition, int, bytes | None, bytes | None, Headers | None]
Fetched = dict[TopicPartition, list[Message]]
# Key, value and headers.
Outgoing = tuple[bytes | None, bytes | None, Headers | None]
# The first offset, the last stable offset, and the high watermark.
Boundary = Literal["first", "stable", "high"]

POLL_MESSAGES = 5000
CONNECT_SECONDS = 5.0
REQUEST_SECONDS = 10.0
# For what a broker answers from memory. Each attempt that meets a frozen broker costs this long.
LOOKUP_SECONDS = 5.0
CLOSE_SECONDS = 2.0

OTHER_PROTOCOL = "the group has members that are not of this release: stop all its workers before an upgrade"
SAME_INSTANCE = "another worker has joined with this --instance-id: give each its own"


class ServiceError(StreamcpError):
    """The service cannot go on until someone changes its settings or the cluster."""


class PolicyError(ServiceError):
    """The cluster will not make a topic with these settings."""


class ClientError(Exception):
    """A request failed, or its result is unknown. Reconnecting and restoring may cure it."""


class RebalancedError(ClientError):
    """The group has begun a new generation, so the transaction was aborted. The member is still sound."""


class RegistryUnavailableError(Exception):
    """The schema registry cannot answer now. Messages that need it wait."""


class Commit(NamedTuple):
    """What a group holds for one partition."""

    offset: int
    metadata: str


class Topic(NamedTuple):
    partitions: int
    replicas: int
    id: str | None
    """It changes when the topic is deleted and made again. Brokers before 2.8 have none."""
    leaderless: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Assignment:
    """A member's partitions in one generation of its group.

    `membership` is the client's proof of that generation. It is captured with the partitions, because a
    client that has since been evicted reports generation -1, which brokers accept unchecked.
    """

    numbers: frozenset[int]
    membership: object


class Admin(Protocol):
    def brokers(self) -> set[str]:
        """The addresses of the brokers that the cluster holds to be alive."""

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        """Topics that do not exist are left out."""

    def create_topic(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool = False
    ) -> None:
        """-1 replicas is the broker's default. A topic that exists is left as it is."""

    def topic_config(self, topic: str) -> dict[str, str]:
        """Empty if the broker will not say."""

    def offsets(self, sources: Collection[TopicPartition], at: Boundary | int) -> dict[TopicPartition, int]:
        """A number is a time in epoch milliseconds, and gives -1 where no message is that new."""

    def consumed_topics(self, group: str) -> set[str]:
        """The topics for which the group has offsets."""

    def assigned_topics(self, group: str) -> set[str] | None:
        """The topics whose partitions its members hold, or None during a rebalance."""

    def close(self) -> None: ...


class Consumer(Protocol):
    """Reads committed messages only. A position outside the log is an error, and is never moved quietly."""

    def start(self, source: TopicPartition, offset: int) -> None:
        """Add a source, which it has not read before."""

    def poll(self, timeout: float) -> Fetched: ...

    def position(self, source: TopicPartition) -> int:
        """The next offset to read, past any transaction markers; negative if not known yet."""

    def pause(self, source: TopicPartition) -> None: ...

    def resume(self, source: TopicPartition) -> None: ...

    def close(self) -> None: ...


class Member(Protocol):
    """A place in the group. It fetches nothing. Every rebalance replaces `assignment`, during a poll.

    No client has a sticky assignor that keeps partition n of several topics together. So the members share
    the partitions of one topic, `Config.shared_topic`, and whoever holds its n reads the others' n too.
    """

    assignment: Assignment | None

    def poll(self, timeout: float) -> None: ...

    def committed(self, sources: Collection[TopicPartition]) -> dict[TopicPartition, Commit] | None:
        """The offsets that the group has, or None while an open transaction may still change them."""

    def close(self) -> None: ...


class Producer(Protocol):
    """Creating one fences every earlier producer with its id. After any error it must be closed."""

    def begin(self) -> None: ...

    def send(
        self, topic: str, messages: Sequence[Outgoing], partition: int | None = None, timestamp: int = 0
    ) -> None:
        """Without `partition`, keys are placed by murmur2, as Java's client places them. Time 0 is now."""

    def flush(self) -> None:
        """Raises unless every message was delivered."""

    def send_offsets(self, commits: Mapping[TopicPartition, Commit], assignment: Assignment) -> None: ...

    def commit(self) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Client:
    """One client library, bound to a configuration. A reader has no group."""

    admin: Callable[[], Admin]
    member: Callable[[], Member]
    reader: Callable[[], Consumer]
    producer: Callable[[str], Producer]


def in_background(call: Callable[..., T], *arguments: object) -> Future[T]:
    """For a call that has no timeout of its own. One that hangs is left behind on a daemon thread."""
    future: Future[T] = Future()

    def run(result: Future[T]) -> None:
        try:
            result.set_result(call(*arguments))
        except BaseException as error:
            result.set_exception(error)
            del result  # The traceback would make a cycle of it, and keep a failed client's sockets open.

    threading.Thread(target=run, args=[future], daemon=True).start()
    return future


def within(seconds: float, call: Callable[..., T], *arguments: object, subject: str = "") -> T:
    """The call's result, or a `ClientError` once it has taken too long."""
    try:
        return in_background(call, *arguments).result(seconds)
    except TimeoutError:
        raise ClientError(f"{subject or call.__name__} got no answer in {seconds:g} s") from None
