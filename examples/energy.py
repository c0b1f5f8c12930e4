"""Day-ahead load: choose a method on history, then run it as a daily job.

    python examples/energy.py [FILE] [--out FOLDER]

FILE is any table of forecasts and actuals that `streamcp backtest` reads, such as an ENTSO-E export.
Without one, half a year of load is simulated. The last week is held back and played as live days.
"""

import argparse
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import streamcp
from streamcp_connectors.files import Choices, load
from streamcp_connectors.files.issue_rule import DAY_AHEAD, IssueRule

LEVELS = (80, 95)
LIVE_DAYS = 7
METER_DELAY = timedelta(hours=1)


def simulated_load(days: int = 182) -> pl.DataFrame:
    """Load in MW. The errors persist for hours, as those of a weather forecast do, and are larger by day."""
    rng, hours = np.random.default_rng(1), np.arange(24 * days)
    daytime = np.exp(-(((hours % 24 - 9) / 3.5) ** 2)) + 1.1 * np.exp(-(((hours % 24 - 18) / 3) ** 2))
    workday = hours // 24 % 7 < 5
    forecast = 24_000 + 2_000 * np.cos(hours / 1400) + daytime * np.where(workday, 9_000, 5_500)
    weather = np.convolve(rng.standard_normal(len(hours)), 0.5 * 0.8 ** np.arange(30))[: len(hours)]
    actual = forecast + 250 * np.sin(hours * np.pi / 12) + weather * (250 + 900 * daytime)
    actual[rng.random(len(hours)) < 0.003] = np.nan
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return pl.DataFrame(
        {
            "time": [start + timedelta(hours=hour) for hour in hours.tolist()],
            "forecast": forecast.round(),
            "actual": pl.Series(actual.round(), nan_to_null=True),
        }
    )


def read(path: Path | None) -> tuple[pl.DataFrame, str | None]:
    """The rows with the times at which their forecasts were issued, and their time zone."""
    frame, zone = simulated_load(), None
    if path:
        loaded = load([path], Choices())
        frame, zone = loaded.frame.with_columns(forecast=loaded.forecasts[0]), loaded.timezone
    if "time" not in frame.columns or not frame["time"].dtype.is_temporal():
        raise SystemExit(f"{path} needs a column of dates and times")
    if "issued" not in frame.columns:
        frame = IssueRule.parse(DAY_AHEAD).apply(frame, zone, None)
    return frame, zone


def daily_job(state: Path, actuals: pl.DataFrame, forecasts: pl.DataFrame) -> pl.DataFrame:
    """What a scheduler runs each morning: learn the meter readings so far, and bound tomorrow's forecasts."""
    engine = streamcp.Engine.load(state)
    engine.process(actuals)
    intervals = engine.process(forecasts)
    engine.save(state)
    return intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("energy-output"))
    arguments = parser.parse_args()
    frame, zone = read(arguments.file)
    mornings = frame["issued"].unique().sort().tail(LIVE_DAYS)
    history = frame.filter(pl.col("issued") < mornings[0])
    if history.is_empty():
        raise SystemExit(f"the history must be longer than the {LIVE_DAYS} days that are played live")
    arguments.out.mkdir(parents=True, exist_ok=True)

    # 1. Backtest on what was known on the first live morning.
    known = pl.col("time") + METER_DELAY <= mornings[0]
    result = streamcp.backtest(
        history.with_columns(actual=pl.when(known).then("actual")),
        methods=("auto", "aci", "split"),
        levels=LEVELS,
        delay=METER_DELAY,
        timezone=zone,
    )
    result.title = arguments.file.name if arguments.file else "Simulated day-ahead load, MW"
    result.report(arguments.out / "report.html")
    print(result)

    # 2. Keep the engine with the lowest Winkler score. It is already calibrated.
    scores = result.summary.group_by("method").agg(pl.col("winkler").mean())
    method = scores.sort("winkler", "method", nulls_last=True)["method"][0]
    state = arguments.out / "energy.state"
    next(trial for trial in result.trials if trial.method == method).engine.save(state)

    # 3. Go live. Each morning resends two days of readings: repeats change nothing, and revisions replace.
    readings = frame.select(pl.col("^series$"), "time", "actual").unique(maintain_order=True)
    days = []
    for morning in mornings:
        recent = pl.col("time").is_between(morning - timedelta(days=2), morning - METER_DELAY)
        tomorrow = frame.filter(issued=morning)
        intervals = daily_job(state, readings.filter(recent), tomorrow.drop("actual"))
        days.append(intervals.with_columns(tomorrow["actual"]))
    live = pl.concat(days).drop_nulls("forecast")
    live.write_csv(arguments.out / "intervals.csv")

    print(f"Live with {method}: {live.height} forecasts.")
    for level in LEVELS:
        hits = live["actual"].is_between(live[f"lower_{level}"], live[f"upper_{level}"])
        print(f"The {level}% intervals covered {hits.sum()} of {hits.count()} actuals.")
    print(f"Wrote report.html, intervals.csv and energy.state in {arguments.out}")


if __name__ == "__main__":
    try:
        main()
    except (streamcp.StreamcpError, OSError) as error:
        raise SystemExit(str(error)) from None
