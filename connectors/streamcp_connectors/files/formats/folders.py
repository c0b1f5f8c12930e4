"""Which files a folder of Parquet holds, and what their paths say about their rows."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.formats.delta import LOG, live_files
from streamcp_connectors.files.formats.sources import is_parquet
from streamcp_connectors.files.sheet import listed

Partition = dict[str, str | None]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_OTHER_LOGS = {"**/_delta_log": "Delta", "**/.hoodie": "Hudi", "**/metadata/*.metadata.json": "Iceberg"}


def parts_of(folder: Path, notes: list[str]) -> dict[Path, Partition]:
    whole = folder.resolve()
    if table := next((path for path in (whole, *whole.parents) if (path / LOG).is_dir()), None):
        parts = {path: own for path, own in live_files(table).items() if whole in (table, *path.parents)}
    else:
        for pattern, kind in _OTHER_LOGS.items():
            if any(folder.glob(pattern)):
                remedy = "name the table's own folder" if kind == "Delta" else "export it as plain Parquet"
                raise TableError(f"{folder} holds a table in {kind}'s format, with removed files; {remedy}")
        files = sorted(_shown_files(folder, set()))
        parts = {path: partition_of(path) for path in files if path.suffix == ".parquet" or is_parquet(path)}
        if others := [path for path in files if path not in parts and path.stat().st_size]:
            names = [str(path.relative_to(folder)) for path in others]  # A long path would lose its end.
            notes.append(f"Not Parquet, so not read: {listed(names)}.")
    if not parts:
        raise TableError(f"{folder} is a folder without Parquet files; name the files in it")
    return parts


def _shown_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, except to a folder that was read, as from `latest`."""
    real = folder.resolve()
    if real in seen:
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: ("=" not in entry.name, entry.is_symlink())):
        # As in Spark, a name with a point or an underscore first is no data, except a partition's.
        if entry.name[0] == "." or (entry.name[0] == "_" and "=" not in entry.name):
            continue
        if entry.is_dir():
            yield from _shown_files(folder / entry.name, seen)
        elif entry.is_file():
            yield folder / entry.name
        elif entry.is_symlink():
            raise TableError(f"{folder / entry.name} links to {os.readlink(entry)}, which is not there")


def partition_of(path: Path) -> Partition:
    """The values in folders' names such as `series=north`."""
    pairs = (step.partition("=") for step in path.parent.parts)
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def typed(name: str, values: list[str | None]) -> pl.Series:
    """Numbers or dates only where that loses nothing, so that 007 and 7 stay apart."""
    text = pl.Series(name, values, pl.String)
    readings = text.cast(pl.Int64, strict=False), text.str.to_date("%Y-%m-%d", strict=False)
    return next((reading for reading in readings if reading.cast(pl.String).equals(text)), text)
