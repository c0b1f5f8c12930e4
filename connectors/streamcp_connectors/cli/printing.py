"""Tables for people and JSON for scripts, in which the user's text stays text."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from streamcp_connectors.stdout import while_read

if TYPE_CHECKING:
    from rich.console import Console


def plain_console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
    return console


def print_table(
    console: "Console", headings: Sequence[str], rows: Iterable[Sequence[str]], texts: int
) -> None:
    """The first `texts` columns are aligned left. Only the very first may wrap."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(
            heading, justify="left" if place < texts else "right", overflow="fold", no_wrap=place > 0
        )
    for row in rows:
        table.add_row(*(printable(cell, console.encoding) for cell in row))
    console.print(table)


def write_json(content: Any) -> None:
    with while_read():
        sys.stdout.flush()
        sys.stdout.buffer.write(orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def decimals_for(values: Iterable[float | None]) -> int:
    """Enough for four digits of the smallest."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    return max(0, 3 - math.floor(math.log10(min(sizes)))) if sizes else 0


def number(value: float, decimals: int) -> str:
    return f"{value:,.{decimals}f}" if decimals < 9 and value < 1e15 else f"{value:.3e}"


def printable(text: str, encoding: str) -> str:
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)
