"""`streamcp backtest` for a dataset that is too large for memory, and on Spark."""

import signal
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from streamcp.errors import SettingsError
from streamcp_connectors.cli.progress import progress_bar
from streamcp_connectors.files import Choices, load, names
from streamcp_connectors.large.backtest import Destinations, LargeResult, backtest_large
from streamcp_connectors.large.parquet import ParquetRows
from streamcp_connectors.large.sources import ParquetSource, Source, TableSource
from streamcp_connectors.large.workers import Threads, Workers

# A dataset past any of these is not loaded whole.
MOST_ROWS, MOST_CELLS, MOST_SERIES = 4_000_000, 40_000_000, 10_000


def large_source(files: list[Path], choices: Choices, on_spark: bool, **options: Any) -> Source | None:
    """None for input that is better loaded whole. `options` are those of `files.load`."""
    if on_spark and not find_spec("pyspark"):
        raise SettingsError("--spark needs PySpark and Java 17: install streamcp's `spark` extra")
    rows = ParquetRows.open(files)
    is_wanted = rows and rows.height and (on_spark or _is_large(rows, choices))
    if rows and is_wanted and (source := ParquetSource.open(rows, choices, **options)):
        return source
    return TableSource(load(files, choices, **options)) if on_spark else None


def _is_large(rows: ParquetRows, choices: Choices) -> bool:
    if rows.height > min(MOST_ROWS, MOST_CELLS / len(rows.schema)):
        return True
    labels = [name for name in rows.schema if name in choices.series or names.strength("series", name)]
    if not labels or rows.height < 10 * MOST_SERIES:  # A series of a few rows is small.
        return False
    # More than that are the rows' own numbers.
    return MOST_SERIES < rows.count_distinct(labels) <= rows.height / 2


def run_large(
    source: Source, master: str | None, methods: Collection[str], destinations: Destinations, **keywords: Any
) -> LargeResult:
    # An exception, unlike the default, lets the temporary files be removed.
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    total = source.height * len(methods) * (len(source.loaded.forecasts) or 1)
    try:
        with _workers(master) as workers, progress_bar("Replaying", None if master else total) as advance:
            return backtest_large(source, workers, methods, destinations, advance, **keywords)
    finally:
        signal.signal(signal.SIGTERM, before)


def _workers(master: str | None) -> AbstractContextManager[Workers]:
    if master is None:
        return nullcontext(Threads())
    from streamcp_connectors.spark.cluster import connect

    return connect(master)
