"""A state file: an SQLite database with rows by series and part, described in docs/state.md."""

import os
import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import orjson

from streamcp.errors import StateError
from streamcp.state.files import Draft
from streamcp.state.format import VERSION, refuse_later_version
from streamcp.state.packing import LIVE

_APPLICATION_ID = int.from_bytes(b"STCP")
_SCHEMA = (
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB)",
    "CREATE TABLE series (place INTEGER PRIMARY KEY, name TEXT, record BLOB, contents BLOB)",
    "CREATE INDEX names ON series (name)",
    "CREATE TABLE parts (id INTEGER PRIMARY KEY, bytes BLOB)",
    "CREATE TABLE earlier_notes (key TEXT PRIMARY KEY, value BLOB)",
    "CREATE TABLE earlier_series (place INTEGER PRIMARY KEY, name TEXT, record BLOB, contents BLOB)",
)
_PAGE_BYTES = 16_384
# Live parts change every day. Kept apart, they are added at the table's end, and no other page is rewritten.
_FIRST_LIVE_ID = 2**48
_PATIENCE_SECONDS = 10
_DAMAGE = (sqlite3.DatabaseError, UnicodeError, TypeError)


_Contents = dict[int, tuple[int, int]]
"""The id and size of each of a series' parts, by key. A row of `parts` never changes."""


class _Parts(Mapping[int, bytes]):
    """Each is read when it is looked up. One that is missing is empty, and so refused on loading."""

    def __init__(self, contents: _Contents, read: Callable[[int], bytes]) -> None:
        self._contents, self._read = contents, read

    def __getitem__(self, key: int) -> bytes:
        part_id, size = self._contents[key]
        return part if len(part := self._read(part_id)) == size else b""

    def __iter__(self) -> Iterator[int]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)


def _sealed(content: bytes, label: object) -> bytes:
    """SQLite has no checksums. This one also fails if the bytes turn up in another row."""
    return content + zlib.crc32(content, zlib.crc32(str(label).encode())).to_bytes(4, "little")


def _unsealed(sealed: Any, label: object) -> bytes:
    if not isinstance(sealed, bytes) or _sealed(content := sealed[:-4], label) != sealed:
        raise sqlite3.DatabaseError("a checksum does not match")
    return content


def _contents_in(sealed: Any, place: int) -> _Contents:
    try:
        return {key: (part_id, size) for key, part_id, size in orjson.loads(_unsealed(sealed, place))}
    except ValueError:
        raise sqlite3.DatabaseError("a list of parts is malformed") from None


def _only_in(contents: Any, others: Any, place: int) -> list[int]:
    """The parts in one list and not in the other. None if either is damaged, so that the rest can go on."""
    try:
        own, other = ({} if each is None else _contents_in(each, place) for each in (contents, others))
    except _DAMAGE:
        return []
    return [row[0] for key, row in own.items() if other.get(key) != row]


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(
        address, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def _address(path: str | os.PathLike[str], query: str) -> str:
    return f"{Path(path).resolve().as_uri()}?{query}"


def _log_of(path: str | os.PathLike[str]) -> Path:
    return Path(f"{Path(path).resolve()}-wal")


def is_database(path: str | os.PathLike[str]) -> bool:
    """Ask SQLite, since closing a plain handle on the file would end the locks that it holds here."""
    if not os.path.isfile(path):
        return False
    with suppress(sqlite3.Error), closing(_connect(_address(path, "mode=ro&immutable=1"))) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # A file that is cut short still has its header.
        return bool(connection.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID)
    return False


class Database:
    """Named JSON values, and for each series a small record and its parts. One thread at a time may use it.

    All changes belong to one transaction until `commit`. A change that fails closes the database, so that
    nothing can commit the half of it.
    """

    def __init__(self, connection: sqlite3.Connection, path: str | os.PathLike[str]) -> None:
        self.path, self._connection = os.fspath(path), connection
        self.places: dict[str, int] = {}
        """Of every series, oldest first."""
        self.action: str | None = None
        """What the coming changes are called, if `take_back` should be able to undo them."""
        self.is_closed = self._is_changing = self._has_changed = self._has_committed = (
            self._has_other_names
        ) = False
        self._draft: Draft | None = None
        self._last_place = 0
        # For other parts and for live ones. Those before the first are kept for `take_back`.
        self._first_new_ids, self._next_ids = [0, _FIRST_LIVE_ID], [0, _FIRST_LIVE_ID]

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, writable: bool = False) -> Self:
        """A writer must hold `lock_state`. A reader sees the state as it is now, until it closes."""
        may_write = os.access(path, os.W_OK) and os.access(Path(path).resolve().parent, os.W_OK)
        if writable and not may_write:
            raise StateError("no permission to write the file and its folder", path)
        # A reader leaves a writer's log alone, and starts none that it could not remove.
        query = "mode=rw" if may_write else "mode=ro&immutable=1"
        query = "mode=ro" if not writable and _log_of(path).exists() else query
        try:
            database = cls(_connect(_address(path, query)), path)
        except sqlite3.Error as error:
            raise StateError(str(error), path) from None
        return database._checked(pinned=not writable)

    @classmethod
    def of_bytes(cls, data: Any) -> Self:
        content, connection = bytearray(data), _connect(":memory:")
        content[18:20] = b"\1\1"  # A database in memory can have no write-ahead log.
        connection.deserialize(content)
        return cls(connection, "the snapshot")._checked(pinned=True)

    @classmethod
    def create(cls, path: str | os.PathLike[str], *, temporary: bool = False) -> Self:
        """An empty one, which replaces the file when it is first committed, unless it is `temporary`."""
        draft = None if temporary else Draft(path)
        database = cls(_connect(_address(draft.path, "mode=rw") if draft else ""), path)
        database._draft = draft
        with database._failing_whole() as connection:
            database._set_up(
                f"page_size = {_PAGE_BYTES}",
                "synchronous = OFF",  # A draft is synced once, when it is whole.
                f"application_id = {_APPLICATION_ID}",
                f"user_version = {VERSION}",
            )
            connection.executescript(";".join(("BEGIN", *_SCHEMA, "COMMIT")))
        return database

    def _set_up(self, *pragmas: str) -> None:
        for pragma in ("trusted_schema = OFF", "cell_size_check = ON", "secure_delete = OFF", *pragmas):
            self._connection.execute(f"PRAGMA {pragma}")

    def _checked(self, pinned: bool) -> Self:
        with self._failing_whole() as connection:
            self._set_up("synchronous = FULL", "query_only = ON" if pinned else "journal_mode = WAL")
            if pinned:
                connection.execute("BEGIN")
            try:
                refuse_later_version(connection.execute("PRAGMA user_version").fetchone()[0])
            except StateError as error:
                raise StateError(str(error), self.path) from None
            # With no trigger or view, the file has no say in what a statement does.
            found = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
            if {sql for (sql,) in found} != set(_SCHEMA):
                raise sqlite3.DatabaseError("its tables are not streamcp's")
            self._read_names()
        return self

    @contextmanager
    def _translating(self) -> Iterator[sqlite3.Connection]:
        if self.is_closed:
            raise StateError("the state has been closed; open it again", self.path)
        try:
            yield self._connection
        except _DAMAGE as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            is_damage = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            cause = "the state is damaged or cut short" if is_damage else "the state cannot be read or saved"
            raise StateError(f"{cause}: {error}", self.path) from None

    @contextmanager
    def _failing_whole(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._translating() as connection:
                yield connection
        except BaseException:
            self.close()
            raise

    def _read_names(self) -> None:
        """A damaged index must not pass for a series that is new, so all names have one checksum."""
        rows = sorted(self._connection.execute("SELECT place, name FROM series INDEXED BY names"))
        self.places, self._has_other_names = {name: place for place, name in rows}, False
        if self._names_checksum() != self.note("names", 0):
            raise sqlite3.DatabaseError("its list of series does not match its checksum")
        (earlier,) = self._connection.execute("SELECT max(place) FROM earlier_series").fetchone()
        self._last_place = max(rows[-1][0] if rows else 0, earlier or 0)

    def _names_checksum(self) -> int:
        return zlib.crc32(orjson.dumps(self.places)) if self.places else 0

    def note(self, key: str, default: Any = None) -> Any:
        with self._translating() as connection:
            row = connection.execute("SELECT value FROM notes WHERE key = ?", (key,)).fetchone()
            return orjson.loads(_unsealed(row[0], key)) if row else default

    def set_note(self, key: str, value: Any) -> None:
        row = key, _sealed(orjson.dumps(value), key)
        with self._failing_whole() as connection:
            if not connection.execute("SELECT 1 FROM notes WHERE key = ? AND value = ?", row).fetchone():
                self._change()
                connection.execute("REPLACE INTO notes VALUES (?, ?)", row)

    def records(self) -> bytearray:
        """Those of all series, joined in the order of `places`."""
        joined, places = bytearray(), []
        with self._translating() as connection:
            for place, record in connection.execute("SELECT place, record FROM series ORDER BY place"):
                joined += _unsealed(record, place)
                places.append(place)
            if places != list(self.places.values()):
                raise sqlite3.DatabaseError("its series do not match their list")
        return joined

    def _cell(self, place: int, column: str) -> Any:
        row = self._connection.execute(f"SELECT {column} FROM series WHERE place = ?", (place,)).fetchone()
        return row and row[0]

    def _part(self, part_id: int) -> bytes:
        with self._translating() as connection:
            row = connection.execute("SELECT bytes FROM parts WHERE id = ?", (part_id,)).fetchone()
        return row[0] if row and isinstance(row[0], bytes) else b""

    def record(self, name: str) -> bytes:
        with self._translating():
            return _unsealed(self._cell(place := self.places[name], "record"), place)

    def parts(self, name: str) -> Mapping[int, bytes]:
        """By key. Each has a checksum of its own, which loading verifies."""
        with self._translating():
            return _Parts(_contents_in(self._cell(place := self.places[name], "contents"), place), self._part)

    def write(self, name: str, record: bytes, parts: Mapping[int, bytes]) -> None:
        """Add a series or replace it. Only parts that differ are written. An empty one stays as it is."""
        with self._failing_whole() as connection:
            place = self.places.get(name) or self._add(name)
            old = _contents_in(self._cell(place, "contents"), place)
            new = {key: self._stored(key, part, old) if part else old[key] for key, part in parts.items()}
            if new == old and self._cell(place, "record") == _sealed(record, place):
                return
            self._change_series(place)
            self._discard(row[0] for key, row in old.items() if new.get(key) != row)
            contents = orjson.dumps([(key, *row) for key, row in new.items()])
            connection.execute(
                "UPDATE series SET record = ?, contents = ? WHERE place = ?",
                (_sealed(record, place), _sealed(contents, place), place),
            )

    def _stored(self, key: int, part: bytes, old: _Contents) -> tuple[int, int]:
        if key in old and old[key][1] == len(part) and self._part(old[key][0]) == part:
            return old[key]
        self._change()
        part_id = self._next_ids[key == LIVE]
        self._next_ids[key == LIVE] += 1
        self._connection.execute("INSERT INTO parts VALUES (?, ?)", (part_id, part))
        return part_id, len(part)

    def _discard(self, ids: Iterable[int]) -> None:
        """Parts that a series no longer has, unless `take_back` may need them."""
        firsts = self._first_new_ids
        self._delete_parts(each for each in ids if not self.action or each >= firsts[each >= _FIRST_LIVE_ID])

    def _delete_parts(self, ids: Iterable[int]) -> None:
        self._connection.executemany("DELETE FROM parts WHERE id = ?", zip(ids))

    def set_record(self, name: str, record: bytes) -> None:
        with self._failing_whole() as connection:
            self._change_series(place := self.places[name])
            connection.execute(
                "UPDATE series SET record = ? WHERE place = ?", (_sealed(record, place), place)
            )

    def _add(self, name: str) -> int:
        self._last_place = place = self._last_place + 1
        self._change_series(place)
        row = place, name, _sealed(b"[]", place)
        self._connection.execute("INSERT INTO series VALUES (?, ?, NULL, ?)", row)
        self.places[name], self._has_other_names = place, True
        return place

    def delete(self, name: str) -> None:
        """A damaged series can be deleted too. If its list of parts is lost, they stay as unused rows."""
        with self._failing_whole() as connection:
            place, self._has_other_names = self.places.pop(name), True
            self._change_series(place)
            self._discard(_only_in(self._cell(place, "contents"), None, place))
            connection.execute("DELETE FROM series WHERE place = ?", (place,))

    def _begin(self) -> None:
        if not self._connection.in_transaction:
            self._connection.execute("BEGIN IMMEDIATE")
        self._has_changed = True

    def _change(self) -> None:
        """With the first change, the action before it can no longer be taken back."""
        if self._is_changing:
            return
        self._begin()
        self._is_changing = True
        self._delete_parts_of("earlier_series", but="series")
        self._forget_earlier()
        if self.action:
            self._connection.execute("INSERT INTO earlier_notes SELECT * FROM notes WHERE key != 'action'")
        self.set_note("action", self.action)
        query = "SELECT max(id) + 1 FROM parts WHERE id >= ? AND id < ?"
        self._first_new_ids = [
            self._connection.execute(query, (first, first + _FIRST_LIVE_ID)).fetchone()[0] or first
            for first in (0, _FIRST_LIVE_ID)
        ]
        self._next_ids = self._first_new_ids.copy()

    def _change_series(self, place: int) -> None:
        """Keep the row as it was before the action."""
        self._change()
        if self.action:
            self._connection.execute(
                "INSERT OR IGNORE INTO earlier_series SELECT ?1, name, record, contents "
                "FROM (SELECT 1) LEFT JOIN series ON place = ?1",
                (place,),
            )

    def _delete_parts_of(self, table: str, but: str) -> None:
        """Of the series that the last action changed, one side: as they were before it, or after."""
        query = f"SELECT {table}.contents, {but}.contents, place FROM earlier_series"
        rows = self._connection.execute(f"{query} LEFT JOIN series USING (place)")
        self._delete_parts([each for row in rows for each in _only_in(*row)])

    def _forget_earlier(self) -> None:
        self._connection.execute("DELETE FROM earlier_series")
        self._connection.execute("DELETE FROM earlier_notes")

    def take_back(self) -> str | None:
        """Undo the last commit, before any other change. Returns its action, or None if it had none."""
        if not (action := self.note("action")):
            return None
        with self._failing_whole() as connection:
            self._begin()
            self._delete_parts_of("series", but="earlier_series")
            connection.execute("DELETE FROM series WHERE place IN (SELECT place FROM earlier_series)")
            connection.execute("INSERT INTO series SELECT * FROM earlier_series WHERE name NOT NULL")
            connection.execute("DELETE FROM notes")
            connection.execute("INSERT INTO notes SELECT * FROM earlier_notes")
            self._forget_earlier()
            self._read_names()
            self._contents_are_whole()
        return str(action)

    def _contents_are_whole(self) -> None:
        """What an action replaced has lain unread, and must not bring damage into a sound state."""
        self.records()
        for place, contents in self._connection.execute("SELECT place, contents FROM series"):
            _contents_in(contents, place)

    @contextmanager
    def whole_or_nothing(self) -> Iterator[None]:
        """After an exception, the database is as it was before the block."""
        with self._failing_whole() as connection:
            self._note_names()
            # A savepoint copies the pages that change, which a first change is spared.
            if is_nested := connection.in_transaction:
                connection.execute("SAVEPOINT block")
        before = self._is_changing, self._has_changed
        try:
            yield
        except BaseException:
            if not self.is_closed:
                with self._failing_whole():
                    connection.execute("ROLLBACK TO block") if is_nested else connection.rollback()
                    self._is_changing, self._has_changed = before
                    self._read_names()
            raise
        finally:
            if is_nested and not self.is_closed:
                with self._failing_whole():
                    connection.execute("RELEASE block")

    def _note_names(self) -> None:
        if self._has_other_names:
            self.set_note("names", self._names_checksum())
            self._has_other_names = False

    def settle(self) -> None:
        """End the transaction. A draft stays a draft."""
        with self._failing_whole() as connection:
            self._note_names()
            connection.commit()
            self._is_changing = False

    def commit(self) -> None:
        self.settle()
        with self._failing_whole() as connection:
            if self._draft:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.close()
                _end_log(self.path)
                self._draft.install()
                self._draft, self._connection = None, _connect(_address(self.path, "mode=rw"))
                self._set_up("synchronous = FULL")
            elif self._has_changed:
                self._has_committed = True
                _move_log_into_file(connection, seconds=0)

    def close(self) -> None:
        """What was not committed is lost."""
        if self.is_closed:
            return
        self.is_closed = True
        with suppress(sqlite3.Error):
            self._connection.rollback()
            if self._has_changed and not self._draft:
                _move_log_into_file(self._connection, _PATIENCE_SECONDS)
        self._connection.close()
        if self._draft:
            self._draft.discard()
        with suppress(FileNotFoundError):
            if self._has_committed and _log_of(self.path).stat().st_size:
                warnings.warn(
                    f"part of the state stays in {self.path}-wal until its next change, as the disk is full "
                    "or a reader has it open; do not copy it without that file",
                    RuntimeWarning,
                    stacklevel=2,
                )


def _move_log_into_file(connection: sqlite3.Connection, seconds: int) -> None:
    """If readers stay longer or the disk is full, the log stays, and the state is whole with it."""
    with suppress(sqlite3.Error):
        connection.execute(f"PRAGMA busy_timeout = {1000 * seconds}")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    connection.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")


def _end_log(path: str) -> None:
    """A log that a killed writer left belongs to the old file, and would damage a new one of its name."""
    if (log := _log_of(path)).exists():
        with suppress(sqlite3.Error), closing(_connect(_address(path, "mode=rw"))) as connection:
            _move_log_into_file(connection, _PATIENCE_SECONDS)
    log.unlink(missing_ok=True)
    Path(f"{Path(path).resolve()}-shm").unlink(missing_ok=True)
