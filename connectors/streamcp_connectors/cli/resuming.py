"""A saved engine, under the flags that were given."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamcp.errors import SettingsError

if TYPE_CHECKING:
    from streamcp.engine import OpenEngine


def changes_to(state: Path, keywords: dict[str, Any]) -> dict[str, Any]:
    """--min alone leaves --max as it was saved."""
    from streamcp.state import read_header

    given = keywords.get("limits")
    if not (isinstance(given, tuple) and None in given and state.exists()):
        return keywords
    saved = read_header(state, {k: v for k, v in keywords.items() if k == "model"}).settings.limits
    limits = tuple(old if new is None else new for old, new in zip(saved, given, strict=True))
    return keywords | {"limits": limits}


@contextmanager
def editing(state: Path, series: list[str], action: str) -> Iterator["OpenEngine"]:
    """An existing state that has these series. It changes only if the block commits."""
    from streamcp.engine import SMALL_BUDGET, open_state
    from streamcp.state import lock_state
    from streamcp_connectors.files.sheet import listed

    state.stat()
    with lock_state(state), closing(open_state(state, {}, budget=SMALL_BUDGET, action=action)) as engine:
        if unknown := [name for name in series if name not in engine.names]:
            held = listed(engine.series) or "none"
            raise SettingsError(f"{state} has no series {listed(unknown)}, so it is unchanged; it has {held}")
        yield engine
