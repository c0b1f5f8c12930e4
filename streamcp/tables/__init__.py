"""Tables in and out: columns are read, put in order and passed to the ledger."""

from streamcp.kernels.grouping import order_by_code
from streamcp.tables.columns import Floats, Ints, distinct
from streamcp.tables.frames import attach, to_polars
from streamcp.tables.issue_times import leads_of
from streamcp.tables.partitions import as_partition, of_series

__all__ = [
    "Floats",
    "Ints",
    "as_partition",
    "attach",
    "distinct",
    "leads_of",
    "of_series",
    "order_by_code",
    "to_polars",
]
