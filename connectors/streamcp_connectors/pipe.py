"""JSON Lines in and out, from a live pipe or a large file, with state that survives a stop."""

import os
import select
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from streamcp.engine import Engine
from streamcp.events import Record
from streamcp_connectors.jsonl import LineSplitter, decode_all, encode_all

_CHUNK_BYTES = 2**17
_IDLE_SECONDS = 0.1
_SAVING_SHARE = 0.1  # Of the run's time, at most, so that a large state does not stall the stream.


@dataclass
class Pipe:
    engine: Engine
    source: int
    """A file descriptor. It is read unbuffered, so that each line is answered as soon as it is whole."""
    out: BinaryIO
    on_refusal: Callable[[int, str, bytes], None]
    """Gets the line's number, the cause and the line."""
    monitor: BinaryIO | None = None
    state: Path | None = None
    save_every: float = 10.0
    is_file: bool = False
    replies: bool = False
    """Whether every line gets one in return, and not only the forecasts."""
    lines: int = 0
    stopping: bool = False
    """Set it, from a signal handler for example, to end the run after the lines in hand."""

    def __post_init__(self) -> None:
        self._splitter = LineSplitter()
        self._bytes = self._checksum = 0

    def skip_done_lines(self) -> int:
        """Go on from where the state was saved, if that was within this file. Returns the lines skipped."""
        mark = self.engine.bookmark.pop("unfinished_file", None)
        if not (mark and self.is_file):
            return 0
        while self._bytes < mark["bytes"] and (
            chunk := self._read(min(_CHUNK_BYTES, mark["bytes"] - self._bytes))
        ):
            self.lines += len(self._splitter.split(chunk))
        if (self._bytes, self._checksum) != (mark["bytes"], mark["checksum"]):
            os.lseek(self.source, 0, os.SEEK_SET)
            self.lines = 0
            self.__post_init__()
        return self.lines

    def run(self) -> bool:
        """Returns whether the input ended, as opposed to the run being stopped."""
        next_save, saved_bytes, ended = time.monotonic() + self.save_every, self._bytes, False
        while not ended:
            last_turn = self.stopping  # One more read takes what a producer has already put in the pipe.
            if select.select([self.source], [], [], 0 if last_turn else _IDLE_SECONDS)[0]:
                chunk = self._read(_CHUNK_BYTES)
                ended = not chunk
                self._answer(self._splitter.split(chunk))
            if last_turn:
                break
            if time.monotonic() >= next_save and self._bytes > saved_bytes:
                started, saved_bytes = time.monotonic(), self._bytes
                self.save(ended)
                next_save = started + max(self.save_every, (time.monotonic() - started) / _SAVING_SHARE)
        self.save(ended)
        return ended

    def save(self, ended: bool) -> None:
        if self.state:
            self.engine.bookmark.pop("unfinished_file", None)
            if self.is_file and not ended:
                self.engine.bookmark["unfinished_file"] = {"bytes": self._bytes, "checksum": self._checksum}
            self.engine.save(self.state)

    def _read(self, size: int) -> bytes:
        chunk = os.read(self.source, size)
        self._bytes += len(chunk)
        self._checksum = zlib.crc32(chunk, self._checksum)
        return chunk

    def _answer(self, lines: list[bytes]) -> None:
        events, unread = decode_all(lines)
        refusals = [(place, error.cause) for place, error in unread.items() if lines[place].strip()]
        for _ in refusals:
            self.engine.count_refusal()
        batch = self.engine.feed(events)
        places = (
            [place for place in range(len(lines)) if place not in unread] if unread else range(len(lines))
        )
        refusals += [(places[index], error.cause) for index, error in batch.refusals]
        records = batch.records
        if self.replies:
            records = self._receipts(len(lines), dict(zip(places, events, strict=True)), dict(refusals))
            for index, record in zip(batch.sources, batch.records, strict=True):
                records[places[index]] = record
        for place, cause in sorted(refusals):
            self.on_refusal(self.lines + place + 1, cause, lines[place])
        self.lines += len(lines)
        if self.monitor:
            write_lines(self.monitor, batch.settlements)
        write_lines(self.out, records)

    def _receipts(self, count: int, events: dict[int, Record], causes: dict[int, str]) -> list[Record]:
        receipts = []
        for place in range(count):
            status = "refused" if place in causes else "accepted" if place in events else "blank"
            receipt: Record = {"line": self.lines + place + 1, "status": status}
            if place in causes:
                receipt["error"] = causes[place]
            if (own_id := events.get(place, {}).get("id")) is not None and _can_be_written(own_id):
                receipt["id"] = own_id
            receipts.append(receipt)
        return receipts


def _can_be_written(value: object) -> bool:
    try:
        return bool(encode_all([{"id": value}]))
    except TypeError:  # half of a character, or nested too deeply
        return False


def write_lines(out: BinaryIO, records: list[Record]) -> None:
    if records:
        out.write(encode_all(records))
        out.flush()
