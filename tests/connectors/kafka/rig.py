"""A partition and its journal, with a list for the state topic."""

from dataclasses import replace

import orjson

from streamcp import Engine
from streamcp.engine import held_actuals
from streamcp_connectors.kafka import Config, Security
from streamcp_connectors.kafka.cache import Cache
from streamcp_connectors.kafka.decoding import Decoder
from streamcp_connectors.kafka.inbox import Inbox
from streamcp_connectors.kafka.partition import Partition
from streamcp_connectors.kafka.port import Topic
from streamcp_connectors.kafka.registry import Registry
from streamcp_connectors.kafka.restore import shortest_log
from streamcp_connectors.kafka.stored_log import StoredLog
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.warm_start import WarmStart
from streamcp_connectors.kafka.work import TRANSACTION_BYTES, Allowance, Work
from tests.connectors.kafka.streams import SETTINGS

SOURCE = ("in", 0)


class Rig:
    allowance = TRANSACTION_BYTES

    def __init__(self, warm_start=None, options=None, cache=None, **settings):
        self.cache = cache or Cache(None, "state", 0, {})
        self.keywords, self.options = SETTINGS | settings, options or {}
        self.warm_start = warm_start and WarmStart(warm_start, **self.keywords)
        self.topic, self.records, self.works, self.offset = [], [], [], 0
        self.commits = {}
        self.restart()

    def messages(self):
        """The topic with its offsets. A commit marker follows each head."""
        offset = 0
        for key, value in self.topic:
            yield 0, ("state", 0), offset, key, value, None
            offset += 1 + (key == b"head")

    def stored(self, stored=None):
        stored = stored or StoredLog(0)
        stored.add([each for each in self.messages() if each[2] >= stored.start])
        return stored

    def entries(self):
        head = self.stored().head()
        return [entry for _, entry in self.stored().entries(head["floor"], head["end"])]

    def restart(self, group="g", **changes):
        self.keywords |= changes
        settings = Engine(**self.keywords).settings
        config = Config("broker:9092", "in", "out", group, security=Security(), **self.options)
        layout = Layout(config, dict.fromkeys(["in", config.state_topic], Topic(1, 1, None)))
        registry = config.schema_registry and Registry(config.schema_registry, config.security)
        decoder = Decoder(config, settings.names, registry)
        home = self.cache.home(0)
        if not (stored := self.stored(shortest_log(0, self.commits, home.checkpoint))).is_whole:
            stored = self.stored()
        self.used_cache, self.read_from = stored.checkpoint is not None, stored.start
        self.partition = Partition(
            stored, layout, replace(settings, names=decoder.own_names), decoder, self.warm_start, home
        )
        while not self.partition.restored:
            self.partition.replay(0)
        self.partition.journal.next_offset = max((each[2] + 2 for each in self.messages()), default=0)
        self.inbox = Inbox([SOURCE])

    def stop(self):
        self.partition.journal.snapshot_everything()
        self.run()

    def save(self):
        self.partition.save()

    def compact(self):
        """Offsets change too, as in a copy on another cluster."""
        self.topic = [(key, value) for key, value in dict(self.topic).items() if value is not None]

    def feed(self, events, key=None):
        self.send([(key, orjson.dumps(each)) for each in events])

    def send(self, messages, timestamp=0, headers=None):
        numbered = enumerate(messages, self.offset)
        self.inbox.add(
            SOURCE, [(timestamp, SOURCE, at, key, value, headers) for at, (key, value) in numbered]
        )
        self.offset += len(messages)
        self.run()

    def run(self):
        while True:
            self.partition.process(work := Work(0, Allowance(self.allowance)), self.inbox, (), 5000)
            if not self.partition.finish(work):
                return
            self.works.append(work)
            self.commits = work.commits
            self.topic += [(key, value) for key, value, _ in work.state]
            self.records += [orjson.loads(value) for _, value, _ in work.outputs]

    @property
    def causes(self):
        return [orjson.loads(letter)["cause"] for work in self.works for _, letter, _ in work.dead_letters]

    def state(self):
        """What each series knows. Not its bytes, since when its history is sealed depends on the batches."""
        copy = Engine.from_snapshot(self.partition.engine.snapshot(self.partition.engine.series))
        actuals = {name: repr(held_actuals(copy, name)) for name in copy.series}
        return actuals, copy.counts, copy.status().sort("series").rows(), self.partition.journal.retirement
