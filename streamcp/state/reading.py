"""Reads saved state in either form: a database, or a snapshot, as files were before version 3."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from streamcp.errors import StateError
from streamcp.settings.settings import Settings
from streamcp.state.database import Database, is_database
from streamcp.state.format import MAGIC, check_header, decode_state
from streamcp.state.settings import saved_settings

Saved = tuple[dict[str, Any], Iterable[Mapping[int, Any]]]
"""A header, and the parts of each series that it names."""
_SQLITE = b"SQLite format 3\0"


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Refusals in the block name the file."""
    try:
        yield
    except StateError as error:
        if error.path == os.fspath(path):
            raise
        raise StateError(str(error), path) from None


def saved_in(database: Database, with_bookmark: bool = True) -> Saved:
    header = database.note("header")
    if not isinstance(header, dict):
        raise StateError("the state is damaged: it has no header")
    header["series"] = names = list(database.places)
    header["bookmark"] = database.note("bookmark") if with_bookmark else {}
    header["action"] = database.note("action")
    check_header(header)
    return header, map(database.parts, names)


@contextmanager
def read_file(path: str | os.PathLike[str]) -> Iterator[Saved]:
    with naming(path):
        if is_database(path):
            with closing(Database.open(path)) as database:
                yield saved_in(database)
        else:
            yield decode_state(np.memmap(path, mode="r") if os.path.getsize(path) else b"")


class Header(NamedTuple):
    settings: Settings
    bookmark: dict[str, Any]
    is_changed: bool  # Whether these settings differ from the saved ones, in more than their names.
    series: list[str]
    action: str  # What `take_back` would undo, if anything.


def read_header(path: str | os.PathLike[str], changes: Mapping[str, Any]) -> Header:
    """What a file would resume with, read without any of its series."""
    with read_file(path) as (header, _):
        settings = saved_settings(header, **changes)
        unchanged = saved_settings(
            header, **{key: changes[key] for key in ("model", "names") if key in changes}
        )
        is_changed, action = settings.keywords() != unchanged.keywords(), header.get("action") or ""
        return Header(settings, header.get("bookmark") or {}, is_changed, header["series"], str(action))


def take_back(path: str | os.PathLike[str]) -> str | None:
    """Undo a file's last action, under `lock_state`. Returns what it was called, or None if there is none."""
    if not is_database(path):
        with read_file(path):
            return None
    with closing(Database.open(path, writable=True)) as database:
        if not (action := database.take_back()):
            return None
        if database.note("header") is not None:
            database.commit()
            return action
    os.unlink(os.path.realpath(path))  # That action had started it.
    return action


@contextmanager
def read_bytes(data: Any) -> Iterator[Saved]:
    if bytes(data[: len(_SQLITE)]) == _SQLITE:
        with closing(Database.of_bytes(data)) as database:
            yield saved_in(database)
    else:
        yield decode_state(data)


def is_state_file(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    if is_database(path):
        return True
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC
