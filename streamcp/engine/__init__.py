"""The engine as users see it."""

from streamcp.engine.engine import Engine

__all__ = ["Engine"]
