"""`streamcp backtest`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.file_options import FileFlags, Files, SumFlag, parse_sums
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import EngineFlags, flag_in
from streamcp_connectors.cli.progress import progress_bar
from streamcp_connectors.cli.reading import print_columns, print_refusals
from streamcp_connectors.cli.summary import Summarised, print_json, print_summary

if TYPE_CHECKING:
    from streamcp.backtesting import BacktestResult
    from streamcp_connectors.files import Choices, Loaded
    from streamcp_connectors.files.memory import Sums

_output = partial(flag_in, "Results")


@dataclass(frozen=True)
class Outputs:
    report: Annotated[Path | None, _output(help="Write an HTML page with the verdict and charts.")] = None
    out: Annotated[
        Path | None,
        _output(help="Write the intervals as .parquet, .csv, .tsv, .jsonl or .xlsx; - is CSV on stdout."),
    ] = None
    as_json: Annotated[bool, _output("--json", help="Print the summary as JSON.")] = False
    state: Annotated[Path | None, _output(help="Save the calibrated engine, for update, run or kafka.")] = (
        None
    )

    def check(self, files: list[Path]) -> None:
        """Find what would fail or do harm, before the work is done."""
        from streamcp_connectors.files.writing import check_destination, format_of

        paths = {
            "--report": self.report,
            "--out": None if self.to_stdout else self.out,
            "--state": self.state,
        }
        named = {flag: path for flag, path in paths.items() if path}
        for flag, path in named.items():
            check_destination(flag, path, files)
        if len({path.resolve() for path in named.values()}) < len(named):
            raise SettingsError("--report, --out and --state must be different files")
        if self.out:
            format_of(self.out)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise SettingsError(f"--report {self.report}: end the name in .html")
        if self.to_stdout and self.as_json:
            raise SettingsError("--out - and --json cannot share standard output")
        if self.state and self.state.exists():
            raise SettingsError(
                f"--state {self.state} exists and may be a live service's; choose a new name, or add these"
                " files to it with streamcp update"
            )

    @property
    def to_stdout(self) -> bool:
        return str(self.out) == "-"


def backtest(
    files: Files,
    outputs: Outputs,
    columns: FileFlags,
    flags: EngineFlags,
    sums: SumFlag = None,
    spark: Annotated[
        str | None,
        typer.Option(
            help="Run on Spark, such as local[*] or spark://HOST:7077.", metavar="MASTER", show_default=False
        ),
    ] = None,
) -> None:
    """Replay past forecasts and actuals, and say how well the intervals held.

    Columns and formats are recognised unasked. To compare methods, list them: --method auto,aci.
    """
    from streamcp.state import lock_state

    with lock_state(outputs.state) if outputs.state else nullcontext():
        outputs.check(files)
        refused = _run(files, outputs, columns.choices(flags.utc), flags, parse_sums(sums), spark)
    _say_written(outputs)
    if refused:
        raise typer.Exit(1)


def _run(
    files: list[Path],
    outputs: Outputs,
    choices: "Choices",
    flags: EngineFlags,
    sums: "Sums",
    spark: str | None,
) -> int:
    """Returns the number of rows that were refused."""
    from streamcp.backtesting import settings_by_method
    from streamcp_connectors.cli.large import large_source, run_large
    from streamcp_connectors.files import load
    from streamcp_connectors.files.backtesting import backtest_loaded, baselines_for, method_inputs
    from streamcp_connectors.files.columns.roles import ALSO_BOUNDS
    from streamcp_connectors.files.memory import Memory, spelled_members
    from streamcp_connectors.large.backtest import Destinations

    keywords = flags.keywords()
    named = [name.strip().lower() for name in keywords.pop("method", "").split(",") if name.strip()]
    asked = settings_by_method(named, **keywords)

    reading: dict[str, Any] = {
        "timezone": flags.timezone,
        "time_unit": flags.time_unit,
        "inputs": [*method_inputs(asked.values()), ALSO_BOUNDS],
        "missing": next(iter(asked.values())).missing,
        "assume_day_ahead": flags.delay is None,
    }
    with progress_bar("Reading"):
        source = large_source(files, choices, spark is not None, **reading)
        loaded = source.loaded if source else load(files, choices, **reading)
    print_columns(loaded)
    methods: dict[str, dict[str, Any]] = {name: {} for name in asked}
    if outputs.report and not named:
        methods |= baselines_for(loaded, keywords)
    for name, members in sums.items() if loaded.arguments else ():
        loaded.arguments += ("--sum", f"{name}={','.join(spelled_members(members))}")
    models = len(loaded.forecasts) or 1
    if outputs.state and len(asked) * models > 1:
        raise SettingsError("--state saves one engine; name one --method and one --forecast")
    bookmark = Memory(loaded.habits, sums).bookmark()
    if source:
        destinations = Destinations(
            list(asked), outputs.out, outputs.state, outputs.report, loaded.names, bookmark
        )
        result: Summarised = run_large(source, spark, methods, destinations, sums=sums, **keywords)
        _print(result, outputs, loaded)
    else:
        with progress_bar("Replaying", len(loaded.data) * models * len(methods)) as advance:
            result = whole = backtest_loaded(loaded, methods, advance, sums=sums, **keywords)
        _print(whole, outputs, loaded)
        _write(whole, outputs, list(asked), loaded.names, bookmark)
    return result.refused


def _print(result: Summarised, outputs: Outputs, loaded: "Loaded") -> None:
    print_refusals(result.refusals, result.refused)
    if outputs.as_json:
        print_json(
            result,
            columns=loaded.columns,
            issued_at=loaded.issued_at,
            issued_at_is_assumed=loaded.issued_at_is_assumed,
        )
    else:
        print_summary(result, stderr=outputs.to_stdout)


def _write(
    result: "BacktestResult",
    outputs: Outputs,
    methods: list[str],
    names: dict[str, Any],
    bookmark: dict[str, Any],
) -> None:
    """The report has every trial. The intervals and the state are only of the methods that were asked for."""
    from streamcp.engine import Engine
    from streamcp_connectors.files.writing import write_table

    asked = replace(result, trials=[trial for trial in result.trials if trial.method in methods])
    if outputs.out:
        write_table(asked.intervals, outputs.out, zone=asked.trials[0].engine.settings.timezone)
    if outputs.state:
        engine = asked.trials[0].engine
        engine = Engine.from_snapshot(engine.snapshot(), names=names) if names else engine
        engine.bookmark.update(bookmark)
        engine.save(outputs.state)
    if outputs.report:
        with progress_bar("Drawing"):
            result.report(outputs.report)


def _say_written(outputs: Outputs) -> None:
    for path in (None if outputs.to_stdout else outputs.out, outputs.state, outputs.report):
        if path:
            say(f"wrote {path}")
    if not (outputs.report or outputs.out or outputs.as_json):
        say("add --report report.html for charts, or --out intervals.csv for the intervals")
