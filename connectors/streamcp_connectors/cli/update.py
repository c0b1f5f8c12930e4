"""`streamcp update`."""

from contextlib import ExitStack, closing
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import SettingsError, StreamcpError
from streamcp_connectors.cli.file_options import FileFlags, Files, SumFlag, parse_sums
from streamcp_connectors.cli.messages import counted, say
from streamcp_connectors.cli.options import EngineFlags
from streamcp_connectors.cli.reading import print_columns, print_refusals
from streamcp_connectors.cli.resuming import changes_to

if TYPE_CHECKING:
    import polars as pl

    from streamcp.engine import OpenEngine
    from streamcp.state import Header
    from streamcp_connectors.files import Choices, Loaded

_UPDATE = "update with "


class _Run(Enum):
    """Whether a run's data was taken before, and whether it comes with new flags."""

    NEW, LATEST, LATEST_WITH_FLAGS, EARLIER, EARLIER_WITH_FLAGS = range(5)


_LATEST = _Run.LATEST, _Run.LATEST_WITH_FLAGS  # These start from the state as it was before that run.
_EARLIER = _Run.EARLIER, _Run.EARLIER_WITH_FLAGS
_UNSAVED = _Run.LATEST, _Run.EARLIER


def update(
    files: Files,
    state: Annotated[
        Path,
        typer.Option(help="The engine to carry on, and save. It is started if absent.", show_default=False),
    ],
    columns: FileFlags,
    flags: EngineFlags,
    out: Annotated[
        Path,
        typer.Option(help="The intervals, as .parquet, .csv, .tsv, .jsonl or .xlsx; - is CSV on stdout."),
    ] = Path("-"),
    sums: SumFlag = None,
    monitor: Annotated[
        bool, typer.Option("--monitor", help="Watch for drift, and add each settled row's verdict.")
    ] = False,
    like: Annotated[
        list[str] | None,
        typer.Option(
            help="Start a new series with another's calibration. May be repeated.", metavar="NEW=OLD"
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Apply data that was taken before, to overrule what came since.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write the table and the notes, and leave the state as it is.")
    ] = False,
) -> None:
    """The morning job: take new forecasts, new actuals or both, and write the forecasts' intervals.

    The state remembers the first run's columns, formats and flags. Running a morning again changes nothing.
    """
    from streamcp.engine import SMALL_BUDGET, fleet_of, health, open_state
    from streamcp.settings import Settings
    from streamcp.state import lock_state, read_header
    from streamcp_connectors.cli.morning_notes import Outcome, contradictions
    from streamcp_connectors.files import updating
    from streamcp_connectors.files.memory import Memory
    from streamcp_connectors.files.sheet import listed
    from streamcp_connectors.files.writing import check_destination, format_of

    to_stdout, new_sums, likes = str(out) == "-", parse_sums(sums), _parse_likes(like or [])
    keywords = flags.keywords() | ({"monitor": True} if monitor else {})
    check_destination("--state", state, files)
    if not to_stdout:
        if out.resolve() == state.resolve():
            raise SettingsError("--out and --state must be different files")
        check_destination("--out", out, files)
        format_of(out)
    with lock_state(state), ExitStack() as opened:
        keywords = changes_to(state, keywords)
        saved = read_header(state, keywords) if state.exists() else None
        loaded, changes = _read(files, saved, columns.choices(flags.utc), keywords)
        memory, settings = (Memory.of(saved), saved.settings) if saved else (Memory(), Settings.of(**changes))
        data = updating.Data.of(loaded, settings, saved.series if saved else [])
        adds = bool(new_sums.keys() - memory.sums.keys() or likes.items() - memory.likes.items())
        run = _kind_of_run(saved, memory.digests, data.digest, adds, again) if saved else _Run.NEW

        def open_for(action: str, instead_of_last: bool = False) -> "OpenEngine":
            opened.close()
            engine = open_state(
                state, changes, budget=SMALL_BUDGET, action=action, instead_of_last=instead_of_last
            )
            return opened.enter_context(closing(engine))

        engine = open_for(_UPDATE + listed([file.name for file in files], 3), run in _LATEST)
        if run in _LATEST:
            new_sums, likes = memory.sums | new_sums, memory.likes | likes
        updating.start_alike(engine, likes)
        before, counts = health(fleet_of(engine)), engine.counts
        morning = updating.update(engine, data, new_sums, before)
        print_refusals(morning.refusals, len(morning.refusals))
        outcome = Outcome(morning, before, health(fleet_of(engine)), counts, engine.counts, engine.settings)
        contradicted = contradictions(outcome, engine, state) if run in _EARLIER else {}
        if run is _Run.EARLIER_WITH_FLAGS:  # Its data could undo later revisions, so it is not saved.
            engine = open_for("change of flags")
        _write(morning.intervals, out, engine, state, saves=not dry_run and run not in _UNSAVED)

    written = f"wrote {counted(morning.intervals.height, 'interval')}" + ("" if to_stdout else f" to {out}")
    if not saved:
        say(f"{'would start' if dry_run else 'started'} a new state, since {state} did not exist")
    if run is _Run.LATEST_WITH_FLAGS:
        say("this was the last run's data, which is taken anew under the new flags")
    if run in _UNSAVED:
        say(f"{written}; this data was taken before, so {state} is unchanged")
    elif run is _Run.EARLIER_WITH_FLAGS:
        say(f"{written}; this data was taken before, so the new flags hold only for later runs")
    else:
        say(f"{written}; {outcome.learned()}")
        if concerns := outcome.concerns(names_new_series=bool(saved)):
            say(f"needs attention: {'; '.join(concerns)}")
    if contradicted:
        say(
            f"needs attention: the state has since taken other values for "
            f"{counted(sum(contradicted.values()), 'actual')} of {listed(list(contradicted), 3)}; "
            "if these files are the right ones, add --again"
        )
    if dry_run and run not in _UNSAVED:
        say(f"this was a dry run, so {state} is unchanged")
    if morning.refusals or contradicted:
        raise typer.Exit(1)


def _kind_of_run(saved: "Header", digests: list[str], digest: str, adds: bool, again: bool) -> _Run:
    """`adds` is whether there is a new --sum or --like, which needs the data."""
    if digests[-1:] == [digest] and saved.action.startswith(_UPDATE):
        return _Run.LATEST_WITH_FLAGS if adds or saved.is_changed else _Run.NEW if again else _Run.LATEST
    if digest not in digests or adds or again:
        return _Run.NEW
    return _Run.EARLIER_WITH_FLAGS if saved.is_changed else _Run.EARLIER


def _write(table: "pl.DataFrame", out: Path, engine: "OpenEngine", state: Path, saves: bool) -> None:
    """The state is saved once the table is whole, and before that takes the old one's place."""
    from streamcp_connectors.files.writing import write_table

    is_saved = False

    def save() -> None:
        nonlocal is_saved
        if saves:
            engine.commit()
            is_saved = True

    try:
        write_table(table, out, then=save, zone=engine.settings.timezone)
    except (OSError, StreamcpError) as error:
        if not is_saved:
            raise
        say(f"{state} is saved, but {out} could not be written ({error}); run the same command again")
        raise typer.Exit(1) from None


def _parse_likes(flags: list[str]) -> dict[str, str]:
    likes: dict[str, str] = {}
    for text in flags:
        new, equals, old = map(str.strip, text.partition("="))
        if not equals or likes.setdefault(new, old) != old:
            raise SettingsError(
                f"--like takes a new series and the one that it is like, as in B=A, not {text!r}"
            )
    return likes


def _read(
    files: list[Path], saved: "Header | None", choices: "Choices", keywords: dict[str, Any]
) -> tuple["Loaded", dict[str, Any]]:
    """The files, and the settings to open the state with.

    A saved state says how to read the files. A new one takes its zone, delay and names from them.
    """
    from streamcp.settings import Settings
    from streamcp_connectors.files import load
    from streamcp_connectors.files.backtesting import implied_settings, issue_notes, method_inputs
    from streamcp_connectors.files.memory import Memory

    settings = saved.settings if saved else Settings.of(**keywords)
    habits = (Memory.of(saved) if saved else Memory()).habits
    loaded = load(
        files,
        replace(choices, utc=settings.utc or None).following(habits),
        timezone=settings.timezone,
        time_unit=settings.time_unit,
        inputs=method_inputs([settings]),
        assume_day_ahead="delay" not in keywords,
        partial=True,
        missing=settings.missing,
    )
    if not saved:
        keywords = {**implied_settings(loaded), "names": loaded.names, **keywords}
    elif unknown := {
        field: name for field, name in loaded.names.items() if field not in (settings.names or {})
    }:
        keywords = keywords | {"names": keywords.get("names", {}) | unknown}

    if any(
        found not in habits.columns.get(role, ())
        for role, layouts in loaded.habits.columns.items()
        for found in layouts
    ):
        print_columns(loaded)
    for note in (*(issue_notes(loaded) if loaded.issued_at != habits.issued_at else ()), *loaded.notes):
        say(note)
    read = {role for roles in loaded.columns.values() for role in roles}
    for role in ("forecast", "actual"):
        if choices.named(role) and role not in read and not habits.headers(role):
            say(f"warning: no file has the column that --{role} names")
    return loaded, keywords
