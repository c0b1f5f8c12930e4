"""Which Parquet files a Delta table holds now. Removed files stay in its folder."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import polars as pl

from streamcp.errors import TableError

LOG = "_delta_log"


def live_files(table: Path) -> dict[Path, dict[str, str | None]]:
    """Each file with its partition's values, oldest first."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise TableError(f"{table} is a Delta table; install streamcp's `delta` extra to read it") from None
    try:
        delta = DeltaTable(table)
        if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise _unreadable(table, "uses column mapping")
        if pl.DataFrame(delta.deletion_vectors()).height:
            raise _unreadable(table, "uses deletion vectors")
        added = pl.DataFrame(delta.get_add_actions()).sort("modification_time", "path")
    except DeltaError as error:
        raise _unreadable(table, f"cannot be read ({str(error).splitlines()[0]})") from None
    files = {}
    for row in added.select(pl.selectors.by_name("path", "partition", require_all=False)).to_dicts():
        # `file_uris` would put the table's folder before an absolute path too.
        address = urlsplit(row["path"])
        if address.scheme not in ("", "file"):
            raise _unreadable(table, f"has files at {address.scheme}:// addresses")
        values = row.get("partition") or {}
        files[table / unquote(address.path)] = {
            name: None if value is None else str(value) for name, value in values.items()
        }
    return files


def _unreadable(table: Path, cause: str) -> TableError:
    return TableError(
        f"the Delta table {table} {cause}; export it as plain Parquet, or backtest it as a Spark frame"
    )
