"""Files that change whole or not at all, and that one process at a time may own."""

import glob
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamcp.errors import StateError


class Draft:
    """A hidden file beside `path`, which takes its place whole or not at all.

    An existing file keeps its owner and permissions. A new one gets `mode`. A `nameless` draft vanishes if
    its process is killed, where the system allows; any other is removed by the next one to be installed.
    """

    def __init__(self, path: str | os.PathLike[str], mode: int = 0o600, *, nameless: bool = False) -> None:
        self._target = Path(path).resolve()
        self._prefix = f".{self._target.name[:50]}.streamcp-"
        self.path = self._target.with_name(self._prefix + secrets.token_hex(4))
        handle = _open_nameless(self._target.parent, mode) if nameless else None
        self._is_nameless = handle is not None
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        try:
            self.file = open(os.open(self.path, flags, mode) if handle is None else handle, "rb")  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        self._began = os.fstat(self.file.fileno()).st_mtime

    def install(self) -> None:
        with self.file:
            os.fsync(handle := self.file.fileno())
            if self._is_nameless:
                # Only with a folder's handle does Python follow the link. An absolute path ignores its value.
                os.link(f"/proc/self/fd/{handle}", self.path, src_dir_fd=handle)
        _give_like(self._target, self.path)
        self.path.replace(self._target)
        with suppress(OSError):  # Not every system can sync a folder.
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        for left in self._target.parent.glob(glob.escape(self._prefix) + "[0-9a-f]" * 8 + "*"):
            with suppress(OSError):
                if left.stat().st_mtime <= self._began:  # Its writer was killed.
                    left.unlink()

    def discard(self) -> None:
        self.file.close()
        self.path.unlink(missing_ok=True)


def _give_like(model: Path, path: Path) -> None:
    """A run as root must not take a service's files away from it."""
    if model.exists():
        found = model.stat()
        for owner in (found.st_uid, -1) if sys.platform != "win32" else ():
            with suppress(OSError):  # Others than root may give a file only to a group of theirs.
                os.chown(path, owner, found.st_gid)
        path.chmod(found.st_mode)


def is_special(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device cannot be replaced, only written to."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A stream that becomes the file once the block ends without an error. Until then the old file stays.

    A new file gets the usual permissions or, if `private`, its owner's alone.
    """
    if is_special(path):
        with open(path, "wb") as stream:
            yield stream
        return
    draft = Draft(path, 0o600 if private else 0o666, nameless=True)
    try:
        with open(draft.file.fileno(), "wb", closefd=False) as stream:
            yield stream
        draft.install()
    finally:
        draft.discard()


def _open_nameless(folder: Path, mode: int) -> int | None:
    """A file that vanishes with its process unless it is given a name. Only Linux has them."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


def replace_file(path: str | os.PathLike[str], pieces: Iterable[bytes], *, private: bool = True) -> None:
    with replacing(path, private=private) as stream:
        stream.writelines(pieces)


@contextmanager
def lock_state(path: str | os.PathLike[str]) -> Iterator[None]:
    """Be the only process that may load, change and save this file. Readers need no lock.

    The lock is the operating system's, so it ends with its process, however that ends.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise StateError(f"{os.fspath(path)}: the folder does not exist")
    with ExitStack() as held:
        try:
            _lock(marker := target.with_name(f".{target.name}.lock"), held)
        except (BlockingIOError, FileExistsError):
            raise StateError(
                f"{os.fspath(path)} is in use by another process; wait for it to end, "
                "or give each process its own state file"
            ) from None
        with suppress(OSError):  # A kill leaves the marker behind, and the state's owner must still open it.
            _give_like(target, marker)
        yield


def _lock(marker: Path, held: ExitStack) -> None:
    if sys.platform == "win32":
        held.callback(os.close, os.open(marker, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
        return
    import fcntl

    while True:
        file = held.enter_context(marker.open("ab"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with suppress(FileNotFoundError):  # The last owner may have removed it since it was opened.
            if os.path.samestat(marker.stat(), os.fstat(file.fileno())):
                held.callback(marker.unlink, missing_ok=True)
                return
