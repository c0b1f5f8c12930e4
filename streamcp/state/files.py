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


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A stream that becomes the file once the block ends without an error. Until then the old file stays.

    An existing file keeps its permissions. A new one gets the usual ones or, if `private`, its owner's alone.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    target, mode = Path(path).resolve(), 0o600 if private else 0o666
    prefix = f".{target.name[:50]}.streamcp-"
    draft = target.with_name(prefix + secrets.token_hex(4))
    nameless = _open_nameless(target.parent, mode)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        handle = os.open(draft, flags, mode) if nameless is None else nameless
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        began = os.fstat(handle).st_mtime
        try:
            with open(handle, "wb", closefd=False) as stream:
                yield stream
            os.fsync(handle)
            if nameless is not None:
                # Only with a folder's handle does Python follow the link. An absolute path ignores its value.
                os.link(f"/proc/self/fd/{handle}", draft, src_dir_fd=handle)
        finally:
            os.close(handle)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    for left in target.parent.glob(glob.escape(prefix) + "[0-9a-f]" * 8):
        with suppress(OSError):
            if left.stat().st_mtime <= began:  # Its writer was killed.
                left.unlink()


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
            _lock(target.with_name(f".{target.name}.lock"), held)
        except (BlockingIOError, FileExistsError):
            raise StateError(
                f"{os.fspath(path)} is in use by another process; wait for it to end, "
                "or give each process its own state file"
            ) from None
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
