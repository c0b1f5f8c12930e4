"""The flags that say how to read a file, for the commands that take files."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from streamcp_connectors.files import Choices


def _column(help: str) -> Any:
    return typer.Option(help=help, metavar="COL", rich_help_panel="Columns", show_default=False)


def _format(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Format", show_default=False)


@dataclass(frozen=True)
class FileFlags:
    """None marks a flag that was not given."""

    time: Annotated[list[str] | None, _column("What a forecast is for. Twice for a date and an hour.")] = None
    forecast: Annotated[list[str] | None, _column("The forecast. Repeat it to compare several.")] = None
    actual: Annotated[str | None, _column("What really happened.")] = None
    series: Annotated[list[str] | None, _column("The series' name. Repeat it to join several.")] = None
    issued: Annotated[str | None, _column("When a forecast was made.")] = None
    issued_at: Annotated[
        str | None,
        typer.Option(
            help="When forecasts were made, if no column says: '10:00 day before', '3h before' or 'none'.",
            metavar="RULE",
            rich_help_panel="Columns",
            show_default=False,
        ),
    ] = None
    horizon: Annotated[str | None, _column("Steps ahead, or another label for the lead.")] = None
    group: Annotated[str | None, _column("A label to calibrate on its own.")] = None
    context: Annotated[list[str] | None, _column("A number known in advance. May be repeated.")] = None
    rival: Annotated[list[str] | None, _column("Another forecast to draw on. May be repeated.")] = None
    threshold: Annotated[str | None, _column("A limit, for the chance that the actual exceeds it.")] = None
    scale: Annotated[str | None, _column("The expected size of the error, for normalized.")] = None
    lower: Annotated[str | None, _column("The lower quantile forecast, for cqr.")] = None
    upper: Annotated[str | None, _column("The upper quantile forecast, for cqr.")] = None
    weight: Annotated[str | None, _column("The likelihood ratio, for weighted.")] = None
    day_first: Annotated[
        bool | None, _format("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None
    utc: Annotated[
        bool | None,
        _format("--utc", help="Times without a zone are UTC, and --timezone gives the local day."),
    ] = None
    decimal: Annotated[str | None, _format(help="The decimal mark, '.' or ','.", metavar="MARK")] = None
    separator: Annotated[
        str | None, _format(help="What separates cells; 'tab' for tabs.", metavar="CHAR")
    ] = None
    encoding: Annotated[str | None, _format(help="If not UTF-8, such as cp1252.", metavar="NAME")] = None
    sheet: Annotated[str | None, _format(help="The workbook's sheet to read.", metavar="NAME")] = None

    def choices(self) -> Choices:
        given: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in vars(self).items()
            if value is not None
        }
        if self.separator in ("tab", "\\t"):
            given["separator"] = "\t"
        return Choices(**given)
