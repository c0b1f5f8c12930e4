"""Tables in and out: columns are read, put in order and passed to the ledger."""

from streamcp.kernels.grouping import order_by_code
from streamcp.tables.columns import Floats, Ints, Refusals, distinct, floats
from streamcp.tables.frames import attach, is_input, refuse_misspelt, to_polars
from streamcp.tables.moments import instants, read_moments, utc_offsets
from streamcp.tables.rows import IMPLIED, OUTCOME, PLACED, Rows, has_implied_issue, read_rows, steps_earlier

__all__ = [
    "IMPLIED",
    "OUTCOME",
    "PLACED",
    "Floats",
    "Ints",
    "Refusals",
    "Rows",
    "attach",
    "distinct",
    "floats",
    "has_implied_issue",
    "instants",
    "is_input",
    "order_by_code",
    "read_moments",
    "read_rows",
    "refuse_misspelt",
    "steps_earlier",
    "to_polars",
    "utc_offsets",
]
