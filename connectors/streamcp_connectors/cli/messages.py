"""What the commands say on standard error."""

import sys
import warnings
from typing import Any

from streamcp_connectors.stdout import discard

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))}


def say(message: str) -> None:
    """Control characters from the user's data are shown, not obeyed."""
    try:
        print(f"streamcp: {message.translate(_CONTROLS)}", file=sys.stderr, flush=True)
    except OSError:  # A full log must not change what the exit status says.
        discard(sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_warnings_plainly() -> None:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        say(f"warning: {message}")

    warnings.showwarning = show


def announce_compiling() -> None:
    """Say so, once, if Numba finds nothing in its cache."""
    from streamcp.jit import is_cache_writable, on_first_compilation

    def announce() -> None:
        if is_cache_writable():
            say("compiling for this machine; later runs skip this")
        else:
            say("compiling in memory; for later runs to skip this, name a writable folder in NUMBA_CACHE_DIR")

    on_first_compilation(announce)
