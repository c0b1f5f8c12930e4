"""A group's state as one engine, read from its state topic without disturbing it."""

import logging
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from streamcp import Engine
from streamcp.engine import SMALL_BUDGET, read_state, series_counts
from streamcp.errors import FeedWarning
from streamcp_connectors.kafka.cache import FileHome, Home
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.port import ClientError, ServiceError
from streamcp_connectors.kafka.replay import Replay, chosen_keywords, keywords_of, with_settings
from streamcp_connectors.kafka.security import Security
from streamcp_connectors.kafka.service import connect, load_client
from streamcp_connectors.kafka.state_format import MANIFEST_KEY
from streamcp_connectors.kafka.stored_log import StoredLog, naming_topic, read_log

log = logging.getLogger(__name__)

REPLAY_BUDGET = 512 << 20
SERIES_PER_COPY = 16


def export(bootstrap_servers: str, group: str, **options: Any) -> Engine:
    """Every series as last committed, in memory. The options are those of `export_to`."""
    merged = _export(Home(), Home(), bootstrap_servers, group, **options)
    return Engine.from_snapshot(merged.snapshot(merged.series))


def export_to(path: str | Path, bootstrap_servers: str, group: str, **options: Any) -> int:
    """Replace a state file with the group's series, which need not fit in memory, and count them.

    The options are `client`, `state_topic` and `security`; `series`, the only names wanted;
    `warm_start`, the group's own, for the series that it has yet to meet; and `model`, where RareCP's model
    is if it has moved.
    """
    beside = None if Path(path).exists() and not Path(path).is_file() else Path(path).resolve().parent
    with (
        tempfile.TemporaryDirectory(prefix=".streamcp-export-", dir=beside) as folder,
        closing(FileHome(Path(folder, "partition"), REPLAY_BUDGET)) as each,
        closing(FileHome(Path(folder, "whole"), SMALL_BUDGET)) as whole,
    ):
        merged = _export(each, whole, bootstrap_servers, group, **options)
        merged.save(path)
        return len(merged.names)


def _export(
    each: Home,
    whole: Home,
    bootstrap_servers: str,
    group: str,
    *,
    client: str = "",
    state_topic: str = "",
    security: Security | None = None,
    model: str | Path | None = None,
    series: Collection[str] | None = None,
    warm_start: str | Path | None = None,
) -> Engine:
    topic = state_topic or f"{group}-state"
    unused: dict[str, Any] = {role: f"unused-{role}" for role in ("inputs", "output", "dead_letter_topic")}
    security = security or Security.load()
    config = Config(
        bootstrap_servers, group=group, client=client, state_topic=topic, security=security, **unused
    )
    wanted = None if series is None else {series} if isinstance(series, str) else set(series)
    merged = None
    try:
        for stored in _logs(config):
            with naming_topic(topic, stored.number):
                if engine := _engine_of(stored, each, model, wanted):
                    merged = merged or whole.new(chosen_keywords(engine.settings))
                    _merge(merged, with_settings(engine, keywords_of(merged.settings), each), wanted)
    except (ClientError, ServiceError) as error:
        raise ServiceError(config.security.mask(f"cannot export group {group!r}: {error}")) from None
    if merged is None:
        raise ServiceError(f"group {group!r} has no state in topic {topic!r}")
    if warm_start:
        with read_state(warm_start, merged.settings.keywords()) as saved:
            _merge(merged, saved, (saved.names if wanted is None else wanted) - merged.names)
    if absent := sorted((wanted or set()) - merged.names):
        raise ServiceError(f"group {group!r} has no series {', '.join(map(repr, absent[:10]))}")
    return merged


def _logs(config: Config) -> Iterator[StoredLog]:
    library, topic = load_client(config), config.state_topic
    with closing(connect(library, config)) as admin, closing(library.reader()) as reader:
        found = admin.describe([topic])
        for number in range(found[topic].partitions if found else 0):
            stored = StoredLog(number)
            for polls, _ in enumerate(read_log(reader, admin, topic, stored), 1):
                if polls % 500 == 0:
                    admin.brokers()  # A reader would wait for ever on a cluster that has gone.
            yield stored


def _engine_of(
    stored: StoredLog, home: Home, model: str | Path | None, wanted: set[str] | None
) -> Engine | None:
    head, manifest = stored.head(), stored.named(MANIFEST_KEY)
    if head is None or manifest is None:
        return None
    settings = Engine.from_snapshot(manifest.body, **({"model": model} if model else {})).settings
    replay = Replay(stored, head, settings, recompute=True, home=home, only=wanted)
    with warnings.catch_warnings(action="ignore", category=FeedWarning):
        for _ in replay.steps():
            pass
    return replay.engine


def _merge(merged: Engine, engine: Engine, wanted: set[str] | None) -> None:
    """Of a series that is split between partitions, the part that has learned more is kept."""
    names = [name for name in engine.series if wanted is None or name in wanted]
    if split := [name for name in names if name in merged.names]:
        log.warning(
            "%d series, such as %.200r, are in several partitions: keeping each one's longest",
            len(split),
            split[0],
        )
    shorter = {name for name in split if _learned(engine, name) <= _learned(merged, name)}
    names = [name for name in names if name not in shorter]
    for start in range(0, len(names), SERIES_PER_COPY):
        merged.restore(engine.snapshot(names[start : start + SERIES_PER_COPY]))


def _learned(engine: Engine, name: str) -> int:
    return series_counts(engine, [name]).learned
