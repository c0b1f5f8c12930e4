"""Small histories with everything that makes one row depend on others, to compare ways of backtesting."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

ZONE = "Europe/Berlin"


def fleet(series=12, steps=150, seed=0):
    """Hourly rows, by time, over the night when Berlin's clocks go back. One actual in 20 is missing."""
    random, start = np.random.default_rng(seed), datetime(2023, 10, 26, tzinfo=UTC)
    times = pl.DataFrame({"time": [start + timedelta(hours=step) for step in range(steps)]})
    rows = times.join(pl.DataFrame({"series": [f"m{index}" for index in range(series)]}), how="cross")
    actual = np.where(random.random(rows.height) < 0.05, np.nan, random.normal(size=rows.height))
    return rows.sort("time", "series").with_columns(
        forecast=random.normal(size=rows.height) / 3, actual=pl.Series(actual, nan_to_null=True)
    )


def local(rows):
    return rows.with_columns(pl.col(pl.Datetime).dt.convert_time_zone(ZONE).dt.replace_time_zone(None))


def with_horizons(rows, horizons=(1, 3, 24)):
    """Only the first horizon's row holds the actual."""
    return pl.concat(
        rows.with_columns(
            pl.col("forecast") * horizon, pl.when(horizon == horizons[0]).then("actual"), horizon=horizon
        )
        for horizon in horizons
    )


def with_issued(rows):
    issued = pl.col("time") - pl.duration(hours="horizon")
    return with_horizons(rows).with_columns(issued=issued).drop("horizon").sort("issued", "time", "series")


def classes(rows):
    chance = 1 / (1 + (-pl.col("forecast")).exp())
    label = pl.when(pl.col("actual") > 0).then(pl.lit("up")).when(pl.col("actual") <= 0).then(pl.lit("down"))
    return rows.select("series", "time", p_up=chance, p_down=1 - chance, actual=label)


def shuffled(rows):
    return rows.sample(fraction=1, shuffle=True, seed=1)


def in_runs(rows):
    """Each six hours' forecasts are issued together, an hour before they start."""
    return rows.with_columns(issued=pl.col("time").dt.truncate("6h") - pl.duration(hours=1))


def with_outage(rows):
    """The actuals of the third fifth never come, and a stretch before that is in the wrong unit."""
    share = pl.int_range(pl.len()) / pl.len()
    actual = pl.when(share.is_between(0.3, 0.32)).then(pl.col("actual") * 1000).otherwise("actual")
    return rows.with_columns(actual=pl.when(~share.is_between(0.4, 0.6)).then(actual))


def mornings(rows, engine):
    """Each issue's forecasts, with the actuals that have come since the last."""
    known = rows["time"].min() - timedelta(days=1)
    for (issued,), forecasts in rows.group_by("issued", maintain_order=True):
        actuals = rows.filter(pl.col("time").is_between(known, issued, "right")).drop("forecast", "issued")
        table, known = pl.concat([forecasts.drop("actual"), actuals], how="diagonal"), issued
        yield engine.process(table).drop_nulls("forecast")


def with_more_inputs(rows):
    """A threshold, a good rival and a poor one, and the model's own quantiles. Each is sometimes missing."""
    place, noise = pl.int_range(pl.len()), pl.Series(np.random.default_rng(1).normal(size=rows.height))
    return rows.with_columns(
        threshold=pl.when(place % 3 > 0).then(0.5),
        rival_good=pl.when(place % 11 > 0).then(pl.col("actual").fill_null(0) + noise / 10),
        rival_poor=noise.reverse() * 3,
        forecast_p10=pl.col("forecast") - 1,
        forecast_p90=pl.when(place % 7 > 0).then(pl.col("forecast") + 1),
    )
