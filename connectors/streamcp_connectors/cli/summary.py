"""A backtest's summary, as a table for people and as JSON for scripts."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import orjson

from streamcp_connectors.stdout import while_read

if TYPE_CHECKING:
    import polars as pl

    from streamcp.errors import EventError

HEADINGS = {"model": "forecast", "winkler": "Winkler"}


class Summarised(Protocol):
    @property
    def summary_table(self) -> "pl.DataFrame": ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def refusals(self) -> Sequence["EventError"]: ...
    @property
    def refused(self) -> int:
        """A large backtest lists only the first of its refusals."""


def print_summary(result: Summarised, stderr: bool = False) -> None:
    """Coverage, width, Winkler score and unbounded share for each method and level, then the notes."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # Names come from the user's data, so nothing is read as markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
    summary = result.summary_table.sort("level", maintain_order=True)
    decimals = _decimals([value for value in summary["width"] if value])
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in summary.columns:
        is_text = name in ("model", "method")
        table.add_column(
            HEADINGS.get(name, name),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=name != "model",
        )
    levels = summary.partition_by("level", maintain_order=True)
    for rows in levels:
        for row in rows.iter_rows(named=True):
            table.add_row(
                *(_printable(_cell(name, value, decimals), console.encoding) for name, value in row.items())
            )
        if rows.height > 1 and rows is not levels[-1]:
            table.add_row()
    console.print(table)
    for note in (*_remarks(result), *result.notes):
        console.print(_printable(note, console.encoding))


def print_json(result: Summarised, **more: Any) -> None:
    refusals = [str(error) for error in result.refusals]
    content = {
        "summary": result.summary_table.to_dicts(),
        "notes": result.notes,
        "refused": result.refused,
        "refusals": refusals,
        **more,
    }
    write_json(content)


def write_json(content: Any) -> None:
    with while_read():
        sys.stdout.flush()
        sys.stdout.buffer.write(orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _remarks(result: Summarised) -> list[str]:
    summary, remarks = result.summary_table, []
    if not summary["scored"].sum():
        remarks.append(
            "No row is left to score: train on earlier rows only, with `streamcp fit --first 50%`."
            if "rarecp" in summary["method"]
            else "Nothing was scored: no forecast has an actual."
        )
    elif summary["width"].null_count():
        remarks.append("Where there is no width, every interval was unbounded: more history is needed.")
    elif summary["winkler"].null_count() == summary.height:
        remarks.append("Width is the mean number of labels in a set.")
    else:
        remarks.append("The Winkler score is the width plus a penalty for misses; lower is better.")
    if count := result.refused:
        remarks.append(f"Refused: {count:,} {'row' if count == 1 else 'rows'}.")
    return remarks


def _decimals(widths: list[float]) -> int:
    """Enough for four digits of the narrowest."""
    return max(0, 3 - math.floor(math.log10(min(map(abs, widths))))) if widths else 0


def _cell(name: str, value: Any, decimals: int) -> str:
    if value is None:
        return "-"
    if name in ("width", "winkler"):
        return f"{value:,.{decimals}f}" if decimals < 9 and value < 1e15 else f"{value:.3e}"
    layouts = {"level": "{:g}%", "scored": "{:,}", "coverage": "{:.1%}", "unbounded": "{:.1%}"}
    return layouts.get(name, "{}").format(value)


def _printable(text: str, encoding: str) -> str:
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)
