"""The settings that a saved state resumes under."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcp.errors import StateError
from streamcp.settings.settings import FREE_SETTINGS, LEAST_ANOMALY_RATE, Settings


def saved_settings(header: Mapping[str, Any], **changes: Any) -> Settings:
    """What was left to its default takes today's default, unless what was learned depends on it."""
    saved, chosen = header["settings"], frozenset(header["chosen"])
    method = saved.get("method")
    if (changes.get("method") or method) != method:
        raise other_settings([f"method was {method!r} and is now {changes['method']!r}"])
    if isinstance(changes.get("names"), Mapping):
        changes["names"] = {**(saved.get("names") or {}), **changes["names"]}
    kept = {name: value for name, value in saved.items() if name in chosen or name not in FREE_SETTINGS}
    given = {name for name, value in changes.items() if value is not None}
    return replace(
        Settings.of(**{**within_ranges(kept), **changes, "method": method}),
        chosen=chosen - changes.keys() | given,
    )


def within_ranges(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 took an `anomaly_rate` down to 0."""
    rate = saved.get("anomaly_rate")
    return {**saved, "anomaly_rate": max(rate, LEAST_ANOMALY_RATE)} if type(rate) is float else dict(saved)


def other_settings(differences: list[str]) -> StateError:
    return StateError(f"the state was made with other settings: {'; '.join(differences)}")
