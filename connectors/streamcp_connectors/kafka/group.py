"""What holds for a whole group: its manifest, checked before a worker joins, and where it begins."""

import logging
import random
import time
from contextlib import closing
from itertools import count

from streamcp import Engine, Settings
from streamcp.errors import StateError
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.journal import Journal
from streamcp_connectors.kafka.port import (
    REQUEST_SECONDS,
    Admin,
    Client,
    ClientError,
    ServiceError,
    TopicPartition,
)
from streamcp_connectors.kafka.replay import keywords_of, model_of
from streamcp_connectors.kafka.state_format import MANIFEST_KEY, SETTINGS_KEY, Entry
from streamcp_connectors.kafka.stored_log import StoredLog, naming_topic, read_log
from streamcp_connectors.kafka.topics import MOVING, Layout, partition_count_changed

log = logging.getLogger(__name__)

FOUNDING_ATTEMPTS = 3


def new_journal(config: Config, settings: Settings, partitions: int) -> Journal:
    journal = Journal()
    header = {"kind": "manifest", "group": config.group, "partitions": partitions}
    header["repartitioned"] = bool(config.repartition)
    journal.put(MANIFEST_KEY, Entry(header, Engine.from_settings(settings).snapshot([])))
    journal.put(SETTINGS_KEY, Entry({"periods": [(0, keywords_of(settings))]}))
    return journal


def check_manifest(manifest: Entry, config: Config, settings: Settings, partitions: int) -> None:
    stored = manifest.header
    if stored["partitions"] != partitions:
        raise partition_count_changed(f"from {stored['partitions']} to {partitions}")
    if stored["group"] != config.group:
        raise StateError(f"it belongs to group {stored['group']!r}")
    if stored.get("repartitioned", False) != bool(config.repartition):
        raise StateError(
            f"it was built {'without' if config.repartition else 'with'} --repartition: {MOVING}"
        )
    # The body holds no series. Loading it refuses the changes that no calibration would survive.
    Engine.from_settings(settings).restore(manifest.body)
    # These changes cannot be undone, and some series may refuse them: half the group could be left each way.
    theirs = Engine.from_snapshot(manifest.body, **model_of(settings)).settings
    for name in ("timezone", "utc", "time_unit"):
        if (was := getattr(theirs, name)) != (now := getattr(settings, name)):
            raise StateError(f"{name} was {was!r} and is now {now!r}. To change it, stop the group, {MOVING}")


def check(client: Client, admin: Admin, config: Config, settings: Settings, partitions: int) -> bool:
    """Whether the group has state. If it has, these settings must fit it."""
    if found := _first_manifest(client, admin, config.state_topic):
        with naming_topic(config.state_topic, found[0]):
            check_manifest(found[1], config, settings, partitions)
    return bool(found)


def found(client: Client, admin: Admin, layout: Layout, settings: Settings) -> None:
    """The first worker of a group writes every partition's manifest at once, so no two can disagree."""
    for attempt in count(1):
        try:
            _write_manifests(client, admin, layout, settings)
        except ClientError:
            if attempt >= FOUNDING_ATTEMPTS:
                raise
            time.sleep(random.uniform(0.5, 2))  # Most likely another founder fenced this one. Let it finish.
        if check(client, admin, layout.config, settings, layout.count):
            return


def _write_manifests(client: Client, admin: Admin, layout: Layout, settings: Settings) -> None:
    config = layout.config
    # Claiming this id fences any other founder, so of two that find nothing, only one can commit.
    with closing(client.producer(f"{config.group}-streamcp-setup")) as producer:
        if _first_manifest(client, admin, config.state_topic):
            return
        offsets = _starting_offsets(admin, layout)
        producer.begin()
        for number in range(layout.count):
            journal = new_journal(config, settings, layout.count)
            journal.offsets = {each: offsets[each] for each in layout.sources(number) if each in offsets}
            journal.topic_ids = layout.ids
            producer.send(config.state_topic, journal.take_unsent(), number)
        producer.flush()
        producer.commit()


def _first_manifest(client: Client, admin: Admin, topic: str) -> tuple[int, Entry] | None:
    """It is its partition's first message, so little is read. The others are checked as they are restored."""
    if not (described := admin.describe([topic])):
        return None
    with closing(client.reader()) as reader:
        for stored in map(StoredLog, range(described[topic].partitions)):
            deadline = time.monotonic() + 3 * REQUEST_SECONDS
            for _ in read_log(reader, admin, topic, stored):
                if manifest := stored.named(MANIFEST_KEY):
                    return stored.number, manifest
                if time.monotonic() > deadline:
                    raise ClientError(f"reading topic {topic!r} takes too long")
    return None


def _starting_offsets(admin: Admin, layout: Layout) -> dict[TopicPartition, int]:
    config = layout.config
    if admin.consumed_topics(config.group) & {*config.inputs, *config.sources}:
        lack = f"group {config.group!r} has offsets, but topic {config.state_topic!r} has no state"
        if config.start != "committed":
            raise ServiceError(
                f"{lack}: name the right --state-topic, use a new group, or give --start committed to "
                "begin at those offsets without calibration"
            )
        log.warning("%s, so its series start again", lack)
    sources = [source for number in range(layout.count) for source in layout.sources(number)]
    if config.start == "committed":
        return {}
    offsets = admin.offsets(sources, "first")
    if config.start != "earliest":
        inputs = [source for source in sources if source[0] in config.inputs]
        offsets |= admin.offsets(inputs, "stable")
        if config.start_millis is not None:
            offsets |= {
                each: at for each, at in admin.offsets(inputs, config.start_millis).items() if at >= 0
            }
    return offsets
