"""Where a restored partition reads on, and what it has missed."""

import logging
from collections.abc import Mapping

from streamcp_connectors.kafka.journal import Journal
from streamcp_connectors.kafka.port import Commit, ServiceError, TopicPartition
from streamcp_connectors.kafka.topics import Layout

log = logging.getLogger(__name__)


def settle(
    journal: Journal,
    layout: Layout,
    ranges: Mapping[TopicPartition, range],
    committed: Mapping[TopicPartition, Commit],
) -> list[tuple[str, int]]:
    """Set the journal's offsets for the sources in `ranges`, and return the gaps as `Work` has them.

    The group's offsets win, since an operator may move them. The state's stand in once they expire.
    """
    remade = {
        topic for topic, now in layout.ids.items() if now and journal.topic_ids.get(topic) not in (None, now)
    }
    if layout.config.state_topic in remade:
        remade = set()  # Then all were copied, to another cluster, with their offsets.
    offsets, gaps = {}, []
    for source, held in ranges.items():
        stored, name = journal.offsets.get(source), "{}[{}]".format(*source)
        offset = committed[source].offset if source in committed else stored
        missed = 0
        if source[0] in remade:
            offset, stored = 0 if offset == stored else offset, 0
            log.warning(
                "%s was deleted and made again, so whatever was unread is lost; reading the new one", name
            )
        if offset is None:
            offset = held.start
        elif offset > held.stop:
            raise ServiceError(
                f"{name} ends at offset {held.stop}, but the group has read to {offset}: it was cut short or "
                "made again. Stop the group, and set its offsets with kafka-consumer-groups --reset-offsets"
            )
        elif stored is not None and offset != stored:
            log.warning("%s resumes at the group's offset %d, but the state ends at %d", name, offset, stored)
            missed = max(0, offset - stored)
        elif stored and source not in committed and not journal.topic_ids.get(source[0]):
            log.warning(
                "%s resumes at the state's offset %d, since the group has none. If that is because the topic "
                "was made again, its earlier messages go unread until you reset the group's offsets",
                *(name, offset),
            )
        if offset < held.start:
            log.warning("%s: offsets %d to %d were deleted before being read", name, offset, held.start - 1)
            missed += held.start - offset
        if missed or source[0] in remade:
            gaps.append((source[0], missed))
        offsets[source] = max(offset, held.start)
    journal.offsets, journal.topic_ids = offsets, layout.ids
    return gaps
