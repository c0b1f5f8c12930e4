"""Every left-out residual of a nearest-neighbour regression, from one search."""

from typing import Any

import numpy as np

from streamcp.errors import SettingsError
from streamcp.lwo.lags import Floats
from streamcp.lwo.window import Window

CHUNK_NEIGHBOURS = 1_000_000


def neighbour_residuals(fitted: Any, features: Floats, targets: Floats, window: Window) -> Floats:
    """Row k's residual from its nearest rows outside its window. Equally near rows are taken by index."""
    from sklearn.neighbors import NearestNeighbors

    count, wanted = len(features), fitted.n_neighbors
    if wanted > count - window.rows:
        raise SettingsError(
            f"n_neighbors is {wanted}, but {count} rows leave only {count - window.rows} outside a window; "
            "lower n_neighbors or gap"
        )
    options = {name: value for name, value in fitted.get_params().items() if name != "weights"}
    index = NearestNeighbors(**options).fit(features)
    # Equal rows (a solar series has one every night) have the same neighbours and the longest ties.
    distinct, which = np.unique(features, axis=0, return_inverse=True)
    needed = wanted + window.rows
    nearest = np.empty((len(distinct), needed), dtype=np.int64)
    distances = np.empty(nearest.shape)
    unsettled, asked = np.arange(len(distinct)), min(count, needed + 1)
    while len(unsettled):
        tied = []
        for rows in np.array_split(unsettled, -(-len(unsettled) * asked // CHUNK_NEIGHBOURS)):
            apart, found = index.kneighbors(distinct[rows], asked)
            order = np.lexsort((found, apart))[:, :needed]
            nearest[rows] = np.take_along_axis(found, order, axis=1)
            distances[rows] = np.take_along_axis(apart, order, axis=1)
            # While the last distance is tied, a row with a lower index may not have been returned.
            tied.append(rows[(distances[rows, -1] == apart[:, -1]) & (asked < count)])
        unsettled, asked = np.concatenate(tied), min(count, 4 * asked)

    nearest, distances = nearest[which], distances[which]
    ahead = nearest - np.arange(count)[:, None]
    outside = np.argsort((ahead >= -window.before) & (ahead <= window.after), axis=1, kind="stable")[
        :, :wanted
    ]
    weights = _weights(fitted.weights, np.take_along_axis(distances, outside, axis=1))
    votes = targets[np.take_along_axis(nearest, outside, axis=1)]
    residuals = targets - np.einsum("kn,knt->kt", weights, votes) / weights.sum(axis=1, keepdims=True)
    return np.asarray(residuals, dtype=np.float64)


def _weights(rule: Any, distances: Floats) -> Floats:
    if callable(rule):
        return np.asarray(rule(distances), dtype=np.float64)
    if rule != "distance":
        return np.ones_like(distances)
    # As in scikit-learn, neighbours at distance zero share all the weight.
    exact = distances == 0
    return np.where(exact.any(axis=1, keepdims=True), exact, 1 / np.where(exact, 1, distances))
