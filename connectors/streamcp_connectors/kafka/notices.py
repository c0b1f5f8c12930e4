"""Warnings about the user's input, few enough that a flood of bad messages cannot flood the log."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence

from streamcp_connectors.kafka import messages
from streamcp_connectors.kafka.work import Work

log = logging.getLogger(__name__)

SPLIT_WARNINGS = 20
SECONDS_BETWEEN_DEAD_LETTERS = 60.0
# A worker is refusing its input when it refuses this share of its recent messages, once it has had a few.
REFUSING_SHARE = 0.9
FEWEST_MESSAGES, RECENT_MESSAGES = 10, 100


class Notices:
    def __init__(self, dead_letter_topic: str) -> None:
        self.is_refusing = False
        self._dead_letter_topic = dead_letter_topic
        self._dead_letter_at = -math.inf
        self._splits = 0
        self._recent: deque[tuple[int, int]] = deque()

    def split_series(self, name: str, *numbers: int) -> None:
        self._splits += 1
        if self._splits <= SPLIT_WARNINGS:
            log.warning(
                "series %.200r is in partitions %d and %d, which splits its calibration: key every message "
                "by its series, with one partitioner for all producers, or use --repartition",
                name,
                *sorted(numbers),
            )

    def committed(self, works: Sequence[Work]) -> None:
        if not (consumed := sum(work.consumed for work in works)):
            return
        self._recent.append((consumed, sum(len(work.dead_letters) for work in works)))
        while sum(count for count, _ in self._recent) - self._recent[0][0] >= RECENT_MESSAGES:
            self._recent.popleft()
        total, refused = map(sum, zip(*self._recent, strict=True))
        was_refusing = self.is_refusing
        self.is_refusing = total >= FEWEST_MESSAGES and refused >= REFUSING_SHARE * total
        work = next((work for work in works if work.dead_letters), None)
        is_due = time.monotonic() - self._dead_letter_at >= SECONDS_BETWEEN_DEAD_LETTERS
        if work and (is_due or self.is_refusing > was_refusing):
            self._dead_letter_at = time.monotonic()
            summary = messages.summary_of(work.dead_letters[0])
            log.warning("refused %s; topic %s has every refused message", summary, self._dead_letter_topic)
            if self.is_refusing:
                fields = ", ".join(work.refused_fields) or "none that can be read"
                log.warning(
                    "%d of the last %d messages were refused; name their fields with --forecast, --actual, "
                    "--time and --series. That one has: %s",
                    *(refused, total, fields),
                )
