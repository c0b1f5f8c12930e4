"""The compiled ledger, which owns a forecast's life, and Python's handles on it."""

from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import DATED

__all__ = ["DATED", "label_text"]
