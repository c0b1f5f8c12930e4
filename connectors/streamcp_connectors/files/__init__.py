"""Forecast files as people really have them, read into the engine's columns, and results written back.

`loading` takes them through the stages `formats`, `cells`, `columns` and `rows`, each of which imports only
those before it. `backtesting`, `updating` and `writing` use the result.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamcp_connectors.files.choices import Choices

if TYPE_CHECKING:
    from streamcp_connectors.files.loading import Loaded, load

__all__ = ["Choices", "Loaded", "load"]


def __getattr__(name: str) -> Any:
    # Every command imports Choices for its flags, and not every command should wait for polars.
    if name in __all__:
        return getattr(import_module(f"{__name__}.loading"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
