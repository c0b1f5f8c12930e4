"""The `streamcp` program."""

import atexit
import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from streamcp.errors import StreamcpError
from streamcp_connectors.cli.backtest import backtest
from streamcp_connectors.cli.compile import compile
from streamcp_connectors.cli.demo import demo
from streamcp_connectors.cli.drop import drop
from streamcp_connectors.cli.fit import fit
from streamcp_connectors.cli.kafka import export, kafka
from streamcp_connectors.cli.messages import announce_compiling, say, show_warnings_plainly
from streamcp_connectors.cli.options import with_flag_groups
from streamcp_connectors.cli.retract import retract
from streamcp_connectors.cli.run import run
from streamcp_connectors.cli.score import score
from streamcp_connectors.cli.status import status
from streamcp_connectors.cli.undo import undo
from streamcp_connectors.cli.update import update

# Tracebacks stay plain, since Typer's own can show local variables, and those can hold secrets.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo,
    backtest,
    score,
    update,
    run,
    kafka,
    export,
    status,
    retract,
    drop,
    undo,
    fit,
    compile,
):
    app.command()(with_flag_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"streamcp {version('streamcp')}")
        raise typer.Exit


@app.callback()
def _start(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Calibrated intervals around the forecasts that you already have. Try `streamcp demo`."""
    show_warnings_plainly()
    announce_compiling()


def main() -> None:
    gc.set_threshold(100_000)  # Importing, compiling and batches make many objects and few cycles.
    atexit.register(gc.freeze)  # Or the last collection walks them all, for up to a second.
    try:
        app(prog_name="streamcp")
    except StreamcpError as error:
        say(str(error))
        sys.exit(2)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
    except MemoryError:
        say("out of memory; see docs/sizing.md for what a series needs")
        sys.exit(2)
