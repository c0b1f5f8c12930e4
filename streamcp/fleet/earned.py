"""How much weight a series' rivals and own quantiles have earned."""

from collections.abc import Iterable

from streamcp.fleet.fleet import Fleet
from streamcp.ledger.ensembles import QUANTILES_KEY, ensemble_address, keys_and_weights
from streamcp.methods.base.keys import text_key


def earned_weights(fleet: Fleet, series: str, rival_names: Iterable[str]) -> dict[str, float]:
    """The recent mean weights of `forecast` and each `rival_NAME`, which add up to 1, and under `quantiles`
    the share of the width that the model's own have now. Empty for a series that has learned from neither."""
    if not (fleet.methods.has_ensembles and series in fleet.store.indices):
        return {}
    ensemble = ensemble_address(fleet.store.root, fleet.store.indices[series])
    weights = dict(keys_and_weights(ensemble).tolist()) if ensemble else {}
    earned = {"quantiles": weights.pop(QUANTILES_KEY)} if QUANTILES_KEY in weights else {}
    if not weights:
        return earned
    keys = {"forecast": 0.0} | {f"rival_{name}": -text_key(name) for name in rival_names}
    total = sum(weights.values()) or 1.0
    return {name: weights.get(key, 0.0) / total for name, key in keys.items()} | earned
