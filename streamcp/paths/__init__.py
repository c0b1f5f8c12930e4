"""Bands, totals, peaks and scenarios for the forecasts that a series issues together. See docs/paths.md."""

from streamcp.paths.book import PathBook
from streamcp.paths.layout import MAX_STEPS

__all__ = ["MAX_STEPS", "PathBook"]
