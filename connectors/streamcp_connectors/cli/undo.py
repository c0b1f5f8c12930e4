"""`streamcp undo`."""

from pathlib import Path
from typing import Annotated

import typer

from streamcp.errors import StateError
from streamcp_connectors.cli.messages import say


def undo(state: Annotated[Path, typer.Option(help="The saved state to change.", show_default=False)]) -> None:
    """Take back the last update, retract or drop."""
    from streamcp.state import lock_state, take_back

    with lock_state(state):
        action = take_back(state)
    if action is None:
        raise StateError(
            f"{state} has nothing to take back: only its last change can be, once, "
            "and only if update, retract or drop made it"
        )
    say(f"took back the {action}" + ("" if state.exists() else f", which had started {state}"))
