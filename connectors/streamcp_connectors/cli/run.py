"""`streamcp run`."""

import gc
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import EngineFlags, NameFlags
from streamcp_connectors.cli.resuming import changes_to
from streamcp_connectors.stdout import discard


def stop_signals() -> list[int]:
    """Those after which to save and stop. Under nohup, a hangup stays ignored."""
    hangup = getattr(signal, "SIGHUP", None)
    return [
        signal.SIGINT,
        signal.SIGTERM,
        *([hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []),
    ]


def run(
    flags: EngineFlags,
    names: NameFlags,
    file: Annotated[Path, typer.Argument(help="Events, one JSON object a line; - is standard input.")] = Path(
        "-"
    ),
    state: Annotated[
        Path | None, typer.Option(help="Resume from this file if it exists, and save to it.")
    ] = None,
    save_every: Annotated[float, typer.Option(min=0, help="Seconds between saves of --state.")] = 10.0,
    budget: Annotated[
        int,
        typer.Option(min=1, help="Megabytes of series in memory; the others wait in --state.", metavar="MB"),
    ] = 2000,
    rejects: Annotated[
        Path | None, typer.Option(help="Append each refused line to this file, with its cause.")
    ] = None,
    monitor: Annotated[
        Path | None, typer.Option(help="Append a record for each settled forecast to this file.")
    ] = None,
    reply: Annotated[
        bool, typer.Option("--reply", help="Answer every line with one line, outcomes and refusals included.")
    ] = False,
) -> None:
    """Read forecasts and outcomes as JSON Lines, and write each forecast's interval as it comes."""
    from streamcp.engine import Engine, open_state
    from streamcp.state import is_state_file, lock_state
    from streamcp_connectors.pipe import Pipe, write_lines

    paths = [path.resolve() for path in (file, state, rejects, monitor) if path and not path.is_char_device()]
    if len(set(paths)) < len(paths):
        raise SettingsError("the input, --state, --rejects and --monitor must be different files")
    for flag, path in (("--rejects", rejects), ("--monitor", monitor)):
        if path and is_state_file(path):
            raise SettingsError(f"{flag} {path} would damage a saved state; choose another name")
    if file.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise SettingsError(f"{file} is a table, and run reads JSON Lines; use streamcp update")
    with ExitStack() as files:
        if state:
            files.enter_context(lock_state(state))
        source = sys.stdin.buffer if str(file) == "-" else files.enter_context(file.open("rb"))
        keywords = {**flags.keywords(), **names.keywords(), "monitor": monitor is not None}
        if state and not state.is_char_device():
            opened = open_state(state, changes_to(state, keywords), budget=budget * 10**6)
            engine: Engine = files.enter_context(closing(opened))
        else:
            engine = Engine(**keywords)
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
        pipe = Pipe(engine, source.fileno(), out, refuse, monitored, state, save_every, is_file, reply)
        if skipped := pipe.skip_done_lines():
            say(f"resuming {file} after line {skipped}")
        for number in stop_signals():
            signal.signal(number, lambda *_: setattr(pipe, "stopping", True))
        gc.freeze()  # Numba leaves many long-lived objects, which every collection would walk again.
        try:
            if not pipe.run():
                say(f"stopped after line {pipe.lines}" + (f"; state saved to {state}" if state else ""))
        except OSError as error:
            if not is_file:  # A file can be read again from the last save. A pipe cannot.
                pipe.save(ended=False)
            if not isinstance(error, BrokenPipeError):
                raise
            discard(sys.stdout)
            raise typer.Exit(2) from None
        if engine.counts.refused > refused_before:
            raise typer.Exit(1)
