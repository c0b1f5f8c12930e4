"""`streamcp drop`."""

from pathlib import Path
from typing import Annotated

import typer

from streamcp.errors import SettingsError
from streamcp_connectors.cli.messages import say


def drop(
    series: Annotated[
        list[str],
        typer.Argument(help="Their names; '' is the one without.", metavar="SERIES...", show_default=False),
    ],
    state: Annotated[Path, typer.Option(help="The saved state to change.", show_default=False)],
) -> None:
    """Forget series, with all that they have learned."""
    from streamcp.engine import Engine
    from streamcp.state import lock_state
    from streamcp_connectors.files.memory import Memory
    from streamcp_connectors.files.sheet import listed

    with lock_state(state):
        engine = Engine.load(state)
        if unknown := [name for name in series if name not in engine.names]:
            held = listed(engine.series) or "none"
            raise SettingsError(
                f"{state} has no series {listed(unknown)}, so nothing was dropped; it has {held}"
            )
        engine.drop(series)
        memory = Memory.of(engine)
        if memory.digests or memory.sums:  # Earlier files may now be taken again, to teach these series anew.
            sums = {name: members for name, members in memory.sums.items() if name not in series}
            engine.bookmark.update(Memory(memory.habits, sums).bookmark())
        engine.save(state)
    say(f"dropped {listed(list(dict.fromkeys(series)))}; {state} now has {len(engine.names):,} series")
