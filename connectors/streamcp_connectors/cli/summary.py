"""A backtest's summary, as a table for people and as JSON for scripts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from streamcp_connectors.cli.messages import counted
from streamcp_connectors.cli.printing import (
    decimals_for,
    number,
    plain_console,
    print_table,
    printable,
    write_json,
)

if TYPE_CHECKING:
    import polars as pl

    from streamcp.errors import EventError

HEADINGS = {
    "model": "forecast",
    "winkler": "Winkler",
    "sure_hits": "sure hits",
    "coverage_of_rest": "of the rest",
}
HEADINGS |= {f"{name}_coverage": name for name in ("band", "total", "peak")}
MEANINGS = {
    "stale": "Stale forecasts were made when their series had gone much longer than usual without an actual.",
    "pinball": "The pinball loss is the mean over the quantiles; lower is better.",
    "sure_hits": "Sure hits, such as solar output at night, flatter the coverage. The rest's is beside them.",
    "paths": "Band, total and peak are the shares of paths for which each held.",
}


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
    from streamcp.backtesting import summary_texts

    console, decimals = plain_console(stderr), decimals_for(result.summary_table["width"])
    summary = summary_texts(
        result.summary_table, lambda name, value: number(value, decimals + (name == "pinball"))
    )
    names = [name for name in summary.columns if name in ("model", "method", "level")]
    further = summary.columns[summary.columns.index("unbounded") + 1 :]
    # Side by side, all would not fit a terminal.
    for columns in (
        [name for name in summary.columns if name not in further],
        *([names + further] if further else []),
    ):
        rows: list[Sequence[str]] = []
        for level in summary[columns].partition_by("level", maintain_order=True):
            rows += [[]] if rows and level.height > 1 else []
            rows += level.rows()
        print_table(console, [HEADINGS.get(name, name) for name in columns], rows, texts=len(names) - 1)
    for note in (*_remarks(result), *(MEANINGS[name] for name in further if name in MEANINGS), *result.notes):
        console.print(printable(note, console.encoding))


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
        remarks.append(f"Refused: {counted(count, 'row')}.")
    return remarks
