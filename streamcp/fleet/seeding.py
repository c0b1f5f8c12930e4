"""Starts a series calibrated: from absolute errors from elsewhere, or from a like series."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcp.errors import EventError, SettingsError
from streamcp.events.fields import NOT_NEGATIVE, read_number
from streamcp.fleet.fleet import Fleet
from streamcp.ledger import access, likeness
from streamcp.ledger.labels import label_text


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


def start_like(fleet: Fleet, series: object, like: object) -> None:
    store, name, other = fleet.store, label_text("series", series), label_text("series", like)
    if other not in store.indices:
        raise EventError(f"series {name!r} cannot start like {other!r}: there is no such series")
    runner, old = fleet.new_runner(), store.indices[other]
    result = likeness.start_like(runner.run.ctypes.data, store.index(name), old)
    store.drop_unopened([name])
    if result == likeness.HAS_HISTORY:
        raise EventError(f"series {name!r} already has a history; drop it first to start it like {other!r}")
    if result == likeness.NOTHING_LEARNED:
        raise EventError(f"series {name!r} cannot start like {other!r}, which has learned nothing yet")
