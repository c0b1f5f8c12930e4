"""`streamcp status`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.options import moment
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


def status(
    state: Annotated[Path, typer.Option(help="A saved state. It may be in use.", show_default=False)],
    series: Annotated[
        list[str] | None, typer.Argument(help="Only these.", metavar="[SERIES]...", show_default=False)
    ] = None,
    now: Annotated[
        str | None,
        typer.Option(
            help="Judge staleness as of this time, or 'now', and not only by the events' times.",
            metavar="TIME",
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many series the table shows.")] = 30,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every series, as a list of objects.")
    ] = False,
) -> None:
    """Say how each series of a saved state is doing, worst first.

    The exit status is 1 if any is stale or has low coverage.
    """
    from streamcp.engine import read_status
    from streamcp.settings import nearest_to_90
    from streamcp_connectors.files.sheet import listed

    table = read_status(state, datetime.now(UTC) if now == "now" else moment(now))
    if series:
        if unknown := [name for name in series if name not in table["series"]]:
            raise SettingsError(f"{state} has no series {listed(unknown)}")
        table = table.filter(table["series"].is_in(series))
    if as_json:
        write_json(table.to_dicts())
    else:
        names = [name.removeprefix("recent_width_") for name in table.columns if "width" in name]
        levels = {float(name): name for name in names}
        _print(table, top, levels[nearest_to_90(levels)])
    if table["status"].is_in(["stale", "low_coverage"]).any():
        raise typer.Exit(1)


def _print(table: "pl.DataFrame", top: int, level: str) -> None:
    from streamcp_connectors.files.sheet import listed

    shown, console = table.head(top), plain_console()
    console.width = 1000  # A terminal's own wrapping is easier to read than squeezed columns.
    coverage, width = f"recent_coverage_{level}", f"recent_width_{level}"
    headings = {
        "series": "series",
        "status": "status",
        "last_forecast": "last forecast",
        "last_actual": "last actual",
        "open": "open",
        "learned": "learned",
        coverage: "coverage",
        width: "width",
        "recent_revisions": "revised",
        "last_drift": "last drift",
    }

    def cell(name: str, value: Any) -> str:
        if value is None:
            return "-"
        if isinstance(value, datetime):
            return value.replace(tzinfo=None).isoformat(" ", "seconds" if value.second else "minutes")
        if name == "series":
            return (value if len(value) <= 60 else value[:57] + "...") or "(no name)"
        if name == width:
            return number(value, decimals_for([value]))
        return (
            f"{value:.0%}"
            if name == coverage
            else f"{value:,}"
            if name in ("open", "learned")
            else str(value)
        )

    rows = [[cell(name, row[name]) for name in headings] for row in shown.iter_rows(named=True)]
    if rows:
        print_table(console, list(headings.values()), rows, texts=2)
    counts = table.group_by("status", maintain_order=True).len().rows()
    tally = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts)
    console.print(f"{table.height:,} series: {tally}." if rows else "The state has no series yet.")
    if provisional := table.filter("provisional")["series"].to_list():
        names = printable(listed(provisional, 5), console.encoding)
        console.print(f"The latest readings of {names} are treated as provisional, until they are final.")
    if table.height > top:
        console.print(f"These are the worst {top:,}. For others, name them, or give --top or --json.")
    if rows:
        zone = getattr(table["last_forecast"].dtype, "time_zone", None)
        times = f" Times are in {zone}." if zone else ""
        console.print(f"Coverage and width (at {level}%) and revisions are recent ones.{times}")
