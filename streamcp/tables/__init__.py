"""Tables in and out: columns are read, put in order and passed to the ledger."""

from streamcp.kernels.grouping import order_by_code
from streamcp.tables.bounds import PATH_TARGETS, UNIT_IN_HEADER, find_bounds, quantile_in
from streamcp.tables.columns import Floats, Ints, Mask, distinct
from streamcp.tables.frames import attach, to_polars
from streamcp.tables.groups import series_and_times
from streamcp.tables.issue_times import leads_of
from streamcp.tables.moments import OFFSET, placed_in
from streamcp.tables.naming import engine_columns, match_columns
from streamcp.tables.partitions import of_series, refuse_order_dependence
from streamcp.tables.sums import (
    SUM_ORDER,
    Members,
    Sums,
    continue_sums,
    members_of,
    sum_notes,
    sum_rows,
    summable,
    with_sum_limits,
    with_sums,
)
from streamcp.tables.whole import Whole

__all__ = [
    "OFFSET",
    "PATH_TARGETS",
    "SUM_ORDER",
    "UNIT_IN_HEADER",
    "Floats",
    "Ints",
    "Mask",
    "Members",
    "Sums",
    "Whole",
    "attach",
    "continue_sums",
    "distinct",
    "engine_columns",
    "find_bounds",
    "leads_of",
    "match_columns",
    "members_of",
    "of_series",
    "order_by_code",
    "placed_in",
    "quantile_in",
    "refuse_order_dependence",
    "series_and_times",
    "sum_notes",
    "sum_rows",
    "summable",
    "to_polars",
    "with_sum_limits",
    "with_sums",
]
