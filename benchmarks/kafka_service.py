"""`streamcp kafka` beside a bare transactional copy loop, on the same client and a throwaway broker.

    python benchmarks/kafka_service.py [--method auto] [--series 1000] [--history 1000] [--no-paths]

Every event is a pair, so both sides write one message for each that they read. Every series has
`--history` scores before anything is timed. The broker, the workers and the load share this machine.
The copy loop commits after each poll of up to 5,000 messages; the service, in a backlog, after up to eight.
Delays run from the call that sends an event, 5 ms of batching included, to reading its committed output.
The last two rows are of 200 series whose 96 forecasts a day, and later outcomes, come singly or in lists.
"""

import argparse
import re
import shlex
import subprocess
import sys
import threading
import time
import urllib.request
from itertools import count, islice
from pathlib import Path

import confluent_kafka as ck
import numpy as np
import orjson
from common import print_table
from confluent_kafka.admin import AdminClient, NewTopic

from streamcp_connectors.kafka.config import CLIENTS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.broker import Broker, free_ports

PARTITIONS = 4
BURST = {"kafka-python": 30_000, "confluent": 200_000}
PATH, PATH_SERIES, PAST_DAYS, PATH_DAYS = 96, 200, 10, 15
SINGLE_DAYS = {"kafka-python": 1, "confluent": 4}
ROUNDS = 3
PACE = 1000
PACED_SECONDS = 5
TRAFFIC = ("streamcp_state_bytes", "streamcp_input_bytes")
CPU = "process_cpu_seconds"


def pairs(series):
    """Series after series, at 15-minute steps."""
    random = np.random.default_rng(0)
    names = [f"feeder-{number:06d}" for number in range(series)]
    for step in count():
        stamp = f"{np.datetime64('2024-01-01T00:00:00') + np.timedelta64(15 * step, 'm')}Z"
        forecasts = random.normal(500, 50, series)
        actuals = forecasts + random.normal(0, 20, series)
        for name, forecast, actual in zip(
            names, forecasts.round(2).tolist(), actuals.round(2).tolist(), strict=True
        ):
            yield {"series": name, "time": stamp, "forecast": forecast, "actual": actual}


def day_ahead(series):
    """Day after day: each series' path, issued at noon the day before, and then the last day's outcomes."""
    random, outcomes = np.random.default_rng(0), []
    for day in count():
        start = np.datetime64("2024-01-01T00:00:00") + np.timedelta64(day, "D")
        stamps = [f"{each}Z" for each in start + np.timedelta64(15, "m") * np.arange(PATH)]
        issued = f"{start - np.timedelta64(12, 'h')}Z"
        forecasts = random.normal(500, 50, (series, PATH))
        actuals = forecasts + random.normal(0, 20, forecasts.shape)
        heads = [{"series": f"feeder-{number:06d}", "time": stamps} for number in range(series)]
        for head, values in zip(heads, forecasts.round(2).tolist(), strict=True):
            yield head | {"issued": issued, "forecast": values}
        yield from outcomes
        outcomes = [
            head | {"actual": values} for head, values in zip(heads, actuals.round(2).tolist(), strict=True)
        ]


def one_by_one(events):
    for event in events:
        field = "forecast" if "forecast" in event else "actual"
        for stamp, value in zip(event["time"], event[field], strict=True):
            yield event | {"time": stamp, field: value}


def keyed(events):
    return ((event["series"].encode(), orjson.dumps(event)) for event in events)


def wait_until(condition, patience=3600, pause=0.02):
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The benchmark timed out.")
        time.sleep(pause)


class Pipeline:
    """An input topic, an output topic and the group between them."""

    pause = 0.02  # Between looks at the group's offsets.

    def __init__(self, address, name, events, partitions=PARTITIONS):
        self.address, self.name, self.partitions = address, name, partitions
        self.input, self.output = f"{name}-in", f"{name}-out"
        self.connection = {"bootstrap.servers": address, "log_level": 0}
        self.events = events
        self.admin = AdminClient(self.connection)
        topics = [NewTopic(topic, partitions) for topic in (self.input, self.output)]
        for creation in self.admin.create_topics(topics).values():
            creation.result()
        self.watcher = ck.Consumer(
            self.connection | {"group.id": name, "isolation.level": "read_uncommitted"}
        )
        self.sources = [ck.TopicPartition(self.input, number) for number in range(self.partitions)]
        by_key = self.connection | {"partitioner": "murmur2", "queue.buffering.max.messages": 0}
        self.producer = ck.Producer(by_key | {"enable.idempotence": True, "socket.nagle.disable": True})
        self.burster = ck.Producer(
            by_key | {"transactional.id": self.input, "transaction.timeout.ms": 900_000}
        )
        self.burster.init_transactions()

    def burst(self, events, reshape=iter):
        """Events a second. They are sent in one transaction, so that they all appear at once."""
        self.burster.begin_transaction()
        for key, value in keyed(reshape(islice(self.events, events))):
            self.burster.produce(self.input, value, key)
        self.burster.flush()
        ends = [self.watcher.get_watermark_offsets(source)[1] for source in self.sources]
        self.burster.commit_transaction()
        started = time.perf_counter()
        wait_until(
            lambda: all(
                map(lambda done, end: done.offset >= end, self.watcher.committed(self.sources), ends)
            ),
            pause=self.pause,
        )
        return events / (time.perf_counter() - started)

    def delays(self, seconds, after_a_second=lambda: None):
        """Seconds from sending each event, at a steady pace, to reading its committed output."""
        reader = ck.Consumer(self.connection | {"group.id": "reader", "fetch.wait.max.ms": 100})
        outputs = [ck.TopicPartition(self.output, number) for number in range(self.partitions)]
        for output in outputs:
            output.offset = reader.get_watermark_offsets(output)[1]
        reader.assign(outputs)
        reader.poll(1)
        sent, delays = {}, []

        def identity(value):
            event = orjson.loads(value)
            return event["series"], event["time"]

        def produce():
            started = time.perf_counter()
            for index, (key, value) in enumerate(keyed(islice(self.events, seconds * PACE))):
                time.sleep(max(0, started + index / PACE - time.perf_counter()))
                if index == PACE:
                    after_a_second()
                sent[identity(value)] = time.perf_counter()
                self.producer.produce(self.input, value, key)
            self.producer.flush()

        sender = threading.Thread(target=produce)
        sender.start()
        deadline = time.monotonic() + seconds + 900
        while len(delays) < seconds * PACE and time.monotonic() < deadline:
            if message := reader.poll(0.1):
                # A repeated output would not be found here.
                delays.append(time.perf_counter() - sent.pop(identity(message.value())))
        sender.join()
        reader.close()
        assert not sent, "some events got no output"
        return np.array(delays)

    def kept_state_bytes(self):
        """What compaction leaves of the state topic."""
        reader = ck.Consumer(self.connection | {"group.id": "reader", "enable.partition.eof": True})
        reader.assign(
            [ck.TopicPartition(f"{self.name}-state", number, 0) for number in range(self.partitions)]
        )
        sizes, ended = {}, set()
        while len(ended) < self.partitions:
            for message in reader.consume(1000, 0.1):
                if message.error():
                    ended.add(message.partition())
                else:
                    sizes[message.partition(), message.key()] = len(message)
        reader.close()
        return sum(sizes.values())

    def members(self):
        group = self.admin.describe_consumer_groups([self.name])[self.name].result()
        return len(group.members) if group.state == ck.ConsumerGroupState.STABLE else 0


class Program:
    """A child process that serves Prometheus metrics on the port that ends its command."""

    def __init__(self, *command):
        (self.port,) = free_ports(1)
        self.command = [sys.executable, *command, str(self.port)]

    def __enter__(self):
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def get(self, path):
        if self.process.poll() is not None:
            sys.exit(f"This command failed: {shlex.join(map(str, self.command))}")
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/{path}", timeout=60) as response:
                return response.read().decode()
        except OSError:
            return ""

    def is_running(self):
        return self.get("health") == "running\n"

    def totals(self, *names):
        text = self.get("metrics")
        return np.array([float(re.search(rf"^{name}_total (.*)", text, re.M)[1]) for name in names])


def service_on(pipeline, client, method):
    return Program(
        *("-m", "streamcp_connectors", "kafka", "--bootstrap-servers", pipeline.address),
        *("--input", pipeline.input, "--output", pipeline.output, "--group", pipeline.name),
        *("--client", client, "--method", method, "--metrics-port"),
    )


def copy_loop_on(pipeline, client):
    script = Path(__file__).with_name("kafka_copy_loop.py")
    return Program(script, pipeline.address, pipeline.input, pipeline.output, pipeline.name, client)


def measure(service, client, options):
    bare, events = Pipeline(service.address, f"copy-{client}", pairs(options.series)), BURST[client]
    with service_on(service, client, options.method) as worker:
        with copy_loop_on(bare, client) as copier:
            wait_until(lambda: worker.is_running() and copier.get("metrics"))
            for pipeline in (bare, service):
                pipeline.burst(events // 4)
            traffic = [worker.totals(*TRAFFIC)]
            cpu = -np.array([each.totals(CPU)[0] for each in (copier, worker)])
            rates = np.array([[each.burst(events) for each in (bare, service)] for _ in range(ROUNDS)])
            cpu += [each.totals(CPU)[0] for each in (copier, worker)]
            traffic.append(worker.totals(*TRAFFIC))
            delays = [np.percentile(1000 * each.delays(PACED_SECONDS), (50, 99)) for each in (bare, service)]
            traffic.append(worker.totals(*TRAFFIC))
        with service_on(service, client, options.method) as victim:
            wait_until(lambda: service.members() == 2 and worker.is_running() and victim.is_running())
            outage = service.delays(3, after_a_second=victim.process.kill).max()
    bare_rate, rate = np.median(rates, axis=0)
    at_full_rate, paced = (state / given for state, given in np.diff(traffic, axis=0))
    return {
        "Copy loop, events/s": f"{bare_rate:,.0f}",
        "Service, events/s": f"{rate:,.0f}",
        "Service / copy loop": f"{np.median(rates[:, 1] / rates[:, 0]):.0%}",
        "CPU per event, copy loop / service": "{:.1f} / {:.1f} µs".format(*1e6 * cpu / (ROUNDS * events)),
        "Copy loop delay at 1,000 events/s, median / p99": "{:.0f} / {:.0f} ms".format(*delays[0]),
        "Service delay at 1,000 events/s, median / p99": "{:.0f} / {:.0f} ms".format(*delays[1]),
        "State bytes per input byte, at full rate": f"{at_full_rate:.2f}",
        "State bytes per input byte, at 1,000 events/s": f"{paced:.2f}",
        "State topic per series, compacted": f"{service.kept_state_bytes() / options.series / 1000:.0f} KB",
        "Output resumes after one of two workers is killed": f"{outage:.1f} s",
    }


def measure_paths(address, client, options):
    """The same series get days of single events and days of lists, in turns."""
    pipeline, day = Pipeline(address, f"paths-{client}", day_ahead(PATH_SERIES)), 2 * PATH_SERIES
    with service_on(pipeline, client, options.method) as worker:
        wait_until(worker.is_running)
        pipeline.burst(PAST_DAYS * day)
        turns = [
            (pipeline.burst(SINGLE_DAYS[client] * day, one_by_one), pipeline.burst(PATH_DAYS * day))
            for _ in range(ROUNDS)
        ]
    rates = np.array(turns) * PATH / 2  # Every other event brings outcomes.
    return {
        "Day-ahead forecasts/s, as single events / as paths": "{:,.0f} / {:,.0f}".format(
            *np.median(rates, 0)
        ),
        "Paths / single events": f"{np.median(rates[:, 1] / rates[:, 0]):.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--history", type=int, default=1000)
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--paths", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    with Broker(jvm=["-XX:+UseSerialGC"]) as broker:
        service = Pipeline(broker.address, "service", pairs(options.series))
        with service_on(service, "confluent", options.method) as worker:
            wait_until(worker.is_running)
            service.burst(options.series * options.history)
        results = [
            measure(service, client, options)
            | (measure_paths(broker.address, client, options) if options.paths else {})
            for client in options.clients
        ]
    print_table(
        [f"`{options.method}`, {options.series:,} series", *options.clients],
        [[row, *(result[row] for result in results)] for row in results[0]],
    )


if __name__ == "__main__":
    main()
