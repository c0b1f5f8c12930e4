"""`streamcp drop`."""

from pathlib import Path
from typing import Annotated

import typer

from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.resuming import editing


def drop(
    series: Annotated[
        list[str],
        typer.Argument(help="Their names; '' is the one without.", metavar="SERIES...", show_default=False),
    ],
    state: Annotated[Path, typer.Option(help="The saved state to change.", show_default=False)],
) -> None:
    """Forget series, with all that they have learned."""
    from streamcp_connectors.files.memory import Memory
    from streamcp_connectors.files.sheet import listed

    dropped = listed(list(dict.fromkeys(series)))
    with editing(state, series, f"drop of {dropped}") as engine:
        engine.drop(series)
        memory = Memory.of(engine)
        if memory.digests or memory.sums:  # Earlier files may now be taken again, to teach these series anew.
            sums = {name: members for name, members in memory.sums.items() if name not in series}
            likes = {new: old for new, old in memory.likes.items() if new not in series}
            engine.bookmark.update(Memory(memory.habits, sums, likes=likes).bookmark())
        engine.commit()
        left = len(engine.names)
    say(f"dropped {dropped}; {state} now has {left:,} series")
