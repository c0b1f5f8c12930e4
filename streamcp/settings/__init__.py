"""An engine's settings, checked and brought to one spelling."""

from streamcp.settings.settings import Settings, nearest_to_90, tidy_level
from streamcp.settings.spans import MICROS_PER_UNIT, span_length, tidy_span

__all__ = ["MICROS_PER_UNIT", "Settings", "nearest_to_90", "span_length", "tidy_level", "tidy_span"]
