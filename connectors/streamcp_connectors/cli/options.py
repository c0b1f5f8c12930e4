"""The engine's flags, which several commands share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import orjson
import typer

from streamcp.errors import SettingsError
from streamcp_connectors.files.choices import ENTRY_FIELDS


def flag_in(panel: str, *names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


_flag = partial(flag_in, "Engine")
Delay = Annotated[str | None, _flag(help="How long after its time an actual is known.", metavar="24h")]
Timezone = Annotated[
    str | None, _flag(help="Zone of times without one, and of daily cycles.", metavar="ZONE")
]
Utc = Annotated[
    bool, _flag("--utc", help="Times without a zone are UTC; --timezone then only gives the local day.")
]
TimeUnit = Annotated[str | None, _flag(help="Read numeric times as epoch s, ms, us or ns.", metavar="UNIT")]
Missing = Annotated[
    str | None, _flag(help="Actuals that mean there is no reading, or none.", metavar="0,-999")
]


@dataclass(frozen=True)
class EngineFlags:
    """None marks a flag that was not given."""

    method: Annotated[
        str | None,
        _flag(
            help="auto (default), split, aci, dtaci, pid, weighted, normalized, cqr, retrieval, rarecp.",
            metavar="NAME",
        ),
    ] = None
    levels: Annotated[
        str | None, _flag(help="Coverage levels in percent. Default: 90.", metavar="80,90,95")
    ] = None
    quantiles: Annotated[
        str | None, _flag(help="Also give these quantiles, in percent; 1..99 is a run.", metavar="5,50,95")
    ] = None
    paths: Annotated[
        bool, _flag("--paths", help="Also bound the forecasts issued together: their band, total and peak.")
    ] = False
    window: Annotated[int | None, _flag(help="Scores kept for calibration.")] = None
    step: Annotated[
        float | None, _flag(help="ACI's step γ. By default it shrinks under delayed feedback.")
    ] = None
    lowest: Annotated[float | None, _flag("--min", help="No bound goes below this.")] = None
    highest: Annotated[float | None, _flag("--max", help="No bound goes above this.")] = None
    missing: Missing = None
    holidays: Annotated[
        str | None,
        _flag(help="Learn public holidays apart: a region, a file of dates, or none.", metavar="GB-ENG"),
    ] = None
    delay: Delay = None
    timezone: Timezone = None
    utc: Utc = False
    time_unit: TimeUnit = None
    by: Annotated[str | None, _flag(help="Calibrate each time − issued on its own.", metavar="lead")] = None
    signed: Annotated[bool, _flag("--signed", help="Calibrate each side on its own.")] = False
    model: Annotated[Path | None, _flag(help="The file from `streamcp fit`, for rarecp.")] = None
    max_open: Annotated[
        int | None, _flag(help="Open forecasts and waiting outcomes per series. Default: 200000.")
    ] = None
    memory: Annotated[int | None, _flag(help="Settled times remembered per series.")] = None
    max_series: Annotated[int | None, _flag(help="Series past this are refused. Default: 1000000.")] = None
    retire_after: Annotated[
        str | None, _flag(help="Forget a series that is quiet this long.", metavar="30d")
    ] = None
    option: Annotated[
        list[str] | None,
        _flag(help="Any other setting, such as score=aps. May be repeated.", metavar="NAME=VALUE"),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The flags that were given, as `Engine`'s keywords."""
        given = {
            name: value for name, value in vars(self).items() if value is not None and value is not False
        }
        if self.levels is not None:
            try:
                given["levels"] = [float(level.strip(" %")) for level in self.levels.split(",")]
            except ValueError:
                raise SettingsError(f"--levels takes numbers such as 80,90,95, not {self.levels!r}") from None
        limits = given.pop("lowest", None), given.pop("highest", None)
        if limits != (None, None):
            given["limits"] = limits
        for assignment in given.pop("option", ()):
            name, equals, text = assignment.partition("=")
            if not equals:
                raise SettingsError(f"--option takes NAME=VALUE, not {assignment!r}")
            given[name.replace("-", "_")] = _option_value(text)
        return given


def name_flag(help: str, metavar: str = "NAME") -> Any:
    return flag_in("Names in your data", help=help, metavar=metavar)


@dataclass(frozen=True)
class NameFlags:
    """Columns of a table, or fields of an event. None marks a flag that was not given."""

    time: Annotated[
        list[str] | None, name_flag("What a forecast is for. In a file, twice for a date and an hour.")
    ] = None
    forecast: Annotated[list[str] | None, name_flag("The forecast. In a backtest, repeat it to compare.")] = (
        None
    )
    actual: Annotated[str | None, name_flag("What really happened. In JSON, a.b is a nested field.")] = None
    series: Annotated[list[str] | None, name_flag("The series, or 'none'. Repeat it to join several.")] = None
    issued: Annotated[str | None, name_flag("When a forecast was made.")] = None
    horizon: Annotated[str | None, name_flag("Steps ahead, or another label for the lead.")] = None
    group: Annotated[str | None, name_flag("A label to calibrate on its own.")] = None
    context: Annotated[
        list[str] | None, name_flag("A number or category known in advance. May be repeated.")
    ] = None
    rival: Annotated[list[str] | None, name_flag("Another forecast to draw on. May be repeated.")] = None
    threshold: Annotated[str | None, name_flag("A limit, for the chance that the actual exceeds it.")] = None
    capacity: Annotated[str | None, name_flag("Each forecast's ceiling, such as the available power.")] = None
    scale: Annotated[str | None, name_flag("The expected size of the error, for normalized.")] = None
    lower: Annotated[str | None, name_flag("The lower quantile forecast, for cqr.")] = None
    upper: Annotated[str | None, name_flag("The upper quantile forecast, for cqr.")] = None
    weight: Annotated[str | None, name_flag("The likelihood ratio, for weighted.")] = None

    def keywords(self) -> dict[str, Any]:
        """The flags that were given, as `Engine`'s keywords."""
        given = {item.name: getattr(self, item.name) for item in fields(NameFlags)}
        names = {ENTRY_FIELDS.get(flag, flag): value for flag, value in given.items() if value}
        return {"names": names} if names else {}


def moment(text: str | None) -> object:
    """A time as it was typed: a number, or text for the engine to read."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text or "")
    return text


def _option_value(text: str) -> Any:
    try:
        return orjson.loads(text.lower())
    except orjson.JSONDecodeError:
        return text


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of each dataclass parameter as flags, and call the command with the dataclass.

    A field whose name the command uses itself, as `kafka` does `group`, is offered as `--group-field`.
    """
    hints = get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if isinstance(hint, type) and is_dataclass(hint)}
    parameters = [
        parameter.replace(annotation=hints[name])
        for name, parameter in inspect.signature(command).parameters.items()
        if name not in groups
    ]

    def flag_of(field: str) -> str:
        return f"{field}_field" if field in hints else field

    for group in groups.values():
        annotations = get_type_hints(group, include_extras=True)
        parameters += [
            inspect.Parameter(
                flag_of(item.name),
                inspect.Parameter.KEYWORD_ONLY,
                default=item.default,
                annotation=annotations[item.name],
            )
            for item in fields(group)
        ]

    @wraps(command)
    def call(**given: Any) -> None:
        built = {
            name: group(**{item.name: given.pop(flag_of(item.name)) for item in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
