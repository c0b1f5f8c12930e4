"""`streamcp run`."""

import gc
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import EngineFlags


def run(
    flags: EngineFlags,
    file: Annotated[Path, typer.Argument(help="Events, one JSON object a line; - is standard input.")] = Path(
        "-"
    ),
    state: Annotated[
        Path | None, typer.Option(help="Resume from this file if it exists, and save to it.")
    ] = None,
    save_every: Annotated[float, typer.Option(min=0, help="Seconds between saves of --state.")] = 10.0,
    rejects: Annotated[
        Path | None, typer.Option(help="Append each refused line to this file, with its cause.")
    ] = None,
    monitor: Annotated[
        Path | None, typer.Option(help="Append a record for each settled forecast to this file.")
    ] = None,
) -> None:
    """Read forecasts and outcomes as JSON Lines, and write each forecast's interval as it comes."""
    from streamcp.engine import Engine
    from streamcp_connectors.pipe import Pipe, write_lines

    paths = [path.resolve() for path in (file, state, rejects, monitor) if path and not path.is_char_device()]
    if len(set(paths)) < len(paths):
        raise SettingsError("the input, --state, --rejects and --monitor must be different files")
    if state and not state.resolve().parent.is_dir():
        raise SettingsError(f"--state {state}: the folder does not exist")
    with ExitStack() as files:
        source = sys.stdin.buffer if str(file) == "-" else files.enter_context(file.open("rb"))
        keywords = {**flags.keywords(), "monitor": monitor is not None}
        engine = Engine.load(state, **keywords) if state and state.exists() else Engine(**keywords)
        rejected, monitored = (
            files.enter_context(path.open("ab")) if path else None for path in (rejects, monitor)
        )
        refused_before = engine.counts.refused

        def refuse(number: int, cause: str, line: bytes) -> None:
            say(f"line {number}: {cause}")
            if rejected:
                write_lines(
                    rejected, [{"line": number, "cause": cause, "text": line.decode(errors="replace")}]
                )

        is_file = source is not sys.stdin.buffer and file.is_file()
        # Under PYTHONUNBUFFERED, sys.stdout.buffer drops the rest of a write that a signal interrupts.
        out = files.enter_context(open(sys.stdout.fileno(), "wb", closefd=False))
        pipe = Pipe(engine, source.fileno(), out, refuse, monitored, state, save_every, is_file)
        if skipped := pipe.skip_done_lines():
            say(f"resuming {file} after line {skipped}")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(pipe, "stopping", True))
        gc.freeze()  # Numba leaves many long-lived objects, which every collection would walk again.
        try:
            if not pipe.run():
                say(f"stopped after line {pipe.lines}" + (f"; state saved to {state}" if state else ""))
        except BrokenPipeError:
            if not is_file:  # A file can be read again from the last save. A pipe cannot.
                pipe.save(ended=False)
            os.dup2(
                os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
            )  # Or Python's last flush fails too.
            raise typer.Exit(2) from None
    if engine.counts.refused > refused_before:
        raise typer.Exit(1)
