"""What a command tells the user about the files that it read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamcp_connectors.cli.messages import say

if TYPE_CHECKING:
    from streamcp_connectors.files import Loaded

MOST_LAYOUTS = 5
MOST_REFUSALS = 20


def print_columns(loaded: "Loaded") -> None:
    for name, roles in list(loaded.chosen.items())[:MOST_LAYOUTS]:
        width = max(len(role) for role, _ in roles)
        say("\n".join([f"reading {name}", *(f"  {role:<{width}}  {columns}" for role, columns in roles)]))
    if len(loaded.chosen) > MOST_LAYOUTS:
        say(f"and {len(loaded.chosen) - MOST_LAYOUTS:,} more files with other layouts")


def print_refusals(refusals: Sequence[object], count: int) -> None:
    for refusal in refusals[:MOST_REFUSALS]:
        say(str(refusal))
    if count > MOST_REFUSALS:
        say(f"and {count - MOST_REFUSALS:,} more refused rows")
