"""A baseline: LightGBM quantile models of the residual, refitted as it goes."""

import lightgbm
import numpy as np
import polars as pl
from scoring import ALPHAS, known_counts

PARTS = 5
"""A series is cut into this many, and each from the second on is predicted by models of all before it."""
ROUNDS = 100
SETTINGS = {"objective": "quantile", "learning_rate": 0.08, "num_leaves": 15, "num_threads": 1, "verbose": -1}


def features(series: pl.DataFrame) -> np.ndarray:
    """Only what was known when each forecast was issued."""
    latest, time = known_counts(series) - 1, series["time"]
    residuals = (series["actual"] - series["forecast"]).cast(pl.Float64).forward_fill()
    day = max(round(86_400 / time.diff().median().total_seconds()), 1)
    rows, forecasts = np.arange(series.height), series["forecast"].cast(pl.Float64)

    def at(values, places):
        return np.where(places >= 0, values.to_numpy()[np.maximum(places, 0)], np.nan)

    recent = [
        values.ewm_mean(span=span) for values in (residuals, residuals.abs()) for span in (4, day, 7 * day)
    ]
    columns = [
        *(forecasts, forecasts.diff(), time.dt.hour(), time.dt.weekday(), rows - latest),
        *(at(values, latest) for values in (residuals, *recent)),
        *(at(residuals, rows + (latest - rows) // cycle * cycle) for cycle in (day, 7 * day)),
        at(series["actual"].cast(pl.Float64), latest) - forecasts.to_numpy(),
        *(series[name] for name in series.columns if name.startswith("x_")),
    ]
    return np.column_stack([np.asarray(column, dtype=float) for column in columns])


def lightgbm_bounds(series: pl.DataFrame) -> np.ndarray:
    inputs, known, forecasts = features(series), known_counts(series), series["forecast"].to_numpy()
    residuals = series["actual"].cast(pl.Float64).to_numpy() - forecasts
    probabilities = np.sort([*ALPHAS / 2, *1 - ALPHAS / 2])
    quantiles = np.full((series.height, len(probabilities)), np.nan)
    for part in np.array_split(np.arange(series.height), PARTS)[1:]:
        past = np.flatnonzero(~np.isnan(residuals[: known[part[0]]]))
        data = lightgbm.Dataset(inputs[past], residuals[past])
        for place, probability in enumerate(probabilities if len(past) else ()):
            model = lightgbm.train({**SETTINGS, "alpha": probability}, data, ROUNDS)
            quantiles[part, place] = forecasts[part] + model.predict(inputs[part], num_threads=1)
    lower, upper = np.hsplit(np.sort(quantiles), 2)
    return np.stack([lower[:, ::-1], upper], axis=1)
