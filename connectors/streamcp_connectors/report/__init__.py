"""A backtest as one HTML page that works offline, or as a figure for a notebook."""

from streamcp_connectors.report.page import write_report
from streamcp_connectors.report.plotting import figure

__all__ = ["figure", "write_report"]
