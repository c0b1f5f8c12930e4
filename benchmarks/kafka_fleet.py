"""What a Kafka group's restarts move, and how many series one worker can hold. Linux only.

    python benchmarks/kafka_fleet.py [roll] [restored] [large] [--client confluent]

The series are those of mornings.py: hourly, day-ahead, at three levels, grown for 400 days and copied under
other names. They enter by a warm start. A step brings each of them one forecast and one actual.
`roll` stops and starts each worker in turn, with a step before each stop. Its ratios are to what compaction
would leave of the state topic. `restored` is the memory of a worker that has read all of that back.
"""

import argparse
import re
import tempfile
from contextlib import ExitStack, chdir, contextmanager
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from common import print_table
from kafka_service import CPU, Broker, Pipeline, Program, wait_until
from mornings import DAYS, grow, names

from streamcp_connectors.kafka.config import CLIENTS

READ = "streamcp_restored_bytes"
PARTS = ("roll", "restored", "large")


def steps(series):
    for hour in count(24 * DAYS):
        forecast, actual = (datetime(2000, 1, 1) + timedelta(hours=each) for each in (hour, hour - 38))
        for name in names(0, series):
            yield {"series": name, "time": actual.isoformat(), "actual": 1000}
            issued = forecast - timedelta(hours=hour % 24 + 14)
            yield {
                "series": name,
                "time": forecast.isoformat(),
                "issued": issued.isoformat(),
                "forecast": 1000,
            }


class Group(Pipeline):
    pause = 0.5

    def __init__(self, address, name, series, options):
        super().__init__(address, name, steps(series), options.partitions)
        self.series, self.client = series, options.client

    def step(self):
        self.burst(2 * self.series)

    def worker(self, *flags, client=None):
        return Program(
            *("-m", "streamcp_connectors", "kafka", "--bootstrap-servers", self.address),
            *("--input", self.input, "--output", self.output, "--group", self.name, "--warm-start", "state"),
            *("--client", client or self.client, *flags, "--metrics-port"),
        )

    def owners(self, workers):
        """Each partition's owner, once all of them answer."""

        def is_settled():
            shares = [gauge(worker, "streamcp_partitions") for worker in workers]
            is_even = sum(shares) == self.partitions and max(shares) - min(shares) <= 1
            return is_even and self.members() == len(workers) and all(map(Program.is_running, workers))

        wait_until(is_settled, pause=0.5)
        members = self.admin.describe_consumer_groups([self.name])[self.name].result().members
        return {
            (each.partition, member.group_instance_id or member.member_id)
            for member in members
            for each in member.assignment.topic_partitions
        }


def gauge(worker, name):
    found = re.search(rf"^{name} (.*)", worker.get("metrics"), re.MULTILINE)
    return float(found[1]) if found else 0


def megabytes(worker, field):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1000


@contextmanager
def folder_with(series):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        grow(series)
        yield


def roll(address, options, is_static):
    group = Group(address, f"roll-{is_static}", options.series, options)
    with ExitStack() as running:

        def start(number):
            flags = ["--instance-id", f"w{number}", "--state-dir", f"w{number}"] if is_static else []
            return running.enter_context(group.worker("--session-timeout", "60", *flags))

        workers = [start(number) for number in range(options.workers)]
        owners, moved = group.owners(workers), 0
        group.step()
        state = group.kept_state_bytes()
        read = -sum(worker.totals(READ)[0] for worker in workers)
        for number in range(options.workers):
            group.step()
            read += (leaving := workers.pop(0)).totals(READ)[0]
            leaving.__exit__()
            if not is_static:
                moved += len((left := group.owners(workers)) - owners)
                owners = left
            workers.append(start(number))
            moved += len((joined := group.owners(workers)) - owners)
            owners = joined
        read += sum(worker.totals(READ)[0] for worker in workers)
    flags = "`--instance-id`, `--state-dir`" if is_static else "None"
    return [flags, f"{state / 1e6:,.0f}", f"{moved / options.partitions:.2f}", f"{read / state:.3f}"]


def restored(address, options):
    group = Group(address, "restored", options.series, options)
    with group.worker("--stop-timeout", "0"):
        group.step()
    for client in CLIENTS:
        with group.worker("--stop-timeout", "0", "--session-timeout", "60", client=client) as worker:
            group.owners([worker])
            yield [client, *(f"{megabytes(worker, field):,.0f}" for field in ("VmRSS", "VmHWM"))]


def large(address, options):
    group = Group(address, "large", options.large, options)
    for start, folder in (
        ("From the warm start", "a"),
        ("With an empty folder", "b"),
        ("With that folder again", "b"),
    ):
        flags = ["--state-dir", folder, "--stop-timeout", "0", "--session-timeout", "60"]
        with group.worker(*flags) as worker:
            group.owners([worker])
            (ready,) = worker.totals(CPU)
            group.step()
            wait_until(lambda: gauge(worker, "streamcp_series") == options.large, pause=0.5)
            cpu, read = worker.totals(CPU, READ)
            figures = read / 1e6, ready, cpu - ready, megabytes(worker, "VmHWM")
        yield [start, *(f"{each:,.0f}" for each in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--client", choices=CLIENTS, default="confluent")
    for name, default in {"series": 2000, "large": 50_000, "workers": 8, "partitions": 48}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    with Broker() as broker:
        with folder_with(options.series):
            if "roll" in options.parts:
                header = ["A roll's flags", "State, MB", "Partitions moved / all", "Bytes read / state"]
                print_table(header, [roll(broker.address, options, each) for each in (False, True)])
            if "restored" in options.parts:
                print_table(["A restored worker", "MB", "Peak MB"], restored(broker.address, options))
        if "large" in options.parts:
            with folder_with(options.large):
                header = [f"{options.large:,} series", "MB read", "CPU s to start", "CPU s a step", "Peak MB"]
                print_table(header, large(broker.address, options))


if __name__ == "__main__":
    main()
