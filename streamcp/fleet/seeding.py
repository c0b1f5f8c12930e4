"""Puts absolute errors from elsewhere in a window."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.events.fields import NOT_NEGATIVE, read_number
from streamcp.fleet.fleet import Fleet
from streamcp.ledger import access


def seed_window(fleet: Fleet, scores: Sequence[float], series: object, labels: Mapping[str, Any]) -> None:
    if not fleet.methods.plan.seedable or fleet.settings.sets_only:
        raise SettingsError("only methods that keep absolute errors, such as split and aci, can be seeded")
    values = np.array([read_number("a score", score, NOT_NEGATIVE) for score in scores], dtype=np.float64)
    context = np.frombuffer(fleet.encoder.encode_context(series, labels, 0, np.nan, np.nan))
    runner, index = fleet.new_runner(), fleet.store.index(series)
    if not access.seed_scores(
        runner.run.ctypes.data, index, context.ctypes.data, values.ctypes.data, len(values)
    ):
        raise EventError("this series holds label sets, or too many pairs of horizon and group")
