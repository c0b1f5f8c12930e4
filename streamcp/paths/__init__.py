"""Bands, totals, peaks and scenarios for the forecasts that a series issues together. See docs/paths.md."""

from streamcp.ledger.paths import MAX_STEPS
from streamcp.paths.book import PathBook

__all__ = ["MAX_STEPS", "PathBook"]
