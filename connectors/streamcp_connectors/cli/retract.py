"""`streamcp retract`."""

from pathlib import Path
from typing import Annotated

import typer

from streamcp_connectors.cli.messages import counted, say
from streamcp_connectors.cli.options import moment
from streamcp_connectors.cli.resuming import editing


def retract(
    series: Annotated[
        list[str],
        typer.Argument(help="Their names; '' is the one without.", metavar="SERIES...", show_default=False),
    ],
    state: Annotated[Path, typer.Option(help="The saved state to change.", show_default=False)],
    start: Annotated[
        str, typer.Option("--from", help="The first time to void.", metavar="TIME", show_default=False)
    ],
    end: Annotated[
        str | None,
        typer.Option("--to", help="The last; a date is the whole day. Default: only --from.", metavar="TIME"),
    ] = None,
) -> None:
    """Void actuals that said nothing of the forecasts, as under a curtailment, and undo what they taught.

    The same values sent again stay void, and a new value counts.
    """
    from streamcp.engine import held_actuals
    from streamcp_connectors.files.memory import Memory
    from streamcp_connectors.files.sheet import listed

    names, voided = list(dict.fromkeys(series)), {}
    with editing(state, names, f"retraction from {listed(names, 3)}") as engine:
        names += [name for name in Memory.of(engine).sums_with(names, engine.names) if name not in names]
        for name in names:
            before = len(held_actuals(engine, name))
            engine.retract(moment(start), moment(end), series=name)
            voided[name] = before - len(held_actuals(engine, name))
        if any(voided.values()):
            engine.commit()
    if done := [name for name in names if voided[name]]:
        say(f"retracted {counted(sum(voided.values()), 'actual')} of {listed(done)}")
    if spared := [name for name in names if not voided[name]]:
        say(f"warning: {state} remembers no actual of {listed(spared)} from {start} to {end or start}")
