"""Road sensors: intervals and incident alerts on a feed that is late, repeats itself and drops readings.

    python examples/traffic.py [FILE] [--out FOLDER]

FILE is any table of forecasts and actuals that `streamcp backtest` reads. Without one, ten days of speeds at
six sensors are simulated, with a crash on the last day, and forecast a quarter of an hour ahead.
"""

import argparse
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import orjson
import polars as pl

import streamcp
from streamcp_connectors.files import load

SETTINGS = {"method": "auto", "levels": (90,), "limits": (0, None)}
STEP, STEPS_AHEAD, STEPS_A_DAY = timedelta(minutes=5), 3, 288
LEADS = 12


def simulated_speeds(sensors: int = 6, days: int = 10) -> pl.DataFrame:
    """Speeds in km/h. The forecast is the usual speed plus part of the last known departure from it."""
    rng, steps = np.random.default_rng(0), np.arange(days * STEPS_A_DAY)
    hour = steps % STEPS_A_DAY / 12
    rush = np.exp(-((hour - 8) ** 2)) + np.exp(-(((hour - 17.5) / 1.3) ** 2))
    times = pl.Series([datetime(2024, 5, 6, tzinfo=UTC) + step * STEP for step in steps.tolist()])
    frames = []
    for sensor in range(sensors):
        usual = 105 - rng.uniform(25, 55) * rush
        departure = np.convolve(rng.standard_normal(len(steps)), 0.8 ** np.arange(25))[: len(steps)]
        departure *= 1 + 3 * rush
        if sensor == 2:
            departure[-STEPS_A_DAY // 2 :][:9] -= 70  # The crash, at noon.
        last_known = np.concatenate([np.zeros(STEPS_AHEAD), departure[:-STEPS_AHEAD]])
        columns = {
            "series": f"A7 km {10 * sensor + 10}",
            "time": times,
            "issued": times - STEPS_AHEAD * STEP,
            "forecast": (usual + 0.5 * last_known).round(1),
            "actual": (usual + departure).clip(0).round(1),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def unreliable_feed(frame: pl.DataFrame) -> list[dict]:
    """Forecasts and readings as they arrive. Of the readings, 5% come late, 2% twice and 1% never."""
    chance, arrivals = random.Random(0), []
    times = frame["time"].unique().sort()
    step, seen = times.diff().min(), set()
    for row in frame.drop_nulls("time").iter_rows(named=True):
        actual, key = row.pop("actual"), (row.get("series"), row["time"])
        if row["forecast"] is not None:
            arrivals.append((row.get("issued") or row["time"] - step, 1, row))
        if actual is not None and key not in seen:
            seen.add(key)
            reading = {"series": key[0], "time": key[1], "actual": actual}
            for _ in range(chance.choices((1, 2, 0), weights=(97, 2, 1))[0]):
                lateness = chance.randint(1, 12) if chance.random() < 0.05 else 0
                arrivals.append((row["time"] + lateness * step, 0, reading))
    return [event for *_, event in sorted(arrivals, key=lambda arrival: arrival[:2])]


def serve_arrays(frame: pl.DataFrame, zone: str | None) -> np.ndarray:
    """A model server's loop, whose forecast is the last reading. Returns the last step's widths."""
    if "series" not in frame.columns:
        frame = frame.with_columns(series=pl.lit("sensor"))
    wide = frame.drop_nulls("time").pivot("series", index="time", values="actual", aggregate_function="last")
    wide = wide.sort("time").tail(2 * STEPS_A_DAY)
    sensors, times = np.array(wide.columns[1:]), wide["time"].to_numpy()
    engine = streamcp.Engine(**SETTINGS, timezone=zone, utc=True)
    leads, known = np.arange(1, LEADS + 1) * np.diff(times).min(), np.zeros(len(sensors))
    for now, speeds in zip(times, wide.drop("time").to_numpy(), strict=True):
        engine.observe_many(speeds, series=sensors, time=now)  # NaN is a missing reading.
        known = np.where(np.isnan(speeds), known, speeds)
        bounds = engine.predict_many(known[:, None], series=sensors[:, None], time=now + leads, issued=now)
    return bounds.upper[90] - bounds.lower[90]  # Sensors by leads.


def read(path: Path | None) -> tuple[pl.DataFrame, str | None]:
    if not path:
        return simulated_speeds(), None
    loaded = load([path])
    if "time" not in loaded.frame.columns or loaded.frame["time"].n_unique() < 2:
        raise SystemExit(f"{path} needs a column of times")
    # A local hour occurs twice each autumn. Row order settles it in a table, but events need true instants.
    frame = loaded.frame.with_columns(forecast=loaded.forecasts[0])
    rows = streamcp.backtest(frame, "split", timezone=loaded.timezone).trials[0].replayed.rows
    return rows.with_columns(pl.selectors.datetime().dt.convert_time_zone("UTC")), loaded.timezone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("traffic-output"))
    arguments = parser.parse_args()
    frame, zone = read(arguments.file)
    events = unreliable_feed(frame)
    arguments.out.mkdir(parents=True, exist_ok=True)

    # 1. Serve the feed. The engine joins each reading to its forecast, whenever and however often it comes.
    engine = streamcp.Engine(**SETTINGS, timezone=zone, monitor=True)
    with (
        open(arguments.out / "intervals.jsonl", "wb") as intervals,
        open(arguments.out / "alerts.jsonl", "wb") as alerts,
    ):

        def alert(settled: dict) -> None:
            if settled["anomaly"] and settled["actual"] < settled["forecast"]:  # Unusually slow.
                alerts.write(orjson.dumps(settled, option=orjson.OPT_APPEND_NEWLINE))

        for record in engine.run(events, on_error=print, on_settled=alert):
            intervals.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
    counts = engine.counts
    print(f"Of {counts.learned:,} readings, {counts.hits[90]:,} lay in their 90% interval.")
    print(f"{counts.repeated:,} readings came twice, and counted once.")

    # 2. Replay the same feed for a report. The backtest gives the intervals that were served.
    result = streamcp.backtest(events, **SETTINGS, timezone=zone)
    result.title = arguments.file.name if arguments.file else "Simulated road speeds, km/h"
    result.report(arguments.out / "report.html")
    print(result)

    # 3. A model server has no events, but an array of sensors by leads at each step.
    first, *_, last = np.median(serve_arrays(frame, zone), axis=0)
    print(f"As arrays, the last intervals are {first:.1f} wide one step ahead, and {last:.1f} at {LEADS}.")
    print(f"Wrote intervals.jsonl, alerts.jsonl and report.html in {arguments.out}")


if __name__ == "__main__":
    try:
        main()
    except (streamcp.StreamcpError, OSError) as error:
        raise SystemExit(str(error)) from None
