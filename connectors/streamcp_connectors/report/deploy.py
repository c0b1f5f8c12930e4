"""The commands that serve live intervals with a trial's settings."""

import os
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime
from hashlib import sha256
from itertools import pairwise
from typing import Any

import orjson

from streamcp.settings import Settings
from streamcp_connectors.files.choices import ENTRY_FIELDS
from streamcp_connectors.report.history import History
from streamcp_connectors.report.words import shown

_OWN_FLAGS = (
    *("method", "window", "step", "delay", "timezone", "time_unit", "by", "model"),
    *("max_open", "memory", "max_series", "retire_after"),
)
_NAME_FLAGS = {field: flag for flag, field in ENTRY_FIELDS.items()}
_STATE, _EVENTS = "streamcp.state", "events.jsonl"
_KAFKA = "--bootstrap-servers localhost:9092 --input forecasts,actuals --output intervals --group streamcp"


def commands_for(history: History, arguments: Sequence[str]) -> dict[str, str] | None:
    """None for bounds that another tool made."""
    if history.engine is None:
        return None
    last = history.trial.replayed.rows.tail(1000).write_csv()
    return commands(history.engine.settings, arguments, history.trial.model, f"{history.count} {last}")


def commands(
    settings: Settings, arguments: Sequence[str] = (), model: str = "forecast", data: str = ""
) -> dict[str, str]:
    """Given the `arguments` that read the history's files, the service starts calibrated on them.

    Its state is then named after those, the settings and a sample of the `data`. So the commands may be
    pasted again, and another report's do not carry on from this one's state.
    """
    defaults = Settings.of(method=settings.method).keywords()
    unsaid = ("monitor", "sum_limits", *["names"] * bool(arguments))  # The arguments name the columns.
    keywords = {
        name: value
        for name, value in settings.keywords().items()
        if name in ("method", "levels") or (name not in unsaid and value != defaults.get(name))
    }
    flags = _command_line(word for name, value in keywords.items() for word in _flag(name, value))
    if not arguments:
        parameters = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        return {
            "shell": f"touch {_EVENTS} &&\nstreamcp run {flags} --state {_STATE} {_EVENTS}",
            "update": f"streamcp update today.csv {flags} --state {_STATE} --out intervals.csv",
            "kafka": f"streamcp kafka {flags} {_KAFKA}",
            "python": f"import streamcp\nengine = streamcp.Engine({parameters})",
        }
    files = _command_line(arguments if model == "forecast" else _with_one_forecast(arguments, model))
    state = f"streamcp-{sha256(f'{files} {flags} {data}'.encode()).hexdigest()[:6]}.state"
    return {
        "shell": f"test -e {state} ||\nstreamcp backtest {files} {flags} --state {state} &&\n"
        f"touch {_EVENTS} && streamcp run --state {state} {_EVENTS}",
        "update": f"streamcp update today.csv --state {state} --out intervals.csv",
        "kafka": f"streamcp kafka --warm-start {state} {_KAFKA}",
        "python": f'import streamcp\nengine = streamcp.Engine.load("{state}")',
    }


def _with_one_forecast(arguments: Sequence[str], model: str) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if word == "--forecast":
            next(words)
        else:
            kept.append(word)
    return [*kept, "--forecast", model]


def _command_line(words: Iterable[str]) -> str:
    """A pasted control character acts on the terminal even between quotes, so such a word is spelt in hex."""
    return " ".join(
        shlex.quote(word)
        if word.isprintable()
        else "$'\\x" + os.fsencode(word).hex(" ").replace(" ", "\\x") + "'"
        for word in words
    )


def _flag(name: str, value: Any) -> list[str]:
    if name in ("levels", "quantiles"):
        is_run = len(value) > 3 and tuple(value) == tuple(range(int(value[0]), int(value[-1]) + 1))
        return [
            f"--{name}",
            f"{value[0]}..{value[-1]}" if is_run and name == "quantiles" else ",".join(map(str, value)),
        ]
    if name == "holidays":
        return ["--holidays", value if isinstance(value, str) else ",".join(value)]
    if name == "missing":
        return ["--missing", ",".join(map(_text, value))]
    if name == "names":
        return [
            word
            for field, columns in value.items()
            for column in ([columns] if isinstance(columns, str) else columns)
            for word in (f"--{_NAME_FLAGS.get(field, field)}", column)
        ]
    if name == "limits":
        sides = zip(("--min", "--max"), value, strict=True)
        return [word for flag, limit in sides if limit is not None for word in (flag, _text(limit))]
    if name in ("signed", "paths", "utc"):
        return [f"--{name}"]
    if name in _OWN_FLAGS:
        return [f"--{name.replace('_', '-')}", _text(value)]
    return ["--option", f"{name}={_text(value)}"]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode().removesuffix(".0")


def sample_events(history: History, arguments: Sequence[str]) -> str:
    """One of the user's own rows as a forecast and its outcome, to show what the service must be sent."""
    if not history.count or history.is_sets:
        return ""
    row = history.rows.row(len(history.scored) - 1 - int(history.scored[::-1].argmax()), named=True)
    capacity = dict(pairwise(arguments)).get("--capacity", history.capacity_name)
    row[capacity] = row.get("capacity")

    def event(*names: str) -> str:
        fields = {name: row[name] for name in names if row.get(name) not in (None, "")}
        plain = {name: _plain(value) for name, value in fields.items()}
        return orjson.dumps(plain, default=str).decode()

    return "\n".join(
        (
            event("series", "time", "issued", "horizon", "group", "forecast", capacity),
            event("series", "time", "actual"),
        )
    )


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return shown(value) if isinstance(value, str) else value
