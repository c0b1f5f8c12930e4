"""What a forecast would get, worked out on a copy of its series."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.events.distribution import Distribution, preview_percents
from streamcp.events.encoding import LEDGER_REFUSALS, NO_ACTUAL
from streamcp.events.fields import no_distribution
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.binding import Runner


def preview(
    fleet: Fleet, series: Any, time: Any, issued: Any, forecast: Any, more: Mapping[str, Any]
) -> Distribution:
    settings = fleet.settings
    if settings.sets_only or not fleet.methods.plan.quantiles:
        raise SettingsError(no_distribution(settings, "a preview"))
    if more.get("probabilities") is not None:
        raise EventError("probabilities get a label set, which has no preview")
    percents = preview_percents(settings)
    packed = fleet.encoder.encode(series, time, issued, forecast, NO_ACTUAL, more or None)
    try:
        runner = Runner(settings, fleet.methods, fleet.store, percents.tolist())
        fleet.set_limits(runner, fleet.store.index(series))
        answer = runner.preview(packed)
    finally:
        fleet.forget_if_new(series)
    n, status = answer[:2].astype(np.int64).tolist()
    if status < 0:
        raise EventError(LEDGER_REFUSALS[status])
    return Distribution(percents, answer[2 + 2 * len(settings.levels) : -1], n, status)
