"""The settings that a saved state resumes under."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcp.errors import StateError
from streamcp.settings.settings import FREE_SETTINGS, Settings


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
        Settings.of(**{**kept, **changes, "method": method}), chosen=chosen - changes.keys() | given
    )


def other_settings(differences: list[str]) -> StateError:
    return StateError(f"the state was made with other settings: {'; '.join(differences)}")
