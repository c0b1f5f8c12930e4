"""The real service in a process of its own, with one fault planted between it and its client.

The argument is JSON: `config`, `settings` and `fault`. A fault has `at` (a point below), `do` (an action
below) and `skip` (how many times the point is passed unharmed first). With `stopping`, only passes after
SIGTERM count.
"""

import dataclasses
import json
import logging
import os
import signal
import sys
import time
from pathlib import Path

from streamcp_connectors.kafka import Config, Security, Service, session, state_format
from streamcp_connectors.kafka.port import ClientError, RebalancedError
from streamcp_connectors.kafka.replay import Replay
from streamcp_connectors.kafka.service import load_client

log = logging.getLogger("fault")
passes = 0


def due(point):
    global passes
    if fault.get("stopping") and service.health.status != "stopping":
        return False
    passes += point == fault.get("at")
    if point == fault.get("at") and passes == fault.get("skip", 0) + 1:
        log.info("fault at %s", point)
        return True
    return False


def reach(point):
    if not due(point):
        return
    match fault["do"]:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "fail":
            raise ClientError("planted")
        case "stall":
            while not Path(fault["until"]).exists():
                time.sleep(0.02)


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Producer(Proxy):
    def __init__(self, transactional_id):
        # With an id of its own, nothing but the group's generation can fence this worker.
        super().__init__(real.producer(f"own-{os.getpid()}" if fault.get("own_id") else transactional_id))

    def begin(self):
        reach("processed")
        self.inner.begin()
        self.has_output = self.has_offsets = False

    def send(self, topic, messages, partition=None, timestamp=0):
        self.has_output |= topic in (config.output, config.repartition_topic) and bool(messages)
        if topic != config.state_topic or not due("state"):
            self.inner.send(topic, messages, partition, timestamp)
            return
        # All else is delivered. Then the broker sleeps until the state's delivery has timed out.
        self.inner.send(topic, [(state_format.key_of(10**12), None, None)], partition)
        self.inner.flush()
        os.kill(fault["broker"], signal.SIGSTOP)
        try:
            self.inner.send(topic, messages, partition)
            time.sleep(config.delivery_timeout + 2)
        finally:
            os.kill(fault["broker"], signal.SIGCONT)

    def flush(self):
        self.inner.flush()
        if self.has_output:
            reach("sent")

    def send_offsets(self, offsets, assignment):
        log.info("sending offsets")
        self.has_offsets = True
        try:
            self.inner.send_offsets(offsets, assignment)
        except RebalancedError:
            log.info("overtaken")
            raise
        if self.has_output:
            reach("offsets")

    def commit(self):
        self.inner.commit()
        if self.has_offsets:  # Tests wait for input to be taken, and a worker also commits when it starts.
            log.info("committed")
        reach("committed")


def apply(self, *entry, real_apply=Replay._apply):
    reach("replay")
    time.sleep(fault.get("seconds_per_entry", 0))
    real_apply(self, *entry)


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    fault = plan["fault"]
    config = Config(**plan["config"], security=Security())
    real = load_client(config)
    Replay._apply = apply
    if "save_seconds" in fault:
        session.SAVE_SECONDS, session.CHECK_SECONDS = fault["save_seconds"], 0.3
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("kafka").setLevel(logging.WARNING)
    client = dataclasses.replace(real, producer=Producer)
    service = Service(config, **plan["settings"])
    service.client = client
    signal.signal(signal.SIGTERM, lambda *_: service.stop())
    service.run()
