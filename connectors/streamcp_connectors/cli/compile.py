"""`streamcp compile`."""

from typing import Annotated

import typer

from streamcp_connectors.cli.messages import say


def compile(
    method: Annotated[str, typer.Option(help="The methods that will be used.", metavar="NAME,...")] = "auto",
) -> None:
    """Fill the cache of compiled code, as when building a container image, so that no later run waits."""
    from streamcp.compiling import fill_cache

    names = [name.strip().lower() for name in method.split(",")]
    fill_cache(names)
    say(f"the compiled cache is ready for {', '.join(names)}")
