"""What a session finds out about its partitions for the metrics and the log."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from streamcp_connectors.kafka.intake import Intake
from streamcp_connectors.kafka.port import Admin, TopicPartition
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.worker import Worker

# Counts and statuses take a visit to every series, which gets no more than this share of the time.
SURVEY_SHARE = 0.02
SURVEY_SECONDS = 2.0


class Reporter:
    def __init__(self, worker: Worker, admin: Admin, layout: Layout) -> None:
        self._worker, self._admin, self._layout = worker, admin, layout
        self._partitions, self._metrics = worker.partitions, worker.metrics
        self._statuses: dict[int, Counter[str]] = {}
        self._survey_at = 0.0

    def survey(self) -> None:
        """A partition at a time, the one counted longest ago, so that no event waits for them all."""
        if (started := time.monotonic()) < self._survey_at:
            return
        restored = {number: each for number, each in self._partitions.items() if each.restored}
        counted = self._statuses = {each: self._statuses[each] for each in self._statuses if each in restored}
        if restored:
            number = next(chain((each for each in restored if each not in counted), counted))
            counted.pop(number, None)
            counted[number] = restored[number].statuses()
            self._metrics.count_ledger(restored[number].take_counts())
        self._metrics.show_series(
            sum(len(each.engine.names) for each in restored.values()), sum(counted.values(), Counter())
        )
        pause = SURVEY_SECONDS / max(1, len(restored))
        self._survey_at = started + max(pause, (time.monotonic() - started) / SURVEY_SHARE)

    def show_lag(self, intakes: Sequence[Intake]) -> None:
        done = {
            source: partition.journal.offsets[source]
            for number, partition in self._partitions.items()
            for source in self._layout.sources(number)
            if source in partition.journal.offsets
        }
        timestamps: dict[TopicPartition, int] = {}
        for intake in intakes:
            done |= {source: intake.position(source) for source in done if intake.is_idle(source)}
            timestamps |= intake.timestamps()
        ends = self._admin.offsets(done, "stable") if done else {}
        self._metrics.show_lag({each: max(0, end - done[each]) for each, end in ends.items()}, timestamps)

    def find_splits(self, new: Mapping[int, Collection[str]], ready: Collection[int]) -> None:
        """`new` holds the series that are new to each partition. None is reported twice."""
        unchecked = {number: set(names) for number, names in new.items() if names}
        while unchecked:
            number, names = unchecked.popitem()
            for other in (self._partitions.keys() & ready) - {number}:
                for name in (self._partitions[other].engine.names & names) - unchecked.get(other, set()):
                    self._metrics.splits.inc()
                    self._worker.notices.split_series(name, number, other)
