"""The bytes of the state topic, as docs/state.md specifies them. Every later release must read them."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
import zstandard

from streamcp.errors import StateError

VERSION = 3
MANIFEST_KEY, HEAD_KEY, SETTINGS_KEY = b"manifest", b"head", b"settings"
PART_BYTES = 512 * 1024
_PREFIX = struct.Struct("<BB")  # The version, and whether another part follows.
_LENGTH = struct.Struct("<I")


class Entry(NamedTuple):
    header: dict[str, Any]
    body: bytes = b""


class Checkpoint(NamedTuple):
    """Where in its journal a cached engine stands. It is saved with the engine, and never in the topic."""

    offset: int
    """In the state topic, at or before the head that it had reached."""
    end: int
    digest: int
    last_events: int
    anchors: list[tuple[str, int, int]]
    settings: str
    """That message's value, in hexadecimal."""


def commit_metadata(commits: int, start: int) -> str:
    """The count makes every transaction show in the group's offsets, even one that read nothing."""
    return f"{commits} {start}"


def start_in(metadata: str) -> int:
    """The state topic's offset at which a restore may begin. Offsets that others committed have none."""
    _, _, start = metadata.partition(" ")
    return int(start) if start.isdecimal() else 0


def key_of(sequence: int) -> bytes:
    return b"%d" % sequence


def sequence_of(key: bytes | None) -> int:
    if not (key and key.isdigit() and len(key) < 20):
        raise StateError("it holds a message that streamcp did not write")
    return int(key)


def encode(entry: Entry) -> list[bytes]:
    """The values of the messages that carry `entry`."""
    header = orjson.dumps(entry.header)
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    frame = compressor.compress(b"".join((_LENGTH.pack(len(header)), header, entry.body)))
    return [
        _PREFIX.pack(VERSION, start + PART_BYTES < len(frame)) + frame[start : start + PART_BYTES]
        for start in range(0, len(frame), PART_BYTES)
    ]


def continues(value: bytes) -> bool:
    """Whether the entry goes on in the next message."""
    if len(value) < _PREFIX.size:
        raise StateError("a message is cut short")
    version, more = _PREFIX.unpack_from(value)
    if not 1 <= version <= VERSION:
        raise StateError(
            f"it has format version {version}, and this release reads up to {VERSION}: upgrade streamcp"
        )
    return bool(more)


def decode(values: Sequence[bytes]) -> Entry:
    if [continues(value) for value in values] != [True] * (len(values) - 1) + [False]:
        raise StateError("a part of an entry is missing")
    try:
        # A streaming decompressor does not allocate whatever size a damaged frame claims.
        decompressor = zstandard.ZstdDecompressor().decompressobj()
        payload = decompressor.decompress(b"".join(value[_PREFIX.size :] for value in values))
        if not decompressor.eof:
            raise StateError("an entry is cut short")
        end = _LENGTH.size + _LENGTH.unpack_from(payload)[0]
        return Entry(orjson.loads(payload[_LENGTH.size : end]), payload[end:])
    except (zstandard.ZstdError, struct.error, orjson.JSONDecodeError) as error:
        raise StateError(f"an entry is damaged ({error})") from None


def pack_events(events: bytes, checksums: Sequence[int]) -> bytes:
    """`events` is a JSON array. Each has the CRC-32 of the record that it got, or 0."""
    return struct.pack(f"<{1 + len(checksums)}I", len(checksums), *checksums) + events


def unpack_events(body: bytes) -> tuple[list[dict[str, Any]], Sequence[int]]:
    (count,) = _LENGTH.unpack_from(body)
    checksums = struct.unpack_from(f"<{count}I", body, _LENGTH.size)
    return orjson.loads(memoryview(body)[_LENGTH.size * (1 + count) :]), checksums
