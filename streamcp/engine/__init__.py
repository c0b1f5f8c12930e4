"""The engine as users see it."""

from streamcp.engine.engine import Engine, fleet_of, held_actuals, series_counts
from streamcp.engine.health import health
from streamcp.engine.opened import (
    SMALL_BUDGET,
    OpenEngine,
    open_state,
    read_state,
    read_status,
    write_state_file,
)
from streamcp.events.encoding import PackedFeatures, blank_features

__all__ = [
    "SMALL_BUDGET",
    "Engine",
    "OpenEngine",
    "PackedFeatures",
    "blank_features",
    "fleet_of",
    "health",
    "held_actuals",
    "open_state",
    "read_state",
    "read_status",
    "series_counts",
    "write_state_file",
]
