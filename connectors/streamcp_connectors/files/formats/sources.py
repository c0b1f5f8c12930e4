"""Paths to bytes: standard input, compressed files and zip archives, within the size limits."""

import io
import re
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from streamcp.errors import SettingsError, TableError
from streamcp_connectors.files.limits import MAX_BYTES, MAX_LINE_BYTES
from streamcp_connectors.files.sheet import DoubtError

Kind = Literal["parquet", "arrow", "excel", "text"]
ZIP_MAGIC = b"PK\x03\x04"
PARQUET_MAGIC = b"PAR1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
KINDS: dict[bytes, Kind] = {PARQUET_MAGIC: "parquet", XLS_MAGIC: "excel"}
KINDS |= {b"ARROW1": "arrow", b"FEA1": "arrow", ARROW_STREAM_MAGIC: "arrow"}
URL = re.compile(r"[a-z][a-z0-9+]+:/")  # `Path` keeps one of the slashes.
WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls"}
TABLE_SUFFIXES |= {".feather", ".arrow"}


@dataclass(frozen=True)
class Source:
    name: str
    kind: Kind
    content: bytes | Path  # Parquet on disk stays there


def open_sources(path: str | Path) -> Iterator[Source]:
    """The tables at a path. Their kind comes from their content, since extensions are often wrong."""
    if is_parquet(path):
        yield Source(str(path), "parquet", Path(path))
        return
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with sys.stdin.buffer if str(path) == "-" else open(path, "rb") as stream:
            data = _read_within_limit(name, stream)
    except OSError as error:
        if scheme := URL.match(name):  # The rest of an address may hold a key.
            raise TableError(
                f"only local files are read, not {scheme[0]}/ addresses; download it first, or pipe it to -"
            ) from None
        raise TableError(f"cannot read {name}: {error.strerror}") from None
    yield from _unpack(name, _decompress(name, data))


def is_parquet(path: str | Path) -> bool:
    """Whether the path is a Parquet file, or a folder, which is read as one Parquet dataset."""
    try:
        if not Path(path).is_file():
            return Path(path).is_dir()
        with open(path, "rb") as stream:
            return stream.read(4) == PARQUET_MAGIC
    except OSError:
        return False


def as_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    try:
        return data.decode(encoding or "utf-8-sig").encode()
    except LookupError:
        raise SettingsError(f"--encoding {encoding} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DoubtError(
            f"{name} line {line} is not {error.encoding} text; name its encoding, such as --encoding cp1252"
            " for a Windows CSV or --encoding utf-16 for Excel's Unicode text",
            {} if b"\0" in data else {"encoding": "latin-1"},
        ) from None


def with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def check_line_lengths(name: str, text: bytes) -> None:
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = text.count(b"\n", 0, start) + 1
            raise TableError(f"{name} line {line} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        start = end + 1


def _too_large(name: str) -> TableError:
    return TableError(
        f"{name} is larger than the limit of {MAX_BYTES:,} bytes, decompressed; save it as Parquet"
    )


def _read_within_limit(name: str, stream: IO[bytes]) -> bytes:
    data = io.BytesIO()
    while block := stream.read(2**22):
        if data.tell() + len(block) > MAX_BYTES:
            raise _too_large(name)
        data.write(block)
    return data.getvalue()


def _decompress(name: str, data: bytes) -> bytes:
    from xopen import xopen

    try:
        with xopen(io.BytesIO(data), "rb", threads=0) as stream:
            return _read_within_limit(name, stream)
    except (TableError, MemoryError):
        raise
    except Exception as error:  # each compression library has its own error class
        raise TableError(f"{name} is a damaged compressed file: {error}") from None


def _unpack(name: str, data: bytes, nested: bool = False) -> Iterator[Source]:
    if not data.startswith(ZIP_MAGIC):
        yield Source(
            name, next((kind for magic, kind in KINDS.items() if data.startswith(magic)), "text"), data
        )
        return
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _too_large(name)
        if WORKBOOK_MEMBERS.intersection(archive.namelist()):
            yield Source(name, "excel", data)
            return
        if nested:
            raise TableError(f"{name} is an archive inside an archive; unpack it first")
        members = sorted(filter(_is_table, archive.namelist()))
        if not members:
            raise TableError(f"{name} holds no CSV, JSON Lines, Parquet or Excel file")
        for member in members:
            yield from _unpack(f"{name}/{member}", archive.read(member), nested=True)
    except (TableError, MemoryError):
        raise
    except Exception as error:  # as above, and zipfile raises RuntimeError for a password
        raise TableError(f"{name} cannot be unzipped: {error}") from None


def _is_table(member: str) -> bool:
    path = Path(member.lower())
    return path.suffix in TABLE_SUFFIXES and not path.name.startswith((".", "readme", "licen"))
