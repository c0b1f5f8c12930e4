"""The engine as users see it."""

from streamcp.engine.engine import Engine, fleet_of

__all__ = ["Engine", "fleet_of"]
