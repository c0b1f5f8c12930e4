"""A worker's Prometheus metrics. They count committed work only, and no label holds a user's event text."""

import math
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from streamcp import Counts
from streamcp_connectors.kafka.port import Outgoing, TopicPartition
from streamcp_connectors.kafka.work import Work

LEDGER_COUNTS = [item.name for item in fields(Counts) if item.type is int and item.name != "refused"]
RECENT = 2000
SAMPLES_PER_TRANSACTION = 50


class Metrics:
    def __init__(self, levels: Sequence[float], sources: Iterable[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="streamcp", registry=self.registry)
        gauge = partial(Gauge, namespace="streamcp", registry=self.registry)
        self._consumed = counter("input_messages", "Input messages, dead letters included")
        self._records = counter("output_records", "Records written to the output topic")
        self._input_bytes = counter("input_bytes", "Bytes of accepted events, as JSON")
        self._routed = counter("routed_messages", "Events written to the repartition topic")
        self._gaps = counter("input_gaps", "Times that input was lost or skipped unread", ["topic"])
        self._skipped = counter("skipped_offsets", "Offsets known to be in gaps, markers included", ["topic"])
        self._state_bytes = counter("state_bytes", "Key and value bytes written to the state topic")
        self._retired = counter("retired_series", "Series forgotten as quiet")
        self.splits = counter("split_series", "Times that a series was found in a second partition")
        self.failures = counter("failures", "Failures that led to a reconnect")
        self._ledger = counter("ledger", "The ledger's counts; refused ones are dead letters", ["count"])
        self._hits = counter("hits", "Learned outcomes that fell inside their interval", ["level"])
        by_source = ["topic", "partition"]
        self._lag = gauge(
            "lag", "Input offsets not yet processed. It stands still while reconnecting", by_source
        )
        self._lag_seconds = gauge("lag_seconds", "Age of the next input message, by its timestamp", by_source)
        self._partitions = gauge("partitions", "Partitions assigned to this worker")
        self._restoring = gauge("restoring_partitions", "Assigned partitions that do not answer yet")
        self.restored_bytes = counter("restored_bytes", "Bytes read back from the state topic")
        self._series = gauge("series", "Series held")
        self._statuses = {
            "stale": gauge("stale_series", "Series whose outcomes are long overdue"),
            "fallback": gauge("fallback_series", "Series that are being sent the plain interval"),
        }
        self._commit_seconds = Histogram(
            "streamcp_transaction_seconds", "From a transaction's start to its commit", registry=self.registry
        )
        self._levels = levels
        self._lagging: set[TopicPartition] = set()
        self._outcomes: deque[Mapping[str | float, int]] = deque()
        self._samples: deque[Outgoing] = deque(maxlen=RECENT)
        coverage = gauge("recent_coverage", f"Coverage of the last {RECENT} outcomes or more", ["level"])
        width = gauge("recent_width", f"Mean finite width or set size of {RECENT} sampled records", ["level"])
        for level in levels:
            self._hits.labels(level)
            coverage.labels(level).set_function(partial(self._coverage, level))
            width.labels(level).set_function(partial(self._width, level))
        for name in (*LEDGER_COUNTS, "refused"):
            self._ledger.labels(name)
        for topic in sources:
            self._gaps.labels(topic)
            self._skipped.labels(topic)

    def count_transaction(self, works: Sequence[Work], seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        stride = 1 + sum(len(work.outputs) for work in works) // SAMPLES_PER_TRANSACTION
        for work in works:
            self._consumed.inc(work.consumed)
            self._records.inc(len(work.outputs))
            self._input_bytes.inc(work.input_bytes)
            self._state_bytes.inc(sum(len(key or b"") + len(value or b"") for key, value, _ in work.state))
            self._routed.inc(len(work.routed))
            for topic, offsets in work.gaps:
                self._gaps.labels(topic).inc()
                self._skipped.labels(topic).inc(offsets)
            self._retired.inc(work.retired)
            self._ledger.labels("refused").inc(len(work.dead_letters))
            # A moving start keeps series that arrive in a fixed rotation from being sampled unevenly.
            self._samples += work.outputs[
                sum(each.offset for each in work.commits.values()) % 1009 % stride :: stride
            ]

    def count_ledger(self, change: Mapping[str | float, int]) -> None:
        for name in LEDGER_COUNTS:
            self._ledger.labels(name).inc(max(0, change[name]))
        for level in self._levels:
            self._hits.labels(level).inc(max(0, change[level]))
        if change["learned"] > 0:
            self._outcomes.append(change)
            surplus = sum(each["learned"] for each in self._outcomes) - RECENT
            while surplus >= self._outcomes[0]["learned"]:
                surplus -= self._outcomes.popleft()["learned"]

    def show_partitions(self, assigned: int, ready: int) -> None:
        self._partitions.set(assigned)
        self._restoring.set(assigned - ready)

    def show_lag(self, lags: Mapping[TopicPartition, int], timestamps: Mapping[TopicPartition, int]) -> None:
        for source in self._lagging - lags.keys():
            self._lag.remove(*source)
            self._lag_seconds.remove(*source)
        for source, lag in lags.items():
            self._lag.labels(*source).set(lag)
            # Taken at each scrape, so that it goes on growing while the worker is stuck.
            self._lag_seconds.labels(*source).set_function(
                partial(_age, timestamps.get(source, 0) if lag else 0)
            )
        self._lagging = set(lags)

    def show_series(self, count: int, statuses: Mapping[str, int]) -> None:
        self._series.set(count)
        for status, gauge in self._statuses.items():
            gauge.set(statuses.get(status, 0))

    # These two run on the HTTP server's thread, so they work on copies.
    def _coverage(self, level: float) -> float:
        outcomes = self._outcomes.copy()
        learned = sum(each["learned"] for each in outcomes)
        return sum(each[level] for each in outcomes) / learned if learned else math.nan

    def _width(self, level: float) -> float:
        lower, upper, labels = f"lower_{level}", f"upper_{level}", f"set_{level}"
        widths: list[float] = []
        for _, value, _ in self._samples.copy():
            record = orjson.loads(value or b"")
            if labels in record:
                widths.append(len(record[labels]))
                continue
            lows, highs = (
                record[side] if type(record[side]) is list else [record[side]] for side in (lower, upper)
            )
            widths += [
                max(0.0, high - low) for low, high in zip(lows, highs, strict=True) if None not in (low, high)
            ]
        return sum(widths) / len(widths) if widths else math.nan


def _age(millis: int) -> float:
    return max(0.0, time.time() - millis / 1000) if millis > 0 else 0.0
