"""A saved engine, under the flags that were given."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcp.engine import Engine


def resume(state: Path, keywords: dict[str, Any]) -> "Engine":
    from streamcp.engine import Engine

    given = keywords.get("limits")
    if isinstance(given, tuple) and None in given:  # --min alone leaves --max as it was saved.
        saved = Engine.load(state, **{k: v for k, v in keywords.items() if k == "model"}).settings.limits
        limits = tuple(old if new is None else new for old, new in zip(saved, given, strict=True))
        keywords = keywords | {"limits": limits}
    return Engine.load(state, **keywords)
