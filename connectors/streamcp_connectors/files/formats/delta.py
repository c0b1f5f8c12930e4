"""Which Parquet files a Delta table holds now, by its transaction log. Removed files stay in its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import orjson
import polars as pl

from streamcp.errors import TableError

LOG = "_delta_log"
_VERSION = "[0-9]" * 20
# Those that change nothing for a reader of plain files, or whose use is refused where it shows.
_READER_FEATURES = {"timestampNtz", "typeWidening", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}


def live_files(table: Path) -> dict[Path, dict[str, str | None]]:
    """Each file with its partition's values, in the order in which they were added."""
    files: dict[str, dict[str, Any]] = {}
    latest: dict[str, Any] = {"protocol": {}, "metaData": {}}
    try:
        for action in _actions(table):
            latest |= {name: action[name] for name in latest if action.get(name)}
            if added := action.get("add"):
                files[unquote(added["path"])] = added
            elif removed := action.get("remove"):
                # One commit may add a file with a deletion vector and remove it without, in either order.
                path = unquote(removed["path"])
                if path in files and files[path].get("deletionVector") == removed.get("deletionVector"):
                    del files[path]
        mapping = _pairs(latest["metaData"].get("configuration")).get("delta.columnMapping.mode", "none")
        unread = sorted(set(latest["protocol"].get("readerFeatures") or ()) - _READER_FEATURES)
        unread += ["column mapping"] * (mapping != "none")
        unread += ["deletion vectors"] * any(added.get("deletionVector") for added in files.values())
        found = {table / path: _pairs(added.get("partitionValues")) for path, added in files.items()}
    except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise TableError(f"the log of the Delta table {table} is damaged: {error}") from None
    if unread:
        raise _unreadable(table, f"uses {' and '.join(unread)}")
    return found


def _actions(table: Path) -> Iterator[dict[str, Any]]:
    checkpoint = max((table / LOG).glob(f"{_VERSION}.checkpoint.parquet"), default=None)
    start = int(checkpoint.name[:20]) + 1 if checkpoint else 0
    commits = sorted(path for path in (table / LOG).glob(f"{_VERSION}.json") if int(path.stem) >= start)
    versions = [int(path.stem) for path in commits]
    if versions != list(range(start, start + len(commits))) or not (checkpoint or commits):
        raise _unreadable(table, "has neither its whole log nor a checkpoint in one file")
    if checkpoint:
        yield from pl.read_parquet(checkpoint, glob=False).iter_rows(named=True)
    for commit in commits:
        yield from map(orjson.loads, filter(bytes.strip, commit.read_bytes().splitlines()))


def _pairs(mapping: Any) -> dict[str, str | None]:
    """A map is an object in a commit, and may be a list of keys and values in a checkpoint."""
    return {pair["key"]: pair["value"] for pair in mapping} if isinstance(mapping, list) else mapping or {}


def _unreadable(table: Path, cause: str) -> TableError:
    return TableError(
        f"the Delta table {table} {cause}; export it as plain Parquet, or backtest it as a Spark frame"
    )
