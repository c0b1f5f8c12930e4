"""`streamcp score`."""

from pathlib import Path
from typing import Annotated

import typer

from streamcp_connectors.cli.backtest import Outputs
from streamcp_connectors.cli.file_options import FileFlags, Files
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import EngineFlags, Missing, TimeUnit, Timezone, Utc, flag_in, moment
from streamcp_connectors.cli.progress import progress_bar
from streamcp_connectors.cli.reading import print_columns, print_refusals
from streamcp_connectors.cli.summary import print_json, print_summary


def score(
    files: Files,
    columns: FileFlags,
    start: Annotated[
        str | None, flag_in("Scope", "--from", help="The first time to score.", metavar="TIME")
    ] = None,
    end: Annotated[
        str | None, flag_in("Scope", "--to", help="The last; a date is the whole day.", metavar="TIME")
    ] = None,
    levels: Annotated[
        str | None,
        flag_in(
            "Scope", help="Only these levels, or the one that the headers leave unsaid.", metavar="80,90"
        ),
    ] = None,
    report: Annotated[
        Path | None, flag_in("Results", help="Write an HTML page with the verdict and charts.")
    ] = None,
    as_json: Annotated[bool, flag_in("Results", "--json", help="Print the summary as JSON.")] = False,
    timezone: Timezone = None,
    utc: Utc = False,
    time_unit: TimeUnit = None,
    missing: Missing = None,
) -> None:
    """Say how well intervals held that were already sent, by streamcp or any other tool.

    Give the files of intervals, and those with the actuals if they are others. Nothing is recomputed.
    """
    from streamcp.settings import Settings
    from streamcp_connectors.files import load
    from streamcp_connectors.files.columns.roles import ONLY_BOUNDS
    from streamcp_connectors.files.scoring import score_loaded

    Outputs(report=report).check(files)
    flags = EngineFlags(levels=levels, timezone=timezone, utc=utc, time_unit=time_unit, missing=missing)
    keywords = flags.keywords() | {"start": moment(start), "end": moment(end)}
    with progress_bar("Reading"):
        loaded = load(
            files,
            columns.choices(utc),
            timezone=timezone,
            time_unit=time_unit,
            inputs=[ONLY_BOUNDS],
            missing=Settings.of(missing=missing).missing,
            assume_day_ahead=False,
        )
    print_columns(loaded)
    result = score_loaded(loaded, **keywords)
    print_refusals(result.refusals, result.refused)
    if as_json:
        print_json(result, columns=loaded.columns)
    else:
        print_summary(result)
    if report:
        result.report(report)
        say(f"wrote {report}")
    if result.refused:
        raise typer.Exit(1)
