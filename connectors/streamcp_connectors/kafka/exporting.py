"""A group's state as one engine, read from its state topic without disturbing it."""

import logging
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from streamcp import Engine
from streamcp.errors import FeedWarning
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.port import ClientError, ServiceError
from streamcp_connectors.kafka.replay import Replay, keywords_of, under
from streamcp_connectors.kafka.security import Security
from streamcp_connectors.kafka.service import connect, load_client
from streamcp_connectors.kafka.state_format import MANIFEST_KEY
from streamcp_connectors.kafka.stored_log import StoredLog, blaming, read_logs

log = logging.getLogger(__name__)


def export(
    bootstrap_servers: str,
    group: str,
    *,
    client: str = "",
    state_topic: str = "",
    security: Security | None = None,
    model: str | Path | None = None,
) -> Engine:
    """Every series as last committed. `model` is where RareCP's model is, if it has moved."""
    topic = state_topic or f"{group}-state"
    unused: dict[str, Any] = {role: f"unused-{role}" for role in ("inputs", "output", "dead_letter_topic")}
    security = security or Security.load()
    config = Config(
        bootstrap_servers, group=group, client=client, state_topic=topic, security=security, **unused
    )
    library, merged = load_client(config), None
    try:
        with closing(connect(library, config)) as admin, closing(library.reader()) as reader:
            found = admin.describe([topic])
            for number in range(found[topic].partitions if found else 0):
                stored = StoredLog(number)
                for polls, _ in enumerate(read_logs(reader, admin, topic, [stored]), 1):
                    if polls % 500 == 0:
                        admin.brokers()  # A reader would wait for ever on a cluster that has gone.
                with blaming(topic, number):
                    if engine := _engine_of(stored, model):
                        merged = _merge(merged, engine) if merged else engine
    except (ClientError, ServiceError) as error:
        raise ServiceError(config.security.mask(f"cannot export group {group!r}: {error}")) from None
    if merged is None:
        raise ServiceError(f"group {group!r} has no state in topic {topic!r}")
    return Engine.from_snapshot(merged.snapshot(merged.series))


def _engine_of(stored: StoredLog, model: str | Path | None) -> Engine | None:
    head, manifest = stored.head(), stored.named(MANIFEST_KEY)
    if head is None or manifest is None:
        return None
    settings = Engine.from_snapshot(manifest.body, **({"model": model} if model else {})).settings
    replay = Replay(stored, head, settings, recompute=True)
    with warnings.catch_warnings(action="ignore", category=FeedWarning):
        for _ in replay.steps():
            pass
    return replay.engine


def _merge(merged: Engine, engine: Engine) -> Engine:
    """Of a series that is split between partitions, the part that has learned more is kept."""
    engine = under(engine, keywords_of(merged.settings))
    split = [name for name in engine.series if name in merged.names]
    if split:
        log.warning(
            "%d series, such as %.200r, are in several partitions: keeping each one's longest",
            len(split),
            split[0],
        )
    engine.drop([name for name in split if _learned(engine, name) <= _learned(merged, name)])
    merged.restore(engine.snapshot(engine.series))
    return merged


def _learned(engine: Engine, name: str) -> int:
    return Engine.from_snapshot(engine.snapshot([name])).counts.learned
