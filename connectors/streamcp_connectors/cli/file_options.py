"""The flags that say how to read a file, for the commands that take files."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.options import NameFlags, flag_in, name_flag
from streamcp_connectors.files import Choices

if TYPE_CHECKING:
    from streamcp_connectors.files.memory import Sums

_WEIGHTED = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*\*\s*(.+)")
Files = Annotated[
    list[Path],
    typer.Argument(
        help="CSV, TSV, Excel, Parquet, Feather or JSON, compressed or not; - is standard input.",
        metavar="FILE...",
        show_default=False,
    ),
]
SumFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--sum",
        help="Add the sum of these series as a series of its own; 0.4*A weights one, and NAME=* sums all."
        " May be repeated.",
        metavar="NAME=A,B",
        show_default=False,
    ),
]


def parse_sums(flags: list[str] | None) -> "Sums":
    sums: Sums = {}
    for text in flags or ():
        name, _, listed = map(str.strip, text.partition("="))
        members = [member.strip() for member in listed.split(",")]
        if not name or not all(members) or name in sums:
            raise SettingsError(
                f"--sum takes a new name and its members, as in total=A,B, 'mix=0.4*A,1.2*B' or 'total=*',"
                f" not {text!r}"
            )
        terms = [found.groups() if (found := _WEIGHTED.fullmatch(each)) else (1, each) for each in members]
        weights = {str(member): float(weight) for weight, member in terms}
        if len(weights) < len(set(terms)):
            raise SettingsError(f"--sum gives one member of {name} two weights")
        sums[name] = "*" if members == ["*"] else members if set(weights) == set(members) else weights
    return sums


_format = partial(flag_in, "Format")


@dataclass(frozen=True)
class FileFlags(NameFlags):
    """None marks a flag that was not given."""

    issued_at: Annotated[
        str | None,
        name_flag(
            "When forecasts were made, if no column says: '10:00 day before', '3h before' or 'none'.", "RULE"
        ),
    ] = None
    where: Annotated[
        list[str] | None, name_flag("Keep only these rows, as in fuel=WIND. May be repeated.", "COLUMN=VALUE")
    ] = None
    aggregate: Annotated[
        str | None,
        name_flag("If forecasts and actuals differ in step: sum or mean of the finer, or none.", "HOW"),
    ] = None
    forecast_factor: Annotated[
        float | None, name_flag("Multiply the forecasts by this, into the actuals' unit.", "1000")
    ] = None
    date: Annotated[
        str | None,
        _format(
            help="The day of a file with only times of day; 'name' if its name has it.", metavar="2024-03-01"
        ),
    ] = None
    day_first: Annotated[
        bool | None, _format("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None
    decimal: Annotated[str | None, _format(help="The decimal mark, '.' or ','.", metavar="MARK")] = None
    separator: Annotated[
        str | None, _format(help="What separates cells; 'tab' for tabs.", metavar="CHAR")
    ] = None
    encoding: Annotated[str | None, _format(help="If not UTF-8, such as cp1252.", metavar="NAME")] = None
    sheet: Annotated[str | None, _format(help="The workbook's sheet to read.", metavar="NAME")] = None

    def choices(self, utc: bool = False) -> Choices:
        given: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in vars(self).items()
            if value is not None
        }
        if self.separator in ("tab", "\\t"):
            given["separator"] = "\t"
        return Choices(**given, utc=utc or None)
