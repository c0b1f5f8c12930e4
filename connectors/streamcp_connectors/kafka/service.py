"""The worker's life: check, connect, serve, and reconnect after a failure."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from streamcp import Engine, Settings
from streamcp.errors import SettingsError, StateError
from streamcp_connectors.kafka import group, topics
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.endpoint import Health, serve
from streamcp_connectors.kafka.port import (
    Admin,
    Client,
    ClientError,
    RegistryUnavailableError,
    ServiceError,
)
from streamcp_connectors.kafka.session import Session
from streamcp_connectors.kafka.topics import Layout
from streamcp_connectors.kafka.warm_start import WarmStart
from streamcp_connectors.kafka.worker import Worker

if TYPE_CHECKING:
    from streamcp_connectors.kafka.registry import Registry

log = logging.getLogger(__name__)

# A session that has run this long is sound, even if it had nothing to commit.
SOUND_SECONDS = 30.0
LONGEST_BACKOFF_SECONDS = 2.0
# A transaction keeps this many objects alive, and makes few cycles. Python's default collects every 700.
OBJECTS_PER_COLLECTION = 100_000
_PRACTICE_STEPS = 200
WAITING = "waiting for the schema registry"


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    threshold = gc.get_threshold()[0]
    if not 0 < threshold < OBJECTS_PER_COLLECTION:  # The program or another worker has seen to it.
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(threshold)


class Service:
    """One worker. Start more with the same group, here or elsewhere, and they share the partitions.

    `settings` are the keywords of `streamcp.Engine`. Under a warm start, the saved ones are the defaults.
    """

    def __init__(self, config: Config, **settings: Any) -> None:
        if settings.setdefault("monitor", bool(config.monitor_topic)) != bool(config.monitor_topic):
            raise SettingsError("monitoring is turned on by naming a monitor topic")
        self.config = config
        self.client = load_client(config)
        warm_start = WarmStart(config.warm_start, **settings) if config.warm_start else None
        self.settings = warm_start.settings if warm_start else Settings.of(**settings)
        self._registry = _load_registry(config)
        self._worker = Worker(config, self.settings, warm_start, self._registry)
        self.metrics, self.health = self._worker.metrics, Health(config.poll_interval)
        self._checked: tuple[str, str | None] | None = None  # The state topic, and its id at the time.
        self._failing_since: float | None = None
        # Not an Event, whose lock a signal handler could find held by the thread that it interrupted.
        self._stopping = False

    def output_schemas(self) -> dict[str, Any]:
        """By subject, the Avro schemas of what these settings write."""
        if self.config.output_format != "avro":
            raise SettingsError("only --output-format avro has schemas")
        from streamcp_connectors.kafka.avro_output import schemas

        return schemas(self.config, self.settings)

    def stop(self) -> None:
        """Make `run` snapshot its series, leave the group and return. Safe in a signal handler."""
        self._stopping = True

    @_collecting_seldom()
    def run(self) -> None:
        """Serve until `stop`. Raises a StreamcpError if the service cannot start or cannot recover."""
        config = self.config
        try:
            with serve(config.metrics_host, config.metrics_port, self.metrics.registry, self.health):
                admin: Admin | None = connect(self.client, config)
                while not self._stopping:
                    try:
                        with closing(admin or self.client.admin()) as admin:
                            self._serve(admin)
                    except ClientError as error:
                        self._back_off(error)
                    except StateError as error:
                        if (number := self._worker.cache.blame(error)) is None:
                            raise
                        self._worker.partitions.pop(number, None)
                        self._failing_since = None  # This failure has been cured.
                        self._back_off(ClientError(f"the cache of partition {number} has failed: {error}"))
                    admin = None
        except ServiceError as error:
            raise ServiceError(self._one_line(error)) from None
        finally:
            self._worker.keep_only(())
            if self._worker.warm_start:
                self._worker.warm_start.close()
            self.health.report("stopped")

    def _serve(self, admin: Admin) -> None:
        layout = self._prepare(admin)
        if self._stopping:
            return
        with closing(Session(self._worker, self.client, admin, layout)) as session:
            started = time.monotonic()
            while not self._stopping:
                session.step()
                if session.status != "running":
                    started = time.monotonic()
                elif session.commits or time.monotonic() - started > SOUND_SECONDS:
                    self._failing_since = None
                self.health.report(self._status(session))
            self.health.report("stopping")
            if not session.snapshot_everything(time.monotonic() + self.config.stop_timeout):
                log.warning(
                    "stopping before every series has a fresh snapshot: raise --stop-timeout for an upgrade"
                )
            session.save_cache()

    def _prepare(self, admin: Admin) -> Layout:
        """All that may refuse this worker, or take long, happens before it joins and disturbs the group."""
        config, worker = self.config, self._worker
        layout = Layout.read(admin, config) if self._checked else None
        if layout is None or self._checked != (config.state_topic, layout.ids[config.state_topic]):
            worker.keep_only(())
            count = topics.partition_count(admin, config)
            _compile(self.settings)
            # First, so that a worker which is refused leaves no topic behind.
            has_state = group.check(self.client, admin, config, worker.settings, count)
            topics.prepare_own(admin, config, count)
            layout = Layout.read(admin, config)
            if not has_state:
                group.found(self.client, admin, layout, worker.settings)
            self._checked = (config.state_topic, layout.ids[config.state_topic])
        while self._registry and config.output_format == "avro" and not (worker.writers or self._stopping):
            from streamcp_connectors.kafka.avro_output import writers

            try:
                worker.writers = writers(self._registry, config, self.settings)
            except RegistryUnavailableError:
                self.health.report(WAITING)
                time.sleep(1.0)
        return layout

    def _status(self, session: Session) -> str:
        if session.status == "joining" and self._failing_since:
            return "reconnecting"
        if session.status != "running":
            return session.status
        if self._registry and self._registry.is_awaited:
            return WAITING
        return "refusing" if self._worker.notices.is_refusing else "running"

    def _back_off(self, error: ClientError) -> None:
        self.health.report("reconnecting")
        self.metrics.failures.inc()
        self._failing_since = self._failing_since or time.monotonic()
        failing_for = time.monotonic() - self._failing_since
        if failing_for >= self.config.give_up_after:
            raise ServiceError(f"giving up after {failing_for:.0f} s of failures: {error}") from None
        log.warning(
            "%s after a failure: %s", "stopping" if self._stopping else "reconnecting", self._one_line(error)
        )
        time.sleep(min(0.1 + failing_for / 4, LONGEST_BACKOFF_SECONDS))

    def _one_line(self, error: Exception) -> str:
        return " ".join(self.config.security.mask(str(error)).split())


def connect(client: Client, config: Config) -> Admin:
    """A first connection. A wrong address is likelier than an outage, so it is not tried again."""
    try:
        admin = client.admin()
    except ClientError as error:
        where = f"{config.bootstrap_servers} ({config.security.protocol})"
        raise ServiceError(f"cannot connect to Kafka at {where}: {error}") from None
    log.info("connected with the %s client", config.client)
    return admin


def _load_registry(config: Config) -> "Registry | None":
    if not config.schema_registry:
        return None
    try:
        from streamcp_connectors.kafka.registry import Registry
    except ImportError:
        raise SettingsError("a schema registry needs streamcp's `registry` extra: install it") from None
    return Registry(config.schema_registry, config.security)


def load_client(config: Config) -> Client:
    if config.client == "kafka-python":
        from streamcp_connectors.kafka import python_client

        return python_client.client(config)
    try:
        from streamcp_connectors.kafka import confluent_client
    except ModuleNotFoundError:
        raise SettingsError(
            "the confluent client is not installed: install streamcp's `confluent` extra"
        ) from None
    return confluent_client.client(config)


def _compile(settings: Settings) -> None:
    """Compiling can outlast the poll interval, so it happens before the worker joins its group."""
    engine = Engine.from_settings(settings)
    engine.feed([{"forecast": 0.0, "actual": 0.0}])
    engine.restore(engine.snapshot())
    engine.status()
    _ = engine.counts
    engine.retire()
    # The settings may refuse either kind of time. A series needs a past before its paths are calibrated.
    dates = [datetime(2000, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(_PRACTICE_STEPS)]
    for times in (list(range(_PRACTICE_STEPS)), dates):
        engine.drop(engine.series)
        days = [times[start : start + 10] for start in range(0, len(times), 10)]
        engine.feed([{"time": day, "forecast": [50.0] * 10, "actual": [*range(45, 55)]} for day in days])
