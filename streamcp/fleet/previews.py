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
from streamcp.ledger.layout import NOTICES, SETTLEMENTS


class Previews:
    def __init__(self, fleet: Fleet) -> None:
        settings = fleet.settings
        if settings.sets_only or not fleet.methods.plan.quantiles:
            raise SettingsError(no_distribution(settings, "a preview"))
        self._fleet, self._percents = fleet, preview_percents(settings)
        self._runner = Runner(settings, fleet.methods, fleet.store, self._percents.tolist())

    def of(self, series: Any, time: Any, issued: Any, forecast: Any, more: Mapping[str, Any]) -> Distribution:
        fleet = self._fleet
        if more.get("probabilities") is not None:
            raise EventError("probabilities get a label set, which has no preview")
        packed = fleet.encoder.encode(series, time, issued, forecast, NO_ACTUAL, more or None)
        try:
            fleet.set_limits(self._runner, fleet.store.index(series))
            answer = self._runner.preview(packed)
        finally:
            fleet.forget_if_new(series)
            for listed in (NOTICES, SETTLEMENTS):  # They concern only the copy.
                self._runner.take(listed, 1)
        n, status = answer[:2].astype(np.int64).tolist()
        if status < 0:
            raise EventError(LEDGER_REFUSALS[status])
        return Distribution(self._percents, answer[2 + 2 * len(fleet.settings.levels) : -1], n, status)
