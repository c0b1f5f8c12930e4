"""One `auto` engine under a long, messy load: does memory level off, and do the intervals stay sound?

python benchmarks/soak.py [--events 100000000]

500 hourly series get day-ahead forecasts. A fifth of them live for ever, and the others are replaced
every 60 to 400 days. Actuals come up to four days late, twice, revised, null or never. Most days arrive
as two tables; every 25th arrives as shuffled single events. Each series also meets one of ACCIDENTS
every 100 days, and one in ten sends 0 first and its true actuals six days later. Intervals are scored
against the true, final values, whose spread is known, and so beside the best possible Winkler score.
Forecasts whose actual never comes would pile up for centuries before the default `max_open` expired
them, so it is set to 500.
"""

import argparse
import time
import warnings
from collections import defaultdict
from statistics import NormalDist

import numpy as np
import polars as pl
from common import print_table, resident_bytes

import streamcp

SLOTS, PERMANENT, HOUR = 500, 100, 3600
FIRST_DAY = 19_723  # 2024-01-01
Z = NormalDist().inv_cdf(0.95)
BEST_WINKLER = 4 * NormalDist().pdf(Z) / 0.1  # At 90%, for normal errors with a spread of 1.
ACCIDENTS = ACTUALS_IN_KW, CORRECTED_KW, WRONG_YEAR, DRAFTS, OUTAGE = range(5)
ACCIDENT_DAYS, RECOVERY_DAYS = np.array([1, 1, 3, 1, 10]), 7


class Fleet:
    def __init__(self):
        self.draw = np.random.default_rng(0)
        self.lifetimes = self.draw.integers(60, 400, SLOTS)
        self.lifetimes[:PERMANENT] = 10**9
        self.sizes = 10 ** self.draw.uniform(0, 5, SLOTS)
        self.on_the_way = defaultdict(list)

    def day(self, day):
        """The day's forecasts, with their actuals and true spread."""
        slots, hours = np.divmod(np.arange(SLOTS * 24), 24)
        forecast = self.sizes[slots] * (
            10 + 3 * np.sin(hours * np.pi / 12) + self.draw.normal(size=len(slots))
        )
        spread = self.sizes[slots] * (0.6 + 0.4 * np.sin(hours * np.pi / 12 + slots))
        turn, since = np.divmod(day + slots, 100)
        kind = (turn + slots) % len(ACCIDENTS)
        accident = np.where((since < ACCIDENT_DAYS[kind]) & (day > 30), kind, -1)
        stamped = (FIRST_DAY + day + 365 * (accident == WRONG_YEAR)) * 24
        return pl.DataFrame(
            {
                "series": slots + SLOTS * (day // self.lifetimes[slots]),
                "time": (stamped + hours) * HOUR,
                "issued": (stamped - 14) * HOUR,
                "forecast": forecast,
                "actual": forecast + spread * (0.5 + self.draw.normal(size=len(slots))),
                "spread": spread,
                "accident": accident,
                "is_provisional": slots % 10 == 9,
                "is_troubled": since < ACCIDENT_DAYS[kind] + RECOVERY_DAYS,
            }
        )

    def arrivals(self, day, truth):
        """Post a day's actuals, and take those that arrive on it. Some come before their forecasts."""
        truth = truth.filter(pl.col("accident") != OUTAGE)
        corrected = truth.filter(pl.col("is_provisional") | (pl.col("accident") == CORRECTED_KW))
        self.on_the_way[day + 6].append(corrected.select("series", "time", "actual"))
        unit = pl.when(pl.col("accident").is_in([ACTUALS_IN_KW, CORRECTED_KW])).then(1000).otherwise(1)
        first = pl.when("is_provisional").then(0.0).otherwise(pl.col("actual") * unit)
        fate, outcomes = self.draw.random(truth.height), truth.select("series", "time", actual=first)
        lateness = self.draw.choice(5, truth.height, p=[0.05, 0.75, 0.1, 0.05, 0.05])
        for days in range(5):
            self.on_the_way[day + days].append(outcomes.filter((lateness == days) & (fate > 0.012)))
        nulls = outcomes.filter((fate > 0.002) & (fate <= 0.012)).with_columns(actual=np.nan)
        revised = outcomes.filter(fate > 0.99).with_columns(pl.col("actual") * 1.001)
        self.on_the_way[day + 5] += [nulls, revised, outcomes.filter((fate > 0.5) & (fate < 0.53))]
        return pl.concat(self.on_the_way.pop(day))


def send_day(engine, fleet, day):
    """Returns how many events were sent, and the permanent series' rows with their bounds."""
    truth = fleet.day(day)
    outcomes, forecasts = fleet.arrivals(day, truth), truth.select("series", "time", "issued", "forecast")
    drafts = forecasts.filter(truth["accident"] == DRAFTS).with_columns(pl.col("forecast") / 1000)
    repeats = forecasts.sample(fraction=0.02, seed=day)
    if day % 25:
        engine.process(outcomes.with_columns(forecast=pl.lit(None, pl.Float64)))
        engine.process(drafts)
        answers = engine.process(pl.concat([forecasts, repeats]))
    else:
        events = [*outcomes.to_dicts(), *forecasts.to_dicts(), *repeats.to_dicts()]
        fleet.draw.shuffle(events)
        answers = pl.DataFrame(engine.feed(events).records)
    bounds = answers.filter(pl.col("series") < PERMANENT).unique(["series", "time"])
    scored = truth.join(bounds.select("series", "time", "lower_90", "upper_90"), on=["series", "time"])
    return outcomes.height + forecasts.height + repeats.height, scored


def quality(days):
    """All but the last figure leave out each accident and the week after it."""
    actual, lower, upper = pl.col("actual"), pl.col("lower_90"), pl.col("upper_90")
    outside = (lower - actual).clip(0) + (actual - upper).clip(0)
    winkler = (upper - lower + 20 * outside) / pl.col("spread") / BEST_WINKLER
    rows = pl.concat(days).filter(~pl.col("is_troubled"))
    bounded = rows.filter((upper - lower).is_finite())
    coverage, ratio = bounded.select(coverage=(outside == 0).mean(), ratio=winkler.mean()).row(0)
    troubled = pl.concat(days).filter("is_troubled").select((outside == 0).mean()).item()
    return f"{coverage:.2%}", f"{ratio:.3f}", f"{1 - bounded.height / rows.height:.2%}", f"{troubled:.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    total, fleet = parser.parse_args().events, Fleet()
    engine = streamcp.Engine("auto", time_unit="s", retire_after="14d", max_open=500)
    warnings.simplefilter("ignore")
    sent, day, recent, rows, started = 0, 0, [], [], time.perf_counter()
    while sent < total:
        count, scored = send_day(engine, fleet, day)
        sent, day, recent = sent + count, day + 1, [*recent[-99:], scored]
        if sent * 10 >= total * (len(rows) + 1):
            memory = f"{resident_bytes() / 1e6:.0f}"
            rows.append(
                (f"{sent / 1e6:,.0f}", f"{day / 365:.1f}", len(engine.series), memory, *quality(recent))
            )
    header = "million events", "years", "series held", "MB", "coverage", "Winkler ÷ best", "unbounded"
    header += ("coverage in accidents",)
    print_table(header, rows)
    print(f"{engine.counts}, in {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
