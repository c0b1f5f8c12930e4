"""`streamcp fit`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcp.errors import ClashError, SettingsError
from streamcp_connectors.cli.file_options import FileFlags, Files
from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.options import Delay, EngineFlags, TimeUnit, Timezone, Utc, flag_in
from streamcp_connectors.cli.progress import progress_bar
from streamcp_connectors.cli.reading import print_columns, print_refusals

if TYPE_CHECKING:
    from streamcp.training import Fitted
    from streamcp_connectors.files import Loaded


_flag = partial(flag_in, "Training")


@dataclass(frozen=True)
class TrainingFlags:
    """None marks a flag that was not given."""

    first: Annotated[
        str | None, _flag(help="Train on this share of each series, to backtest on the rest.", metavar="20%")
    ] = None
    seed: Annotated[int, _flag(help="The same seed and data give the same model. Default: 0.")] = 0
    raw: Annotated[bool, _flag("--raw", help="Retrieve raw residuals, not auto's standardised errors.")] = (
        False
    )
    levels: Annotated[
        str | None, _flag(help="Levels to train for. Default: 80,90,95.", metavar="80,90,95")
    ] = None
    window: Annotated[int | None, _flag(help="Past rows to retrieve from. Default: 2000.")] = None
    delay: Delay = None
    timezone: Timezone = None
    utc: Utc = False
    time_unit: TimeUnit = None
    option: Annotated[
        list[str] | None,
        _flag(help="A size or rate, such as experts=1. May be repeated.", metavar="NAME=VALUE"),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The flags that the other commands have too, as keywords."""
        shared = {
            name: value for name, value in vars(self).items() if name not in ("first", "seed", "raw", "utc")
        }
        return EngineFlags(**shared).keywords()

    def share(self) -> float:
        """As with levels, a bare number below 1 is a fraction."""
        text = (self.first or "100").strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = 0
        if not 0 < number <= 100:
            raise SettingsError(f"--first takes a share such as 20%, not {self.first!r}")
        return number if number < 1 and not text.endswith("%") else number / 100


def fit(
    files: Files,
    out: Annotated[Path, typer.Option(help="Where to write the model.", metavar="MODEL", show_default=False)],
    flags: TrainingFlags,
    columns: FileFlags,
) -> None:
    """Train RareCP on one series or many. Use the result with --method rarecp --model MODEL."""
    from streamcp.training import fitting
    from streamcp_connectors.files import load
    from streamcp_connectors.files.backtesting import implied_settings, located
    from streamcp_connectors.files.writing import check_destination

    fitting.require_extra()
    check_destination("--out", out, files)
    keywords, share = flags.keywords(), flags.share()
    fitting.read_options(**keywords)  # A mistyped option need not wait for the files.
    with progress_bar("Reading"):
        loaded = load(
            files,
            columns.choices(flags.utc),
            timezone=flags.timezone,
            time_unit=flags.time_unit,
            assume_day_ahead=flags.delay is None,
        )
    print_columns(loaded)
    if len(loaded.forecasts) > 1:
        raise SettingsError("a model is trained on one forecast column; name it with --forecast")
    for note in (*_timing(loaded, flags), *loaded.notes):
        say(note)

    loaded.refusals()  # It stops if they are most of the rows.
    loaded = _earliest(loaded, share)
    refused, shown = list(loaded.bad_rows), 0
    with progress_bar("Training", 100) as advance:

        def show(done: int, total: int) -> None:
            nonlocal shown
            advance(100 * done // total - shown)
            shown = 100 * done // total

        try:
            fitted = fitting.fit(
                loaded.frame,
                out,
                seed=flags.seed,
                standardised=not flags.raw,
                progress=show,
                on_error=lambda error: refused.append(loaded.bad_row((error.position or 1) - 1, error.cause)),
                **implied_settings(loaded) | keywords,
            )
        except ClashError as error:
            raise located(error, loaded.where) from None
        finally:
            print_refusals(refused, len(refused))
    _print_result(fitted)
    say(f"wrote {out}; use it with --method rarecp --model {out}")
    if refused:
        raise typer.Exit(1)


def _earliest(loaded: "Loaded", share: float) -> "Loaded":
    """The rows of each series up to the time by which that share of them has passed."""
    import polars as pl

    frame = loaded.frame
    if share == 1 or "time" not in frame.columns:
        return loaded
    is_early = pl.col("time").rank("min") <= (share * pl.len()).round(6)
    kept = frame.select(is_early.over("series") if "series" in frame.columns else is_early).to_series()
    return replace(loaded, data=frame.filter(kept), origins=loaded.origins.filter(kept))


def _timing(loaded: "Loaded", flags: TrainingFlags) -> list[str]:
    if loaded.issued_at:
        return [
            f"Forecasts count as issued {loaded.issued_at}. If that is wrong, give --issued-at or --delay."
        ]
    if flags.delay or {"issued", "horizon"} & set(loaded.frame.columns):
        return []
    return [
        "Assumed delay: none. For forecasts made further ahead than one step, add --issued-at or --delay."
    ]


def _print_result(fitted: "Fitted") -> None:
    say(
        f"trained on {fitted.training_rows:,} rows of {len(fitted.series):,} series, and validated on "
        f"{fitted.validation_rows:,} later ones: their Winkler score is {fitted.winkler:.3f} times that of "
        "weighting all past rows alike"
    )
    if fitted.winkler > 0.99:
        say("retrieval finds little here; on later rows, compare `backtest --method auto,rarecp`")
