"""Three wind farms through an outage and a curtailment, and scenarios for their total output.

python examples/wind_portfolio.py
"""

import numpy as np
import polars as pl

import streamcp

FARMS = {"Moor": 120.0, "Ridge": 80.0, "Sound": 200.0}  # MW
DAYS, START, HOUR = 240, np.datetime64("2024-01-01", "ms"), np.timedelta64(1, "h")
OUTAGE = range(24 * 215, 24 * DAYS)  # Hours in which Sound has lost three of its four cables.
CURTAILED = range(24 * 228, 24 * 236)  # Hours in which the grid operator shut Moor down.


def simulated_output() -> pl.DataFrame:
    """Hourly output and its forecast from noon on the day before. The farms share much of their weather."""
    random, hours = np.random.default_rng(0), np.arange(24 * DAYS)

    def slow_noise() -> np.ndarray:
        return np.convolve(random.normal(size=len(hours)), np.hanning(24) / 3, "same")

    weather, surprise, farms = slow_noise(), slow_noise(), []
    for name, size in FARMS.items():
        wind = weather + 0.5 * slow_noise()
        available = np.where(np.isin(hours, OUTAGE) & (name == "Sound"), size / 4, size)
        actual = available / (1 + np.exp(-wind - 0.4 * surprise - 0.3 * slow_noise()))
        columns = {
            "series": name,
            "time": START + hours * HOUR,
            "issued": START + (hours // 24 * 24 - 12) * HOUR,
            "available_mw": available,
            "forecast": available / (1 + np.exp(-wind)),
            "actual": np.where(np.isin(hours, CURTAILED) & (name == "Moor"), 0.0, actual),
        }
        farms.append(pl.DataFrame(columns))
    return pl.concat(farms)


def main() -> None:
    output = simulated_output()
    is_tomorrow = pl.col("issued") == pl.col("issued").max()
    history, tomorrow = output.filter(~is_tomorrow), output.filter(is_tomorrow).drop("actual")
    engine = streamcp.Engine(names={"capacity": "available_mw"}, limits=(0, None), paths=True)

    # 1. Errors are learned as shares of each hour's capacity, so intervals follow the outage at once.
    width = (pl.col("upper_90") - pl.col("lower_90")).mean()
    sound = engine.process(history).filter(series="Sound")
    before, during = (
        sound[start : start + 72].select(width).item() for start in OUTAGE[0] - np.array([72, 0])
    )
    print(f"Sound's 90% interval: {before:.0f} MW wide before the outage, and {during:.0f} MW as it begins.")

    # 2. The curtailment notice comes after the meter data. Those zeros say nothing about the forecast.
    def moor_at_noon() -> str:
        row = tomorrow.filter(series="Moor").row(12, named=True)
        given = {name: row[name] for name in ("series", "time", "issued")}
        lower, upper = engine.preview(row["forecast"], capacity=row["available_mw"], **given).interval(90)
        return f"{lower:.0f} to {upper:.0f} MW"

    taught_by_zeros = moor_at_noon()
    engine.retract(START + CURTAILED[0] * HOUR, START + CURTAILED[-1] * HOUR, series="Moor")
    print(f"Moor tomorrow at noon: {taught_by_zeros} before the retraction, and {moor_at_noon()} after.")

    # 3. The farms miss their forecasts together, which scenarios drawn farm by farm would not know.
    joint = engine.scenarios(tomorrow).sum(axis=1)
    apart = sum(
        engine.scenarios(tomorrow.filter(series=name), seed=seed).sum(axis=1)
        for seed, name in enumerate(FARMS)
    )
    for label, totals in (("drawn jointly", joint), ("drawn farm by farm", apart)):
        lower, upper = np.percentile(totals, [5, 95])
        print(f"Tomorrow's energy at 90%, {label}: {lower:,.0f} to {upper:,.0f} MWh")


if __name__ == "__main__":
    main()
