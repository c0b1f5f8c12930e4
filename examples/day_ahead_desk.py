"""A day-ahead desk gets tomorrow's quantiles, the chance of passing a limit, and the day's total.

python examples/day_ahead_desk.py
"""

import numpy as np
import polars as pl

import streamcp

DAYS = 300
LIMIT = 1205.0  # MW. Above this, the desk must buy reserve.


def simulated_load() -> pl.DataFrame:
    """Hourly load with the desk's forecast and a vendor's, both made at noon on the day before."""
    random, hours = np.random.default_rng(0), np.arange(24 * DAYS)

    def slow_noise(size: float) -> np.ndarray:
        return size * np.convolve(random.normal(size=len(hours)), np.hanning(24) / 3, "same")

    expected = 1000 - 200 * np.cos((hours - 5) * np.pi / 12)
    start = np.datetime64("2024-01-01", "ms")
    actual = expected + slow_noise(15) + random.normal(0, 5, len(hours))
    return pl.DataFrame(
        {
            "time": start + hours.astype("timedelta64[h]"),
            "issued": start + (hours // 24 * 24 - 12).astype("timedelta64[h]"),
            "forecast": actual + slow_noise(30) + random.normal(0, 5, len(hours)),
            "rival_vendor": actual + slow_noise(25) + random.normal(0, 5, len(hours)),
            "actual": actual,
        }
    )


def main() -> None:
    load = simulated_load()
    history, tomorrow = load.head(-24), load.tail(24).drop("actual")
    engine = streamcp.Engine(paths=True, quantiles=(10, 50, 90), limits=(0, None))

    past = engine.process(history).filter(path_status="ok")
    held = past.group_by("issued").agg(
        band=pl.col("actual").is_between("band_lower_90", "band_upper_90").all(),
        total=pl.col("actual").sum().is_between(pl.first("total_lower_90"), pl.first("total_upper_90")),
    )
    print(f"Over {held.height} days, the 90% band held on {held['band'].mean():.0%}", end=" ")
    print(f"and the total's interval on {held['total'].mean():.0%}.\n")

    scenarios = engine.scenarios(tomorrow, n=2000)
    day = engine.process(tomorrow.with_columns(threshold=LIMIT))
    print(f"Hour     10%     50%     90%   Above {LIMIT:,.0f} MW")
    for row in day.iter_rows(named=True):
        quantiles = "".join(f"{row[f'quantile_{percent}']:8,.0f}" for percent in (10, 50, 90))
        print(f"{row['time'].hour:4}{quantiles}{row['probability_above']:10.0%}")

    whole = day.row(0, named=True)
    print(f"\nTotal, at 90%: {whole['total_lower_90']:,.0f} to {whole['total_upper_90']:,.0f} MWh")
    print(f"Peak, at 90%: {whole['peak_lower_90']:,.0f} to {whole['peak_upper_90']:,.0f} MW")
    print(f"Chance that some hour passes the limit: {(scenarios.max(axis=1) > LIMIT).mean():.0%}")
    print(f"Expected energy above it: {np.maximum(scenarios - LIMIT, 0).sum(axis=1).mean():,.0f} MWh")


if __name__ == "__main__":
    main()
