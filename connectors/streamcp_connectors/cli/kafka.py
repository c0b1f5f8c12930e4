"""`streamcp kafka` and `streamcp export`."""

import csv
import json
import logging
import re
import signal
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import EngineFlags, NameFlags
from streamcp_connectors.cli.run import stop_signals

if TYPE_CHECKING:
    from streamcp_connectors.kafka import Security


def _flag(panel: str, help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


class _Sayer(logging.Handler):
    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self.mask: Callable[[str], str] = str
        self._verbose = verbose

    def emit(self, record: logging.LogRecord) -> None:
        if self._verbose or record.name.startswith("streamcp"):
            say(self.mask(record.getMessage()))


Servers = Annotated[str, _flag("Kafka", "Brokers, separated by commas.", "HOST:PORT")]
Client = Annotated[
    str, _flag("Kafka", "kafka-python or confluent. Default: confluent, if it is installed.", "NAME")
]
ClientConfig = Annotated[Path | None, _flag("Kafka", "TLS, SASL and registry properties.", "FILE")]
StateTopic = Annotated[str, _flag("Kafka", "Default: GROUP-state.", "TOPIC")]
Verbose = Annotated[
    bool, typer.Option("--verbose", help="Show the Kafka client's log too.", rich_help_panel="Operation")
]


@dataclass
class WorkerFlags:
    """Each is a field of `Config`."""

    client: Client = ""
    instance_id: Annotated[
        str | None, _flag("Kafka", "This worker's lasting name. A restart then keeps its partitions.", "NAME")
    ] = None
    state_topic: StateTopic = ""
    dead_letter_topic: Annotated[str, _flag("Kafka", "Default: GROUP-dead-letters.", "TOPIC")] = ""
    monitor_topic: Annotated[
        str | None, _flag("Kafka", "Write a record here for each settled forecast.", "TOPIC")
    ] = None
    repartition: Annotated[
        int | None,
        _flag("Kafka", "Route events by series through N partitions, whatever the inputs' keys.", "N"),
    ] = None
    repartition_topic: Annotated[str, _flag("Kafka", "Default: GROUP-repartition.", "TOPIC")] = ""
    start: Annotated[
        str, _flag("Kafka", "Where a new group begins: earliest, latest, committed or a time.", "WHERE")
    ] = "earliest"
    warm_start: Annotated[
        Path | None, _flag("Kafka", "Saved state for new series. Its settings are the defaults.", "FILE")
    ] = None
    state_dir: Annotated[
        Path | None, _flag("Kafka", "A folder to cache state in, for quick restarts and large fleets.", "DIR")
    ] = None
    budget: Annotated[float, _flag("Kafka", "The memory for series under --state-dir.", "MB")] = 256
    schema_registry: Annotated[
        str | None, _flag("Messages", "Read Avro, Protobuf and JSON Schema with this registry.", "URL")
    ] = None
    key_format: Annotated[str, _flag("Messages", "auto, or integer for Java's binary numbers.", "NAME")] = (
        "auto"
    )
    output_format: Annotated[str, _flag("Messages", "json or avro.", "NAME")] = "json"
    output_timestamp: Annotated[
        str, _flag("Messages", "A record's timestamp: now, or that of its input.", "now|input")
    ] = "now"
    metrics_port: Annotated[int | None, _flag("Operation", "Serve /metrics, /health and /live.", "PORT")] = (
        None
    )
    metrics_host: Annotated[str, _flag("Operation", "The address to serve them on.", "HOST")] = "127.0.0.1"
    session_timeout: Annotated[
        float | None,
        _flag(
            "Operation",
            "A worker that is silent this long loses its partitions. Default: 6, or 45 with --instance-id.",
            "SECONDS",
        ),
    ] = None
    transaction_timeout: Annotated[
        float, _flag("Operation", "The broker aborts a transaction after this long.", "SECONDS")
    ] = 10
    poll_interval: Annotated[
        float, _flag("Operation", "A worker that is stuck this long loses its partitions.", "SECONDS")
    ] = 60
    give_up_after: Annotated[float, _flag("Operation", "Exit after failing this long.", "SECONDS")] = 120
    stop_timeout: Annotated[
        float, _flag("Operation", "How long a stopping worker may spend on snapshots.", "SECONDS")
    ] = 10
    recompute: Annotated[
        bool,
        typer.Option(
            "--recompute",
            help="Accept that this release changes intervals that another sent.",
            rich_help_panel="Operation",
        ),
    ] = False


def kafka(
    worker: WorkerFlags,
    flags: EngineFlags,
    names: NameFlags,
    bootstrap_servers: Servers,
    inputs: Annotated[str, _flag("Kafka", "Topics of forecasts and outcomes.", "TOPIC[,TOPIC]", "--input")],
    output: Annotated[str, _flag("Kafka", "The topic for intervals. It must exist.", "TOPIC")],
    group: Annotated[str, _flag("Kafka", "Workers with one group share the partitions.", "NAME")],
    client_config: ClientConfig = None,
    topic_field: Annotated[
        list[str] | None,
        _flag(
            "Messages",
            "A field's name on one topic. Any name may be a.b, @key or @timestamp.",
            "TOPIC:FIELD=NAME",
        ),
    ] = None,
    print_schemas: Annotated[
        bool,
        typer.Option(
            "--print-schemas", help="Print the Avro output's schemas, and exit.", rich_help_panel="Messages"
        ),
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Read forecasts and outcomes from Kafka, and write each forecast's interval back, exactly once."""
    from streamcp_connectors.kafka import Config, Service

    security, topic_names = _security_and_logging(client_config, verbose), _topic_names(topic_field or [])
    config = Config(
        bootstrap_servers, inputs, output, group, security=security, topic_names=topic_names, **asdict(worker)
    )
    service = Service(config, **flags.keywords(), **names.keywords())
    if print_schemas:
        print(json.dumps(service.output_schemas(), indent=2))
        return
    for number in stop_signals():
        signal.signal(number, lambda *_: service.stop())
    service.run()


def export(
    bootstrap_servers: Servers,
    group: Annotated[str, _flag("Kafka", "The group whose state to save. It may be running.", "NAME")],
    state: Annotated[Path, typer.Option(help="The file to write.", metavar="FILE")],
    client: Client = "",
    client_config: ClientConfig = None,
    state_topic: StateTopic = "",
    series: Annotated[
        list[str] | None,
        typer.Option(help="Save only these. Put a name with a comma in double quotes.", metavar="A,B"),
    ] = None,
    warm_start: Annotated[
        Path | None,
        typer.Option(help="The group's warm start, for series that have had no message.", metavar="FILE"),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Where rarecp's model is, if it has moved.")] = None,
    verbose: Verbose = False,
) -> None:
    """Save a Kafka group's state to a file, for `status`, `update`, `run` or another group's --warm-start."""
    from streamcp.state import is_state_file, lock_state
    from streamcp_connectors import kafka as connector

    security = _security_and_logging(client_config, verbose)
    if state.is_file() and state.stat().st_size and not is_state_file(state):
        raise SettingsError(f"{state} is not a state file, so it is not replaced")
    names = [name for row in csv.reader(series, skipinitialspace=True) for name in row] if series else None
    with lock_state(state):
        count = connector.export_to(
            state,
            bootstrap_servers,
            group,
            client=client,
            state_topic=state_topic,
            security=security,
            model=model,
            series=names,
            warm_start=warm_start,
        )
    say(f"saved {count:,} series to {state}")


def _security_and_logging(client_config: Path | None, verbose: bool) -> "Security":
    from streamcp_connectors.kafka import Security

    sayer = _Sayer(verbose)
    logging.basicConfig(level=logging.INFO, handlers=[sayer])
    security = Security.load(client_config)
    sayer.mask = security.mask
    return security


def _topic_names(assignments: list[str]) -> dict[str, dict[str, list[str]]]:
    names: dict[str, dict[str, list[str]]] = {}
    for assignment in assignments:
        if not (match := re.fullmatch(r"([^:=]+):(\w+)=(.+)", assignment)):
            raise SettingsError(
                f"--topic-field takes TOPIC:FIELD=NAME, such as meters:actual=after.mw, not {assignment!r}"
            )
        topic, field, name = match.groups()
        names.setdefault(topic, {}).setdefault(field, []).append(name)
    return names
